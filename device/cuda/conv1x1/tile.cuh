/* Rows of 16-bit channels in shared memory, and their GEMMs with a filter or its gradient held in
 * registers. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_TILE_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_TILE_CUH

#include <type_traits>

#include "device/cuda/kernels/instructions.cuh"
#include "device/cuda/kernels/numbers.cuh"

/* The rows of a tensor that a tile covers, counted in packs. */
struct TileSpan {
    uint32_t start;
    uint32_t pitch;
    uint32_t rows; /* that exist from `start` on; a tile's other rows hold garbage */
};

/* Each thread owns one column of packs, in every ROW_STEP-th row. So a warp moves whole lines of
 * global memory, and a thread meets the same eight channels in every tile. */
template <int ROWS, int CHANNELS> struct Tile {
    static constexpr uint32_t COLUMNS = CHANNELS / WIDE;
    static constexpr uint32_t PACKS = ROWS * COLUMNS;
    static constexpr uint32_t ROW_STEP = BLOCK_THREADS / COLUMNS;
    static constexpr int TURNS = ROWS / ROW_STEP;
    static_assert(COLUMNS % 8 == 0 && TURNS * ROW_STEP == ROWS, "threads share a tile evenly");

    /* The pack at `row + down` and `column + right`. Columns are exchanged so that one column of
     * eight rows lies in different banks. `down` and `right` are constants, which mostly fold into
     * the instruction: `column` shares no bit with `right`, nor `row` its lowest three with `down`.
     */
    template <typename Number>
    static DEVICE_INLINE Number *at(Number *tile, uint32_t row, uint32_t column, uint32_t down,
                                    uint32_t right) {
        using Byte = std::conditional_t<std::is_const_v<Number>, const char, char>;
        constexpr uint32_t PACK_BYTES = sizeof(uint4);
        uint32_t varying = (row * COLUMNS + (column ^ (row % 8))) * PACK_BYTES;
        uint32_t exchange = (down ^ right) % 8 * PACK_BYTES;
        uint32_t constant = (down * COLUMNS + right / 8 * 8) * PACK_BYTES;
        return reinterpret_cast<Number *>(reinterpret_cast<Byte *>(tile) + (varying ^ exchange) +
                                          constant);
    }

    static DEVICE_INLINE uint32_t own_column() {
        return threadIdx.x % COLUMNS;
    }

    static DEVICE_INLINE uint32_t own_row(int turn) {
        return threadIdx.x / COLUMNS + turn * ROW_STEP;
    }

    template <typename Number> static DEVICE_INLINE Number *own_pack(Number *tile, int turn) {
        return at(tile, own_row(0), own_column(), turn * ROW_STEP, 0);
    }

    static DEVICE_INLINE bool own_row_exists(const TileSpan &span, int turn) {
        return (int)(span.rows - own_row(0)) > turn * (int)ROW_STEP;
    }

    /* In the tensor; also that of the pack's byte in a mask. */
    static DEVICE_INLINE size_t own_index(const TileSpan &span, int turn) {
        return (span.start + own_row(0) * span.pitch + own_column()) +
               (size_t)span.pitch * (turn * ROW_STEP);
    }

    /* Starts the copies, unless the tensor is absent. */
    static DEVICE_INLINE void fetch(uint4 *tile, const uint4 *tensor, const TileSpan &span) {
        if (tensor == nullptr) {
            return;
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (own_row_exists(span, turn)) {
                async_copy_pack(own_pack(tile, turn), tensor + own_index(span, turn));
            }
        }
    }

    static DEVICE_INLINE void clear_absent_rows(uint4 *tile, const TileSpan &span) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (!own_row_exists(span, turn)) {
                *own_pack(tile, turn) = {};
            }
        }
    }

    static DEVICE_INLINE void fetch_mask(uint4 *tile, const uint32_t *mask, const TileSpan &span) {
        constexpr uint32_t ROW_WORDS = COLUMNS / 4;
        static_assert(ROWS * ROW_WORDS <= BLOCK_THREADS, "one word a thread");
        uint32_t row = threadIdx.x / ROW_WORDS;
        if (mask != nullptr && row < ROWS && row < span.rows) {
            async_copy_word(reinterpret_cast<uint32_t *>(tile) + threadIdx.x,
                            mask + (span.start + row * span.pitch) / 4 + threadIdx.x % ROW_WORDS);
        }
    }

    static DEVICE_INLINE uint32_t own_mask_bits(const uint4 *tile, int turn) {
        return reinterpret_cast<const uint8_t *>(tile)[turn * BLOCK_THREADS + threadIdx.x];
    }
};

