/* What one build of this folder offers to the device. */
#include "device/cpu/vector/routines.h"

#define QUOTE(name) #name
#define NAME_OF(name) QUOTE(name)

static const Routine *const routines[OPERATION_KIND_COUNT] = {
    [OPERATION_POINTWISE] = &VARIANT(pointwise_routine),
    [OPERATION_POINTWISE_BACKWARD] = &VARIANT(pointwise_backward_routine),
    [OPERATION_BATCHNORM_STATISTICS] = &VARIANT(batchnorm_statistics_routine),
    [OPERATION_BATCHNORM_APPLY] = &VARIANT(batchnorm_apply_routine),
    [OPERATION_BATCHNORM_GRADIENT_SUMS] = &VARIANT(batchnorm_gradient_sums_routine),
    [OPERATION_BATCHNORM_BACKWARD] = &VARIANT(batchnorm_backward_routine),
    [OPERATION_BATCHNORM_COEFFICIENTS] = &VARIANT(batchnorm_coefficients_routine),
    [OPERATION_BATCHNORM_GRADIENT_COEFFICIENTS] = &VARIANT(batchnorm_gradient_coefficients_routine),
    [OPERATION_GROUPNORM_STATISTICS] = &VARIANT(groupnorm_routine),
    [OPERATION_GROUPNORM_FORWARD] = &VARIANT(groupnorm_routine),
    [OPERATION_GROUPNORM_GRADIENT_SUMS] = &VARIANT(groupnorm_routine),
    [OPERATION_GROUPNORM_BACKWARD] = &VARIANT(groupnorm_routine),
    [OPERATION_LAYERNORM_FORWARD] = &VARIANT(layernorm_routine),
    [OPERATION_LAYERNORM_BACKWARD] = &VARIANT(layernorm_routine),
    [OPERATION_MULTIPLY] = &VARIANT(multiply_routine),
    [OPERATION_MULTIPLY_BACKWARD] = &VARIANT(multiply_routine),
    [OPERATION_RESAMPLE_FORWARD] = &VARIANT(resample_routine),
    [OPERATION_RESAMPLE_BACKWARD] = &VARIANT(resample_routine),
    [OPERATION_SHUFFLE] = &VARIANT(shuffle_routine),
    [OPERATION_POOL_FORWARD] = &VARIANT(pool_routine),
    [OPERATION_POOL_BACKWARD] = &VARIANT(pool_routine),
    [OPERATION_SHORTCUT_FORWARD] = &VARIANT(shortcut_routine),
    [OPERATION_SHORTCUT_BACKWARD] = &VARIANT(shortcut_routine),
    [OPERATION_DROPOUT] = &VARIANT(dropout_routine),
    [OPERATION_COPY] = &VARIANT(copy_routine),
    [OPERATION_CONCAT] = &VARIANT(parts_routine),
    [OPERATION_SPLIT] = &VARIANT(parts_routine),
    [OPERATION_CHECK] = &VARIANT(check_routine),
    [OPERATION_UPDATE] = &VARIANT(update_routine),
};

static const Routine *find_routine(const Job *job) {
    const Operation *operation = job->operation;
    if (!operation_is_convolution(operation->kind)) {
        return routines[operation->kind];
    }
    if (operation->convolution.groups != 1 ||
        job_operand(job, OPERAND_INPUT)->layout != LAYOUT_CHANNELS_LAST) {
        return NULL;
    }
    return VARIANT(winograd_find_routine)(job);
}

const InstructionSet VARIANT(instruction_set) = {NAME_OF(INSTRUCTION_SET), find_routine,
                                                 VARIANT(convert_in_parallel)};
