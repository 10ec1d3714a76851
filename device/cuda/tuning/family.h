/* A family of our own convolution kernels, as family.c turns it into a provider. */
#ifndef AMPTRAIN_DEVICE_CUDA_TUNING_FAMILY_H
#define AMPTRAIN_DEVICE_CUDA_TUNING_FAMILY_H

#include "device/cuda/kernels/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { FAMILY_MAX_VARIANTS = 13 };

typedef struct FamilyPlan {
    KernelInfo info; /* `engine` has only what tells the variants apart */
    size_t workspace_bytes;
    uint64_t tiling[96]; /* the family's own struct, without any operand's address */
} FamilyPlan;

typedef struct KernelFamily {
    int variant_count;
    /* Gets a convolution and a zeroed plan. False if the variant does not suit. Variants may give
     * equal plans. */
    bool (*plan)(const LaunchContext *context, const Task *task, int variant, FamilyPlan *plan);
    /* Gets the task without the slots that the plan declined. */
    cudaError_t (*launch)(const LaunchContext *context, const Task *task, const FamilyPlan *plan);
} KernelFamily;

extern const KernelFamily FAMILY_CONV1X1;
extern const KernelFamily FAMILY_CONV3X3;
extern const KernelFamily FAMILY_LINE;
extern const KernelFamily FAMILY_CONV3D;
extern const KernelFamily FAMILY_DEPTHWISE;
extern const KernelFamily FAMILY_HALO;
extern const KernelFamily FAMILY_HEAD;
extern const KernelFamily FAMILY_STEM7X7;
extern const KernelFamily FAMILY_THIN1X1;

#ifdef __cplusplus
}

#include <iterator>

template <typename Tiles> Tiles *family_tiling(FamilyPlan *plan) {
    static_assert(sizeof(Tiles) <= sizeof plan->tiling);
    return reinterpret_cast<Tiles *>(plan->tiling);
}

template <typename Tiles> const Tiles &family_tiling(const FamilyPlan *plan) {
    return *reinterpret_cast<const Tiles *>(plan->tiling);
}

/* Whether the task's prologue is the batch norm that its direction can take, with ReLU at most
 * unless the family takes `any_activation`, and with a plain addend unless it takes `coefficients`.
 */
inline bool offers_norm_prologue(const Task *task, bool any_activation = false,
                                 bool coefficients = false) {
    OperationKind kind = task->operation->kind == OPERATION_CONVOLUTION_FORWARD
                             ? OPERATION_BATCHNORM_APPLY
                             : OPERATION_BATCHNORM_BACKWARD;
    return task->prologue != nullptr && task->prologue->kind == kind &&
           (coefficients || !operation_has(task->prologue, OPERAND_COEFFICIENTS)) &&
           (any_activation || activation_is_none_or_relu(task->prologue->activation));
}

/* The same for the epilogue. Blocks add its sums in any order. */
inline bool offers_norm_epilogue(const LaunchContext *context, const Task *task,
                                 bool any_activation = false) {
    OperationKind kind = task->operation->kind == OPERATION_CONVOLUTION_FORWARD
                             ? OPERATION_BATCHNORM_STATISTICS
                             : OPERATION_BATCHNORM_GRADIENT_SUMS;
    return task->epilogue != nullptr && task->epilogue->kind == kind && !context->deterministic &&
           (any_activation || activation_is_none_or_relu(task->epilogue->activation));
}

/* Whether all three tensors are channels-last and of one type. */
inline bool is_channels_last(const Operation *operation) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    auto suits = [&](const Tensor *tensor) {
        return tensor->type == operands.input->type && tensor->layout == LAYOUT_CHANNELS_LAST;
    };
    return suits(operands.input) && suits(operands.filter) && suits(operands.output);
}

inline bool offers_weight_gradient(const Task *task) {
    return task->weight_gradient != nullptr && is_channels_last(task->weight_gradient);
}

/* Channels-last in 16 bits, on a card with the instructions of instructions.cuh. */
inline bool suits_tensor_cores(const LaunchContext *context, const Operation *operation) {
    return context->compute_capability >= 80 && is_channels_last(operation) &&
           operation->operands[OPERAND_INPUT].type != NUMBER_FP32;
}
#endif

#endif