/* One warp's share of a tile's GEMM. Warps divide the result's channels first and its rows
 * second, so that each needs as little of the filter as can be. With TRANSPOSED the filter is
 * stored as a row for each source channel. */
template <NumberType TYPE, int ROWS, int SOURCE, int RESULT, bool TRANSPOSED> struct TileGemm {
    static constexpr int SIDE = 16; /* of the squares that everything is counted in */
    static constexpr int WARPS = BLOCK_THREADS / WARP_THREADS;
    static constexpr int WARPS_ACROSS = RESULT / SIDE < WARPS ? RESULT / SIDE : WARPS;
    static constexpr int ACROSS = RESULT / SIDE / WARPS_ACROSS;
    static constexpr int DOWN = ROWS / SIDE / (WARPS / WARPS_ACROSS);
    /* Squares of rows in hand at once: enough for independent sums, and no more registers. */
    static constexpr int BATCH = DOWN > 1 && ACROSS < 4 ? 2 : 1;
    static constexpr int STEPS = SOURCE / SIDE;
    using Source = Tile<ROWS, SOURCE>;
    using Result = Tile<ROWS, RESULT>;
    using Filter = Tile<TRANSPOSED ? SOURCE : RESULT, TRANSPOSED ? RESULT : SOURCE>;
    using Sums = float[ACROSS][2][4];

    uint32_t filter[STEPS][ACROSS][4];

    static DEVICE_INLINE uint32_t lane() {
        return threadIdx.x % WARP_THREADS;
    }

    static DEVICE_INLINE uint32_t first_row() {
        return threadIdx.x / WARP_THREADS / WARPS_ACROSS * DOWN * SIDE;
    }

    static DEVICE_INLINE uint32_t first_column() {
        return threadIdx.x / WARP_THREADS % WARPS_ACROSS * ACROSS * 2;
    }

    DEVICE_INLINE void take_filter(const uint4 *tile) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
#pragma unroll
            for (int i = 0; i < ACROSS; i++) {
                uint32_t column = first_column() + lane() / SIDE;
                const uint4 *row = TRANSPOSED
                                       ? Filter::at(tile, lane() % SIDE, column, step * SIDE, 2 * i)
                                       : Filter::at(tile, column * WIDE + lane() % 8,
                                                    lane() / 8 % 2, i * SIDE, 2 * step);
                matrices_load<TRANSPOSED>(filter[step][i], row);
            }
        }
    }

    static DEVICE_INLINE void add_stored(Sums &sums, const uint4 *result, int down) {
#pragma unroll
        for (int i = 0; i < ACROSS; i++) {
            uint32_t words[4] = {};
            matrices_load<false>(words,
                                 Result::at(result, first_row() + lane() % SIDE,
                                            first_column() + lane() / SIDE, down * SIDE, 2 * i));
#pragma unroll
            for (int k = 0; k < 4; k++) {
                float2 pair = pair_widen<TYPE>(words[k]);
                sums[i][k / 2][k % 2 * 2] += pair.x;
                sums[i][k / 2][k % 2 * 2 + 1] += pair.y;
            }
        }
        __syncwarp(); /* other lanes overwrite the rows that this one named */
    }

    static DEVICE_INLINE void store_sums(const Sums &sums, uint4 *result, int down) {
#pragma unroll
        for (int i = 0; i < ACROSS; i++) {
#pragma unroll
            for (int k = 0; k < 4; k++) {
                uint4 *pack = Result::at(result, first_row() + lane() / 4, first_column(),
                                         down * SIDE + k % 2 * 8, 2 * i + k / 2);
                reinterpret_cast<uint32_t *>(pack)[lane() % 4] =
                    pair_narrow<TYPE>(sums[i][k / 2][k % 2 * 2], sums[i][k / 2][k % 2 * 2 + 1]);
            }
        }
    }

    DEVICE_INLINE void multiply_batch(Sums (&sums)[BATCH], const uint4 *source, int down) const {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
#pragma unroll
            for (int k = 0; k < BATCH; k++) {
                uint32_t left[4] = {};
                matrices_load<false>(left, Source::at(source, first_row() + lane() % SIDE,
                                                      lane() / SIDE, (down + k) * SIDE, 2 * step));
#pragma unroll
                for (int i = 0; i < ACROSS; i++) {
                    const uint32_t(&right)[4] = filter[step][i];
                    matrices_multiply<TYPE>(sums[k][i][0], left, right[0], right[1]);
                    matrices_multiply<TYPE>(sums[k][i][1], left, right[2], right[3]);
                }
            }
        }
    }

    DEVICE_INLINE void multiply(const uint4 *source, uint4 *result, bool accumulate) const {
#pragma unroll
        for (int down = 0; down < DOWN; down += BATCH) {
            Sums sums[BATCH] = {};
            if (accumulate) {
#pragma unroll
                for (int k = 0; k < BATCH; k++) {
                    add_stored(sums[k], result, down + k);
                }
            }
            multiply_batch(sums, source, down);
#pragma unroll
            for (int k = 0; k < BATCH; k++) {
                store_sums(sums[k], result, down + k);
            }
        }
    }
};

