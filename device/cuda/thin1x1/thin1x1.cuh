/* 1x1 convolutions whose whole filter fits in shared memory, at any multiples of eight channels and
 * with any activation in the norms on either side. They multiply rows of `source` channels by the
 * filter, giving rows of `result` channels, and their time goes into moving those rows.
 *
 * The data flow is conv1x1's: one block stays on each multiprocessor, with its next tiles on their
 * way into a ring of stages. But no size is a constant. A tile is one run of global memory, which
 * threads take in order, so that each keeps the same eight channels. Whatever the tensor cores read
 * or write has an odd pitch, which spreads eight rows over the banks.
 *
 * An input gradient may also sum the weight gradient, from the source's tile and one of the layer's
 * input. The normalized source, which is the largest tensor of a widening layer, is then neither
 * stored nor read again. */
#ifndef AMPTRAIN_DEVICE_CUDA_THIN1X1_THIN1X1_CUH
#define AMPTRAIN_DEVICE_CUDA_THIN1X1_THIN1X1_CUH

#include "device/cuda/kernels/numbers.cuh"

constexpr uint32_t THIN_THREADS = 384;
constexpr uint32_t THIN_STAGES = 4;
/* A warp's share of a tile's result. Tensors have whole such rows, so masks have whole packs. */
constexpr uint32_t THIN_WARP_ROWS = 16;
constexpr uint32_t THIN_WARP_PACKS = 4;
/* The weight gradient's parts of 16 filters and 8 channels that a warp has registers for. */
constexpr uint32_t THIN_WARP_PARTS = 7;

/* Sizes and starts count packs of 16 bytes. */
struct ThinSide {
    Divisor packs;            /* of a row */
    uint32_t turn_rows;       /* that the block's threads take at once */
    uint32_t pitch;           /* of the values; a companion has no gaps */
    uint32_t companion_start; /* in a stage, which starts with the source's values */
    uint32_t mask_start;
};

struct ThinPlan {
    ThinSide source;
    ThinSide result;
    uint32_t rows;
    uint32_t tile_rows;
    uint32_t tiles;
    uint32_t steps;  /* of two source packs each */
    Divisor columns; /* of THIN_WARP_PACKS each */
    /* The filter lies as it does in memory, but is padded with zeros to whole steps and columns. */
    uint32_t filter_rows;
    Divisor filter_pitch;
    uint32_t parts;       /* of the weight gradient; 0 without it */
    uint32_t input_start; /* in a stage: the layer's input, at the result's pitch */
    uint32_t stage_packs;
    uint32_t result_start; /* after the ring */
    uint32_t filter_start;
    uint32_t shared_bytes;
    uint32_t blocks;
    bool descends;
};

cudaError_t thin1x1_launch(const LaunchContext *context, const Task *task, const ThinPlan &plan);

#endif
