/* Cases for convolutions and linear layers. A library takes long to prepare each problem, so a few
 * shapes run in every precision and layout, and the others in two or three. */
#include "tests/device/cases/cases.h"

#include "core/phase.h"

#define SQUARE(kernel, stride, padding)                                                            \
    {                                                                                              \
        {1, kernel, kernel}, {1, stride, stride}, {0, padding, padding}, {                         \
            1, 1, 1                                                                                \
        }                                                                                          \
    }
#define CUBE(kernel, stride, padding)                                                              \
    {                                                                                              \
        {kernel, kernel, kernel}, {stride, stride, stride}, {padding, padding, padding}, {         \
            1, 1, 1                                                                                \
        }                                                                                          \
    }

static const Convolution common_convolutions[] = {
    {"3x3 5->10", {3, 5, {1, 7, 9}}, 10, 1, SQUARE(3, 1, 1)},
    {"3x3 stride 2 16->24", {2, 16, {1, 9, 8}}, 24, 1, SQUARE(3, 2, 1)},
    {"1x1 64->16", {3, 64, {1, 5, 5}}, 16, 1, SQUARE(1, 1, 0)},
    {"3x3x3 8->16", {2, 8, {4, 5, 6}}, 16, 1, CUBE(3, 1, 1)},
};

/* So that the quick subset reaches the CPU's Winograd kernels, with any length of vector. */
static const Convolution whole_vectors = {
    "3x3 16->16 quick", {2, 16, {1, 8, 7}}, 16, 1, SQUARE(3, 1, 1)};

static const Convolution other_convolutions[] = {
    {"stem 3x3 1->8", {3, 1, {1, 12, 11}}, 8, 1, SQUARE(3, 1, 1)},
    {"stem 3x3 3->64", {2, 3, {1, 10, 10}}, 64, 1, SQUARE(3, 1, 1)},
    {"stem 7x7 stride 2 3->64", {2, 3, {1, 22, 20}}, 64, 1, SQUARE(7, 2, 3)},
    {"stem 7x7 stride 2 1->16", {3, 1, {1, 17, 21}}, 16, 1, SQUARE(7, 2, 3)},
    {"stem 3x7x7 3->16", {2, 3, {4, 14, 12}}, 16, 1, {{3, 7, 7}, {1, 2, 2}, {1, 3, 3}, {1, 1, 1}}},
    {"stem 3x7x7 1->8", {1, 1, {3, 11, 13}}, 8, 1, {{3, 7, 7}, {1, 2, 2}, {1, 3, 3}, {1, 1, 1}}},
    {"5x5 unpadded 1->1", {1, 1, {1, 9, 6}}, 1, 1, SQUARE(5, 1, 0)},
    {"1x1 24->3", {2, 24, {1, 6, 7}}, 3, 1, SQUARE(1, 1, 0)},
    {"1x1 2048->520", {1, 2048, {1, 2, 1}}, 520, 1, SQUARE(1, 1, 0)},
    {"1x1 stride 2 16->64", {3, 16, {1, 8, 7}}, 64, 1, SQUARE(1, 2, 0)},
    {"unreached rows 8->8", {2, 8, {1, 10, 13}}, 8, 1, SQUARE(2, 3, 0)},
    {"unreached last row 3->5", {2, 3, {1, 8, 10}}, 5, 1, SQUARE(3, 2, 0)},
    {"2x2 stride 2 16->8", {2, 16, {1, 6, 8}}, 8, 1, SQUARE(2, 2, 0)},
    {"wide padding 8->8", {2, 8, {1, 4, 5}}, 8, 1, SQUARE(3, 1, 2)},
    {"3x3 on one position 64->64", {5, 64, {1, 1, 1}}, 64, 1, SQUARE(3, 1, 1)},
    {"per-axis 5->8", {2, 5, {1, 11, 13}}, 8, 1, {{1, 2, 5}, {1, 1, 3}, {0, 0, 2}, {1, 1, 1}}},
    {"dilated 16->16", {2, 16, {1, 9, 11}}, 16, 1, {{1, 3, 3}, {1, 1, 1}, {0, 2, 3}, {1, 2, 3}}},
    {"3 groups 24->9", {2, 24, {1, 6, 5}}, 9, 3, SQUARE(3, 1, 1)},
    {"4 groups stride 2 32->64", {2, 32, {1, 8, 8}}, 64, 4, SQUARE(3, 2, 1)},
    {"depthwise 16", {3, 16, {1, 9, 7}}, 16, 16, SQUARE(3, 1, 1)},
    {"depthwise stride 2 5->10", {2, 5, {1, 9, 10}}, 10, 5, SQUARE(3, 2, 1)},
    {"3x3x3 stride 2 16->24", {2, 16, {5, 6, 7}}, 24, 1, CUBE(3, 2, 1)},
    {"3x3x3 on depth one 8->8", {2, 8, {1, 5, 4}}, 8, 1, CUBE(3, 1, 1)},
    {"1x1x1 stride 2 8->16", {2, 8, {4, 5, 6}}, 16, 1, CUBE(1, 2, 0)},
    {"1x3x3 on a volume 8->10", {2, 8, {3, 5, 6}}, 10, 1, SQUARE(3, 1, 1)},
    {"per-axis 3D 3->5", {2, 3, {7, 8, 9}}, 5, 1, {{2, 3, 1}, {1, 2, 3}, {1, 0, 0}, {3, 1, 1}}},
    {"3x3x3 16->32", {2, 16, {3, 8, 7}}, 32, 1, CUBE(3, 1, 1)},
    {"3x3x3 unpadded 48->16", {2, 48, {5, 10, 9}}, 16, 1, CUBE(3, 1, 0)},
    {"2x3x3 wide padding 16->48",
     {2, 16, {3, 7, 8}},
     48,
     1,
     {{2, 3, 3}, {1, 1, 1}, {2, 3, 0}, {1, 1, 1}}},
    {"3x3 24->40", {7, 24, {1, 15, 16}}, 40, 1, SQUARE(3, 1, 1)},
    {"3x3 256->128", {4, 256, {1, 8, 8}}, 128, 1, SQUARE(3, 1, 1)},
    {"many positions 5->7", {12, 5, {1, 70, 70}}, 7, 1, SQUARE(3, 1, 1)},
    {"many positions stride 2 12->20", {12, 12, {1, 60, 60}}, 20, 1, SQUARE(3, 2, 1)},
    {"padding beyond the filter 5->7", {2, 5, {1, 4, 4}}, 7, 1, SQUARE(1, 2, 3)},
    {"2 groups 3D 10->24", {1, 10, {3, 4, 5}}, 24, 2, CUBE(3, 1, 1)},
};

