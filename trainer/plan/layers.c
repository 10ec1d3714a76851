/* The layers without weights, and the table that sends each layer to its functions. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

static const Layer *layer_at(const Planner *planner, int index) {
    return &planner->graph->layers[index];
}

View layer_read_input(Planner *planner, int index, int input) {
    View produced = planner->layers[layer_at(planner, index)->inputs[input]].output;
    return emit_cast(planner, produced, planner_layer_type(planner, index));
}

/* Activations and add. */

View pointwise_forward(Planner *planner, int index, View input, View bias, View addend,
                       bool in_place) {
    LayerState *state = &planner->layers[index];
    Operation operation = {.kind = OPERATION_POINTWISE, .activation = state->activation};
    bool keeps_argument =
        planner->settings->training && !ACTIVATIONS[state->activation.kind].in_place;
    bool adds = view_is_present(bias) || view_is_present(addend);
    if (!adds && state->activation.kind == ACTIVATION_NONE) {
        return input;
    }
    View output = in_place && (adds || !keeps_argument) ? input : view_like(planner, input);
    operation.activation.kind = adds && keeps_argument ? ACTIVATION_NONE : state->activation.kind;
    emit_operation(planner, operation,
                   (Operands){{[OPERAND_INPUT] = input,
                               [OPERAND_BIAS] = bias,
                               [OPERAND_SECOND_INPUT] = addend,
                               [OPERAND_OUTPUT] = output}});
    state->saved = keeps_argument ? input : output;
    return adds && keeps_argument
               ? pointwise_forward(planner, index, output, (View){0}, (View){0}, false)
               : output;
}

static View add_forward(Planner *planner, int index) {
    int last = layer_at(planner, index)->input_count - 1;
    View sum = planner->layers[index].input;
    for (int next = 1; next < last; next++) {
        View target = next == 1 ? view_like(planner, sum) : sum;
        emit_operation(planner, (Operation){.kind = OPERATION_POINTWISE},
                       (Operands){{[OPERAND_INPUT] = sum,
                                   [OPERAND_SECOND_INPUT] = layer_read_input(planner, index, next),
                                   [OPERAND_OUTPUT] = target}});
        sum = target;
    }
    View addend = last > 0 ? layer_read_input(planner, index, last) : (View){0};
    return pointwise_forward(planner, index, sum, (View){0}, addend, last > 1);
}

void pointwise_backward(Planner *planner, int index, View bias_gradient) {
    const LayerState *state = &planner->layers[index];
    LayerState *last = &planner->layers[state->last];
    Operands operands = {
        {[OPERAND_INPUT] = last->gradient, [OPERAND_BIAS_GRADIENT] = bias_gradient}};
    bool activates = state->activation.kind != ACTIVATION_NONE;
    if (activates) {
        if (last->gradient_is_shared) {
            last->gradient = view_like(planner, last->gradient);
            last->gradient_is_shared = false;
        }
        operands.views[OPERAND_SAVED] = state->saved;
        operands.views[OPERAND_OUTPUT] = last->gradient;
    }
    if (activates || view_is_present(bias_gradient)) {
        emit_operation(
            planner,
            (Operation){.kind = OPERATION_POINTWISE_BACKWARD, .activation = state->activation},
            operands);
    }
}

static void add_backward(Planner *planner, int index) {
    const Layer *layer = layer_at(planner, index);
    const LayerState *last = &planner->layers[planner->layers[index].last];
    pointwise_backward(planner, index, (View){0});
    for (int input = 0; input < layer->input_count; input++) {
        gradient_add(planner, layer->inputs[input], last->gradient,
                     layer->input_count > 1 || last->gradient_is_shared);
    }
}

/* Layers that move channels. */

static View slice_forward(Planner *planner, int index) {
    const Layer *layer = layer_at(planner, index);
    View output = view_output(planner, index);
    emit_operation(
        planner,
        (Operation){.kind = OPERATION_COPY,
                    .copy = {1, layer->first_channel, 0, layer->output.channels}},
        (Operands){{[OPERAND_INPUT] = planner->layers[index].input, [OPERAND_OUTPUT] = output}});
    return output;
}

