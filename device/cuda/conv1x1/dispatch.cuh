/* Picks a direction's kernel by the task's type and the plan. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_DISPATCH_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_DISPATCH_CUH

#include "device/cuda/conv1x1/hopper.cuh"
#include "device/cuda/conv1x1/resident.cuh"
#include "device/cuda/conv1x1/streamed.cuh"

template <template <NumberType> typename Direction, typename Operands>
cudaError_t conv1x1_dispatch(const LaunchContext *context, const Task &task,
                             const Conv1x1Plan &plan, const GemmArguments<Operands> &job) {
    auto launch = [&](auto direction) {
        using Typed = decltype(direction);
        switch (plan.mainloop) {
        case MAINLOOP_RESIDENT:
            return resident_launch<Typed>(context, plan, job);
        case MAINLOOP_STREAMED:
            return persistent_launch(context, conv1x1_persistent<StreamedMainloop<Typed>, Operands>,
                                     plan, job);
        default:
            return hopper_launch<Typed>(context, plan, job);
        }
    };
    return task.operation->operands[OPERAND_INPUT].type == NUMBER_FP16
               ? launch(Direction<NUMBER_FP16>{})
               : launch(Direction<NUMBER_BF16>{});
}

#endif
