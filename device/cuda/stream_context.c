/* The streams of a device, each with its own library handles so that they can run side by side. */
#include "core/memory.h"
#include "device/cuda/context.h"

Status cuda_open_streams(CudaDevice *cuda, const struct cudaDeviceProp *properties) {
    int lowest = 0;
    int highest = 0; /* the smaller number */
    TRY(CUDA_CALL(cudaDeviceGetStreamPriorityRange, &lowest, &highest));
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        LaunchContext *context = &cuda->streams[stream].launch;
        context->multiprocessors = properties->multiProcessorCount;
        context->compute_capability = properties->major * 10 + properties->minor;
        context->shared_limit_bytes = (int)properties->sharedMemPerBlockOptin;
        context->deterministic = cuda->settings.deterministic;
        context->dependent_launch = properties->major >= 9;
        TRY(CUDA_CALL(cudaStreamCreateWithPriority, &context->stream, cudaStreamNonBlocking,
                      stream == STREAM_COMM ? highest : lowest));
    }
    return CUDA_CALL(cudaStreamCreateWithFlags, &cuda->zeroing_stream, cudaStreamNonBlocking);
}

void cuda_close_streams(CudaDevice *cuda) {
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        StreamContext *stream_context = &cuda->streams[stream];
        if (stream_context->cudnn != NULL) {
            (void)cudnnDestroy(stream_context->cudnn);
        }
        if (stream_context->cublas != NULL) {
            (void)cublasLtDestroy(stream_context->cublas);
        }
        if (stream_context->launch.stream != NULL) {
            (void)cudaStreamDestroy(stream_context->launch.stream);
        }
    }
    if (cuda->zeroing_stream != NULL) {
        (void)cudaStreamDestroy(cuda->zeroing_stream);
    }
}

Status cuda_drain_streams(CudaDevice *cuda) {
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        TRY(CUDA_CALL(cudaStreamSynchronize, cuda->streams[stream].launch.stream));
    }
    return STATUS_OK;
}

Status stream_need_cudnn(StreamContext *stream_context) {
    if (stream_context->cudnn != NULL) {
        return STATUS_OK;
    }
    cudnnHandle_t handle = NULL;
    TRY(CUDNN_CALL(cudnnCreate, &handle));
    Status status = CUDNN_CALL(cudnnSetStream, handle, stream_context->launch.stream);
    if (status != STATUS_OK) {
        (void)cudnnDestroy(handle);
        return status;
    }
    stream_context->cudnn = handle;
    return STATUS_OK;
}

Status stream_need_cublas(StreamContext *stream_context) {
    if (stream_context->cublas != NULL) {
        return STATUS_OK;
    }
    cublasLtHandle_t handle = NULL;
    TRY(CUBLAS_CALL(cublasLtCreate, &handle));
    stream_context->cublas = handle;
    return STATUS_OK;
}

Status stream_launch(const StreamContext *stream_context, const Operation *stamp,
                     const Operation *operation, void *workspace) {
    LaunchContext context = stream_context->launch;
    context.workspace = workspace;
    context.stamp = stamp;
    return status_add_context(CUDA_CALL(kernels_launch, &context, operation), "%s",
                              operation_name(operation->kind));
}
