/* COPY: runs of elements where the layouts agree, and a transposition of each sample through
 * shared memory where they differ. */
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/geometry.cuh"

namespace {

constexpr uint32_t TILE = 64;
constexpr uint32_t TILE_ROWS_AT_ONCE = BLOCK_THREADS / TILE;
constexpr uint32_t TILE_ROUNDS = TILE / TILE_ROWS_AT_ONCE;

/* The copied part of a tensor: for each sample, a matrix whose rows are contiguous. */
struct Side {
    Floats values;
    uint32_t start;
    uint32_t row_stride;
    uint32_t sample_stride;

    DEVICE_INLINE uint32_t index(uint32_t sample, uint32_t row, uint32_t column) const {
        return start + sample * sample_stride + row * row_stride + column;
    }
};

struct Arguments {
    Side from;
    Side to;
    uint32_t rows; /* of `from` */
    uint32_t columns;
    Divisor across; /* packs or tiles in a row */
    Divisor down;   /* tiles in a column */
    float scale;
    bool accumulate;
};

template <int WIDTH>
DEVICE_INLINE void copy_pack(const Arguments &job, uint32_t row, uint32_t column) {
    float values[WIDTH] = {};
    job.from.values.add_to(job.from.index(0, row, column), values);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        values[i] *= job.scale;
    }
    job.to.values.write(job.to.index(0, row, column), values, job.accumulate);
}

template <int WIDTH> __global__ void __launch_bounds__(BLOCK_THREADS) copy_runs(Arguments job) {
    kernel_begin();
    uint32_t row = grid_thread();
    uint32_t column = job.across.split(row) * WIDTH;
    if (row >= job.rows) {
        return;
    }
    if (column + WIDTH <= job.columns) {
        copy_pack<WIDTH>(job, row, column);
        return;
    }
#pragma unroll 1
    for (; column < job.columns; column++) {
        copy_pack<1>(job, row, column);
    }
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) copy_transposed(Arguments job) {
    __shared__ float tile[TILE][TILE + 1];
    kernel_begin();
    uint32_t sample = blockIdx.x;
    uint32_t left = job.across.split(sample) * TILE;
    uint32_t top = job.down.split(sample) * TILE;
    uint32_t lane = threadIdx.x % TILE;
    uint32_t first = threadIdx.x / TILE;

    P packs[TILE_ROUNDS] = {};
#pragma unroll
    for (uint32_t i = 0; i < TILE_ROUNDS; i++) {
        uint32_t row = top + first + i * TILE_ROWS_AT_ONCE;
        if (row < job.rows && left + lane < job.columns) {
            packs[i].load(job.from.values.data, job.from.index(sample, row, left + lane));
        }
    }
#pragma unroll
    for (uint32_t i = 0; i < TILE_ROUNDS; i++) {
        tile[first + i * TILE_ROWS_AT_ONCE][lane] = packs[i][0] * job.scale;
    }
    __syncthreads();
    uint32_t columns = top + lane < job.rows ? min(TILE, job.columns - left) : 0;
    for (uint32_t column = first; column < columns; column += TILE_ROWS_AT_ONCE) {
        job.to.values.store(job.to.index(sample, left + column, top + lane), tile[lane][column],
                            job.accumulate);
    }
}

Side side_make(const Tensor *tensor, const Geometry &geometry, int64_t channel) {
    return {{tensor->data, tensor->type},
            (uint32_t)channel * geometry.channel_stride,
            geometry.channels_last ? geometry.position_stride : geometry.channel_stride,
            geometry.sample_stride};
}

bool side_is_aligned(const Side &side, uint32_t rows) {
    return side.start % WIDE == 0 && (rows == 1 || side.row_stride % WIDE == 0);
}

/* Makes all samples one matrix, with the longest rows possible. */
cudaError_t runs_launch(const LaunchContext *context, Arguments job, uint32_t batch,
                        bool channels_last) {
    if (channels_last) {
        job.rows *= batch;
    } else {
        job.columns *= job.rows;
        job.rows = batch;
        job.from.row_stride = job.from.sample_stride;
        job.to.row_stride = job.to.sample_stride;
    }
    if (job.from.row_stride == job.columns && job.to.row_stride == job.columns) {
        job.columns *= job.rows;
        job.rows = 1;
    }
    bool wide = side_is_aligned(job.from, job.rows) && side_is_aligned(job.to, job.rows);
    job.across = divisor_make(divide_up(job.columns, wide ? WIDE : 1));
    uint32_t blocks = divide_up((int64_t)job.rows * job.across.value, BLOCK_THREADS);
    return wide ? launch_kernel(context, copy_runs<WIDE>, blocks, job)
                : launch_kernel(context, copy_runs<1>, blocks, job);
}

} // namespace

cudaError_t copy_launch(const LaunchContext *context, const Operation *operation) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    const Tensor *output = &operation->operands[OPERAND_OUTPUT];
    Geometry from = geometry_make(input);
    Geometry to = geometry_make(output);
    uint32_t batch = (uint32_t)input->shape.batch;
    uint32_t channels = (uint32_t)operation->copy.channels;

    Arguments job = {};
    job.from = side_make(input, from, operation->copy.input_channel);
    job.to = side_make(output, to, operation->copy.output_channel);
    job.rows = from.channels_last ? from.positions : channels;
    job.columns = from.channels_last ? channels : from.positions;
    job.scale = operation->copy.scale;
    job.accumulate = operation->accumulate;
    if (from.channels_last == to.channels_last) {
        return runs_launch(context, job, batch, from.channels_last);
    }
    job.across = divisor_make(divide_up(job.columns, TILE));
    job.down = divisor_make(divide_up(job.rows, TILE));
    return with_pack<1>(input->type, [&](auto pack) {
        return launch_kernel(context, copy_transposed<decltype(pack)>,
                             batch * job.across.value * job.down.value, job);
    });
}

cudaError_t copy_parts_launch(const LaunchContext *context, const Operation *operation) {
    for (int part = 0; part < 2; part++) {
        Operation copy = operation_copy_part(operation, part);
        TRY_LAUNCH(copy_launch(context, &copy));
    }
    return cudaSuccess;
}
