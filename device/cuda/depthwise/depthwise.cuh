/* 2D depthwise convolutions with the usual square filters and padding. A channel's few
 * multiplications leave these limited by memory, so they use neither tensor cores nor barriers.
 *
 * A thread keeps one pair of channels, with its filter in registers, and neighbouring threads have
 * neighbouring pairs. It walks down a `strip`, which is a few columns of a band of rows. Each row
 * of the `source` is read once, a turn ahead of its use, and meets all the `pending` rows of the
 * result that it reaches. Strips divide the convolution's output in all three directions, and in an
 * input gradient the source is that output's gradient. */
#ifndef AMPTRAIN_DEVICE_CUDA_DEPTHWISE_DEPTHWISE_CUH
#define AMPTRAIN_DEVICE_CUDA_DEPTHWISE_DEPTHWISE_CUH

#include "device/cuda/kernels/numbers.cuh"

constexpr int PAIR = 2;
constexpr int DEPTHWISE_MAX_LANES = 128;

struct DepthwiseForm {
    int kernel;
    int stride;
    int columns; /* of a strip */
    /* As many as a multiprocessor has registers for. */
    int forward_threads; /* and of the weight gradient */
    int backward_threads;
    bool takes_norms; /* registers are left for a prologue and for sums */
};

constexpr DepthwiseForm DEPTHWISE_FORMS[] = {{3, 1, 7, 512, 384, true},
                                             {3, 2, 4, 512, 384, true},
                                             {5, 1, 7, 256, 256, true},
                                             {5, 2, 4, 384, 256, true},
                                             {7, 1, 4, 256, 256, false}};
constexpr int DEPTHWISE_FORM_COUNT = sizeof DEPTHWISE_FORMS / sizeof DEPTHWISE_FORMS[0];

/* Those that the ends inline. They are what networks of depthwise layers use. */
constexpr uint32_t DEPTHWISE_ACTIVATIONS = 1U << ACTIVATION_NONE | 1U << ACTIVATION_RELU |
                                           1U << ACTIVATION_RELU6 | 1U << ACTIVATION_HARDSWISH |
                                           1U << ACTIVATION_SILU;

struct DepthwiseSide {
    int rows;
    int columns;
};

struct DepthwisePlan {
    int form;
    DepthwiseSide source;
    DepthwiseSide result;
    uint32_t pairs; /* of the tensors */
    Divisor lanes;  /* pairs of a block; the grid's x counts such slices */
    uint32_t teams; /* of a block: each is `lanes` threads with one strip */
    uint32_t slice_blocks;
    int band_rows;
    Divisor across; /* strips in a band */
    Divisor bands;  /* in a sample */
    uint32_t strips;

    dim3 grid() const {
        return dim3(pairs / lanes.value, slice_blocks);
    }
};

/* A thread's place in its block. */
struct DepthwiseThread {
    uint32_t team;
    uint32_t lane;
    uint32_t pair;

    DEVICE_INLINE explicit DepthwiseThread(const DepthwisePlan &plan) {
        team = threadIdx.x;
        lane = plan.lanes.split(team);
        pair = blockIdx.x * plan.lanes.value + lane;
    }
};

/* One row of a strip in a tensor of pairs. */
struct DepthwiseRow {
    uint32_t start; /* wraps around where the first columns are padding */
    uint32_t pitch;
    uint32_t present; /* a bit for each column */

    DEVICE_INLINE bool has(int column) const {
        return (present >> column & 1) != 0;
    }

    /* In a tensor whose elements each stand for SHARERS pairs. The assembly keeps the row's
     * address in registers; the compiler would work it out again for each column. */
    template <int SHARERS = 1, typename Element>
    DEVICE_INLINE Element *find(Element *tensor, uint32_t column) const {
        constexpr int SHIFT = SHARERS / 2;
        static_assert(1 << SHIFT == SHARERS);
        Element *found;
        asm("mad.wide.u32 %0, %1, %2, %3;"
            : "=l"(found)
            : "r"(pitch >> SHIFT), "r"(column * (uint32_t)sizeof(Element)),
              "l"(tensor + ((int32_t)start >> SHIFT)));
        __builtin_assume(__isGlobal(found));
        return found;
    }

    template <int COUNT>
    DEVICE_INLINE void load(const uint32_t *tensor, uint32_t (&words)[COUNT]) const {
#pragma unroll
        for (int column = 0; column < COUNT; column++) {
            const uint32_t *place = find(tensor, column);
            words[column] = has(column) ? *place : 0;
        }
    }

