/* Picks an operation's reference, and holds what the families share. */
#include "tests/device/reference/reference.h"

void reference_run(const Operation *operation) {
    static void (*const references[OPERATION_KIND_COUNT])(const Operation *) = {
        [OPERATION_INPUT] = reference_input,
        [OPERATION_CONVOLUTION_FORWARD] = reference_convolution,
        [OPERATION_CONVOLUTION_INPUT_GRADIENT] = reference_convolution,
        [OPERATION_CONVOLUTION_WEIGHT_GRADIENT] = reference_convolution,
        [OPERATION_LINEAR_FORWARD] = reference_convolution,
        [OPERATION_LINEAR_INPUT_GRADIENT] = reference_convolution,
        [OPERATION_LINEAR_WEIGHT_GRADIENT] = reference_convolution,
        [OPERATION_POINTWISE] = reference_pointwise,
        [OPERATION_POINTWISE_BACKWARD] = reference_pointwise_backward,
        [OPERATION_BATCHNORM_STATISTICS] = reference_batchnorm_sums,
        [OPERATION_BATCHNORM_APPLY] = reference_batchnorm_apply,
        [OPERATION_BATCHNORM_GRADIENT_SUMS] = reference_batchnorm_sums,
        [OPERATION_BATCHNORM_BACKWARD] = reference_batchnorm_backward,
        [OPERATION_BATCHNORM_COEFFICIENTS] = reference_batchnorm_coefficients,
        [OPERATION_BATCHNORM_GRADIENT_COEFFICIENTS] = reference_batchnorm_gradient_coefficients,
        [OPERATION_GROUPNORM_STATISTICS] = reference_sample_norm,
        [OPERATION_GROUPNORM_FORWARD] = reference_sample_norm,
        [OPERATION_GROUPNORM_GRADIENT_SUMS] = reference_sample_norm,
        [OPERATION_GROUPNORM_BACKWARD] = reference_sample_norm,
        [OPERATION_LAYERNORM_FORWARD] = reference_sample_norm,
        [OPERATION_LAYERNORM_BACKWARD] = reference_sample_norm,
        [OPERATION_MULTIPLY] = reference_multiply,
        [OPERATION_MULTIPLY_BACKWARD] = reference_multiply,
        [OPERATION_RESAMPLE_FORWARD] = reference_resample,
        [OPERATION_RESAMPLE_BACKWARD] = reference_resample,
        [OPERATION_SHUFFLE] = reference_shuffle,
        [OPERATION_RESIZE_LABELS] = reference_resize_labels,
        [OPERATION_POOL_FORWARD] = reference_pool,
        [OPERATION_POOL_BACKWARD] = reference_pool,
        [OPERATION_SHORTCUT_FORWARD] = reference_shortcut,
        [OPERATION_SHORTCUT_BACKWARD] = reference_shortcut,
        [OPERATION_DROPOUT] = reference_dropout,
        [OPERATION_LOSS] = reference_loss,
        [OPERATION_COPY] = reference_copy,
        [OPERATION_CONCAT] = reference_parts,
        [OPERATION_SPLIT] = reference_parts,
        [OPERATION_ZERO] = reference_zero,
        [OPERATION_CHECK] = reference_check,
        [OPERATION_UPDATE] = reference_update,
        [OPERATION_FINISH] = reference_finish,
        [OPERATION_STAMP] = reference_clock,
        [OPERATION_DELAY] = reference_clock,
        [OPERATION_POISON] = reference_poison,
    };
    references[operation->kind](operation);
}

const double *reference_read(const Operation *operation, OperandRole role) {
    const Buffer *buffer = case_operand(operation, role);
    return buffer != NULL ? buffer->values : NULL;
}

double reference_read_or(const Operation *operation, OperandRole role, int64_t index,
                         double if_absent) {
    const double *values = reference_read(operation, role);
    return values != NULL ? values[index] : if_absent;
}

Buffer *reference_write(const Operation *operation, OperandRole role) {
    Buffer *buffer = case_operand(operation, role);
    if (buffer != NULL) {
        buffer->written = true;
    }
    return buffer;
}

void reference_put(Buffer *buffer, int64_t index, double value, double slack) {
    if (buffer != NULL) {
        buffer->values[index] = value;
        buffer->slack[index] = isfinite(slack) ? slack : 0;
    }
}

void reference_add(Buffer *buffer, int64_t index, double term, double relative_error) {
    if (buffer != NULL) {
        reference_put(buffer, index, buffer->values[index] + term,
                      buffer->slack[index] + relative_error * fabs(term));
    }
}

Buffer *reference_begin_sum(const Operation *operation) {
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    for (int64_t i = 0; i < output->count; i++) {
        double start = operation->accumulate ? output->values[i] : 0;
        reference_put(output, i, start, FORMULA_ERROR * fabs(start));
    }
    return output;
}

void reference_split_position(const int64_t size[AXIS_COUNT], int64_t position,
                              int64_t coordinates[AXIS_COUNT]) {
    for (int axis = AXIS_COUNT - 1; axis >= 0; axis--) {
        coordinates[axis] = position % size[axis];
        position /= size[axis];
    }
}

int reference_count_taps(const Window *window) {
    return window->kernel[AXIS_DEPTH] * window->kernel[AXIS_HEIGHT] * window->kernel[AXIS_WIDTH];
}

int64_t reference_locate_tap(const Window *window, const Shape *input, const Shape *output,
                             int64_t position, int tap) {
    int64_t located = 0;
    int64_t pitch = 1;
    for (int axis = AXIS_COUNT - 1; axis >= 0; axis--) {
        int64_t coordinate = position % output->size[axis] * window->stride[axis] +
                             tap % window->kernel[axis] * window->dilation[axis] -
                             window->padding[axis];
        if (coordinate < 0 || coordinate >= input->size[axis]) {
            return -1;
        }
        located += coordinate * pitch;
        pitch *= input->size[axis];
        position /= output->size[axis];
        tap /= window->kernel[axis];
    }
    return located;
}
