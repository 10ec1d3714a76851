/* The persistent kernel of the 1x1 convolutions. With few channels their time goes into moving
 * activations, so the aim is never to let memory idle. One block stays on each multiprocessor and
 * takes tiles of rows in turn. Every operand of its next few steps is always on its way into a ring
 * in shared memory (cp.async). The prologue rewrites a tile there, the warps multiply it, and the
 * result passes through shared memory again, so that the epilogue stores whole lines and a thread
 * keeps the same eight channels, whose sums stay in its registers until the block ends. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_PERSISTENT_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_PERSISTENT_CUH

#include "device/cuda/conv1x1/forms.cuh"
#include "device/cuda/conv1x1/tile.cuh"
#include "device/cuda/kernels/directions.cuh"
#include "device/cuda/kernels/sums.cuh"

template <typename Operands> struct GemmArguments : DirectionArguments<Operands> {
    const uint4 *input; /* the layer's; only with a weight gradient */
    FilterSums weight_gradient;
    Conv1x1Ring ring;
    uint32_t rows;
    uint32_t source_channels;
    Divisor slices;
    bool descends;
};

/* Waits for this thread's groups of copies, but for the last `pending`. */
template <int MOST = CONV1X1_MAX_STAGES - 2> DEVICE_INLINE void await_stages(uint32_t pending) {
    if (MOST == 0 || pending == MOST) {
        async_await_groups<MOST>();
    } else if constexpr (MOST > 0) {
        await_stages<MOST - 1>(pending);
    }
}

/* One thread's work on either side of the GEMM, on tiles of the two types. The grid has a column
 * for each slice of the result's channels, and shares out the rows ROWS at a time. */
template <typename Direction, int ROWS, typename Source, typename Result> struct FusedEnds {
    static constexpr uint32_t RESULT = Result::COLUMNS * WIDE;
    using Coefficients = typename Direction::Coefficients;
    using Item = PackOperands<Direction::TYPE>;
    static_assert(sizeof(Coefficients) <= sizeof(uint4), "the plan leaves a pack for each channel");

    const GemmArguments<typename Direction::Operands> &job;
    Coefficients coefficients[WIDE];
    typename Direction::Sums sums;

    DEVICE_INLINE uint32_t tile_count() const {
        return (job.rows + ROWS - 1) / ROWS;
    }

    DEVICE_INLINE uint32_t first_row(uint32_t tile) const {
        return (job.descends ? tile_count() - 1 - tile : tile) * ROWS;
    }

    DEVICE_INLINE TileSpan result_span(uint32_t row) const {
        uint32_t pitch = gridDim.x * Result::COLUMNS;
        return {row * pitch + blockIdx.x * Result::COLUMNS, pitch, job.rows - row};
    }

    DEVICE_INLINE void begin_sums() {
        sums.begin(job.operands, blockIdx.x * RESULT + Result::own_column() * WIDE);
    }

    /* Lets the compiler see that the forward direction has nothing beside its result. */
    DEVICE_INLINE GemmSide result_side() const {
        return Direction::TRANSPOSED ? job.result : GemmSide{job.result.values, nullptr, nullptr};
    }

    template <typename T>
    static DEVICE_INLINE void fetch_side(uint4 *stage, const Conv1x1Places &places,
                                         const GemmSide &side, const TileSpan &span) {
        T::fetch(stage + places.values, side.values, span);
        if constexpr (Direction::TRANSPOSED) {
            T::fetch_mask(stage + places.mask, side.mask, span);
        }
        T::fetch(stage + places.companion, side.companion, span);
    }

    template <typename T>
    static DEVICE_INLINE Item read_item(const uint4 *values, const uint4 *stage,
                                        const Conv1x1Places &places, const GemmSide &side,
                                        int turn) {
        Item item = {{}, {}, UINT8_MAX};
        item.values.load(T::own_pack(values, turn), 0);
        if (side.companion != nullptr) {
            item.companion.load(T::own_pack(stage + places.companion, turn), 0);
        }
        if (Direction::TRANSPOSED && side.mask != nullptr) {
            item.mask_bits = T::own_mask_bits(stage + places.mask, turn);
        }
        return item;
    }

    /* In place. Only with `publishes` do its results also go to global memory. */
    DEVICE_INLINE void run_prologue(uint4 *stage, const TileSpan &span, bool publishes) const {
        uint4 *values = stage + job.ring.source.values;
        Item items[Source::TURNS];
#pragma unroll
        for (int turn = 0; turn < Source::TURNS; turn++) {
            items[turn] = read_item<Source>(values, stage, job.ring.source, job.source, turn);
        }
#pragma unroll
        for (int turn = 0; turn < Source::TURNS; turn++) {
            Direction::transform(job.operands, coefficients, items[turn],
                                 Source::own_index(span, turn),
                                 publishes && Source::own_row_exists(span, turn))
                .store(Source::own_pack(values, turn), 0);
        }
    }

    DEVICE_INLINE void run_epilogue(const uint4 *values, const uint4 *stage, const TileSpan &span) {
        Item items[Result::TURNS];
#pragma unroll
        for (int turn = 0; turn < Result::TURNS; turn++) {
            items[turn] = read_item<Result>(values, stage, job.ring.result, result_side(), turn);
        }
#pragma unroll
        for (int turn = 0; turn < Result::TURNS; turn++) {
            if (Result::own_row_exists(span, turn)) {
                auto result = items[turn].values;
                if (Direction::TRANSPOSED && job.masks_result) {
                    result = result.masked(items[turn].mask_bits);
                }
                result.store(job.output + Result::own_index(span, turn), 0);
                if (job.sums != nullptr) {
                    sums.add(items[turn], turn == 0);
                }
            }
        }
    }

    /* Adds the block's sums to the grid's. */
    DEVICE_INLINE void close() const {
        auto *table = reinterpret_cast<double2 *>(shared_packs());
        uint32_t first_channel = blockIdx.x * RESULT;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            table[threadIdx.x * WIDE + i] =
                sums.total(job.operands, first_channel + Result::own_column() * WIDE, i);
        }
        __syncthreads();
        for (uint32_t channel = threadIdx.x; channel < RESULT; channel += BLOCK_THREADS) {
            double2 total = {0, 0};
            for (uint32_t row = 0; row < Result::ROW_STEP; row++) {
                total.x += table[row * RESULT + channel].x;
                total.y += table[row * RESULT + channel].y;
            }
            atomicAdd(&job.sums[first_channel + channel], total.x);
            atomicAdd(&job.sums[gridDim.x * RESULT + first_channel + channel], total.y);
        }
    }
};