    template <int COUNT>
    DEVICE_INLINE void store(uint32_t *tensor, const uint32_t (&words)[COUNT]) const {
#pragma unroll
        for (int column = 0; column < COUNT; column++) {
            uint32_t *place = find(tensor, column);
            if (has(column)) {
                *place = words[column];
            }
        }
    }
};

template <NumberType TYPE, int COUNT>
DEVICE_INLINE void row_widen(const uint32_t (&words)[COUNT], float (&values)[COUNT][PAIR]) {
#pragma unroll
    for (int column = 0; column < COUNT; column++) {
        float2 pair = pair_widen<TYPE>(words[column]);
        values[column][0] = pair.x;
        values[column][1] = pair.y;
    }
}

template <NumberType TYPE, int COUNT>
DEVICE_INLINE void row_narrow(const float (&values)[COUNT][PAIR], uint32_t (&words)[COUNT]) {
#pragma unroll
    for (int column = 0; column < COUNT; column++) {
        words[column] = pair_narrow<TYPE>(values[column][0], values[column][1]);
    }
}

/* Calls `use(column, channel)`. */
template <int COUNT, typename Use> DEVICE_INLINE void row_visit(Use use) {
#pragma unroll
    for (int i = 0; i < COUNT * PAIR; i++) {
        use(i / PAIR, i % PAIR);
    }
}

