/* Batch norm's tiling. Where the channels do not fill whole wide packs, 2, 4 or 8 positions
 * together do, so they are folded into one row. The tiling's channels are then columns, and column
 * i holds channel i % C. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_BATCHNORM_TILING_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_BATCHNORM_TILING_CUH

#include <numeric>

#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/kernels/tiling.cuh"

inline Tiling folded_tiling(const LaunchContext *context, const Operation *operation,
                            TilingKind kind, int resident_blocks) {
    Tensor tensor = operation->operands[OPERAND_INPUT];
    if (operation_is_groupnorm(operation->kind)) { /* sample by sample, and not folded */
        return tiling_plan(context, &tensor, kind, resident_blocks, true);
    }
    int64_t channels = tensor.shape.channels;
    int64_t positions = shape_positions(&tensor.shape);
    int64_t folds = WIDE / std::gcd(channels, (int64_t)WIDE);
    if (folds > 1 && (tensor.layout == LAYOUT_CHANNELS_LAST || positions == 1) &&
        tensor.shape.batch * positions % folds == 0) {
        tensor.shape = {tensor.shape.batch * positions / folds, channels * folds, {1, 1, 1}};
    }
    return tiling_plan(context, &tensor, kind, resident_blocks);
}

/* Each fold of each block has a row of its own. */
inline GridSums folded_sums(const LaunchContext *context, const Operation *operation,
                            const Tiling &tiling) {
    uint32_t channels = (uint32_t)operation->operands[OPERAND_INPUT].shape.channels;
    return grid_sums_make(
        context, operand_data<double>(operation, OPERAND_SUMS), context->deterministic,
        tiling.blocks_per_tile * (tiling.channels / channels), 2 * channels * tiling.samples);
}

/* Called by the owner of each column. */
DEVICE_INLINE void folded_add(const Tiling &tiling, const GridSums &sums, double first,
                              double second) {
    uint32_t channels = sums.columns / (2 * tiling.samples);
    uint32_t fold = tiling.owned_channel() / channels;
    uint32_t channel = tiling.owned_channel() - fold * channels;
    uint32_t row = blockIdx.y * (tiling.channels / channels) + fold;
    channel += blockIdx.z * 2 * channels;
    sums.add(row, channel, first);
    sums.add(row, channels + channel, second);
}

#endif
