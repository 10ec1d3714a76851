/* Summing the shares of a tensor's gradient, in place wherever an operation can. */
#include "trainer/plan/planner.h"

View gradient_prepare(Planner *planner, int producer, View like, bool *accumulate) {
    const LayerState *state = &planner->layers[producer];
    if (accumulate != NULL) {
        *accumulate = planner->settings->fuse && view_is_present(state->gradient) &&
                      !state->gradient_is_shared &&
                      state->gradient.tensor.type == like.tensor.type &&
                      shape_equals(&state->gradient.tensor.shape, &like.tensor.shape);
        if (*accumulate) {
            return state->gradient;
        }
    }
    return view_like(planner, like);
}

void gradient_add(Planner *planner, int producer, View share, bool is_shared) {
    LayerState *state = &planner->layers[producer];
    bool has_gradient = view_is_present(state->gradient);
    bool was_accumulated = has_gradient && !is_shared && !state->gradient_is_shared &&
                           state->gradient.reference.buffer == share.reference.buffer;
    if (!state->needs_gradient || was_accumulated) {
        return;
    }
    View cast = emit_cast(planner, share, state->output.tensor.type);
    if (has_gradient) {
        View sum = view_like(planner, cast);
        emit_operation(planner, (Operation){.kind = OPERATION_POINTWISE},
                       (Operands){{[OPERAND_INPUT] = cast,
                                   [OPERAND_SECOND_INPUT] = state->gradient,
                                   [OPERAND_OUTPUT] = sum}});
        cast = sum;
    }
    state->gradient = cast;
    state->gradient_is_shared = is_shared && cast.reference.buffer == share.reference.buffer;
}