/* One warp's share of the weight gradient: a row for each source channel, summed over the rows of
 * the source's tiles and the layer's input's. So both are read transposed. */
template <NumberType TYPE, int ROWS, int SOURCE, int RESULT> struct WeightGemm {
    static constexpr int SIDE = 16;
    static constexpr int ACROSS = 2; /* squares */
    static constexpr int WARPS_ACROSS = RESULT / SIDE / ACROSS;
    static constexpr int DOWN = SOURCE / SIDE * WARPS_ACROSS / (BLOCK_THREADS / WARP_THREADS);

    float sums[DOWN][2 * ACROSS][4];

    static DEVICE_INLINE uint32_t first_source_pack() {
        return threadIdx.x / WARP_THREADS / WARPS_ACROSS * DOWN * 2;
    }

    static DEVICE_INLINE uint32_t first_input_pack() {
        return threadIdx.x / WARP_THREADS % WARPS_ACROSS * ACROSS * 2;
    }

    DEVICE_INLINE void add(const uint4 *source, const uint4 *input) {
        uint32_t lane = threadIdx.x % WARP_THREADS;
#pragma unroll
        for (int row = 0; row < ROWS; row += SIDE) {
            uint32_t right[ACROSS][4] = {};
#pragma unroll
            for (int i = 0; i < ACROSS; i++) {
                matrices_load<true>(
                    right[i], Tile<ROWS, RESULT>::at(input, lane % SIDE,
                                                     first_input_pack() + lane / SIDE, row, 2 * i));
            }
#pragma unroll
            for (int k = 0; k < DOWN; k++) {
                uint32_t left[4] = {};
                matrices_load<true>(left, Tile<ROWS, SOURCE>::at(source, lane % 8 + lane / SIDE * 8,
                                                                 first_source_pack() + lane / 8 % 2,
                                                                 row, 2 * k));
#pragma unroll
                for (int i = 0; i < 2 * ACROSS; i++) {
                    matrices_multiply<TYPE>(sums[k][i], left, right[i / 2][i % 2 * 2],
                                            right[i / 2][i % 2 * 2 + 1]);
                }
            }
        }
    }

    DEVICE_INLINE void store(float *filter, uint32_t pitch) const {
        uint32_t lane = threadIdx.x % WARP_THREADS;
        filter += (first_source_pack() * WIDE + lane / 4) * pitch + first_input_pack() * WIDE +
                  lane % 4 * 2;
#pragma unroll
        for (int k = 0; k < 2 * DOWN; k++) {
#pragma unroll
            for (int i = 0; i < 2 * ACROSS; i++) {
                const float *pair = &sums[k / 2][i][k % 2 * 2];
                *reinterpret_cast<float2 *>(filter + (k * pitch + i) * WIDE) = {pair[0], pair[1]};
            }
        }
    }
};

#endif
