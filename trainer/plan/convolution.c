/* Convolutions, transposed convolutions and linear layers. A transposed convolution is an ordinary
 * one run backwards, so it uses the same three operations with the roles exchanged. A linear layer
 * per position is a 1x1 convolution.
 *
 * Behind a max pool only the winners have a gradient. So the backward pass undoes ReLU and sums the
 * bias's gradient on the pool's output, and the convolution's larger one is not kept. */
#include "trainer/plan/planner.h"

static bool has_odd_padding(const Layer *layer) {
    return layer->after[AXIS_DEPTH] + layer->after[AXIS_HEIGHT] + layer->after[AXIS_WIDTH] > 0;
}

static Operation describe(const Planner *planner, int index, Direction direction) {
    static const OperationKind convolution[DIRECTION_COUNT] = {
        OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_INPUT_GRADIENT,
        OPERATION_CONVOLUTION_WEIGHT_GRADIENT};
    static const OperationKind transposed[DIRECTION_COUNT] = {
        OPERATION_CONVOLUTION_INPUT_GRADIENT, OPERATION_CONVOLUTION_FORWARD,
        OPERATION_CONVOLUTION_WEIGHT_GRADIENT};
    static const OperationKind linear[DIRECTION_COUNT] = {OPERATION_LINEAR_FORWARD,
                                                          OPERATION_LINEAR_INPUT_GRADIENT,
                                                          OPERATION_LINEAR_WEIGHT_GRADIENT};
    const Layer *layer = &planner->graph->layers[index];
    bool is_settled = planner->layers[index].weight.reference.buffer < BUFFER_FIXED_COUNT;
    bool allow_tf32 = plan_layer_precision(planner->settings, layer) == PRECISION_TF32;
    const OperationKind *kinds = layer->type == LAYER_CONV_TRANSPOSE ? transposed : convolution;
    return (Operation){.kind = (layer->spatial_axes == 0 ? linear : kinds)[direction],
                       .convolution = {layer->window, layer->groups, allow_tf32, is_settled}};
}

static View read_parameter(Planner *planner, int parameter, NumberType type) {
    if (parameter < 0) {
        return (View){0};
    }
    const PlanSettings *settings = planner->settings;
    if (settings->weight_storage == WEIGHTS_WITH_MASTER &&
        type == precision_storage(settings->precision)) {
        return view_parameter(planner, BUFFER_WEIGHTS, type, parameter);
    }
    return emit_cast(planner, view_master(planner, parameter), type);
}

View convolution_forward(Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    LayerState *state = &planner->layers[index];
    NumberType type = planner_layer_type(planner, index);
    if (layer->spatial_axes == 0) {
        state->input = flatten_forward(planner, state->input);
    } else if (has_odd_padding(layer)) {
        state->input = padding_forward(planner, index);
    }
    state->weight = read_parameter(planner, layer->weight, type);
    /* Batch norm's running mean holds the bias, but instance norm keeps no trace of it. */
    bool cancels = state->centred_by >= 0 &&
                   planner->graph->layers[state->centred_by].type == LAYER_INSTANCENORM;
    View bias = cancels ? (View){0} : read_parameter(planner, layer->bias, type);
    View output = view_output(planner, index);
    emit_operation(planner, describe(planner, index, DIRECTION_FORWARD),
                   (Operands){{[OPERAND_INPUT] = state->input,
                               [OPERAND_WEIGHT] = state->weight,
                               [OPERAND_OUTPUT] = output}});
    output = pointwise_forward(planner, index, output, bias, (View){0}, true);
    if (state->pool >= 0) {
        state->saved = output = resampling_apply(planner, state->pool, output, (View){0});
    }
    return output;
}

static void emit_input_gradient(Planner *planner, int index, View gradient) {
    const Layer *layer = &planner->graph->layers[index];
    const LayerState *state = &planner->layers[index];
    int producer = layer->inputs[0];
    Operation operation = describe(planner, index, DIRECTION_INPUT_GRADIENT);
    View target = gradient_prepare(planner, producer, state->input, &operation.accumulate);
    emit_operation(planner, operation,
                   (Operands){{[OPERAND_INPUT] = gradient,
                               [OPERAND_WEIGHT] = state->weight,
                               [OPERAND_OUTPUT] = target}});
    if (layer->spatial_axes == 0) {
        flatten_backward(planner, producer, target, false);
    } else if (has_odd_padding(layer)) {
        padding_backward(planner, index, target);
    } else {
        gradient_add(planner, producer, target, false);
    }
}

static void emit_weight_gradient(Planner *planner, int index, View gradient) {
    const Layer *layer = &planner->graph->layers[index];
    const LayerState *state = &planner->layers[index];
    View flat = gradient_view_weight(planner, index);
    bool needs_cast = flat.tensor.type != state->weight.tensor.type;
    View target = needs_cast ? view_like(planner, state->weight) : flat;
    bool is_transposed = layer->type == LAYER_CONV_TRANSPOSE;
    /* A norm that alone reads the output gives its gradient to this layer alone. And a temporary
     * has no memory before its own instruction. */
    bool is_offered = state->centred_by >= 0 && target.reference.buffer < BUFFER_FIXED_COUNT;
    emit_instruction(planner,
                     (Instruction){.operation = describe(planner, index, DIRECTION_WEIGHT_GRADIENT),
                                   .slot = is_offered ? SLOT_WEIGHT_GRADIENT : SLOT_OWN},
                     &(Operands){{[OPERAND_INPUT] = is_transposed ? state->input : gradient,
                                  [OPERAND_SAVED] = is_transposed ? gradient : state->input,
                                  [OPERAND_OUTPUT] = target}});
    if (needs_cast) {
        emit_copy(planner, flat, target, 1, false);
    }
}

void convolution_backward(Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    const LayerState *state = &planner->layers[index];
    planner->direction = state->activation.kind != ACTIVATION_NONE ? DIRECTION_INPUT_GRADIENT
                                                                   : DIRECTION_WEIGHT_GRADIENT;
    View bias_gradient = gradient_view_bias(planner, index);
    if (state->centred_by >= 0 && view_is_present(bias_gradient)) { /* the loss ignores it */
        emit_operation(planner, (Operation){.kind = OPERATION_ZERO},
                       (Operands){{[OPERAND_OUTPUT] = bias_gradient}});
    } else {
        pointwise_backward(planner, index, bias_gradient);
    }
    View gradient = planner->layers[state->last].gradient;
    planner->direction = DIRECTION_INPUT_GRADIENT;
    if (state->pool >= 0) {
        gradient = resampling_scatter(planner, state->pool, gradient);
    }
    if (planner->layers[layer->inputs[0]].needs_gradient) {
        emit_input_gradient(planner, index, gradient);
    }
    planner->direction = DIRECTION_WEIGHT_GRADIENT;
    emit_weight_gradient(planner, index, gradient);
}
