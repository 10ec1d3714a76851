/* Batch norm's backward pass: the gradient's sums, backwards, and then the input gradient,
 * forwards from where the sums ended. */
#include "device/cuda/kernels/batchnorm.cuh"
#include "device/cuda/kernels/batchnorm_tiling.cuh"
#include "device/cuda/kernels/families.cuh"

namespace {

constexpr int SUMS_BLOCKS = 3;
constexpr int BACKWARD_BLOCKS = 2;

struct Sources {
    const void *gradient;
    const void *saved; /* NULL when the result does not depend on it */
    const uint8_t *mask;
};

template <typename P> struct Item {
    P gradient;
    P saved;
    uint32_t mask_byte;

    DEVICE_INLINE void load(const Sources &sources, uint32_t index) {
        gradient.load(sources.gradient, index);
        if (sources.saved != nullptr) {
            saved.load(sources.saved, index);
        }
        mask_byte = sources.mask != nullptr ? sources.mask[index / WIDE] : 0xFFU;
    }

    /* Element `i` of the pack at `index`. */
    DEVICE_INLINE float masked(uint32_t index, int i) const {
        uint32_t bit = P::WIDTH == WIDE ? i : index % WIDE;
        float value = gradient[i];
        return (mask_byte & (1U << bit)) != 0 ? value : 0.0F;
    }
};

struct SumsArguments {
    Tiling tiling;
    Sources sources;
    const float *moments;
    GridSums sums;
    void *masked_output;
    Divisor channels;
};

template <typename P, bool STORES>
__global__ void __launch_bounds__(BLOCK_THREADS, SUMS_BLOCKS)
    batchnorm_gradient_sums(SumsArguments job) {
    kernel_begin();
    const Tiling &tiling = job.tiling;
    float means[P::WIDTH] = {};
    float inverse_deviation = 0.0F;
    float parts[2][P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        tiling, [&](Item<P> &item, uint32_t index) { item.load(job.sources, index); },
        [&] {
            tiling_share(tiling, means, [&](uint32_t column) {
                uint32_t channel = job.channels.split(column);
                inverse_deviation = job.moments[job.channels.value + channel];
                return job.moments[channel];
            });
        },
        [&](const Item<P> &item, uint32_t index) {
            float gradients[P::WIDTH];
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                gradients[i] = item.masked(index, i);
                parts[0][i] += gradients[i];
                parts[1][i] = fmaf(gradients[i], item.saved[i] - means[i], parts[1][i]);
            }
            if constexpr (STORES) {
                pack_write<P>(job.masked_output, index, gradients);
            }
        });

    float totals[2];
    tiling_sum(tiling, parts, totals);
    if (tiling.owns_channel()) {
        folded_add(tiling, job.sums, totals[0], (double)totals[1] * inverse_deviation);
    }
}

struct BackwardArguments {
    Tiling tiling;
    Sources sources;
    NormGradientChannels norm;
    void *output;
    void *masked_output;
    Divisor channels;
    const void *held; /* OUTPUT, or an ADDEND with a gap after each run of OUTPUT's elements */
    Divisor held_run;
    uint32_t held_gap;
};

template <typename P, bool ACCUMULATES>
__global__ void __launch_bounds__(BLOCK_THREADS, BACKWARD_BLOCKS)
    batchnorm_backward(BackwardArguments job) {
    struct HeldItem : Item<P> {
        P held;
    };
    kernel_begin();
    NormGradientCoefficients coefficients[P::WIDTH] = {};
    tiling_run<P, HeldItem>(
        job.tiling,
        [&](HeldItem &item, uint32_t index) {
            item.load(job.sources, index);
            if constexpr (ACCUMULATES) {
                item.held.load(job.held, index + job.held_run.quotient(index) * job.held_gap);
            }
        },
        [&] {
            tiling_share(job.tiling, coefficients, [&](uint32_t column) {
                uint32_t channel = job.channels.split(column);
                return norm_gradient_coefficients(job.norm, channel, blockIdx.y + column == 0);
            });
        },
        [&](const HeldItem &item, uint32_t index) {
            float gradients[P::WIDTH];
            float values[P::WIDTH];
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                gradients[i] = item.masked(index, i);
                values[i] = coefficients[i].apply(gradients[i], item.saved[i]);
                if constexpr (ACCUMULATES) {
                    values[i] += item.held[i];
                }
            }
            if (job.output != nullptr) {
                pack_write<P>(job.output, index, values);
            }
            if (job.masked_output != nullptr) {
                pack_write<P>(job.masked_output, index, gradients);
            }
        });
}

