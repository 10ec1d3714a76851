/* The prologue and the epilogue of a depthwise kernel, on rows in registers. A thread normalizes
 * its strip's halo again, and stores only what the strip owns. Four neighbouring threads share a
 * byte of a mask. */
#ifndef AMPTRAIN_DEVICE_CUDA_DEPTHWISE_ENDS_CUH
#define AMPTRAIN_DEVICE_CUDA_DEPTHWISE_ENDS_CUH

#include "device/cuda/depthwise/depthwise.cuh"
#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/chain_end.cuh"

constexpr int MASK_PAIRS = WIDE / PAIR;

DEVICE_INLINE uint32_t mask_lane() {
    return threadIdx.x % MASK_PAIRS;
}

/* What is read beside a row. */
template <NumberType TYPE, int COUNT, bool HAS_MASK> struct Companions {
    uint32_t words[COUNT];
    uint32_t mask_bytes[COUNT];

    DEVICE_INLINE void load(const ChainEnd &end, const DepthwiseRow &row) {
        if (end.companion != nullptr) {
            row.load(end.companion, words);
        }
        if (HAS_MASK && end.mask != nullptr) {
#pragma unroll
            for (int column = 0; column < COUNT; column++) {
                const uint8_t *place = row.find<MASK_PAIRS>(end.mask, column);
                mask_bytes[column] = row.has(column) ? *place : 0;
            }
        }
    }

    /* Turns `values` into the gradient of the activation's argument, and gives SAVED's distances
     * from the mean. */
    DEVICE_INLINE void undo(const ChainEnd &end, const NormCoefficients (&norm)[PAIR],
                            float (&values)[COUNT][PAIR], float (&distances)[COUNT][PAIR]) const {
        row_widen<TYPE>(words, distances);
        row_visit<COUNT>([&](int column, int i) { distances[column][i] -= norm[i].mean; });
        if (end.mask != nullptr) {
            uint32_t bit = 1U << mask_lane() * PAIR;
            row_visit<COUNT>([&](int column, int i) {
                values[column][i] = (mask_bytes[column] & bit << i) != 0 ? values[column][i] : 0.0F;
            });
            return;
        }
        constexpr uint32_t UNMASKED = DEPTHWISE_ACTIVATIONS & ~(1U << ACTIVATION_RELU);
        with_kind_among<UNMASKED>(end.activation, [&](Activation known) {
            row_visit<COUNT>([&](int column, int i) {
                float argument = fmaf(distances[column][i], norm[i].scale, norm[i].shift);
                values[column][i] = activation_gradient(known, argument, values[column][i]);
            });
        });
    }
};

template <int COUNT>
DEVICE_INLINE void row_activate(Activation activation, float (&values)[COUNT][PAIR]) {
    with_kind_among<DEPTHWISE_ACTIVATIONS>(activation, [&](Activation known) {
        row_visit<COUNT>([&](int column, int i) {
            values[column][i] = activation_value(known, values[column][i]);
        });
    });
}

