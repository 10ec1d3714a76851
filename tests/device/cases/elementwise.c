/* Cases for pointwise operations, products, dropout and copies, and the shapes that they share
 * with the norms. */
#include "tests/device/cases/cases.h"

/* For scalar paths, vector paths, a single position and a mask that ends within a byte. */
static const Shape small_shapes[] = {
    {3, 5, {1, 7, 3}}, {3, 16, {1, 4, 6}}, {2, 24, {3, 3, 5}}, {7, 10, {1, 1, 1}}};

static const Shape other_shapes[] = {
    {1, 1, {1, 1, 2}},    {5, 1, {1, 9, 11}},  {2, 3, {2, 5, 7}},    {3, 8, {1, 5, 5}},
    {5, 64, {1, 7, 7}},   {3, 520, {1, 3, 3}}, {3, 2048, {1, 2, 2}}, {2, 4099, {1, 1, 1}},
    {2, 4104, {1, 1, 2}}, {3, 144, {1, 9, 7}}};

/* Many thread blocks, each with several passes. */
static const Shape large_shapes[] = {{7, 3, {1, 61, 67}}, {9, 16, {1, 32, 33}}};
/* The last is long enough for blocks that take one run of rows. */
static const Shape huge_shapes[] = {
    {37, 64, {1, 31, 32}}, {3, 520, {1, 52, 53}}, {11, 96, {1, 95, 97}}};

static void run_on_shapes(Suite *suite, Row row, const Shape *shapes, int count, unsigned cover) {
    row.cover = cover;
    for (int i = 0; i < count; i++) {
        row.specification = &shapes[i];
        suite_run_row(suite, row, suite_describe_shape(&shapes[i]).characters);
    }
}

void cases_run_on_shapes(Suite *suite, Builder *build, OperationKind kind, const unsigned *forms,
                         int form_count) {
    Row row = {.build = build, .kind = kind};
    for (int form = form_count - 1; form >= 0; form--) {
        row.with = forms[form];
        run_on_shapes(suite, row, small_shapes, 2, COVER_LAYOUTS);
        run_on_shapes(suite, row, small_shapes + 2, 2, COVER_LAYOUTS | COVER_SLOW);
    }
    run_on_shapes(suite, row, other_shapes, COUNT_OF(other_shapes), COVER_LAYOUTS);
    run_on_shapes(suite, row, large_shapes, COUNT_OF(large_shapes),
                  COVER_FP16 | COVER_ONE_MORE | COVER_SETTINGS);
    if (suite->options->kind == DEVICE_CUDA) {
        run_on_shapes(suite, row, huge_shapes, COUNT_OF(huge_shapes), COVER_FP16 | COVER_SLOW);
    }
}

void cases_run_on_activations(Suite *suite, Builder *build, OperationKind kind,
                              const unsigned *forms, int form_count) {
    Row row = {.build = build, .kind = kind};
    for (unsigned activation = ACTIVATION_RELU + 1; activation < ACTIVATION_KIND_COUNT;
         activation++) {
        for (int form = 0; form < form_count; form++) {
            row.with = forms[form] | activation * WITH_ACTIVATION;
            run_on_shapes(suite, row, small_shapes, 2, COVER_FP32 | COVER_ONE_MORE);
        }
    }
    row.with = forms[0] | (ACTIVATION_KIND_COUNT - 1) * WITH_ACTIVATION;
    if (!activation_is_none_or_relu(cases_activation(row.with))) {
        cases_run_on_shapes(suite, build, kind, &row.with, 1);
    }
}

Activation cases_activation(unsigned with) {
    return (Activation){with & WITH_RELU ? ACTIVATION_RELU : with / WITH_ACTIVATION, 0.3F};
}

static NumberType bias_type(const Case *test, unsigned with) {
    return case_other_type(test, with & WITH_MIXED_TYPES ? 2 : 0);
}

Tensor cases_add_pointwise(Case *test, Tensor input, unsigned with) {
    Operation *operation = case_add_operation(test, OPERATION_POINTWISE);
    Tensor *operands = operation->operands;
    operation->activation = cases_activation(with);
    operands[OPERAND_INPUT] = input;
    operands[OPERAND_OUTPUT] = with & WITH_IN_PLACE ? input : case_poisoned(test, input);
    if (with & WITH_BIAS) {
        operands[OPERAND_BIAS] =
            case_vector(test, bias_type(test, with), input.shape.channels, -1, 1);
    }
    if (with & WITH_SECOND_INPUT) {
        operands[OPERAND_SECOND_INPUT] = case_activation(test, input.shape);
    }
    return operands[OPERAND_OUTPUT];
}

