/* Batch norm with any activation, and group norm. Batch norm's own kernels undo ReLU with a mask of
 * bits. These compute the activation's argument again from the saved input, which the backward pass
 * reads anyway, so nothing more is stored. The tiling and the direction of each sweep are batch
 * norm's. Group norm tiles each sample on its own; its blocks leave partial sums per channel, and a
 * small kernel between the two sweeps turns each group's into coefficients. */
#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/batchnorm.cuh"
#include "device/cuda/kernels/families.cuh"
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
    NormChannels forward;
    NormGradientChannels backward;
    GridSums sums;
    uint32_t group_channels; /* 0: batch norm */
    double inverse_group_count;
    float *group_terms; /* laid out as the moments, which they are in the forward pass */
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

/* One of the block's sample's two values for a channel. */
DEVICE_INLINE size_t pair_index(const Arguments &job, uint32_t which, uint32_t channel) {
    return (size_t)(2 * blockIdx.z + which) * job.tiling.channels + channel;
}

DEVICE_INLINE NormCoefficients recall_coefficients(const Arguments &job, uint32_t channel) {
    const NormChannels &norm = job.forward;
    return {norm.moments[pair_index(job, 0, channel)],
            norm.moments[pair_index(job, 1, channel)] * norm.weight.load_or(channel, 1.0F),
            norm.bias.load_or(channel, 0.0F)};
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS) norm_apply(Arguments job) {
    kernel_begin();
    NormCoefficients coefficients[P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        job.tiling, [&](Item<P> &item, uint32_t index) { item.load(job, index, false); },
        [&] {
            tiling_share(job.tiling, coefficients, [&](uint32_t channel) {
                return job.group_channels > 0
                           ? recall_coefficients(job, channel)
                           : norm_coefficients(job.forward, channel, blockIdx.y == 0);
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
                         [&](uint32_t channel) { return recall_coefficients(job, channel); });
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
        uint32_t channel = tiling.owned_channel();
        job.sums.add(tiling.block_number(), channel, totals[0]);
        job.sums.add(tiling.block_number(), tiling.channels + channel,
                     (double)totals[1] * job.forward.moments[pair_index(job, 1, channel)]);
    }
}

/* A block of whole warps for each group along x and each sample along z. Forward its terms are the
 * mean and the inverse deviation; backward, the offset and the slope of the input's gradient. */
template <bool IS_BACKWARD>
__global__ void __launch_bounds__(BLOCK_THREADS) settle_groups(Arguments job) {
    __shared__ double2 warp_sums[BLOCK_THREADS / WARP_THREADS];
    kernel_begin();
    uint32_t size = job.group_channels;
    uint32_t first = blockIdx.x * size;
    uint32_t rows = job.sums.rows / gridDim.z;
    double2 sums = {0, 0};
#pragma unroll 4
    for (uint32_t item = threadIdx.x; item < rows * size; item += blockDim.x) {
        uint32_t channel = first + item % size;
        const double *pair = job.sums.partials +
                             (size_t)(blockIdx.z * rows + item / size) * job.sums.columns + channel;
        double weight = IS_BACKWARD ? job.forward.weight.load_or(channel, 1.0F) : 1.0F;
        sums.x += weight * pair[0];
        sums.y += weight * pair[job.tiling.channels];
    }
    sums = {lanes_sum(sums.x, WARP_THREADS), lanes_sum(sums.y, WARP_THREADS)};
    if (threadIdx.x % WARP_THREADS == 0) {
        warp_sums[threadIdx.x / WARP_THREADS] = sums;
    }
    __syncthreads();
    double2 means = {0, 0};
    for (uint32_t warp = 0; warp < blockDim.x / WARP_THREADS; warp++) {
        means.x += warp_sums[warp].x * job.inverse_group_count;
        means.y += warp_sums[warp].y * job.inverse_group_count;
    }
    float2 terms;
    if constexpr (IS_BACKWARD) {
        float inverse = job.forward.moments[pair_index(job, 1, first)];
        terms = {-inverse * (float)means.x, -inverse * inverse * (float)means.y};
    } else {
        terms = {(float)means.x,
                 rsqrtf(relu((float)(means.y - means.x * means.x)) + job.forward.epsilon)};
    }
    for (uint32_t channel = first + threadIdx.x; channel < first + size; channel += blockDim.x) {
        job.group_terms[pair_index(job, 0, channel)] = terms.x;
        job.group_terms[pair_index(job, 1, channel)] = terms.y;
    }
}

struct BackwardCoefficients : NormCoefficients {
    float slope;
    float offset;
};

DEVICE_INLINE BackwardCoefficients backward_coefficients(const Arguments &job, uint32_t channel) {
    if (job.group_channels > 0) {
        return {recall_coefficients(job, channel), job.group_terms[pair_index(job, 1, channel)],
                job.group_terms[pair_index(job, 0, channel)]};
    }
    NormGradientCoefficients batch =
        norm_gradient_coefficients(job.backward, channel, blockIdx.y == 0);
    return {recall_coefficients(job, channel), batch.slope, batch.shift};
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS) norm_backward(Arguments job) {
    kernel_begin();
    BackwardCoefficients coefficients[P::WIDTH] = {};
    tiling_run<P, Item<P>>(
        job.tiling, [&](Item<P> &item, uint32_t index) { item.load(job, index, true); },
        [&] {
            tiling_share(job.tiling, coefficients,
                         [&](uint32_t channel) { return backward_coefficients(job, channel); });
        },
        [&](const Item<P> &item, uint32_t index) {
            Values<P::WIDTH> gradients = item.undo(job.activation, coefficients);
            float values[P::WIDTH];
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                const BackwardCoefficients &own = coefficients[i];
                values[i] = fmaf(gradients.at[i], own.scale,
                                 fmaf(item.input[i] - own.mean, own.slope, own.offset));
            }
            if (job.output != nullptr) {
                pack_write<P>(job.output, index, values, job.accumulate);
            }
            if (job.second_output != nullptr) {
                pack_write<P>(job.second_output, index, gradients.at);
            }
        });
}

void describe_groups(const LaunchContext *context, const Operation *operation, Arguments *job) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    bool is_backward = operation->kind == OPERATION_GROUPNORM_BACKWARD;
    Tiling summing = is_backward
                         ? tiling_plan(context, input, TILING_SUMMING, RESIDENT_BLOCKS, true)
                         : statistics_tiling(context, operation);
    job->forward.moments = operand_data<float>(operation, OPERAND_MOMENTS);
    job->forward.weight = operand_floats(operation, OPERAND_WEIGHT);
    job->forward.bias = operand_floats(operation, OPERAND_BIAS);
    job->forward.epsilon = operation->norm.epsilon;
    job->sums =
        grid_sums_stage(context, summing.samples * summing.blocks_per_tile, 2 * summing.channels);
    job->group_channels = summing.channels / operation->norm.groups;
    job->inverse_group_count = (double)operation->norm.groups / summing.sample_elements;
    job->group_terms =
        is_backward ? reinterpret_cast<float *>(reinterpret_cast<uintptr_t>(context->workspace) +
                                                grid_sums_staged_bytes(job->sums))
                    : job->forward.moments;
}

