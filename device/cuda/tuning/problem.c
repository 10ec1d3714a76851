/* Describes tasks, for cache keys and for messages alike. */
#include "device/cuda/tuning/problem.h"

#include <inttypes.h>

ConvolutionParameters problem_parameters(const Operation *operation) {
    ConvolutionParameters product = operation->convolution;
    if (operation_is_linear(operation->kind)) {
        product.window = (Window){.kernel = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
        product.groups = 1;
    }
    return product;
}

double problem_count_terms(const Operation *operation) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Tensor *result = &operation->operands[OPERAND_OUTPUT];
    const Shape *filter = &operands.filter->shape;
    if (result == operands.filter) {
        return (double)(operands.output->shape.batch * shape_positions(&operands.output->shape));
    }
    int64_t channels = result == operands.output
                           ? filter->channels
                           : filter->batch / problem_parameters(operation).groups;
    return (double)(channels * shape_positions(filter));
}

bool problem_ends_in_pointwise(const Task *task) {
    OperationKind kind = task->operation->kind;
    const Operation *epilogue = task->epilogue;
    return (kind == OPERATION_CONVOLUTION_FORWARD || kind == OPERATION_LINEAR_FORWARD) &&
           epilogue != NULL && epilogue->kind == OPERATION_POINTWISE &&
           activation_is_none_or_relu(epilogue->activation) &&
           !operation_has(epilogue, OPERAND_SECOND_INPUT) &&
           epilogue->operands[OPERAND_OUTPUT].data ==
               task->operation->operands[OPERAND_OUTPUT].data &&
           (epilogue->activation.kind == ACTIVATION_RELU || operation_has(epilogue, OPERAND_BIAS));
}

bool problem_ends_in_split(const Task *task) {
    return task->epilogue != NULL && task->epilogue->kind == OPERATION_SPLIT;
}

static void describe_tensor(const char *name, const Tensor *tensor, Text *text) {
    const Shape *shape = &tensor->shape;
    text_append(text, " %s %" PRId64 "x%" PRId64, name, shape->batch, shape->channels);
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        text_append(text, "x%" PRId64, shape->size[axis]);
    }
    text_append(text, " %s%s", number_name(tensor->type),
                tensor->layout == LAYOUT_CHANNELS_FIRST ? " channels_first" : "");
}

static void describe_axes(const char *name, const int values[AXIS_COUNT], Text *text) {
    text_append(text, " %s %d,%d,%d", name, values[0], values[1], values[2]);
}

/* A slot's shapes follow from the product's, so its operands' roles and types are enough. */
static void describe_slot(const char *name, const Operation *slot, Text *text) {
    if (slot == NULL) {
        return;
    }
    text_append(text, "; %s %s", name, operation_name(slot->kind));
    if (slot->activation.kind != ACTIVATION_NONE) {
        text_append(text, " %s", ACTIVATIONS[slot->activation.kind].name);
    }
    if (slot->kind == OPERATION_CONCAT || slot->kind == OPERATION_SPLIT) {
        text_append(text, " at %" PRId64, operation_copy_part(slot, 0).copy.channels);
    }
    for (int role = 0; role < OPERAND_COUNT; role++) {
        if (operation_has(slot, role)) {
            text_append(text, " %d:%s", role, number_name(slot->operands[role].type));
        }
    }
}

void problem_describe(const Task *task, Text *text) {
    const Operation *operation = task->operation;
    ConvolutionOperands operands = operation_convolution_operands(operation);
    ConvolutionParameters product = problem_parameters(operation);
    text_append(text, "%s", operation_name(operation->kind));
    describe_tensor("input", operands.input, text);
    describe_tensor("filter", operands.filter, text);
    describe_tensor("output", operands.output, text);
    describe_axes("stride", product.window.stride, text);
    describe_axes("padding", product.window.padding, text);
    describe_axes("dilation", product.window.dilation, text);
    text_append(text, " groups %d%s%s", product.groups, product.allow_tf32 ? " tf32" : "",
                operation->accumulate ? " accumulate" : "");
    describe_slot("prologue", task->prologue, text);
    describe_slot("epilogue", task->epilogue, text);
    describe_slot("with", task->weight_gradient, text);
}
