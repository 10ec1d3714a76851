/* Prepares a case's tasks, launches them and has the results checked. */
#include "tests/device/harness/runner.h"

#include <string.h>

#include "tests/device/harness/image.h"

typedef struct Run {
    Runner *runner;
    Device *device;
    Case *test;
    Outcome *outcome;
    Image image;
    unsigned char *first_result;
    unsigned char *later_result;
    Kernel *kernels[CASE_MAX_OPERATIONS]; /* NULL for an operation that another task took */
} Run;

Status runner_open(Runner *runner, const DeviceSettings *settings) {
    Label reason;
    *runner = (Runner){.settings = *settings};
    TRY(device_open(settings, &runner->device, &reason));
    return runner->device->functions->create_event(runner->device, &runner->event);
}

void runner_close(Runner *runner) {
    device_close(runner->device);
    *runner = (Runner){0};
}

bool runner_is_usable(Runner *runner) {
    return runner->device->functions->synchronize(runner->device, STREAM_COMPUTE) == STATUS_OK;
}

static Status reserve(Runner *runner, MemoryKind kind, size_t bytes) {
    Arena *arena = &runner->arenas[kind];
    if (bytes <= arena->bytes) {
        return STATUS_OK;
    }
    if (arena->memory != NULL) {
        runner->device->functions->release(runner->device, arena->memory);
        *arena = (Arena){0};
    }
    void *memory = NULL;
    TRY(runner->device->functions->allocate(runner->device, kind, 2 * bytes, &memory));
    *arena = (Arena){memory, 2 * bytes};
    return STATUS_OK;
}

static Operation bind_operands(const Run *run, const Operation *operation) {
    const Arena *arenas = run->runner->arenas;
    size_t device_bytes = run->image.device_bytes;
    Operation bound = *operation;
    for (int role = 0; role < OPERAND_COUNT; role++) {
        const Buffer *buffer = case_operand(operation, role);
        if (buffer != NULL) {
            bound.operands[role].data =
                buffer->offset < device_bytes
                    ? arenas[MEMORY_DEVICE].memory + buffer->offset
                    : arenas[MEMORY_PINNED].memory + (buffer->offset - device_bytes);
        }
    }
    return bound;
}

/* The operations are wiped afterwards, since a back end must copy what it needs. */
static Status prepare_task(Run *run, int index, bool prologue, bool epilogue, KernelInfo *info) {
    Operation links[4];
    for (int i = prologue ? -1 : 0; i <= (epilogue ? 1 : 0); i++) {
        links[i + 1] = bind_operands(run, &run->test->operations[index + i]);
    }
    links[3] = bind_operands(run, &run->test->operations[run->test->operation_count - 1]);
    Task task = {prologue ? &links[0] : NULL, &links[1], epilogue ? &links[2] : NULL,
                 run->test->streams[index],
                 prologue && run->test->offers_weight_gradient ? &links[3] : NULL};
    Status status = run->device->functions->prepare(run->device, &task, &run->kernels[index], info);
    explicit_bzero(links, sizeof links);
    TRY(status);
    if ((info->took_prologue && !prologue) || (info->took_epilogue && !epilogue) ||
        (info->took_weight_gradient && task.weight_gradient == NULL)) {
        return FAILURE("took a neighbour that was not offered");
    }
    if (info->wrong_candidates > 0) { /* the fallback would hide a faulty kernel */
        return FAILURE("the tuner dropped %d faulty candidates", info->wrong_candidates);
    }
    if (info->tensor_cores && !run->runner->settings.tensor_cores) {
        return FAILURE("uses tensor cores although they are switched off");
    }
    return info->engine[0] != '\0' ? STATUS_OK : FAILURE("names no engine");
}

/* The reference goes on from the prologue's result, so that is computed again, last and alone. */
static Status prepare_unstored_link(Run *run, int index) {
    Operation again = bind_operands(run, &run->test->operations[0]);
    again.operands[OPERAND_WEIGHT_GRADIENT] = again.operands[OPERAND_BIAS_GRADIENT] = (Tensor){0};
    Task task = {.operation = &again, .stream = run->test->streams[index]};
    KernelInfo info;
    return run->device->functions->prepare(run->device, &task, &run->kernels[index], &info);
}

