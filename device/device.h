/* The function table for compute. A back end fills it; everything above calls only this.
 *
 * Work is issued to streams and may run later. The CPU back end runs it at once, in issue order,
 * which is one valid schedule of the same program. A device owns all that it hands out (memory,
 * kernels, events, graphs) and frees what is left when it closes. Several may be open at once. */
#ifndef AMPTRAIN_DEVICE_DEVICE_H
#define AMPTRAIN_DEVICE_DEVICE_H

#include "core/jpeg_decoder.h"
#include "core/operation.h"
#include "core/status.h"

typedef enum DeviceKind { DEVICE_AUTO, DEVICE_CUDA, DEVICE_CPU } DeviceKind;

typedef enum Stream {
    STREAM_COMPUTE,
    STREAM_SIDE,        /* weight gradients, beside the next input gradient */
    STREAM_SECOND_SIDE, /* every other short one */
    STREAM_COMM,        /* gradient buckets; highest priority */
    STREAM_TRANSFER,    /* copies outside the step program */
    STREAM_COUNT
} Stream;

typedef enum MemoryKind {
    MEMORY_DEVICE,
    MEMORY_PINNED /* pinned host memory that kernels can reach at the same address */
} MemoryKind;

typedef struct DeviceSettings {
    DeviceKind kind;
    int local_rank;        /* picks the GPU: this modulo the number visible */
    int threads;           /* for the CPU back end; 0: OpenMP's default */
    bool autotune;         /* measure the candidates, or take the library's first suggestion */
    bool own_convolutions; /* let our kernels compete with the library's */
    bool tensor_cores;
    bool deterministic;       /* the same bits in every run, so no choice may rest on a timing */
    const char *cache_folder; /* for tuning results; NULL: keep none */
} DeviceSettings;

typedef struct DeviceInfo {
    DeviceKind kind;
    int index;
    int threads;
    char name[96];      /* "NVIDIA H100 80GB HBM3", or the processor's model */
    char identity[48];  /* equal for ranks on one GPU (its UUID); empty for a CPU */
    char versions[128]; /* "CUDA 13.0, driver 13.0, cuDNN 9.19.0" or "oneDNN 2.6.3" */
    bool is_gpu;        /* has real streams and graphs, and memory that the host cannot read */
    bool has_tensor_cores;
    bool has_tf32;
    bool lacks_bf16; /* prepare() then refuses convolutions and linear layers in it */
} DeviceInfo;

/* Zero or empty where unknown. The clock and throttling are those under load since the last
 * reading, or of this moment if there was no load. */
typedef struct DeviceHealth {
    size_t free_bytes; /* what can still be allocated */
    size_t total_bytes;
    size_t peak_bytes; /* the most that this Device held after tuning, workspaces included */
    int clock_mhz;
    int max_clock_mhz;
    int memory_clock_mhz;
    int temperature_celsius;
    char throttle_reasons[96]; /* comma-separated; idleness is not one */
    double throttled_share;
} DeviceHealth;

/* An operation, with neighbours that a back end may fold into it. The result must be that of
 * running the three in order, every output included; only rounding may differ. Offered chains:
 *   BATCHNORM_APPLY    -> CONVOLUTION_FORWARD        -> BATCHNORM_STATISTICS
 *   BATCHNORM_BACKWARD -> CONVOLUTION_INPUT_GRADIENT -> BATCHNORM_GRADIENT_SUMS
 *   a convolution, transposed or not, or a linear layer -> POINTWISE in place, with no addend
 * Group norm's operations may stand in for batch norm's. The forward prologue may also be a CONCAT,
 * and the backward epilogue a SPLIT, whose INPUT a kernel that takes it need not store.
 * A STAMP, which feeds nothing, may be the prologue of any other kind of operation.
 * Either end may be missing, and neither accumulates. Each link's OUTPUT is the next one's INPUT.
 * An epilogue's OUTPUT is its INPUT too, so a kernel that takes it stores only those values. */
typedef struct Task {
    const Operation *prologue;
    const Operation *operation;
    const Operation *epilogue;
    Stream stream;
    /* Of the same layer as an input gradient with a prologue, and the only other reader of their
     * INPUT. A kernel that takes it takes the prologue too, and need not store that tensor. */
    const Operation *weight_gradient;
} Task;

