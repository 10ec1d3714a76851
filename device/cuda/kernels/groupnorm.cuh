/* The work per channel of a norm that is either batch norm or group norm, for the kernels that take
 * both. One thread of the grid `opens` each channel of each sample, and stores its results. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_GROUPNORM_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_GROUPNORM_CUH

#include "device/cuda/kernels/batchnorm.cuh"

struct BackwardCoefficients : NormCoefficients {
    float slope;
    float offset;

    /* `gradient` is that of the activation's argument. */
    DEVICE_INLINE float propagate(float gradient, float saved) const {
        return fmaf(gradient, scale, fmaf(saved - mean, slope, offset));
    }
};

struct EitherNorm {
    NormChannels forward;
    NormGradientChannels backward;
    uint32_t group_channels; /* 0: batch norm */
    uint32_t samples;

    /* Of a channel's first or second value in SUMS or MOMENTS. */
    DEVICE_INLINE uint32_t pair_index(uint32_t sample, uint32_t which, uint32_t channel) const {
        return ((group_channels > 0 ? 2 * sample : 0) + which) * forward.channels + channel;
    }

    /* From the MOMENTS of the forward pass. */
    DEVICE_INLINE NormCoefficients recall(uint32_t sample, uint32_t channel) const {
        return {forward.moments[pair_index(sample, 0, channel)],
                forward.moments[pair_index(sample, 1, channel)] *
                    forward.weight.load_or(channel, 1.0F),
                forward.bias.load_or(channel, 0.0F)};
    }

    /* Both SUMS of the channel's group, per element. */
    DEVICE_INLINE double2 average_group(uint32_t sample, uint32_t channel, bool weighted) const {
        uint32_t first = channel - channel % group_channels;
        double2 sums = {0, 0};
#pragma unroll 4
        for (uint32_t member = first; member < first + group_channels; member++) {
            double weight = weighted ? forward.weight.load_or(member, 1.0F) : 1.0F;
            sums.x += weight * forward.sums[pair_index(sample, 0, member)];
            sums.y += weight * forward.sums[pair_index(sample, 1, member)];
        }
        return {sums.x * forward.inverse_count, sums.y * forward.inverse_count};
    }

    DEVICE_INLINE NormCoefficients settle(uint32_t sample, uint32_t channel, bool opens) const {
        if (group_channels == 0) {
            return norm_coefficients(forward, channel, opens && sample == 0);
        }
        double2 means = average_group(sample, channel, false);
        float inverse = rsqrtf(relu((float)(means.y - means.x * means.x)) + forward.epsilon);
        if (opens) {
            forward.moments[pair_index(sample, 0, channel)] = (float)means.x;
            forward.moments[pair_index(sample, 1, channel)] = inverse;
        }
        return {(float)means.x, inverse * forward.weight.load_or(channel, 1.0F),
                forward.bias.load_or(channel, 0.0F)};
    }

    DEVICE_INLINE void store_group_gradients(uint32_t channel) const {
        double2 sums = {0, 0};
#pragma unroll 4
        for (uint32_t sample = 0; sample < samples; sample++) {
            sums.x += forward.sums[pair_index(sample, 0, channel)];
            sums.y += forward.sums[pair_index(sample, 1, channel)];
        }
        if (backward.bias_gradient.data != nullptr) {
            backward.bias_gradient.store(channel, (float)sums.x);
        }
        if (backward.weight_gradient.data != nullptr) {
            backward.weight_gradient.store(channel, (float)sums.y);
        }
    }

    DEVICE_INLINE BackwardCoefficients settle_backward(uint32_t sample, uint32_t channel,
                                                       bool opens) const {
        if (group_channels == 0) {
            NormGradientCoefficients batch =
                norm_gradient_coefficients(backward, channel, opens && sample == 0);
            return {recall(sample, channel), batch.slope, batch.shift};
        }
        if (opens && sample == 0) {
            store_group_gradients(channel);
        }
        double2 means = average_group(sample, channel, true);
        float inverse = forward.moments[pair_index(sample, 1, channel)];
        return {recall(sample, channel), -inverse * inverse * (float)means.y,
                -inverse * (float)means.x};
    }
};

inline EitherNorm either_norm_make(const Operation *operation) {
    const Shape &shape = operation->operands[OPERAND_INPUT].shape;
    EitherNorm norm = {norm_channels_make(operation), norm_gradient_channels_make(operation), 0,
                       (uint32_t)shape.batch};
    if (operation_is_groupnorm(operation->kind)) {
        norm.group_channels = (uint32_t)(shape.channels / operation->norm.groups);
        norm.forward.inverse_count = 1.0 / (double)(norm.group_channels * shape_positions(&shape));
        norm.forward.epsilon = operation->norm.epsilon;
    }
    return norm;
}

#endif
