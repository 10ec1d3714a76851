/* Batch norm's work per channel, for every kernel that normalizes: coefficients from the sums, and
 * the per-channel results, which one thread of the grid `publishes` for each channel. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_BATCHNORM_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_BATCHNORM_CUH

#include "device/cuda/kernels/numbers.cuh"

/* The per-channel operands of BATCHNORM_APPLY. */
struct NormChannels {
    const double *sums; /* NULL: use `running` */
    float *moments;
    float *running;
    Floats weight;
    Floats bias;
    double inverse_count;
    uint32_t channels;
    float epsilon;
    float momentum;
    float unbiasing; /* count / (count - 1) */
};

/* The mean stays apart: folded into `shift`, a large one would cancel the result's digits. */
struct NormCoefficients {
    float mean;
    float scale;
    float shift;

    DEVICE_INLINE float apply(float value) const {
        return fmaf(value - mean, scale, shift);
    }
};

inline uint32_t norm_count_channels(const Operation *operation) {
    const Tensor *operands = operation->operands;
    OperandRole pairs = operation_has(operation, OPERAND_SUMS) ? OPERAND_SUMS : OPERAND_RUNNING;
    return (uint32_t)(operation_has(operation, OPERAND_INPUT)
                          ? operands[OPERAND_INPUT].shape.channels
                          : shape_elements(&operands[pairs].shape) / 2);
}

inline NormChannels norm_channels_make(const Operation *operation) {
    double count = operation->batchnorm.count;
    NormChannels norm;
    norm.sums = operand_data<double>(operation, OPERAND_SUMS);
    norm.moments = operand_data<float>(operation, OPERAND_MOMENTS);
    norm.running = operand_data<float>(operation, OPERAND_RUNNING);
    norm.weight = operand_floats(operation, OPERAND_WEIGHT);
    norm.bias = operand_floats(operation, OPERAND_BIAS);
    norm.inverse_count = count > 0 ? 1 / count : 0;
    norm.channels = norm_count_channels(operation);
    norm.epsilon = operation->batchnorm.epsilon;
    norm.momentum = operation->batchnorm.momentum;
    norm.unbiasing = count > 1 ? (float)(count / (count - 1)) : 1.0F;
    return norm;
}

DEVICE_INLINE NormCoefficients norm_coefficients(const NormChannels &norm, uint32_t channel,
                                                 bool publishes) {
    uint32_t second = norm.channels + channel;
    bool training = norm.sums != nullptr;
    bool moves_running = training && publishes && norm.running != nullptr;

    /* All loads come first, so that they cost one trip to memory. */
    uint32_t weight_bits = norm.weight.load_bits_or(channel, 1.0F);
    uint32_t bias_bits = norm.bias.load_bits_or(channel, 0.0F);
    float running_mean = !training || moves_running ? norm.running[channel] : 0.0F;
    float running_variance = !training || moves_running ? norm.running[second] : 0.0F;
    double sum = training ? norm.sums[channel] : 0.0;
    double square_sum = training ? norm.sums[second] : 0.0;

    double exact_mean = sum * norm.inverse_count;
    float mean = training ? (float)exact_mean : running_mean;
    float mean_error = training ? (float)(exact_mean - mean) : 0.0F;
    float variance = training
                         ? relu((float)(square_sum * norm.inverse_count - exact_mean * exact_mean))
                         : running_variance;
    float inverse_deviation = rsqrtf(variance + norm.epsilon);

    if (training && publishes && norm.moments != nullptr) {
        norm.moments[channel] = mean;
        norm.moments[second] = inverse_deviation;
    }
    if (moves_running) {
        float kept = 1.0F - norm.momentum;
        norm.running[channel] = kept * running_mean + norm.momentum * mean;
        norm.running[second] = kept * running_variance + norm.momentum * variance * norm.unbiasing;
    }
    float scale = inverse_deviation * norm.weight.widen(weight_bits);
    return {mean, scale, norm.bias.widen(bias_bits) - mean_error * scale};
}

/* Those of an addend with a norm of its own; without COEFFICIENTS they change nothing. */
DEVICE_INLINE NormCoefficients norm_addend_coefficients(const float *coefficients,
                                                        uint32_t channels, uint32_t channel) {
    if (coefficients == nullptr) {
        return {0.0F, 1.0F, 0.0F};
    }
    return {coefficients[COEFFICIENT_MEAN * channels + channel],
            coefficients[COEFFICIENT_SCALE * channels + channel],
            coefficients[COEFFICIENT_SHIFT * channels + channel]};
}

/* Those of the forward pass, from its MOMENTS. */
DEVICE_INLINE NormCoefficients norm_recall_coefficients(const NormChannels &norm,
                                                        uint32_t channel) {
    return {norm.moments[channel],
            norm.moments[norm.channels + channel] * norm.weight.load_or(channel, 1.0F),
            norm.bias.load_or(channel, 0.0F)};
}

/* The per-channel operands of BATCHNORM_BACKWARD. */
struct NormGradientChannels {
    const double *sums;
    const float *moments;
    Floats weight;
    Floats weight_gradient;
    Floats bias_gradient;
    double inverse_count;
    uint32_t channels;
    float gradient_share;
};

struct alignas(16) NormGradientCoefficients {
    float mean;
    float scale;
    float slope;
    float shift;

    /* `gradient` is already masked. */
    DEVICE_INLINE float apply(float gradient, float saved) const {
        return fmaf(gradient, scale, fmaf(saved - mean, slope, shift));
    }
};

inline NormGradientChannels norm_gradient_channels_make(const Operation *operation) {
    NormGradientChannels norm;
    norm.sums = operand_data<double>(operation, OPERAND_SUMS);
    norm.moments = operand_data<float>(operation, OPERAND_MOMENTS);
    norm.weight = operand_floats(operation, OPERAND_WEIGHT);
    norm.weight_gradient = operand_floats(operation, OPERAND_WEIGHT_GRADIENT);
    norm.bias_gradient = operand_floats(operation, OPERAND_BIAS_GRADIENT);
    norm.inverse_count = 1 / operation->batchnorm.count;
    norm.channels = norm_count_channels(operation);
    norm.gradient_share = operation->batchnorm.gradient_share;
    return norm;
}

DEVICE_INLINE NormGradientCoefficients norm_gradient_coefficients(const NormGradientChannels &norm,
                                                                  uint32_t channel,
                                                                  bool publishes) {
    uint32_t weight_bits = norm.weight.load_bits_or(channel, 1.0F);
    float mean = norm.moments[channel];
    float inverse_deviation = norm.moments[norm.channels + channel];
    double sum = norm.sums[channel];
    double product_sum = norm.sums[norm.channels + channel];

    if (publishes && norm.weight_gradient.data != nullptr) {
        norm.weight_gradient.store(channel, (float)(product_sum * norm.gradient_share));
    }
    if (publishes && norm.bias_gradient.data != nullptr) {
        norm.bias_gradient.store(channel, (float)(sum * norm.gradient_share));
    }
    float scale = norm.weight.widen(weight_bits) * inverse_deviation;
    return {mean, scale, -scale * inverse_deviation * (float)(product_sum * norm.inverse_count),
            -scale * (float)(sum * norm.inverse_count)};
}

/* Applies ReLU if asked, and returns the mask bits of these elements. */
template <int WIDTH> DEVICE_INLINE uint32_t norm_activate(float (&values)[WIDTH], bool with_relu) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        bool blocked = values[i] <= 0.0F;
        bits |= blocked ? 0U : 1U << i;
        values[i] = blocked && with_relu ? 0.0F : values[i];
    }
    return bits;
}

#endif
