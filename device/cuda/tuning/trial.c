/* Checks and times candidates. Many take a few microseconds, less than a launch from the host, so
 * the deciding time comes from a captured graph of repeats. */
#include "device/cuda/tuning/trial.h"

#include <math.h>

#include "core/memory.h"
#include "device/cuda/tuning/checksum.h"

enum { NAN_BYTE = 0xFF, SAMPLED_ELEMENTS = 64, MAX_REPEATS = 16 };
/* In the order of filling, so that the operation decides about tensors that it shares. */
enum { LINK_WEIGHT_GRADIENT, LINK_PROLOGUE, LINK_EPILOGUE, LINK_OPERATION };

static StreamContext *stream_of(const Trial *trial) {
    return &trial->cuda->streams[trial->task->stream];
}

static Status fill_bytes(const StreamContext *stream_context, const Tensor *tensor, int byte) {
    return CUDA_CALL(cudaMemsetAsync, tensor->data, byte, tensor_bytes(tensor),
                     stream_context->launch.stream);
}

/* Each operand has a seed of its own, or equal tensors would sum to an overflow. The two factors
 * are scaled for results of variance 1/9. Sums that are read give a positive variance. */
static Status fill_operand(const StreamContext *stream_context, const Operation *operation,
                           int link, OperandRole role) {
    const Tensor *tensor = &operation->operands[role];
    uint64_t seed = random_bits(link, role);
    float high = 1;
    float low = role == OPERAND_RUNNING || role == OPERAND_MOMENTS ? 0.5F : -1.0F;
    if (link == LINK_OPERATION && role == OPERAND_OUTPUT) {
        seed = CHECKSUM_OUTPUT_SEED;
    } else if (link == LINK_OPERATION || link == LINK_WEIGHT_GRADIENT) {
        high = (float)pow(problem_count_terms(operation), -0.25);
        low = -high;
    } else if (role == OPERAND_MASK) {
        low = 0;
        high = 256;
    } else if (role == OPERAND_SUMS && link == LINK_PROLOGUE) {
        /* Gradient sums are also stored, perhaps in FP16. */
        double most = operation_has(operation, OPERAND_SAVED) ? 1e4 : INFINITY;
        double count = operation_is_groupnorm(operation->kind)
                           ? (double)shape_positions(&operation->operands[OPERAND_INPUT].shape)
                           : operation->batchnorm.count;
        double samples = operation_is_groupnorm(operation->kind)
                             ? (double)operation->operands[OPERAND_INPUT].shape.batch
                             : 1;
        low = 0.2F * (float)fmin(count, most / samples);
        high = 2 * low;
    } else if (tensor->type > NUMBER_BF16) {
        return fill_bytes(stream_context, tensor, 0);
    }
    return CUDA_CALL(kernels_fill_random, &stream_context->launch, tensor, seed, low, high);
}

Status trial_fill_operands(CudaDevice *cuda, const Task *task) {
    const StreamContext *stream_context = &cuda->streams[task->stream];
    const Operation *links[] = {[LINK_WEIGHT_GRADIENT] = task->weight_gradient,
                                [LINK_PROLOGUE] = task->prologue,
                                [LINK_EPILOGUE] = task->epilogue,
                                [LINK_OPERATION] = task->operation};
    for (int link = 0; link < COUNT_OF(links); link++) {
        for (int role = 0; links[link] != NULL && role < OPERAND_COUNT; role++) {
            if (operation_has(links[link], role)) {
                TRY(fill_operand(stream_context, links[link], link, role));
            }
        }
    }
    /* A kernel may fetch a settled weight without waiting for the kernel before it. */
    return CUDA_CALL(cudaStreamSynchronize, stream_context->launch.stream);
}

Trial trial_of_weight_gradient(const Trial *trial, Task *task) {
    *task = (Task){.operation = trial->task->weight_gradient, .stream = trial->task->stream};
    return (Trial){.cuda = trial->cuda, .task = task, .plan = trial->weight_gradient_plan};
}

static Status launch(const Trial *trial) {
    void *workspace = trial->cuda->tuner.scratch.memory;
    const Plan *plan = trial->plan;
    if (plan == NULL) {
        return stream_launch(stream_of(trial), NULL, trial->slot, workspace);
    }
    Task taken = *trial->task;
    taken.prologue = plan->info.took_prologue ? taken.prologue : NULL;
    taken.epilogue = plan->info.took_epilogue ? taken.epilogue : NULL;
    taken.weight_gradient = plan->info.took_weight_gradient ? taken.weight_gradient : NULL;
    return plan->provider->launch(plan, &taken, stream_of(trial), workspace);
}

Status trial_run(const Trial *trial) {
    const LaunchContext *context = &stream_of(trial)->launch;
    size_t bytes = trial->plan != NULL ? trial->plan->workspace_bytes
                                       : kernels_workspace_bytes(context, trial->slot);
    TRY(cuda_grow_buffer(trial->cuda, &trial->cuda->tuner.scratch, bytes));
    TRY(launch(trial));
    return CUDA_CALL(cudaStreamSynchronize, context->stream);
}

/* Looks at both ends of OUTPUT; the positions that a strided filter never reaches are at the far
 * one. */
