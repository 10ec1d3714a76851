/* Turns the results of CUDA, cuDNN and cuBLASLt into messages. A failure also clears the runtime's
 * last error, so that it is not blamed on the next kernel launch. */
#include <string.h>

#include "device/cuda/context.h"

Status cuda_check(cudaError_t result, const char *call) {
    if (result == cudaSuccess) {
        return STATUS_OK;
    }
    (void)cudaGetLastError();
    return FAILURE("%s failed: %s (%s)", call, cudaGetErrorString(result),
                   cudaGetErrorName(result));
}

Status cuda_check_cudnn(cudnnStatus_t result, const char *call) {
    if (result == CUDNN_STATUS_SUCCESS) {
        return STATUS_OK;
    }
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    detail[sizeof detail - 1] = '\0';
    for (char *end = strchr(detail, '\n'); end != NULL; end = strchr(end, '\n')) {
        *end = ' ';
    }
    (void)cudaGetLastError();
    return FAILURE("%s failed: %s%s%s", call, cudnnGetErrorString(result),
                   detail[0] != '\0' ? ": " : "", detail);
}

Status cuda_check_cublas(cublasStatus_t result, const char *call) {
    if (result == CUBLAS_STATUS_SUCCESS) {
        return STATUS_OK;
    }
    (void)cudaGetLastError();
    return FAILURE("%s failed: %s (%s)", call, cublasLtGetStatusString(result),
                   cublasLtGetStatusName(result));
}

Status cuda_enter(Device *device) {
    return CUDA_CALL(cudaSetDevice, device->info.index);
}
