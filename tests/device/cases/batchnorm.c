/* Cases for batch normalization. Sums are over twice the local count, as with two ranks. The
 * extreme form has a mean of thousands of deviations and a variance that rounds below zero. */
#include "tests/device/cases/cases.h"

/* BF16 has too few digits for values a thousandth apart. */
static double find_center(const Case *test, unsigned with) {
    if (!(with & WITH_EXTREMES)) {
        return 0;
    }
    return test->type == NUMBER_BF16 ? 200 : test->type == NUMBER_FP16 ? 2000 : 5000;
}

static Tensor add_centered(Case *test, Shape shape, double center) {
    return case_random(test, case_like(test, shape), center - 1, center + 1.5);
}

/* Means, then positive values. */
static Tensor add_pairs(Case *test, NumberType type, int64_t channels, double center) {
    Tensor pairs = case_vector(test, type, 2 * channels, 0.4, 2);
    Buffer *buffer = pairs.data;
    for (int64_t c = 0; c < channels; c++) {
        buffer->values[c] = center + case_draw(test, -0.5, 0.5);
    }
    return pairs;
}

static Tensor add_forward_sums(Case *test, int64_t channels, double count, double center) {
    Tensor sums = add_pairs(test, NUMBER_FP64, channels, center);
    double *values = ((Buffer *)sums.data)->values;
    for (int64_t c = 0; c < channels; c++) {
        double variance = center != 0 && c == 0 ? -1e-3 : values[channels + c];
        values[channels + c] = count * (variance + values[c] * values[c]);
        values[c] *= count;
    }
    return sums;
}

static NumberType vector_type(const Case *test, unsigned with, int distance) {
    return with & WITH_MIXED_TYPES ? case_other_type(test, distance) : NUMBER_FP32;
}

static void describe_statistics(Case *test, Operation *operation, unsigned with) {
    const Shape *shape = &operation->operands[OPERAND_INPUT].shape;
    double start = with & WITH_EXTREMES ? 0 : 3;
    Tensor sums = case_vector(test, NUMBER_FP64, 2 * shape->channels, -start, start);
    if (with & WITH_EXTREMES) {
        ((Buffer *)sums.data)->variance_count = (double)(shape->batch * shape_positions(shape));
    }
    operation->operands[OPERAND_SUMS] = sums;
}

static void describe_apply(Case *test, Operation *operation, unsigned with) {
    Tensor *operands = operation->operands;
    Shape shape = operands[OPERAND_INPUT].shape;
    int64_t channels = shape.channels;
    double center = find_center(test, with);
    operation->activation = cases_activation(with);
    operands[OPERAND_OUTPUT] = case_result(test, shape, false);
    operands[OPERAND_WEIGHT] = case_vector(test, vector_type(test, with, 0), channels, -1, 2);
    operands[OPERAND_BIAS] = case_vector(test, vector_type(test, with, 1), channels, -0.5, 0.5);
    operands[OPERAND_RUNNING] = add_pairs(test, NUMBER_FP32, channels, center);
    if (!(with & WITH_EVALUATION)) {
        operands[OPERAND_SUMS] =
            add_forward_sums(test, channels, operation->batchnorm.count, center);
        operands[OPERAND_MOMENTS] =
            case_poisoned(test, tensor_vector(NUMBER_FP32, 2 * channels, NULL));
    }
    if (with & WITH_SECOND_INPUT) {
        operands[OPERAND_SECOND_INPUT] = case_activation(test, shape);
    }
    if (with & WITH_COEFFICIENTS) {
        operands[OPERAND_COEFFICIENTS] =
            case_vector(test, NUMBER_FP32, FORWARD_COEFFICIENTS * channels, -1, 2);
    }
    if (with & WITH_MASK) {
        operands[OPERAND_MASK] = case_bits(test, shape_elements(&shape), true);
    }
}

static void describe_gradient_sums(Case *test, Operation *operation, unsigned with) {
    Tensor *operands = operation->operands;
    Shape shape = operands[OPERAND_INPUT].shape;
    double center = find_center(test, with);
    operands[OPERAND_SAVED] = add_centered(test, shape, center);
    operands[OPERAND_MOMENTS] = add_pairs(test, NUMBER_FP32, shape.channels, center);
    operands[OPERAND_SUMS] = case_vector(test, NUMBER_FP64, 2 * shape.channels, -3, 3);
    if (with & WITH_MASK) {
        operands[OPERAND_MASK] = case_bits(test, shape_elements(&shape), false);
    }
    if (with >= WITH_ACTIVATION) {
        operation->activation = cases_activation(with);
        operands[OPERAND_WEIGHT] = case_vector(test, NUMBER_FP32, shape.channels, -1, 4);
        operands[OPERAND_BIAS] = case_vector(test, NUMBER_FP32, shape.channels, -0.5, 0.5);
        operands[OPERAND_SECOND_INPUT] =
            with & WITH_SECOND_INPUT ? case_activation(test, shape) : (Tensor){0};
    }
}

