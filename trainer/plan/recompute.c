/* Trades a little time for memory. A 1x1 convolution that widens a tensor is cheap to run again
 * from its narrow input, which its weight gradient keeps alive anyway, so its output need not be
 * held from the forward pass to the backward one. Only as many are repeated as save a set share. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

static const double SAVED_SHARE = 0.1;

/* What is known about a buffer of the forward pass. */
typedef struct Output {
    bool is_held;    /* the backward pass uses it */
    int writer;      /* the instruction to run again, or 0 */
    int replacement; /* the buffer that holds the second result, once there is one */
} Output;

/* Marks what the forward pass leaves for the backward one, and returns its bytes. */
static double find_held(const Program *program, const InstructionList *list, Output *outputs) {
    double bytes = 0;
    for (int index = list->count - 1; index >= 0; index--) {
        const Instruction *instruction = &list->items[index];
        for (int role = 0; instruction->phase == PHASE_BACKWARD && role < OPERAND_COUNT; role++) {
            outputs[instruction->references[role].buffer].is_held = true;
        }
        int buffer = instruction->references[OPERAND_OUTPUT].buffer;
        if (instruction->phase == PHASE_FORWARD && buffer >= BUFFER_FIXED_COUNT &&
            instruction->references[OPERAND_INPUT].buffer != buffer && outputs[buffer].is_held) {
            bytes += (double)program->buffers[buffer].bytes;
        }
    }
    return bytes;
}

static bool is_cheap(const Planner *planner, const Instruction *instruction) {
    const Tensor *operands = instruction->operation.operands;
    if (instruction->kind != INSTRUCTION_OPERATION || instruction->phase != PHASE_FORWARD ||
        instruction->operation.kind != OPERATION_CONVOLUTION_FORWARD) {
        return false;
    }
    bool is_changed_in_place =
        planner->graph->layers[instruction->layer].bias >= 0 ||
        planner->layers[instruction->layer].activation.kind != ACTIVATION_NONE;
    size_t bytes = tensor_bytes(&operands[OPERAND_OUTPUT]);
    return !is_changed_in_place && shape_positions(&operands[OPERAND_WEIGHT].shape) == 1 &&
           bytes >= planner->settings->recompute_bytes &&
           bytes >= planner->settings->recompute_widening * tensor_bytes(&operands[OPERAND_INPUT]);
}

static void append_renamed(Planner *planner, Instruction instruction, const Output *outputs,
                           InstructionList *result) {
    for (int role = 0; role < OPERAND_COUNT; role++) {
        int *buffer = &instruction.references[role].buffer;
        *buffer = outputs[*buffer].replacement != 0 ? outputs[*buffer].replacement : *buffer;
    }
    planner_check(planner, program_append(result, &instruction));
}

/* Runs again, each into a new buffer, the chosen convolutions whose output `user` needs first. */
static void repeat_for(Planner *planner, const InstructionList *list, const Instruction *user,
                       Output *outputs, InstructionList *result) {
    for (int role = 0; user->phase == PHASE_BACKWARD && role < OPERAND_COUNT; role++) {
        Output *output = &outputs[user->references[role].buffer];
        if (output->writer != 0 && output->replacement == 0) {
            Instruction again = list->items[output->writer];
            again.phase = PHASE_BACKWARD;
            again.direction = DIRECTION_INPUT_GRADIENT;
            View old = {.tensor = again.operation.operands[OPERAND_OUTPUT]};
            output->replacement = view_like(planner, old).reference.buffer;
            append_renamed(planner, again, outputs, result);
        }
    }
}

void recompute_cheap_outputs(Planner *planner, InstructionList *list) {
    const Program *program = planner->program;
    Output *outputs = NULL;
    if (planner->settings->recompute_bytes > 0) {
        planner_check(planner, ALLOCATE(outputs, program->buffer_count));
    }
    if (outputs == NULL) {
        return;
    }
    /* The earliest layers first: theirs are the largest tensors, and the longest held. */
    double wanted = SAVED_SHARE * find_held(program, list, outputs);
    for (int index = 0; index < list->count && wanted > 0; index++) {
        int buffer = list->items[index].references[OPERAND_OUTPUT].buffer;
        if (outputs[buffer].is_held && is_cheap(planner, &list->items[index])) {
            outputs[buffer].writer = index;
            wanted -= (double)program->buffers[buffer].bytes;
        }
    }
    InstructionList result = {0};
    for (int index = 0; index < list->count; index++) {
        for (int user = index; user <= program_find_chain_end(list, index); user++) {
            repeat_for(planner, list, &list->items[user], outputs, &result);
        }
        append_renamed(planner, list->items[index], outputs, &result);
    }
    free(list->items);
    *list = result;
    free(outputs);
}