static void slice_backward(Planner *planner, int index) {
    const Layer *layer = layer_at(planner, index);
    const LayerState *state = &planner->layers[index];
    Operation copy = {.kind = OPERATION_COPY,
                      .copy = {1, 0, layer->first_channel, layer->output.channels}};
    View target = gradient_prepare(planner, layer->inputs[0], state->input, &copy.accumulate);
    if (!copy.accumulate) {
        emit_operation(planner, (Operation){.kind = OPERATION_ZERO},
                       (Operands){{[OPERAND_OUTPUT] = target}});
    }
    emit_operation(planner, copy,
                   (Operands){{[OPERAND_INPUT] = state->gradient, [OPERAND_OUTPUT] = target}});
    gradient_add(planner, layer->inputs[0], target, false);
}

static View emit_shuffle(Planner *planner, View input, int groups) {
    View output = view_like(planner, input);
    emit_operation(planner, (Operation){.kind = OPERATION_SHUFFLE, .shuffle_groups = groups},
                   (Operands){{[OPERAND_INPUT] = input, [OPERAND_OUTPUT] = output}});
    return output;
}

static View shuffle_forward(Planner *planner, int index) {
    return emit_shuffle(planner, planner->layers[index].input, layer_at(planner, index)->groups);
}

static void shuffle_backward(Planner *planner, int index) {
    const Layer *layer = layer_at(planner, index);
    View share = emit_shuffle(planner, planner->layers[index].gradient,
                              (int)layer->output.channels / layer->groups);
    gradient_add(planner, layer->inputs[0], share, false);
}

/* Dropout and stochastic depth. */

static View apply_dropout(Planner *planner, int index, View input) {
    const PlanSettings *settings = planner->settings;
    const Layer *layer = layer_at(planner, index);
    int64_t shared = layer->type == LAYER_STOCHASTIC_DEPTH ? shape_elements(&layer->output)
                     : layer->per_channel                  ? shape_positions(&layer->output)
                                                           : 0;
    if (!settings->training || layer->probability == 0) {
        return input;
    }
    View output = view_like(planner, input);
    uint64_t seed = random_bits(settings->input.sampling.seed, (uint64_t)index);
    emit_operation(
        planner,
        (Operation){.kind = OPERATION_DROPOUT,
                    .dropout = {seed, planner->batch_offset, layer->probability, (uint32_t)shared}},
        (Operands){{[OPERAND_INPUT] = input,
                    [OPERAND_STATE] = view_state(planner),
                    [OPERAND_OUTPUT] = output}});
    return output;
}

static View dropout_forward(Planner *planner, int index) {
    return apply_dropout(planner, index, planner->layers[index].input);
}

static void dropout_backward(Planner *planner, int index) {
    const LayerState *state = &planner->layers[index];
    gradient_add(planner, layer_at(planner, index)->inputs[0],
                 apply_dropout(planner, index, state->gradient), state->gradient_is_shared);
}

/* Flattening follows PyTorch's order, which is the channels-first one. */

static bool needs_transposing(const Planner *planner, const Shape *shape) {
    return planner->settings->layout == LAYOUT_CHANNELS_LAST && shape->channels > 1 &&
           shape_positions(shape) > 1;
}

View flatten_forward(Planner *planner, View input) {
    Shape shape = input.tensor.shape;
    View ordered = input;
    if (needs_transposing(planner, &shape)) {
        ordered = view_reshape(view_like(planner, input), shape, LAYOUT_CHANNELS_FIRST);
        emit_copy(planner, ordered, input, 1, false);
    }
    Shape flat = {shape.batch, shape.channels * shape_positions(&shape), {1, 1, 1}};
    return view_reshape(ordered, flat, planner->settings->layout);
}

