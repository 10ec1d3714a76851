/* Every operation in plain double precision, as core/operation.h specifies it. Beside each result
 * it records the slack: the error that FP32 arithmetic may leave there, given the size of the
 * terms that went into it. */
#ifndef AMPTRAIN_TESTS_DEVICE_REFERENCE_REFERENCE_H
#define AMPTRAIN_TESTS_DEVICE_REFERENCE_REFERENCE_H

#include "tests/device/harness/case.h"

#define FORMULA_ERROR 0x1p-20 /* of a short formula: 16 FP32 roundings */
#define SUM_ERROR 0x1p-16     /* of a long sum, relative to the sum of its terms' sizes */

/* The operands must be buffers. */
void reference_run(const Operation *operation);

/* For the families below. Both are NULL when the operand is absent. */
const double *reference_read(const Operation *operation, OperandRole role);
Buffer *reference_write(const Operation *operation, OperandRole role);
double reference_read_or(const Operation *operation, OperandRole role, int64_t index,
                         double if_absent);
/* These do nothing to an absent buffer. */
void reference_put(Buffer *buffer, int64_t index, double value, double slack);
void reference_add(Buffer *buffer, int64_t index, double term, double relative_error);
/* OUTPUT, ready for terms to be added: zero unless the operation accumulates. */
Buffer *reference_begin_sum(const Operation *operation);
/* Each turns `*slack` from that of `x` into that of the result. */
double reference_activate(Activation activation, double x, double *slack);
double reference_differentiate(Activation activation, double x, double gradient, double *slack);
void reference_split_position(const int64_t size[AXIS_COUNT], int64_t position,
                              int64_t coordinates[AXIS_COUNT]);
int reference_count_taps(const Window *window);
/* The input position under a tap of the window at an output position; -1 in the padding. */
int64_t reference_locate_tap(const Window *window, const Shape *input, const Shape *output,
                             int64_t position, int tap);

void reference_input(const Operation *operation);
void reference_convolution(const Operation *operation);
void reference_pointwise(const Operation *operation);
void reference_pointwise_backward(const Operation *operation);
void reference_dropout(const Operation *operation);
void reference_copy(const Operation *operation);
void reference_parts(const Operation *operation);
void reference_zero(const Operation *operation);
void reference_batchnorm_apply(const Operation *operation);
void reference_batchnorm_sums(const Operation *operation);
void reference_batchnorm_backward(const Operation *operation);
void reference_batchnorm_coefficients(const Operation *operation);
void reference_batchnorm_gradient_coefficients(const Operation *operation);
void reference_sample_norm(const Operation *operation);
void reference_multiply(const Operation *operation);
void reference_shuffle(const Operation *operation);
void reference_resample(const Operation *operation);
void reference_resize_labels(const Operation *operation);
void reference_pool(const Operation *operation);
void reference_shortcut(const Operation *operation);
void reference_loss(const Operation *operation);
void reference_check(const Operation *operation);
void reference_update(const Operation *operation);
void reference_finish(const Operation *operation);
void reference_clock(const Operation *operation);
void reference_poison(const Operation *operation);

#endif
