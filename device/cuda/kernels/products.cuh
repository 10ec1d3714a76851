/* The warpgroup instructions that multiply 64x16 by 16xN, without a swizzle. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_PRODUCTS_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_PRODUCTS_CUH

#include "device/cuda/kernels/numbers.cuh"
#include "device/cuda/kernels/warpgroup.cuh"

/* An address that the whole warp has, and that the compiler would otherwise work out again at each
 * use. */
DEVICE_INLINE uint4 *shared_uniform(uint4 *pointer) {
    return static_cast<uint4 *>(__cvta_shared_to_generic(warp_uniform(shared_address(pointer))));
}

DEVICE_INLINE void prefetch(const void *address) {
    HOPPER_ASM("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

DEVICE_INLINE void warpgroup_synchronize(uint32_t warpgroup) {
    HOPPER_ASM("bar.sync %0, %1;" ::"r"(warpgroup + 1), "n"(WARPGROUP_THREADS) : "memory");
}

/* A barrier of some of the block's warps, which may reach it at different instructions. */
template <int BARRIER, int THREADS> DEVICE_INLINE void threads_meet() {
    HOPPER_ASM("bar.sync %0, %1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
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

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_OF_16 SUMS_4(0), SUMS_4(4)
#define SUMS_OF_32 SUMS_OF_24, SUMS_4(12)
#define SUMS_12(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8)
#define SUMS_OF_24 SUMS_12(0)
#define SUMS_OF_48 SUMS_OF_24, SUMS_12(12)
#define SUMS_OF_64 SUMS_OF_48, SUMS_4(24), SUMS_4(28)
#define SUMS_OF_96 SUMS_OF_48, SUMS_12(24), SUMS_12(36)
#define NAMES_OF_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_OF_24 NAMES_OF_16 ", %8, %9, %10, %11"
#define NAMES_OF_32 NAMES_OF_24 ", %12, %13, %14, %15"
#define NAMES_OF_48 NAMES_OF_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_OF_64 NAMES_OF_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_OF_96                                                                                \
    NAMES_OF_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define PRODUCT_IN(types, N, rest, ...)                                                            \
    HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." types " {" NAMES_OF_##N           \
               "}, " rest                                                                          \
               : SUMS_OF_##N                                                                       \
               : __VA_ARGS__)
#define PRODUCT(N, ...)                                                                            \
    if constexpr (2 * COUNT == N && TYPE == NUMBER_FP16) {                                         \
        PRODUCT_IN("f16.f16", N, __VA_ARGS__);                                                     \
    } else if constexpr (2 * COUNT == N) {                                                         \
        PRODUCT_IN("bf16.bf16", N, __VA_ARGS__);                                                   \
    }

/* Adds left x right, with N = 2 * COUNT. In both, a pack runs along the summed axis. Warp w has
 * rows from 16 w, and each four sums are eight columns as in matrices_multiply(). */
template <NumberType TYPE, int COUNT>
DEVICE_INLINE void warpgroup_multiply(float (&sums)[COUNT], uint64_t left, uint64_t right) {
    static_assert(COUNT == 8 || COUNT == 16 || COUNT == 24 || COUNT == 32 || COUNT == 48);
    PRODUCT(16, "%8, %9, 1, 1, 1, 0, 0;", "l"(left), "l"(right))
    PRODUCT(32, "%16, %17, 1, 1, 1, 0, 0;", "l"(left), "l"(right))
    PRODUCT(48, "%24, %25, 1, 1, 1, 0, 0;", "l"(left), "l"(right))
    PRODUCT(64, "%32, %33, 1, 1, 1, 0, 0;", "l"(left), "l"(right))
    PRODUCT(96, "%48, %49, 1, 1, 1, 0, 0;", "l"(left), "l"(right))
}

/* The same with each warp's `left` as in matrices_multiply(), and packs that run along N. */
template <NumberType TYPE, int COUNT>
DEVICE_INLINE void warpgroup_multiply_transposed(float (&sums)[COUNT], const uint32_t (&left)[4],
                                                 uint64_t right) {
    static_assert(COUNT == 8 || COUNT == 12 || COUNT == 16 || COUNT == 24 || COUNT == 32 ||
                  COUNT == 48);
#define FACTORS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right)
    PRODUCT(16, "{%8, %9, %10, %11}, %12, 1, 1, 1, 1;", FACTORS)
    PRODUCT(24, "{%12, %13, %14, %15}, %16, 1, 1, 1, 1;", FACTORS)
    PRODUCT(32, "{%16, %17, %18, %19}, %20, 1, 1, 1, 1;", FACTORS)
    PRODUCT(48, "{%24, %25, %26, %27}, %28, 1, 1, 1, 1;", FACTORS)
    PRODUCT(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;", FACTORS)
    PRODUCT(96, "{%48, %49, %50, %51}, %52, 1, 1, 1, 1;", FACTORS)
}

#endif
