/* The batch norm operations, each at most one pass over memory, and group norm, which makes the
 * same passes over one sample at a time. The mean is always subtracted first, so that nothing is
 * lost when it is far larger than the deviation. */
#include "device/cpu/vector/channels.h"
#include "device/cpu/vector/routines.h"

enum {
    TABLE_MEAN = COEFFICIENT_MEAN,
    TABLE_SCALE = COEFFICIENT_SCALE,
    TABLE_SHIFT = COEFFICIENT_SHIFT,
    TABLE_OFFSET,
    TABLE_SLOPE
};
enum { TABLE_ADDEND_MEAN = TABLE_OFFSET, TABLE_ADDEND_SCALE }; /* forward, those two are free */

INLINE Vector block_value(const Block *block, int table, int64_t offset) {
    return vector_read(block->values[table] + offset);
}

INLINE Vector load_centred(NumberType type, const void *values, const Block *block, int64_t offset,
                           int64_t count) {
    return vector_load(type, values, block->start + offset, count) -
           block_value(block, TABLE_MEAN, offset);
}

INLINE void add_statistics(NumberType type, const Activations *data, const Block *block,
                           int64_t offset, int64_t count) {
    Vector centred = load_centred(type, data->input, block, offset, count);
    block_add(block, 0, offset, count, centred);
    block_add(block, 1, offset, count, centred * centred);
}
DEFINE_VISITOR(visit_statistics, add_statistics)

/* A rough mean from values spread over the tensor; one alone might be an outlier or a border. */
static void estimate_means(const Tensor *input, float *means) {
    enum { PROBES = 8 };
    int64_t channels = input->shape.channels;
    int64_t positions = shape_positions(&input->shape);
    int64_t step = input->layout == LAYOUT_CHANNELS_LAST ? 1 : positions;
    memset(means, 0, (size_t)channels * sizeof(float));
    for (uint64_t probe = 0; probe < PROBES; probe++) {
        int64_t place = random_below(0, probe, (uint32_t)(input->shape.batch * positions));
        int64_t start = tensor_index(input, place / positions, 0, place % positions);
        int64_t run = step == 1 ? channels : 1;
        for (int64_t c = 0; c < channels; c += run) {
            VARIANT(convert_span)
            (&(Conversion){NUMBER_FP32, input->type, means + c,
                           element_address(input, start + c * step), run, 1.0F / PROBES, true});
        }
    }
}

static void run_statistics(const Job *job) {
    const Tensor *input = job_operand(job, OPERAND_INPUT);
    int64_t channels = input->shape.channels;
    double count = (double)(input->shape.batch * shape_positions(&input->shape));
    float *shifts = VARIANT(channels_table)(job, TABLE_MEAN);
    estimate_means(input, shifts);
    const double *totals = VARIANT(channels_run)(job, (ChannelPass){visit_statistics, 1, true});
    double *sums = job_operand(job, OPERAND_SUMS)->data;
    for (int64_t c = 0; c < channels; c++) {
        double shift = shifts[c];
        sums[c] += totals[c] + count * shift;
        sums[channels + c] += totals[channels + c] + shift * (2 * totals[c] + count * shift);
    }
}

/* The activation's argument. */
INLINE Vector load_normalized(NumberType type, const void *values, const Activations *data,
                              const Block *block, int64_t offset, int64_t count) {
    Vector value =
        load_centred(type, values, block, offset, count) * block_value(block, TABLE_SCALE, offset) +
        block_value(block, TABLE_SHIFT, offset);
    if (data->second_input != NULL) {
        Vector addend = vector_load(type, data->second_input, block->start + offset, count);
        value += data->has_coefficients ? (addend - block_value(block, TABLE_ADDEND_MEAN, offset)) *
                                              block_value(block, TABLE_ADDEND_SCALE, offset)
                                        : addend;
    }
    return value;
}

