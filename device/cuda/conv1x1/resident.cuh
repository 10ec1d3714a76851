/* The main loop for filters that stay in a block's registers. One step takes a whole tile through
 * the prologue, the GEMM and the epilogue. An input gradient may also sum the weight gradient. The
 * normalized source is then neither stored nor read again. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_RESIDENT_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_RESIDENT_CUH

#include "device/cuda/conv1x1/persistent.cuh"

template <typename Direction, int ROWS, int SOURCE, int RESULT, bool SUMS_WEIGHTS = false>
struct ResidentMainloop {
    using Gemm = TileGemm<Direction::TYPE, ROWS, SOURCE, RESULT, Direction::TRANSPOSED>;
    using Source = typename Gemm::Source;
    using Result = typename Gemm::Result;
    using Filter = typename Gemm::Filter;
    using Ends = FusedEnds<Direction, ROWS, Source, Result>;
    using Coefficients = typename Direction::Coefficients;
    using Arguments = GemmArguments<typename Direction::Operands>;

    Ends ends;
    Gemm gemm = {};

    DEVICE_INLINE TileSpan source_span(uint32_t row) const {
        return {row * Source::COLUMNS, Source::COLUMNS, ends.job.rows - row};
    }

    /* Brings the filter and the coefficients into registers. */
    DEVICE_INLINE void open(const Arguments &job) {
        uint4 *filter = shared_packs();
        auto *table = reinterpret_cast<Coefficients *>(filter + Filter::PACKS);
        TileSpan span = {blockIdx.x * Filter::PACKS, Filter::COLUMNS, RESULT};
        if constexpr (Direction::TRANSPOSED) {
            span = {blockIdx.x * Filter::COLUMNS, gridDim.x * Filter::COLUMNS, SOURCE};
        }
        if (!job.filter_is_settled) {
            kernel_await_predecessor();
        }
        Filter::fetch(filter, job.filter, span);
        async_close_group();
        kernel_begin();
        for (uint32_t i = threadIdx.x; job.has_prologue && i < SOURCE; i += BLOCK_THREADS) {
            table[i] = Direction::coefficients(job.operands, i, blockIdx.x + blockIdx.y == 0);
        }
        ends.begin_sums();
        async_await_groups<0>();
        __syncthreads();
        gemm.take_filter(filter);
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            ends.coefficients[i] =
                job.has_prologue ? table[Source::own_column() * WIDE + i] : Coefficients{};
        }
        __syncthreads();
    }

    /* Closes a group even past the last tile, so that counting groups counts tiles. */
    DEVICE_INLINE void fetch(uint32_t tile, uint4 *stage) const {
        const Arguments &job = ends.job;
        if (tile < ends.tile_count()) {
            uint32_t row = ends.first_row(tile);
            Ends::template fetch_side<Source>(stage, job.ring.source, job.source, source_span(row));
            Ends::template fetch_side<Result>(stage, job.ring.result, ends.result_side(),
                                              ends.result_span(row));
            if constexpr (SUMS_WEIGHTS) {
                Result::fetch(stage + job.ring.input, job.input, ends.result_span(row));
            }
        }
        async_close_group();
    }

    DEVICE_INLINE void run(const Arguments &job) {
        const Conv1x1Ring &ring = job.ring;
        bool accumulate = job.result.values != nullptr;
        uint4 *shared = shared_packs();
        uint32_t last = (ring.stages - 1) * ring.stage_packs;
#pragma unroll 1
        for (uint32_t i = 0; i + 1 < ring.stages; i++) {
            fetch(blockIdx.y + i * gridDim.y, shared + i * ring.stage_packs);
        }
        await_stages(ring.stages - 2);
        __syncthreads();
        WeightGemm<Direction::TYPE, ROWS, SOURCE, RESULT> weights = {};
        uint32_t current = 0;
        uint32_t previous = last;
        uint32_t publisher = 0; /* the slices take turns, which keeps them abreast in the cache */
        for (uint32_t tile = blockIdx.y; tile < ends.tile_count(); tile += gridDim.y) {
            uint4 *stage = shared + current;
            uint4 *result = shared + (accumulate ? current : 0) + ring.result.values;
            TileSpan span = source_span(ends.first_row(tile));
            if (job.has_prologue) {
                ends.run_prologue(stage, span, publisher == blockIdx.x);
            }
            if (SUMS_WEIGHTS && span.rows < ROWS) {
                Source::clear_absent_rows(stage + ring.source.values, span);
                Result::clear_absent_rows(stage + ring.input, span);
            }
            __syncthreads();
            fetch(tile + (ring.stages - 1) * gridDim.y, shared + previous);
            gemm.multiply(stage + ring.source.values, result, accumulate);
            if constexpr (SUMS_WEIGHTS) {
                weights.add(stage + ring.source.values, stage + ring.input);
            }
            await_stages(ring.stages - 2);
            __syncthreads();
            ends.run_epilogue(result, stage, ends.result_span(ends.first_row(tile)));
            previous = current;
            current = current == last ? 0 : current + ring.stage_packs;
            publisher = (publisher + 1) & (gridDim.x - 1);
        }
        if constexpr (SUMS_WEIGHTS) {
            weights.store(job.weight_gradient.row(blockIdx.y) + blockIdx.x * RESULT,
                          gridDim.x * RESULT);
        }
    }
};

template <typename Direction, int INDEX = 0>
cudaError_t resident_launch(const LaunchContext *context, const Conv1x1Plan &plan,
                            const GemmArguments<typename Direction::Operands> &job) {
    if constexpr (INDEX + 1 < CONV1X1_FORM_COUNT) {
        if (plan.form != INDEX) {
            return resident_launch<Direction, INDEX + 1>(context, plan, job);
        }
    }
    constexpr Conv1x1Form FORM = CONV1X1_FORMS[INDEX];
    constexpr int ROWS = Direction::TRANSPOSED ? FORM.backward_rows : FORM.forward_rows;
    using Operands = typename Direction::Operands;
    constexpr int SOURCE = FORM.source_channels;
    constexpr int RESULT = FORM.slice_channels;
    constexpr bool CAN_SUM = Direction::TRANSPOSED && FORM.can_sum_weights();
    auto kernel =
        plan.sums_weights
            ? conv1x1_persistent<ResidentMainloop<Direction, ROWS, SOURCE, RESULT, CAN_SUM>,
                                 Operands>
            : conv1x1_persistent<ResidentMainloop<Direction, ROWS, SOURCE, RESULT>, Operands>;
    return persistent_launch(context, kernel, plan, job);
}

#endif
