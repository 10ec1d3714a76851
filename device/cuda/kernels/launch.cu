/* Hands an operation to its family of kernels. */
#include "device/cuda/kernels/families.cuh"

namespace {

struct Family {
    Launcher *launch;
    WorkspaceSizer *workspace_bytes = nullptr;
};

Family family_find(const Operation *operation) {
    bool is_plain = activation_is_none_or_relu(operation->activation);
    switch (operation->kind) {
    case OPERATION_INPUT:
        return {input_launch};
    case OPERATION_POINTWISE:
        return {pointwise_launch};
    case OPERATION_POINTWISE_BACKWARD:
        return {pointwise_backward_launch, pointwise_backward_workspace_bytes};
    case OPERATION_BATCHNORM_STATISTICS:
    case OPERATION_GROUPNORM_STATISTICS:
        return {batchnorm_statistics_launch, batchnorm_statistics_workspace_bytes};
    case OPERATION_BATCHNORM_APPLY:
        return {is_plain ? batchnorm_apply_launch : norm_apply_launch};
    case OPERATION_BATCHNORM_GRADIENT_SUMS:
        return is_plain
                   ? Family{batchnorm_gradient_sums_launch, batchnorm_gradient_sums_workspace_bytes}
                   : Family{norm_gradient_sums_launch, norm_gradient_sums_workspace_bytes};
    case OPERATION_BATCHNORM_BACKWARD:
        return {is_plain ? batchnorm_backward_launch : norm_backward_launch};
    case OPERATION_BATCHNORM_COEFFICIENTS:
        return {batchnorm_coefficients_launch};
    case OPERATION_BATCHNORM_GRADIENT_COEFFICIENTS:
        return {batchnorm_gradient_coefficients_launch};
    case OPERATION_GROUPNORM_FORWARD:
        return {norm_apply_launch};
    case OPERATION_GROUPNORM_GRADIENT_SUMS:
        return {norm_gradient_sums_launch, norm_gradient_sums_workspace_bytes};
    case OPERATION_GROUPNORM_BACKWARD:
        return {norm_backward_launch};
    case OPERATION_LAYERNORM_FORWARD:
        return {layernorm_forward_launch};
    case OPERATION_LAYERNORM_BACKWARD:
        return {layernorm_backward_launch, layernorm_backward_workspace_bytes};
    case OPERATION_MULTIPLY:
        return {multiply_launch};
    case OPERATION_MULTIPLY_BACKWARD:
        return {multiply_backward_launch, multiply_backward_workspace_bytes};
    case OPERATION_RESAMPLE_FORWARD:
    case OPERATION_RESAMPLE_BACKWARD:
        return {resample_launch};
    case OPERATION_SHUFFLE:
        return {shuffle_launch};
    case OPERATION_RESIZE_LABELS:
        return {resize_labels_launch};
    case OPERATION_POOL_FORWARD:
        return operation->pool.mode == POOL_ADAPTIVE_AVERAGE
                   ? Family{pool_adaptive_launch, pool_adaptive_workspace_bytes}
                   : Family{pool_window_forward_launch};
    case OPERATION_POOL_BACKWARD:
        return {operation->pool.mode == POOL_ADAPTIVE_AVERAGE ? pool_adaptive_launch
                                                              : pool_window_backward_launch};
    case OPERATION_SHORTCUT_FORWARD:
    case OPERATION_SHORTCUT_BACKWARD:
        return {shortcut_launch};
    case OPERATION_DROPOUT:
        return {dropout_launch};
    case OPERATION_LOSS:
        return {loss_launch, loss_workspace_bytes};
    case OPERATION_COPY:
        return {copy_launch};
    case OPERATION_CONCAT:
    case OPERATION_SPLIT:
        return operation_has(operation, OPERAND_SUMS)
                   ? Family{batchnorm_statistics_launch, batchnorm_statistics_workspace_bytes}
                   : Family{copy_parts_launch};
    case OPERATION_ZERO:
        return {zero_launch};
    case OPERATION_CHECK:
        return {check_launch, check_workspace_bytes};
    case OPERATION_UPDATE:
        return {update_launch, update_workspace_bytes};
    case OPERATION_FINISH:
        return {finish_launch};
    case OPERATION_STAMP:
        return {stamp_launch};
    case OPERATION_DELAY:
        return {delay_launch};
    case OPERATION_POISON:
        return {poison_launch};
    default:
        return {nullptr};
    }
}

} // namespace

size_t kernels_workspace_bytes(const LaunchContext *context, const Operation *operation) {
    Family family = family_find(operation);
    return family.workspace_bytes != nullptr ? family.workspace_bytes(context, operation) : 0;
}

cudaError_t kernels_launch(const LaunchContext *context, const Operation *operation) {
    Family family = family_find(operation);
    return family.launch != nullptr ? family.launch(context, operation) : cudaErrorNotSupported;
}

/* These begin the phases of a step. */
bool kernels_take_stamp(const Operation *operation) {
    return operation->kind == OPERATION_INPUT || operation->kind == OPERATION_CHECK ||
           (operation->kind == OPERATION_ZERO && operation_has(operation, OPERAND_OUTPUT));
}
