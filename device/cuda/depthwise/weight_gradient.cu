/* The weight gradient walks as the forward direction does. The pending rows hold the output's
 * gradient, and the filter's registers hold sums. Each block adds up its teams' sums, and a second
 * kernel the blocks', both in a fixed order and in FP32 or better. */
#include "device/cuda/depthwise/depthwise.cuh"
#include "device/cuda/kernels/sums.cuh"

namespace {

struct Arguments {
    DepthwisePlan plan;
    const uint32_t *source;
    const uint32_t *gradient;
    GridSums sums;
};

/* One row of the filter at a time passes through shared memory. */
template <int KERNEL, int THREADS>
DEVICE_INLINE void add_teams(const Arguments &job, const float (&sums)[KERNEL * KERNEL][PAIR]) {
    __shared__ float shared[THREADS * PAIR * KERNEL];
    uint32_t count = job.plan.lanes.value * PAIR * KERNEL;
#pragma unroll
    for (int down = 0; down < KERNEL; down++) {
        __syncthreads();
        row_visit<KERNEL>([&](int along, int i) {
            shared[(threadIdx.x * PAIR + i) * KERNEL + along] = sums[down * KERNEL + along][i];
        });
        __syncthreads();
#pragma unroll 1
        for (uint32_t item = threadIdx.x; item < count; item += blockDim.x) {
            float total = 0;
#pragma unroll 4
            for (uint32_t team = 0; team < job.plan.teams; team++) {
                total += shared[team * count + item];
            }
            uint32_t channel = blockIdx.x * job.plan.lanes.value * PAIR + item / KERNEL;
            job.sums.add(blockIdx.y, (channel * KERNEL + down) * KERNEL + item % KERNEL, total);
        }
    }
}

template <NumberType TYPE, typename Strip>
__global__ void __launch_bounds__(Strip::THREADS, 1) depthwise_weight_gradient(Arguments job) {
    constexpr int LOWEST = Strip::PENDING - 1;
    const DepthwisePlan &plan = job.plan;
    float sums[Strip::KERNEL * Strip::KERNEL][PAIR] = {};
    kernel_begin();
    Strip::visit(plan, DepthwiseThread(plan), [&](const Strip &strip) {
        uint32_t source_words[Strip::SOURCE_STEP][Strip::SOURCE_COLUMNS];
        uint32_t gradient_words[Strip::RESULT_COLUMNS];
        float gradients[Strip::PENDING][Strip::RESULT_COLUMNS][PAIR] = {};
        strip.result_row(plan, strip.first, LOWEST).load(job.gradient, gradient_words);
#pragma unroll
        for (int step = 0; step < Strip::SOURCE_STEP; step++) {
            strip.source_row(plan, strip.first, step).load(job.source, source_words[step]);
        }
#pragma unroll 1
        for (int turn = strip.first; turn < strip.end_turn(); turn++) {
            Strip::advance(gradients);
            row_widen<TYPE>(gradient_words, gradients[LOWEST]);
            strip.result_row(plan, turn + 1, LOWEST).load(job.gradient, gradient_words);
#pragma unroll
            for (int step = 0; step < Strip::SOURCE_STEP; step++) {
                float values[Strip::SOURCE_COLUMNS][PAIR];
                row_widen<TYPE>(source_words[step], values);
                strip.source_row(plan, turn + 1, step).load(job.source, source_words[step]);
                if (strip.source_row(plan, turn, step).present != 0) {
                    Strip::visit_products(step, [&](int from, int pending, int to, int tap, int i) {
                        sums[tap][i] =
                            fmaf(values[from][i], gradients[pending][to][i], sums[tap][i]);
                    });
                }
            }
        }
    });
    add_teams<Strip::KERNEL, Strip::THREADS>(job, sums);
}

uint32_t count_weights(const DepthwisePlan &plan) {
    int kernel = DEPTHWISE_FORMS[plan.form].kernel;
    return plan.pairs * PAIR * kernel * kernel;
}

} // namespace

size_t depthwise_weight_gradient_workspace_bytes(const DepthwisePlan &plan) {
    return grid_sums_workspace_bytes(true, plan.slice_blocks, count_weights(plan));
}

cudaError_t depthwise_weight_gradient_launch(const LaunchContext *context, const Task *task,
                                             const DepthwisePlan &plan) {
    const Operation *operation = task->operation;
    Arguments job = {
        plan, operand_data<uint32_t>(operation, OPERAND_SAVED),
        operand_data<uint32_t>(operation, OPERAND_INPUT),
        grid_sums_make(context, nullptr, true, plan.slice_blocks, count_weights(plan))};
    job.sums.rounded = operand_floats(operation, OPERAND_OUTPUT);
    cudaError_t launched = with_instance(job.sums.rounded.type, plan.form, [&](auto instance) {
        using Instance = decltype(instance);
        return launch_kernel(
            context,
            depthwise_weight_gradient<Instance::TYPE, DepthwiseStrip<Instance::FORM, false>>,
            plan.grid(), job, plan.teams * plan.lanes.value);
    });
    return grid_sums_finish(context, job.sums, launched);
}