void flatten_backward(Planner *planner, int producer, View gradient, bool is_shared) {
    Shape shape = planner_layer_shape(planner, producer);
    if (needs_transposing(planner, &shape)) {
        View restored = view_create(planner, shape, gradient.tensor.type);
        emit_copy(planner, restored, view_reshape(gradient, shape, LAYOUT_CHANNELS_FIRST), 1,
                  false);
        gradient_add(planner, producer, restored, false);
    } else {
        gradient_add(planner, producer, view_reshape(gradient, shape, planner->settings->layout),
                     is_shared);
    }
}

static View flatten_layer_forward(Planner *planner, int index) {
    return flatten_forward(planner, planner->layers[index].input);
}

static void flatten_layer_backward(Planner *planner, int index) {
    const LayerState *state = &planner->layers[index];
    flatten_backward(planner, layer_at(planner, index)->inputs[0], state->gradient,
                     state->gradient_is_shared);
}

static void pad_layer_backward(Planner *planner, int index) {
    padding_backward(planner, index, planner->layers[index].gradient);
}

static const struct {
    View (*forward)(Planner *planner, int index);
    void (*backward)(Planner *planner, int index);
} emitters[LAYER_ACTIVATION + 1] = {
    [LAYER_CONV] = {convolution_forward, convolution_backward},
    [LAYER_CONV_TRANSPOSE] = {convolution_forward, convolution_backward},
    [LAYER_LINEAR] = {convolution_forward, convolution_backward},
    [LAYER_BATCHNORM] = {batchnorm_forward, batchnorm_backward},
    [LAYER_GROUPNORM] = {groupnorm_forward, groupnorm_backward},
    [LAYER_INSTANCENORM] = {groupnorm_forward, groupnorm_backward},
    [LAYER_LAYERNORM] = {layernorm_forward, layernorm_backward},
    [LAYER_PRELU] = {multiply_forward, multiply_backward},
    [LAYER_SCALE] = {multiply_forward, multiply_backward},
    [LAYER_MUL] = {multiply_forward, multiply_backward},
    [LAYER_ACTIVATION] = {add_forward, add_backward},
    [LAYER_ADD] = {add_forward, add_backward},
    [LAYER_CONCAT] = {concat_forward, concat_backward},
    [LAYER_SLICE] = {slice_forward, slice_backward},
    [LAYER_CHANNEL_SHUFFLE] = {shuffle_forward, shuffle_backward},
    [LAYER_PAD] = {padding_forward, pad_layer_backward},
    [LAYER_MAXPOOL] = {resampling_forward, resampling_backward},
    [LAYER_AVGPOOL] = {resampling_forward, resampling_backward},
    [LAYER_ADAPTIVE_AVGPOOL] = {resampling_forward, resampling_backward},
    [LAYER_GLOBAL_AVGPOOL] = {resampling_forward, resampling_backward},
    [LAYER_CHANNEL_MEAN] = {resampling_forward, resampling_backward},
    [LAYER_CHANNEL_MAX] = {resampling_forward, resampling_backward},
    [LAYER_UPSAMPLE] = {resampling_forward, resampling_backward},
    [LAYER_SHORTCUT] = {resampling_forward, resampling_backward},
    [LAYER_DROPOUT] = {dropout_forward, dropout_backward},
    [LAYER_STOCHASTIC_DEPTH] = {dropout_forward, dropout_backward},
    [LAYER_FLATTEN] = {flatten_layer_forward, flatten_layer_backward},
};

void layer_forward(Planner *planner, int index) {
    LayerType type = MINIMUM(layer_at(planner, index)->type, LAYER_ACTIVATION);
    LayerState *state = &planner->layers[index];
    planner_label(planner, PHASE_FORWARD, index, DIRECTION_FORWARD);
    if (type != LAYER_CONCAT) { /* its copies convert as they go */
        state->input = layer_read_input(planner, index, 0);
    }
    planner->layers[state->last].output = emitters[type].forward(planner, index);
}

void layer_backward(Planner *planner, int index) {
    planner_label(planner, PHASE_BACKWARD, index, DIRECTION_INPUT_GRADIENT);
    emitters[MINIMUM(layer_at(planner, index)->type, LAYER_ACTIVATION)].backward(planner, index);
    gradient_sum_shared(planner, index);
}