static Tensor add_input(Case *test, Shape shape, unsigned with) {
    double limit = with >= WITH_ACTIVATION ? 8 : 1; /* past every kink */
    Tensor input = case_random(test, case_like(test, shape), -limit, limit);
    if (with & WITH_NON_FINITE) {
        case_add_non_finite(input.data);
    }
    return input;
}

static void build_pointwise(Case *test, OperationKind kind, const void *shape, unsigned with) {
    (void)kind;
    cases_add_pointwise(test, add_input(test, *(const Shape *)shape, with), with);
}

static void build_backward(Case *test, OperationKind kind, const void *shape, unsigned with) {
    Operation *operation = case_add_operation(test, kind);
    Tensor *operands = operation->operands;
    operation->activation = cases_activation(with);
    Tensor input = add_input(test, *(const Shape *)shape, with);
    operands[OPERAND_INPUT] = input;
    if (!(with & WITH_NO_OUTPUT)) {
        operands[OPERAND_OUTPUT] = with & WITH_IN_PLACE ? input : case_poisoned(test, input);
    }
    if (with >= WITH_ACTIVATION) {
        operands[OPERAND_SAVED] = add_input(test, input.shape, with);
    } else if (with & WITH_RELU) {
        operands[OPERAND_SAVED] = case_activation(test, input.shape);
        Buffer *saved = operands[OPERAND_SAVED].data;
        for (int64_t i = 0; i < saved->count; i++) {
            bool overflowed = (with & WITH_NON_FINITE) && i % 7 == 3;
            saved->values[i] = overflowed ? NAN : fmax(saved->values[i], 0);
        }
    }
    if (with & WITH_BIAS) {
        operands[OPERAND_BIAS_GRADIENT] =
            case_poisoned(test, tensor_vector(bias_type(test, with), input.shape.channels, NULL));
    }
}

/* WEIGHT is like INPUT, or by channel, or by sample and channel. WITH_RELU makes it a PReLU. */
static void build_multiply(Case *test, OperationKind kind, const void *specification,
                           unsigned with) {
    Shape shape = *(const Shape *)specification;
    Operation *operation = case_add_operation(test, kind);
    Tensor *operands = operation->operands;
    Tensor factors = case_like(test, shape);
    if (with & (WITH_BY_CHANNEL | WITH_BY_SAMPLE)) {
        factors.shape = (Shape){with & WITH_BY_SAMPLE ? shape.batch : 1, shape.channels, {1, 1, 1}};
        factors.type = bias_type(test, with);
    }
    operation->is_prelu = with & WITH_RELU;
    operation->accumulate = with & WITH_ACCUMULATE;
    operands[OPERAND_INPUT] = add_input(test, shape, with);
    operands[OPERAND_WEIGHT] = case_random(test, factors, -1, 2);
    if (!(with & WITH_NO_OUTPUT)) {
        operands[OPERAND_OUTPUT] = case_result(test, shape, operation->accumulate);
    }
    if (kind == OPERATION_MULTIPLY_BACKWARD) {
        operands[OPERAND_SAVED] = case_activation(test, shape);
        operands[OPERAND_WEIGHT_GRADIENT] =
            with & WITH_NO_WEIGHT ? (Tensor){0} : case_poisoned(test, factors);
    }
}

static void build_shuffle(Case *test, OperationKind kind, const void *specification,
                          unsigned with) {
    Shape shape = *(const Shape *)specification;
    Operation *operation = case_add_operation(test, kind);
    operation->shuffle_groups = 3;
    shape.channels = ROUND_UP(shape.channels, 3);
    operation->operands[OPERAND_INPUT] = add_input(test, shape, with);
    operation->operands[OPERAND_OUTPUT] = case_result(test, shape, false);
}

static void run_products(Suite *suite) {
    static const unsigned forward[] = {WITH_BY_SAMPLE, 0, WITH_ACCUMULATE,
                                       WITH_BY_CHANNEL | WITH_MIXED_TYPES,
                                       WITH_BY_CHANNEL | WITH_RELU | WITH_NON_FINITE};
    static const unsigned backward[] = {WITH_BY_SAMPLE | WITH_ACCUMULATE,
                                        WITH_BY_SAMPLE | WITH_NO_WEIGHT,
                                        WITH_BY_CHANNEL | WITH_NO_OUTPUT};
    static const unsigned prelu = WITH_BY_CHANNEL | WITH_RELU | WITH_MIXED_TYPES;
    cases_run_on_shapes(suite, build_multiply, OPERATION_MULTIPLY, forward, COUNT_OF(forward));
    cases_run_on_shapes(suite, build_multiply, OPERATION_MULTIPLY_BACKWARD, backward,
                        COUNT_OF(backward));
    cases_run_on_shapes(suite, build_multiply, OPERATION_MULTIPLY_BACKWARD, &prelu, 1);
}