INLINE void normalize(NumberType type, const Activations *data, const Block *block, int64_t offset,
                      int64_t count) {
    int64_t index = block->start + offset;
    Vector value = load_normalized(type, data->input, data, block, offset, count);
    if (data->mask != NULL) {
        unsigned bits = condition_bits(vector_passes_relu(value)) & ((1U << count) - 1);
        for (int64_t byte = 0; byte * 8 < count; byte++) {
            data->mask[(index >> 3) + byte] = (uint8_t)(bits >> (byte * 8));
        }
    }
    vector_store(type, data->output, index, count, vector_activate(data->activation, value));
}
DEFINE_VISITOR(visit_apply, normalize)

typedef struct Moments {
    double mean;
    double inverse_deviation;
} Moments;

/* In training it also records them and moves the running statistics. */
static Moments settle_moments(const Job *job, int64_t channel, int64_t channels) {
    const BatchnormParameters *parameters = &job->operation->batchnorm;
    const double *sums = job_data(job, OPERAND_SUMS);
    float *running = job_operand(job, OPERAND_RUNNING)->data;
    int64_t second = channels + channel;
    if (sums == NULL) {
        return (Moments){running[channel], 1 / sqrt((double)running[second] + parameters->epsilon)};
    }
    double count = parameters->count;
    double mean = sums[channel] / count;
    double variance = sums[second] / count - mean * mean;
    variance = variance < 0 ? 0 : variance;
    Moments moments = {mean, 1 / sqrt(variance + parameters->epsilon)};
    float *recorded = job_operand(job, OPERAND_MOMENTS)->data;
    recorded[channel] = (float)mean;
    recorded[second] = (float)moments.inverse_deviation;
    double unbiased = count > 1 ? variance * count / (count - 1) : variance;
    double momentum = parameters->momentum;
    running[channel] = (float)((1 - momentum) * running[channel] + momentum * mean);
    running[second] = (float)((1 - momentum) * running[second] + momentum * unbiased);
    return moments;
}

/* Writes a channel's mean, scale and shift into tables that lie `pitch` apart. */
static void store_normalization(const Job *job, int64_t channel, Moments moments, float *tables,
                                int64_t pitch) {
    double scale = moments.inverse_deviation * job_load_or(job, OPERAND_WEIGHT, channel, 1);
    float mean = (float)moments.mean;
    tables[COEFFICIENT_MEAN * pitch + channel] = mean;
    tables[COEFFICIENT_SCALE * pitch + channel] = (float)scale;
    /* The shift takes up what rounding the mean left out. */
    tables[COEFFICIENT_SHIFT * pitch + channel] =
        (float)(job_load_or(job, OPERAND_BIAS, channel, 0) - (moments.mean - mean) * scale);
}

static void set_normalization(const Job *job, int64_t channel, Moments moments) {
    float *tables = VARIANT(channels_table)(job, 0);
    store_normalization(job, channel, moments, tables, VARIANT(channels_table)(job, 1) - tables);
}

static void run_coefficients(const Job *job) {
    int64_t channels = shape_elements(&job_operand(job, OPERAND_RUNNING)->shape) / 2;
    for (int64_t c = 0; c < channels; c++) {
        store_normalization(job, c, settle_moments(job, c, channels), job_data(job, OPERAND_OUTPUT),
                            channels);
    }
}

static void run_apply(const Job *job) {
    int64_t channels = job_operand(job, OPERAND_INPUT)->shape.channels;
    for (int64_t c = 0; c < channels; c++) {
        set_normalization(job, c, settle_moments(job, c, channels));
    }
    const float *addend = job_data(job, OPERAND_COEFFICIENTS);
    float *shifts = VARIANT(channels_table)(job, TABLE_SHIFT);
    float *means = VARIANT(channels_table)(job, TABLE_ADDEND_MEAN);
    float *scales = VARIANT(channels_table)(job, TABLE_ADDEND_SCALE);
    for (int64_t c = 0; addend != NULL && c < channels; c++) {
        shifts[c] += addend[COEFFICIENT_SHIFT * channels + c];
        means[c] = addend[COEFFICIENT_MEAN * channels + c];
        scales[c] = addend[COEFFICIENT_SCALE * channels + c];
    }
    VARIANT(channels_run)(job, (ChannelPass){visit_apply, addend != NULL ? 5 : 3, false});
}

