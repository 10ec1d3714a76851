/* Judges what a back end left in one buffer. */
#ifndef AMPTRAIN_TESTS_DEVICE_HARNESS_COMPARE_H
#define AMPTRAIN_TESTS_DEVICE_HARNESS_COMPARE_H

#include "tests/device/harness/buffer.h"

/* Appends to `faults` if `actual` is further from the buffer's `expected` than its slack and one
 * rounding allow, in any element or in the norm. */
void compare_values(const Buffer *buffer, const double *actual, const char *name, Text *faults);

#endif
