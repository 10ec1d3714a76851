/* Concatenation. Two parts take one operation in each direction, which the convolution beside it
 * may absorb. A dense block's concatenations each extend the one before, and so have two parts too.
 */
#include <string.h>

#include "trainer/plan/planner.h"

typedef struct Parts {
    const int *inputs;
    int count;
    int base;    /* an earlier concatenation that is the first part, or -1 */
    int covered; /* the inputs that it stands for, less one */
} Parts;

static Parts find_parts(const Planner *planner, int index) {
    const Layer *layer = &planner->graph->layers[index];
    for (int base = index - 1; planner->settings->fuse && layer->input_count > 2 && base > 0;
         base--) {
        const Layer *other = &planner->graph->layers[base];
        if (other->type == LAYER_CONCAT && other->input_count < layer->input_count &&
            planner_layer_type(planner, base) == planner_layer_type(planner, index) &&
            memcmp(other->inputs, layer->inputs, (size_t)other->input_count * sizeof(int)) == 0) {
            int covered = other->input_count - 1;
            return (Parts){layer->inputs, layer->input_count - covered, base, covered};
        }
    }
    return (Parts){layer->inputs, layer->input_count, -1, 0};
}

static int find_producer(const Parts *parts, int part) {
    return part == 0 && parts->base >= 0 ? parts->base : parts->inputs[parts->covered + part];
}

static bool is_pair(const Planner *planner, int index, const Parts *parts) {
    bool fits = planner->settings->fuse && parts->count == 2;
    for (int part = 0; fits && part < 2; part++) {
        fits = planner->layers[find_producer(parts, part)].output.tensor.type ==
               planner_layer_type(planner, index);
    }
    return fits;
}

View concat_forward(Planner *planner, int index) {
    Parts parts = find_parts(planner, index);
    View output = view_output(planner, index);
    if (is_pair(planner, index, &parts)) {
        emit_operation(
            planner, (Operation){.kind = OPERATION_CONCAT},
            (Operands){{[OPERAND_INPUT] = planner->layers[find_producer(&parts, 0)].output,
                        [OPERAND_SECOND_INPUT] = planner->layers[find_producer(&parts, 1)].output,
                        [OPERAND_OUTPUT] = output}});
        return output;
    }
    Operation copy = {.kind = OPERATION_COPY, .copy = {.scale = 1}};
    for (int part = 0; part < parts.count; part++) {
        View input = planner->layers[find_producer(&parts, part)].output;
        copy.copy.channels = input.tensor.shape.channels;
        emit_operation(planner, copy,
                       (Operands){{[OPERAND_INPUT] = input, [OPERAND_OUTPUT] = output}});
        copy.copy.output_channel += copy.copy.channels;
    }
    return output;
}

static bool awaits_first_share(const Planner *planner, int producer) {
    const LayerState *state = &planner->layers[producer];
    return state->needs_gradient && !view_is_present(state->gradient);
}

static bool try_split(Planner *planner, int index, const Parts *parts) {
    if (!is_pair(planner, index, parts)) {
        return false;
    }
    int first = find_producer(parts, 0);
    int second = find_producer(parts, 1);
    if (!awaits_first_share(planner, first) || !awaits_first_share(planner, second)) {
        return false;
    }
    View first_share = view_like(planner, planner->layers[first].output);
    View second_share = view_like(planner, planner->layers[second].output);
    emit_operation(planner, (Operation){.kind = OPERATION_SPLIT},
                   (Operands){{[OPERAND_INPUT] = planner->layers[index].gradient,
                               [OPERAND_OUTPUT] = first_share,
                               [OPERAND_SECOND_OUTPUT] = second_share}});
    gradient_add(planner, first, first_share, false);
    gradient_add(planner, second, second_share, false);
    return true;
}

void concat_backward(Planner *planner, int index) {
    Parts parts = find_parts(planner, index);
    if (try_split(planner, index, &parts)) {
        return;
    }
    Operation copy = {.kind = OPERATION_COPY, .copy = {.scale = 1}};
    for (int part = 0; part < parts.count; part++) {
        int producer = find_producer(&parts, part);
        const LayerState *state = &planner->layers[producer];
        copy.copy.channels = state->output.tensor.shape.channels;
        if (state->needs_gradient) {
            View target = gradient_prepare(planner, producer, state->output, &copy.accumulate);
            emit_operation(planner, copy,
                           (Operands){{[OPERAND_INPUT] = planner->layers[index].gradient,
                                       [OPERAND_OUTPUT] = target}});
            gradient_add(planner, producer, target, false);
        }
        copy.copy.input_channel += copy.copy.channels;
    }
}