/* A Mainloop has `ends`, open() and run(). */
template <typename Mainloop, typename Operands>
DEVICE_INLINE void persistent_run(const GemmArguments<Operands> &job) {
    Mainloop mainloop = {typename Mainloop::Ends{job, {}, {}}};
    mainloop.open(job);
    mainloop.run(job);
    if (job.sums != nullptr) {
        mainloop.ends.close();
    }
}

template <typename Mainloop, typename Operands>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    conv1x1_persistent(const GemmArguments<Operands> job) {
    if (has_ampere_instructions()) {
        persistent_run<Mainloop>(job);
    }
}

template <typename Operands>
GemmArguments<Operands> arguments_make(const Task &task, const Conv1x1Plan &plan) {
    const Operation *operation = task.operation;
    const Shape *source = &operation->operands[OPERAND_INPUT].shape;
    GemmArguments<Operands> job = {};
    direction_describe(task, &job);
    job.ring = plan.ring;
    job.rows = (uint32_t)(source->batch * shape_positions(source));
    job.source_channels = (uint32_t)source->channels;
    job.slices = divisor_make(plan.slices);
    /* In both directions over bottleneck blocks, a 1x1 convolution that narrows reads what one that
     * widens has just written, so it starts at the end that the cache still holds. Timing either of
     * them alone cannot show that. */
    job.descends = source->channels > operation->operands[OPERAND_OUTPUT].shape.channels;
    return job;
}

template <typename Operands>
cudaError_t persistent_launch(const LaunchContext *context, void (*kernel)(GemmArguments<Operands>),
                              const Conv1x1Plan &plan, const GemmArguments<Operands> &job) {
    return launch_with_shared(context, kernel, dim3(plan.slices, plan.teams), job, BLOCK_THREADS,
                              plan.shared_bytes);
}

#endif
