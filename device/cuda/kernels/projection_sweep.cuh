/* The kernel of both projections. A block stays on its multiprocessor and sweeps over tiles of
 * rows. Every operand of the next few tiles is always on its way into a ring in shared memory, so
 * that memory stays busy while a tile goes through the prologue, the product and the epilogue.
 *
 * A Pass supplies the work on single packs:
 *   Operands, TYPE, TRANSPOSED;
 *   Coefficients, from coefficients(); transform(), the prologue;
 *   Sums, the epilogue: begin(), add() and total(). */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_PROJECTION_SWEEP_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_PROJECTION_SWEEP_CUH

#include <algorithm>

#include "device/cuda/kernels/projection_forms.cuh"
#include "device/cuda/kernels/projection_tile.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool SWEEP_HAS_INSTRUCTIONS = false;
#else
constexpr bool SWEEP_HAS_INSTRUCTIONS = true;
#endif

/* What is read on one side of the product; NULL where absent. */
struct SweepSide {
    const uint4 *values;
    const uint4 *companion;
    const uint32_t *mask;
};

template <typename Operands> struct Sweep {
    SweepSide source;
    SweepSide result; /* `values` only when accumulating */
    const uint4 *filter;
    uint4 *output;
    double *sums; /* NULL: no epilogue */
    ProjectionRing ring;
    uint32_t rows;
    bool has_prologue;
    bool filter_is_settled;
    bool descends;
    Operands operands;
};

/* One pack with what accompanies it. */
template <NumberType TYPE> struct SweepItem {
    Pack<TYPE, WIDE> values;
    Pack<TYPE, WIDE> companion;
    uint32_t mask_bits;

    DEVICE_INLINE float masked(int i) const {
        return (mask_bits & (1U << i)) != 0 ? values[i] : 0.0F;
    }
};

/* Waits for this thread's groups of copies, but for the last `pending`. */
template <int MOST = PROJECTION_MAX_STAGES - 2> DEVICE_INLINE void sweep_await(uint32_t pending) {
    if (MOST == 0 || pending == MOST) {
        async_await_groups<MOST>();
    } else if constexpr (MOST > 0) {
        sweep_await<MOST - 1>(pending);
    }
}

