/* Fills a tensor with zeros or with random values. Zeroing is a kernel because a memset node would
 * break a chain of dependent launches. */
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/numbers.cuh"
#include "device/cuda/kernels/stamp.cuh"

namespace {

struct ZeroArguments {
    uint8_t *data;
    size_t bytes;
    Stamp stamp;
};

__global__ void __launch_bounds__(BLOCK_THREADS) fill_zero(ZeroArguments job) {
    kernel_begin();
    job.stamp.take();
    size_t at = ((size_t)blockIdx.x * BLOCK_THREADS + threadIdx.x) * sizeof(uint4);
    if (at + sizeof(uint4) <= job.bytes) {
        *reinterpret_cast<uint4 *>(job.data + at) = make_uint4(0, 0, 0, 0);
        return;
    }
    for (; at < job.bytes; at++) {
        job.data[at] = 0;
    }
}

struct RandomArguments {
    Floats values;
    uint64_t seed;
    uint32_t count;
    float low;
    float range;
};

__global__ void __launch_bounds__(BLOCK_THREADS) fill_random(RandomArguments job) {
    kernel_begin();
    uint32_t index = grid_thread();
    if (index >= job.count) {
        return;
    }
    float value = job.low + job.range * random_uniform(job.seed, index);
    if (job.values.type == NUMBER_FP64) {
        static_cast<double *>(job.values.data)[index] = value;
    } else if (job.values.type == NUMBER_UINT8) {
        static_cast<uint8_t *>(job.values.data)[index] = (uint8_t)value;
    } else {
        job.values.store(index, value);
    }
}

} // namespace

cudaError_t zero_launch(const LaunchContext *context, const Operation *operation) {
    const Tensor *output = &operation->operands[OPERAND_OUTPUT];
    ZeroArguments job = {static_cast<uint8_t *>(output->data), tensor_bytes(output),
                         stamp_make(context->stamp)};
    uint32_t blocks = divide_up((int64_t)job.bytes, BLOCK_THREADS * sizeof(uint4));
    return blocks > 0 ? launch_kernel(context, fill_zero, blocks, job) : cudaSuccess;
}

cudaError_t kernels_fill_random(const LaunchContext *context, const Tensor *tensor, uint64_t seed,
                                float low, float high) {
    RandomArguments job = {{tensor->data, tensor->type},
                           seed,
                           (uint32_t)shape_elements(&tensor->shape),
                           low,
                           high - low};
    uint32_t blocks = divide_up(job.count, BLOCK_THREADS);
    return blocks > 0 ? launch_kernel(context, fill_random, blocks, job) : cudaSuccess;
}
