/* Bias, addition and activations, and their backward pass with the bias gradient. Both run
 * backwards: they follow a convolution, and the next one starts at the front. */
#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/batchnorm_tiling.cuh"
#include "device/cuda/kernels/families.cuh"

namespace {

constexpr int RESIDENT_BLOCKS = 3;

struct Arguments {
    Tiling tiling;
    uint32_t channels; /* of the tensor; the tiling may fold several positions */
    const void *input;
    const void *second; /* the addend, or where the derivative is taken */
    void *output;
    Floats bias;
    GridSums bias_gradient;
    Activation activation;
};

template <typename P> struct Item {
    P input;
    P second;

    DEVICE_INLINE void load(const Arguments &job, uint32_t index) {
        input.load(job.input, index);
        if (job.second != nullptr) {
            second.load(job.second, index);
        }
    }
};

/* IS_PLAIN: with ReLU at most, which needs no call. */
template <typename P, bool IS_PLAIN>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS) pointwise(Arguments job) {
    kernel_begin();
    float biases[P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        job.tiling, [&](Item<P> &item, uint32_t index) { item.load(job, index); },
        [&] {
            if (job.bias.data != nullptr) {
                tiling_share(job.tiling, biases,
                             [&](uint32_t column) { return job.bias.load(column % job.channels); });
            }
        },
        [&](const Item<P> &item, uint32_t index) {
            Values<P::WIDTH> values;
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                float sum = item.input[i] + biases[i] + item.second[i];
                values.at[i] = IS_PLAIN && job.activation.kind == ACTIVATION_RELU ? relu(sum) : sum;
            }
            if constexpr (!IS_PLAIN) {
                values = activate(job.activation, values);
            }
            pack_write<P>(job.output, index, values.at);
        });
}

template <typename P, bool IS_PLAIN>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    pointwise_backward(Arguments job) {
    kernel_begin();
    float parts[1][P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        job.tiling, [&](Item<P> &item, uint32_t index) { item.load(job, index); }, [] {},
        [&](const Item<P> &item, uint32_t index) {
            Values<P::WIDTH> values;
            Values<P::WIDTH> saved;
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                /* Widened outside the condition, which would otherwise become a branch. */
                float gradient = item.input[i];
                saved.at[i] = item.second[i];
                values.at[i] =
                    IS_PLAIN && job.second != nullptr && saved.at[i] <= 0.0F ? 0.0F : gradient;
            }
            if constexpr (!IS_PLAIN) {
                values = differentiate(job.activation, saved, values);
            }
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                parts[0][i] += values.at[i];
            }
            if (job.output != nullptr) {
                pack_write<P>(job.output, index, values.at);
            }
        });

    if (job.bias_gradient.rounded.data != nullptr) {
        float totals[1];
        tiling_sum(job.tiling, parts, totals);
        if (job.tiling.owns_channel()) {
            uint32_t column = blockIdx.y * job.tiling.channels + job.tiling.owned_channel();
            job.bias_gradient.add(column / job.channels, column % job.channels, totals[0]);
        }
    }
}

Tiling pointwise_tiling(const LaunchContext *context, const Operation *operation) {
    Tensor tensor = operation->operands[OPERAND_INPUT];
    bool sums = operation_has(operation, OPERAND_BIAS_GRADIENT);
    TilingKind kind = sums ? TILING_SUMMING : TILING_MAPPING;
    if (!sums && !operation_has(operation, OPERAND_BIAS)) {
        /* Channels mean nothing here, so it is one long run. */
        tensor.shape = {1, 1, {1, 1, shape_elements(&tensor.shape)}};
        return tiling_plan(context, &tensor, kind, RESIDENT_BLOCKS);
    }
    Tiling tiling = tiling_plan(context, &tensor, kind, RESIDENT_BLOCKS);
    /* Two rounds of loads cost less than a second kernel. */
    if (sums && tiling.rows <= 2 * TILING_ROWS_IN_FLIGHT * tiling.block_rows) {
        tiling.blocks_per_tile = 1;
        return tiling;
    }
    return folded_tiling(context, operation, kind, RESIDENT_BLOCKS);
}

Arguments arguments_make(const LaunchContext *context, const Operation *operation,
                         OperandRole second) {
    Arguments job = {};
    job.tiling = pointwise_tiling(context, operation);
    job.tiling.backwards = true; /* from where the convolution before it ended */
    job.input = operand_data(operation, OPERAND_INPUT);
    job.second = operand_data(operation, second);
    job.output = operand_data(operation, OPERAND_OUTPUT);
    job.channels = (uint32_t)operation->operands[OPERAND_INPUT].shape.channels;
    job.bias = operand_floats(operation, OPERAND_BIAS);
    job.bias_gradient = grid_sums_make(
        context, nullptr, operation_has(operation, OPERAND_BIAS_GRADIENT),
        job.tiling.blocks_per_tile * divide_up(job.tiling.channels, job.channels), job.channels);
    job.bias_gradient.rounded = operand_floats(operation, OPERAND_BIAS_GRADIENT);
    job.activation = operation->activation;
    return job;
}

} // namespace

cudaError_t pointwise_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, OPERAND_SECOND_INPUT);
    return with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
        using P = decltype(pack);
        auto kernel =
            activation_is_none_or_relu(job.activation) ? pointwise<P, true> : pointwise<P, false>;
        return launch_kernel(context, kernel, job.tiling.grid(), job);
    });
}

size_t pointwise_backward_workspace_bytes(const LaunchContext *context,
                                          const Operation *operation) {
    GridSums sums = arguments_make(context, operation, OPERAND_SAVED).bias_gradient;
    return grid_sums_workspace_bytes(operation_has(operation, OPERAND_BIAS_GRADIENT), sums.rows,
                                     sums.columns);
}

cudaError_t pointwise_backward_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, OPERAND_SAVED);
    NumberType type = operation->operands[OPERAND_INPUT].type;
    cudaError_t launched = with_pack(type, job.tiling.width, [&](auto pack) {
        using P = decltype(pack);
        auto kernel = activation_is_none_or_relu(job.activation) ? pointwise_backward<P, true>
                                                                 : pointwise_backward<P, false>;
        return launch_kernel(context, kernel, job.tiling.grid(), job);
    });
    return grid_sums_finish(context, job.bias_gradient, launched);
}
