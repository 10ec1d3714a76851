/* Binding a program to memory and to kernels. */
#include "comm/watchdog/watchdog.h"
#include "core/memory.h"
#include "trainer/exec/executor.h"

static void bind_instructions(Executor *executor) {
    Program *program = &executor->program;
    for (int index = 0; index < program->instructions.count; index++) {
        Instruction *instruction = &program->instructions.items[index];
        for (int role = 0; role < OPERAND_COUNT; role++) {
            Tensor *tensor = &instruction->operation.operands[role];
            Reference reference = instruction->references[role];
            if (tensor_is_present(tensor)) {
                char *base =
                    reference.buffer < BUFFER_FIXED_COUNT
                        ? executor->buffers[reference.buffer]
                        : executor->arena + program->buffers[reference.buffer].arena_offset;
                tensor->data = base + reference.offset;
            }
        }
    }
}

static Status prepare_task(Device *device, Instruction *instruction, const Task *task) {
    watchdog_note_task("tuning");
    return status_add_context(
        device->functions->prepare(device, task, &instruction->kernel, &instruction->info),
        "preparing %s", operation_name(instruction->operation.kind));
}

/* Offers each convolution or GEMM its chain. Whatever the back end takes is folded into that
 * kernel. */
static Status prepare_convolutions(Executor *executor) {
    InstructionList *list = &executor->program.instructions;
    for (int index = 0; index < list->count; index++) {
        Instruction *convolution = &list->items[index];
        if (convolution->kind != INSTRUCTION_OPERATION ||
            operation_flops(&convolution->operation) == 0 || convolution->is_folded) {
            continue;
        }
        Instruction *first = &list->items[program_find_chain_start(list, index)];
        Instruction *last = &list->items[program_find_chain_end(list, index)];
        int weight = program_find_weight_gradient(list, index);
        Task task = {first != convolution ? &first->operation : NULL, &convolution->operation,
                     last != convolution ? &last->operation : NULL, convolution->stream,
                     weight >= 0 ? &list->items[weight].operation : NULL};
        TRY(prepare_task(executor->device, convolution, &task));
        first->is_folded |= first != convolution && convolution->info.took_prologue;
        last->is_folded |= last != convolution && convolution->info.took_epilogue;
        if (weight >= 0) {
            list->items[weight].is_folded = convolution->info.took_weight_gradient;
        }
    }
    return STATUS_OK;
}

/* A stamp in a kernel of its own costs a microsecond, so it is offered to the next one. */
static Instruction *find_stamp_before(const Executor *executor, int index) {
    Instruction *items = executor->program.instructions.items;
    bool is_offered = index > 0 && items[index - 1].kind == INSTRUCTION_OPERATION &&
                      items[index - 1].operation.kind == OPERATION_STAMP &&
                      items[index - 1].stream == STREAM_COMPUTE &&
                      items[index].stream == STREAM_COMPUTE && !executor->waits_at_stamps &&
                      executor->launch_delay_ns == 0;
    return is_offered ? &items[index - 1] : NULL;
}

/* Backwards, so that a stamp is prepared only if it was declined. */
static Status prepare_others(Executor *executor) {
    InstructionList *list = &executor->program.instructions;
    for (int index = list->count - 1; index >= 0; index--) {
        Instruction *instruction = &list->items[index];
        if (instruction->kind == INSTRUCTION_OPERATION && instruction->kernel == NULL &&
            !instruction->is_folded) {
            Instruction *stamp = find_stamp_before(executor, index);
            Task task = {.prologue = stamp != NULL ? &stamp->operation : NULL,
                         .operation = &instruction->operation,
                         .stream = instruction->stream};
            TRY(prepare_task(executor->device, instruction, &task));
            if (stamp != NULL) {
                stamp->is_folded = instruction->info.took_prologue;
            }
        }
    }
    return STATUS_OK;
}

