/* Concatenation. Two parts take one operation in each direction, which the convolution beside it
 * may absorb. A dense block's concatenations each extend the one before, and so have two parts too;
 * their batch norms take over some of the passes. */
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

static bool has_whole_packs(const Instruction *instruction) {
    return operation_copy_part(&instruction->operation, 0).copy.channels % 8 == 0 &&
           operation_copy_part(&instruction->operation, 1).copy.channels % 8 == 0;
}

static void take_operand(Instruction *target, OperandRole role, const Instruction *source,
                         OperandRole from) {
    target->operation.operands[role] = source->operation.operands[from];
    target->references[role] = source->references[from];
}

static bool try_taking_statistics(Instruction *concat, const Instruction *next) {
    bool fits =
        is_free_operation(concat, OPERATION_CONCAT) &&
        !operation_has(&concat->operation, OPERAND_SUMS) && has_whole_packs(concat) &&
        concat->operation.operands[OPERAND_OUTPUT].layout == LAYOUT_CHANNELS_LAST &&
        is_free_operation(next, OPERATION_BATCHNORM_STATISTICS) &&
        next->references[OPERAND_INPUT].buffer == concat->references[OPERAND_OUTPUT].buffer &&
        shape_equals(&next->operation.operands[OPERAND_INPUT].shape,
                     &concat->operation.operands[OPERAND_OUTPUT].shape);
    if (fits) {
        take_operand(concat, OPERAND_SUMS, next, OPERAND_SUMS);
    }
    return fits;
}

/* The first instruction after `split` that uses its first part or changes the whole; or NULL. */
static Instruction *find_next_user(const InstructionList *list, Instruction *split) {
    for (Instruction *later = split + 1; later < list->items + list->count; later++) {
        for (OperandRole role = 0; role < OPERAND_COUNT; role++) {
            int buffer = later->references[role].buffer;
            if (buffer == split->references[OPERAND_OUTPUT].buffer ||
                (buffer == split->references[OPERAND_INPUT].buffer &&
                 instruction_access(later, role) != ACCESS_READ)) {
                return later;
            }
        }
    }
    return NULL;
}

/* Where a batch norm would only add to the first part, it reads that part from the whole. */
static void try_leaving_first_part(const InstructionList *list, Instruction *split) {
    bool fits = is_free_operation(split, OPERATION_SPLIT) && has_whole_packs(split);
    Instruction *norm = fits ? find_next_user(list, split) : NULL;
    if (norm == NULL || !is_free_operation(norm, OPERATION_BATCHNORM_BACKWARD) ||
        !norm->operation.accumulate || norm->operation.activation.kind != ACTIVATION_NONE ||
        norm->references[OPERAND_OUTPUT].buffer != split->references[OPERAND_OUTPUT].buffer) {
        return;
    }
    norm->operation.accumulate = false;
    take_operand(norm, OPERAND_ADDEND, split, OPERAND_INPUT);
    split->operation = operation_copy_part(&split->operation, 1);
    split->references[OPERAND_OUTPUT] = split->references[OPERAND_SECOND_OUTPUT];
    split->references[OPERAND_SECOND_OUTPUT] = (Reference){0};
}

void concat_merge_with_norms(InstructionList *list) {
    int kept = 0;
    for (int index = 0; index < list->count; index++) {
        try_leaving_first_part(list, &list->items[index]);
        if (kept == 0 || !try_taking_statistics(&list->items[kept - 1], &list->items[index])) {
            list->items[kept++] = list->items[index];
        }
    }
    list->count = kept;
}
