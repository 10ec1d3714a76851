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

#endif
