/* A convolution's two directions with batch norm on either side, as work on single packs. Forward,
 * the prologue is BATCHNORM_APPLY and the epilogue BATCHNORM_STATISTICS; in the input gradient they
 * are BATCHNORM_BACKWARD and BATCHNORM_GRADIENT_SUMS. A Direction has
 *   Operands, TYPE, TRANSPOSED;
 *   Coefficients, from coefficients(); transform(), the prologue;
 *   Sums, the epilogue: begin(), add() and total(). */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_DIRECTIONS_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_DIRECTIONS_CUH

#include "device/cuda/kernels/batchnorm.cuh"

/* What is read on one side of the GEMM; NULL where absent. */
struct GemmSide {
    const uint4 *values;
    const uint4 *companion;
    const uint32_t *mask;
};

template <typename Operands> struct DirectionArguments {
    GemmSide source;
    GemmSide result; /* `values` only when accumulating */
    const uint4 *filter;
    uint4 *output;
    double *sums; /* NULL: no epilogue */
    bool has_prologue;
    bool masks_result;
    bool filter_is_settled;
    Operands operands;
};

/* One pack with what accompanies it. */
template <NumberType TYPE> struct PackOperands {
    Pack<TYPE, WIDE> values;
    Pack<TYPE, WIDE> companion;
    uint32_t mask_bits;

    DEVICE_INLINE float masked(int i) const {
        return (mask_bits & (1U << i)) != 0 ? values[i] : 0.0F;
    }
};

struct ForwardOperands {
    NormChannels norm;
    uint4 *activated;
    uint8_t *mask;
    bool has_addend;
    bool relu;
    const float *addend_coefficients;
};

/* The addend's mean is folded into the shift, which costs far fewer digits than 16 bits lack. */
struct alignas(16) ForwardCoefficients {
    NormCoefficients own;
    float addend_scale;
};

template <NumberType NUMBER> struct ForwardDirection {
    static constexpr NumberType TYPE = NUMBER;
    static constexpr bool TRANSPOSED = false;
    using Operands = ForwardOperands;
    using Coefficients = ForwardCoefficients;

    static DEVICE_INLINE Coefficients coefficients(const Operands &operands, uint32_t channel,
                                                   bool publishes) {
        NormCoefficients addend =
            norm_addend_coefficients(operands.addend_coefficients, operands.norm.channels, channel);
        NormCoefficients own = norm_coefficients(operands.norm, channel, publishes);
        return {{own.mean, own.scale, own.shift + addend.apply(0.0F)}, addend.scale};
    }

    static DEVICE_INLINE Pack<TYPE, WIDE> transform(const Operands &operands,
                                                    const Coefficients (&channels)[WIDE],
                                                    const PackOperands<TYPE> &item, size_t index,
                                                    bool publishes) {
        float values[WIDE];
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            values[i] = channels[i].own.apply(item.values[i]);
        }
        if (operands.has_addend) {
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                values[i] = fmaf(item.companion[i], channels[i].addend_scale, values[i]);
            }
        }
        uint32_t bits = norm_activate(values, operands.relu);
        auto activated = Pack<TYPE, WIDE>::narrow(values);
        if (publishes) {
            activated.store(operands.activated + index, 0);
        }
        if (publishes && operands.mask != nullptr) {
            operands.mask[index] = (uint8_t)bits;
        }
        return activated;
    }

    /* Of the distances from the first value that the thread meets, which are small at any mean. */
    struct Sums {
        float pivots[WIDE];
        float sums[WIDE];
        float squares[WIDE];
        uint32_t count;

        DEVICE_INLINE void begin(const Operands &, uint32_t) {
            *this = {};
        }

        DEVICE_INLINE void add(const PackOperands<TYPE> &item, bool opens_tile) {
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                pivots[i] = opens_tile && count == 0 ? item.values[i] : pivots[i];
                float distance = item.values[i] - pivots[i];
                sums[i] += distance;
                squares[i] = fmaf(distance, distance, squares[i]);
            }
            count++;
        }

        DEVICE_INLINE double2 total(const Operands &, uint32_t, int i) const {
            double pivot = pivots[i];
            double sum = sums[i] + pivot * count;
            return {sum, squares[i] + pivot * (sums[i] + sum)};
        }
    };
};

struct GradientOperands {
    NormGradientChannels norm;
    uint4 *gradient;
    uint4 *masked_gradient;
    const float *result_means; /* NULL: no epilogue */
    const float *result_inverse_deviations;
};

