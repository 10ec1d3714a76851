/* The layers that pool, interpolate or pad: one operation each way. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

/* Returns false where the adaptive average gives the same, as it does for whole factors. */
static bool describe_interpolation(const Layer *layer, const Shape *input,
                                   ResampleParameters *resample) {
    bool is_needed = false;
    resample->is_linear = layer->mode == LAYER_MODE_LINEAR;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        int64_t from = input->size[axis];
        int64_t to = layer->output.size[axis];
        float corner_scale = to > 1 ? (float)(from - 1) / (float)(to - 1) : 0;
        resample->scale[axis] = layer->aligns_corners ? corner_scale : (float)from / (float)to;
        resample->offset[axis] =
            resample->is_linear && !layer->aligns_corners ? (resample->scale[axis] - 1) / 2 : 0;
        is_needed |= to % from != 0 || (resample->is_linear && from > 1);
    }
    return is_needed;
}

/* A mean or maximum over the channels is a pool, once the same bytes are read as one channel with
 * the channels along a spatial axis. Returns that axis, or -1 for any other layer. */
static int find_channel_axis(const Planner *planner, int index) {
    LayerType type = planner->graph->layers[index].type;
    if (type != LAYER_CHANNEL_MEAN && type != LAYER_CHANNEL_MAX) {
        return -1;
    }
    return planner->settings->layout == LAYOUT_CHANNELS_LAST ? AXIS_WIDTH : AXIS_HEIGHT;
}

static void emit_resampling(Planner *planner, int index, Operation operation, Operands operands) {
    int axis = find_channel_axis(planner, index);
    for (OperandRole role = 0; axis >= 0 && role < OPERAND_COUNT; role++) {
        View *view = &operands.views[role];
        if (view_is_present(*view)) {
            const Shape *shape = &view->tensor.shape;
            Shape folded = {shape->batch, 1, {1, shape_positions(shape), shape_positions(shape)}};
            folded.size[axis] = shape->channels;
            *view = view_reshape(*view, folded, planner->settings->layout);
        }
    }
    emit_operation(planner, operation, operands);
}

static Operation describe(const Planner *planner, int index, bool backward) {
    const Layer *layer = &planner->graph->layers[index];
    const Shape *input = &planner->graph->layers[layer->inputs[0]].output;
    Operation resample = {.kind =
                              backward ? OPERATION_RESAMPLE_BACKWARD : OPERATION_RESAMPLE_FORWARD};
    if (layer->type == LAYER_UPSAMPLE && describe_interpolation(layer, input, &resample.resample)) {
        return resample;
    }
    if (layer->type == LAYER_SHORTCUT) {
        int64_t added = layer->output.channels - input->channels;
        const int *stride = layer->window.stride;
        return (Operation){.kind =
                               backward ? OPERATION_SHORTCUT_BACKWARD : OPERATION_SHORTCUT_FORWARD,
                           .shortcut = {{stride[0], stride[1], stride[2]}, (int)(added / 2)}};
    }
    PoolMode mode = layer->type == LAYER_MAXPOOL || layer->type == LAYER_CHANNEL_MAX ? POOL_MAX
                    : layer->type == LAYER_AVGPOOL                                   ? POOL_AVERAGE
                                                   : POOL_ADAPTIVE_AVERAGE;
    Window window = layer->window;
    int axis = find_channel_axis(planner, index);
    if (axis >= 0) {
        window.kernel[axis] = window.stride[axis] = (int)input->channels;
    }
    return (Operation){.kind = backward ? OPERATION_POOL_BACKWARD : OPERATION_POOL_FORWARD,
                       .pool = {mode, window, layer->excludes_padding}};
}

