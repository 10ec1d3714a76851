/* The forward direction and the input gradient. */
#include "device/cuda/line/result.cuh"

namespace line {
namespace {

/* The two warpgroups meet here from different instructions. */
DEVICE_INLINE void warpgroups_meet() {
    HOPPER_ASM("bar.sync 1, %0;" ::"n"(BLOCK_THREADS) : "memory");
}

/* The first warpgroup waits for the other before its products, and the second after them, a chunk
 * behind. So one multiplies while the other normalizes. */
template <typename Direction, template <typename> typename Source>
__global__ void HOPPER_BOUNDS(BLOCK_THREADS, 1)
    line_fused(const __grid_constant__ Arguments<typename Direction::Operands> job) {
    if constexpr (HAS_WARPGROUPS) {
        const Plan &plan = job.plan;
        Source<Direction> source = {job};
        ResultSide<Direction> result = {job, {}, {}, {}, {}};
        if (!job.filter_is_settled) {
            kernel_await_predecessor();
        }
        source.load_filter();
        kernel_begin();
        source.load(0);
        result.open();
        source.open();
        filter_slice_await();

        uint32_t warpgroup = warp_uniform(threadIdx.x / WARPGROUP_THREADS);
        uint32_t written = 0;
        uint32_t read = warpgroup * MATRIX_PLACES;
#pragma unroll 1
        for (uint32_t chunk = 0; chunk <= plan.block_chunks + plan.reach; chunk++) {
            uint32_t finished = chunk - plan.reach - warpgroup;
            bool finishes = finished < plan.block_chunks;
            source.store(chunk, written);
            written = plan.wrap(written + FUSED_CHUNK);
            warpgroup_publish();
            if (finishes) {
                result.load(finished);
            }
            source.load(chunk + 1);
            if (warpgroup == 0) {
                warpgroups_meet();
            }
            if (finishes) {
                float matrix[CHANNELS / 2] = {};
                source.multiply(read, matrix);
                warpgroup_await(matrix);
                read = plan.wrap(read + FUSED_CHUNK);
                result.store(matrix);
            }
            if (warpgroup == 1) {
                warpgroups_meet();
            }
        }
        if (job.sums != nullptr) {
            result.close();
        }
    }
}

template <template <NumberType> typename Direction, template <typename> typename Source>
cudaError_t launch_direction(const LaunchContext *context, const Task &task, const Plan &plan) {
    Arguments<typename Direction<NUMBER_FP16>::Operands> job = {};
    job.plan = plan;
    if (task.epilogue != nullptr && task.epilogue->kind == OPERATION_POINTWISE) {
        job.adds_bias = true;
        job.relu = task.epilogue->activation.kind == ACTIVATION_RELU;
        job.bias = operand_floats(task.epilogue, OPERAND_BIAS);
    }
    direction_describe(task, &job);
    auto kernel = task.operation->operands[OPERAND_INPUT].type == NUMBER_FP16
                      ? line_fused<Direction<NUMBER_FP16>, Source>
                      : line_fused<Direction<NUMBER_BF16>, Source>;
    return launch_with_shared(context, kernel, dim3(plan.slices, plan.blocks), job, BLOCK_THREADS,
                              plan.shared_bytes);
}

} // namespace

cudaError_t launch_fused(const LaunchContext *context, const Task &task, const Plan &plan) {
    auto direction = plan.is_stem ? launch_direction<ForwardDirection, StemSource>
                     : task.operation->kind == OPERATION_CONVOLUTION_FORWARD
                         ? launch_direction<ForwardDirection, WideSource>
                         : launch_direction<GradientDirection, WideSource>;
    return direction(context, task, plan);
}

} // namespace line
