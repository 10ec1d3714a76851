add_library(amptrain_cuda_kernels
  batchnorm_backward.cu batchnorm_forward.cu check.cu copy.cu dropout.cu fill.cu input.cu launch.cu
  loss.cu pointwise.cu pool_adaptive.cu pool_backward.cu pool_forward.cu shortcut.cu step.cu sums.cu
  update.cu walk.cu wide_stem.cu wide_stem_forward.cu wide_stem_weight_gradient.cu
  projection_forward.cu projection_input_gradient.cu projection_plan.cu
  convolution_chain.cu convolution_direct.cu convolution_forward.cu convolution_input_gradient.cu
  convolution_weight_gradient.cu)
target_link_libraries(amptrain_cuda_kernels PUBLIC amptrain_core CUDA::cudart)