View resampling_apply(Planner *planner, int index, View input, View weight) {
    LayerState *state = &planner->layers[index];
    View output = view_output(planner, index);
    Operation operation = describe(planner, index, false);
    bool takes_maximum =
        operation.kind == OPERATION_POOL_FORWARD && operation.pool.mode == POOL_MAX;
    if (takes_maximum && planner->settings->training && state->needs_gradient) {
        const int *kernel = operation.pool.window.kernel;
        bool is_small = (double)kernel[0] * kernel[1] * kernel[2] <= 256;
        state->mask =
            view_create(planner, output.tensor.shape, is_small ? NUMBER_UINT8 : NUMBER_INT32);
    }
    emit_resampling(planner, index, operation,
                    (Operands){{[OPERAND_INPUT] = input,
                                [OPERAND_WEIGHT] = weight,
                                [OPERAND_MASK] = state->mask,
                                [OPERAND_OUTPUT] = output}});
    return output;
}

View resampling_forward(Planner *planner, int index) {
    return resampling_apply(planner, index, planner->layers[index].input, (View){0});
}

View resampling_scatter(Planner *planner, int index, View gradient) {
    View target = view_output(planner, planner->graph->layers[index].inputs[0]);
    emit_operation(planner, describe(planner, index, true),
                   (Operands){{[OPERAND_INPUT] = gradient,
                               [OPERAND_MASK] = planner->layers[index].mask,
                               [OPERAND_OUTPUT] = target}});
    return target;
}

void resampling_undo(Planner *planner, int index, View gradient, int norm, View coefficients) {
    int producer = planner->graph->layers[norm].inputs[0];
    View saved = planner->layers[norm].input;
    Operation operation = describe(planner, index, true);
    View target = gradient_prepare(planner, producer, saved, &operation.accumulate);
    emit_operation(planner, operation,
                   (Operands){{[OPERAND_INPUT] = gradient,
                               [OPERAND_MASK] = planner->layers[index].mask,
                               [OPERAND_SAVED] = saved,
                               [OPERAND_COEFFICIENTS] = coefficients,
                               [OPERAND_OUTPUT] = target}});
    gradient_add(planner, producer, target, false);
}

static void emit_backward(Planner *planner, int index, Operation operation, View gradient) {
    int producer = planner->graph->layers[index].inputs[0];
    View like =
        view_reshape(gradient, planner_layer_shape(planner, producer), gradient.tensor.layout);
    View target = gradient_prepare(planner, producer, like, &operation.accumulate);
    emit_resampling(planner, index, operation,
                    (Operands){{[OPERAND_INPUT] = gradient,
                                [OPERAND_MASK] = planner->layers[index].mask,
                                [OPERAND_OUTPUT] = target}});
    gradient_add(planner, producer, target, false);
}

void resampling_backward(Planner *planner, int index) {
    emit_backward(planner, index, describe(planner, index, true), planner->layers[index].gradient);
}

static Operation describe_padding(const Layer *layer, OperationKind kind) {
    Operation operation = {.kind = kind, .resample.scale = {1, 1, 1}};
    ResampleParameters *resample = &operation.resample;
    resample->is_linear = layer->mode == LAYER_MODE_REPLICATE;
    resample->reflects = layer->mode == LAYER_MODE_REFLECT;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        int widest = MAXIMUM(layer->before[axis], layer->after[axis]);
        resample->offset[axis] = (float)-layer->before[axis];
        resample->margin = layer->mode > LAYER_MODE_ZEROS ? MAXIMUM(resample->margin, widest) : 0;
    }
    return operation;
}

View padding_forward(Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    View input = planner->layers[index].input;
    Shape shape = input.tensor.shape;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        shape.size[axis] += layer->before[axis] + layer->after[axis];
    }
    if (shape_elements(&shape) > TENSOR_MAX_ELEMENTS) {
        planner_check(planner, BAD_INPUT("layer %s: the padded batch has 2^31 elements or more",
                                         layer->name));
    }
    View output = view_create(planner, shape, input.tensor.type);
    emit_operation(planner, describe_padding(layer, OPERATION_RESAMPLE_FORWARD),
                   (Operands){{[OPERAND_INPUT] = input, [OPERAND_OUTPUT] = output}});
    return output;
}

void padding_backward(Planner *planner, int index, View gradient) {
    emit_backward(planner, index,
                  describe_padding(&planner->graph->layers[index], OPERATION_RESAMPLE_BACKWARD),
                  gradient);
}
