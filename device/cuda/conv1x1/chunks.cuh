/* The steps of the main loops that keep a tall tile's sums in registers. A tile's first steps each
 * add one chunk of source channels. Its last steps each take one subtile of its rows through the
 * epilogue. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_CHUNKS_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_CHUNKS_CUH

#include "device/cuda/conv1x1/persistent.cuh"

template <typename Direction, int SLICE> struct ChunkSteps {
    static constexpr int CHUNK = STREAMED_CHUNK_CHANNELS;
    static constexpr int SUBTILE_ROWS = STREAMED_ROWS * CHUNK / SLICE;
    static constexpr int SUBTILES = STREAMED_ROWS / SUBTILE_ROWS;
    using Source = Tile<STREAMED_ROWS, CHUNK>;
    using Result = Tile<SUBTILE_ROWS, SLICE>;
    using Ends = FusedEnds<Direction, STREAMED_ROWS, Source, Result>;
    using Coefficients = typename Direction::Coefficients;
    using Arguments = GemmArguments<typename Direction::Operands>;

    struct Cursor {
        uint32_t tile;
        uint32_t step; /* chunks, then subtiles */
        uint32_t stage_start;
    };

    Ends ends;

    DEVICE_INLINE uint32_t chunk_count() const {
        return ends.job.source_channels / CHUNK;
    }

    DEVICE_INLINE uint32_t ring_packs() const {
        return ends.job.ring.stages * ends.job.ring.stage_packs;
    }

    /* In a chunk, the channels that a warp reads together are neighbours. */
    DEVICE_INLINE Coefficients &coefficients_of(uint32_t chunk, uint32_t column, uint32_t i) const {
        auto *table = reinterpret_cast<Coefficients *>(shared_packs() + ends.job.ring.coefficients);
        return table[chunk * CHUNK + i * Source::COLUMNS + column];
    }

    DEVICE_INLINE void advance(Cursor &cursor) const {
        if (++cursor.step == chunk_count() + SUBTILES) {
            cursor.step = 0;
            cursor.tile += gridDim.y;
        }
        cursor.stage_start += ends.job.ring.stage_packs;
        cursor.stage_start = cursor.stage_start == ring_packs() ? 0 : cursor.stage_start;
    }

    DEVICE_INLINE TileSpan chunk_span(const Cursor &cursor) const {
        uint32_t row = ends.first_row(cursor.tile);
        uint32_t pitch = ends.job.source_channels / WIDE;
        return {row * pitch + cursor.step * Source::COLUMNS, pitch, ends.job.rows - row};
    }

    DEVICE_INLINE TileSpan subtile_span(const Cursor &cursor) const {
        uint32_t row = ends.first_row(cursor.tile) + (cursor.step - chunk_count()) * SUBTILE_ROWS;
        return ends.result_span(min(row, ends.job.rows));
    }

    /* Closes a group even past the last tile, so that counting groups counts steps. */
    template <typename FetchFilter>
    DEVICE_INLINE void fetch(Cursor &cursor, FetchFilter fetch_filter) const {
        const Arguments &job = ends.job;
        uint4 *stage = shared_packs() + cursor.stage_start;
        bool exists = cursor.tile < ends.tile_count();
        if (exists && cursor.step < chunk_count()) {
            Ends::template fetch_side<Source>(stage, job.ring.source, job.source,
                                              chunk_span(cursor));
            fetch_filter();
        } else if (exists) {
            Ends::template fetch_side<Result>(stage, job.ring.result, ends.result_side(),
                                              subtile_span(cursor));
        }
        async_close_group();
        advance(cursor);
    }

    /* A barrier must follow. */
    DEVICE_INLINE void prepare_ends() {
        const Arguments &job = ends.job;
        for (uint32_t i = threadIdx.x; job.has_prologue && i < job.source_channels;
             i += BLOCK_THREADS) {
            coefficients_of(i / CHUNK, i % CHUNK / WIDE, i % WIDE) =
                Direction::coefficients(job.operands, i, blockIdx.x + blockIdx.y == 0);
        }
        ends.begin_sums();
    }

    /* Each thread rewrites the packs that it fetched itself, but reads others' mask words. */
    DEVICE_INLINE void run_prologue(const Cursor &cursor) {
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            ends.coefficients[i] = coefficients_of(cursor.step, Source::own_column(), i);
        }
        uint32_t step = cursor.step;
        ends.run_prologue(shared_packs() + cursor.stage_start, chunk_span(cursor),
                          ends.job.slices.split(step) == blockIdx.x);
    }
};

#endif
