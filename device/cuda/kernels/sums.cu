/* Adds the blocks' partial sums in a fixed order. */
#include "device/cuda/kernels/sums.cuh"

namespace {

struct Arguments {
    GridSums sums;
    Floats halves[2]; /* if either is present, they take the totals */
};

/* A warp for each column. */
__global__ void __launch_bounds__(BLOCK_THREADS) add_partials(Arguments job) {
    const GridSums &sums = job.sums;
    constexpr uint32_t IN_FLIGHT = 8;
    kernel_begin();
    uint32_t column = blockIdx.x * (BLOCK_THREADS / WARP_THREADS) + threadIdx.x / WARP_THREADS;
    uint32_t lane = threadIdx.x % WARP_THREADS;
    if (column >= sums.columns) {
        return;
    }
    double total = 0;
    for (uint32_t first = lane; first < sums.rows; first += IN_FLIGHT * WARP_THREADS) {
        double parts[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            uint32_t row = first + i * WARP_THREADS;
            parts[i] = row < sums.rows ? sums.partials[(size_t)row * sums.columns + column] : 0.0;
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            total += parts[i];
        }
    }
    total = lanes_sum(total, WARP_THREADS);
    uint32_t half = sums.columns / 2;
    Floats target = column < half ? job.halves[0] : job.halves[1];
    if (lane == 0 && target.data != nullptr) {
        target.store(column < half ? column : column - half, (float)total);
    } else if (lane == 0 && (sums.totals != nullptr || sums.rounded.data != nullptr)) {
        sums.deliver(column, total);
    }
}

cudaError_t launch(const LaunchContext *context, const Arguments &job) {
    return launch_kernel(context, add_partials,
                         divide_up(job.sums.columns, BLOCK_THREADS / WARP_THREADS), job);
}

constexpr uint32_t MOST_FILTER_WARPS = 32;
constexpr uint32_t WARP_FILTER_ROWS = 16;

/* A block for every 32 elements, whose warps share out the rows. */
__global__ void __launch_bounds__(MOST_FILTER_WARPS *WARP_THREADS)
    add_partial_filters(const FilterSums sums) {
    __shared__ float totals[MOST_FILTER_WARPS][WARP_THREADS];
    kernel_begin();
    uint32_t lane = threadIdx.x % WARP_THREADS;
    uint32_t element = blockIdx.x * WARP_THREADS + lane;
    uint32_t rows = element < sums.elements ? sums.rows : 0;
    uint32_t warps = blockDim.x / WARP_THREADS;
    float total = 0;
#pragma unroll 8
    for (uint32_t row = threadIdx.x / WARP_THREADS; row < rows; row += warps) {
        total += sums.row(row)[element];
    }
    totals[threadIdx.x / WARP_THREADS][lane] = total;
    __syncthreads();
    if (threadIdx.x < WARP_THREADS && element < sums.elements) {
        for (uint32_t warp = 1; warp < warps; warp++) {
            total += totals[warp][lane];
        }
        sums.output.store(element, total);
    }
}

} // namespace

cudaError_t filter_sums_finish(const LaunchContext *context, const FilterSums &sums,
                               cudaError_t launched) {
    if (launched != cudaSuccess || sums.rows == 0) {
        return launched;
    }
    uint32_t warps =
        power_of_two_reaching(divide_up(sums.rows, WARP_FILTER_ROWS), MOST_FILTER_WARPS);
    return launch_kernel(context, add_partial_filters, divide_up(sums.elements, WARP_THREADS), sums,
                         warps * WARP_THREADS);
}

cudaError_t grid_sums_finish(const LaunchContext *context, const GridSums &sums,
                             cudaError_t launched) {
    if (launched != cudaSuccess || sums.partials == nullptr) {
        return launched;
    }
    return launch(context, {sums, {}});
}

cudaError_t grid_sums_finish_affine(const LaunchContext *context, const Operation *operation,
                                    const GridSums &sums) {
    Arguments job = {sums,
                     {operand_floats(operation, OPERAND_BIAS_GRADIENT),
                      operand_floats(operation, OPERAND_WEIGHT_GRADIENT)}};
    return job.halves[0].data != nullptr || job.halves[1].data != nullptr ? launch(context, job)
                                                                          : cudaSuccess;
}
