/* Checks a finished program against the bytes it really touches, without the arena's reasoning. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

typedef struct Use {
    int first; /* -1: unused */
    int last;
} Use;

static Status fail(const Program *program, int index, const char *fault) {
    const Instruction *instruction = &program->instructions.items[index];
    return FAILURE("faulty step program: instruction %d (%s, layer %d) %s", index,
                   instruction->kind == INSTRUCTION_OPERATION
                       ? operation_name(instruction->operation.kind)
                       : "a collective or a wait",
                   instruction->layer, fault);
}

/* A copy whose temporaries all refer to one buffer, the arena. */
static Instruction resolve(const Program *program, int index) {
    Instruction instruction = program->instructions.items[index];
    for (int role = 0; role < OPERAND_COUNT; role++) {
        Reference *reference = &instruction.references[role];
        if (reference->buffer >= BUFFER_FIXED_COUNT) {
            reference->offset += program->buffers[reference->buffer].arena_offset;
            reference->buffer = BUFFER_FIXED_COUNT;
        }
    }
    return instruction;
}

static bool has_operands(const Instruction *instruction) {
    return instruction->kind != INSTRUCTION_RECORD && instruction->kind != INSTRUCTION_AWAIT;
}

static Status check_races(const Program *program, const Ordering *orderings) {
    const InstructionList *list = &program->instructions;
    int latest[STREAM_COUNT] = {-1, -1, -1, -1};
    for (int index = 0; index < list->count; index++) {
        Instruction current = resolve(program, index);
        for (int stream = 0; has_operands(&current) && stream < STREAM_COUNT; stream++) {
            for (int other = latest[stream]; other > orderings[index].after[stream];
                 other = orderings[other].after[stream]) {
                if (!has_operands(&list->items[other])) {
                    continue;
                }
                Instruction unordered = resolve(program, other);
                if (instructions_conflict(&current, &unordered)) {
                    return fail(program, index, "races with another stream");
                }
            }
        }
        latest[current.stream] = index;
    }
    for (int stream = STREAM_COMPUTE + 1; stream < STREAM_COUNT; stream++) {
        if (latest[stream] > orderings[list->count - 1].after[stream]) {
            return fail(program, latest[stream], "may outlast the step");
        }
    }
    return STATUS_OK;
}

static Status find_uses(const Program *program, Use *uses) {
    const InstructionList *list = &program->instructions;
    for (int buffer = 0; buffer < program->buffer_count; buffer++) {
        uses[buffer] = (Use){-1, -1};
    }
    for (int index = 0; index < list->count; index++) {
        for (int role = 0; role < OPERAND_COUNT; role++) {
            Access access = instruction_access(&list->items[index], (OperandRole)role);
            int buffer = list->items[index].references[role].buffer;
            if (access == ACCESS_NONE || buffer < BUFFER_FIXED_COUNT) {
                continue;
            }
            if (uses[buffer].first < 0 && access != ACCESS_WRITE) {
                return fail(program, index, "reads what nothing wrote");
            }
            if (uses[buffer].first < 0) {
                uses[buffer].first = program_find_chain_start(list, index);
            }
            uses[buffer].last = program_find_chain_end(list, index);
        }
    }
    return STATUS_OK;
}

static Status check_sharing(const Program *program, Use *uses) {
    TRY(find_uses(program, uses));
    for (int one = BUFFER_FIXED_COUNT; one < program->buffer_count; one++) {
        const Buffer *left = &program->buffers[one];
        for (int other = one + 1; uses[one].first >= 0 && other < program->buffer_count; other++) {
            const Buffer *right = &program->buffers[other];
            if (uses[other].first <= uses[one].last && uses[one].first <= uses[other].last &&
                left->arena_offset < right->arena_offset + right->bytes &&
                right->arena_offset < left->arena_offset + left->bytes) {
                return fail(program, uses[other].first, "overwrites a live buffer");
            }
        }
    }
    return STATUS_OK;
}

Status plan_verify(const Program *program) {
    Ordering *orderings = NULL;
    Use *uses = NULL;
    Status status = ordering_compute(program, &orderings);
    if (status == STATUS_OK) {
        status = check_races(program, orderings);
    }
    if (status == STATUS_OK) {
        status = ALLOCATE(uses, program->buffer_count);
    }
    if (status == STATUS_OK) {
        status = check_sharing(program, uses);
    }
    free(uses);
    free(orderings);
    return status;
}
