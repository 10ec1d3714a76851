/* Products with a tensor of the same shape or with a factor per channel, and PReLU. A thread keeps
 * its channels' factors, and in the backward pass their sums, in registers. */
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/kernels/tiling.cuh"

namespace {

constexpr int RESIDENT_BLOCKS = 3;

struct Arguments {
    Tiling tiling;
    const void *input;
    const void *saved;
    void *output;
    Floats weight;
    GridSums sums; /* a column for each of the weight's elements */
    bool is_prelu;
    bool accumulate;
};

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) multiply_elements(Arguments job) {
    kernel_begin();
    uint32_t index = grid_thread() * P::WIDTH;
    if (index >= job.tiling.sample_elements) {
        return;
    }
    P left = pack_load<P>(job.input, index);
    P right = pack_load<P>(job.weight.data, index);
    float values[P::WIDTH];
#pragma unroll
    for (int i = 0; i < P::WIDTH; i++) {
        values[i] = left[i] * right[i];
    }
    pack_write<P>(job.output, index, values, job.accumulate);
}

template <typename P, bool IS_BACKWARD>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS) multiply_channels(Arguments job) {
    struct Item {
        P input, saved;
    };
    kernel_begin();
    const Tiling &tiling = job.tiling;
    uint32_t first = blockIdx.z * tiling.channels;
    float factors[P::WIDTH] = {};
    float parts[1][P::WIDTH] = {};
    tiling_run<P, Item>(
        tiling,
        [&](Item &item, uint32_t index) {
            item.input.load(job.input, index);
            if constexpr (IS_BACKWARD) {
                item.saved.load(job.saved, index);
            }
        },
        [&] {
            tiling_share(tiling, factors,
                         [&](uint32_t channel) { return job.weight.load(first + channel); });
        },
        [&](const Item &item, uint32_t index) {
            float values[P::WIDTH];
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                float input = item.input[i];
                float argument = IS_BACKWARD ? item.saved[i] : input;
                bool is_exempt = job.is_prelu & (argument > 0.0F);
                values[i] = is_exempt ? input : input * factors[i];
                parts[0][i] += is_exempt ? 0.0F : input * argument;
            }
            if (job.output != nullptr) {
                pack_write<P>(job.output, index, values, job.accumulate);
            }
        });
    if (IS_BACKWARD && job.sums.rounded.data != nullptr) {
        float totals[1];
        tiling_sum(tiling, parts, totals);
        if (tiling.owns_channel()) {
            job.sums.add(blockIdx.y, first + tiling.owned_channel(), totals[0]);
        }
    }
}

Arguments arguments_make(const LaunchContext *context, const Operation *operation) {
    const Shape *factors = &operation->operands[OPERAND_WEIGHT].shape;
    Arguments job = {};
    bool sums = operation_has(operation, OPERAND_WEIGHT_GRADIENT);
    job.tiling = tiling_plan(context, &operation->operands[OPERAND_INPUT],
                             sums ? TILING_SUMMING : TILING_MAPPING, RESIDENT_BLOCKS,
                             factors->batch > 1 && shape_positions(factors) == 1);
    job.input = operand_data(operation, OPERAND_INPUT);
    job.saved = operand_data(operation, OPERAND_SAVED);
    job.output = operand_data(operation, OPERAND_OUTPUT);
    job.weight = operand_floats(operation, OPERAND_WEIGHT);
    job.sums = grid_sums_make(context, nullptr, sums, job.tiling.blocks_per_tile,
                              job.tiling.samples * job.tiling.channels);
    job.sums.rounded = operand_floats(operation, OPERAND_WEIGHT_GRADIENT);
    job.is_prelu = operation->is_prelu;
    job.accumulate = operation->accumulate;
    return job;
}

} // namespace

cudaError_t multiply_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation);
    return with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
        using P = decltype(pack);
        if (shape_positions(&operation->operands[OPERAND_WEIGHT].shape) > 1) {
            return launch_kernel(context, multiply_elements<P>,
                                 divide_up(job.tiling.sample_elements / P::WIDTH, BLOCK_THREADS),
                                 job);
        }
        return launch_kernel(context, multiply_channels<P, false>, job.tiling.grid(), job);
    });
}

size_t multiply_backward_workspace_bytes(const LaunchContext *context, const Operation *operation) {
    GridSums sums = arguments_make(context, operation).sums;
    return grid_sums_workspace_bytes(operation_has(operation, OPERAND_WEIGHT_GRADIENT), sums.rows,
                                     sums.columns);
}

cudaError_t multiply_backward_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = arguments_make(context, operation);
    cudaError_t launched =
        with_pack(operation->operands[OPERAND_INPUT].type, job.tiling.width, [&](auto pack) {
            return launch_kernel(context, multiply_channels<decltype(pack), true>,
                                 job.tiling.grid(), job);
        });
    return grid_sums_finish(context, job.sums, launched);
}
