/* The overflow check and the gradient norm. The norm's order of additions depends on the element
 * count alone, so that ranks agree to the bit even on different cards. It runs backwards, and the
 * update then finds its first gradients in L2. */
#include <algorithm>

#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/stamp.cuh"
#include "device/cuda/kernels/sums.cuh"

namespace {

constexpr uint32_t PACKS_IN_FLIGHT = 4;
constexpr uint32_t MAX_BLOCKS = 2048;

struct Arguments {
    const void *gradient;
    StepState *state;
    const volatile uint32_t *least_bad_end; /* in pinned memory; or NULL */
    GridSums square_sum;
    uint32_t count;
    uint32_t first_element;
    bool measure_norm;
    Stamp stamp;
};

struct Findings {
    double square_sum;
    uint32_t bad_end;
};

/* Element by element and in FP64: for the tail, and for a pack whose squares are not finite. */
template <typename P>
DEVICE_INLINE void examine_closely(const Arguments &job, uint32_t begin, uint32_t end,
                                   Findings &findings) {
#pragma unroll 1
    for (uint32_t index = begin; index < end; index++) {
        float value = element_load<P>(job.gradient, index);
        findings.square_sum += (double)value * value;
        if (!isfinite(value)) {
            findings.bad_end = max(findings.bad_end, job.first_element + index + 1);
        }
    }
}

template <typename P> DEVICE_INLINE Findings examine_packs(const Arguments &job) {
    uint32_t pack_count = job.count / WIDE;
    Findings findings = {};
    for (uint32_t first = blockIdx.x * PACKS_IN_FLIGHT * BLOCK_THREADS + threadIdx.x;
         first < pack_count; first += gridDim.x * PACKS_IN_FLIGHT * BLOCK_THREADS) {
        P packs[PACKS_IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t k = 0; k < PACKS_IN_FLIGHT; k++) {
            uint32_t at = first + k * BLOCK_THREADS;
            if (at < pack_count) {
                packs[k].load(job.gradient, (pack_count - 1 - at) * WIDE);
            }
        }
#pragma unroll
        for (uint32_t k = 0; k < PACKS_IN_FLIGHT; k++) {
            float squares = 0.0F;
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                squares = fmaf(packs[k][i], packs[k][i], squares);
            }
            if (!isfinite(squares)) {
                uint32_t end = (pack_count - first - k * BLOCK_THREADS) * WIDE;
                examine_closely<P>(job, end - WIDE, end, findings);
            } else if (job.measure_norm) {
                findings.square_sum += squares;
            }
        }
    }
    return findings;
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) check_gradient(Arguments job) {
    kernel_begin();
    job.stamp.take();
    /* Read first and used last, so that the work hides its trip over the bus. */
    uint32_t least_bad_end =
        job.least_bad_end != nullptr && grid_thread() == 0 ? *job.least_bad_end : 0;
    Findings findings = examine_packs<P>(job);
    if (grid_thread() == BLOCK_THREADS - 1) {
        examine_closely<P>(job, job.count / WIDE * WIDE, job.count, findings);
        job.state->checked_step = job.state->step + 1;
    }
    uint32_t bad_end = max(findings.bad_end, least_bad_end);
    for (uint32_t gap = WARP_THREADS / 2; gap > 0; gap /= 2) {
        bad_end = max(bad_end, __shfl_xor_sync(ALL_LANES, bad_end, gap));
    }
    if (bad_end != 0 && threadIdx.x % WARP_THREADS == 0) {
        atomicMax(&job.state->bad_gradient_end, (int32_t)bad_end);
    }
    if (job.measure_norm) {
        double totals[1] = {findings.square_sum};
        block_sum(totals);
        if (threadIdx.x == 0) {
            job.square_sum.add(blockIdx.x, 0, totals[0]);
        }
    }
}

uint32_t check_blocks(const Operation *operation) {
    int64_t count = shape_elements(&operation->operands[OPERAND_INPUT].shape);
    return std::min(MAX_BLOCKS, divide_up(count, WIDE * PACKS_IN_FLIGHT * BLOCK_THREADS));
}

} // namespace

size_t check_workspace_bytes(const LaunchContext *, const Operation *operation) {
    return grid_sums_workspace_bytes(operation->check.measure_norm, check_blocks(operation), 1);
}

cudaError_t check_launch(const LaunchContext *context, const Operation *operation) {
    const Tensor *gradient = &operation->operands[OPERAND_INPUT];
    uint32_t blocks = check_blocks(operation);
    Arguments job;
    job.stamp = stamp_make(context->stamp);
    job.gradient = gradient->data;
    job.state = operand_data<StepState>(operation, OPERAND_STATE);
    job.least_bad_end = operand_data<uint32_t>(operation, OPERAND_SECOND_INPUT);
    job.measure_norm = operation->check.measure_norm;
    job.square_sum =
        grid_sums_make(context, &job.state->gradient_square_sum, job.measure_norm, blocks, 1);
    job.count = (uint32_t)shape_elements(&gradient->shape);
    job.first_element = (uint32_t)operation->check.first_element;
    cudaError_t launched = with_pack<WIDE>(gradient->type, [&](auto pack) {
        return launch_kernel(context, check_gradient<decltype(pack)>, blocks, job);
    });
    return grid_sums_finish(context, job.square_sum, launched);
}