static void build_dropout(Case *test, OperationKind kind, const void *shape, unsigned with) {
    Operation *operation = case_add_operation(test, kind);
    StepState state = case_typical_state();
    operation->dropout = (DropoutParameters){
        .seed = test->key, .batch_offset = 5, .probability = with & WITH_EXTREMES ? 0.0F : 0.3F};
    if (with & (WITH_BY_CHANNEL | WITH_BY_SAMPLE)) {
        int64_t channels = with & WITH_BY_SAMPLE ? ((const Shape *)shape)->channels : 1;
        operation->dropout.shared = (uint32_t)(channels * shape_positions(shape));
    }
    operation->operands[OPERAND_INPUT] = add_input(test, *(const Shape *)shape, with);
    operation->operands[OPERAND_OUTPUT] = case_result(test, *(const Shape *)shape, false);
    operation->operands[OPERAND_STATE] = case_state(test, &state);
}

static void build_zero(Case *test, OperationKind kind, const void *like, unsigned with) {
    (void)with;
    case_add_operation(test, kind)->operands[OPERAND_OUTPUT] =
        case_poisoned(test, *(const Tensor *)like);
}

typedef struct Copy {
    const char *name;
    Shape input;
    int64_t output_channels;
    CopyParameters parameters;
    bool other_layout;
    int type_distance;
} Copy;

static void build_copy(Case *test, OperationKind kind, const void *specification, unsigned with) {
    const Copy *copy = specification;
    Operation *operation = case_add_operation(test, kind);
    operation->copy = copy->parameters;
    operation->accumulate = with & WITH_ACCUMULATE;
    operation->operands[OPERAND_INPUT] = add_input(test, copy->input, with);
    Tensor like = {copy->input, case_other_type(test, copy->type_distance),
                   (Layout)(test->layout ^ copy->other_layout), NULL};
    like.shape.channels = copy->output_channels;
    bool replaced = !operation->accumulate && copy->output_channels == copy->parameters.channels;
    operation->operands[OPERAND_OUTPUT] =
        replaced ? case_poisoned(test, like) : case_random(test, like, -1, 1);
}

static Shape take_part(Shape whole, int part) {
    int64_t unit = whole.channels % 8 == 0 && whole.channels > 8 ? 8 : 1;
    int64_t first = (whole.channels / unit + 1) / 3 * unit;
    whole.channels = part == 0 ? first : whole.channels - first;
    return whole;
}

Tensor cases_add_concat(Case *test, Shape whole) {
    Tensor *operands = case_add_operation(test, OPERATION_CONCAT)->operands;
    operands[OPERAND_INPUT] = case_activation(test, take_part(whole, 0));
    operands[OPERAND_SECOND_INPUT] = case_activation(test, take_part(whole, 1));
    operands[OPERAND_OUTPUT] = case_result(test, whole, false);
    return operands[OPERAND_OUTPUT];
}

void cases_add_split(Case *test, Tensor whole) {
    Tensor *operands = case_add_operation(test, OPERATION_SPLIT)->operands;
    operands[OPERAND_INPUT] = whole;
    operands[OPERAND_OUTPUT] = case_result(test, take_part(whole.shape, 0), false);
    operands[OPERAND_SECOND_OUTPUT] = case_result(test, take_part(whole.shape, 1), false);
}

static void build_parts(Case *test, OperationKind kind, const void *shape, unsigned with) {
    if (kind == OPERATION_SPLIT) {
        cases_add_split(test, add_input(test, *(const Shape *)shape, with));
    } else {
        test->layout = with & WITH_NORM ? LAYOUT_CHANNELS_LAST : test->layout;
        int64_t channels = cases_add_concat(test, *(const Shape *)shape).shape.channels;
        test->operations[0].operands[OPERAND_SUMS] =
            with & WITH_NORM ? case_vector(test, NUMBER_FP64, 2 * channels, -3, 3) : (Tensor){0};
    }
}

static void run_copies(Suite *suite) {
    static const Copy copies[] = {
        {"cast", {1, 1003, {1, 1, 1}}, 1003, {1, 0, 0, 1003}, false, 0},
        {"pack", {1, 20011, {1, 1, 1}}, 20011, {1.0F / 3, 0, 0, 20011}, false, 0},
        {"overflow", {1, 264, {1, 1, 1}}, 264, {1e5F, 0, 0, 264}, false, 0},
        {"concatenate", {3, 5, {2, 3, 5}}, 10, {1, 0, 3, 5}, false, 0},
        {"concatenate wide", {3, 16, {1, 4, 6}}, 40, {1, 0, 24, 16}, false, 0},
        {"concatenate unaligned", {3, 16, {1, 4, 6}}, 24, {1, 0, 3, 16}, false, 0},
        {"slice", {3, 24, {1, 5, 3}}, 8, {1, 8, 0, 8}, false, 0},
        {"flatten", {3, 24, {1, 7, 7}}, 24, {1, 0, 0, 24}, true, 0},
        {"transpose part", {2, 10, {3, 5, 7}}, 7, {-0.5F, 4, 1, 5}, true, 0}};
    for (int i = 0; i < COUNT_OF(copies); i++) {
        Copy copy = copies[i];
        for (; copy.type_distance < 3; copy.type_distance++) {
            Label detail;
            TEXT_SET(detail.characters, "%s to type+%d", copy.name, copy.type_distance);
            Row row = {build_copy, OPERATION_COPY, &copy, WITH_NON_FINITE,
                       shape_positions(&copy.input) > 1 ? COVER_LAYOUTS : COVER_TYPES};
            suite_run_row(suite, row, detail.characters);
            row.with = WITH_ACCUMULATE;
            suite_run_row(suite, row, detail.characters);
        }
    }
}

