/* What each operation reads and writes, and what it costs. */
#include "core/operation.h"

#define ROLE(name) (1U << OPERAND_##name)
#define NORM_GRADIENTS                                                                             \
    (ROLE(OUTPUT) | ROLE(SECOND_OUTPUT) | ROLE(WEIGHT_GRADIENT) | ROLE(BIAS_GRADIENT))

/* Operands not listed are only read. */
typedef struct OperationTraits {
    const char *name;
    unsigned written;
    unsigned updated;
} OperationTraits;

static const OperationTraits traits[OPERATION_KIND_COUNT] = {
    [OPERATION_INPUT] = {"input", ROLE(OUTPUT) | ROLE(SECOND_OUTPUT), ROLE(SUMS)},
    [OPERATION_CONVOLUTION_FORWARD] = {"convolution_forward", ROLE(OUTPUT), 0},
    [OPERATION_CONVOLUTION_INPUT_GRADIENT] = {"convolution_input_gradient", ROLE(OUTPUT), 0},
    [OPERATION_CONVOLUTION_WEIGHT_GRADIENT] = {"convolution_weight_gradient", ROLE(OUTPUT), 0},
    [OPERATION_LINEAR_FORWARD] = {"linear_forward", ROLE(OUTPUT), 0},
    [OPERATION_LINEAR_INPUT_GRADIENT] = {"linear_input_gradient", ROLE(OUTPUT), 0},
    [OPERATION_LINEAR_WEIGHT_GRADIENT] = {"linear_weight_gradient", ROLE(OUTPUT), 0},
    [OPERATION_POINTWISE] = {"pointwise", ROLE(OUTPUT), 0},
    [OPERATION_POINTWISE_BACKWARD] = {"pointwise_backward", ROLE(OUTPUT) | ROLE(BIAS_GRADIENT), 0},
    [OPERATION_MULTIPLY] = {"multiply", ROLE(OUTPUT), 0},
    [OPERATION_MULTIPLY_BACKWARD] = {"multiply_backward", ROLE(OUTPUT) | ROLE(WEIGHT_GRADIENT), 0},
    [OPERATION_BATCHNORM_STATISTICS] = {"batchnorm_statistics", 0, ROLE(SUMS)},
    [OPERATION_BATCHNORM_APPLY] = {"batchnorm_apply", ROLE(OUTPUT) | ROLE(MASK) | ROLE(MOMENTS),
                                   ROLE(RUNNING)},
    [OPERATION_BATCHNORM_GRADIENT_SUMS] = {"batchnorm_gradient_sums", ROLE(OUTPUT), ROLE(SUMS)},
    [OPERATION_BATCHNORM_BACKWARD] = {"batchnorm_backward", NORM_GRADIENTS, 0},
    [OPERATION_BATCHNORM_COEFFICIENTS] = {"batchnorm_coefficients", ROLE(OUTPUT) | ROLE(MOMENTS),
                                          ROLE(RUNNING)},
    [OPERATION_BATCHNORM_GRADIENT_COEFFICIENTS] = {"batchnorm_gradient_coefficients",
                                                   NORM_GRADIENTS, 0},
    [OPERATION_GROUPNORM_STATISTICS] = {"groupnorm_statistics", 0, ROLE(SUMS)},
    [OPERATION_GROUPNORM_FORWARD] = {"groupnorm_forward", ROLE(OUTPUT) | ROLE(MOMENTS), 0},
    [OPERATION_GROUPNORM_GRADIENT_SUMS] = {"groupnorm_gradient_sums", 0, ROLE(SUMS)},
    [OPERATION_GROUPNORM_BACKWARD] = {"groupnorm_backward", NORM_GRADIENTS, 0},
    [OPERATION_LAYERNORM_FORWARD] = {"layernorm_forward", ROLE(OUTPUT) | ROLE(MOMENTS), 0},
    [OPERATION_LAYERNORM_BACKWARD] = {"layernorm_backward", NORM_GRADIENTS, 0},
    [OPERATION_POOL_FORWARD] = {"pool_forward", ROLE(OUTPUT) | ROLE(MASK), 0},
    [OPERATION_POOL_BACKWARD] = {"pool_backward", ROLE(OUTPUT), 0},
    [OPERATION_RESAMPLE_FORWARD] = {"resample_forward", ROLE(OUTPUT), 0},
    [OPERATION_RESAMPLE_BACKWARD] = {"resample_backward", ROLE(OUTPUT), 0},
    [OPERATION_SHUFFLE] = {"shuffle", ROLE(OUTPUT), 0},
    [OPERATION_SHORTCUT_FORWARD] = {"shortcut_forward", ROLE(OUTPUT), 0},
    [OPERATION_SHORTCUT_BACKWARD] = {"shortcut_backward", ROLE(OUTPUT), 0},
    [OPERATION_DROPOUT] = {"dropout", ROLE(OUTPUT), 0},
    [OPERATION_LOSS] = {"loss", ROLE(OUTPUT), ROLE(STATE) | ROLE(SECOND_OUTPUT)},
    [OPERATION_RESIZE_LABELS] = {"resize_labels", ROLE(OUTPUT), ROLE(SUMS)},
    [OPERATION_COPY] = {"copy", ROLE(OUTPUT), 0},
    [OPERATION_CONCAT] = {"concat", ROLE(OUTPUT), ROLE(SUMS)},
    [OPERATION_SPLIT] = {"split", ROLE(OUTPUT) | ROLE(SECOND_OUTPUT), 0},
    [OPERATION_ZERO] = {"zero", ROLE(OUTPUT), 0},
    [OPERATION_CHECK] = {"check", 0, ROLE(STATE)},
    [OPERATION_UPDATE] = {"update", ROLE(OUTPUT),
                          ROLE(WEIGHT) | ROLE(FIRST_MOMENT) | ROLE(SECOND_MOMENT)},
    [OPERATION_FINISH] = {"finish", ROLE(OUTPUT),
                          ROLE(STATE) | ROLE(RUNNING) | ROLE(SECOND_OUTPUT)},
    [OPERATION_STAMP] = {"stamp", ROLE(OUTPUT) | ROLE(SECOND_OUTPUT), 0},
    [OPERATION_DELAY] = {"delay", 0, 0},
    [OPERATION_POISON] = {"poison", 0, ROLE(OUTPUT)},
};

