/* The matrix instructions of sm_90a, in which four warps multiply 64x16 by 16xN. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV3D_WARPGROUP_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV3D_WARPGROUP_CUH

#include "device/cuda/kernels/instructions.cuh"
#include "device/cuda/kernels/numbers.cuh"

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

/* The same for an address, which the compiler would otherwise work out again at each use. */
DEVICE_INLINE uint4 *shared_uniform(uint4 *pointer) {
    return static_cast<uint4 *>(__cvta_shared_to_generic(warp_uniform(shared_address(pointer))));
}

DEVICE_INLINE void warpgroup_synchronize(uint32_t warpgroup) {
    HOPPER_ASM("bar.sync %0, %1;" ::"r"(warpgroup + 1), "n"(WARPGROUP_THREADS) : "memory");
}

/* Between a thread's writes to shared memory and the barrier after which they are multiplied. */
DEVICE_INLINE void warpgroup_publish() {
    HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

/* A matrix in shared memory, made of 8x8 ones of eight packs each. The pitches count packs. */
struct SharedMatrix {
    uint32_t start_and_inner;
    uint32_t outer;

    /* `inner_pitch` leads along the axis that is summed over. */
    DEVICE_INLINE SharedMatrix(const uint4 *start, uint32_t inner_pitch, uint32_t outer_pitch)
        : start_and_inner(warp_uniform((shared_address(start) >> 4 & 0x3FFF) | inner_pitch << 16)),
          outer(outer_pitch) {
    }

    DEVICE_INLINE uint64_t describe(uint32_t offset) const {
        return (uint64_t)outer << 32 | (start_and_inner + offset);
    }
};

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

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_24(i)                                                                                 \
    SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12), SUMS_4((i) + 16),               \
        SUMS_4((i) + 20)
#define FIRST_24                                                                                   \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, %21, %22, %23"
#define SECOND_24                                                                                  \
    "%24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, "   \
    "%42, %43, %44, %45, %46, %47"
#define PRODUCT_OF(types, narrow_rest, wide_rest, ...)                                             \
    if constexpr (COUNT == 24) {                                                                   \
        HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n48k16.f32." types " {" FIRST_24               \
                   "}, " narrow_rest                                                               \
                   : SUMS_24(0)                                                                    \
                   : __VA_ARGS__);                                                                 \
    } else {                                                                                       \
        static_assert(COUNT == 48);                                                                \
        HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n96k16.f32." types " {" FIRST_24               \
                   ", " SECOND_24 "}, " wide_rest                                                  \
                   : SUMS_24(0), SUMS_24(24)                                                       \
                   : __VA_ARGS__);                                                                 \
    }
#define PRODUCT(...)                                                                               \
    if constexpr (TYPE == NUMBER_FP16) {                                                           \
        PRODUCT_OF("f16.f16", __VA_ARGS__)                                                         \
    } else {                                                                                       \
        PRODUCT_OF("bf16.bf16", __VA_ARGS__)                                                       \
    }

/* Adds left x right, with N = 2 * COUNT. In both, a pack runs along the summed axis. Warp w has
 * rows from 16 w, and each four sums are eight columns as in matrices_multiply(). */
template <NumberType TYPE, int COUNT>
DEVICE_INLINE void warpgroup_multiply(float (&sums)[COUNT], uint64_t left, uint64_t right) {
    PRODUCT("%24, %25, 1, 1, 1, 0, 0;", "%48, %49, 1, 1, 1, 0, 0;", "l"(left), "l"(right))
}

/* The same with each warp's `left` as in matrices_multiply(), and packs that run along N. */
template <NumberType TYPE, int COUNT>
DEVICE_INLINE void warpgroup_multiply_transposed(float (&sums)[COUNT], const uint32_t (&left)[4],
                                                 uint64_t right) {
    PRODUCT("{%24, %25, %26, %27}, %28, 1, 1, 1, 1;", "{%48, %49, %50, %51}, %52, 1, 1, 1, 1;",
            "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right))
}

#undef PRODUCT
#undef PRODUCT_OF
#undef SECOND_24
#undef FIRST_24
#undef SUMS_24
#undef SUMS_4

#endif
