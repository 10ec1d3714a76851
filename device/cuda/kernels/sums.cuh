/* Sums over a whole grid. Blocks either add to the totals with atomics, in an order that varies, or
 * each write a row of partial sums that a second kernel adds in a fixed order. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_SUMS_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_SUMS_CUH

#include "device/cuda/kernels/numbers.cuh"

struct GridSums {
    double *totals;   /* added to */
    Floats rounded;   /* instead of `totals`: overwritten; needs one row, or `partials` */
    double *partials; /* NULL: straight to the result */
    uint32_t rows;
    uint32_t columns;

    /* Called once for each row and column. */
    DEVICE_INLINE void add(uint32_t row, uint32_t column, double value) const {
        if (partials != nullptr) {
            partials[(size_t)row * columns + column] = value;
        } else {
            deliver(column, value);
        }
    }

    DEVICE_INLINE void deliver(uint32_t column, double value) const {
        if (totals != nullptr) {
            atomicAdd(&totals[column], value);
        } else {
            rounded.store(column, (float)value);
        }
    }
};

inline size_t grid_sums_workspace_bytes(bool ordered, uint32_t rows, uint32_t columns) {
    return ordered && rows > 1 ? sizeof(double) * rows * columns : 0;
}

inline GridSums grid_sums_make(const LaunchContext *context, double *totals, bool ordered,
                               uint32_t rows, uint32_t columns) {
    bool staged = grid_sums_workspace_bytes(ordered, rows, columns) > 0;
    return {
        totals, {}, staged ? static_cast<double *>(context->workspace) : nullptr, rows, columns};
}

/* Always in `partials`, even for one row. */
inline GridSums grid_sums_stage(const LaunchContext *context, uint32_t rows, uint32_t columns) {
    return {nullptr, {}, static_cast<double *>(context->workspace), rows, columns};
}

inline size_t grid_sums_staged_bytes(const GridSums &sums) {
    return sizeof(double) * sums.rows * sums.columns;
}

/* Follows the kernel that filled `sums`, unless `launched`, which it passes on, is an error. */
cudaError_t grid_sums_finish(const LaunchContext *context, const GridSums &sums,
                             cudaError_t launched);

/* The same for `partials` whose two halves of columns are a norm's BIAS_GRADIENT and
 * WEIGHT_GRADIENT. */
cudaError_t grid_sums_finish_affine(const LaunchContext *context, const Operation *operation,
                                    const GridSums &sums);

/* A weight gradient's partial sums, in the workspace: `rows` whole filters. */
struct FilterSums {
    float *partials;
    uint32_t rows;
    uint32_t elements;
    Floats output;

    DEVICE_INLINE float *row(uint32_t number) const {
        return partials + (size_t)number * elements;
    }
};

inline size_t filter_sums_workspace_bytes(const Operation *weight_gradient, uint32_t rows) {
    return sizeof(float) * rows * shape_elements(&weight_gradient->operands[OPERAND_OUTPUT].shape);
}

inline FilterSums filter_sums_make(const LaunchContext *context, const Operation *weight_gradient,
                                   uint32_t rows) {
    return {static_cast<float *>(context->workspace), rows,
            (uint32_t)shape_elements(&weight_gradient->operands[OPERAND_OUTPUT].shape),
            operand_floats(weight_gradient, OPERAND_OUTPUT)};
}

/* As grid_sums_finish(). Without rows there is nothing to add. */
cudaError_t filter_sums_finish(const LaunchContext *context, const FilterSums &sums,
                               cudaError_t launched);

/* The sum over each aligned group of `lanes` threads, a power of two; the whole warp calls it. */
template <typename Number> DEVICE_INLINE Number lanes_sum(Number value, uint32_t lanes) {
    for (uint32_t gap = lanes / 2; gap > 0; gap /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, gap);
    }
    return value;
}

/* Leaves the block's totals in thread 0. The whole block calls it, once. */
template <int COUNT> DEVICE_INLINE void block_sum(double (&values)[COUNT]) {
    constexpr uint32_t WARPS = BLOCK_THREADS / WARP_THREADS;
    __shared__ double shared[COUNT][WARPS];
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
        values[k] = lanes_sum(values[k], WARP_THREADS);
        if (threadIdx.x % WARP_THREADS == 0) {
            shared[k][threadIdx.x / WARP_THREADS] = values[k];
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
#pragma unroll
        for (int k = 0; k < COUNT; k++) {
#pragma unroll
            for (uint32_t warp = 1; warp < WARPS; warp++) {
                values[k] += shared[k][warp];
            }
        }
    }
}

#endif
