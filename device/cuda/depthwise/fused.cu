/* The forward direction and the input gradient, with their ends. */
#include "device/cuda/depthwise/ends.cuh"

namespace {

struct Arguments {
    DepthwisePlan plan;
    const uint32_t *source;
    const uint32_t *filter;
    uint32_t *output;
    bool accumulate; /* never with an epilogue, whose companion is then what OUTPUT holds */
    ChainEnd prologue;
    ChainEnd epilogue;
};

template <NumberType TYPE, int FORM, bool BACKWARD> struct Walker {
    using Strip = DepthwiseStrip<FORM, BACKWARD>;
    static constexpr int TAPS = Strip::KERNEL * Strip::KERNEL;
    static constexpr bool UNDOES = BACKWARD && Strip::TAKES_NORMS;

    struct SourceRow {
        uint32_t words[Strip::SOURCE_COLUMNS];
        Companions<TYPE, Strip::SOURCE_COLUMNS, true> saved;
    };
    using ResultCompanions = Companions<TYPE, Strip::RESULT_COLUMNS, UNDOES>;

    float filter[TAPS][PAIR];
    DepthwisePrologue<TYPE, Strip> prologue;
    DepthwiseEpilogue<TYPE, Strip> epilogue;

    /* Through shared memory, since a thread's weights lie together and its neighbour's far off. */
    DEVICE_INLINE void load_filter(const Arguments &job, uint32_t lane, uint32_t *shared) {
        uint32_t words = job.plan.lanes.value * TAPS;
#pragma unroll 4
        for (uint32_t i = threadIdx.x; i < words; i += blockDim.x) {
            shared[i] = job.filter[blockIdx.x * words + i];
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < TAPS * PAIR; i++) {
            float2 pair = pair_widen<TYPE>(shared[lane * TAPS + i / PAIR]);
            filter[i % TAPS][i / TAPS] = i % PAIR == 0 ? pair.x : pair.y;
        }
    }

    static DEVICE_INLINE void fetch(const Arguments &job, const DepthwiseRow &row,
                                    SourceRow &source) {
        row.load(job.source, source.words);
        if constexpr (UNDOES) {
            source.saved.load(job.prologue, row);
        }
    }

    /* Uses up `source`, and sends for the next turn's. */
    DEVICE_INLINE void take_row(const Arguments &job, const Strip &strip, int turn, int step,
                                SourceRow &source,
                                float (&sums)[Strip::PENDING][Strip::RESULT_COLUMNS][PAIR]) const {
        DepthwiseRow row = strip.source_row(job.plan, turn, step);
        float values[Strip::SOURCE_COLUMNS][PAIR];
        row_widen<TYPE>(source.words, values);
        bool normalizes = Strip::TAKES_NORMS && job.prologue.is_present() && row.present != 0;
        if (BACKWARD && normalizes) {
            prologue.normalize_backward(job.prologue, source.saved, values);
        }
        fetch(job, strip.source_row(job.plan, turn + 1, step), source);
        if (normalizes) {
            DepthwiseRow owned = strip.owned_row(job.plan, turn, step);
            if constexpr (!BACKWARD) {
                prologue.normalize(job.prologue, owned, values);
            }
            prologue.finish(job.prologue, row, owned, values);
        }
        if (row.present != 0) {
            Strip::visit_products(step, [&](int from, int pending, int to, int tap, int i) {
                sums[pending][to][i] = fmaf(values[from][i], filter[tap][i], sums[pending][to][i]);
            });
        }
    }

    DEVICE_INLINE void give_row(const Arguments &job, const DepthwiseRow &row,
                                const ResultCompanions &companions,
                                float (&sums)[Strip::RESULT_COLUMNS][PAIR]) {
        if (BACKWARD && job.accumulate) {
            float held[Strip::RESULT_COLUMNS][PAIR];
            row_widen<TYPE>(companions.words, held);
            row_visit<Strip::RESULT_COLUMNS>([&](int to, int i) { sums[to][i] += held[to][i]; });
        }
        uint32_t words[Strip::RESULT_COLUMNS];
        row_narrow<TYPE>(sums, words);
        if constexpr (UNDOES) {
            if (job.epilogue.is_present()) {
                epilogue.sum_gradient(job.epilogue, row, companions, words);
            }
        } else if (!BACKWARD && job.epilogue.kind == OPERATION_POINTWISE) {
            epilogue.add_bias(job.epilogue, words);
        } else if (Strip::TAKES_NORMS && job.epilogue.is_present()) {
            epilogue.measure(row, words);
        }
        row.store(job.output, words);
    }

    DEVICE_INLINE void walk(const Arguments &job, const Strip &strip) {
        SourceRow sources[Strip::SOURCE_STEP] = {};
        float sums[Strip::PENDING][Strip::RESULT_COLUMNS][PAIR] = {};
#pragma unroll
        for (int step = 0; step < Strip::SOURCE_STEP; step++) {
            fetch(job, strip.source_row(job.plan, strip.first, step), sources[step]);
        }
#pragma unroll 1
        for (int turn = strip.first; turn < strip.end_turn(); turn++) {
            ResultCompanions companions[Strip::RESULT_STEP] = {};
#pragma unroll
            for (int step = 0; BACKWARD && step < Strip::RESULT_STEP; step++) {
                companions[step].load(job.epilogue, strip.result_row(job.plan, turn, step));
            }
#pragma unroll
            for (int step = 0; step < Strip::SOURCE_STEP; step++) {
                take_row(job, strip, turn, step, sources[step], sums);
            }
#pragma unroll
            for (int step = 0; step < Strip::RESULT_STEP; step++) {
                DepthwiseRow row = strip.result_row(job.plan, turn, step);
                if (row.present != 0) {
                    give_row(job, row, companions[step], sums[step]);
                }
            }
            Strip::advance(sums);
        }
    }
};

template <NumberType TYPE, int FORM, bool BACKWARD>
__global__ void __launch_bounds__(DepthwiseStrip<FORM, BACKWARD>::THREADS, 1)
    depthwise_fused(const Arguments job) {
    using Own = Walker<TYPE, FORM, BACKWARD>;
    using Strip = typename Own::Strip;
    __shared__ union {
        uint32_t filter[DEPTHWISE_MAX_LANES * Own::TAPS];
        double2 sums[Strip::THREADS * PAIR];
    } shared;
    DepthwiseThread thread(job.plan);
    Own walker = {};
    kernel_begin();
    if (Strip::TAKES_NORMS && job.prologue.is_present()) {
        walker.prologue.prepare(job.prologue, thread, BACKWARD);
    }
    if (job.epilogue.is_present()) {
        walker.epilogue.prepare(job.epilogue, thread, BACKWARD);
    }
    walker.load_filter(job, thread.lane, shared.filter);
    Strip::visit(job.plan, thread, [&](const Strip &strip) { walker.walk(job, strip); });
    if (Strip::TAKES_NORMS && job.epilogue.sums != nullptr) {
        walker.epilogue.close(job.epilogue, job.plan, BACKWARD, shared.sums);
    }
}

} // namespace

cudaError_t depthwise_fused_launch(const LaunchContext *context, const Task *task,
                                   const DepthwisePlan &plan) {
    const Operation *operation = task->operation;
    const Operation *head = task->prologue != nullptr ? task->prologue : operation;
    Arguments job = {plan,
                     operand_data<uint32_t>(head, OPERAND_INPUT),
                     operand_data<uint32_t>(operation, OPERAND_WEIGHT),
                     operand_data<uint32_t>(operation, OPERAND_OUTPUT),
                     operation->accumulate,
                     chain_end_make(task->prologue),
                     chain_end_make(task->epilogue)};
    job.epilogue.companion = job.accumulate ? job.output : job.epilogue.companion;
    return with_instance(operation->operands[OPERAND_INPUT].type, plan.form, [&](auto instance) {
        using Instance = decltype(instance);
        auto kernel = operation->kind == OPERATION_CONVOLUTION_FORWARD
                          ? depthwise_fused<Instance::TYPE, Instance::FORM, false>
                          : depthwise_fused<Instance::TYPE, Instance::FORM, true>;
        return launch_kernel(context, kernel, plan.grid(), job, plan.teams * plan.lanes.value);
    });
}
