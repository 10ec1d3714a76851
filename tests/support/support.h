/* What every test needs: cmocka, checks of a Status, and a scratch folder. */
#ifndef AMPTRAIN_TESTS_SUPPORT_SUPPORT_H
#define AMPTRAIN_TESTS_SUPPORT_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/files.h"

enum { TEST_SKIPPED = 77 }; /* the exit status that ctest reports as a skip */

#define assert_ok(call) support_check_status(call, STATUS_OK, "", __FILE__, __LINE__)
/* The call is refused as bad input, with `words` in its message. */
#define assert_refused(call, words)                                                                \
    support_check_status(call, STATUS_BAD_INPUT, words, __FILE__, __LINE__)
#define assert_failed(call, words)                                                                 \
    support_check_status(call, STATUS_FAILURE, words, __FILE__, __LINE__)
#define assert_contains(text, words) support_check_contains(text, words, __FILE__, __LINE__)
/* Fails on NaN. */
#define assert_near(actual, expected, tolerance)                                                   \
    support_check_near(actual, expected, tolerance, __FILE__, __LINE__)

void support_check_status(Status actual, Status expected, const char *words, const char *file,
                          int line);
void support_check_contains(const char *text, const char *words, const char *file, int line);
void support_check_near(double actual, double expected, double tolerance, const char *file,
                        int line);

typedef struct Path {
    char characters[PATH_SIZE];
} Path;

/* A path inside this process's scratch folder, which is removed at exit. */
Path support_scratch_path(const char *name);
/* Writes a file there, with its folders. */
Path support_write_file(const char *name, const void *contents, size_t size);

#endif