Arguments arguments_make(const LaunchContext *context, const Operation *operation,
                         TilingKind kind) {
    bool is_backward = operation_has(operation, OPERAND_SAVED);
    bool has_groups = operation->kind == OPERATION_GROUPNORM_FORWARD ||
                      operation->kind == OPERATION_GROUPNORM_BACKWARD;
    Arguments job = {};
    job.tiling = tiling_plan(context, &operation->operands[OPERAND_INPUT], kind, RESIDENT_BLOCKS,
                             has_groups);
    job.activation = operation->activation;
    job.input = operand_data(operation, is_backward ? OPERAND_SAVED : OPERAND_INPUT);
    job.addend = operand_data(operation, OPERAND_SECOND_INPUT);
    job.gradient = operand_data(operation, OPERAND_INPUT);
    job.output = operand_data(operation, OPERAND_OUTPUT);
    job.second_output = operand_data(operation, OPERAND_SECOND_OUTPUT);
    job.accumulate = operation->accumulate;
    if (has_groups) {
        describe_groups(context, operation, &job);
        return job;
    }
    job.forward = norm_channels_make(operation);
    job.backward = norm_gradient_channels_make(operation);
    job.sums =
        grid_sums_make(context, operand_data<double>(operation, OPERAND_SUMS),
                       context->deterministic, job.tiling.blocks_per_tile, 2 * job.tiling.channels);
    return job;
}

cudaError_t launch_gradient_sums(const LaunchContext *context, const Operation *operation,
                                 const Arguments &job) {
    return with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
        return launch_kernel(context, norm_gradient_sums<decltype(pack)>, job.tiling.grid(), job);
    });
}

template <bool IS_BACKWARD>
cudaError_t launch_settling(const LaunchContext *context, const Arguments &job) {
    uint32_t items = job.sums.rows / job.tiling.samples * job.group_channels;
    uint32_t threads = WARP_THREADS * power_of_two_reaching(divide_up(items, 2 * WARP_THREADS),
                                                            BLOCK_THREADS / WARP_THREADS);
    return launch_kernel(context, settle_groups<IS_BACKWARD>,
                         dim3(job.tiling.channels / job.group_channels, 1, job.tiling.samples), job,
                         threads);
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
    return grid_sums_finish(context, job.sums, launch_gradient_sums(context, operation, job));
}

cudaError_t norm_backward_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, TILING_MAPPING);
    return with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
        return launch_kernel(context, norm_backward<decltype(pack)>, job.tiling.grid(), job);
    });
}

size_t groupnorm_workspace_bytes(const LaunchContext *context, const Operation *operation) {
    return grid_sums_staged_bytes(arguments_make(context, operation, TILING_SUMMING).sums) +
           tensor_bytes(&operation->operands[OPERAND_MOMENTS]);
}

cudaError_t groupnorm_forward_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, TILING_SUMMING);
    TRY_LAUNCH(statistics_launch(context, &operation->operands[OPERAND_INPUT],
                                 statistics_tiling(context, operation), job.sums));
    TRY_LAUNCH(launch_settling<false>(context, job));
    return norm_apply_launch(context, operation);
}

cudaError_t groupnorm_backward_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation, TILING_SUMMING);
    TRY_LAUNCH(launch_gradient_sums(context, operation, job));
    TRY_LAUNCH(grid_sums_finish_affine(context, operation, job.sums));
    TRY_LAUNCH(launch_settling<true>(context, job));
    return norm_backward_launch(context, operation);
}