static void describe_backward(Case *test, Operation *operation, unsigned with) {
    Tensor *operands = operation->operands;
    Shape shape = operands[OPERAND_INPUT].shape;
    int64_t channels = shape.channels;
    double size = operation->batchnorm.count / 3;
    describe_gradient_sums(test, operation, with);
    case_fill(test, operands[OPERAND_SUMS].data, -size, size);
    operands[OPERAND_WEIGHT] = case_vector(test, vector_type(test, with, 0), channels, -1, 2);
    operands[OPERAND_WEIGHT_GRADIENT] =
        case_poisoned(test, tensor_vector(vector_type(test, with, 1), channels, NULL));
    operands[OPERAND_BIAS_GRADIENT] =
        case_poisoned(test, tensor_vector(vector_type(test, with, 2), channels, NULL));
    if (!(with & WITH_NO_OUTPUT)) {
        operands[OPERAND_OUTPUT] = case_result(test, shape, false);
    }
    if (with & WITH_SECOND_OUTPUT) {
        operands[OPERAND_SECOND_OUTPUT] = case_result(test, shape, false);
    }
}

Tensor cases_add_batchnorm(Case *test, OperationKind kind, Tensor input, unsigned with) {
    Operation *operation = case_add_operation(test, kind);
    operation->operands[OPERAND_INPUT] = input;
    operation->batchnorm = (BatchnormParameters){
        .count = 2.0 * (double)(input.shape.batch * shape_positions(&input.shape)),
        .epsilon = 0.01F,
        .momentum = 0.2F,
        .gradient_share = 0.5F};
    if (kind == OPERATION_BATCHNORM_STATISTICS) {
        describe_statistics(test, operation, with);
    } else if (kind == OPERATION_BATCHNORM_APPLY) {
        describe_apply(test, operation, with);
    } else if (kind == OPERATION_BATCHNORM_GRADIENT_SUMS) {
        describe_gradient_sums(test, operation, with);
        if (with & WITH_IN_PLACE) {
            operation->operands[OPERAND_OUTPUT] = input;
        }
    } else {
        describe_backward(test, operation, with);
    }
    for (OperandRole role = OPERAND_WEIGHT;
         (with & WITH_NO_WEIGHT) && role <= OPERAND_BIAS_GRADIENT; role++) {
        operation->operands[role] = (Tensor){0};
    }
    return operation->operands[OPERAND_OUTPUT];
}

static void build(Case *test, OperationKind kind, const void *shape, unsigned with) {
    bool forward = kind == OPERATION_BATCHNORM_STATISTICS || kind == OPERATION_BATCHNORM_APPLY;
    Tensor input = add_centered(test, *(const Shape *)shape, forward ? find_center(test, with) : 0);
    if (with & WITH_NON_FINITE) {
        case_add_non_finite(input.data);
    }
    cases_add_batchnorm(test, kind, input, with | (with & WITH_ACCUMULATE ? WITH_NO_OUTPUT : 0));
    if (kind == OPERATION_BATCHNORM_BACKWARD && (with & WITH_ACCUMULATE)) { /* never in a chain */
        test->operations[0].accumulate = true;
        test->operations[0].operands[OPERAND_OUTPUT] = case_result(test, input.shape, true);
    }
    if (kind == OPERATION_BATCHNORM_BACKWARD && (with & WITH_SKIP)) {
        input.shape.channels += 24;
        test->operations[0].operands[OPERAND_ADDEND] = case_activation(test, input.shape);
    }
}

/* The pass over the tensor, without its activations. */
static void build_coefficients(Case *test, OperationKind kind, const void *shape, unsigned with) {
    bool forward = kind == OPERATION_BATCHNORM_COEFFICIENTS;
    build(test, forward ? OPERATION_BATCHNORM_APPLY : OPERATION_BATCHNORM_BACKWARD, shape, with);
    Operation *operation = &test->operations[0];
    Tensor *operands = operation->operands;
    int64_t count = (forward ? FORWARD_COEFFICIENTS : BACKWARD_COEFFICIENTS) *
                    operands[OPERAND_INPUT].shape.channels;
    operation->kind = kind;
    operands[OPERAND_INPUT] = operands[OPERAND_SAVED] = (Tensor){0};
    operands[OPERAND_OUTPUT] = case_poisoned(test, tensor_vector(NUMBER_FP32, count, NULL));
}

static void run_coefficients(Suite *suite, OperationKind kind) {
    static const Shape shapes[] = {{3, 5, {1, 1, 2}}, {2, 523, {1, 1, 1}}};
    static const unsigned forms[] = {0, WITH_MIXED_TYPES, WITH_NO_WEIGHT, WITH_EXTREMES,
                                     WITH_EVALUATION};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        for (int form = 0; form < COUNT_OF(forms); form++) {
            suite_run_row(suite,
                          (Row){build_coefficients, kind, &shapes[i], forms[form], COVER_TYPES},
                          suite_describe_shape(&shapes[i]).characters);
        }
    }
}

