/* Picks a pass's kernel by the task's type and the plan. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_PROJECTION_DISPATCH_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_PROJECTION_DISPATCH_CUH

#include "device/cuda/kernels/projection_resident.cuh"
#include "device/cuda/kernels/projection_streamed.cuh"

template <template <NumberType> typename Pass, typename Operands>
cudaError_t projection_dispatch(const LaunchContext *context, const Task &task,
                                const ProjectionPlan &plan, const Sweep<Operands> &sweep) {
    auto launch = [&](auto pass) {
        using Typed = decltype(pass);
        return plan.streams_filter ? sweep_launch<StreamedSweeper<Typed>>(context, plan, sweep)
                                   : resident_launch<Typed>(context, plan, sweep);
    };
    return task.operation->operands[OPERAND_INPUT].type == NUMBER_FP16
               ? launch(Pass<NUMBER_FP16>{})
               : launch(Pass<NUMBER_BF16>{});
}

#endif
