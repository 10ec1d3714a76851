/* Batch norm with any activation, and group norm. Batch norm's own kernels undo ReLU with a mask of
 * bits. These compute the activation's argument again from the saved input, which the backward pass
 * reads anyway, so nothing more is stored. The tiling and the direction of each sweep are batch
 * norm's. Group norm tiles each sample on its own. */
#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/groupnorm.cuh"
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/kernels/tiling.cuh"

namespace {

constexpr int RESIDENT_BLOCKS = 2;

struct Arguments {
    Tiling tiling;
    Activation activation;
    const void *input; /* of the forward pass */
    const void *addend;
    const void *gradient;
    void *output;
    void *second_output;
    bool accumulate;
    EitherNorm norm;
    GridSums sums;
};

template <typename P> struct Item {
    P input;
    P addend;
    P gradient;

    DEVICE_INLINE void load(const Arguments &job, uint32_t index, bool is_backward) {
        input.load(job.input, index);
        if (job.addend != nullptr) {
            addend.load(job.addend, index);
        }
        if (is_backward) {
            gradient.load(job.gradient, index);
        }
    }

    template <typename Coefficients>
    DEVICE_INLINE Values<P::WIDTH> normalize(const Coefficients (&coefficients)[P::WIDTH]) const {
        Values<P::WIDTH> values;
#pragma unroll
        for (int i = 0; i < P::WIDTH; i++) {
            values.at[i] = coefficients[i].apply(input[i]) + addend[i];
        }
        return values;
    }

    /* The gradient of the activation's argument. */
    template <typename Coefficients>
    DEVICE_INLINE Values<P::WIDTH> undo(Activation activation,
                                        const Coefficients (&coefficients)[P::WIDTH]) const {
        Values<P::WIDTH> gradients;
#pragma unroll
        for (int i = 0; i < P::WIDTH; i++) {
            gradients.at[i] = gradient[i];
        }
        return differentiate(activation, normalize(coefficients), gradients);
    }
};

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS) norm_apply(Arguments job) {
    kernel_begin();
    NormCoefficients coefficients[P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        job.tiling, [&](Item<P> &item, uint32_t index) { item.load(job, index, false); },
        [&] {
            tiling_share(job.tiling, coefficients, [&](uint32_t channel) {
                return job.norm.settle(blockIdx.z, channel, blockIdx.y == 0);
            });
        },
        [&](const Item<P> &item, uint32_t index) {
            Values<P::WIDTH> values = activate(job.activation, item.normalize(coefficients));
            pack_write<P>(job.output, index, values.at);
        });
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    norm_gradient_sums(Arguments job) {
    kernel_begin();
    const Tiling &tiling = job.tiling;
    NormCoefficients coefficients[P::WIDTH] = {};
    float parts[2][P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        tiling, [&](Item<P> &item, uint32_t index) { item.load(job, index, true); },
        [&] {
            tiling_share(tiling, coefficients,
                         [&](uint32_t channel) { return job.norm.recall(blockIdx.z, channel); });
        },
        [&](const Item<P> &item, uint32_t) {
            Values<P::WIDTH> gradients = item.undo(job.activation, coefficients);
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                parts[0][i] += gradients.at[i];
                parts[1][i] =
                    fmaf(gradients.at[i], item.input[i] - coefficients[i].mean, parts[1][i]);
            }
        });

    float totals[2];
    tiling_sum(tiling, parts, totals);
    if (tiling.owns_channel()) {
        uint32_t first = job.norm.pair_index(blockIdx.z, 0, tiling.owned_channel());
        uint32_t second = first + tiling.channels;
        job.sums.add(blockIdx.y, first, totals[0]);
        job.sums.add(blockIdx.y, second, (double)totals[1] * job.norm.forward.moments[second]);
    }
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS) norm_backward(Arguments job) {
    kernel_begin();
    BackwardCoefficients coefficients[P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        job.tiling, [&](Item<P> &item, uint32_t index) { item.load(job, index, true); },
        [&] {
            tiling_share(job.tiling, coefficients, [&](uint32_t channel) {
                return job.norm.settle_backward(blockIdx.z, channel, blockIdx.y == 0);
            });
        },
        [&](const Item<P> &item, uint32_t index) {
            Values<P::WIDTH> gradients = item.undo(job.activation, coefficients);
            float values[P::WIDTH];
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                values[i] = coefficients[i].propagate(gradients.at[i], item.input[i]);
            }
            if (job.output != nullptr) {
                pack_write<P>(job.output, index, values, job.accumulate);
            }
            if (job.second_output != nullptr) {
                pack_write<P>(job.second_output, index, gradients.at);
            }
        });
}

Arguments arguments_make(const LaunchContext *context, const Operation *operation,
                         TilingKind kind) {
    bool is_backward = operation_has(operation, OPERAND_SAVED);
    Arguments job = {};
    job.tiling = tiling_plan(context, &operation->operands[OPERAND_INPUT], kind, RESIDENT_BLOCKS,
                             operation_is_groupnorm(operation->kind));
    job.activation = operation->activation;
    job.input = operand_data(operation, is_backward ? OPERAND_SAVED : OPERAND_INPUT);
    job.addend = operand_data(operation, OPERAND_SECOND_INPUT);
    job.gradient = operand_data(operation, OPERAND_INPUT);
    job.output = operand_data(operation, OPERAND_OUTPUT);
    job.second_output = operand_data(operation, OPERAND_SECOND_OUTPUT);
    job.accumulate = operation->accumulate;
    job.norm = either_norm_make(operation);
    job.sums = grid_sums_make(context, operand_data<double>(operation, OPERAND_SUMS),
                              context->deterministic, job.tiling.blocks_per_tile,
                              2 * job.tiling.samples * job.tiling.channels);
    return job;
}

} // namespace

cudaError_t norm_apply_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, TILING_MAPPING);
    return with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
        return launch_kernel(context, norm_apply<decltype(pack)>, job.tiling.grid(), job);
    });
}

size_t norm_gradient_sums_workspace_bytes(const LaunchContext *context,
                                          const Operation *operation) {
    GridSums sums = arguments_make(context, operation, TILING_SUMMING).sums;
    return grid_sums_workspace_bytes(context->deterministic, sums.rows, sums.columns);
}

cudaError_t norm_gradient_sums_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, TILING_SUMMING);
    cudaError_t launched =
        with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
            return launch_kernel(context, norm_gradient_sums<decltype(pack)>, job.tiling.grid(),
                                 job);
        });
    return grid_sums_finish(context, job.sums, launched);
}

cudaError_t norm_backward_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, TILING_MAPPING);
    return with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
        return launch_kernel(context, norm_backward<decltype(pack)>, job.tiling.grid(), job);
    });
}