static const Convolution linears[] = {
    {"7x64->10", {7, 64, {1, 1, 1}}, 10, 1, SQUARE(1, 1, 0)},
    {"16x520->64", {16, 520, {1, 1, 1}}, 64, 1, SQUARE(1, 1, 0)},
    {"3x5->3", {3, 5, {1, 1, 1}}, 3, 1, SQUARE(1, 1, 0)},
    {"1x1->1", {1, 1, {1, 1, 1}}, 1, 1, SQUARE(1, 1, 0)},
    {"1x2048->24", {1, 2048, {1, 1, 1}}, 24, 1, SQUARE(1, 1, 0)},
    {"301x24->1", {301, 24, {1, 1, 1}}, 1, 1, SQUARE(1, 1, 0)},
};

static Direction find_pass(OperationKind kind) {
    return (Direction)(kind - (operation_is_linear(kind) ? OPERATION_LINEAR_FORWARD
                                                         : OPERATION_CONVOLUTION_FORWARD));
}

static Tensor add_convolution(Case *test, OperationKind kind, const Convolution *convolution,
                              Tensor input, unsigned with) {
    const int *kernel = convolution->window.kernel;
    Shape filter = {convolution->filters,
                    convolution->input.channels / convolution->groups,
                    {kernel[AXIS_DEPTH], kernel[AXIS_HEIGHT], kernel[AXIS_WIDTH]}};
    Operation *operation = case_add_operation(test, kind);
    Tensor *operands = operation->operands;
    operation->accumulate = with & WITH_ACCUMULATE;
    operation->convolution =
        (ConvolutionParameters){.window = convolution->window,
                                .groups = convolution->groups,
                                .allow_tf32 = test->precision == PRECISION_TF32,
                                .weight_is_settled = test->key % 2 == 0};
    operands[OPERAND_INPUT] = input;
    if (find_pass(kind) == DIRECTION_WEIGHT_GRADIENT) {
        test->streams[test->operation_count - 1] = STREAM_SIDE;
        operands[OPERAND_SAVED] = case_activation(test, convolution->input);
        operands[OPERAND_OUTPUT] = case_result(test, filter, false);
        return operands[OPERAND_OUTPUT];
    }
    double limit = 3 / sqrt((double)(filter.channels * shape_positions(&filter)));
    Shape result = find_pass(kind) == DIRECTION_FORWARD
                       ? case_window_output(input.shape, &convolution->window, filter.batch)
                       : convolution->input;
    operands[OPERAND_WEIGHT] = case_random(test, case_like(test, filter), -limit, limit);
    operands[OPERAND_OUTPUT] = case_result(test, result, operation->accumulate);
    return operands[OPERAND_OUTPUT];
}

static Tensor add_norm(Case *test, OperationKind kind, Tensor input, unsigned with) {
    return with & WITH_NORM
               ? cases_add_sample_norm(
                     test, kind - OPERATION_BATCHNORM_STATISTICS + OPERATION_GROUPNORM_STATISTICS,
                     input, with)
               : cases_add_batchnorm(test, kind, input, with);
}

