/* A case's memory as one block of bytes: every buffer, with guard regions around it. One copy
 * uploads a case and one brings it back. */
#ifndef AMPTRAIN_TESTS_DEVICE_HARNESS_IMAGE_H
#define AMPTRAIN_TESTS_DEVICE_HARNESS_IMAGE_H

#include "tests/device/harness/case.h"

typedef struct Image {
    unsigned char *initial;
    size_t bytes;
    size_t device_bytes; /* the rest belongs in shared memory */
} Image;

/* Gives the buffers their offsets and rounds their values to their types. Free `initial`. */
Image image_create(Case *test);
/* Runs the reference. Each link of a chain starts from what the back end made of the one before,
 * so that rounding does not add up and a fault shows in the operand that has it. */
void image_predict(Case *test, const unsigned char *result);
/* Checks results, read-only operands and guards. */
void image_check(const Case *test, const Image *image, const unsigned char *result, Text *faults);

#endif