typedef struct KernelInfo {
    bool took_prologue; /* what a back end declines, the caller prepares as tasks of their own */
    bool took_epilogue;
    bool took_weight_gradient;
    bool tensor_cores;
    bool forced; /* by AMPTRAIN_PROVIDER */
    /* Dropped while this task was tuned: for their numbers, or as forced kernels that fail. */
    int wrong_candidates;
    char engine[64]; /* "cudnn engine 28", "jit:avx2", "amptrain" */
} KernelInfo;

typedef struct Device Device;
typedef struct Kernel Kernel; /* a prepared task; each back end has its own */
typedef struct Event Event;
typedef struct CapturedGraph CapturedGraph;

typedef struct DeviceFunctions {
    void (*close)(Device *device);
    Status (*read_health)(Device *device, DeviceHealth *health);

    /* Zeroed, on a 256-byte boundary. */
    Status (*allocate)(Device *device, MemoryKind kind, size_t bytes, void **memory);
    void (*release)(Device *device, void *memory);
    /* In stream order, between any two kinds of memory. */
    Status (*copy)(Device *device, Stream stream, void *target, const void *source, size_t bytes);

    /* Chooses how to run a task whose operands have their final addresses, and copies what it needs
     * of it. Tuning may overwrite the operands of a convolution or linear task, and waits for the
     * device; preparing any other task does neither. Equal problems are tuned once. */
    Status (*prepare)(Device *device, const Task *task, Kernel **kernel, KernelInfo *info);
    /* Follows a run of prepare() calls, before any launch: sizes the workspaces, saves the cache.
     * It may be called again after more, but graphs captured earlier stay valid only if those
     * needed no workspace. */
    Status (*finish_preparing)(Device *device);
    /* Allocates nothing and does not wait. */
    Status (*launch)(Device *device, Kernel *kernel);
    /* Tuning choices as text, so that ranks with the same card can run the same kernels. Lines
     * that do not apply, or are damaged, are ignored. */
    Status (*export_tuning)(Device *device, Text *choices);
    Status (*import_tuning)(Device *device, const char *choices);

    Status (*create_event)(Device *device, Event **event);
    Status (*record_event)(Device *device, Event *event, Stream stream);
    Status (*await_event)(Device *device, Event *event, Stream stream);
    Status (*synchronize)(Device *device, Stream stream);
    /* Without waiting; also reports an error from work issued earlier. */
    Status (*query)(Device *device, Stream stream, bool *idle);
    /* For a library that enqueues its own work: a cudaStream_t, or NULL. */
    void *(*native_stream)(Device *device, Stream stream);

    /* Only on a GPU. Captures STREAM_COMPUTE and the streams that await it.
     * end_capture() must follow begin_capture() even after an error in between. */
    Status (*begin_capture)(Device *device);
    Status (*end_capture)(Device *device, CapturedGraph **graph);
    Status (*launch_graph)(Device *device, CapturedGraph *graph);
    void (*destroy_graph)(Device *device, CapturedGraph *graph);

    /* NULL in a back end or build without one. It replaces the one opened before. */
    Status (*open_jpeg_decoder)(Device *device, const JpegSettings *settings,
                                JpegDecoder **decoder);

    /* Named host ranges for an outside profiler (NVTX). */
    void (*push_range)(Device *device, const char *name);
    void (*pop_range)(Device *device);
} DeviceFunctions;

/* A back end's context starts with this. */
struct Device {
    const DeviceFunctions *functions;
    DeviceInfo info;
    const struct CollectiveFunctions *collectives; /* only on a GPU; see collectives.h */
};

/* DEVICE_AUTO takes a GPU if there is a driver and a card, and otherwise the CPU, with the reason
 * in `fallback_reason` (empty if none). A card that is present but unusable is an error. */
Status device_open(const DeviceSettings *settings, Device **device, Label *fallback_reason);
void device_close(Device *device); /* accepts NULL */

/* Copies on STREAM_COMPUTE, and waits for it. */
Status device_copy_now(Device *device, void *target, const void *source, size_t bytes);

/* The back ends in this build: "cuda, cpu". */
const char *device_list_back_ends(void);

/* Measured ceilings, through the table above. Each takes a fraction of a second. */
Status device_measure_tflops(Device *device, Precision precision, double *tflops);
Status device_measure_bandwidth(Device *device, double *gigabytes_per_s);

#endif
