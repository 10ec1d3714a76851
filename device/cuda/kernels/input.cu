/* Builds a batch from stored samples. blockIdx.x is the sample; one thread of a block works out
 * its row and augmentation, and the blocks along y share its elements and labels. */
#include <algorithm>

#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/geometry.cuh"
#include "device/cuda/kernels/stamp.cuh"
#include "device/cuda/kernels/sums.cuh"

namespace {

struct Arguments {
    InputParameters input;
    Geometry image; /* of OUTPUT */
    Geometry label; /* of SECOND_OUTPUT */
    const StepState *state;
    const void *stored;
    const int32_t *stored_labels;
    const float *weight;
    const float *bias;
    Floats output;
    int32_t *labels;
    double *labelled;         /* or NULL */
    uint32_t sample_elements; /* 0 without OUTPUT */
    Stamp stamp;
};

struct Source {
    int64_t row; /* -1 for a padding sample */
    Augmentation move;
};

DEVICE_INLINE Source source_find(const Arguments &job) {
    const InputParameters &input = job.input;
    Cursor cursor = job.state->cursor;
    int64_t step = job.state->step;
    int64_t sample = sampling_pick(&input.sampling, cursor, input.batch_offset + blockIdx.x);
    Source source = {sample, sampling_augment(&input.sampling, cursor.epoch, sample,
                                              input.crop_padding, input.flip)};
    if (sample >= 0 && input.ring_slots > 0) {
        source.row = step % input.ring_slots * input.ring_rows + input.ring_offset + blockIdx.x;
    }
    return source;
}

/* The stored line that an output line shows, and the column where it shows `place`. */
struct Line {
    bool exists;
    uint32_t start; /* a position */
    int x;
    int direction;
};

DEVICE_INLINE Line line_find(const Source &source, const Geometry &geometry, const Place &place) {
    const Augmentation &move = source.move;
    int y = place.at[AXIS_HEIGHT] + move.shift_y;
    int x = place.at[AXIS_WIDTH];
    return {source.row >= 0 && geometry.contains(AXIS_HEIGHT, y),
            geometry.position(place.at[AXIS_DEPTH], y, 0),
            (move.flip ? (int)geometry.size[AXIS_WIDTH].value - 1 - x : x) + move.shift_x,
            move.flip ? -1 : 1};
}

DEVICE_INLINE int32_t label_read(const Arguments &job, const Source &source, uint32_t index) {
    if (job.label.positions == 1) {
        return source.row >= 0 ? job.stored_labels[source.row] : -1;
    }
    Line line = line_find(source, job.label, job.label.locate(index));
    return line.exists && job.label.contains(AXIS_WIDTH, line.x)
               ? job.stored_labels[source.row * job.label.positions + line.start + line.x]
               : -1;
}

/* A pack lies within one line of OUTPUT. */
template <typename Stored, int WIDTH>
DEVICE_INLINE void pack_build(const Arguments &job, const Source &source, uint32_t index) {
    const Geometry &image = job.image;
    const Stored *sample = static_cast<const Stored *>(job.stored) +
                           (source.row >= 0 ? source.row : 0) * image.sample_stride;
    Place place = image.locate(index);
    Line line = line_find(source, image, place);
    uint32_t channel = place.channel;
    uint32_t channel_step = image.channels_last ? 1 : 0;
    Stored stored[WIDTH];
    float weights[WIDTH];
    float values[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        bool inside = line.exists & image.contains(AXIS_WIDTH, line.x);
        uint32_t at = (line.start + line.x) * image.channels.value + channel;
        stored[i] = inside ? sample[at] : Stored{};
        weights[i] = job.weight[channel];
        values[i] = job.bias[channel];
        channel += channel_step;
        channel = channel == image.channels.value ? 0 : channel;
        line.x += channel * channel_step == 0 ? line.direction : 0;
    }
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        values[i] = fmaf((float)stored[i], weights[i], values[i]);
    }
    job.output.write(blockIdx.x * image.sample_stride + index, values);
}