static Status prepare_timing(Executor *executor) {
    Device *device = executor->device;
    const Program *program = &executor->program;
    TRY(device->functions->allocate(device, MEMORY_PINNED, program->buffers[BUFFER_RESULTS].bytes,
                                    &executor->buffers[BUFFER_RESULTS]));
    if (program->stamp_count == 0) {
        return STATUS_OK;
    }
    TRY(device->functions->allocate(device, MEMORY_DEVICE, program->buffers[BUFFER_STAMPS].bytes,
                                    &executor->buffers[BUFFER_STAMPS]));
    for (int stamp = 0; stamp < STAMP_FIRST_PLANNED; stamp++) {
        Operation operation = {.kind = OPERATION_STAMP};
        operation.operands[OPERAND_OUTPUT] =
            tensor_vector(NUMBER_INT64, 1, (int64_t *)executor->buffers[BUFFER_STAMPS] + stamp);
        KernelInfo info;
        TRY(device->functions->prepare(device, &(Task){.operation = &operation},
                                       &executor->host_stamps[stamp], &info));
    }
    return STATUS_OK;
}

/* A device that waits for a lost peer may hold up every copy, so the watchdog needs these. */
static Status connect_watched_memory(Executor *executor) {
    Device *device = executor->device;
    Program *program = &executor->program;
    TRY(device->functions->allocate(device, MEMORY_PINNED, sizeof *executor->least_bad_end,
                                    (void **)&executor->least_bad_end));
    TRY(device->functions->allocate(device, MEMORY_PINNED, program->buffers[BUFFER_STAMPS].bytes,
                                    (void **)&executor->watched_stamps));
    for (int index = 0; index < program->instructions.count; index++) {
        Instruction *instruction = &program->instructions.items[index];
        Operation *operation = &instruction->operation;
        if (instruction->kind == INSTRUCTION_OPERATION && operation->kind == OPERATION_STAMP) {
            operation->operands[OPERAND_SECOND_OUTPUT] = tensor_vector(
                NUMBER_INT64, 1,
                (char *)executor->watched_stamps + instruction->references[OPERAND_OUTPUT].offset);
        } else if (instruction->kind == INSTRUCTION_OPERATION &&
                   operation->kind == OPERATION_CHECK) {
            operation->operands[OPERAND_SECOND_INPUT] =
                tensor_vector(NUMBER_INT32, 1, executor->least_bad_end);
        }
    }
    return STATUS_OK;
}

static Status create_events(Executor *executor) {
    TRY(ALLOCATE(executor->events, executor->program.event_count));
    for (int event = 0; event < executor->program.event_count; event++) {
        TRY(executor->device->functions->create_event(executor->device, &executor->events[event]));
    }
    return STATUS_OK;
}

Status executor_prepare(Executor *executor, TimingDetail detail, bool streams_data) {
    Device *device = executor->device;
    TRY(ALLOCATE(executor->pending, executor->program.bucket_count));
    TRY(device->functions->allocate(device, MEMORY_PINNED, sizeof(StepState),
                                    (void **)&executor->read_back));
    TRY(create_events(executor));
    if (executor->program.segments != NULL) {
        TRY(device_copy_now(device, executor->buffers[BUFFER_SEGMENTS], executor->program.segments,
                            executor->program.buffers[BUFFER_SEGMENTS].bytes));
    }
    bind_instructions(executor);
    TRY(prepare_convolutions(executor));
    TRY(plan_add_stamps(&executor->program, detail, streams_data));
    TRY(prepare_timing(executor));
    bind_instructions(executor);
    TRY(executor->is_watched ? connect_watched_memory(executor) : STATUS_OK);
    return prepare_others(executor);
}

/* The device frees its own share when it closes. */
void executor_close(Executor *executor) {
    if (executor->graph != NULL) {
        executor->device->functions->destroy_graph(executor->device, executor->graph);
    }
    free(executor->events);
    free(executor->pending);
    program_free(&executor->program);
    *executor = (Executor){0};
}
