/* Linked into every sanitized program that uses MPI. Open MPI keeps memory after MPI_Finalize, and
 * it has no frame pointers, so only the slow unwinder can tell its leaks from ours. */

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers look for these names. */
const char *__asan_default_options(void);
const char *__lsan_default_suppressions(void);

const char *__asan_default_options(void) {
    return "fast_unwind_on_malloc=0:print_suppressions=0";
}

const char *__lsan_default_suppressions(void) {
    return "leak:libmpi.so\n"
           "leak:libopen-pal.so\n"
           "leak:libopen-rte.so\n"
           "leak:libpmix.so\n"
           "leak:libevent_core\n"
           "leak:libhwloc.so\n";
}
/* NOLINTEND(bugprone-reserved-identifier) */
