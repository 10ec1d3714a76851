/* Cases for group norm and layer norm. The extreme form has a mean of hundreds of deviations. */
#include "tests/device/cases/cases.h"

static int choose_groups(int64_t channels, unsigned with) {
    if (with & WITH_BY_CHANNEL) {
        return (int)channels;
    }
    return channels % 4 == 0 && !(with & WITH_BY_SAMPLE) ? 4 : 1;
}

/* As a forward pass leaves them, with one pair for all channels of a group. */
static void fill_moments(Case *test, Buffer *moments, int64_t channels, int64_t run) {
    for (int64_t i = 0; i < moments->count; i++) {
        bool is_mean = i / channels % 2 == 0;
        moments->values[i] = i % run > 0 ? moments->values[i - 1]
                                         : case_draw(test, is_mean ? -0.5 : 0.5, is_mean ? 0.5 : 2);
    }
}

static void add_parameters(Case *test, Operation *operation, unsigned with) {
    Tensor *operands = operation->operands;
    bool backward = operation->kind == OPERATION_GROUPNORM_BACKWARD ||
                    operation->kind == OPERATION_LAYERNORM_BACKWARD;
    int64_t channels = operands[OPERAND_INPUT].shape.channels;
    NumberType type = with & WITH_MIXED_TYPES ? case_other_type(test, 1) : NUMBER_FP32;
    if (!(with & WITH_NO_WEIGHT)) {
        operands[OPERAND_WEIGHT] = case_vector(test, type, channels, -1, 3);
        case_operand(operation, OPERAND_WEIGHT)->values[channels / 2] = 0;
        operands[OPERAND_WEIGHT_GRADIENT] =
            backward ? case_poisoned(test, operands[OPERAND_WEIGHT]) : (Tensor){0};
    }
    if (with & WITH_BIAS) {
        operands[OPERAND_BIAS] = case_vector(test, type, channels, -0.5, 0.5);
        operands[OPERAND_BIAS_GRADIENT] =
            backward ? case_poisoned(test, operands[OPERAND_BIAS]) : (Tensor){0};
    }
}

/* Forward, of values around `center` with a variance near 1. */
static Tensor add_sums(Case *test, OperationKind kind, const Shape *shape, double center) {
    double positions = (double)shape_positions(shape);
    double size = kind == OPERATION_GROUPNORM_BACKWARD ? positions / 3 : 3;
    int64_t channels = shape->channels;
    Tensor sums = case_vector(test, NUMBER_FP64, 2 * shape->batch * channels, -size, size);
    Buffer *buffer = sums.data;
    for (int64_t i = 0; kind == OPERATION_GROUPNORM_FORWARD && i < buffer->count; i++) {
        buffer->values[i] = i / channels % 2 == 0
                                ? positions * (center + case_draw(test, -0.5, 0.5))
                                : pow(buffer->values[i - channels], 2) / positions +
                                      positions * case_draw(test, 0.4, 2);
    }
    return sums;
}

static double find_center(OperationKind kind, unsigned with) {
    bool forward = kind <= OPERATION_GROUPNORM_FORWARD || kind == OPERATION_LAYERNORM_FORWARD;
    return (with & WITH_EXTREMES) && forward ? 200 : 0;
}

Tensor cases_add_sample_norm(Case *test, OperationKind kind, Tensor input, unsigned with) {
    Shape shape = input.shape;
    bool has_groups = operation_is_groupnorm(kind);
    bool only_sums = kind == OPERATION_GROUPNORM_GRADIENT_SUMS;
    bool backward =
        only_sums || kind == OPERATION_GROUPNORM_BACKWARD || kind == OPERATION_LAYERNORM_BACKWARD;
    Operation *operation = case_add_operation(test, kind);
    Tensor *operands = operation->operands;
    operation->norm = (NormParameters){choose_groups(shape.channels, with), 0.01F};
    operands[OPERAND_INPUT] = input;
    operands[OPERAND_SUMS] =
        has_groups ? add_sums(test, kind, &shape, find_center(kind, with)) : (Tensor){0};
    if (kind == OPERATION_GROUPNORM_STATISTICS) {
        return (Tensor){0};
    }
    operation->activation = cases_activation(with);
    add_parameters(test, operation, with);
    Tensor moments = tensor_vector(
        NUMBER_FP32, 2 * shape.batch * (has_groups ? shape.channels : shape_positions(&shape)),
        NULL);
    operands[OPERAND_MOMENTS] =
        backward ? case_random(test, moments, 0, 1) : case_poisoned(test, moments);
    if (backward) {
        fill_moments(test, operands[OPERAND_MOMENTS].data, has_groups ? shape.channels : 1,
                     has_groups ? shape.channels / operation->norm.groups : 1);
        operands[OPERAND_SAVED] = case_activation(test, shape);
    }
    if (!only_sums && (!backward || !(with & WITH_NO_OUTPUT))) {
        operands[OPERAND_OUTPUT] = case_result(test, shape, false);
    }
    if (has_groups && (with & WITH_SECOND_INPUT)) {
        operands[OPERAND_SECOND_INPUT] = case_activation(test, shape);
        operands[OPERAND_SECOND_OUTPUT] =
            backward && !only_sums ? case_result(test, shape, false) : (Tensor){0};
    }
    return operands[OPERAND_OUTPUT];
}

static void build(Case *test, OperationKind kind, const void *shape, unsigned with) {
    double center = find_center(kind, with);
    test->layout = operation_is_groupnorm(kind) ? test->layout : LAYOUT_CHANNELS_LAST;
    Tensor like = case_like(test, *(const Shape *)shape);
    cases_add_sample_norm(test, kind, case_random(test, like, center - 1, center + 1.5), with);
}

void cases_run_sample_norms(Suite *suite) {
    static const unsigned forms[] = {
        WITH_BIAS | WITH_SECOND_INPUT | ACTIVATION_SILU * WITH_ACTIVATION,
        WITH_BIAS | WITH_BY_CHANNEL | ACTIVATION_LEAKY_RELU * WITH_ACTIVATION,
        WITH_BIAS | WITH_RELU | WITH_MIXED_TYPES | WITH_NO_OUTPUT, WITH_BY_SAMPLE | WITH_EXTREMES,
        WITH_BY_CHANNEL | WITH_NO_WEIGHT};
    static const unsigned statistics[] = {0, WITH_EXTREMES};
    cases_run_on_shapes(suite, build, OPERATION_GROUPNORM_STATISTICS, statistics,
                        COUNT_OF(statistics));
    for (OperationKind kind = OPERATION_GROUPNORM_FORWARD; kind <= OPERATION_LAYERNORM_BACKWARD;
         kind++) {
        cases_run_on_shapes(suite, build, kind, forms, COUNT_OF(forms));
    }
}
