#include "comm/mpi_calls.h"

#include <string.h>

#include "core/clock.h"
#include "core/memory.h"

/* A collective takes several rounds, and one rank asleep holds up each of them. */
enum { BRIEF_SPIN_NS = 300000 };
enum { SPIN_NS = 20000, SHORT_SLEEP_NS = 20000, LONG_SLEEP_NS = 2000000 };

Status mpi_check(int code, const char *call) {
    if (code == MPI_SUCCESS) {
        return STATUS_OK;
    }
    char reason[MPI_MAX_ERROR_STRING] = "unknown error";
    int length = 0;
    (void)MPI_Error_string(code, reason, &length);
    return FAILURE("%.*s failed: %s", (int)strcspn(call, "("), call, reason);
}

void mpi_idle(int64_t since_ns, Patience patience) {
    int64_t waited_ns = clock_now_ns() - since_ns;
    if (patience == PATIENCE_SPIN ||
        waited_ns < (patience == PATIENCE_BRIEF ? BRIEF_SPIN_NS : SPIN_NS)) {
        return;
    }
    /* A sleep in proportion to the wait so far adds at most a few percent to it. */
    int64_t longest_ns = patience == PATIENCE_SLEEP ? LONG_SLEEP_NS : 10 * SHORT_SLEEP_NS;
    clock_sleep_ns(MINIMUM(MAXIMUM(waited_ns / 32, SHORT_SLEEP_NS), longest_ns));
}

Status mpi_wait(MPI_Request *request, Patience patience) {
    int64_t start_ns = clock_now_ns();
    for (;;) {
        int done = 0;
        TRY(MPI_CHECKED(MPI_Test(request, &done, MPI_STATUS_IGNORE)));
        if (done) {
            return STATUS_OK;
        }
        mpi_idle(start_ns, patience);
    }
}
