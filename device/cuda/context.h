/* The state of one open GPU, and the parts of the function table that the files here share. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONTEXT_H
#define AMPTRAIN_DEVICE_CUDA_CONTEXT_H

#include <cublasLt.h>
#include <cudnn.h>
#include <regex.h>

#include "core/files.h"
#include "device/cuda/kernels/launch.h"
#include "device/cuda/tuning/cache.h"

typedef struct Buffer {
    void *memory;
    size_t bytes;
} Buffer;

/* A stream and what its kernels use. A library's handle is made when it is first needed. */
typedef struct StreamContext {
    LaunchContext launch; /* without a workspace */
    cudnnHandle_t cudnn;
    cublasLtHandle_t cublas;
    Buffer workspace;
    size_t needed_bytes; /* by the kernels prepared so far */
} StreamContext;

typedef struct Allocation Allocation;
typedef struct CudaJpegDecoder CudaJpegDecoder;
typedef struct Monitor Monitor;
typedef struct Plan Plan;
typedef struct Provider Provider;
typedef struct Solution Solution;

enum { TIMED_RUNS = 3 };

typedef struct Tuner {
    bool measures; /* otherwise the first candidate that works is taken */
    bool logs;
    const Provider *preferred; /* NULL: none */
    int preferred_variant;     /* -1: any */
    bool excludes;
    regex_t excluded;      /* engines' names */
    char environment[320]; /* what every key of this device starts with */
    char cache_folder[PATH_SIZE];
    TuningCache cache;
    Plan *plans;
    Solution *solutions;
    Buffer scratch; /* the workspace of candidates, until finish_preparing() */
    cudaEvent_t marks[TIMED_RUNS + 1];
    int wrong_candidates; /* in this prepare() */
    int problem_count;    /* since finish_preparing(), as is the time */
    double spent_ms;
} Tuner;

typedef struct CudaDevice {
    Device base;
    DeviceSettings settings; /* without the cache folder */
    StreamContext streams[STREAM_COUNT];
    cudaStream_t zeroing_stream;
    Allocation *allocations;
    size_t held_bytes;
    size_t peak_bytes;
    Event *events;
    CapturedGraph *graphs;
    Kernel *kernels;
    Monitor *monitor;
    CudaJpegDecoder *jpeg_decoder;
    Tuner tuner;
} CudaDevice;

/* Each turns a library's result into a Status whose message names `call`. */
Status cuda_check(cudaError_t result, const char *call);
Status cuda_check_cudnn(cudnnStatus_t result, const char *call);
Status cuda_check_cublas(cublasStatus_t result, const char *call);

#define CUDA_CALL(function, ...) cuda_check(function(__VA_ARGS__), #function)
#define CUDNN_CALL(function, ...) cuda_check_cudnn(function(__VA_ARGS__), #function)
#define CUBLAS_CALL(function, ...) cuda_check_cublas(function(__VA_ARGS__), #function)

/* The current GPU belongs to the thread, so every entry of the table starts with this. */
Status cuda_enter(Device *device);

/* stream_context.c */
Status cuda_open_streams(CudaDevice *cuda, const struct cudaDeviceProp *properties);
void cuda_close_streams(CudaDevice *cuda);
Status cuda_drain_streams(CudaDevice *cuda);
Status stream_need_cudnn(StreamContext *stream_context);
Status stream_need_cublas(StreamContext *stream_context);
/* Launches one of our own kernels. */
Status stream_launch(const StreamContext *stream_context, const Operation *stamp,
                     const Operation *operation, void *workspace);

/* memory.c */
Status cuda_allocate(Device *device, MemoryKind kind, size_t bytes, void **memory);
void cuda_release(Device *device, void *memory);
Status cuda_copy(Device *device, Stream stream, void *target, const void *source, size_t bytes);
/* Keeps a buffer that is large enough, and otherwise replaces it. */
Status cuda_grow_buffer(CudaDevice *cuda, Buffer *buffer, size_t bytes);
void cuda_free_buffer(CudaDevice *cuda, Buffer *buffer);
void cuda_release_all(CudaDevice *cuda);

/* streams.c */
Status cuda_create_event(Device *device, Event **event);
Status cuda_record_event(Device *device, Event *event, Stream stream);
Status cuda_await_event(Device *device, Event *event, Stream stream);
Status cuda_synchronize(Device *device, Stream stream);
Status cuda_query(Device *device, Stream stream, bool *idle);
void *cuda_native_stream(Device *device, Stream stream);
Status cuda_begin_capture(Device *device);
Status cuda_end_capture(Device *device, CapturedGraph **graph);
Status cuda_launch_graph(Device *device, CapturedGraph *graph);
void cuda_destroy_graph(Device *device, CapturedGraph *graph);
/* Ends the capture on `stream`, and makes the graph ready to launch. */
Status cuda_instantiate_capture(cudaStream_t stream, cudaGraphExec_t *executable);
void cuda_destroy_events_and_graphs(CudaDevice *cuda);

/* health.c */
Status cuda_read_health(Device *device, DeviceHealth *health);
void cuda_close_monitor(CudaDevice *cuda);

/* jpeg/decoder.c, only with AMPTRAIN_HAS_NVJPEG */
Status cuda_open_jpeg_decoder(Device *device, const JpegSettings *settings, JpegDecoder **opened);
void cuda_close_jpeg_decoder(CudaDevice *cuda);

/* prepare.c */
Status cuda_prepare(Device *device, const Task *task, Kernel **kernel, KernelInfo *info);
Status cuda_finish_preparing(Device *device);
Status cuda_launch(Device *device, Kernel *kernel);
void cuda_free_kernels(CudaDevice *cuda);

#endif
