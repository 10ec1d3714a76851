/* What each family of kernels offers to launch.cu. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_FAMILIES_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_FAMILIES_CUH

#include "device/cuda/kernels/launcher.cuh"

using Launcher = cudaError_t(const LaunchContext *context, const Operation *operation);
using WorkspaceSizer = size_t(const LaunchContext *context, const Operation *operation);

#define TRY_LAUNCH(call)                                                                           \
    do {                                                                                           \
        cudaError_t launch_error = (call);                                                         \
        if (launch_error != cudaSuccess) {                                                         \
            return launch_error;                                                                   \
        }                                                                                          \
    } while (0)

Launcher input_launch;
Launcher pointwise_launch, pointwise_backward_launch;
Launcher batchnorm_statistics_launch, batchnorm_apply_launch;
Launcher batchnorm_gradient_sums_launch, batchnorm_backward_launch;
Launcher batchnorm_coefficients_launch, batchnorm_gradient_coefficients_launch;
Launcher norm_apply_launch, norm_gradient_sums_launch, norm_backward_launch;

Launcher layernorm_forward_launch, layernorm_backward_launch;
Launcher multiply_launch, multiply_backward_launch;
Launcher pool_window_forward_launch, pool_window_backward_launch;
Launcher pool_adaptive_launch, shortcut_launch, resample_launch,
    shuffle_launch; /* both directions */
Launcher dropout_launch, loss_launch, resize_labels_launch;
Launcher copy_launch, copy_parts_launch, zero_launch;
Launcher check_launch, update_launch;
Launcher finish_launch, stamp_launch, delay_launch, poison_launch;

WorkspaceSizer pointwise_backward_workspace_bytes, norm_gradient_sums_workspace_bytes;
WorkspaceSizer batchnorm_statistics_workspace_bytes, batchnorm_gradient_sums_workspace_bytes;
WorkspaceSizer layernorm_backward_workspace_bytes;
WorkspaceSizer multiply_backward_workspace_bytes, pool_adaptive_workspace_bytes;
WorkspaceSizer loss_workspace_bytes, check_workspace_bytes, update_workspace_bytes;

#endif