void cases_run_elementwise(Suite *suite) {
    static const unsigned forward[] = {WITH_BIAS | WITH_SECOND_INPUT | WITH_RELU,
                                       0,
                                       WITH_BIAS | WITH_MIXED_TYPES,
                                       WITH_BIAS | WITH_RELU | WITH_IN_PLACE,
                                       WITH_SECOND_INPUT | WITH_IN_PLACE,
                                       WITH_RELU | WITH_NON_FINITE};
    static const unsigned backward[] = {WITH_RELU | WITH_BIAS,
                                        0,
                                        WITH_RELU | WITH_IN_PLACE,
                                        WITH_RELU | WITH_BIAS | WITH_IN_PLACE | WITH_MIXED_TYPES,
                                        WITH_BIAS | WITH_NO_OUTPUT,
                                        WITH_RELU | WITH_BIAS | WITH_NO_OUTPUT,
                                        WITH_RELU | WITH_BIAS | WITH_NON_FINITE};
    static const unsigned dropout[] = {0, WITH_EXTREMES, WITH_NON_FINITE, WITH_BY_CHANNEL,
                                       WITH_BY_SAMPLE};
    cases_run_on_shapes(suite, build_pointwise, OPERATION_POINTWISE, forward, COUNT_OF(forward));
    cases_run_on_shapes(suite, build_backward, OPERATION_POINTWISE_BACKWARD, backward,
                        COUNT_OF(backward));
    cases_run_on_shapes(suite, build_dropout, OPERATION_DROPOUT, dropout, COUNT_OF(dropout));
    static const unsigned activated[] = {WITH_BIAS | WITH_SECOND_INPUT, WITH_IN_PLACE};
    cases_run_on_activations(suite, build_pointwise, OPERATION_POINTWISE, activated, 2);
    cases_run_on_activations(suite, build_backward, OPERATION_POINTWISE_BACKWARD, activated, 2);
    static const Shape folded[] = {{4, 3, {1, 61, 66}}, {2, 58, {1, 27, 26}}};
    run_on_shapes(suite, (Row){build_pointwise, OPERATION_POINTWISE, NULL, forward[0], 0}, folded,
                  COUNT_OF(folded), COVER_FP16 | COVER_FP32);
    run_on_shapes(suite, (Row){build_backward, OPERATION_POINTWISE_BACKWARD, NULL, backward[0], 0},
                  folded, COUNT_OF(folded), COVER_FP16 | COVER_FP32);
    run_products(suite);
    run_on_shapes(suite, (Row){.build = build_shuffle, .kind = OPERATION_SHUFFLE}, small_shapes,
                  COUNT_OF(small_shapes), COVER_LAYOUTS);
    run_copies(suite);
    static const Shape packed[] = {{3, 24, {1, 7, 5}}, {2, 520, {1, 3, 3}}, {9, 40, {1, 32, 33}}};
    run_on_shapes(suite, (Row){build_parts, OPERATION_CONCAT, NULL, WITH_NORM, 0}, packed,
                  COUNT_OF(packed), COVER_TYPES | COVER_SETTINGS);
    for (OperationKind kind = OPERATION_CONCAT; kind <= OPERATION_SPLIT; kind++) {
        run_on_shapes(suite, (Row){.build = build_parts, .kind = kind}, small_shapes,
                      COUNT_OF(small_shapes), COVER_LAYOUTS);
    }
    const Tensor zeroed[] = {
        tensor_vector(NUMBER_UINT8, 1, NULL), tensor_vector(NUMBER_UINT8, 1003, NULL),
        tensor_vector(NUMBER_FP64, 32, NULL), tensor_vector(NUMBER_FP16, 300007, NULL)};
    for (int i = 0; i < COUNT_OF(zeroed); i++) {
        suite_run_row(suite, (Row){build_zero, OPERATION_ZERO, &zeroed[i], 0, COVER_FP32},
                      text_bytes((double)tensor_bytes(&zeroed[i])).characters);
    }
}
