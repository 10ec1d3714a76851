/* A task's prologue or epilogue, as a fused kernel's argument. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_CHAIN_END_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_CHAIN_END_CUH

#include "device/cuda/kernels/batchnorm.cuh"

/* Tensors are 16-bit, in pairs. */
struct ChainEnd {
    OperationKind kind; /* OPERATION_KIND_COUNT: none */
    Activation activation;
    NormChannels norm;
    NormGradientChannels gradient_norm;
    const uint32_t *companion; /* SAVED, or without one the addend */
    uint8_t *mask;
    uint32_t *output;
    double *sums;

    DEVICE_INLINE bool is_present() const {
        return kind != OPERATION_KIND_COUNT;
    }
};

inline ChainEnd chain_end_make(const Operation *end) {
    if (end == nullptr) {
        return {OPERATION_KIND_COUNT, {}, {}, {}, nullptr, nullptr, nullptr, nullptr};
    }
    bool is_backward = operation_has(end, OPERAND_SAVED);
    return {end->kind,
            end->activation,
            norm_channels_make(end),
            norm_gradient_channels_make(end),
            operand_data<uint32_t>(end, is_backward ? OPERAND_SAVED : OPERAND_SECOND_INPUT),
            operand_data<uint8_t>(end, OPERAND_MASK),
            operand_data<uint32_t>(end, OPERAND_OUTPUT),
            operand_data<double>(end, OPERAND_SUMS)};
}

/* The block's threads, in order, are `rows` rows of `count` channels from `first`. */
struct BlockChannels {
    uint32_t first;
    uint32_t count;
    uint32_t rows;
    uint32_t all; /* of the tensor */
};

/* Adds the block's sums to the grid's, through `table` in shared memory. Forward, a thread's are of
 * its `values` distances from the pivots in `norm`, which return in FP64. */
template <int OWN>
DEVICE_INLINE void chain_end_add_sums(const ChainEnd &end, bool backward, BlockChannels channels,
                                      const NormCoefficients (&norm)[OWN], uint32_t values,
                                      const float (&sums)[OWN], const float (&products)[OWN],
                                      double2 *table) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        double pivot = backward ? 0 : norm[i].mean;
        double sum = sums[i] + pivot * values;
        table[threadIdx.x * OWN + i] = {sum, products[i] + pivot * (sums[i] + sum)};
    }
    __syncthreads();
    for (uint32_t own = threadIdx.x; own < channels.count; own += blockDim.x) {
        uint32_t channel = channels.first + own;
        double scale = backward ? end.norm.moments[channels.all + channel] : 1;
        double2 total = {0, 0};
#pragma unroll 4
        for (uint32_t row = 0; row < channels.rows; row++) {
            total.x += table[row * channels.count + own].x;
            total.y += table[row * channels.count + own].y;
        }
        atomicAdd(&end.sums[channel], total.x);
        atomicAdd(&end.sums[channels.all + channel], total.y * scale);
    }
}

#endif