static Status prepare(Run *run) {
    const Case *test = run->test;
    KernelInfo *info = &run->outcome->info;
    OperationKind first = test->operations[0].kind;
    bool prologue =
        test->chained && !operation_is_convolution(first) && !operation_is_linear(first);
    int middle = prologue ? 1 : 0;
    int count = test->operation_count - test->offers_weight_gradient;
    bool epilogue = test->chained && middle + 1 < count;
    TRY(reserve(run->runner, MEMORY_DEVICE, run->image.device_bytes));
    TRY(reserve(run->runner, MEMORY_PINNED, run->image.bytes - run->image.device_bytes));
    TRY(prepare_task(run, middle, prologue, epilogue, info));
    for (int i = 0; i < test->operation_count; i++) {
        if (i == count && info->took_weight_gradient) {
            TRY(prepare_unstored_link(run, i));
        } else if (i == count ||
                   (i != middle && !(i < middle ? info->took_prologue : info->took_epilogue))) {
            KernelInfo other = {0};
            TRY(prepare_task(run, i, false, false, &other));
        }
    }
    return run->device->functions->finish_preparing(run->device);
}

static Status hand_over(Run *run, Stream from, Stream to) {
    if (from == to) {
        return STATUS_OK;
    }
    TRY(run->device->functions->record_event(run->device, run->runner->event, from));
    return run->device->functions->await_event(run->device, run->runner->event, to);
}

static Status issue(Run *run) {
    Stream stream = STREAM_COMPUTE;
    for (int i = 0; i < run->test->operation_count; i++) {
        if (run->kernels[i] != NULL) {
            TRY(hand_over(run, stream, run->test->streams[i]));
            stream = run->test->streams[i];
            TRY(run->device->functions->launch(run->device, run->kernels[i]));
        }
    }
    return hand_over(run, stream, STREAM_COMPUTE);
}

static Status issue_as_graph(Run *run) {
    const DeviceFunctions *functions = run->device->functions;
    CapturedGraph *graph = NULL;
    TRY(functions->begin_capture(run->device));
    Status issued = issue(run);
    TRY(functions->end_capture(run->device, &graph));
    Status status = issued == STATUS_OK ? functions->launch_graph(run->device, graph) : issued;
    if (status == STATUS_OK) {
        status = functions->synchronize(run->device, STREAM_COMPUTE);
    }
    functions->destroy_graph(run->device, graph);
    return status;
}

static Status execute(Run *run, bool as_graph, unsigned char *result) {
    const Image *image = &run->image;
    const Arena *arenas = run->runner->arenas;
    size_t pinned_bytes = image->bytes - image->device_bytes;
    TRY(device_copy_now(run->device, arenas[MEMORY_DEVICE].memory, image->initial,
                        image->device_bytes));
    if (arenas[MEMORY_PINNED].memory != NULL) {
        memcpy(arenas[MEMORY_PINNED].memory, image->initial + image->device_bytes, pinned_bytes);
    }
    TRY(as_graph ? issue_as_graph(run) : issue(run));
    TRY(device_copy_now(run->device, result, arenas[MEMORY_DEVICE].memory, image->device_bytes));
    if (arenas[MEMORY_PINNED].memory != NULL) {
        memcpy(result + image->device_bytes, arenas[MEMORY_PINNED].memory, pinned_bytes);
    }
    return STATUS_OK;
}

static Status repeat(Run *run, bool as_graph) {
    Text *faults = &run->outcome->faults;
    TRY(execute(run, as_graph, run->later_result));
    if (memcmp(run->first_result, run->later_result, run->image.bytes) == 0 &&
        run->test->verify == NULL) {
        return STATUS_OK;
    }
    image_check(run->test, &run->image, run->later_result, faults);
    if (faults->length > 0) {
        return FAILURE("wrong, although the first launch was right");
    }
    return run->runner->settings.deterministic ? FAILURE("other bits than the first launch's")
                                               : STATUS_OK;
}

static Status run_stages(Run *run) {
    TRY(status_add_context(prepare(run), "prepare"));
    TRY(status_add_context(execute(run, false, run->first_result), "first launch"));
    image_predict(run->test, run->first_result);
    image_check(run->test, &run->image, run->first_result, &run->outcome->faults);
    if (run->outcome->faults.length > 0) {
        return STATUS_OK;
    }
    TRY(status_add_context(repeat(run, false), "second launch"));
    return run->device->info.is_gpu ? status_add_context(repeat(run, true), "graph") : STATUS_OK;
}

void runner_run(Runner *runner, Case *test, Outcome *outcome) {
    Run run = {.runner = runner, .device = runner->device, .test = test, .outcome = outcome};
    run.image = image_create(test);
    run.first_result = buffer_allocate((int64_t)run.image.bytes, 1);
    run.later_result = buffer_allocate((int64_t)run.image.bytes, 1);
    if (run_stages(&run) != STATUS_OK) {
        text_append(&outcome->faults, " | %s", status_message());
    }
    free(run.later_result);
    free(run.first_result);
    free(run.image.initial);
}
