/* The operations that move elements: COPY, CONCAT, SPLIT, and the shortcut without parameters. */
#include "device/cpu/vector/routines.h"

enum { TILE = 32 };

/* Equal runs of consecutive elements, a fixed distance apart on each side. */
typedef struct Runs {
    const Operation *operation;
    int64_t length;
    int64_t source_start;
    int64_t source_stride;
    int64_t target_start;
    int64_t target_stride;
} Runs;

static Conversion describe_run(const Operation *operation, int64_t target, int64_t source,
                               int64_t length, float scale) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    const Tensor *output = &operation->operands[OPERAND_OUTPUT];
    return (Conversion){output->type,
                        input->type,
                        element_address(output, target),
                        element_address(input, source),
                        length,
                        scale,
                        operation->accumulate};
}

static void copy_runs(const void *context, Part part) {
    const Runs *runs = context;
    for (int64_t i = part.begin; i < part.end; i++) {
        Conversion run = describe_run(runs->operation, runs->target_start + i * runs->target_stride,
                                      runs->source_start + i * runs->source_stride, runs->length,
                                      runs->operation->copy.scale);
        VARIANT(convert_span)(&run);
    }
}

/* One sample as a matrix whose rows are consecutive in the input and columns in the output. */
static void transpose_sample(const Operation *operation, int64_t sample) {
    const CopyParameters *copy = &operation->copy;
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    const Tensor *output = &operation->operands[OPERAND_OUTPUT];
    int64_t positions = shape_positions(&input->shape);
    bool from_last = input->layout == LAYOUT_CHANNELS_LAST;
    int64_t rows = from_last ? positions : copy->channels;
    int64_t columns = from_last ? copy->channels : positions;
    int64_t source_stride = from_last ? input->shape.channels : positions;
    int64_t target_stride = from_last ? positions : output->shape.channels;
    int64_t source = tensor_index(input, sample, copy->input_channel, 0);
    int64_t target = tensor_index(output, sample, copy->output_channel, 0);
    for (int64_t row = 0; row < rows; row += TILE) {
        int64_t height = MINIMUM(TILE, rows - row);
        for (int64_t column = 0; column < columns; column += LANES) {
            float tile[LANES][TILE];
            for (int64_t i = 0; i < height; i++) {
                Vector value =
                    vector_load(input->type, input->data,
                                source + (row + i) * source_stride + column, columns - column);
                for (int lane = 0; lane < LANES; lane++) {
                    tile[lane][i] = value[lane];
                }
            }
            for (int64_t lane = 0; lane < MINIMUM(LANES, columns - column); lane++) {
                void *line =
                    element_address(output, target + (column + lane) * target_stride + row);
                VARIANT(convert_span)
                (&(Conversion){output->type, NUMBER_FP32, line, tile[lane], height, copy->scale,
                               operation->accumulate});
            }
        }
    }
}

static void transpose_samples(const void *context, Part part) {
    for (int64_t sample = part.begin; sample < part.end; sample++) {
        transpose_sample(context, sample);
    }
}

static void run_copy(const Job *job) {
    const CopyParameters *copy = &job->operation->copy;
    const Tensor *input = job_operand(job, OPERAND_INPUT);
    const Tensor *output = job_operand(job, OPERAND_OUTPUT);
    int64_t positions = shape_positions(&input->shape);
    if (input->layout != output->layout && positions > 1) {
        parallel_run(job->threads, input->shape.batch, positions * copy->channels,
                     transpose_samples, job->operation);
        return;
    }
    int64_t plane = input->layout == LAYOUT_CHANNELS_FIRST ? positions : 1;
    int64_t count = input->shape.batch * positions / plane;
    Runs runs = {job->operation,
                 copy->channels * plane,
                 copy->input_channel * plane,
                 input->shape.channels * plane,
                 copy->output_channel * plane,
                 output->shape.channels * plane};
    if (count == 1 || (runs.length == runs.source_stride && runs.length == runs.target_stride)) {
        Conversion whole = describe_run(job->operation, runs.target_start, runs.source_start,
                                        runs.length * count, copy->scale);
        VARIANT(convert_in_parallel)(&whole, job->threads);
    } else {
        parallel_run(job->threads, count, runs.length, copy_runs, &runs);
    }
}