const char *operation_name(OperationKind kind) {
    return traits[kind].name;
}

bool operation_has(const Operation *operation, OperandRole role) {
    return tensor_is_present(&operation->operands[role]);
}

Access operation_access(const Operation *operation, OperandRole role) {
    if (!operation_has(operation, role)) {
        return ACCESS_NONE;
    }
    bool normalizes = operation->kind == OPERATION_BATCHNORM_APPLY ||
                      operation->kind == OPERATION_BATCHNORM_COEFFICIENTS;
    if (normalizes && role == OPERAND_RUNNING && !operation_has(operation, OPERAND_SUMS)) {
        return ACCESS_READ;
    }
    const OperationTraits *kind = &traits[operation->kind];
    if ((kind->updated >> role & 1) != 0 || (role == OPERAND_OUTPUT && operation->accumulate)) {
        return ACCESS_READ_WRITE;
    }
    return (kind->written >> role & 1) != 0 ? ACCESS_WRITE : ACCESS_READ;
}

bool operation_is_convolution(OperationKind kind) {
    return kind >= OPERATION_CONVOLUTION_FORWARD && kind <= OPERATION_CONVOLUTION_WEIGHT_GRADIENT;
}

bool operation_is_groupnorm(OperationKind kind) {
    return kind >= OPERATION_GROUPNORM_STATISTICS && kind <= OPERATION_GROUPNORM_BACKWARD;
}

bool operation_is_linear(OperationKind kind) {
    return kind >= OPERATION_LINEAR_FORWARD && kind <= OPERATION_LINEAR_WEIGHT_GRADIENT;
}

Operation operation_copy_part(const Operation *operation, int part) {
    const Tensor *operands = operation->operands;
    bool splits = operation->kind == OPERATION_SPLIT;
    OperandRole first = splits ? OPERAND_OUTPUT : OPERAND_INPUT;
    OperandRole second = splits ? OPERAND_SECOND_OUTPUT : OPERAND_SECOND_INPUT;
    int64_t start = part == 0 ? 0 : operands[first].shape.channels;
    Operation copy = {.kind = OPERATION_COPY};
    copy.operands[OPERAND_INPUT] = operands[OPERAND_INPUT];
    copy.operands[OPERAND_OUTPUT] = operands[OPERAND_OUTPUT];
    copy.operands[first] = operands[part == 0 ? first : second];
    copy.copy = (CopyParameters){1, splits ? start : 0, splits ? 0 : start,
                                 copy.operands[first].shape.channels};
    return copy;
}

ConvolutionOperands operation_convolution_operands(const Operation *operation) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    const Tensor *output = &operation->operands[OPERAND_OUTPUT];
    const Tensor *weight = &operation->operands[OPERAND_WEIGHT];
    switch (operation->kind) {
    case OPERATION_CONVOLUTION_INPUT_GRADIENT:
    case OPERATION_LINEAR_INPUT_GRADIENT:
        return (ConvolutionOperands){output, weight, input};
    case OPERATION_CONVOLUTION_WEIGHT_GRADIENT:
    case OPERATION_LINEAR_WEIGHT_GRADIENT:
        return (ConvolutionOperands){&operation->operands[OPERAND_SAVED], output, input};
    default:
        return (ConvolutionOperands){input, weight, output};
    }
}

double operation_flops(const Operation *operation) {
    if (!operation_is_convolution(operation->kind) && !operation_is_linear(operation->kind)) {
        return 0;
    }
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Shape *output = &operands.output->shape;
    return 2.0 * (double)shape_elements(&operands.filter->shape) * (double)output->batch *
           (double)shape_positions(output);
}

double operation_bytes(const Operation *operation) {
    double bytes = 0;
    for (int role = 0; role < OPERAND_COUNT; role++) {
        Access access = operation_access(operation, (OperandRole)role);
        /* The input operation reads one batch out of a whole set. */
        bool is_set = operation->kind == OPERATION_INPUT && access == ACCESS_READ;
        if (access != ACCESS_NONE && !is_set) {
            bytes += (double)tensor_bytes(&operation->operands[role]) *
                     (access == ACCESS_READ_WRITE ? 2 : 1);
        }
    }
    return bytes;
}