INLINE Vector load_gradient(NumberType type, const Activations *data, const Block *block,
                            int64_t offset, int64_t count) {
    int64_t index = block->start + offset;
    Vector gradient = vector_load(type, data->input, index, count);
    if (data->activation.kind != ACTIVATION_NONE) {
        Vector argument = load_normalized(type, data->saved, data, block, offset, count);
        return vector_differentiate(data->activation, argument, gradient);
    }
    if (data->mask == NULL) {
        return gradient;
    }
    unsigned bits = 0;
    for (int64_t byte = 0; byte * 8 < count; byte++) {
        bits |= (unsigned)data->mask[(index >> 3) + byte] << (byte * 8);
    }
    return vector_keep(condition_from_bits(bits), gradient);
}

INLINE void add_gradient_sums(NumberType type, const Activations *data, const Block *block,
                              int64_t offset, int64_t count) {
    Vector gradient = load_gradient(type, data, block, offset, count);
    Vector centred = load_centred(type, data->saved, block, offset, count);
    block_add(block, 0, offset, count, gradient);
    block_add(block, 1, offset, count, gradient * centred);
    if (data->has_output) {
        vector_store(type, data->output, block->start + offset, count, gradient);
    }
}
DEFINE_VISITOR(visit_gradient_sums, add_gradient_sums)

static void run_gradient_sums(const Job *job) {
    int64_t channels = job_operand(job, OPERAND_INPUT)->shape.channels;
    const float *moments = job_operand(job, OPERAND_MOMENTS)->data;
    for (int64_t c = 0; c < channels; c++) {
        set_normalization(job, c, (Moments){moments[c], moments[channels + c]});
    }
    int tables = job->operation->activation.kind != ACTIVATION_NONE ? 3 : 1;
    const double *totals =
        VARIANT(channels_run)(job, (ChannelPass){visit_gradient_sums, tables, true});
    double *sums = job_operand(job, OPERAND_SUMS)->data;
    for (int64_t c = 0; c < channels; c++) {
        sums[c] += totals[c];
        sums[channels + c] += totals[channels + c] * moments[channels + c];
    }
}

INLINE void propagate(NumberType type, const Activations *data, const Block *block, int64_t offset,
                      int64_t count) {
    int64_t index = block->start + offset;
    Vector gradient = load_gradient(type, data, block, offset, count);
    if (data->has_output) {
        Vector centred = load_centred(type, data->saved, block, offset, count);
        Vector residue = gradient - block_value(block, TABLE_OFFSET, offset) -
                         centred * block_value(block, TABLE_SLOPE, offset);
        vector_deliver(type, data->output, index, count,
                       residue * block_value(block, TABLE_SCALE, offset), data->accumulate);
    }
    if (data->second_output != NULL) {
        vector_store(type, data->second_output, index, count, gradient);
    }
}
DEFINE_VISITOR(visit_backward, propagate)

static void store_parameter_gradients(const Job *job, int64_t channels) {
    const double *sums = job_operand(job, OPERAND_SUMS)->data;
    double share = job->operation->batchnorm.gradient_share;
    job_store_vector(job, OPERAND_BIAS_GRADIENT, sums, share);
    job_store_vector(job, OPERAND_WEIGHT_GRADIENT, sums + channels, share);
}

static void run_gradient_coefficients(const Job *job) {
    int64_t channels = shape_elements(&job_operand(job, OPERAND_MOMENTS)->shape) / 2;
    double count = job->operation->batchnorm.count;
    const float *moments = job_operand(job, OPERAND_MOMENTS)->data;
    const double *sums = job_operand(job, OPERAND_SUMS)->data;
    float *coefficients = job_operand(job, OPERAND_OUTPUT)->data;
    store_parameter_gradients(job, channels);
    for (int64_t c = 0; c < channels; c++) {
        double inverse_deviation = moments[channels + c];
        double scale = inverse_deviation * job_load_or(job, OPERAND_WEIGHT, c, 1);
        coefficients[COEFFICIENT_MEAN * channels + c] = moments[c];
        coefficients[COEFFICIENT_SCALE * channels + c] = (float)scale;
        coefficients[COEFFICIENT_SHIFT * channels + c] = (float)(-scale * sums[c] / count);
        coefficients[COEFFICIENT_SLOPE * channels + c] =
            (float)(-scale * inverse_deviation * sums[channels + c] / count);
    }
}

