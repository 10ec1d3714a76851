/* Copies of operands in the workspace, for a library that wants another type or layout. */
#include "core/memory.h"
#include "device/cuda/tuning/provider.h"

enum { WORKSPACE_ALIGNMENT = 256 };

void *staging_rest(const Staging *staging) {
    return staging->memory != NULL ? staging->memory + staging->bytes : NULL;
}

Tensor staging_take(Staging *staging, const Tensor *model) {
    Tensor tensor = *model;
    tensor.data = staging_rest(staging);
    staging->bytes += ROUND_UP(tensor_bytes(&tensor), WORKSPACE_ALIGNMENT);
    return tensor;
}

Tensor staging_take_bias(Staging *staging, const Task *task) {
    Tensor bias = task->epilogue->operands[OPERAND_BIAS];
    NumberType type = task->operation->operands[OPERAND_OUTPUT].type;
    if (!tensor_is_present(&bias) || bias.type == type) {
        return bias;
    }
    bias.type = type;
    return staging_take(staging, &bias);
}

Status staging_copy(const StreamContext *stream_context, const Tensor *source, const Tensor *target,
                    bool accumulate) {
    if (!tensor_is_present(source) || source->data == target->data) {
        return STATUS_OK;
    }
    Operation copy = {.kind = OPERATION_COPY, .accumulate = accumulate};
    copy.copy = (CopyParameters){.scale = 1, .channels = source->shape.channels};
    copy.operands[OPERAND_INPUT] = *source;
    copy.operands[OPERAND_OUTPUT] = *target;
    return stream_launch(stream_context, NULL, &copy, NULL); /* a copy needs no workspace */
}
