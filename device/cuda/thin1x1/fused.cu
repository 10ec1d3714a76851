/* The forward direction and the input gradient. Each tile passes through the prologue in place, the
 * tensor cores, and the epilogue, with a barrier on either side of the multiplication. */
#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/chain_end.cuh"
#include "device/cuda/kernels/instructions.cuh"
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/thin1x1/thin1x1.cuh"

namespace {

struct Arguments {
    ThinPlan plan;
    const uint4 *source;
    const uint4 *filter;
    uint4 *output;
    ChainEnd prologue;
    ChainEnd epilogue;
    const uint4 *input; /* of the layer, for the weight gradient */
    FilterSums weight_gradient;
};

struct Rows {
    uint32_t first;
    uint32_t count;

    DEVICE_INLINE Rows(const ThinPlan &plan, uint32_t tile) {
        first = (plan.descends ? plan.tiles - 1 - tile : tile) * plan.tile_rows;
        count = min(plan.tile_rows, plan.rows - first);
    }
};

DEVICE_INLINE uint32_t own_channel(const ThinSide &side) {
    uint32_t row = threadIdx.x;
    return side.packs.split(row) * WIDE;
}

/* Calls `use(slot, place, index)` for each of the thread's packs: among the tile's values, among
 * its companions, and in the tensor. The last two are also those of the pack's byte in a mask. */
template <typename Use> DEVICE_INLINE void visit(const ThinSide &side, Rows rows, Use use) {
    uint32_t row = threadIdx.x;
    uint32_t column = side.packs.split(row);
#pragma unroll 1
    for (row = row < side.turn_rows ? row : rows.count; row < rows.count; row += side.turn_rows) {
        uint32_t place = row * side.packs.value + column;
        use(row * side.pitch + column, place, rows.first * side.packs.value + place);
    }
}

DEVICE_INLINE void fetch_run(uint4 *target, const void *tensor, uint32_t first, uint32_t count) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; tensor != nullptr && i < count; i += THIN_THREADS) {
        async_copy_pack(target + i, static_cast<const uint4 *>(tensor) + (first + i));
    }
}

struct Coefficients : NormCoefficients {
    float slope;
    float offset;
};

/* Warps take the parts in turn. Both factors are read transposed, since rows are summed over. */
template <NumberType TYPE> struct WeightSums {
    float totals[THIN_WARP_PARTS][4];

    /* Calls `use(totals, step of the source, pack of the input)`. */
    template <typename Use> DEVICE_INLINE void visit_parts(const ThinPlan &plan, Use use) {
#pragma unroll
        for (uint32_t i = 0; i < THIN_WARP_PARTS; i++) {
            uint32_t step = threadIdx.x / WARP_THREADS + i * (THIN_THREADS / WARP_THREADS);
            if (step < plan.parts) {
                uint32_t pack = plan.result.packs.split(step);
                use(totals[i], step, pack);
            }
        }
    }

    DEVICE_INLINE void add(const ThinPlan &plan, Rows rows, const uint4 *stage) {
        uint32_t lane = threadIdx.x % WARP_THREADS;
        visit_parts(plan, [&](float(&own)[4], uint32_t step, uint32_t pack) {
            const uint4 *source = stage +
                                  (lane % WIDE + lane / THIN_WARP_ROWS * WIDE) * plan.source.pitch +
                                  min(2 * step + lane / WIDE % 2, plan.source.packs.value - 1);
            const uint4 *input =
                stage + plan.input_start + lane % THIN_WARP_ROWS * plan.result.pitch + pack;
#pragma unroll 2
            for (uint32_t row = 0; row < rows.count; row += THIN_WARP_ROWS) {
                uint32_t left[4] = {};
                uint32_t right[2] = {};
                matrices_load<true>(left, source + row * plan.source.pitch);
                matrices_load_transposed(right, input + row * plan.result.pitch);
                matrices_multiply<TYPE>(own, left, right[0], right[1]);
            }
        });
    }

    DEVICE_INLINE void close(const Arguments &job) {
        const ThinPlan &plan = job.plan;
        uint32_t lane = threadIdx.x % WARP_THREADS;
        visit_parts(plan, [&](float(&own)[4], uint32_t step, uint32_t pack) {
#pragma unroll
            for (uint32_t i = 0; i < 4; i++) {
                uint32_t filter = (2 * step + i / 2) * WIDE + lane / 4;
                if (filter < plan.source.packs.value * WIDE) {
                    job.weight_gradient.row(
                        blockIdx.x)[(filter * plan.result.packs.value + pack) * WIDE +
                                    lane % 4 * 2 + i % 2] = own[i];
                }
            }
        });
    }
};

