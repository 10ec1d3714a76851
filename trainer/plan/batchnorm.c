/* Batch norm: statistics, one collective, apply; and the same three on the way back.
 *
 * A max pool that follows runs before the apply. Normalizing and ReLU keep or reverse a channel's
 * order, so the pool can pick its winners by the sign of the weight, and only those are normalized.
 * Only they have a gradient, too, so the backward sums need no others, and the pool's backward pass
 * finishes the norm's.
 *
 * A norm that only feeds another one's add leaves its coefficients, and that one applies both. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

static Operation describe(const Planner *planner, OperationKind kind, const Shape *shape) {
    const Layer *layer = &planner->graph->layers[planner->layer];
    int ranks = planner->settings->sync_bn_ranks;
    /* Every rank of a group gets the group's sums, and the all-reduce will add them up again. */
    return (Operation){
        .kind = kind,
        .batchnorm = {.count = (double)shape->batch * (double)shape_positions(shape) * ranks,
                      .epsilon = layer->epsilon,
                      .momentum = layer->momentum,
                      .gradient_share = 1.0F / (float)ranks}};
}

/* The forward sums of all layers come first, laid out as the running statistics are. */
static View view_sums(Planner *planner, const Layer *layer, bool backward) {
    int64_t first = layer->running_offset + (backward ? planner->graph->running_count : 0);
    return view_fixed(planner, BUFFER_SUMS, NUMBER_FP64, first, 2 * layer->output.channels);
}

static void emit_collective(Planner *planner, View sums) {
    if (planner->settings->sync_bn_ranks > 1) {
        emit_instruction(planner, (Instruction){.kind = INSTRUCTION_REDUCE_STATISTICS},
                         &(Operands){{[OPERAND_OUTPUT] = sums}});
    }
}

/* Takes the statistics, and makes room for what the backward pass will need. */
static View prepare_training(Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    LayerState *state = &planner->layers[index];
    const Shape *shape = &state->input.tensor.shape;
    View sums = view_sums(planner, layer, false);
    emit_operation(planner, describe(planner, OPERATION_BATCHNORM_STATISTICS, shape),
                   (Operands){{[OPERAND_INPUT] = state->input, [OPERAND_SUMS] = sums}});
    emit_collective(planner, sums);
    state->moments = view_create(planner, shape_vector(2 * shape->channels), NUMBER_FP32);
    if (state->activation.kind == ACTIVATION_RELU) {
        Shape result = planner_layer_shape(planner, state->last);
        int64_t bytes = DIVIDE_UP(shape_elements(&result), 8);
        state->mask = view_create(planner, shape_vector(bytes), NUMBER_UINT8);
    }
    return sums;
}

static View view_coefficients(Planner *planner, const Layer *layer, int kinds) {
    return view_create(planner, shape_vector(kinds * layer->output.channels), NUMBER_FP32);
}

View batchnorm_forward(Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    LayerState *state = &planner->layers[index];
    bool training = planner->settings->training;
    View addend_coefficients = {0};
    if (state->addend >= 0) {
        const LayerState *addend = &planner->layers[state->addend];
        state->saved = emit_cast(planner, addend->output, state->input.tensor.type);
        addend_coefficients = addend->coefficients;
    }
    View sums = training ? prepare_training(planner, index) : (View){0};
    View running = view_fixed(planner, training ? BUFFER_PENDING : BUFFER_RUNNING, NUMBER_FP32,
                              layer->running_offset, 2 * layer->output.channels);
    Operands operands = {{[OPERAND_WEIGHT] = view_master(planner, layer->weight),
                          [OPERAND_BIAS] = view_master(planner, layer->bias),
                          [OPERAND_SUMS] = sums,
                          [OPERAND_MOMENTS] = state->moments,
                          [OPERAND_RUNNING] = running}};
    View *views = operands.views;
    const Shape *shape = &state->input.tensor.shape;
    if (state->is_applied_as_addend) {
        state->coefficients = view_coefficients(planner, layer, FORWARD_COEFFICIENTS);
        views[OPERAND_OUTPUT] = state->coefficients;
        emit_operation(planner, describe(planner, OPERATION_BATCHNORM_COEFFICIENTS, shape),
                       operands);
        return state->input;
    }
    if (state->pool >= 0) {
        state->winners =
            resampling_apply(planner, state->pool, state->input, views[OPERAND_WEIGHT]);
    }
    views[OPERAND_INPUT] = state->pool >= 0 ? state->winners : state->input;
    views[OPERAND_SECOND_INPUT] = state->saved;
    views[OPERAND_COEFFICIENTS] = addend_coefficients;
    views[OPERAND_MASK] = state->mask;
    views[OPERAND_OUTPUT] = view_like(planner, views[OPERAND_INPUT]);
    Operation apply = describe(planner, OPERATION_BATCHNORM_APPLY, shape);
    apply.activation = state->activation;
    emit_operation(planner, apply, operands);
    return views[OPERAND_OUTPUT];
}