static Status count_nans(const Trial *trial, int *count) {
    const Tensor *output = &trial->task->operation->operands[OPERAND_OUTPUT];
    cudaStream_t stream = stream_of(trial)->launch.stream;
    int64_t sampled = MINIMUM(shape_elements(&output->shape), SAMPLED_ELEMENTS);
    size_t bytes = (size_t)sampled * number_size(output->type);
    const size_t offsets[] = {0, tensor_bytes(output) - bytes};
    *count = 0;
    for (int end = 0; end < COUNT_OF(offsets); end++) {
        float values[SAMPLED_ELEMENTS];
        TRY(CUDA_CALL(cudaMemcpyAsync, values, (char *)output->data + offsets[end], bytes,
                      cudaMemcpyDeviceToHost, stream));
        TRY(CUDA_CALL(cudaStreamSynchronize, stream));
        for (int64_t i = 0; i < sampled; i++) {
            *count += isnan(number_load(output->type, values, i)) ? 1 : 0;
        }
    }
    return STATUS_OK;
}

/* Runs with one operand full of NaN, and then gives it finite values again. */
static Status run_poisoned(const Trial *trial, OperandRole role, int *nan_count) {
    const Operation *operation = trial->task->operation;
    TRY(fill_bytes(stream_of(trial), &operation->operands[role], NAN_BYTE));
    Status status = trial_run(trial);
    if (status == STATUS_OK) {
        status = count_nans(trial, nan_count);
    }
    TRY(fill_operand(stream_of(trial), operation, LINK_OPERATION, role));
    return status;
}

Status trial_check(const Trial *trial) {
    const Task *task = trial->task;
    if (trial->plan->info.took_epilogue && problem_ends_in_split(task)) {
        return trial_run(trial); /* OUTPUT is not stored */
    }
    int nan_count = 0;
    TRY(run_poisoned(trial, OPERAND_OUTPUT, &nan_count));
    if (task->operation->accumulate && nan_count == 0) {
        return FAILURE("it does not add to what the output holds");
    }
    if (!task->operation->accumulate && nan_count > 0) {
        return FAILURE("what the output held shows in the result");
    }
    if (trial->plan->info.took_epilogue && task->epilogue->activation.kind == ACTIVATION_RELU) {
        TRY(run_poisoned(trial, OPERAND_WEIGHT, &nan_count));
        if (nan_count == 0) {
            return FAILURE("its ReLU turns NaN into zero, which would hide an overflow");
        }
    }
    return STATUS_OK;
}

static Status read_interval_us(const cudaEvent_t *marks, double *time_us) {
    float time_ms = 0;
    TRY(CUDA_CALL(cudaEventSynchronize, marks[1]));
    TRY(CUDA_CALL(cudaEventElapsedTime, &time_ms, marks[0], marks[1]));
    *time_us = 1000.0 * time_ms;
    return STATUS_OK;
}

Status trial_time_once(const Trial *trial, double *time_us) {
    const cudaEvent_t *marks = trial->cuda->tuner.marks;
    cudaStream_t stream = stream_of(trial)->launch.stream;
    TRY(CUDA_CALL(cudaEventRecord, marks[0], stream));
    TRY(launch(trial));
    TRY(CUDA_CALL(cudaEventRecord, marks[1], stream));
    return read_interval_us(marks, time_us);
}

/* The same for all candidates of a task, so that they share the graph's own launch cost alike:
 * about 200 us of work for a fast card. */
static int count_repeats(const Operation *operation) {
    double least_us = fmax(operation_flops(operation) / 4e8, operation_bytes(operation) / 2e6);
    return (int)fmin(MAX_REPEATS, ceil(200.0 / fmax(least_us, 1.0)));
}

static Status capture_repeats(const Trial *trial, int repeats, cudaGraphExec_t *executable) {
    cudaStream_t stream = stream_of(trial)->launch.stream;
    TRY(CUDA_CALL(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < repeats; i++) {
        Status status = launch(trial);
        if (status != STATUS_OK) {
            cudaGraph_t graph = NULL;
            if (cudaStreamEndCapture(stream, &graph) == cudaSuccess && graph != NULL) {
                (void)cudaGraphDestroy(graph);
            }
            (void)cudaGetLastError();
            return status;
        }
    }
    return cuda_instantiate_capture(stream, executable);
}

/* The launches are queued at once, and the first is not timed, so the GPU never waits for one. */
static Status time_graph(const Trial *trial, cudaGraphExec_t executable, double *least_us) {
    const cudaEvent_t *marks = trial->cuda->tuner.marks;
    cudaStream_t stream = stream_of(trial)->launch.stream;
    for (int run = 0; run <= TIMED_RUNS; run++) {
        TRY(CUDA_CALL(cudaGraphLaunch, executable, stream));
        TRY(CUDA_CALL(cudaEventRecord, marks[run], stream));
    }
    *least_us = INFINITY;
    for (int run = 0; run < TIMED_RUNS; run++) {
        double time_us = 0;
        TRY(read_interval_us(&marks[run], &time_us));
        *least_us = fmin(*least_us, time_us);
    }
    return STATUS_OK;
}

Status trial_time_in_graph(const Trial *trial, double *time_us) {
    bool measures = trial->cuda->tuner.measures; /* or else it must only bear the capture */
    int repeats = measures ? count_repeats(trial->task->operation) : 1;
    cudaGraphExec_t executable = NULL;
    TRY(status_add_context(capture_repeats(trial, repeats, &executable), "in a graph"));
    double graph_us = 0;
    Status status = measures ? time_graph(trial, executable, &graph_us) : STATUS_OK;
    (void)cudaGraphExecDestroy(executable);
    *time_us = graph_us / repeats;
    return status;
}
