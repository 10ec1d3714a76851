/* What surrounds the matrix instructions of sm_90a, which four warps issue together. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_WARPGROUP_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_WARPGROUP_CUH

#include "device/cuda/kernels/instructions.cuh"

constexpr int WARPGROUP_THREADS = 4 * WARP_THREADS;

/* Code for any other target is empty and allows too few threads, so its launch fails. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#define HOPPER_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#define HAS_WARPGROUPS true
#else
#define HOPPER_ASM(...)
#define HOPPER_BOUNDS(threads, blocks) __launch_bounds__(WARP_THREADS)
#define HAS_WARPGROUPS false
#endif

/* The compiler knows that the whole warp has this value, and can keep it in a uniform register. */
DEVICE_INLINE uint32_t warp_uniform(uint32_t value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

/* Between a thread's writes to shared memory and the barrier after which they are multiplied. */
DEVICE_INLINE void warpgroup_publish() {
    HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Keeps the compiler from moving a use of the sums past the instructions around them. */
template <int COUNT> DEVICE_INLINE void warpgroup_pin(float (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        HOPPER_ASM("" : "+f"(sums[i])::"memory");
    }
}

/* Products are issued between these two. */
template <int COUNT> DEVICE_INLINE void warpgroup_begin(float (&sums)[COUNT]) {
    warpgroup_pin(sums);
    HOPPER_ASM("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE_INLINE void warpgroup_commit() {
    HOPPER_ASM("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Until it returns, only further products may touch the registers of those committed. */
template <int COUNT> DEVICE_INLINE void warpgroup_await(float (&sums)[COUNT]) {
    HOPPER_ASM("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    warpgroup_pin(sums);
}

#endif