static void add_parameters(Planner *planner, int index, View *views) {
    views[OPERAND_WEIGHT] = view_master(planner, planner->graph->layers[index].weight);
    views[OPERAND_WEIGHT_GRADIENT] = gradient_view_weight(planner, index);
    views[OPERAND_BIAS_GRADIENT] = gradient_view_bias(planner, index);
}

/* Emits the last operation, whose `operands` lack only the weight and what it writes for this
 * layer. */
static void emit_input_gradient(Planner *planner, int index, Operation operation,
                                Operands operands) {
    const Layer *layer = &planner->graph->layers[index];
    View *views = operands.views;
    operation.kind = OPERATION_BATCHNORM_BACKWARD;
    add_parameters(planner, index, views);
    views[OPERAND_OUTPUT] = planner->layers[layer->inputs[0]].needs_gradient
                                ? gradient_prepare(planner, layer->inputs[0], views[OPERAND_INPUT],
                                                   &operation.accumulate)
                                : (View){0};
    emit_operation(planner, operation, operands);
    gradient_add(planner, layer->inputs[0], views[OPERAND_OUTPUT], false);
}

static void pass_through_pool(Planner *planner, int index, Operation operation, Operands operands) {
    const Layer *layer = &planner->graph->layers[index];
    const LayerState *state = &planner->layers[index];
    View *views = operands.views;
    View gradient = views[OPERAND_INPUT];
    if (view_is_present(state->mask)) {
        if (planner->layers[state->last].gradient_is_shared) {
            gradient = view_like(planner, gradient);
            emit_copy(planner, gradient, views[OPERAND_INPUT], 1, false);
        }
        views[OPERAND_INPUT] = views[OPERAND_OUTPUT] = gradient;
    }
    views[OPERAND_SAVED] = state->winners;
    emit_operation(planner, operation, operands);
    emit_collective(planner, views[OPERAND_SUMS]);

    View coefficients = view_coefficients(planner, layer, BACKWARD_COEFFICIENTS);
    Operands channels = {{[OPERAND_SUMS] = views[OPERAND_SUMS],
                          [OPERAND_MOMENTS] = state->moments,
                          [OPERAND_OUTPUT] = coefficients}};
    add_parameters(planner, index, channels.views);
    operation.kind = OPERATION_BATCHNORM_GRADIENT_COEFFICIENTS;
    emit_operation(planner, operation, channels);
    if (planner->layers[layer->inputs[0]].needs_gradient) {
        resampling_undo(planner, state->pool, gradient, index, coefficients);
    }
}

void batchnorm_backward(Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    const LayerState *state = &planner->layers[index];
    const Shape *shape = &state->input.tensor.shape;
    View gradient = planner->layers[state->last].gradient;
    Operands operands = {{[OPERAND_INPUT] = gradient,
                          [OPERAND_MASK] = state->mask,
                          [OPERAND_SAVED] = state->input,
                          [OPERAND_MOMENTS] = state->moments,
                          [OPERAND_SUMS] = view_sums(planner, layer, true)}};
    View *views = operands.views;
    Operation operation = describe(planner, OPERATION_BATCHNORM_GRADIENT_SUMS, shape);
    if (state->pool >= 0) {
        pass_through_pool(planner, index, operation, operands);
        return;
    }
    if (!activation_is_none_or_relu(state->activation)) { /* its argument is computed again */
        operation.activation = state->activation;
        views[OPERAND_WEIGHT] = view_master(planner, layer->weight);
        views[OPERAND_BIAS] = view_master(planner, layer->bias);
        views[OPERAND_SECOND_INPUT] = state->saved;
    }
    /* The addend's share is the masked gradient. Masking in place is free in an epilogue. */
    bool feeds_addend = state->addend >= 0 && planner->layers[state->addend].needs_gradient;
    bool masks_share = feeds_addend && state->activation.kind != ACTIVATION_NONE;
    bool masks_in_place = masks_share && view_is_present(state->mask) &&
                          !planner->layers[state->last].gradient_is_shared;
    views[OPERAND_OUTPUT] = masks_in_place ? gradient : (View){0};
    emit_operation(planner, operation, operands);
    emit_collective(planner, views[OPERAND_SUMS]);

    View share = gradient;
    if (masks_in_place) {
        views[OPERAND_MASK] = (View){0};
    } else if (masks_share) {
        share = view_like(planner, gradient);
        views[OPERAND_SECOND_OUTPUT] = share;
    }
    emit_input_gradient(planner, index, operation, operands);
    if (feeds_addend) {
        gradient_add(planner, state->addend, share, !masks_share);
    }
}
