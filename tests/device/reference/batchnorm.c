/* The operations of batch normalization. */
#include "tests/device/reference/reference.h"

static void move_running(Buffer *running, int64_t index, double target, double momentum) {
    double kept = (1 - momentum) * running->values[index];
    reference_put(running, index, kept + momentum * target,
                  FORMULA_ERROR * (fabs(running->values[index]) + fabs(momentum * target)));
}

static void find_moments(const Operation *operation, int64_t c, double *mean, double *inverse) {
    const BatchnormParameters *batchnorm = &operation->batchnorm;
    const double *sums = reference_read(operation, OPERAND_SUMS);
    int64_t channels = case_operand(operation, OPERAND_RUNNING)->count / 2;
    if (sums == NULL) {
        const double *running = reference_read(operation, OPERAND_RUNNING);
        *mean = running[c];
        *inverse = 1 / sqrt(running[channels + c] + batchnorm->epsilon);
        return;
    }
    *mean = sums[c] / batchnorm->count;
    double variance = fmax(sums[channels + c] / batchnorm->count - *mean * *mean, 0);
    *inverse = 1 / sqrt(variance + batchnorm->epsilon);
    Buffer *moments = reference_write(operation, OPERAND_MOMENTS);
    reference_put(moments, c, *mean, FORMULA_ERROR * fabs(*mean));
    reference_put(moments, channels + c, *inverse, FORMULA_ERROR * *inverse);
    Buffer *running = reference_write(operation, OPERAND_RUNNING);
    move_running(running, c, *mean, batchnorm->momentum);
    move_running(running, channels + c, variance * batchnorm->count / (batchnorm->count - 1),
                 batchnorm->momentum);
}

/* The shift may take up what rounding the mean leaves out. */
void reference_batchnorm_coefficients(const Operation *operation) {
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    int64_t channels = output->count / FORWARD_COEFFICIENTS;
    for (int64_t c = 0; c < channels; c++) {
        double mean = 0;
        double inverse = 0;
        find_moments(operation, c, &mean, &inverse);
        double scale = inverse * reference_read_or(operation, OPERAND_WEIGHT, c, 1);
        double bias = reference_read_or(operation, OPERAND_BIAS, c, 0);
        reference_put(output, COEFFICIENT_MEAN * channels + c, mean, FORMULA_ERROR * fabs(mean));
        reference_put(output, COEFFICIENT_SCALE * channels + c, scale, FORMULA_ERROR * fabs(scale));
        reference_put(output, COEFFICIENT_SHIFT * channels + c, bias,
                      FORMULA_ERROR * (fabs(bias) + fabs(mean * scale)));
    }
}

/* What SECOND_INPUT adds to an element, and the size of the terms in that. */
static double find_addend(const Operation *operation, int64_t index, double *size) {
    double addend = reference_read_or(operation, OPERAND_SECOND_INPUT, index, 0);
    const double *coefficients = reference_read(operation, OPERAND_COEFFICIENTS);
    *size = fabs(addend);
    if (coefficients == NULL) {
        return addend;
    }
    int64_t channels = operation->operands[OPERAND_INPUT].shape.channels;
    double mean = coefficients[COEFFICIENT_MEAN * channels + index % channels];
    double scale = coefficients[COEFFICIENT_SCALE * channels + index % channels];
    double shift = coefficients[COEFFICIENT_SHIFT * channels + index % channels];
    *size = (fabs(addend) + fabs(mean)) * fabs(scale) + fabs(shift);
    return (addend - mean) * scale + shift;
}

static void put_mask_bit(Buffer *mask, int64_t element, double value, double slack) {
    double bit = 1 << element % 8;
    mask->values[element / 8] += value <= 0 ? 0 : bit;
    mask->slack[element / 8] += isfinite(value) && fabs(value) < slack ? bit : 0;
}