template <NumberType TYPE, bool BACKWARD, bool SUMS_WEIGHTS> struct Block {
    using P = Pack<TYPE, WIDE>;

    const Arguments &job;
    Coefficients source_norm[WIDE];
    /* Statistics are of the distances from the thread's first value, which are small at any mean.
     * That pivot takes the mean's place. */
    NormCoefficients result_norm[WIDE];
    float sums[WIDE];
    float products[WIDE];
    uint32_t count;

    static DEVICE_INLINE void fetch_beside(const ChainEnd &end, const ThinSide &side, Rows rows,
                                           uint4 *stage) {
        uint32_t first = rows.first * side.packs.value;
        uint32_t packs = rows.count * side.packs.value;
        fetch_run(stage + side.companion_start, end.companion, first, packs);
        if constexpr (BACKWARD) {
            fetch_run(stage + side.mask_start, end.mask, first / sizeof(uint4),
                      packs / sizeof(uint4));
        }
    }

    /* Closes a group even past the last tile, so that counting groups counts tiles. */
    DEVICE_INLINE void fetch(uint32_t tile, uint4 *stage) const {
        const ThinPlan &plan = job.plan;
        if (tile < plan.tiles) {
            Rows rows(plan, tile);
            visit(plan.source, rows, [&](uint32_t slot, uint32_t, uint32_t index) {
                async_copy_pack(stage + slot, job.source + index);
            });
            fetch_beside(job.prologue, plan.source, rows, stage);
            if constexpr (BACKWARD) {
                fetch_beside(job.epilogue, plan.result, rows, stage);
            }
            if constexpr (SUMS_WEIGHTS) {
                visit(plan.result, rows, [&](uint32_t slot, uint32_t, uint32_t index) {
                    async_copy_pack(stage + plan.input_start + slot, job.input + index);
                });
            }
        }
        async_close_group();
    }

    DEVICE_INLINE void fetch_filter() const {
        const ThinPlan &plan = job.plan;
        uint32_t rows = (BACKWARD ? plan.source : plan.result).packs.value * WIDE;
        uint32_t packs = (BACKWARD ? plan.result : plan.source).packs.value;
        for (uint32_t i = threadIdx.x; i < plan.filter_rows * plan.filter_pitch.value;
             i += THIN_THREADS) {
            uint32_t row = i;
            uint32_t column = plan.filter_pitch.split(row);
            bool present = row < rows && column < packs;
            async_copy_pack(shared_packs() + plan.filter_start + i,
                            job.filter + (present ? row * packs + column : 0), present);
        }
    }

    DEVICE_INLINE Coefficients find_source_norm(uint32_t channel) const {
        if constexpr (BACKWARD) {
            NormCoefficients forward = norm_recall_coefficients(job.prologue.norm, channel);
            NormGradientCoefficients own =
                norm_gradient_coefficients(job.prologue.gradient_norm, channel, blockIdx.x == 0);
            return {forward, own.slope, own.shift};
        } else {
            return {norm_coefficients(job.prologue.norm, channel, blockIdx.x == 0), 0, 0};
        }
    }

    /* Returns when the first tile has arrived. The coefficients pass through the idle stage. */
    DEVICE_INLINE void open() {
        const ThinPlan &plan = job.plan;
        static_assert(sizeof(Coefficients) * WIDE <= THIN_WARP_ROWS * sizeof(uint4));
        auto *table =
            reinterpret_cast<Coefficients *>(shared_packs() + (THIN_STAGES - 1) * plan.stage_packs);
        fetch_filter();
#pragma unroll 1
        for (uint32_t i = 0; i + 1 < THIN_STAGES; i++) {
            fetch(blockIdx.x + i * gridDim.x, shared_packs() + i * plan.stage_packs);
        }
        uint32_t channels = job.prologue.is_present() ? plan.source.packs.value * WIDE : 0;
        for (uint32_t channel = threadIdx.x; channel < channels; channel += THIN_THREADS) {
            table[channel] = find_source_norm(channel);
        }
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            if (BACKWARD && job.epilogue.is_present()) {
                result_norm[i] =
                    norm_recall_coefficients(job.epilogue.norm, own_channel(plan.result) + i);
            }
        }
        async_await_groups<THIN_STAGES - 2>();
        __syncthreads();
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            source_norm[i] = channels > 0 ? table[own_channel(plan.source) + i] : Coefficients{};
        }
    }

    /* The gradient of the activation's argument. Also gives SAVED's distances from the mean. */
    template <typename Norm>
    static DEVICE_INLINE Values<WIDE>
    undo(const ChainEnd &end, const ThinSide &side, const Norm (&norm)[WIDE], const P &pack,
         const uint4 *stage, uint32_t place, float (&distances)[WIDE]) {
        P saved = pack_load<P>(stage + side.companion_start + place, 0);
        Values<WIDE> gradients;
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            gradients.at[i] = pack[i];
            distances[i] = saved[i] - norm[i].mean;
        }
        if (end.mask != nullptr) {
            uint32_t bits = reinterpret_cast<const uint8_t *>(stage + side.mask_start)[place];
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                gradients.at[i] = (bits & 1U << i) != 0 ? gradients.at[i] : 0.0F;
            }
        } else if (!activation_is_none_or_relu(end.activation)) {
            Values<WIDE> arguments;
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                arguments.at[i] = fmaf(distances[i], norm[i].scale, norm[i].shift);
            }
            gradients = differentiate(end.activation, arguments, gradients);
        }
        return gradients;
    }

    DEVICE_INLINE Values<WIDE> normalize(const P &pack, const uint4 *stage, uint32_t place,
                                         uint32_t index) const {
        const ChainEnd &end = job.prologue;
        Values<WIDE> values;
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            values.at[i] = source_norm[i].apply(pack[i]);
        }
        if (end.companion != nullptr) {
            pack_add<P>(stage + job.plan.source.companion_start + place, 0, values.at);
        }
        if (!activation_is_none_or_relu(end.activation)) {
            return activate(end.activation, values);
        }
        uint32_t bits = norm_activate(values.at, end.activation.kind == ACTIVATION_RELU);
        if (end.mask != nullptr) {
            end.mask[index] = (uint8_t)bits;
        }
        return values;
    }

    DEVICE_INLINE Values<WIDE> normalize_backward(const P &pack, const uint4 *stage,
                                                  uint32_t place) const {
        float distances[WIDE];
        Values<WIDE> values =
            undo(job.prologue, job.plan.source, source_norm, pack, stage, place, distances);
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            const Coefficients &own = source_norm[i];
            values.at[i] = fmaf(values.at[i], own.scale, fmaf(distances[i], own.slope, own.offset));
        }
        return values;
    }

    DEVICE_INLINE void run_prologue(Rows rows, uint4 *stage) const {
        visit(job.plan.source, rows, [&](uint32_t slot, uint32_t place, uint32_t index) {
            P pack = pack_load<P>(stage + slot, 0);
            Values<WIDE> values = BACKWARD ? normalize_backward(pack, stage, place)
                                           : normalize(pack, stage, place, index);
            pack = P::narrow(values.at);
            pack.store(stage + slot, 0);
            if constexpr (!SUMS_WEIGHTS) {
                pack.store(job.prologue.output, index * WIDE);
            }
        });
    }

    /* An odd last pack of the source is read twice, the second time against zeros. */
    DEVICE_INLINE void multiply_share(const uint4 *stage, uint32_t row, uint32_t column) const {
        const ThinPlan &plan = job.plan;
        uint32_t lane = threadIdx.x % WARP_THREADS;
        uint32_t half = lane / THIN_WARP_ROWS;
        uint32_t pitch = plan.filter_pitch.value;
        const uint4 *source = stage + (row + lane % THIN_WARP_ROWS) * plan.source.pitch;
        const uint4 *filter =
            shared_packs() + plan.filter_start +
            (BACKWARD ? lane % THIN_WARP_ROWS * pitch + column + half
                      : ((column + half) * WIDE + lane % WIDE) * pitch + lane / WIDE % 2);
        float totals[THIN_WARP_PACKS][4] = {};
#pragma unroll 2
        for (uint32_t step = 0; step < plan.steps; step++) {
            uint32_t left[4] = {};
            uint32_t right[2][4] = {};
            matrices_load<false>(left, source + min(2 * step + half, plan.source.packs.value - 1));
            matrices_load<BACKWARD>(right[0], filter);
            matrices_load<BACKWARD>(right[1], filter + (BACKWARD ? 2 : 2 * WIDE * pitch));
            filter += BACKWARD ? 2 * WIDE * pitch : 2;
#pragma unroll
            for (uint32_t i = 0; i < THIN_WARP_PACKS; i++) {
                matrices_multiply<TYPE>(totals[i], left, right[i / 2][i % 2 * 2],
                                        right[i / 2][i % 2 * 2 + 1]);
            }
        }
        uint4 *result =
            shared_packs() + plan.result_start + (row + lane / 4) * plan.result.pitch + column;
#pragma unroll
        for (uint32_t i = 0; i < 2 * THIN_WARP_PACKS; i++) {
            const float *pair = &totals[i / 2][i % 2 * 2];
            reinterpret_cast<uint32_t *>(result + i % 2 * 8 * plan.result.pitch + i / 2)[lane % 4] =
                pair_narrow<TYPE>(pair[0], pair[1]);
        }
    }

    DEVICE_INLINE void multiply(Rows rows, const uint4 *stage) const {
        uint32_t shares = rows.count / THIN_WARP_ROWS * job.plan.columns.value;
#pragma unroll 1
        for (uint32_t share = threadIdx.x / WARP_THREADS; share < shares;
             share += THIN_THREADS / WARP_THREADS) {
            uint32_t row = share;
            uint32_t column = job.plan.columns.split(row);
            multiply_share(stage, row * THIN_WARP_ROWS, column * THIN_WARP_PACKS);
        }
    }

    DEVICE_INLINE void run_epilogue(Rows rows, const uint4 *stage) {
        const ThinPlan &plan = job.plan;
        visit(plan.result, rows, [&](uint32_t slot, uint32_t place, uint32_t index) {
            P pack = pack_load<P>(shared_packs() + plan.result_start + slot, 0);
            if (BACKWARD && job.epilogue.is_present()) {
                float distances[WIDE];
                Values<WIDE> gradients =
                    undo(job.epilogue, plan.result, result_norm, pack, stage, place, distances);
                pack = job.epilogue.output != nullptr ? P::narrow(gradients.at) : pack;
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    sums[i] += gradients.at[i];
                    products[i] = fmaf(gradients.at[i], distances[i], products[i]);
                }
            } else if (job.epilogue.is_present()) {
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    result_norm[i].mean = count == 0 ? pack[i] : result_norm[i].mean;
                    float distance = pack[i] - result_norm[i].mean;
                    sums[i] += distance;
                    products[i] = fmaf(distance, distance, products[i]);
                }
                count++;
            }
            pack.store(job.output + index, 0);
        });
    }

    DEVICE_INLINE void close() const {
        const ThinSide &side = job.plan.result;
        uint32_t channels = side.packs.value * WIDE;
        chain_end_add_sums(job.epilogue, BACKWARD, {0, channels, side.turn_rows, channels},
                           result_norm, count, sums, products,
                           reinterpret_cast<double2 *>(shared_packs()));
    }
};

