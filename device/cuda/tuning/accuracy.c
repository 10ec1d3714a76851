/* Two engines that disagree do not say which of them is wrong, and two of cuDNN's may share a
 * faulty kernel. So every plan of a bare operation, the libraries' and ours alike, is held against
 * the FP64 reference of checksum.h. A plan that fuses is then held against the chosen bare plan and
 * the separate kernels, in everything that they write. */
#include "device/cuda/tuning/accuracy.h"

#include "core/memory.h"

/* With fewer channels in a group, the contracted factor would take too much memory. */
enum { LEAST_SPAN = 8 };
/* A value at zero may round either way, so a segment of a mask is long enough for a few flips. */
enum { MASK_SEGMENT_BYTES = 64 };
#define MASK_TOLERANCE 0.25

/* Both halves of each per-channel operand count. */
enum { MAX_FINGERPRINTS = 16 };

static Contraction contract(const Tensor *tensor, int64_t span, bool over_filters) {
    Contraction contraction = {*tensor, tensor->shape, (int)span, over_filters};
    *(over_filters ? &contraction.shape.batch : &contraction.shape.channels) /= span;
    return contraction;
}

Checksums accuracy_plan_checksums(const Operation *operation) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    ConvolutionParameters parameters = problem_parameters(operation);
    const Tensor *result = &operation->operands[OPERAND_OUTPUT];
    const Shape *filter = &operands.filter->shape;
    bool forward = result == operands.output;
    bool for_weight = result == operands.filter;
    int64_t span = forward || for_weight ? filter->batch / parameters.groups : filter->channels;
    span = span >= LEAST_SPAN ? span : 1;
    Checksums job = {.kind = forward      ? OPERATION_CONVOLUTION_FORWARD
                             : for_weight ? OPERATION_CONVOLUTION_WEIGHT_GRADIENT
                                          : OPERATION_CONVOLUTION_INPUT_GRADIENT,
                     .window = parameters.window,
                     .groups = parameters.groups,
                     .accumulate = operation->accumulate,
                     .factor =
                         contract(for_weight ? operands.output : operands.filter, span, forward),
                     .result = contract(result, span, for_weight),
                     .other = forward || for_weight ? *operands.input : *operands.output};
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        job.window.kernel[axis] = (int)filter->size[axis];
    }
    job.contracted = span == 1
                         ? job.factor.whole
                         : (Tensor){job.factor.shape, NUMBER_FP32, LAYOUT_CHANNELS_LAST, NULL};
    return job;
}

/* The largest of millions of rounding errors is two or three units in the last place. 16 units also
 * cover an engine that rounds several times, and stay far below the distance of a wrong value,
 * which is about 1. A weight gradient in 16 bits gets 4, because its long sums must be kept in FP32
 * and rounded once. Winograd's and Fourier's transforms magnify the roundings of the factors.
 * Tensor cores truncate their FP32 sums, so that error grows with the number of terms itself. */
double accuracy_tolerance(const Operation *operation, bool transforms) {
    NumberType type = operation->operands[OPERAND_OUTPUT].type;
    bool strict = type == NUMBER_FP32 && !operation->convolution.allow_tf32;
    double roundoff = type == NUMBER_BF16   ? 0x1p-8
                      : type == NUMBER_FP16 ? 0x1p-11
                      : strict              ? 0x1p-15 /* generous, for short sums */
                                            : 0x1p-10;
    bool for_weight = operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT;
    double units = for_weight && type != NUMBER_FP32 ? 4 : 16;
    double magnified = !transforms ? 0 : strict ? 0x1p-8 : 0x1p-2;
    return fmax(units * roundoff, magnified) +
           fmin(problem_count_terms(operation) * 0x1p-27, 0x1p-2);
}

double accuracy_compare_fingerprints(const SegmentSums *actual, const SegmentSums *expected,
                                     int count) {
    double typical = 1.0 / 9; /* at least that of one result, in case all of a few cancel */
    for (int i = 0; i < count; i++) {
        typical += expected[i].squares / count;
    }
    double largest = 0;
    for (int i = 0; i < count; i++) {
        double distance =
            fabs(actual[i].sum - expected[i].sum) / sqrt(expected[i].squares + typical);
        largest = isnan(distance) ? INFINITY : fmax(largest, distance);
    }
    return largest;
}

/* The whole task from fresh operands: the plan, and what it declined. */
static Status run_task(const Trial *trial, const Plan *plan) {
    CudaDevice *cuda = trial->cuda;
    const Task *task = trial->task;
    TRY(trial_fill_operands(cuda, task));
    if (task->prologue != NULL && !plan->info.took_prologue) {
        TRY(trial_run(&(Trial){.cuda = cuda, .task = task, .slot = task->prologue}));
    }
    TRY(trial_run(&(Trial){.cuda = cuda, .task = task, .plan = plan}));
    if (task->epilogue != NULL && !plan->info.took_epilogue) {
        TRY(trial_run(&(Trial){.cuda = cuda, .task = task, .slot = task->epilogue}));
    }
    if (trial->plan->info.took_weight_gradient && !plan->info.took_weight_gradient) {
        Task alone;
        Trial own = trial_of_weight_gradient(trial, &alone);
        TRY(trial_run(&own));
    }
    return STATUS_OK;
}