template <typename Stored, int WIDTH>
__global__ void __launch_bounds__(BLOCK_THREADS, 4) input_build(Arguments job) {
    __shared__ Source shared_source;
    kernel_begin();
    job.stamp.take();
    if (threadIdx.x == 0) {
        shared_source = source_find(job);
    }
    __syncthreads();
    Source source = shared_source;
    uint32_t threads = gridDim.y * BLOCK_THREADS;
    uint32_t thread = blockIdx.y * BLOCK_THREADS + threadIdx.x;
    for (uint32_t at = thread * WIDTH; at < job.sample_elements; at += threads * WIDTH) {
        pack_build<Stored, WIDTH>(job, source, at);
    }
    /* From the last thread down, since those have the fewest elements. */
    uint32_t labelled = 0;
    for (uint32_t at = threads - 1 - thread; at < job.label.positions; at += threads) {
        int32_t label = label_read(job, source, at);
        job.labels[blockIdx.x * job.label.positions + at] = label;
        labelled += label >= 0 ? 1 : 0;
    }
    if (job.labelled != nullptr) { /* whole numbers, whose sum is the same in any order */
        double totals[1] = {(double)labelled};
        block_sum(totals);
        if (threadIdx.x == 0) {
            atomicAdd(job.labelled, totals[0]);
        }
    }
}

template <int WIDTH>
cudaError_t build_launch(const LaunchContext *context, const Operation *operation,
                         const Arguments &job) {
    constexpr int BLOCKS_PER_MULTIPROCESSOR = 16;
    uint32_t batch = (uint32_t)operation->operands[OPERAND_SECOND_OUTPUT].shape.batch;
    uint32_t needed = divide_up(job.image.sample_stride / WIDTH, BLOCK_THREADS);
    uint32_t filling = divide_up(context->multiprocessors * BLOCKS_PER_MULTIPROCESSOR, batch);
    dim3 grid(batch, std::min(needed, filling));
    switch (operation->operands[OPERAND_INPUT].type) {
    case NUMBER_UINT8:
        return launch_kernel(context, input_build<uint8_t, WIDTH>, grid, job);
    case NUMBER_FP16:
        return launch_kernel(context, input_build<__half, WIDTH>, grid, job);
    case NUMBER_FP32:
        return launch_kernel(context, input_build<float, WIDTH>, grid, job);
    default:
        return cudaErrorInvalidValue;
    }
}

} // namespace

cudaError_t input_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job;
    job.stamp = stamp_make(context->stamp);
    job.input = operation->input;
    bool has_image = operation_has(operation, OPERAND_OUTPUT);
    job.label = geometry_make(&operation->operands[OPERAND_SECOND_OUTPUT]);
    job.image = has_image ? geometry_make(&operation->operands[OPERAND_OUTPUT]) : job.label;
    job.sample_elements = has_image ? job.image.sample_stride : 0;
    job.labelled = operand_data<double>(operation, OPERAND_SUMS);
    job.state = operand_data<StepState>(operation, OPERAND_STATE);
    job.stored = operand_data(operation, OPERAND_INPUT);
    job.stored_labels = operand_data<int32_t>(operation, OPERAND_SECOND_INPUT);
    job.weight = operand_data<float>(operation, OPERAND_WEIGHT);
    job.bias = operand_data<float>(operation, OPERAND_BIAS);
    job.output = operand_floats(operation, OPERAND_OUTPUT);
    job.labels = operand_data<int32_t>(operation, OPERAND_SECOND_OUTPUT);
    uint32_t line_elements = job.image.size[AXIS_WIDTH].value * job.image.position_stride;
    return line_elements % WIDE == 0 ? build_launch<WIDE>(context, operation, job)
                                     : build_launch<1>(context, operation, job);
}
