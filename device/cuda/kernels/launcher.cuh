/* Starting a kernel, and what every kernel does first. Also division by a constant. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_LAUNCHER_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_LAUNCHER_CUH

#include <cuda_runtime.h>

#include "device/cuda/kernels/launch.h"

#define DEVICE_INLINE __device__ __forceinline__

constexpr uint32_t WARP_THREADS = 32;
constexpr uint32_t BLOCK_THREADS = 256;
constexpr uint32_t ALL_LANES = 0xFFFFFFFFU;

/* Returns when the kernels before this one have ended and their writes are visible. */
DEVICE_INLINE void kernel_await_predecessor() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Lets the next kernel take its place on the multiprocessors, where it waits for this one. */
DEVICE_INLINE void kernel_admit_successor() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* Every thread calls this before it touches global memory. Kernels use neither __restrict__ nor
 * __ldg(), because the compiler may move a read-only load above the wait. */
DEVICE_INLINE void kernel_begin() {
    kernel_await_predecessor();
    kernel_admit_successor();
}

DEVICE_INLINE uint32_t grid_thread() {
    return blockIdx.x * BLOCK_THREADS + threadIdx.x;
}

template <typename Arguments>
cudaError_t launch_kernel(const LaunchContext *context, void (*kernel)(Arguments), dim3 blocks,
                          const Arguments &arguments, uint32_t threads = BLOCK_THREADS,
                          size_t shared_bytes = 0) {
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;

    /* Code for an older card, compiled on by the driver, does not hold the wait. */
    bool dependent = context->dependent_launch;
    if (dependent) {
        cudaFuncAttributes compiled;
        cudaError_t error = cudaFuncGetAttributes(&compiled, kernel);
        if (error != cudaSuccess) {
            return error;
        }
        dependent = compiled.ptxVersion >= 90;
    }

    cudaLaunchConfig_t config = {};
    config.gridDim = blocks;
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = context->stream;
    config.attrs = &attribute;
    config.numAttrs = dependent ? 1 : 0;
    return cudaLaunchKernelEx(&config, kernel, arguments);
}

inline uint32_t divide_up(int64_t count, int64_t unit) {
    return (uint32_t)((count + unit - 1) / unit);
}

/* The least power of two that reaches `value`, but at most `limit`, itself a power of two. */
inline uint32_t power_of_two_reaching(int64_t value, uint32_t limit) {
    uint32_t power = 1;
    while (power < value && power < limit) {
        power *= 2;
    }
    return power;
}

/* NULL when the operand is absent. */
template <typename Element = void>
Element *operand_data(const Operation *operation, OperandRole role) {
    const Tensor *tensor = &operation->operands[role];
    return tensor_is_present(tensor) ? static_cast<Element *>(tensor->data) : nullptr;
}

/* Divides numbers below 2^31 with a multiplication and a shift (Granlund and Montgomery). */
struct Divisor {
    uint32_t value;
    uint32_t multiplier;
    uint32_t shift;

    DEVICE_INLINE uint32_t quotient(uint32_t number) const {
        return (__umulhi(number, multiplier) + number) >> shift;
    }

    /* Returns the remainder and leaves the quotient in `number`. */
    DEVICE_INLINE uint32_t split(uint32_t &number) const {
        uint32_t whole = number;
        number = quotient(whole);
        return whole - number * value;
    }
};

inline Divisor divisor_make(int64_t value) {
    uint32_t shift = 0;
    while ((INT64_C(1) << shift) < value) {
        shift++;
    }
    uint64_t excess = (UINT64_C(1) << shift) - (uint64_t)value;
    return {(uint32_t)value, (uint32_t)((excess << 32) / (uint64_t)value + 1), shift};
}

#endif
