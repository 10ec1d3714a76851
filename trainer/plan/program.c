#include "trainer/plan/program.h"

#include "core/memory.h"

void program_free(Program *program) {
    free(program->instructions.items);
    free(program->buffers);
    free(program->parameter_offsets);
    free(program->segments);
    free(program->buckets);
    free(program->fused_into);
    free(program->spans);
    *program = (Program){0};
}

Status program_append(InstructionList *list, const Instruction *instruction) {
    TRY(RESERVE(list->items, list->capacity, list->count + 1));
    list->items[list->count++] = *instruction;
    return STATUS_OK;
}

Access instruction_access(const Instruction *instruction, OperandRole role) {
    if (instruction->kind == INSTRUCTION_OPERATION) {
        return operation_access(&instruction->operation, role);
    }
    if (!operation_has(&instruction->operation, role)) {
        return ACCESS_NONE;
    }
    return role == OPERAND_OUTPUT ? ACCESS_READ_WRITE : ACCESS_READ;
}

static bool operands_overlap(const Instruction *first, int first_role, const Instruction *second,
                             int second_role) {
    Reference left = first->references[first_role];
    Reference right = second->references[second_role];
    return left.buffer == right.buffer &&
           left.offset < right.offset + tensor_bytes(&second->operation.operands[second_role]) &&
           right.offset < left.offset + tensor_bytes(&first->operation.operands[first_role]);
}

bool instructions_conflict(const Instruction *first, const Instruction *second) {
    for (int left = 0; left < OPERAND_COUNT; left++) {
        Access first_access = instruction_access(first, (OperandRole)left);
        for (int right = 0; first_access != ACCESS_NONE && right < OPERAND_COUNT; right++) {
            if (!operands_overlap(first, left, second, right)) {
                continue;
            }
            Access second_access = instruction_access(second, (OperandRole)right);
            if (second_access != ACCESS_NONE &&
                (first_access != ACCESS_READ || second_access != ACCESS_READ)) {
                return true;
            }
        }
    }
    return false;
}

int program_find_chain_start(const InstructionList *list, int index) {
    index -= list->items[index].slot == SLOT_EPILOGUE ? 1 : 0;
    return index > 0 && list->items[index - 1].slot == SLOT_PROLOGUE ? index - 1 : index;
}

int program_find_chain_end(const InstructionList *list, int index) {
    index += list->items[index].slot == SLOT_PROLOGUE ? 1 : 0;
    bool has_epilogue = index + 1 < list->count && list->items[index + 1].slot == SLOT_EPILOGUE;
    return has_epilogue ? index + 1 : index;
}

int program_find_weight_gradient(const InstructionList *list, int index) {
    enum { SEARCH_DISTANCE = 32 };
    const Instruction *items = list->items;
    if (items[index].operation.kind != OPERATION_CONVOLUTION_INPUT_GRADIENT ||
        program_find_chain_start(list, index) == index) {
        return -1;
    }
    for (int found = index + 1; found < MINIMUM(list->count, index + SEARCH_DISTANCE); found++) {
        if (items[found].slot == SLOT_WEIGHT_GRADIENT && items[found].layer == items[index].layer) {
            int passed = index;
            while (passed < found && !instructions_conflict(&items[passed], &items[found])) {
                passed++;
            }
            return passed == found ? found : -1;
        }
    }
    return -1;
}

size_t program_count_bytes(const Program *program) {
    size_t bytes = program->arena_bytes;
    for (int buffer = 0; buffer < BUFFER_FIXED_COUNT; buffer++) {
        if (buffer != BUFFER_SAMPLES && buffer != BUFFER_LABELS) {
            bytes += program->buffers[buffer].bytes;
        }
    }
    return bytes;
}

Status program_find_orderings(const Program *program, Ordering **orderings) {
    Ordering *events = NULL;
    TRY(ALLOCATE(events, program->event_count));
    Status status = ALLOCATE(*orderings, program->instructions.count);
    Ordering streams[STREAM_COUNT];
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        for (int other = 0; other < STREAM_COUNT; other++) {
            streams[stream].after[other] = -1;
        }
    }
    for (int index = 0; status == STATUS_OK && index < program->instructions.count; index++) {
        const Instruction *instruction = &program->instructions.items[index];
        Ordering *known = &streams[instruction->stream];
        if (instruction->kind == INSTRUCTION_AWAIT) {
            for (int other = 0; other < STREAM_COUNT; other++) {
                known->after[other] =
                    MAXIMUM(known->after[other], events[instruction->event].after[other]);
            }
        }
        (*orderings)[index] = *known;
        known->after[instruction->stream] = index;
        if (instruction->kind == INSTRUCTION_RECORD) {
            events[instruction->event] = *known;
        }
    }
    free(events);
    return status;
}