void cases_build_convolution(Case *test, OperationKind kind, const void *specification,
                             unsigned with) {
    const Convolution *convolution = specification;
    bool forward = find_pass(kind) == DIRECTION_FORWARD;
    Shape result =
        case_window_output(convolution->input, &convolution->window, convolution->filters);
    bool concatenates = forward && (with & WITH_SKIP);
    Tensor link = concatenates ? cases_add_concat(test, convolution->input)
                               : case_activation(test, forward ? convolution->input : result);
    test->chained = true;
    if (with & WITH_PROLOGUE) {
        link = add_norm(test, forward ? OPERATION_BATCHNORM_APPLY : OPERATION_BATCHNORM_BACKWARD,
                        link, with);
    }
    Tensor source = link;
    link = add_convolution(test, kind, convolution, link, with);
    if (with & WITH_EPILOGUE) {
        add_norm(test, forward ? OPERATION_BATCHNORM_STATISTICS : OPERATION_BATCHNORM_GRADIENT_SUMS,
                 link, with);
    } else if (with & WITH_IN_PLACE) {
        cases_add_pointwise(test, link, with);
    } else if (!forward && (with & WITH_SKIP)) {
        cases_add_split(test, link);
    }
    if (with & WITH_WEIGHT_GRADIENT) {
        add_convolution(test, OPERATION_CONVOLUTION_WEIGHT_GRADIENT, convolution, source, 0);
        test->offers_weight_gradient = true;
    }
}

static void run_passes(Suite *suite, OperationKind forward, const Convolution *convolution,
                       unsigned cover, unsigned accumulate_cover) {
    for (int pass = 0; pass < DIRECTION_COUNT; pass++) {
        Row row = {cases_build_convolution, forward + pass, convolution, 0, cover};
        suite_run_row(suite, row, convolution->name);
        if (pass != DIRECTION_WEIGHT_GRADIENT) {
            row.with = WITH_ACCUMULATE;
            row.cover = accumulate_cover;
            suite_run_row(suite, row, convolution->name);
        }
    }
}

static void run_pointwise_epilogues(Suite *suite, OperationKind kind,
                                    const Convolution *convolution, unsigned cover) {
    static const unsigned forms[] = {WITH_BIAS | WITH_RELU, WITH_BIAS, WITH_RELU,
                                     WITH_BIAS | WITH_MIXED_TYPES,
                                     WITH_BIAS | WITH_RELU | WITH_ACCUMULATE};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        Row row = {cases_build_convolution, kind, convolution, forms[i] | WITH_IN_PLACE,
                   i == 0 ? cover : COVER_FP16 | COVER_ONE_MORE | COVER_SLOW};
        suite_run_row(suite, row, convolution->name);
    }
}

void cases_run_convolutions(Suite *suite) {
    const unsigned few = COVER_FP16 | COVER_ONE_MORE;
    for (int i = 0; i < COUNT_OF(linears); i++) {
        unsigned cover = i < 2 ? COVER_ALL | COVER_SETTINGS | COVER_TUNED : COVER_ALL | COVER_SLOW;
        run_passes(suite, OPERATION_LINEAR_FORWARD, &linears[i], cover, few);
        run_pointwise_epilogues(suite, OPERATION_LINEAR_FORWARD, &linears[i], COVER_ALL);
    }
    for (int i = 0; i < COUNT_OF(common_convolutions); i++) {
        const Convolution *convolution = &common_convolutions[i];
        unsigned extra = i == 0 ? 0 : i == 1 ? COVER_SETTINGS | COVER_TUNED : COVER_SLOW;
        run_passes(suite, OPERATION_CONVOLUTION_FORWARD, convolution, COVER_ALL | extra,
                   i < 2 ? COVER_ALL | (extra & COVER_TUNED) : few | COVER_SLOW);
        run_pointwise_epilogues(suite, OPERATION_CONVOLUTION_FORWARD, convolution,
                                i < 2 ? COVER_ALL : few | COVER_SLOW);
    }
    for (int pass = 0; pass < DIRECTION_WEIGHT_GRADIENT; pass++) {
        Row row = {cases_build_convolution, OPERATION_CONVOLUTION_FORWARD + pass, &whole_vectors,
                   WITH_SKIP, few};
        suite_run_row(suite, row, whole_vectors.name);
    }
    run_passes(suite, OPERATION_CONVOLUTION_FORWARD, &whole_vectors, COVER_FP32 | COVER_FP16,
               COVER_FP32);
    for (int i = 0; i < COUNT_OF(other_convolutions); i++) {
        const Convolution *convolution = &other_convolutions[i];
        bool stem = convolution->input.channels <= 3;
        unsigned cover = suite->options->kind == DEVICE_CPU ? few | COVER_FP32 : few;
        run_passes(suite, OPERATION_CONVOLUTION_FORWARD, convolution,
                   stem ? cover : cover | COVER_SLOW, COVER_ONE_MORE | COVER_SLOW);
    }
}
