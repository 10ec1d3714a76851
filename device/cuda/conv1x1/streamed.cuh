/* The main loop for filters too large for a block's registers, which hold a tall tile's sums
 * instead. Each chunk comes with its part of the filter, from the cache. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_STREAMED_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_STREAMED_CUH

#include "device/cuda/conv1x1/chunks.cuh"

template <typename Direction>
struct StreamedMainloop : ChunkSteps<Direction, STREAMED_SLICE_CHANNELS> {
    using Steps = ChunkSteps<Direction, STREAMED_SLICE_CHANNELS>;
    using Steps::CHUNK, Steps::SUBTILES, Steps::ends;
    using typename Steps::Arguments, typename Steps::Cursor;
    using Gemm = TileGemm<Direction::TYPE, Steps::SUBTILE_ROWS, CHUNK, STREAMED_SLICE_CHANNELS,
                          Direction::TRANSPOSED>;
    using Filter = typename Gemm::Filter;
    static_assert(Gemm::BATCH == Gemm::DOWN, "a subtile is one batch");

    typename Gemm::Sums sums[SUBTILES][Gemm::DOWN] = {};

    DEVICE_INLINE TileSpan filter_span(uint32_t chunk) const {
        if constexpr (Direction::TRANSPOSED) {
            uint32_t pitch = gridDim.x * Filter::COLUMNS;
            return {chunk * CHUNK * pitch + blockIdx.x * Filter::COLUMNS, pitch, CHUNK};
        } else {
            uint32_t pitch = ends.job.source_channels / WIDE;
            return {blockIdx.x * STREAMED_SLICE_CHANNELS * pitch + chunk * Filter::COLUMNS, pitch,
                    STREAMED_SLICE_CHANNELS};
        }
    }

    DEVICE_INLINE void fetch(const Arguments &job, Cursor &cursor) const {
        Steps::fetch(cursor, [&] {
            Filter::fetch(shared_packs() + cursor.stage_start + job.ring.filter, job.filter,
                          filter_span(cursor.step));
        });
    }

    DEVICE_INLINE void open(const Arguments &) {
        kernel_begin();
        Steps::prepare_ends();
    }

    DEVICE_INLINE void add_chunk(const Arguments &job, const Cursor &cursor) {
        uint4 *stage = shared_packs() + cursor.stage_start;
        if (job.has_prologue) {
            Steps::run_prologue(cursor);
            __syncthreads();
        }
        Gemm gemm = {};
        gemm.take_filter(stage + job.ring.filter);
#pragma unroll
        for (int subtile = 0; subtile < SUBTILES; subtile++) {
            gemm.multiply_batch(sums[subtile], stage + job.ring.source.values,
                                subtile * Gemm::DOWN);
        }
    }

    /* Registers cannot be indexed, so the subtile to finish is always the first. Element by
     * element, because nvcc 13.0 moves only half of each subtile with memcpy(). */
    DEVICE_INLINE void move_subtiles_up() {
        constexpr int SQUARE_SUMS = Gemm::ACROSS * 8;
#pragma unroll
        for (int k = 0; k < SUBTILES * Gemm::DOWN * SQUARE_SUMS; k++) {
            int subtile = k / SQUARE_SUMS / Gemm::DOWN;
            int down = k / SQUARE_SUMS % Gemm::DOWN;
            int i = k % SQUARE_SUMS;
            float next = sums[(subtile + 1) % SUBTILES][down][i / 8][i / 4 % 2][i % 4];
            sums[subtile][down][i / 8][i / 4 % 2][i % 4] = subtile + 1 < SUBTILES ? next : 0.0F;
        }
    }

    DEVICE_INLINE void finish_subtile(const Arguments &job, const Cursor &cursor) {
        uint4 *stage = shared_packs() + cursor.stage_start;
        uint4 *result = stage + job.ring.result.values;
#pragma unroll
        for (int down = 0; down < Gemm::DOWN; down++) {
            if (job.result.values != nullptr) {
                Gemm::add_stored(sums[0][down], result, down);
            }
            Gemm::store_sums(sums[0][down], result, down);
        }
        move_subtiles_up();
        __syncthreads();
        ends.run_epilogue(result, stage, Steps::subtile_span(cursor));
    }

    DEVICE_INLINE void run(const Arguments &job) {
        Cursor ahead = {blockIdx.y, 0, 0};
#pragma unroll 1
        for (uint32_t i = 0; i + 1 < job.ring.stages; i++) {
            fetch(job, ahead);
        }
        for (Cursor cursor = {blockIdx.y, 0, 0}; cursor.tile < ends.tile_count();
             Steps::advance(cursor)) {
            await_stages(job.ring.stages - 2);
            __syncthreads();
            fetch(job, ahead);
            if (cursor.step < Steps::chunk_count()) {
                add_chunk(job, cursor);
            } else {
                finish_subtile(job, cursor);
            }
        }
    }
};

#endif
