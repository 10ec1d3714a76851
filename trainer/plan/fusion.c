/* Fusion, at two levels. Layers are grouped where one operation does the work of several: batch
 * norm with its add, activation and max pool, a bias with its activation and max pool, an add with
 * its activation. Operations are then chained to a convolution as its prologue and epilogue, which
 * a back end may run as one kernel. */
#include "models/layer_types.h"
#include "trainer/plan/planner.h"

/* How far an operation is moved to reach its convolution. A shortcut branch is shorter than this.
 */
enum { SEARCH_DISTANCE = 16 };

/* The only reader of a layer's output if it has that type and the same storage; otherwise -1. */
static int find_sole_reader(const Planner *planner, int producer, LayerType type) {
    const Layer *layers = planner->graph->layers;
    int reader = layers[producer].sole_reader;
    bool fits = reader > 0 && layer_traits(layers[reader].type) == layer_traits(type) &&
                planner_layer_type(planner, reader) == planner_layer_type(planner, producer);
    return fits ? reader : -1;
}

static void absorb(Planner *planner, int head, int layer) {
    planner->layers[head].last = layer;
    planner->program->fused_into[layer] = head;
}

static void absorb_add(Planner *planner, int head) {
    int add = find_sole_reader(planner, head, LAYER_ADD);
    if (add < 0 || planner->graph->layers[add].input_count != 2) {
        return;
    }
    const int *inputs = planner->graph->layers[add].inputs;
    int other = inputs[0] == head ? inputs[1] : inputs[0];
    if (other < head) { /* otherwise it does not exist yet when the batch norm runs */
        planner->layers[head].addend = other;
        absorb(planner, head, add);
    }
}

/* A dilated window may miss the input altogether. */
static void absorb_pool(Planner *planner, int head) {
    LayerState *state = &planner->layers[head];
    int pool = find_sole_reader(planner, state->last, LAYER_MAXPOOL);
    if (pool < 0 || state->addend >= 0 || !activation_is_none_or_relu(state->activation)) {
        return;
    }
    const int *dilation = planner->graph->layers[pool].window.dilation;
    if (dilation[AXIS_DEPTH] == 1 && dilation[AXIS_HEIGHT] == 1 && dilation[AXIS_WIDTH] == 1) {
        state->pool = pool;
        absorb(planner, head, pool);
    }
}

/* Where two batch norms meet in an add, as at a projection shortcut, the later applies both. Other
 * activations than ReLU would need the normalized addend again in the backward pass. */
static void absorb_addend_norm(Planner *planner, int head) {
    int addend = planner->layers[head].addend;
    if (addend >= 0 && planner->graph->layers[addend].type == LAYER_BATCHNORM &&
        find_sole_reader(planner, addend, LAYER_ADD) >= 0 &&
        planner->layers[addend].activation.kind == ACTIVATION_NONE &&
        activation_is_none_or_relu(planner->layers[head].activation)) {
        planner->layers[addend].is_applied_as_addend = true;
    }
}

static int find_centring_norm(const Planner *planner, int layer) {
    int batchnorm = find_sole_reader(planner, layer, LAYER_BATCHNORM);
    return batchnorm >= 0 ? batchnorm : find_sole_reader(planner, layer, LAYER_INSTANCENORM);
}

void fusion_group_layers(Planner *planner) {
    for (int head = 1; head < planner->graph->layer_count; head++) {
        unsigned flags = layer_traits(planner->graph->layers[head].type)->flags;
        if (planner->program->fused_into[head] != head) {
            continue;
        }
        if ((flags & TRAIT_FUSES_ADD) != 0) {
            absorb_add(planner, head);
        }
        int reader = find_sole_reader(planner, planner->layers[head].last, LAYER_ACTIVATION);
        if (reader >= 0 && (flags & TRAIT_FUSES_ACTIVATION) != 0) {
            planner->layers[head].activation = planner->graph->layers[reader].activation;
            absorb(planner, head, reader);
        }
        if (planner->graph->layers[head].type == LAYER_BATCHNORM) {
            absorb_pool(planner, head);
            absorb_addend_norm(planner, head);
        } else if (planner->graph->layers[head].type == LAYER_CONV &&
                   planner->layers[head].activation.kind == ACTIVATION_RELU) {
            absorb_pool(planner, head);
        }
        planner->layers[head].centred_by = find_centring_norm(planner, head);
    }
}

bool is_free_operation(const Instruction *instruction, OperationKind kind) {
    return instruction->kind == INSTRUCTION_OPERATION && instruction->slot == SLOT_OWN &&
           instruction->operation.kind == kind;
}

static bool feeds(const Instruction *writer, const Instruction *reader) {
    const Tensor *written = &writer->operation.operands[OPERAND_OUTPUT];
    const Tensor *read = &reader->operation.operands[OPERAND_INPUT];
    return tensor_is_present(written) && shape_equals(&written->shape, &read->shape) &&
           writer->references[OPERAND_OUTPUT].buffer == reader->references[OPERAND_INPUT].buffer;
}