void reference_batchnorm_apply(const Operation *operation) {
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    Buffer *mask = reference_write(operation, OPERAND_MASK);
    int64_t channels = input->tensor.shape.channels;
    double *moments = buffer_allocate(2 * channels, sizeof(double));
    for (int64_t c = 0; c < channels; c++) {
        find_moments(operation, c, &moments[c], &moments[channels + c]);
    }
    for (int64_t i = 0; mask != NULL && i < mask->count; i++) {
        reference_put(mask, i, 0, 0);
    }
    for (int64_t i = 0; i < input->count; i++) {
        int64_t c = i % channels;
        double scale = moments[channels + c] * reference_read_or(operation, OPERAND_WEIGHT, c, 1);
        double bias = reference_read_or(operation, OPERAND_BIAS, c, 0);
        double second_size = 0;
        double second = find_addend(operation, i, &second_size);
        double value = (input->values[i] - moments[c]) * scale + bias + second;
        double size = (fabs(input->values[i]) + fabs(moments[c])) * fabs(scale);
        double slack = FORMULA_ERROR * (size + fabs(bias) + second_size);
        if (mask != NULL) {
            put_mask_bit(mask, buffer_memory_index(input, i), value, slack);
        }
        value = reference_activate(operation->activation, value, &slack);
        reference_put(output, i, value, slack);
    }
    free(moments);
}

typedef struct Terms {
    double gradient;
    double normalized;
    double normalized_size; /* before the mean cancels */
    bool passes;
    double gradient_slack;
} Terms;

static Terms find_terms(const Operation *operation, int64_t index) {
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    const double *mask = reference_read(operation, OPERAND_MASK);
    const double *moments = reference_read(operation, OPERAND_MOMENTS);
    int64_t channels = input->tensor.shape.channels;
    int64_t element = buffer_memory_index(input, index);
    bool passes = mask == NULL || ((int)mask[element / 8] >> element % 8 & 1);
    double saved = reference_read(operation, OPERAND_SAVED)[index];
    double mean = moments[index % channels];
    double inverse = moments[channels + index % channels];
    Terms terms = {passes ? input->values[index] : 0, (saved - mean) * inverse,
                   (fabs(saved) + fabs(mean)) * inverse, passes, 0};
    if (operation->activation.kind != ACTIVATION_NONE) {
        double weight = reference_read_or(operation, OPERAND_WEIGHT, index % channels, 1);
        double bias = reference_read_or(operation, OPERAND_BIAS, index % channels, 0);
        double second = reference_read_or(operation, OPERAND_SECOND_INPUT, index, 0);
        terms.gradient_slack =
            FORMULA_ERROR * (terms.normalized_size * fabs(weight) + fabs(bias) + fabs(second));
        terms.gradient = reference_differentiate(operation->activation,
                                                 terms.normalized * weight + bias + second,
                                                 terms.gradient, &terms.gradient_slack);
    }
    return terms;
}

/* In a chain `values` are the device's, and the product's reference has moved to `expected`. */
static void clear_element(Buffer *buffer, int64_t index) {
    reference_put(buffer, index, 0, 0);
    if (buffer->expected != NULL) {
        buffer->expected[index] = 0;
    }
}

/* The statistics are the gradient sums with x in the place of both g and n. A fused kernel may sum
 * its results before it rounds them; those differences are independent, so they add in squares. */
