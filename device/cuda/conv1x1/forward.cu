/* The forward 1x1 convolution: BATCHNORM_APPLY, a 1x1 convolution and BATCHNORM_STATISTICS in one
 * read over memory. */
#include "device/cuda/conv1x1/dispatch.cuh"
#include "device/cuda/kernels/batchnorm.cuh"

namespace {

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

} // namespace

cudaError_t conv1x1_forward_launch(const LaunchContext *context, const Task &task,
                                   const Conv1x1Plan &plan) {
    auto job = arguments_make<ForwardOperands>(task, plan);
    if (const Operation *apply = task.prologue) {
        job.source.companion = operand_data<uint4>(apply, OPERAND_SECOND_INPUT);
        job.operands = {norm_channels_make(apply),
                        operand_data<uint4>(apply, OPERAND_OUTPUT),
                        operand_data<uint8_t>(apply, OPERAND_MASK),
                        job.source.companion != nullptr,
                        apply->activation.kind == ACTIVATION_RELU,
                        operand_data<float>(apply, OPERAND_COEFFICIENTS)};
    }
    return conv1x1_dispatch<ForwardDirection>(context, task, plan, job);
}
