/* The forward direction and the input gradient. Two warpgroups fill the ring, and two multiply. All
 * meet once for each chunk of the source. */
#include "device/cuda/line/result.cuh"

namespace line {
namespace {

constexpr int THREADS = 2 * FUSED_ROLE_THREADS;

DEVICE_INLINE void pass_chunk() {
    threads_meet<1, THREADS>();
}

template <typename Source> DEVICE_INLINE void fill_ring(const typename Source::Job &job) {
    const Plan &plan = job.plan;
    Source source = {job};
    source.load(0);
    source.open();
#pragma unroll 1
    for (uint32_t chunk = 0, start = 0; chunk < plan.block_chunks + plan.reach; chunk++) {
        source.store(chunk, start);
        start = plan.wrap(start + FUSED_CHUNK);
        warpgroup_publish();
        source.load(chunk + 1);
        pass_chunk();
    }
}

/* The first warpgroup meets the others before its products, and the second after them. So one
 * multiplies while the other stores. */
template <typename Direction, typename Source>
DEVICE_INLINE void multiply_ring(const typename Source::Job &job, uint32_t warpgroup) {
    const Plan &plan = job.plan;
    ResultSide<Direction> result = {job, {}, {}, {}, {}};
    result.open();
    result.load(0);
#pragma unroll 1
    for (uint32_t chunk = 0; chunk < plan.reach + warpgroup; chunk++) {
        pass_chunk();
    }
#pragma unroll 1
    for (uint32_t chunk = 0, start = warpgroup * MATRIX_PLACES; chunk < plan.block_chunks;
         chunk++) {
        if (warpgroup == 0) {
            pass_chunk();
        }
        float matrix[CHANNELS / 2] = {};
        Source::multiply(plan, start, matrix);
        warpgroup_await(matrix);
        start = plan.wrap(start + FUSED_CHUNK);
        if (warpgroup == 1 && chunk + 1 < plan.block_chunks) {
            pass_chunk();
        }
        result.store(matrix);
        result.load(chunk + 1);
    }
    if (job.sums != nullptr) {
        result.close();
    }
}

template <typename Direction, template <typename> typename Source>
__global__ void HOPPER_BOUNDS(THREADS, 1)
    line_fused(const __grid_constant__ Arguments<typename Direction::Operands> job) {
    if (!HAS_WARPGROUPS) {
        return;
    }
    if (!job.filter_is_settled) {
        kernel_await_predecessor();
    }
    Source<Direction>::load_filter(job);
    kernel_begin();
    Source<Direction>::prepare(job);
    filter_slice_await();
    uint32_t warpgroup = warp_uniform(threadIdx.x / WARPGROUP_THREADS);
    if (warpgroup >= FUSED_ROLE_THREADS / WARPGROUP_THREADS) {
        fill_ring<Source<Direction>>(job);
    } else {
        multiply_ring<Direction, Source<Direction>>(job, warpgroup);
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
    return launch_with_shared(context, kernel, dim3(plan.slices, plan.blocks), job, THREADS,
                              plan.shared_bytes);
}

} // namespace

cudaError_t launch_fused(const LaunchContext *context, const Task &task, const Plan &plan) {
    if (plan.is_stem) {
        return plan.side == 3
                   ? launch_direction<ForwardDirection, Stem3x3Source>(context, task, plan)
                   : launch_direction<ForwardDirection, Stem7x7Source>(context, task, plan);
    }
    return task.operation->kind == OPERATION_CONVOLUTION_FORWARD
               ? launch_direction<ForwardDirection, WideSource>(context, task, plan)
               : launch_direction<GradientDirection, WideSource>(context, task, plan);
}

} // namespace line