static Operation describe_statistics(const Operation *concat) {
    return (Operation){.kind = OPERATION_BATCHNORM_STATISTICS,
                       .operands = {[OPERAND_INPUT] = concat->operands[OPERAND_OUTPUT],
                                    [OPERAND_SUMS] = concat->operands[OPERAND_SUMS]}};
}

static size_t parts_workspace_bytes(const Job *job) {
    Operation statistics = describe_statistics(job->operation);
    return operation_has(&statistics, OPERAND_SUMS)
               ? VARIANT(batchnorm_statistics_routine)
                     .workspace_bytes(&(Job){&statistics, job->threads, NULL})
               : 0;
}

static void run_parts(const Job *job) {
    for (int part = 0; part < 2; part++) {
        Operation copy = operation_copy_part(job->operation, part);
        run_copy(&(Job){&copy, job->threads, NULL});
    }
    if (operation_has(job->operation, OPERAND_SUMS)) {
        Operation statistics = describe_statistics(job->operation);
        VARIANT(batchnorm_statistics_routine)
            .run(&(Job){&statistics, job->threads, job->workspace});
    }
}

/* `fine` has every position and few channels, `coarse` the sampled positions and more channels. */
static void move_shortcut_sample(const Operation *operation, int64_t sample) {
    const int *stride = operation->shortcut.stride;
    bool forward = operation->kind == OPERATION_SHORTCUT_FORWARD;
    const Tensor *fine = &operation->operands[forward ? OPERAND_INPUT : OPERAND_OUTPUT];
    const Tensor *coarse = &operation->operands[forward ? OPERAND_OUTPUT : OPERAND_INPUT];
    const int64_t *size = coarse->shape.size;
    bool last = fine->layout == LAYOUT_CHANNELS_LAST;
    int64_t run = last ? fine->shape.channels : 1;
    int64_t coarse_step = last ? coarse->shape.channels : 1;
    for (int64_t channel = 0; channel < fine->shape.channels; channel += run) {
        for (int64_t line = 0; line < size[AXIS_DEPTH] * size[AXIS_HEIGHT]; line++) {
            int64_t fine_line =
                line / size[AXIS_HEIGHT] * stride[AXIS_DEPTH] * fine->shape.size[AXIS_HEIGHT] +
                line % size[AXIS_HEIGHT] * stride[AXIS_HEIGHT];
            int64_t at_fine =
                tensor_index(fine, sample, channel, fine_line * fine->shape.size[AXIS_WIDTH]);
            int64_t at_coarse =
                tensor_index(coarse, sample, channel + operation->shortcut.channel_offset,
                             line * size[AXIS_WIDTH]);
            for (int64_t x = 0; x < size[AXIS_WIDTH]; x++) {
                Conversion move = describe_run(operation, forward ? at_coarse : at_fine,
                                               forward ? at_fine : at_coarse, run, 1);
                VARIANT(convert_span)(&move);
                at_fine += run * stride[AXIS_WIDTH];
                at_coarse += coarse_step;
            }
        }
    }
}

static void move_shortcut_samples(const void *context, Part part) {
    const Operation *operation = context;
    const Tensor *output = &operation->operands[OPERAND_OUTPUT];
    size_t sample_bytes = tensor_bytes(output) / (size_t)output->shape.batch;
    for (int64_t sample = part.begin; sample < part.end; sample++) {
        if (!operation->accumulate) {
            memset((char *)output->data + (size_t)sample * sample_bytes, 0, sample_bytes);
        }
        move_shortcut_sample(operation, sample);
    }
}

static void run_shortcut(const Job *job) {
    const Shape *shape = &job_operand(job, OPERAND_OUTPUT)->shape;
    parallel_run(job->threads, shape->batch, shape->channels * shape_positions(shape),
                 move_shortcut_samples, job->operation);
}

const Routine VARIANT(copy_routine) = {.run = run_copy};
const Routine VARIANT(parts_routine) = {run_parts, parts_workspace_bytes, NULL};
const Routine VARIANT(shortcut_routine) = {.run = run_shortcut};
