/* Operations in which each result comes from one position: pointwise, multiply, dropout, copies. */
#include "tests/device/reference/reference.h"

static double evaluate(Activation activation, double x) {
    switch (activation.kind) {
    case ACTIVATION_NONE:
        return x;
    case ACTIVATION_RELU:
        return x <= 0 ? 0 : x;
    case ACTIVATION_RELU6:
        return isnan(x) ? x : fmin(fmax(x, 0), 6);
    case ACTIVATION_LEAKY_RELU:
        return x < 0 ? activation.alpha * x : x;
    case ACTIVATION_ELU:
        return x < 0 ? activation.alpha * (exp(x) - 1) : x;
    case ACTIVATION_GELU:
        return x * erfc(-x / sqrt(2)) / 2;
    case ACTIVATION_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case ACTIVATION_TANH:
        return tanh(x);
    case ACTIVATION_HARDSIGMOID:
        return isnan(x) ? x : fmin(fmax(x / 6 + 0.5, 0), 1);
    case ACTIVATION_HARDSWISH:
        return x * fmin(fmax(x / 6 + 0.5, 0), 1);
    case ACTIVATION_MISH:
        return x * tanh(log1p(exp(x)));
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    default:
        abort();
    }
}

double reference_activate(Activation activation, double x, double *slack) {
    if (!activation_is_none_or_relu(activation)) {
        *slack = 1.5 * *slack + FORMULA_ERROR * (1 + fabs(x)); /* no slope is steeper */
    }
    return evaluate(activation, x);
}

/* By differences, so that it shares no formula with the program. Near a kink either side will do.
 */
double reference_differentiate(Activation activation, double x, double gradient, double *slack) {
    if (activation_is_none_or_relu(activation)) {
        *slack = activation.kind == ACTIVATION_RELU && fabs(x) < *slack ? fabs(gradient) : 0;
        return activation.kind == ACTIVATION_RELU && x <= 0 ? 0 : gradient;
    }
    double step = 1e-6 + 2 * *slack;
    double right = (evaluate(activation, x + step) - evaluate(activation, x)) / step;
    double left = (evaluate(activation, x) - evaluate(activation, x - step)) / step;
    *slack = fabs(gradient) * (2 * fabs(right - left) + 2 * FORMULA_ERROR);
    return gradient * (right + left) / 2;
}

void reference_pointwise(const Operation *operation) {
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    const double *biases = reference_read(operation, OPERAND_BIAS);
    const double *seconds = reference_read(operation, OPERAND_SECOND_INPUT);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    for (int64_t i = 0; i < output->count; i++) {
        double bias = biases != NULL ? biases[i % input->tensor.shape.channels] : 0;
        double second = seconds != NULL ? seconds[i] : 0;
        double sum = input->values[i] + bias + second;
        double size = fabs(input->values[i]) + fabs(bias) + fabs(second);
        double slack = input->slack[i] + FORMULA_ERROR * size;
        double value = reference_activate(operation->activation, sum, &slack);
        reference_put(output, i, value, slack);
    }
}

void reference_pointwise_backward(const Operation *operation) {
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    const double *saved = reference_read(operation, OPERAND_SAVED);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    Buffer *bias_gradient = reference_write(operation, OPERAND_BIAS_GRADIENT);
    int64_t channels = input->tensor.shape.channels;
    for (int64_t c = 0; c < channels; c++) {
        reference_put(bias_gradient, c, 0, 0);
    }
    for (int64_t i = 0; i < input->count; i++) {
        double slack = 0;
        double gradient = reference_differentiate(
            operation->activation, saved != NULL ? saved[i] : 0, input->values[i], &slack);
        reference_put(output, i, gradient, slack);
        reference_add(bias_gradient, i % channels, gradient, SUM_ERROR);
        if (bias_gradient != NULL) {
            bias_gradient->slack[i % channels] += slack;
        }
    }
}