struct CoefficientArguments {
    NormGradientChannels norm;
    float *output;
};

__global__ void __launch_bounds__(BLOCK_THREADS)
    batchnorm_gradient_coefficients(CoefficientArguments job) {
    kernel_begin();
    uint32_t channel = grid_thread();
    uint32_t channels = job.norm.channels;
    if (channel < channels) {
        NormGradientCoefficients own = norm_gradient_coefficients(job.norm, channel, true);
        job.output[COEFFICIENT_MEAN * channels + channel] = own.mean;
        job.output[COEFFICIENT_SCALE * channels + channel] = own.scale;
        job.output[COEFFICIENT_SHIFT * channels + channel] = own.shift;
        job.output[COEFFICIENT_SLOPE * channels + channel] = own.slope;
    }
}

Sources sources_make(const Operation *operation) {
    return {operand_data(operation, OPERAND_INPUT), operand_data(operation, OPERAND_SAVED),
            operand_data<uint8_t>(operation, OPERAND_MASK)};
}

Tiling sums_tiling(const LaunchContext *context, const Operation *operation) {
    return folded_tiling(context, operation, TILING_SUMMING, SUMS_BLOCKS);
}

} // namespace

size_t batchnorm_gradient_sums_workspace_bytes(const LaunchContext *context,
                                               const Operation *operation) {
    GridSums sums = folded_sums(context, operation, sums_tiling(context, operation));
    return grid_sums_workspace_bytes(context->deterministic, sums.rows, sums.columns);
}

cudaError_t batchnorm_gradient_sums_launch(const LaunchContext *context,
                                           const Operation *operation) {
    Tiling tiling = sums_tiling(context, operation);
    SumsArguments job = {tiling,
                         sources_make(operation),
                         operand_data<float>(operation, OPERAND_MOMENTS),
                         folded_sums(context, operation, tiling),
                         operand_data(operation, OPERAND_OUTPUT),
                         divisor_make(norm_count_channels(operation))};
    NumberType type = operation->operands[OPERAND_INPUT].type;
    cudaError_t launched = with_pack(type, tiling.width, [&](auto pack) {
        using P = decltype(pack);
        auto kernel = job.masked_output != nullptr ? batchnorm_gradient_sums<P, true>
                                                   : batchnorm_gradient_sums<P, false>;
        return launch_kernel(context, kernel, tiling.grid(), job);
    });
    return grid_sums_finish(context, job.sums, launched);
}

cudaError_t batchnorm_backward_launch(const LaunchContext *context, const Operation *operation) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    BackwardArguments job = {folded_tiling(context, operation, TILING_MAPPING, BACKWARD_BLOCKS),
                             sources_make(operation),
                             norm_gradient_channels_make(operation),
                             operand_data(operation, OPERAND_OUTPUT),
                             operand_data(operation, OPERAND_SECOND_OUTPUT),
                             divisor_make(input->shape.channels),
                             operation->accumulate ? operand_data(operation, OPERAND_OUTPUT)
                                                   : nullptr,
                             divisor_make(1)};
    if (operation_has(operation, OPERAND_ADDEND)) {
        const Tensor *addend = &operation->operands[OPERAND_ADDEND];
        int64_t plane = input->layout == LAYOUT_CHANNELS_FIRST ? shape_positions(&input->shape) : 1;
        job.held = addend->data;
        job.held_run = divisor_make(input->shape.channels * plane);
        job.held_gap = (uint32_t)((addend->shape.channels - input->shape.channels) * plane);
    }
    if (job.output == nullptr) {
        job.sources.saved = nullptr;
    }
    if (job.output == nullptr && job.masked_output == nullptr) {
        job.tiling.rows = 0;
        job.tiling.blocks_per_tile = 1;
    }
    return with_pack(input->type, job.tiling.width, [&](auto pack) {
        using P = decltype(pack);
        auto kernel =
            job.held != nullptr ? batchnorm_backward<P, true> : batchnorm_backward<P, false>;
        return launch_kernel(context, kernel, job.tiling.grid(), job);
    });
}

cudaError_t batchnorm_gradient_coefficients_launch(const LaunchContext *context,
                                                   const Operation *operation) {
    CoefficientArguments job = {norm_gradient_channels_make(operation),
                                operand_data<float>(operation, OPERAND_OUTPUT)};
    return launch_kernel(context, batchnorm_gradient_coefficients,
                         divide_up(job.norm.channels, BLOCK_THREADS), job);
}
