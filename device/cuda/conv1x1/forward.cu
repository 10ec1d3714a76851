/* The forward 1x1 convolution: BATCHNORM_APPLY, a 1x1 convolution and BATCHNORM_STATISTICS in one
 * read over memory. */
#include "device/cuda/conv1x1/dispatch.cuh"

cudaError_t conv1x1_forward_launch(const LaunchContext *context, const Task &task,
                                   const Conv1x1Plan &plan) {
    auto job = arguments_make<ForwardOperands>(task, plan);
    return conv1x1_dispatch<ForwardDirection>(context, task, plan, job);
}
