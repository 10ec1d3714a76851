/* The C face of our own kernels: every operation but the convolutions and linear layers. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_LAUNCH_H
#define AMPTRAIN_DEVICE_CUDA_KERNELS_LAUNCH_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "device/device.h"

typedef struct LaunchContext {
    cudaStream_t stream;
    void *workspace; /* this stream's; holds garbage between launches */
    int multiprocessors;
    int compute_capability; /* 90 for 9.0 */
    int shared_limit_bytes; /* the most that one block may ask for */
    bool deterministic;
    /* Let a kernel start while the one before it drains. Each kernel then waits for its
     * predecessor itself before it touches memory. Needs compute capability 9.0. */
    bool dependent_launch;
    const Operation *stamp; /* to take as the kernel begins, if kernels_take_stamp(); or NULL */
} LaunchContext;

/* Does not read the context's workspace. */
size_t kernels_workspace_bytes(const LaunchContext *context, const Operation *operation);
cudaError_t kernels_launch(const LaunchContext *context, const Operation *operation);
bool kernels_take_stamp(const Operation *operation);

/* Element i of a float, FP64 or UINT8 tensor = low + (high - low) * random_uniform(seed, i). */
cudaError_t kernels_fill_random(const LaunchContext *context, const Tensor *tensor, uint64_t seed,
                                float low, float high);

#ifdef __cplusplus
}
#endif

#endif