/* On a GPU, 2, 4 or 8 positions of these make one row of whole vectors. */
static void run_folded(Suite *suite, OperationKind kind, unsigned with) {
    static const Shape shapes[] = {
        {3, 116, {1, 5, 6}}, {4, 58, {1, 7, 7}}, {8, 45, {3, 9, 11}}, {8, 921, {1, 1, 1}}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        Label detail;
        TEXT_SET(detail.characters, "folded %s", suite_describe_shape(&shapes[i]).characters);
        suite_run_row(suite, (Row){build, kind, &shapes[i], with, COVER_TYPES | COVER_SETTINGS},
                      detail.characters);
    }
}

void cases_run_batchnorm(Suite *suite) {
    static const unsigned statistics[] = {0, WITH_EXTREMES};
    static const unsigned apply[] = {WITH_RELU | WITH_MASK | WITH_SECOND_INPUT,
                                     0,
                                     WITH_RELU,
                                     WITH_SECOND_INPUT,
                                     WITH_RELU | WITH_MASK | WITH_MIXED_TYPES,
                                     WITH_RELU | WITH_MASK | WITH_NON_FINITE,
                                     WITH_EXTREMES,
                                     WITH_EVALUATION,
                                     WITH_NO_WEIGHT,
                                     WITH_EVALUATION | WITH_RELU | WITH_SECOND_INPUT};
    static const unsigned sums[] = {WITH_MASK | WITH_IN_PLACE, WITH_MASK, 0,
                                    WITH_MASK | WITH_IN_PLACE | WITH_NON_FINITE, WITH_EXTREMES};
    static const unsigned backward[] = {WITH_MASK | WITH_SECOND_OUTPUT,
                                        0,
                                        WITH_SECOND_OUTPUT,
                                        WITH_MASK | WITH_MIXED_TYPES,
                                        WITH_MASK | WITH_NON_FINITE,
                                        WITH_NO_OUTPUT,
                                        WITH_MASK | WITH_ACCUMULATE,
                                        WITH_NO_WEIGHT,
                                        WITH_NO_OUTPUT | WITH_MASK | WITH_SECOND_OUTPUT,
                                        WITH_EXTREMES};
    static const Shape far_from_zero[] = {{8, 3, {1, 45, 47}}, {8, 16, {1, 24, 24}}};
    cases_run_on_shapes(suite, build, OPERATION_BATCHNORM_STATISTICS, statistics,
                        COUNT_OF(statistics));
    for (int i = 0; i < COUNT_OF(far_from_zero); i++) {
        Row row = {build, OPERATION_BATCHNORM_STATISTICS, &far_from_zero[i], WITH_EXTREMES,
                   COVER_LAYOUTS | COVER_SETTINGS | COVER_SLOW};
        suite_run_row(suite, row, suite_describe_shape(&far_from_zero[i]).characters);
    }
    cases_run_on_shapes(suite, build, OPERATION_BATCHNORM_APPLY, apply, COUNT_OF(apply));
    cases_run_on_shapes(suite, build, OPERATION_BATCHNORM_GRADIENT_SUMS, sums, COUNT_OF(sums));
    cases_run_on_shapes(suite, build, OPERATION_BATCHNORM_BACKWARD, backward, COUNT_OF(backward));
    static const unsigned paired[] = {WITH_RELU | WITH_MASK | WITH_SECOND_INPUT | WITH_COEFFICIENTS,
                                      WITH_EVALUATION | WITH_SECOND_INPUT | WITH_COEFFICIENTS};
    cases_run_on_shapes(suite, build, OPERATION_BATCHNORM_APPLY, paired, COUNT_OF(paired));
    run_folded(suite, OPERATION_BATCHNORM_STATISTICS, WITH_EXTREMES);
    run_folded(suite, OPERATION_BATCHNORM_APPLY, paired[0]);
    run_folded(suite, OPERATION_BATCHNORM_GRADIENT_SUMS, sums[0]);
    run_folded(suite, OPERATION_BATCHNORM_BACKWARD, backward[0]);
    run_coefficients(suite, OPERATION_BATCHNORM_COEFFICIENTS);
    run_coefficients(suite, OPERATION_BATCHNORM_GRADIENT_COEFFICIENTS);
    static const unsigned activated[] = {WITH_SECOND_INPUT | WITH_SECOND_OUTPUT, WITH_EVALUATION};
    for (OperationKind kind = OPERATION_BATCHNORM_APPLY; kind <= OPERATION_BATCHNORM_BACKWARD;
         kind++) {
        cases_run_on_activations(suite, build, kind, activated, COUNT_OF(activated));
    }
    static const Shape packed[] = {{3, 8, {1, 7, 5}}, {2, 520, {1, 3, 3}}, {5, 40, {1, 16, 33}}};
    for (int i = 0; i < COUNT_OF(packed); i++) {
        Row row = {build, OPERATION_BATCHNORM_BACKWARD, &packed[i], WITH_MASK | WITH_SKIP,
                   COVER_LAYOUTS};
        suite_run_row(suite, row, suite_describe_shape(&packed[i]).characters);
    }
    static const unsigned accumulated = WITH_ACCUMULATE | WITH_ACTIVATION * ACTIVATION_ELU;
    cases_run_on_shapes(suite, build, OPERATION_BATCHNORM_BACKWARD, &accumulated, 1);
}