/* Moves the instruction at `from` to `to`, unless it depends on one that it would pass. */
static bool try_move(InstructionList *list, int from, int to) {
    int direction = to > from ? 1 : -1;
    for (int index = from; index != to; index += direction) {
        if (instructions_conflict(&list->items[from], &list->items[index + direction])) {
            return false;
        }
    }
    Instruction moved = list->items[from];
    for (int index = from; index != to; index += direction) {
        list->items[index] = list->items[index + direction];
    }
    list->items[to] = moved;
    return true;
}

static void attach_prologue(InstructionList *list, int index, OperationKind kind) {
    for (int from = index - 1; from >= 0 && from >= index - SEARCH_DISTANCE; from--) {
        if (is_free_operation(&list->items[from], kind) &&
            feeds(&list->items[from], &list->items[index])) {
            if (!list->items[from].operation.accumulate && try_move(list, from, index - 1)) {
                list->items[index - 1].slot = SLOT_PROLOGUE;
            }
            return;
        }
    }
}

static void attach_epilogue(InstructionList *list, int index, OperationKind kind) {
    if (program_find_chain_end(list, index) > index) {
        return;
    }
    for (int from = index + 1; from < list->count && from <= index + SEARCH_DISTANCE; from++) {
        if (is_free_operation(&list->items[from], kind) &&
            feeds(&list->items[index], &list->items[from])) {
            if (try_move(list, from, index + 1)) {
                list->items[index + 1].slot = SLOT_EPILOGUE;
            }
            return;
        }
    }
}

/* A kernel that splits its result does not store the whole, so nothing else may read that. */
static void attach_split(InstructionList *list, int index) {
    int buffer = list->items[index].references[OPERAND_OUTPUT].buffer;
    int uses = 0;
    attach_epilogue(list, index, OPERATION_SPLIT);
    Instruction *split = &list->items[program_find_chain_end(list, index)];
    if (split->operation.kind != OPERATION_SPLIT) {
        return;
    }
    for (const Instruction *later = split + 1; later < list->items + list->count; later++) {
        for (int role = 0; role < OPERAND_COUNT; role++) {
            uses += later->references[role].buffer == buffer;
        }
    }
    split->slot = uses == 0 ? SLOT_EPILOGUE : SLOT_OWN;
}

/* The in-place bias and activation that a layer emits right after its convolution. */
static bool attach_bias(InstructionList *list, int index) {
    if (index + 1 == list->count) {
        return false;
    }
    Instruction *next = &list->items[index + 1];
    bool fits = is_free_operation(next, OPERATION_POINTWISE) &&
                next->direction == DIRECTION_FORWARD && next->layer == list->items[index].layer &&
                next->references[OPERAND_OUTPUT].buffer == next->references[OPERAND_INPUT].buffer;
    next->slot = fits ? SLOT_EPILOGUE : next->slot;
    return fits;
}

/* One kernel cannot accumulate into memory that its own prologue uses. */
static void detach_dependent_prologue(InstructionList *list, int index) {
    Instruction *prologue = &list->items[program_find_chain_start(list, index)];
    const Instruction *convolution = &list->items[index];
    int output = convolution->references[OPERAND_OUTPUT].buffer;
    for (int role = 0; prologue != convolution && role < OPERAND_COUNT; role++) {
        if (operation_has(&prologue->operation, (OperandRole)role) &&
            prologue->references[role].buffer == output) {
            prologue->slot = SLOT_OWN;
        }
    }
}

void fusion_chain_operations(InstructionList *list) {
    for (int index = 0; index < list->count; index++) {
        const Instruction *instruction = &list->items[index];
        bool is_transposed = is_free_operation(instruction, OPERATION_CONVOLUTION_INPUT_GRADIENT) &&
                             instruction->direction == DIRECTION_FORWARD;
        if (is_transposed || is_free_operation(instruction, OPERATION_LINEAR_FORWARD)) {
            (void)attach_bias(list, index);
        } else if (is_free_operation(instruction, OPERATION_CONVOLUTION_FORWARD) &&
                   instruction->direction == DIRECTION_FORWARD) {
            attach_prologue(list, index, OPERATION_BATCHNORM_APPLY);
            attach_prologue(list, index, OPERATION_GROUPNORM_FORWARD);
            attach_prologue(list, index, OPERATION_CONCAT);
            if (!attach_bias(list, index)) {
                attach_epilogue(list, index, OPERATION_BATCHNORM_STATISTICS);
                attach_epilogue(list, index, OPERATION_GROUPNORM_STATISTICS);
            }
        } else if (is_free_operation(instruction, OPERATION_CONVOLUTION_INPUT_GRADIENT) &&
                   instruction->direction == DIRECTION_INPUT_GRADIENT) {
            attach_prologue(list, index, OPERATION_BATCHNORM_BACKWARD);
            attach_prologue(list, index, OPERATION_GROUPNORM_BACKWARD);
            attach_epilogue(list, index, OPERATION_BATCHNORM_GRADIENT_SUMS);
            attach_epilogue(list, index, OPERATION_GROUPNORM_GRADIENT_SUMS);
            attach_split(list, index);
            detach_dependent_prologue(list, index);
        }
    }
}