/* A turn takes SOURCE_STEP rows of the source and completes RESULT_STEP rows of the result. */
template <int FORM, bool BACKWARD> struct DepthwiseStrip {
    static constexpr int KERNEL = DEPTHWISE_FORMS[FORM].kernel;
    static constexpr int STRIDE = DEPTHWISE_FORMS[FORM].stride;
    static constexpr int COLUMNS = DEPTHWISE_FORMS[FORM].columns;
    static constexpr int THREADS =
        BACKWARD ? DEPTHWISE_FORMS[FORM].backward_threads : DEPTHWISE_FORMS[FORM].forward_threads;
    static constexpr bool TAKES_NORMS = DEPTHWISE_FORMS[FORM].takes_norms;
    static constexpr int PADDING = KERNEL / 2;
    static constexpr int SOURCE_STEP = BACKWARD ? 1 : STRIDE;
    static constexpr int RESULT_STEP = BACKWARD ? STRIDE : 1;
    static constexpr int BEFORE = PADDING / RESULT_STEP; /* the source's halo */
    static constexpr int AFTER = (PADDING + RESULT_STEP - 1) / RESULT_STEP;
    static constexpr int SOURCE_COLUMNS = BEFORE + (COLUMNS - 1) * SOURCE_STEP + AFTER + 1;
    static constexpr int RESULT_COLUMNS = COLUMNS * RESULT_STEP;
    static constexpr int PENDING = (KERNEL + SOURCE_STEP - 1) / SOURCE_STEP;

    DepthwiseRow source_top;
    DepthwiseRow result_top;
    int first; /* the band, in rows of the convolution's output */
    int end;

    static DEVICE_INLINE DepthwiseRow find_top(const DepthwisePlan &plan, DepthwiseSide side,
                                               uint32_t sample, int column, int count,
                                               uint32_t pair) {
        uint32_t present = (1U << min(count, side.columns - column)) - 1;
        return {(sample * side.rows * side.columns + column) * plan.pairs + pair, plan.pairs,
                present & UINT32_MAX << max(-column, 0)};
    }

    /* Counted from the end, which L2 still holds of the layer before. */
    DEVICE_INLINE DepthwiseStrip(const DepthwisePlan &plan, uint32_t number, uint32_t pair) {
        uint32_t sample = plan.strips - 1 - number;
        int column = (int)plan.across.split(sample) * COLUMNS;
        first = (int)plan.bands.split(sample) * plan.band_rows;
        end = min(first + plan.band_rows, BACKWARD ? plan.source.rows : plan.result.rows);
        source_top = find_top(plan, plan.source, sample, column * SOURCE_STEP - BEFORE,
                              SOURCE_COLUMNS, pair);
        result_top =
            find_top(plan, plan.result, sample, column * RESULT_STEP, RESULT_COLUMNS, pair);
    }

    DEVICE_INLINE int end_turn() const {
        return end + (BACKWARD ? BEFORE + AFTER : PENDING - 1);
    }

    DEVICE_INLINE DepthwiseRow source_row(const DepthwisePlan &plan, int turn, int step) const {
        int row = turn * SOURCE_STEP - BEFORE + step;
        bool is_needed =
            row >= 0 && row < plan.source.rows && row <= (end - 1) * SOURCE_STEP + AFTER;
        return {source_top.start + row * plan.source.columns * plan.pairs, plan.pairs,
                is_needed ? source_top.present : 0};
    }

    /* The part of that row that is in no other strip but as halo. */
    DEVICE_INLINE DepthwiseRow owned_row(const DepthwisePlan &plan, int turn, int step) const {
        constexpr uint32_t OWNED = ((1U << COLUMNS * SOURCE_STEP) - 1) << BEFORE;
        int row = turn * SOURCE_STEP - BEFORE + step;
        DepthwiseRow owned = source_row(plan, turn, step);
        owned.present &= row >= first * SOURCE_STEP && row < end * SOURCE_STEP ? OWNED : 0;
        return owned;
    }

    /* Pending row 0 is the highest. */
    DEVICE_INLINE DepthwiseRow result_row(const DepthwisePlan &plan, int turn, int pending) const {
        int row = pending + (BACKWARD ? (turn - BEFORE) * STRIDE - PADDING : turn - (PENDING - 1));
        bool is_own = row >= first * RESULT_STEP && row < min(end * RESULT_STEP, plan.result.rows);
        return {result_top.start + row * plan.result.columns * plan.pairs, plan.pairs,
                is_own ? result_top.present : 0};
    }

    /* Calls `use(source column, pending row, result column, tap, channel)` for each product of the
     * turn's source row `step`. */
    template <typename Use> static DEVICE_INLINE void visit_products(int step, Use use) {
#pragma unroll
        for (int from = 0; from < SOURCE_COLUMNS; from++) {
#pragma unroll
            for (int pending = 0; pending < PENDING; pending++) {
                int down = BACKWARD ? pending : (PENDING - 1 - pending) * STRIDE + step;
#pragma unroll
                for (int to = 0; to < RESULT_COLUMNS; to++) {
                    int along =
                        BACKWARD ? to - (from - BEFORE) * STRIDE + PADDING : from - to * STRIDE;
                    if (down < KERNEL && along >= 0 && along < KERNEL) {
                        use(from, pending, to, down * KERNEL + along, 0);
                        use(from, pending, to, down * KERNEL + along, 1);
                    }
                }
            }
        }
    }

    /* Moves the pending rows up by a turn, and zeros the new ones. */
    static DEVICE_INLINE void advance(float (&rows)[PENDING][RESULT_COLUMNS][PAIR]) {
#pragma unroll
        for (int row = 0; row < PENDING; row++) {
            row_visit<RESULT_COLUMNS>([&](int column, int i) {
                rows[row][column][i] = row + RESULT_STEP < PENDING
                                           ? rows[(row + RESULT_STEP) % PENDING][column][i]
                                           : 0;
            });
        }
    }

    /* Calls `use(strip)` for each strip of the thread's team. */
    template <typename Use>
    static DEVICE_INLINE void visit(const DepthwisePlan &plan, const DepthwiseThread &thread,
                                    Use use) {
#pragma unroll 1
        for (uint32_t number = blockIdx.y * plan.teams + thread.team; number < plan.strips;
             number += plan.slice_blocks * plan.teams) {
            use(DepthwiseStrip(plan, number, thread.pair));
        }
    }
};

template <NumberType NUMBER, int INDEX> struct DepthwiseInstance {
    static constexpr NumberType TYPE = NUMBER;
    static constexpr int FORM = INDEX;
};

/* Calls `launch` with a DepthwiseInstance, from which it takes its template arguments. */
template <int INDEX = 0, typename Launch>
cudaError_t with_instance(NumberType type, int form, Launch launch) {
    if constexpr (INDEX + 1 < DEPTHWISE_FORM_COUNT) {
        if (form != INDEX) {
            return with_instance<INDEX + 1>(type, form, launch);
        }
    }
    return type == NUMBER_FP16 ? launch(DepthwiseInstance<NUMBER_FP16, INDEX>{})
                               : launch(DepthwiseInstance<NUMBER_BF16, INDEX>{});
}

size_t depthwise_weight_gradient_workspace_bytes(const DepthwisePlan &plan);
cudaError_t depthwise_fused_launch(const LaunchContext *context, const Task *task,
                                   const DepthwisePlan &plan);
cudaError_t depthwise_weight_gradient_launch(const LaunchContext *context, const Task *task,
                                             const DepthwisePlan &plan);

#endif