template <NumberType TYPE, bool BACKWARD, bool SUMS_WEIGHTS = false>
__global__ void __launch_bounds__(THIN_THREADS, 1) thin1x1_fused(const Arguments job) {
    if (!has_ampere_instructions()) {
        return;
    }
    const ThinPlan &plan = job.plan;
    Block<TYPE, BACKWARD, SUMS_WEIGHTS> block = {job, {}, {}, {}, {}, 0};
    WeightSums<TYPE> weight_sums = {};
    auto find_stage = [&](uint32_t turn) {
        return shared_packs() + turn % THIN_STAGES * plan.stage_packs;
    };
    kernel_begin();
    block.open();
#pragma unroll 1
    for (uint32_t tile = blockIdx.x, turn = 0; tile < plan.tiles; tile += gridDim.x, turn++) {
        Rows rows(plan, tile);
        if (job.prologue.is_present()) {
            block.run_prologue(rows, find_stage(turn));
        }
        __syncthreads();
        block.fetch(tile + (THIN_STAGES - 1) * gridDim.x, find_stage(turn + THIN_STAGES - 1));
        block.multiply(rows, find_stage(turn));
        if constexpr (SUMS_WEIGHTS) {
            weight_sums.add(plan, rows, find_stage(turn));
        }
        async_await_groups<THIN_STAGES - 2>();
        __syncthreads();
        block.run_epilogue(rows, find_stage(turn));
    }
    if constexpr (SUMS_WEIGHTS) {
        weight_sums.close(job);
    }
    if (job.epilogue.is_present()) {
        block.close();
    }
}

} // namespace

