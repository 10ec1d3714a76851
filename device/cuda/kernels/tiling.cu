/* Chooses the tiles and the grid of a tiling. */
#include "device/cuda/kernels/tiling.cuh"

#include <algorithm>

namespace {

/* Above this a tensor comes from DRAM, which wants long runs. Below it, narrow tiles mean less
 * per-channel work in each block and fewer blocks adding to each sum. */
constexpr size_t CACHED_BYTES = 8 << 20;
constexpr uint32_t CACHED_LANES = 8;
constexpr uint32_t CACHED_SUMMING_LANES = 4; /* atomics on one address take turns */

constexpr uint32_t LEAST_WAVES = 2; /* of blocks that take one run */
constexpr uint32_t MOST_GRID_ROWS = 65535;

/* Equal tiles of whole 32-byte sectors, so that few threads idle at any channel count. */
uint32_t divide_packs(uint32_t packs, uint32_t most_lanes) {
    return packs <= most_lanes ? packs : 2 * divide_up(packs, 2 * divide_up(packs, most_lanes));
}

/* A last tile that is mostly empty would idle its share of the grid. */
uint32_t divide_elements(uint32_t channels) {
    uint32_t lanes = power_of_two_reaching(channels, WARP_THREADS);
    while (lanes > CACHED_LANES && divide_up(channels, lanes) * lanes - channels > channels / 4) {
        lanes /= 2;
    }
    return lanes;
}

void tile_channels_last(const Tensor *tensor, TilingKind kind, Tiling *tiling) {
    tiling->width = tiling->channels % WIDE == 0 ? WIDE : 1;
    uint32_t packs = tiling->channels / tiling->width;
    bool narrow = tiling->width == WIDE && tensor_bytes(tensor) <= CACHED_BYTES;
    uint32_t narrow_lanes = kind == TILING_SUMMING ? CACHED_SUMMING_LANES : CACHED_LANES;
    uint32_t lanes = tiling->width == WIDE
                         ? divide_packs(packs, narrow ? narrow_lanes : WARP_THREADS)
                         : divide_elements(packs);
    tiling->lanes = divisor_make(lanes);
    tiling->tile_channels = lanes * tiling->width;
    tiling->channel_step = 1;
    tiling->rows = (uint32_t)(tensor->shape.batch * shape_positions(&tensor->shape));
    tiling->row_stride = tiling->channels;
    tiling->channel_stride = 1;
    tiling->sample_rows = divisor_make(1);
}

void tile_channels_first(const Tensor *tensor, Tiling *tiling) {
    uint32_t positions = (uint32_t)shape_positions(&tensor->shape);
    tiling->width = positions % WIDE == 0 ? WIDE : 1;
    tiling->lanes = divisor_make(1);
    tiling->tile_channels = 1;
    tiling->rows = (uint32_t)tensor->shape.batch * (positions / tiling->width);
    tiling->row_stride = tiling->width;
    tiling->channel_stride = positions;
    tiling->sample_rows = divisor_make(positions / tiling->width);
    tiling->sample_gap = (tiling->channels - 1) * positions;
}

} // namespace

Tiling tiling_plan(const LaunchContext *context, const Tensor *tensor, TilingKind kind,
                   int resident_blocks, bool by_sample) {
    Tiling tiling = {};
    tiling.channels = (uint32_t)tensor->shape.channels;
    tiling.backwards = kind == TILING_SUMMING;
    /* With one channel or one position the two layouts are the same bytes. */
    bool by_position = tensor->layout == LAYOUT_CHANNELS_FIRST || tiling.channels == 1;
    if (by_position && shape_positions(&tensor->shape) > 1) {
        tile_channels_first(tensor, &tiling);
    } else {
        tile_channels_last(tensor, kind, &tiling);
    }
    tiling.block_rows = BLOCK_THREADS / tiling.lanes.value;
    tiling.summing_threads = BLOCK_THREADS / tiling.tile_channels * tiling.tile_channels;
    tiling.tiles = divide_up(tiling.channels, tiling.tile_channels);
    tiling.samples = by_sample ? (uint32_t)tensor->shape.batch : 1;
    tiling.sample_elements = (uint32_t)shape_elements(&tensor->shape) / tiling.samples;
    tiling.rows /= tiling.samples;

    /* A small tensor is spread over all multiprocessors; a large one with sums fills them once. */
    uint32_t multiprocessors = (uint32_t)context->multiprocessors;
    uint32_t passes = divide_up(tiling.rows, tiling.block_rows);
    uint32_t spread = std::min(passes, multiprocessors / tiling.tiles / tiling.samples);
    uint32_t wanted = std::max(spread, divide_up(passes, TILING_ROWS_IN_FLIGHT));
    uint32_t resident = multiprocessors * resident_blocks / tiling.tiles / tiling.samples;
    tiling.blocks_per_tile = std::max(1U, std::min(wanted, resident));
    uint32_t run_passes =
        std::max<uint32_t>(TILING_ROWS_IN_FLIGHT, divide_up(passes, MOST_GRID_ROWS));
    if (kind == TILING_MAPPING && passes / run_passes >= LEAST_WAVES * tiling.blocks_per_tile) {
        tiling.run_rows = run_passes * tiling.block_rows;
        tiling.blocks_per_tile = divide_up(passes, run_passes);
    }
    return tiling;
}