void reference_multiply(const Operation *operation) {
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    const Buffer *weight = case_operand(operation, OPERAND_WEIGHT);
    Buffer *output =
        operation_has(operation, OPERAND_OUTPUT) ? reference_begin_sum(operation) : NULL;
    Buffer *sums = reference_write(operation, OPERAND_WEIGHT_GRADIENT);
    const Shape *shape = &input->tensor.shape;
    for (int64_t i = 0; i < weight->count; i++) {
        reference_put(sums, i, 0, 0);
    }
    for (int64_t i = 0; i < input->count; i++) {
        int64_t sample = i / (input->count / shape->batch) % weight->tensor.shape.batch;
        int64_t at =
            weight->count == input->count ? i : sample * shape->channels + i % shape->channels;
        double argument = reference_read_or(operation, OPERAND_SAVED, i, input->values[i]);
        bool is_exempt = operation->is_prelu && argument > 0;
        reference_add(output, i, input->values[i] * (is_exempt ? 1 : weight->values[at]),
                      FORMULA_ERROR);
        reference_add(sums, at, is_exempt ? 0 : input->values[i] * argument, SUM_ERROR);
    }
}

void reference_shuffle(const Operation *operation) {
    const double *input = reference_read(operation, OPERAND_INPUT);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    int64_t channels = output->tensor.shape.channels;
    int64_t size = channels / operation->shuffle_groups;
    for (int64_t i = 0; i < output->count; i++) {
        int64_t c = i % channels;
        reference_put(output, i - c + c % size * operation->shuffle_groups + c / size, input[i], 0);
    }
}

void reference_dropout(const Operation *operation) {
    const DropoutParameters *dropout = &operation->dropout;
    const double *input = reference_read(operation, OPERAND_INPUT);
    StepState state = buffer_read_state(reference_read(operation, OPERAND_STATE));
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    int64_t channels = output->tensor.shape.channels;
    int64_t positions = shape_positions(&output->tensor.shape);
    for (int64_t i = 0; i < output->count; i++) {
        int64_t row = i / channels;
        uint64_t key = dropout_key(dropout, state.step, row / positions);
        bool kept = dropout_keeps(dropout, key, i % channels * positions + row % positions);
        double value = kept ? input[i] / (1.0 - dropout->probability) : 0;
        reference_put(output, i, value, FORMULA_ERROR * fabs(value));
    }
}

void reference_copy(const Operation *operation) {
    const CopyParameters *copy = &operation->copy;
    const Buffer *input = case_operand(operation, OPERAND_INPUT);
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    int64_t input_channels = input->tensor.shape.channels;
    for (int64_t row = 0; row < input->count / input_channels; row++) {
        for (int64_t c = 0; c < copy->channels; c++) {
            int64_t i = row * output->tensor.shape.channels + copy->output_channel + c;
            double start = operation->accumulate ? output->values[i] : 0;
            reference_put(output, i, start, FORMULA_ERROR * fabs(start));
            double value = input->values[row * input_channels + copy->input_channel + c];
            reference_add(output, i, copy->scale * value, FORMULA_ERROR);
        }
    }
}

/* The slack passes on, since a convolution that splits its result never shows the whole. */
void reference_parts(const Operation *operation) {
    bool splits = operation->kind == OPERATION_SPLIT;
    Buffer *whole = splits ? case_operand(operation, OPERAND_INPUT)
                           : reference_write(operation, OPERAND_OUTPUT);
    Buffer *parts[] = {splits ? reference_write(operation, OPERAND_OUTPUT)
                              : case_operand(operation, OPERAND_INPUT),
                       splits ? reference_write(operation, OPERAND_SECOND_OUTPUT)
                              : case_operand(operation, OPERAND_SECOND_INPUT)};
    int64_t next[] = {0, 0};
    for (int64_t i = 0; i < whole->count; i++) {
        int side = i % whole->tensor.shape.channels >= parts[0]->tensor.shape.channels;
        if (splits) {
            reference_put(parts[side], next[side]++, whole->values[i], whole->slack[i]);
            whole->slack[i] = INFINITY;
        } else {
            reference_put(whole, i, parts[side]->values[next[side]++], 0);
        }
    }
    if (operation_has(operation, OPERAND_SUMS)) {
        reference_batchnorm_sums(
            &(Operation){.kind = OPERATION_BATCHNORM_STATISTICS,
                         .operands = {[OPERAND_INPUT] = operation->operands[OPERAND_OUTPUT],
                                      [OPERAND_SUMS] = operation->operands[OPERAND_SUMS]}});
    }
}

void reference_zero(const Operation *operation) {
    Buffer *output = reference_write(operation, OPERAND_OUTPUT);
    for (int64_t i = 0; i < output->count; i++) {
        reference_put(output, i, 0, 0);
    }
}
