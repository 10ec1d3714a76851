/* The routines of the instruction set being compiled. */
#ifndef AMPTRAIN_DEVICE_CPU_VECTOR_ROUTINES_H
#define AMPTRAIN_DEVICE_CPU_VECTOR_ROUTINES_H

#include "device/cpu/vector/vector.h"

extern const Routine VARIANT(pointwise_routine);
extern const Routine VARIANT(pointwise_backward_routine);
extern const Routine VARIANT(dropout_routine);
extern const Routine VARIANT(batchnorm_statistics_routine);
extern const Routine VARIANT(batchnorm_apply_routine);
extern const Routine VARIANT(batchnorm_gradient_sums_routine);
extern const Routine VARIANT(batchnorm_backward_routine);
extern const Routine VARIANT(batchnorm_coefficients_routine);
extern const Routine VARIANT(batchnorm_gradient_coefficients_routine);
extern const Routine VARIANT(groupnorm_routine);
extern const Routine VARIANT(layernorm_routine);
extern const Routine VARIANT(multiply_routine);
extern const Routine VARIANT(pool_routine);
extern const Routine VARIANT(resample_routine);
extern const Routine VARIANT(shuffle_routine);
extern const Routine VARIANT(shortcut_routine);
extern const Routine VARIANT(copy_routine);
extern const Routine VARIANT(parts_routine);
extern const Routine VARIANT(check_routine);
extern const Routine VARIANT(update_routine);

/* NULL for a convolution that the method does not suit. */
const Routine *VARIANT(winograd_find_routine)(const Job *job);

#endif