cudaError_t thin1x1_launch(const LaunchContext *context, const Task *task, const ThinPlan &plan) {
    const Operation *operation = task->operation;
    const Operation *head = task->prologue != nullptr ? task->prologue : operation;
    Arguments job = {plan,
                     operand_data<uint4>(head, OPERAND_INPUT),
                     operand_data<uint4>(operation, OPERAND_WEIGHT),
                     operand_data<uint4>(operation, OPERAND_OUTPUT),
                     chain_end_make(task->prologue),
                     chain_end_make(task->epilogue),
                     nullptr,
                     {}};
    if (plan.parts > 0) {
        job.input = operand_data<uint4>(task->weight_gradient, OPERAND_SAVED);
        job.weight_gradient = filter_sums_make(context, task->weight_gradient, plan.blocks);
    }
    void (*const kernels[2][3])(Arguments) = {
        {thin1x1_fused<NUMBER_FP16, false>, thin1x1_fused<NUMBER_FP16, true>,
         thin1x1_fused<NUMBER_FP16, true, true>},
        {thin1x1_fused<NUMBER_BF16, false>, thin1x1_fused<NUMBER_BF16, true>,
         thin1x1_fused<NUMBER_BF16, true, true>}};
    auto kernel =
        kernels[operation->operands[OPERAND_INPUT].type == NUMBER_BF16]
               [plan.parts > 0 ? 2 : operation->kind == OPERATION_CONVOLUTION_INPUT_GRADIENT];
    return filter_sums_finish(
        context, job.weight_gradient,
        launch_with_shared(context, kernel, plan.blocks, job, THIN_THREADS, plan.shared_bytes));
}
