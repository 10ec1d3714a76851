#include "tests/support/support.h"

#include <ftw.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static char scratch_folder[PATH_SIZE];

void support_check_contains(const char *text, const char *words, const char *file, int line) {
    if (text == NULL || strstr(text, words) == NULL) {
        print_error("expected \"%s\" in: %s\n", words, text != NULL ? text : "nothing");
        _fail(file, line);
    }
}

void support_check_status(Status actual, Status expected, const char *words, const char *file,
                          int line) {
    if (actual != expected) {
        print_error("status %d, expected %d: %s\n", actual, expected,
                    actual == STATUS_OK ? "no error" : status_message());
        _fail(file, line);
    }
    support_check_contains(status_message(), words, file, line);
}

void support_check_near(double actual, double expected, double tolerance, const char *file,
                        int line) {
    if (!(fabs(actual - expected) <= tolerance)) {
        print_error("%.9g is not within %g of %.9g\n", actual, tolerance, expected);
        _fail(file, line);
    }
}

static int remove_entry(const char *path, const struct stat *details, int type, struct FTW *walk) {
    (void)details, (void)type, (void)walk;
    return remove(path);
}

static void remove_scratch_folder(void) {
    (void)nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

Path support_scratch_path(const char *name) {
    if (scratch_folder[0] == '\0') {
        const char *parent = getenv("TMPDIR");
        assert_ok(files_format_path(scratch_folder, "%s/amptrain-test-XXXXXX",
                                    parent != NULL ? parent : "/tmp"));
        assert_non_null(mkdtemp(scratch_folder));
        assert_int_equal(atexit(remove_scratch_folder), 0);
    }
    Path path;
    assert_ok(files_format_path(path.characters, "%s/%s", scratch_folder, name));
    return path;
}

Path support_write_file(const char *name, const void *contents, size_t size) {
    Path path = support_scratch_path(name);
    Path folder = path;
    *strrchr(folder.characters, '/') = '\0';
    assert_ok(files_make_folders(folder.characters));
    assert_ok(files_write_atomic(path.characters, contents, size));
    return path;
}