template <NumberType TYPE, typename Strip> struct DepthwisePrologue {
    static constexpr int COUNT = Strip::SOURCE_COLUMNS;

    NormCoefficients norm[PAIR];
    float slopes[PAIR];
    float offsets[PAIR];

    DEVICE_INLINE void prepare(const ChainEnd &end, const DepthwiseThread &thread, bool backward) {
        bool publishes = blockIdx.y == 0 && thread.team == 0;
#pragma unroll
        for (int i = 0; i < PAIR; i++) {
            uint32_t channel = thread.pair * PAIR + i;
            if (backward) {
                norm[i] = norm_recall_coefficients(end.norm, channel);
                NormGradientCoefficients own =
                    norm_gradient_coefficients(end.gradient_norm, channel, publishes);
                slopes[i] = own.slope;
                offsets[i] = own.shift;
            } else {
                norm[i] = norm_coefficients(end.norm, channel, publishes);
            }
        }
    }

    /* The threads of a byte gather the bytes of as many columns, and each stores one. */
    static DEVICE_INLINE void store_mask(uint8_t *mask, const DepthwiseRow &owned,
                                         const float (&values)[COUNT][PAIR]) {
        constexpr int END = Strip::BEFORE + Strip::COLUMNS * Strip::SOURCE_STEP;
        uint32_t sharers = ((1U << MASK_PAIRS) - 1) << (threadIdx.x % WARP_THREADS - mask_lane());
#pragma unroll
        for (int first = Strip::BEFORE; first < END; first += MASK_PAIRS) {
            uint32_t bytes = 0;
            row_visit<MASK_PAIRS>([&](int column, int i) {
                if (first + column < END) {
                    bytes |= values[first + column][i] <= 0.0F ? 0 : 1U << (column * WIDE + i);
                }
            });
            bytes <<= mask_lane() * PAIR;
            bytes |= __shfl_xor_sync(sharers, bytes, 1);
            bytes |= __shfl_xor_sync(sharers, bytes, 2);
            int own = first + (int)mask_lane();
            if (owned.has(own)) {
                *owned.find<MASK_PAIRS>(mask, own) = (uint8_t)(bytes >> mask_lane() * WIDE);
            }
        }
    }

    /* Rounds as the stored result is, and puts the padding's zeros back. */
    static DEVICE_INLINE void finish(const ChainEnd &end, const DepthwiseRow &row,
                                     const DepthwiseRow &owned, float (&values)[COUNT][PAIR]) {
        uint32_t words[COUNT];
        row_narrow<TYPE>(values, words);
        owned.store(end.output, words);
#pragma unroll
        for (int column = 0; column < COUNT; column++) {
            words[column] = row.has(column) ? words[column] : 0;
        }
        row_widen<TYPE>(words, values);
    }

    DEVICE_INLINE void normalize(const ChainEnd &end, const DepthwiseRow &owned,
                                 float (&values)[COUNT][PAIR]) const {
        row_visit<COUNT>(
            [&](int column, int i) { values[column][i] = norm[i].apply(values[column][i]); });
        if (end.mask != nullptr) {
            store_mask(end.mask, owned, values);
        }
        row_activate(end.activation, values);
    }

    DEVICE_INLINE void normalize_backward(const ChainEnd &end,
                                          const Companions<TYPE, COUNT, true> &saved,
                                          float (&values)[COUNT][PAIR]) const {
        float distances[COUNT][PAIR];
        saved.undo(end, norm, values, distances);
        row_visit<COUNT>([&](int column, int i) {
            values[column][i] = fmaf(values[column][i], norm[i].scale,
                                     fmaf(distances[column][i], slopes[i], offsets[i]));
        });
    }
};

/* Each function takes a row's rounded `words`, and leaves there what is to be stored. */
template <NumberType TYPE, typename Strip> struct DepthwiseEpilogue {
    static constexpr int COUNT = Strip::RESULT_COLUMNS;

    /* Statistics are of the distances from the thread's first value, which are small at any mean.
     * That pivot takes the mean's place. */
    NormCoefficients norm[PAIR];
    float sums[PAIR];
    float products[PAIR];
    uint32_t count;

    DEVICE_INLINE void prepare(const ChainEnd &end, const DepthwiseThread &thread, bool backward) {
#pragma unroll
        for (int i = 0; i < PAIR; i++) {
            uint32_t channel = thread.pair * PAIR + i;
            norm[i] = backward ? norm_recall_coefficients(end.norm, channel)
                               : NormCoefficients{0, 1, end.norm.bias.load_or(channel, 0)};
        }
    }

    DEVICE_INLINE void add_bias(const ChainEnd &end, uint32_t (&words)[COUNT]) const {
        float values[COUNT][PAIR];
        row_widen<TYPE>(words, values);
        row_visit<COUNT>([&](int column, int i) { values[column][i] += norm[i].shift; });
        row_activate(end.activation, values);
        row_narrow<TYPE>(values, words);
    }

    DEVICE_INLINE void measure(const DepthwiseRow &row, const uint32_t (&words)[COUNT]) {
        float values[COUNT][PAIR];
        row_widen<TYPE>(words, values);
        row_visit<1>([&](int, int i) { norm[i].mean = count == 0 ? values[0][i] : norm[i].mean; });
        count += __popc(row.present);
        row_visit<COUNT>([&](int column, int i) {
            float distance = row.has(column) ? values[column][i] - norm[i].mean : 0.0F;
            sums[i] += distance;
            products[i] = fmaf(distance, distance, products[i]);
        });
    }

    DEVICE_INLINE void sum_gradient(const ChainEnd &end, const DepthwiseRow &row,
                                    const Companions<TYPE, COUNT, true> &saved,
                                    uint32_t (&words)[COUNT]) {
        float values[COUNT][PAIR];
        float distances[COUNT][PAIR];
        row_widen<TYPE>(words, values);
        saved.undo(end, norm, values, distances);
        if (end.output != nullptr) {
            row_narrow<TYPE>(values, words);
        }
        row_visit<COUNT>([&](int column, int i) {
            float gradient = row.has(column) ? values[column][i] : 0.0F;
            sums[i] += gradient;
            products[i] = fmaf(gradient, distances[column][i], products[i]);
        });
    }

    DEVICE_INLINE void close(const ChainEnd &end, const DepthwisePlan &plan, bool backward,
                             double2 *shared) const {
        uint32_t own = plan.lanes.value * PAIR;
        chain_end_add_sums(end, backward, {blockIdx.x * own, own, plan.teams, plan.pairs * PAIR},
                           norm, count, sums, products, shared);
    }
};

#endif