/* One thread's state. The grid has a column for each slice of the result's channels. */
template <typename Pass, int ROWS, int SOURCE, int RESULT> struct Sweeper {
    using Product = TileProduct<Pass::TYPE, ROWS, SOURCE, RESULT, Pass::TRANSPOSED>;
    using Source = typename Product::Source;
    using Result = typename Product::Result;
    using Filter = typename Product::Filter;
    using Coefficients = typename Pass::Coefficients;
    using Item = SweepItem<Pass::TYPE>;
    static_assert(sizeof(Coefficients) <= sizeof(uint4), "the plan leaves a pack for each channel");

    const Sweep<typename Pass::Operands> &sweep;
    Product product;
    Coefficients coefficients[WIDE];
    typename Pass::Sums sums;

    DEVICE_INLINE uint32_t tile_count() const {
        return (sweep.rows + ROWS - 1) / ROWS;
    }

    DEVICE_INLINE uint32_t first_row(uint32_t tile) const {
        return (sweep.descends ? tile_count() - 1 - tile : tile) * ROWS;
    }

    DEVICE_INLINE TileSpan source_span(uint32_t row) const {
        return {row * Source::COLUMNS, Source::COLUMNS, sweep.rows - row};
    }

    DEVICE_INLINE TileSpan result_span(uint32_t row) const {
        uint32_t pitch = gridDim.x * Result::COLUMNS;
        return {row * pitch + blockIdx.x * Result::COLUMNS, pitch, sweep.rows - row};
    }

    /* Lets the compiler see that the forward pass has nothing beside its result. */
    DEVICE_INLINE SweepSide result_side() const {
        return Pass::TRANSPOSED ? sweep.result : SweepSide{sweep.result.values, nullptr, nullptr};
    }

    /* Brings the filter and the coefficients into registers. */
    DEVICE_INLINE void open() {
        uint4 *filter = shared_packs();
        auto *table = reinterpret_cast<Coefficients *>(filter + Filter::PACKS);
        TileSpan span = {blockIdx.x * Filter::PACKS, Filter::COLUMNS, RESULT};
        if constexpr (Pass::TRANSPOSED) {
            span = {blockIdx.x * Filter::COLUMNS, gridDim.x * Filter::COLUMNS, SOURCE};
        }
        if (!sweep.filter_is_settled) {
            kernel_await_predecessor();
        }
        Filter::fetch(filter, sweep.filter, span);
        async_close_group();
        kernel_begin();
        for (uint32_t i = threadIdx.x; sweep.has_prologue && i < SOURCE; i += BLOCK_THREADS) {
            table[i] = Pass::coefficients(sweep.operands, i, blockIdx.x + blockIdx.y == 0);
        }
        sums.begin(sweep.operands, blockIdx.x * RESULT + Result::own_column() * WIDE);
        async_await_groups<0>();
        __syncthreads();
        product.take_filter(filter);
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            coefficients[i] =
                sweep.has_prologue ? table[Source::own_column() * WIDE + i] : Coefficients{};
        }
        __syncthreads();
    }

    template <typename T>
    static DEVICE_INLINE void fetch_side(uint4 *stage, const ProjectionPlaces &places,
                                         const SweepSide &side, const TileSpan &span) {
        T::fetch(stage + places.values, side.values, span);
        if constexpr (Pass::TRANSPOSED) {
            T::fetch_mask(stage + places.mask, side.mask, span);
        }
        T::fetch(stage + places.companion, side.companion, span);
    }

    /* Closes a group even past the last tile, so that counting groups counts tiles. */
    DEVICE_INLINE void fetch(uint32_t tile, uint4 *stage) const {
        if (tile < tile_count()) {
            uint32_t row = first_row(tile);
            fetch_side<Source>(stage, sweep.ring.source, sweep.source, source_span(row));
            fetch_side<Result>(stage, sweep.ring.result, result_side(), result_span(row));
        }
        async_close_group();
    }

    template <typename T>
    static DEVICE_INLINE Item read_item(const uint4 *values, const uint4 *stage,
                                        const ProjectionPlaces &places, const SweepSide &side,
                                        int turn) {
        Item item = {{}, {}, UINT8_MAX};
        item.values.load(T::own_pack(values, turn), 0);
        if (side.companion != nullptr) {
            item.companion.load(T::own_pack(stage + places.companion, turn), 0);
        }
        if (Pass::TRANSPOSED && side.mask != nullptr) {
            item.mask_bits = T::own_mask_bits(stage + places.mask, turn);
        }
        return item;
    }

    /* In place. Only with `publishes` do its results also go to global memory. */
    DEVICE_INLINE void run_prologue(uint4 *stage, const TileSpan &span, bool publishes) const {
        uint4 *values = stage + sweep.ring.source.values;
        Item items[Source::TURNS];
#pragma unroll
        for (int turn = 0; turn < Source::TURNS; turn++) {
            items[turn] = read_item<Source>(values, stage, sweep.ring.source, sweep.source, turn);
        }
#pragma unroll
        for (int turn = 0; turn < Source::TURNS; turn++) {
            Pass::transform(sweep.operands, coefficients, items[turn],
                            Source::own_index(span, turn),
                            publishes && Source::own_row_exists(span, turn))
                .store(Source::own_pack(values, turn), 0);
        }
    }

    DEVICE_INLINE void run_epilogue(const uint4 *values, const uint4 *stage, const TileSpan &span) {
        Item items[Result::TURNS];
#pragma unroll
        for (int turn = 0; turn < Result::TURNS; turn++) {
            items[turn] = read_item<Result>(values, stage, sweep.ring.result, result_side(), turn);
        }
#pragma unroll
        for (int turn = 0; turn < Result::TURNS; turn++) {
            if (Result::own_row_exists(span, turn)) {
                items[turn].values.store(sweep.output + Result::own_index(span, turn), 0);
                if (sweep.sums != nullptr) {
                    sums.add(items[turn], turn == 0);
                }
            }
        }
    }

    DEVICE_INLINE void run() {
        const ProjectionRing &ring = sweep.ring;
        bool accumulate = sweep.result.values != nullptr;
        uint4 *shared = shared_packs();
        uint32_t last = (ring.stages - 1) * ring.stage_packs;
#pragma unroll 1
        for (uint32_t i = 0; i + 1 < ring.stages; i++) {
            fetch(blockIdx.y + i * gridDim.y, shared + i * ring.stage_packs);
        }
        sweep_await(ring.stages - 2);
        __syncthreads();
        uint32_t current = 0;
        uint32_t previous = last;
        uint32_t publisher = 0; /* the slices take turns, which keeps them abreast in the cache */
        for (uint32_t tile = blockIdx.y; tile < tile_count(); tile += gridDim.y) {
            uint4 *stage = shared + current;
            uint4 *result = shared + (accumulate ? current : 0) + ring.result.values;
            if (sweep.has_prologue) {
                run_prologue(stage, source_span(first_row(tile)), publisher == blockIdx.x);
            }
            __syncthreads();
            fetch(tile + (ring.stages - 1) * gridDim.y, shared + previous);
            product.multiply(stage + ring.source.values, result, accumulate);
            sweep_await(ring.stages - 2);
            __syncthreads();
            run_epilogue(result, stage, result_span(first_row(tile)));
            previous = current;
            current = current == last ? 0 : current + ring.stage_packs;
            publisher = (publisher + 1) & (gridDim.x - 1);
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
                sums.total(sweep.operands, first_channel + Result::own_column() * WIDE, i);
        }
        __syncthreads();
        for (uint32_t channel = threadIdx.x; channel < RESULT; channel += BLOCK_THREADS) {
            double2 total = {0, 0};
            for (uint32_t row = 0; row < Result::ROW_STEP; row++) {
                total.x += table[row * RESULT + channel].x;
                total.y += table[row * RESULT + channel].y;
            }
            atomicAdd(&sweep.sums[first_channel + channel], total.x);
            atomicAdd(&sweep.sums[gridDim.x * RESULT + first_channel + channel], total.y);
        }
    }
};

