/* Group, instance and layer norm. Their statistics stay within a sample, so they need no
 * collective, and evaluate as they train. Group and instance norm take their sums in operations of
 * their own, which a convolution may absorb. */

#include "trainer/plan/planner.h"

static Operation describe(const Planner *planner, int index, OperationKind kind) {
    const Layer *layer = &planner->graph->layers[index];
    int groups = layer->type == LAYER_INSTANCENORM ? (int)layer->output.channels : layer->groups;
    return (Operation){.kind = kind,
                       .activation = planner->layers[index].activation,
                       .norm = {groups, layer->epsilon}};
}

/* The next SUMS of the microbatch, on a 16-byte boundary since they come in pairs. */
static View take_sums(Planner *planner, const Shape *shape) {
    View sums = planner->group_sums;
    sums.tensor.shape = shape_vector(2 * shape->batch * shape->channels);
    planner->group_sums.reference.offset += tensor_bytes(&sums.tensor);
    return sums;
}

void groupnorm_clear_sums(Planner *planner) {
    int64_t channels = 0;
    for (int index = 0; index < planner->graph->layer_count; index++) {
        const Layer *layer = &planner->graph->layers[index];
        bool has_groups = layer->type == LAYER_GROUPNORM || layer->type == LAYER_INSTANCENORM;
        channels += has_groups ? layer->output.channels : 0;
    }
    if (channels > 0) {
        int64_t count = (planner->settings->training ? 4 : 2) * channels * planner->settings->batch;
        planner->group_sums = view_create(planner, shape_vector(count), NUMBER_FP64);
        emit_operation(planner, (Operation){.kind = OPERATION_ZERO},
                       (Operands){{[OPERAND_OUTPUT] = planner->group_sums}});
    }
}

static Operands list_shared_operands(Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    const LayerState *state = &planner->layers[index];
    return (Operands){{[OPERAND_WEIGHT] = view_master(planner, layer->weight),
                       [OPERAND_BIAS] = view_master(planner, layer->bias),
                       [OPERAND_SECOND_INPUT] = state->saved,
                       [OPERAND_MOMENTS] = state->moments}};
}

static View view_like_input(Planner *planner, int index) {
    const Tensor *input = &planner->layers[index].input.tensor;
    return view_reshape(view_create(planner, input->shape, input->type), input->shape,
                        input->layout);
}

static View emit_forward(Planner *planner, int index, OperationKind kind, int64_t moments) {
    LayerState *state = &planner->layers[index];
    state->moments = view_create(planner, shape_vector(2 * moments), NUMBER_FP32);
    Operands operands = list_shared_operands(planner, index);
    operands.views[OPERAND_INPUT] = state->input;
    if (kind == OPERATION_GROUPNORM_FORWARD) {
        View sums = operands.views[OPERAND_SUMS] = take_sums(planner, &state->input.tensor.shape);
        Operation statistics = describe(planner, index, OPERATION_GROUPNORM_STATISTICS);
        statistics.activation = (Activation){0};
        emit_operation(planner, statistics,
                       (Operands){{[OPERAND_INPUT] = state->input, [OPERAND_SUMS] = sums}});
    }
    operands.views[OPERAND_OUTPUT] = view_like_input(planner, index);
    emit_operation(planner, describe(planner, index, kind), operands);
    return operands.views[OPERAND_OUTPUT];
}

/* Returns the input's gradient, if it needs one. */
static View emit_backward(Planner *planner, int index, OperationKind kind, View gradient,
                          View addend_share) {
    Operands operands = list_shared_operands(planner, index);
    View *views = operands.views;
    views[OPERAND_INPUT] = gradient;
    views[OPERAND_SAVED] = planner->layers[index].input;
    if (kind == OPERATION_GROUPNORM_BACKWARD) {
        views[OPERAND_SUMS] = take_sums(planner, &gradient.tensor.shape);
        emit_operation(planner, describe(planner, index, OPERATION_GROUPNORM_GRADIENT_SUMS),
                       operands);
    }
    views[OPERAND_WEIGHT_GRADIENT] = gradient_view_weight(planner, index);
    views[OPERAND_BIAS_GRADIENT] = gradient_view_bias(planner, index);
    views[OPERAND_SECOND_OUTPUT] = addend_share;
    if (planner->layers[planner->graph->layers[index].inputs[0]].needs_gradient) {
        views[OPERAND_OUTPUT] = view_like_input(planner, index);
    }
    emit_operation(planner, describe(planner, index, kind), operands);
    return views[OPERAND_OUTPUT];
}

View groupnorm_forward(Planner *planner, int index) {
    LayerState *state = &planner->layers[index];
    const Tensor *input = &state->input.tensor;
    if (state->addend >= 0) {
        state->saved = emit_cast(planner, planner->layers[state->addend].output, input->type);
    }
    return emit_forward(planner, index, OPERATION_GROUPNORM_FORWARD,
                        input->shape.batch * input->shape.channels);
}

void groupnorm_backward(Planner *planner, int index) {
    LayerState *state = &planner->layers[index];
    View gradient = planner->layers[state->last].gradient;
    bool feeds_addend = state->addend >= 0 && planner->layers[state->addend].needs_gradient;
    bool activates = state->activation.kind != ACTIVATION_NONE;
    View share = feeds_addend && activates ? view_like(planner, gradient) : (View){0};
    state->saved = activates ? state->saved : (View){0};
    gradient_add(planner, planner->graph->layers[index].inputs[0],
                 emit_backward(planner, index, OPERATION_GROUPNORM_BACKWARD, gradient, share),
                 false);
    if (feeds_addend) {
        gradient_add(planner, state->addend, activates ? share : gradient, !activates);
    }
}

static View change_layout(Planner *planner, View view, Layout layout) {
    Shape shape = view.tensor.shape;
    if (view.tensor.layout == layout || shape_positions(&shape) <= 1 || shape.channels == 1) {
        return view_reshape(view, shape, layout);
    }
    View changed = view_reshape(view_like(planner, view), shape, layout);
    emit_copy(planner, changed, view, 1, false);
    return changed;
}

View layernorm_forward(Planner *planner, int index) {
    LayerState *state = &planner->layers[index];
    const Shape *shape = &state->input.tensor.shape;
    state->input = change_layout(planner, state->input, LAYOUT_CHANNELS_LAST);
    View output = emit_forward(planner, index, OPERATION_LAYERNORM_FORWARD,
                               shape->batch * shape_positions(shape));
    return change_layout(planner, output, planner->settings->layout);
}

void layernorm_backward(Planner *planner, int index) {
    View gradient = planner->layers[planner->layers[index].last].gradient;
    View share = emit_backward(planner, index, OPERATION_LAYERNORM_BACKWARD,
                               change_layout(planner, gradient, LAYOUT_CHANNELS_LAST), (View){0});
    gradient_add(planner, planner->graph->layers[index].inputs[0],
                 change_layout(planner, share, planner->settings->layout), false);
}