static void run_backward(const Job *job) {
    int64_t channels = job_operand(job, OPERAND_INPUT)->shape.channels;
    double count = job->operation->batchnorm.count;
    const float *moments = job_operand(job, OPERAND_MOMENTS)->data;
    const double *sums = job_operand(job, OPERAND_SUMS)->data;
    store_parameter_gradients(job, channels);
    float *offsets = VARIANT(channels_table)(job, TABLE_OFFSET);
    float *slopes = VARIANT(channels_table)(job, TABLE_SLOPE);
    for (int64_t c = 0; c < channels; c++) {
        double inverse_deviation = moments[channels + c];
        set_normalization(job, c, (Moments){moments[c], inverse_deviation});
        offsets[c] = (float)(sums[c] / count);
        slopes[c] = (float)(sums[channels + c] / count * inverse_deviation);
    }
    Operation adding = *job->operation;
    if (operation_has(&adding, OPERAND_ADDEND)) {
        Operation copy = {.kind = OPERATION_COPY, .copy = {.scale = 1, .channels = channels}};
        copy.operands[OPERAND_INPUT] = adding.operands[OPERAND_ADDEND];
        copy.operands[OPERAND_OUTPUT] = adding.operands[OPERAND_OUTPUT];
        VARIANT(copy_routine).run(&(Job){&copy, job->threads, NULL});
        adding.accumulate = true;
    }
    VARIANT(channels_run)
    (&(Job){&adding, job->threads, job->workspace}, (ChannelPass){visit_backward, 5, false});
}

/* Group norm keeps a sample's sums, then the batch's, behind the workspace of the passes. */
static double *find_group_sums(const Job *job) {
    return (void *)((char *)job->workspace + VARIANT(channels_workspace_bytes)(job));
}

static size_t groupnorm_workspace_bytes(const Job *job) {
    return VARIANT(channels_workspace_bytes)(job) +
           4 * sizeof(double) * (size_t)job_operand(job, OPERAND_INPUT)->shape.channels;
}

/* Replaces each of the sample's sums by its group's mean per element, taken with `weights`. */
static void average_groups(const Job *job, const Tensor *weights) {
    const Shape *shape = &job_operand(job, OPERAND_INPUT)->shape;
    int64_t size = shape->channels / job->operation->norm.groups;
    double *sums = find_group_sums(job);
    for (int64_t first = 0; first < 2 * shape->channels; first += size) {
        double total = 0;
        for (int64_t i = first; i < first + size; i++) {
            total += sums[i] * (tensor_is_present(weights)
                                    ? number_load(weights->type, weights->data, i % shape->channels)
                                    : 1);
        }
        for (int64_t i = first; i < first + size; i++) {
            sums[i] = total / (double)(size * shape_positions(shape));
        }
    }
}

static void normalize_sample(const Job *job) {
    int64_t channels = job_operand(job, OPERAND_INPUT)->shape.channels;
    const double *means = find_group_sums(job);
    float *moments = job_operand(job, OPERAND_MOMENTS)->data;
    average_groups(job, &(Tensor){0});
    for (int64_t c = 0; c < channels; c++) {
        double variance = means[channels + c] - means[c] * means[c];
        moments[c] = (float)means[c];
        moments[channels + c] =
            (float)(1 / sqrt((variance < 0 ? 0 : variance) + job->operation->norm.epsilon));
        set_normalization(job, c, (Moments){moments[c], moments[channels + c]});
    }
    VARIANT(channels_run)(job, (ChannelPass){visit_apply, 3, false});
}

