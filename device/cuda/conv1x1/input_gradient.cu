/* The backward 1x1 convolution: BATCHNORM_BACKWARD, a 1x1 convolution's input gradient and
 * BATCHNORM_GRADIENT_SUMS in one read over memory. */
#include "device/cuda/conv1x1/dispatch.cuh"

cudaError_t conv1x1_input_gradient_launch(const LaunchContext *context, const Task &task,
                                          const Conv1x1Plan &plan) {
    auto job = arguments_make<GradientOperands>(task, plan);
    if (plan.sums_weights) {
        job.input = operand_data<uint4>(task.weight_gradient, OPERAND_SAVED);
        job.weight_gradient = filter_sums_make(context, task.weight_gradient, plan.teams);
    }
    return filter_sums_finish(context, job.weight_gradient,
                              conv1x1_dispatch<GradientDirection>(context, task, plan, job));
}
