# These need the CUDA libraries, but no GPU.
amptrain_unit_test(cuda_tuning_cache SOURCES tuning_cache_test.c LIBRARIES amptrain_cuda)
amptrain_unit_test(cuda_convolution SOURCES convolution_test.c
                   LIBRARIES amptrain_cuda amptrain::cudnn CUDA::cudart)
