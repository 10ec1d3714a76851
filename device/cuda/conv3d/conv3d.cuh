/* Dense 3x3x3 convolutions with few channels, on Hopper's warpgroup instructions. Those are fast
 * only with a wide matrix, which 16 or 32 channels do not fill. So the three taps along one axis
 * stand side by side in it.
 *
 * A worker takes a `run`: a tile of rows and columns in one sample, through a range of planes. The
 * planes pass through a ring of stages in shared memory. Eight neighbouring positions of one pack
 * of channels are one 8x8 matrix there, so a tap is only another start address.
 *
 * A `flat` filter is 3x3. An image is then a volume whose planes are its rows, one row high. A
 * `narrow` source, such as a network's input, has too few channels for a pack. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV3D_CONV3D_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV3D_CONV3D_CUH

#include "device/cuda/kernels/products.cuh"

constexpr int TAPS = 3; /* along each axis */
constexpr int FILTER_TAPS = TAPS * TAPS * TAPS;
constexpr int STEP_CHANNELS = 16; /* that one instruction sums over */

constexpr int NARROW_CHANNELS = 4; /* at most */

/* Forward and input gradient: each warpgroup is a worker. */
constexpr int FUSED_WARPGROUPS = 4;
constexpr int FUSED_TILE = 8; /* rows and columns; flat, all in one row */
constexpr int FUSED_EXTENT = FUSED_TILE + TAPS - 1;
constexpr int FUSED_MOST_STAGES = 4;

/* Those of the prologue and the epilogue. A call to any other would serialize the products. */
constexpr uint32_t CONV3D_ACTIVATIONS = 1U << ACTIVATION_NONE | 1U << ACTIVATION_RELU |
                                        1U << ACTIVATION_LEAKY_RELU | 1U << ACTIVATION_SILU;

/* What the prologue and the epilogue keep in shared memory for each channel. */
enum { FIELD_MEAN, FIELD_SCALE, FIELD_BIAS, FIELD_SLOPE, FIELD_OFFSET, FIELD_COUNT };

/* Weight gradient: each block is a worker. */
constexpr int WEIGHT_TILE = 16;
constexpr int WEIGHT_EXTENT = WEIGHT_TILE + TAPS - 1;
constexpr int WEIGHT_AHEAD = 2; /* planes under way */

/* A warp for each tap of two axes and each 16 filters, in whole warpgroups. */
__host__ __device__ constexpr int weight_threads(int result_width) {
    return (TAPS * TAPS * result_width / 16 + 3) / 4 * WARPGROUP_THREADS;
}

/* On a multiprocessor, as the registers allow. */
__host__ __device__ constexpr int weight_blocks(int source_width, int result_width) {
    return source_width <= 16 && result_width == 16 ? 2 : 1;
}

/* The least pitch with which eight threads that store neighbouring packs of global memory reach all
 * the banks. */
__host__ __device__ constexpr int pack_pitch(int positions, int packs) {
    int rest = packs == 2 ? 4 : packs == 4 ? 2 : 1;
    return (positions + rest - 1) / (2 * rest) * 2 * rest + rest;
}

__host__ __device__ constexpr int weight_source_stage(int packs) {
    return WEIGHT_EXTENT * packs * pack_pitch(WEIGHT_TILE, packs);
}

__host__ __device__ constexpr int weight_result_stage(int packs) {
    return packs * pack_pitch(WEIGHT_TILE * WEIGHT_EXTENT, packs);
}

/* In an input gradient the source is the output's gradient. Shared memory is counted in packs. */
struct Conv3dPlan {
    uint32_t samples;
    uint32_t planes;
    uint32_t rows;
    uint32_t columns;
    uint32_t plane_positions;
    uint32_t source_channels;
    uint32_t result_channels;
    uint32_t source_width; /* the channels that a block takes, padded */
    uint32_t result_width;
    uint32_t slices; /* of the channels: the grid's x */
    uint32_t blocks; /* its y */

    uint32_t tile_rows;
    uint32_t tile_columns;
    Divisor column_tiles;
    Divisor row_tiles;
    Divisor ranges;
    uint32_t range_planes;
    uint32_t runs;

    uint32_t row_taps;       /* 1 if flat */
    uint32_t taps;           /* of the filter */
    uint32_t stride;         /* of an input gradient: 1, or 2 with a 2x2x2 or 3x3x3 filter */
    uint32_t columns_before; /* the halo in front */
    uint32_t rows_before;
    Divisor packs;         /* that are fetched for a position */
    Divisor extent;        /* the columns of a stage */
    uint32_t places;       /* its positions */
    uint32_t turn_places;  /* that a warpgroup has a thread for each pack of */
    uint32_t turn_advance; /* the tensor's positions that they span, without a wrap */
    uint32_t half_advance; /* the same for eight positions of a tile */
    uint32_t tensor_packs;
    uint32_t stages;
    uint32_t pack_pitch;
    uint32_t stage_packs;
    uint32_t filter_packs;
    uint32_t worker_packs;
    uint32_t shared_bytes;
};

struct Conv3dRun {
    uint32_t sample;
    int first_plane;
    int end_plane;
    int row;
    int column;
    bool opens_sample;

    DEVICE_INLINE Conv3dRun(const Conv3dPlan &plan, uint32_t number) {
        column = (int)(plan.column_tiles.split(number) * plan.tile_columns);
        row = (int)(plan.row_tiles.split(number) * plan.tile_rows);
        first_plane = (int)(plan.ranges.split(number) * plan.range_planes);
        end_plane = min(first_plane + (int)plan.range_planes, (int)plan.planes);
        sample = number;
        opens_sample = column + row + first_plane == 0;
    }

    /* Of a place relative to the tile. */
    DEVICE_INLINE bool holds(const Conv3dPlan &plan, int down, int across) const {
        return (uint32_t)(row + down) < plan.rows && (uint32_t)(column + across) < plan.columns;
    }

    /* Among all the tensor's positions. */
    DEVICE_INLINE uint32_t locate(const Conv3dPlan &plan, int plane, int down, int across) const {
        return ((sample * plan.planes + plane) * plan.rows + row) * plan.columns + column +
               (down * plan.columns + across);
    }
};

/* One position of a narrow source, in registers on its way to shared memory. */
struct NarrowPack {
    uint32_t elements[NARROW_CHANNELS];

    DEVICE_INLINE void load(const uint16_t *start, uint32_t count) {
#pragma unroll
        for (uint32_t i = 0; i < NARROW_CHANNELS; i++) {
            elements[i] = i < count ? start[i] : 0;
        }
    }

    /* Also sends for the position two planes on, if there is one. */
    DEVICE_INLINE void load(const Conv3dPlan &plan, const uint16_t *tensor, int plane,
                            uint32_t position, bool is_present) {
        const uint16_t *start = tensor + position * plan.source_channels;
        load(start, is_present ? plan.source_channels : 0);
        if (is_present && plane + 2 < (int)plan.planes) {
            prefetch(start + 2 * plan.plane_positions * plan.source_channels);
        }
    }

    DEVICE_INLINE uint4 pad() const {
        return make_uint4(elements[0] | elements[1] << 16, elements[2] | elements[3] << 16, 0, 0);
    }
};

cudaError_t conv3d_fused_launch(const LaunchContext *context, const Task *task,
                                const Conv3dPlan &plan);
cudaError_t conv3d_weight_gradient_launch(const LaunchContext *context, const Task *task,
                                          const Conv3dPlan &plan);

#endif