/* A channel's weight, which may be 0, is no factor of what its group sends back. */
INLINE void propagate_in_group(NumberType type, const Activations *data, const Block *block,
                               int64_t offset, int64_t count) {
    int64_t index = block->start + offset;
    Vector gradient = load_gradient(type, data, block, offset, count);
    if (data->has_output) {
        Vector centred = load_centred(type, data->saved, block, offset, count);
        vector_store(type, data->output, index, count,
                     gradient * block_value(block, TABLE_SCALE, offset) -
                         block_value(block, TABLE_OFFSET, offset) -
                         centred * block_value(block, TABLE_SLOPE, offset));
    }
    if (data->second_output != NULL) {
        vector_store(type, data->second_output, index, count, gradient);
    }
}
DEFINE_VISITOR(visit_group_backward, propagate_in_group)

static void propagate_sample(const Job *job) {
    int64_t channels = job_operand(job, OPERAND_INPUT)->shape.channels;
    double *sums = find_group_sums(job);
    const float *moments = job_operand(job, OPERAND_MOMENTS)->data;
    for (int64_t i = 0; i < 2 * channels; i++) {
        sums[2 * channels + i] += sums[i];
    }
    average_groups(job, job_operand(job, OPERAND_WEIGHT));
    for (int64_t c = 0; c < channels; c++) {
        double inverse = moments[channels + c];
        set_normalization(job, c, (Moments){moments[c], inverse});
        VARIANT(channels_table)(job, TABLE_OFFSET)[c] = (float)(sums[c] * inverse);
        VARIANT(channels_table)
        (job, TABLE_SLOPE)[c] = (float)(sums[channels + c] * inverse * inverse);
    }
    VARIANT(channels_run)(job, (ChannelPass){visit_group_backward, 5, false});
}

static void run_groupnorm(const Job *job) {
    static void (*const steps[])(const Job *) = {run_statistics, normalize_sample,
                                                 run_gradient_sums, propagate_sample};
    const Shape *shape = &job_operand(job, OPERAND_INPUT)->shape;
    int64_t count = 2 * shape->channels;
    double *sums = find_group_sums(job);
    memset(sums + count, 0, (size_t)count * sizeof *sums);
    for (int64_t sample = 0; sample < shape->batch; sample++) {
        Operation one = VARIANT(channels_take_sample)(job->operation, sample);
        double *own = (double *)job_data(job, OPERAND_SUMS) + sample * count;
        one.operands[OPERAND_SUMS].data = own;
        if (operation_has(&one, OPERAND_MOMENTS)) {
            one.operands[OPERAND_MOMENTS].data =
                element_address(job_operand(job, OPERAND_MOMENTS), sample * count);
        }
        memcpy(sums, own, (size_t)count * sizeof *sums);
        steps[one.kind - OPERATION_GROUPNORM_STATISTICS](
            &(Job){&one, job->threads, job->workspace});
    }
    job_store_vector(job, OPERAND_BIAS_GRADIENT, sums + count, 1);
    job_store_vector(job, OPERAND_WEIGHT_GRADIENT, sums + count + shape->channels, 1);
}

const Routine VARIANT(groupnorm_routine) = {run_groupnorm, groupnorm_workspace_bytes, NULL};
const Routine VARIANT(batchnorm_statistics_routine) = {run_statistics,
                                                       VARIANT(channels_workspace_bytes), NULL};
const Routine VARIANT(batchnorm_apply_routine) = {run_apply, VARIANT(channels_workspace_bytes),
                                                  NULL};
const Routine VARIANT(batchnorm_gradient_sums_routine) = {run_gradient_sums,
                                                          VARIANT(channels_workspace_bytes), NULL};
const Routine VARIANT(batchnorm_backward_routine) = {run_backward,
                                                     VARIANT(channels_workspace_bytes), NULL};
const Routine VARIANT(batchnorm_coefficients_routine) = {.run = run_coefficients};
const Routine VARIANT(batchnorm_gradient_coefficients_routine) = {.run = run_gradient_coefficients};