void reference_batchnorm_sums(const Operation *operation) {
    bool statistics = operation->kind == OPERATION_BATCHNORM_STATISTICS;
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    Buffer *sums = reference_write(operation, OPERAND_SUMS);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    int64_t channels = input->tensor.shape.channels;
    double *squares = buffer_allocate(2 * channels, sizeof(double));
    for (int64_t i = 0; i < input->count; i++) {
        int64_t c = i % channels;
        double x = input->values[i];
        Terms terms = statistics ? (Terms){x, x, 0, true, 0} : find_terms(operation, i);
        double product = terms.gradient * terms.normalized;
        reference_add(sums, c, terms.gradient, SUM_ERROR);
        reference_add(sums, channels + c, product, SUM_ERROR);
        sums->slack[channels + c] += FORMULA_ERROR * fabs(terms.gradient) * terms.normalized_size;
        sums->slack[c] += terms.gradient_slack;
        sums->slack[channels + c] += terms.gradient_slack * terms.normalized_size;
        squares[c] += terms.gradient * terms.gradient;
        squares[channels + c] += (statistics ? 4 : 1) * product * product;
        if (output != NULL && !terms.passes) { /* it is INPUT, so the others stay as they are */
            clear_element(output, i);
        }
    }
    for (int64_t i = 0; i < sums->count; i++) {
        sums->slack[i] += 4 * input->noise * sqrt(squares[i]);
    }
    free(squares);
}

static void put_parameter_gradients(const Operation *operation, int64_t channels) {
    const double *sums = reference_read(operation, OPERAND_SUMS);
    for (int64_t i = 0; i < 2 * channels; i++) {
        OperandRole role = i < channels ? OPERAND_BIAS_GRADIENT : OPERAND_WEIGHT_GRADIENT;
        double value = operation->batchnorm.gradient_share * sums[i];
        reference_put(reference_write(operation, role), i % channels, value,
                      FORMULA_ERROR * fabs(value));
    }
}

void reference_batchnorm_gradient_coefficients(const Operation *operation) {
    const double *sums = reference_read(operation, OPERAND_SUMS);
    const double *moments = reference_read(operation, OPERAND_MOMENTS);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    int64_t channels = output->count / BACKWARD_COEFFICIENTS;
    for (int64_t c = 0; c < channels; c++) {
        double inverse = moments[channels + c];
        double scale = reference_read_or(operation, OPERAND_WEIGHT, c, 1) * inverse;
        double share = -scale / operation->batchnorm.count;
        const double values[] = {[COEFFICIENT_MEAN] = moments[c],
                                 [COEFFICIENT_SCALE] = scale,
                                 [COEFFICIENT_SHIFT] = share * sums[c],
                                 [COEFFICIENT_SLOPE] = share * sums[channels + c] * inverse};
        for (int kind = 0; kind < BACKWARD_COEFFICIENTS; kind++) {
            reference_put(output, kind * channels + c, values[kind],
                          FORMULA_ERROR * fabs(values[kind]));
        }
    }
    put_parameter_gradients(operation, channels);
}

void reference_batchnorm_backward(const Operation *operation) {
    const BatchnormParameters *batchnorm = &operation->batchnorm;
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    const double *sums = reference_read(operation, OPERAND_SUMS);
    const double *moments = reference_read(operation, OPERAND_MOMENTS);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    Buffer *second_output = reference_write(operation, OPERAND_SECOND_OUTPUT);
    int64_t channels = input->tensor.shape.channels;
    for (int64_t i = 0; i < input->count; i++) {
        int64_t c = i % channels;
        Terms terms = find_terms(operation, i);
        double scale = reference_read_or(operation, OPERAND_WEIGHT, c, 1) * moments[channels + c];
        double mean = sums[c] / batchnorm->count;
        double slope = sums[channels + c] / batchnorm->count;
        double size = fabs(terms.gradient) + fabs(mean) + terms.normalized_size * fabs(slope);
        int64_t pitch = operation->operands[OPERAND_ADDEND].shape.channels;
        double start = operation->accumulate ? output->values[i]
                                             : reference_read_or(operation, OPERAND_ADDEND,
                                                                 i / channels * pitch + c, 0);
        reference_put(output, i, start + scale * (terms.gradient - mean - terms.normalized * slope),
                      fabs(scale) * (FORMULA_ERROR * size + terms.gradient_slack) +
                          FORMULA_ERROR * fabs(start));
        reference_put(second_output, i, terms.gradient, terms.gradient_slack);
    }
    put_parameter_gradients(operation, channels);
}