template <NumberType NUMBER> struct GradientDirection {
    static constexpr NumberType TYPE = NUMBER;
    static constexpr bool TRANSPOSED = true;
    using Operands = GradientOperands;
    using Coefficients = NormGradientCoefficients;

    static DEVICE_INLINE Coefficients coefficients(const Operands &operands, uint32_t channel,
                                                   bool publishes) {
        return norm_gradient_coefficients(operands.norm, channel, publishes);
    }

    static DEVICE_INLINE Pack<TYPE, WIDE> transform(const Operands &operands,
                                                    const Coefficients (&channels)[WIDE],
                                                    const PackOperands<TYPE> &item, size_t index,
                                                    bool publishes) {
        float masked[WIDE];
        float values[WIDE];
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            masked[i] = item.masked(i);
            values[i] = channels[i].apply(masked[i], item.companion[i]);
        }
        auto gradient = Pack<TYPE, WIDE>::narrow(values);
        if (publishes && operands.gradient != nullptr) {
            gradient.store(operands.gradient + index, 0);
        }
        if (publishes && operands.masked_gradient != nullptr) {
            Pack<TYPE, WIDE>::narrow(masked).store(operands.masked_gradient + index, 0);
        }
        return gradient;
    }

    struct Sums {
        float means[WIDE];
        float sums[WIDE];
        float products[WIDE]; /* not yet divided by the deviation */

        DEVICE_INLINE void begin(const Operands &operands, uint32_t first_channel) {
            *this = {};
            if (operands.result_means != nullptr) {
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    means[i] = operands.result_means[first_channel + i];
                }
            }
        }

        DEVICE_INLINE void add(const PackOperands<TYPE> &item, bool) {
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                float gradient = item.masked(i);
                sums[i] += gradient;
                products[i] = fmaf(gradient, item.companion[i] - means[i], products[i]);
            }
        }

        DEVICE_INLINE double2 total(const Operands &operands, uint32_t first_channel, int i) const {
            return {sums[i],
                    (double)products[i] * operands.result_inverse_deviations[first_channel + i]};
        }
    };
};

inline void describe_ends(const Task &task, DirectionArguments<ForwardOperands> *job) {
    if (const Operation *apply = task.prologue) {
        job->source.companion = operand_data<uint4>(apply, OPERAND_SECOND_INPUT);
        job->operands = {norm_channels_make(apply),
                         operand_data<uint4>(apply, OPERAND_OUTPUT),
                         operand_data<uint8_t>(apply, OPERAND_MASK),
                         job->source.companion != nullptr,
                         apply->activation.kind == ACTIVATION_RELU,
                         operand_data<float>(apply, OPERAND_COEFFICIENTS)};
    }
}

inline void side_add_saved(GemmSide *side, const Operation *slot) {
    side->companion = operand_data<uint4>(slot, OPERAND_SAVED);
    side->mask = operand_data<uint32_t>(slot, OPERAND_MASK);
}

inline void describe_ends(const Task &task, DirectionArguments<GradientOperands> *job) {
    GradientOperands &operands = job->operands;
    if (const Operation *backward = task.prologue) {
        side_add_saved(&job->source, backward);
        operands.norm = norm_gradient_channels_make(backward);
        operands.gradient = task.weight_gradient == nullptr
                                ? operand_data<uint4>(backward, OPERAND_OUTPUT)
                                : nullptr;
        operands.masked_gradient = operand_data<uint4>(backward, OPERAND_SECOND_OUTPUT);
    }
    if (const Operation *sums = task.epilogue) {
        side_add_saved(&job->result, sums);
        job->masks_result = operation_has(sums, OPERAND_OUTPUT);
        operands.result_means = operand_data<float>(sums, OPERAND_MOMENTS);
        operands.result_inverse_deviations =
            operands.result_means + sums->operands[OPERAND_INPUT].shape.channels;
    }
}

template <typename Operands>
void direction_describe(const Task &task, DirectionArguments<Operands> *job) {
    const Operation *operation = task.operation;
    job->has_prologue = task.prologue != nullptr;
    job->source.values =
        operand_data<uint4>(job->has_prologue ? task.prologue : operation, OPERAND_INPUT);
    job->filter = operand_data<uint4>(operation, OPERAND_WEIGHT);
    job->output = operand_data<uint4>(operation, OPERAND_OUTPUT);
    job->result.values = operation->accumulate ? job->output : nullptr;
    job->sums =
        task.epilogue != nullptr ? operand_data<double>(task.epilogue, OPERAND_SUMS) : nullptr;
    job->filter_is_settled = operation->convolution.weight_is_settled;
    describe_ends(task, job);
}

#endif
