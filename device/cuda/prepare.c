/* Prepared tasks. A convolution or linear layer runs the plan that the tuner chose; every other
 * operation has exactly one kernel of ours. */
#include "core/memory.h"
#include "device/cuda/tuning/tuner.h"

struct Kernel {
    Kernel *next;
    const Plan *plan; /* NULL: our kernel for the operation */
    Task task;        /* points at the copies below */
    Operation prologue;
    Operation operation;
    Operation epilogue;
    Operation weight_gradient;
    size_t workspace_bytes;
};

static void copy_task(Kernel *kernel, const Task *task, const KernelInfo *info) {
    kernel->operation = *task->operation;
    kernel->task = (Task){.operation = &kernel->operation, .stream = task->stream};
    if (task->prologue != NULL && info->took_prologue) {
        kernel->prologue = *task->prologue;
        kernel->task.prologue = &kernel->prologue;
    }
    if (info->took_epilogue) {
        kernel->epilogue = *task->epilogue;
        kernel->task.epilogue = &kernel->epilogue;
    }
    if (info->took_weight_gradient) {
        kernel->weight_gradient = *task->weight_gradient;
        kernel->task.weight_gradient = &kernel->weight_gradient;
    }
}

Status cuda_prepare(Device *device, const Task *task, Kernel **kernel, KernelInfo *info) {
    CudaDevice *cuda = (CudaDevice *)device;
    StreamContext *stream_context = &cuda->streams[task->stream];
    OperationKind kind = task->operation->kind;
    bool is_tuned = operation_is_convolution(kind) || operation_is_linear(kind);
    if (is_tuned && device->info.lacks_bf16 &&
        task->operation->operands[OPERAND_INPUT].type == NUMBER_BF16) {
        return BAD_INPUT("the %s cannot multiply in bf16, which needs Ampere or later; use fp16 or "
                         "fp32",
                         device->info.name);
    }
    TRY(cuda_enter(device));
    const Plan *plan = NULL;
    cuda->tuner.wrong_candidates = 0;
    if (is_tuned) {
        TRY(tuner_choose(cuda, task, &plan));
    }
    Kernel *prepared = NULL;
    TRY(ALLOCATE(prepared, 1));
    KernelInfo chosen = plan != NULL ? plan->info : (KernelInfo){.engine = "amptrain"};
    if (task->prologue != NULL && task->prologue->kind == OPERATION_STAMP) {
        chosen.took_prologue = kernels_take_stamp(task->operation);
    }
    chosen.wrong_candidates = cuda->tuner.wrong_candidates;
    copy_task(prepared, task, &chosen);
    prepared->plan = plan;
    prepared->workspace_bytes =
        plan != NULL ? plan->workspace_bytes
                     : kernels_workspace_bytes(&stream_context->launch, task->operation);
    stream_context->needed_bytes = MAXIMUM(stream_context->needed_bytes, prepared->workspace_bytes);
    prepared->next = cuda->kernels;
    cuda->kernels = prepared;
    *kernel = prepared;
    if (info != NULL) {
        *info = chosen;
    }
    return STATUS_OK;
}

Status cuda_finish_preparing(Device *device) {
    CudaDevice *cuda = (CudaDevice *)device;
    TRY(cuda_enter(device));
    tuner_finish(cuda);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        StreamContext *stream_context = &cuda->streams[stream];
        TRY(status_add_context(
            cuda_grow_buffer(cuda, &stream_context->workspace, stream_context->needed_bytes),
            "workspace"));
    }
    return STATUS_OK;
}

Status cuda_launch(Device *device, Kernel *kernel) {
    StreamContext *stream_context = &((CudaDevice *)device)->streams[kernel->task.stream];
    const char *name = operation_name(kernel->operation.kind);
    if (kernel->workspace_bytes > stream_context->workspace.bytes) {
        return FAILURE("%s was launched before finish_preparing()", name);
    }
    TRY(cuda_enter(device));
    const Plan *plan = kernel->plan;
    if (plan == NULL) {
        return stream_launch(stream_context, kernel->task.prologue, &kernel->operation,
                             stream_context->workspace.memory);
    }
    return status_add_context(plan->provider->launch(plan, &kernel->task, stream_context,
                                                     stream_context->workspace.memory),
                              "%s by %s", name, plan->info.engine);
}

void cuda_free_kernels(CudaDevice *cuda) {
    while (cuda->kernels != NULL) {
        Kernel *kernel = cuda->kernels;
        cuda->kernels = kernel->next;
        free(kernel);
    }
}
