/* The backward 1x1 convolution: BATCHNORM_BACKWARD, a 1x1 convolution's input gradient and
 * BATCHNORM_GRADIENT_SUMS in one read over memory. */
#include "device/cuda/conv1x1/dispatch.cuh"
#include "device/cuda/kernels/batchnorm.cuh"

namespace {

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
        float gemms[WIDE]; /* not yet divided by the deviation */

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
                gemms[i] = fmaf(gradient, item.companion[i] - means[i], gemms[i]);
            }
        }

        DEVICE_INLINE double2 total(const Operands &operands, uint32_t first_channel, int i) const {
            return {sums[i],
                    (double)gemms[i] * operands.result_inverse_deviations[first_channel + i]};
        }
    };
};

void side_add_saved(GemmSide *side, const Operation *slot) {
    side->companion = operand_data<uint4>(slot, OPERAND_SAVED);
    side->mask = operand_data<uint32_t>(slot, OPERAND_MASK);
}

} // namespace

cudaError_t conv1x1_input_gradient_launch(const LaunchContext *context, const Task &task,
                                          const Conv1x1Plan &plan) {
    auto job = arguments_make<GradientOperands>(task, plan);
    GradientOperands &operands = job.operands;
    if (const Operation *backward = task.prologue) {
        side_add_saved(&job.source, backward);
        operands.norm = norm_gradient_channels_make(backward);
        operands.gradient = operand_data<uint4>(backward, OPERAND_OUTPUT);
        operands.masked_gradient = operand_data<uint4>(backward, OPERAND_SECOND_OUTPUT);
    }
    if (const Operation *sums = task.epilogue) {
        side_add_saved(&job.result, sums);
        job.masks_result = operation_has(sums, OPERAND_OUTPUT);
        operands.result_means = operand_data<float>(sums, OPERAND_MOMENTS);
        operands.result_inverse_deviations =
            operands.result_means + sums->operands[OPERAND_INPUT].shape.channels;
    }
    if (plan.sums_weights) {
        operands.gradient = nullptr;
        job.input = operand_data<uint4>(task.weight_gradient, OPERAND_SAVED);
        job.weight_gradient = filter_sums_make(context, task.weight_gradient, plan.teams);
    }
    return filter_sums_finish(context, job.weight_gradient,
                              conv1x1_dispatch<GradientDirection>(context, task, plan, job));
}
