/* Finds a GPU, opens it and closes it. Only the runtime is linked, which loads the driver itself,
 * so the program also starts on a machine without one. */
#include <nvtx3/nvToolsExt.h>

#include "core/memory.h"
#include "device/back_ends.h"
#include "device/cuda/collectives/kernels.h"
#include "device/cuda/requirements.h"
#include "device/cuda/tuning/tuner.h"

bool cuda_is_built(void) {
    return true;
}

static int driver_version(void) {
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

bool cuda_is_present(Label *reason) {
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    (void)cudaGetLastError();
    if (result == cudaErrorStubLibrary ||
        (result == cudaErrorInsufficientDriver && driver_version() == 0)) {
        TEXT_SET(reason->characters, "no NVIDIA driver was found");
        return false;
    }
    if (result == cudaErrorNoDevice || (result == cudaSuccess && count == 0)) {
        TEXT_SET(reason->characters, "no NVIDIA GPU is visible");
        return false;
    }
    return true;
}

static Status count_cards(int *count) {
    Label reason = {{0}};
    if (!cuda_is_present(&reason)) {
        return FAILURE("%s", reason.characters);
    }
    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaErrorInsufficientDriver) {
        int driver = driver_version();
        return FAILURE("the NVIDIA driver supports CUDA %d.%d, but this program was built with "
                       "CUDA %d.%d; update the driver, or build with an older toolkit",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
                       CUDART_VERSION % 1000 / 10);
    }
    return cuda_check(result, "cudaGetDeviceCount");
}

static Status describe_card(const struct cudaDeviceProp *properties, DeviceInfo *info) {
    int runtime = 0;
    TRY(CUDA_CALL(cudaRuntimeGetVersion, &runtime));
    int driver = driver_version();
    size_t cudnn = cudnnGetVersion();
    TEXT_SET(info->name, "%s", properties->name);
    TEXT_SET(info->versions, "CUDA %d.%d, driver %d.%d, cuDNN %zu.%zu.%zu", runtime / 1000,
             runtime % 1000 / 10, driver / 1000, driver % 1000 / 10, cudnn / 10000,
             cudnn % 10000 / 100, cudnn % 100);
    for (int i = 0; i < COUNT_OF(properties->uuid.bytes); i++) {
        text_format(info->identity + 2 * i, 3, "%02x", (unsigned char)properties->uuid.bytes[i]);
    }
    info->is_gpu = true;
    info->has_tensor_cores = properties->major >= 7;
    info->has_tf32 = properties->major >= 8;
    info->lacks_bf16 = properties->major < 8;
    return STATUS_OK;
}

/* A build for other cards would otherwise fail in the middle of the first step. */
static Status try_a_kernel(CudaDevice *cuda) {
    const LaunchContext *context = &cuda->streams[STREAM_COMPUTE].launch;
    Tensor tensor = tensor_vector(NUMBER_FP32, 64, NULL);
    TRY(cuda_allocate(&cuda->base, MEMORY_DEVICE, tensor_bytes(&tensor), &tensor.data));
    cudaError_t result = kernels_fill_random(context, &tensor, 0, 0, 1);
    if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction ||
        result == cudaErrorUnsupportedPtxVersion) {
        return FAILURE("this build has no kernels for the %s; build with "
                       "-DCMAKE_CUDA_ARCHITECTURES=%d",
                       cuda->base.info.name, context->compute_capability);
    }
    TRY(cuda_check(result, "kernels_fill_random"));
    TRY(CUDA_CALL(cudaStreamSynchronize, context->stream));
    cuda_release(&cuda->base, tensor.data);
    return STATUS_OK;
}

static Status start_card(CudaDevice *cuda, const char *cache_folder) {
    struct cudaDeviceProp properties;
    TRY(cuda_enter(&cuda->base));
    TRY(CUDA_CALL(cudaGetDeviceProperties, &properties, cuda->base.info.index));
    TRY(describe_card(&properties, &cuda->base.info));
    TRY(cuda_check_requirements(properties.name, properties.major * 10 + properties.minor,
                                CUDART_VERSION, (int)cudnnGetVersion()));
    TRY(cuda_open_streams(cuda, &properties));
    TRY(try_a_kernel(cuda));
    return tuner_open(cuda, cache_folder);
}

static void close_device(Device *device) {
    CudaDevice *cuda = (CudaDevice *)device;
    (void)cudaSetDevice(device->info.index);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        if (cuda->streams[stream].launch.stream != NULL) {
            (void)cudaStreamSynchronize(cuda->streams[stream].launch.stream);
        }
    }
#ifdef AMPTRAIN_HAS_NVJPEG
    cuda_close_jpeg_decoder(cuda);
#endif
    cuda_destroy_events_and_graphs(cuda);
    cuda_free_kernels(cuda);
    tuner_close(cuda);
    cuda_release_all(cuda);
    cuda_close_streams(cuda);
    cuda_close_monitor(cuda);
    (void)cudaGetLastError();
    free(cuda);
}

static void push_range(Device *device, const char *name) {
    (void)device;
    (void)nvtxRangePushA(name);
}

static void pop_range(Device *device) {
    (void)device;
    (void)nvtxRangePop();
}

static const DeviceFunctions FUNCTIONS = {
    .close = close_device,
    .read_health = cuda_read_health,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .copy = cuda_copy,
    .prepare = cuda_prepare,
    .finish_preparing = cuda_finish_preparing,
    .launch = cuda_launch,
    .export_tuning = tuner_export,
    .import_tuning = tuner_import,
    .create_event = cuda_create_event,
    .record_event = cuda_record_event,
    .await_event = cuda_await_event,
    .synchronize = cuda_synchronize,
    .query = cuda_query,
    .native_stream = cuda_native_stream,
    .begin_capture = cuda_begin_capture,
    .end_capture = cuda_end_capture,
    .launch_graph = cuda_launch_graph,
    .destroy_graph = cuda_destroy_graph,
#ifdef AMPTRAIN_HAS_NVJPEG
    .open_jpeg_decoder = cuda_open_jpeg_decoder,
#endif
    .push_range = push_range,
    .pop_range = pop_range,
};

Status cuda_open(const DeviceSettings *settings, Device **device) {
    *device = NULL;
    int count = 0;
    TRY(status_add_context(count_cards(&count), "cannot use CUDA"));
    CudaDevice *cuda = NULL;
    TRY(ALLOCATE(cuda, 1));
    int index = settings->local_rank % MAXIMUM(count, 1);
    cuda->base.functions = &FUNCTIONS;
    cuda->base.collectives = &CUDA_COLLECTIVES;
    cuda->base.info = (DeviceInfo){.kind = DEVICE_CUDA, .index = index};
    cuda->settings = *settings;
    cuda->settings.cache_folder = NULL;
    Status status = start_card(cuda, settings->cache_folder);
    if (status != STATUS_OK) {
        close_device(&cuda->base);
        return status_add_context(status, "cannot use GPU %d", index);
    }
    *device = &cuda->base;
    return STATUS_OK;
}
