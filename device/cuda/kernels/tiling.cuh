/* A pass over a tensor in which each thread stays with the same channels, so that it can keep
 * their coefficients or sums in registers.
 *
 * blockIdx.x picks a tile of channels. A row is one pack from each of the tile's `lanes`, and the
 * blocks along y take rows in turn, so the whole grid sweeps memory in one direction. In a long
 * pass without sums each takes one run of rows and ends, which streams faster than blocks that
 * stay. Channels-last, a pack holds neighbouring channels. Channels-first, it holds neighbouring
 * positions and a tile is one channel. Where samples have their own coefficients or sums,
 * blockIdx.z picks the sample. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_TILING_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_TILING_CUH

#include "device/cuda/kernels/numbers.cuh"

/* Summing passes go backwards and the others forwards. So each starts where the one before it
 * ended, which is the part that L2 still holds. */
enum TilingKind { TILING_MAPPING, TILING_SUMMING };

constexpr int TILING_ROWS_IN_FLIGHT = 4;

struct Tiling {
    int width;
    uint32_t channels;
    uint32_t tile_channels; /* at most BLOCK_THREADS; a power of two, or whole wide packs */
    uint32_t tiles;
    uint32_t blocks_per_tile;
    Divisor lanes;            /* the threads in a row */
    uint32_t block_rows;      /* the threads that are left over idle */
    uint32_t summing_threads; /* the largest multiple of tile_channels in a block */
    uint32_t channel_step;    /* from one element of a pack to the next: 1 or 0 */
    uint32_t rows;
    uint32_t run_rows; /* of a block that takes one run; or 0 */
    uint32_t row_stride;
    uint32_t channel_stride;
    Divisor sample_rows;
    uint32_t sample_gap; /* the other channels' elements, between two samples' rows */
    uint32_t samples;    /* along z, each with `rows` rows */
    uint32_t sample_elements;
    bool backwards;

    dim3 grid() const {
        return dim3(tiles, blocks_per_tile, samples);
    }

    /* Within the tile: the channel of element `i` of this thread's packs. */
    DEVICE_INLINE uint32_t tile_channel(int i) const {
        uint32_t row = threadIdx.x;
        return (lanes.split(row) * width + i) * channel_step;
    }

    /* Of this thread's packs. Past `channels` in the idle lanes of the last tile. */
    DEVICE_INLINE uint32_t first_channel() const {
        return blockIdx.x * tile_channels + tile_channel(0);
    }

    /* The block's first threads each do the per-channel work for one channel of the tile. */
    DEVICE_INLINE uint32_t owned_channel() const {
        return blockIdx.x * tile_channels + threadIdx.x;
    }

    DEVICE_INLINE bool owns_channel() const {
        return threadIdx.x < tile_channels && owned_channel() < channels;
    }

    DEVICE_INLINE uint32_t index(uint32_t row, uint32_t channel) const {
        row = backwards ? rows - 1 - row : row;
        return row * row_stride + sample_rows.quotient(row) * sample_gap +
               (channel * channel_stride + blockIdx.z * sample_elements);
    }
};

/* `resident_blocks` is how many of the kernel's blocks fit on a multiprocessor. Every block of the
 * tiling has at least one row. */
Tiling tiling_plan(const LaunchContext *context, const Tensor *tensor, TilingKind kind,
                   int resident_blocks, bool by_sample = false);

/* Calls `load(item, index)` and later `use(item, index)` for each of this thread's packs. Every
 * thread calls `prepare()` once, while its first loads are under way. */
template <typename P, typename Item, typename Load, typename Prepare, typename Use>
DEVICE_INLINE void tiling_run(const Tiling &tiling, Load load, Prepare prepare, Use use) {
    constexpr int DEPTH = P::BYTES > 16 ? TILING_ROWS_IN_FLIGHT / 2 : TILING_ROWS_IN_FLIGHT;
    uint32_t channel = tiling.first_channel();
    bool takes_run = tiling.run_rows > 0;
    uint32_t stride = (takes_run ? 1 : tiling.blocks_per_tile) * tiling.block_rows;
    uint32_t first = blockIdx.y * (takes_run ? tiling.run_rows : tiling.block_rows);
    uint32_t end = takes_run ? min(first + tiling.run_rows, tiling.rows) : tiling.rows;
    uint32_t own = tiling.lanes.quotient(threadIdx.x);
    uint32_t row = channel < tiling.channels && own < tiling.block_rows ? first + own : end;
    Item items[DEPTH] = {};
    auto visit = [&](auto action) {
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            if (row + i * stride < end) {
                action(items[i], tiling.index(row + i * stride, channel));
            }
        }
    };

    visit(load);
    prepare();
    while (row < end) {
        visit(use);
        row += DEPTH * stride;
        visit(load);
    }
}

/* Has each channel's owner compute `make(channel)`, and hands the results to the threads whose
 * packs hold that channel. The whole block calls it. */
template <typename Value, int WIDTH, typename Make>
DEVICE_INLINE void tiling_share(const Tiling &tiling, Value (&values)[WIDTH], Make make) {
    /* One spare entry after each pack's channels spreads the lanes over the banks. */
    __shared__ Value shared[BLOCK_THREADS + BLOCK_THREADS / WIDE];
    if (tiling.owns_channel()) {
        shared[threadIdx.x + threadIdx.x / WIDE] = make(tiling.owned_channel());
    }
    __syncthreads();
    if (tiling.first_channel() < tiling.channels) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            uint32_t channel = tiling.tile_channel(i);
            values[i] = shared[channel + channel / WIDE];
        }
    }
}

/* Sums each of COUNT quantities over the block, per channel and in a fixed order. The totals are
 * valid in the channels' owners. The whole block calls it, once. */
template <int COUNT, int WIDTH>
DEVICE_INLINE void tiling_sum(const Tiling &tiling, const float (&parts)[COUNT][WIDTH],
                              float (&totals)[COUNT]) {
    /* Entry i belongs to channel i % tile_channels. */
    __shared__ __align__(16) float shared[COUNT][BLOCK_THREADS * WIDTH];
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
        Pack<NUMBER_FP32, WIDTH>::narrow(parts[k]).store(shared[k], threadIdx.x * WIDTH);
    }
    __syncthreads();
    uint32_t threads = tiling.summing_threads; /* more than half of them */
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
        float sum = 0.0F;
#pragma unroll
        for (int i = 0; i < 2 * WIDTH; i++) {
            uint32_t entry = threadIdx.x + i * threads;
            sum += threadIdx.x < threads && entry < BLOCK_THREADS * WIDTH ? shared[k][entry] : 0.0F;
        }
        for (uint32_t gap = WARP_THREADS / 2; gap >= tiling.tile_channels; gap /= 2) {
            sum += __shfl_xor_sync(ALL_LANES, sum, gap);
        }
        if (threadIdx.x < threads) {
            shared[k][threadIdx.x] = sum;
        }
        totals[k] = 0.0F;
    }
    __syncthreads();
    if (tiling.owns_channel()) {
        bool was_shuffled = tiling.tile_channels <= WARP_THREADS / 2;
        uint32_t step = was_shuffled ? WARP_THREADS : tiling.tile_channels;
#pragma unroll
        for (uint32_t i = 0; i < BLOCK_THREADS / (3 * WIDE); i++) { /* the shortest step */
#pragma unroll
            for (int k = 0; k < COUNT; k++) {
                totals[k] += i * step < threads ? shared[k][threadIdx.x + i * step] : 0.0F;
            }
        }
    }
}

#endif