static Status read_back(const LaunchContext *context, void *target, const void *source,
                        size_t bytes) {
    TRY(CUDA_CALL(cudaMemcpyAsync, target, source, bytes, cudaMemcpyDeviceToHost, context->stream));
    return CUDA_CALL(cudaStreamSynchronize, context->stream);
}

static Status measure_bare(const Trial *trial, Accuracy *accuracy) {
    const LaunchContext *context = &trial->cuda->streams[trial->task->stream].launch;
    Buffer *scratch = &trial->cuda->tuner.scratch;
    TRY(run_task(trial, trial->plan));
    Checksums job = accuracy_plan_checksums(trial->task->operation);
    size_t bytes = job.factor.span > 1 ? tensor_bytes(&job.contracted) : 0;
    TRY(cuda_grow_buffer(trial->cuda, scratch, sizeof(float) + bytes));
    float *largest = scratch->memory;
    job.contracted.data = job.factor.span > 1 ? largest + 1 : job.contracted.data;
    float distance = 0;
    TRY(CUDA_CALL(cudaMemsetAsync, largest, 0, sizeof distance, context->stream));
    TRY(CUDA_CALL(checksums_launch, context, &job, largest));
    TRY(read_back(context, &distance, largest, sizeof distance));
    *accuracy =
        (Accuracy){distance, accuracy_tolerance(trial->task->operation, trial->plan->transforms)};
    return STATUS_OK;
}

typedef struct Fingerprint {
    Tensor tensor;
    int count;
    SegmentSums segments[2][FINGERPRINT_SEGMENTS]; /* expected, actual */
} Fingerprint;

/* The halves of sums and moments differ in size, so each is compared on its own. */
static Status list_outputs(const Trial *trial, Fingerprint *outputs, int *count) {
    const Task *task = trial->task;
    bool has_weight_gradient = trial->plan->info.took_weight_gradient;
    const Operation *links[] = {task->prologue,
                                problem_ends_in_split(task) ? NULL : task->operation,
                                task->epilogue, has_weight_gradient ? task->weight_gradient : NULL};
    for (int i = 0; i < COUNT_OF(links) * OPERAND_COUNT; i++) {
        const Operation *link = links[i / OPERAND_COUNT];
        OperandRole role = i % OPERAND_COUNT;
        bool is_unstored = has_weight_gradient && link == task->prologue && role == OPERAND_OUTPUT;
        if (link == NULL || operation_access(link, role) < ACCESS_WRITE || is_unstored) {
            continue;
        }
        Tensor tensor = link->operands[role];
        int parts = role == OPERAND_SUMS || role == OPERAND_MOMENTS ? 2 : 1;
        int64_t elements = shape_elements(&tensor.shape) / parts;
        int64_t segments =
            tensor.type == NUMBER_UINT8 ? DIVIDE_UP(elements, MASK_SEGMENT_BYTES) : elements;
        for (int part = 0; part < parts; part++) {
            if (*count == MAX_FINGERPRINTS) {
                return FAILURE("the task has too many outputs to check");
            }
            char *start = (char *)tensor.data + part * elements * number_size(tensor.type);
            outputs[*count].tensor = tensor_vector(tensor.type, elements, start);
            outputs[(*count)++].count = (int)MINIMUM(segments, FINGERPRINT_SEGMENTS);
        }
    }
    return STATUS_OK;
}

static Status measure_fused(const Trial *trial, const Plan *unfused, Fingerprint *outputs,
                            Accuracy *accuracy) {
    const LaunchContext *context = &trial->cuda->streams[trial->task->stream].launch;
    Buffer *scratch = &trial->cuda->tuner.scratch;
    int count = 0;
    TRY(list_outputs(trial, outputs, &count));
    TRY(cuda_grow_buffer(trial->cuda, scratch, sizeof outputs->segments[0]));
    for (int side = 0; side < 2; side++) {
        TRY(run_task(trial, side == 0 ? unfused : trial->plan));
        for (Fingerprint *output = outputs; output < outputs + count; output++) {
            TRY(CUDA_CALL(fingerprint_launch, context, &output->tensor, output->count,
                          scratch->memory));
            TRY(read_back(context, output->segments[side], scratch->memory,
                          (size_t)output->count * sizeof(SegmentSums)));
        }
    }
    double tolerance =
        accuracy_tolerance(trial->task->operation, trial->plan->transforms || unfused->transforms);
    *accuracy = (Accuracy){0, tolerance};
    for (const Fingerprint *output = outputs; output < outputs + count; output++) {
        Accuracy own = {
            accuracy_compare_fingerprints(output->segments[1], output->segments[0], output->count),
            output->tensor.type == NUMBER_UINT8 ? MASK_TOLERANCE : tolerance};
        if (own.distance / own.tolerance > accuracy->distance / accuracy->tolerance) {
            *accuracy = own;
        }
    }
    return STATUS_OK;
}

Status accuracy_measure(const Trial *trial, const Plan *unfused, Accuracy *accuracy) {
    if (unfused == NULL) {
        return measure_bare(trial, accuracy);
    }
    Fingerprint *outputs = NULL;
    TRY(ALLOCATE(outputs, MAX_FINGERPRINTS));
    Status status = measure_fused(trial, unfused, outputs, accuracy);
    free(outputs);
    return status;
}