template <typename Pass, int ROWS, int SOURCE, int RESULT>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    projection_sweep(const Sweep<typename Pass::Operands> sweep) {
    if (SWEEP_HAS_INSTRUCTIONS) {
        Sweeper<Pass, ROWS, SOURCE, RESULT> sweeper = {sweep, {}, {}, {}};
        sweeper.open();
        sweeper.run();
        if (sweep.sums != nullptr) {
            sweeper.close();
        }
    }
}

/* Leaves the companions, the masks and `operands` to the pass. */
template <typename Operands>
Sweep<Operands> sweep_make(const Task &task, const ProjectionPlan &plan) {
    const Operation *operation = task.operation;
    const Shape *source = &operation->operands[OPERAND_INPUT].shape;
    Sweep<Operands> sweep = {};
    sweep.has_prologue = task.prologue != nullptr;
    sweep.source.values =
        operand_data<uint4>(sweep.has_prologue ? task.prologue : operation, OPERAND_INPUT);
    sweep.filter = operand_data<uint4>(operation, OPERAND_WEIGHT);
    sweep.output = operand_data<uint4>(operation, OPERAND_OUTPUT);
    sweep.result.values = operation->accumulate ? sweep.output : nullptr;
    sweep.sums =
        task.epilogue != nullptr ? operand_data<double>(task.epilogue, OPERAND_SUMS) : nullptr;
    sweep.ring = plan.ring;
    sweep.rows = (uint32_t)(source->batch * shape_positions(source));
    sweep.filter_is_settled = operation->product.weight_is_settled;
    /* In both passes over bottleneck blocks, a projection that narrows reads what one that widens
     * has just written, so it starts at the end that the cache still holds. Timing either of them
     * alone cannot show that. */
    sweep.descends = source->channels > operation->operands[OPERAND_OUTPUT].shape.channels;
    return sweep;
}

template <typename Pass, int INDEX = 0>
cudaError_t sweep_launch(const LaunchContext *context, const ProjectionPlan &plan,
                         const Sweep<typename Pass::Operands> &sweep) {
    if constexpr (INDEX + 1 < PROJECTION_FORM_COUNT) {
        if (plan.form != INDEX) {
            return sweep_launch<Pass, INDEX + 1>(context, plan, sweep);
        }
    }
    constexpr ProjectionForm FORM = PROJECTION_FORMS[INDEX];
    constexpr int ROWS = Pass::TRANSPOSED ? FORM.backward_rows : FORM.forward_rows;
    auto kernel = projection_sweep<Pass, ROWS, FORM.source_channels, FORM.slice_channels>;
    cudaFuncAttributes compiled;
    cudaError_t error = cudaFuncGetAttributes(&compiled, kernel);
    if (error == cudaSuccess && compiled.ptxVersion < 80) { /* its body is empty */
        error = cudaErrorNoKernelImageForDevice;
    }
    if (error == cudaSuccess) { /* the card's limit, because plans of any size share the kernel */
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     plan.shared_limit_bytes);
    }
    if (error != cudaSuccess) {
        return error;
    }
    uint32_t tiles = divide_up(sweep.rows, ROWS);
    uint32_t teams = std::max(context->multiprocessors / plan.slices, 1);
    return launch_kernel(context, kernel, dim3(plan.slices, std::min(tiles, teams)), sweep,
                         BLOCK_THREADS, plan.shared_bytes);
}

#endif
