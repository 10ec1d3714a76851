/* Cases for pools, resampling and the shortcut. */
#include "tests/device/cases/cases.h"

#include "tests/device/reference/reference.h"

typedef struct Pool {
    const char *name;
    Shape input;
    Window window;
    int64_t adaptive_size[AXIS_COUNT];
    PoolMode mode;
    bool rounds_up;
    bool excludes_padding;
} Pool;

static const Pool windowed_pools[] = {
    {"2x2", {3, 5, {1, 7, 9}}, .window = {{1, 2, 2}, {1, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
    {"2x2 wide", {2, 64, {1, 8, 8}}, .window = {{1, 2, 2}, {1, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
    {"2x2 odd volume", {2, 8, {2, 7, 9}}, .window = {{1, 2, 2}, {1, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
    {"3x2 stride 2", {2, 8, {1, 8, 7}}, .window = {{1, 3, 2}, {1, 2, 2}, {0, 0, 1}, {1, 1, 1}}},
    {"1x3 stride 2", {2, 8, {1, 6, 10}}, .window = {{1, 1, 3}, {1, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
    {"2x1 stride 2", {2, 8, {1, 6, 10}}, .window = {{1, 2, 1}, {1, 2, 2}, {0, 1, 0}, {1, 1, 1}}},
    {"3x3 stride 2", {2, 16, {1, 9, 8}}, .window = {{1, 3, 3}, {1, 2, 2}, {0, 1, 1}, {1, 1, 1}}},
    {"3x3 stride 1", {2, 1, {1, 5, 6}}, .window = {{1, 3, 3}, {1, 1, 1}, {0, 1, 1}, {1, 1, 1}}},
    {"with gaps", {1, 520, {1, 6, 5}}, .window = {{1, 2, 2}, {1, 3, 3}, {0, 0, 0}, {1, 1, 1}}},
    {"2x2x2", {2, 8, {4, 6, 5}}, .window = {{2, 2, 2}, {2, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
    {"per-axis", {2, 3, {5, 7, 9}}, .window = {{3, 2, 4}, {2, 1, 3}, {1, 0, 2}, {1, 1, 1}}},
    {"16x16", {2, 8, {1, 16, 17}}, .window = {{1, 16, 16}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}}},
    {"17x17", {2, 8, {1, 18, 17}}, .window = {{1, 17, 17}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}}},
    {"ceil",
     {2, 8, {1, 8, 10}},
     .window = {{1, 3, 3}, {1, 2, 2}, {0, 1, 0}, {1, 1, 1}},
     .rounds_up = true},
    {"ceil inside",
     {2, 3, {4, 8, 6}},
     .window = {{3, 3, 3}, {2, 2, 2}, {1, 1, 0}, {1, 1, 1}},
     .rounds_up = true,
     .excludes_padding = true},
    {"large", {3, 24, {1, 30, 29}}, .window = {{1, 3, 3}, {1, 2, 2}, {0, 1, 1}, {1, 1, 1}}}};

static const Pool adaptive_pools[] = {
    {"global", {3, 64, {1, 8, 8}}, .adaptive_size = {1, 1, 1}},
    {"global wide", {2, 2048, {1, 2, 3}}, .adaptive_size = {1, 1, 1}},
    {"global odd", {3, 5, {3, 13, 11}}, .adaptive_size = {1, 1, 1}},
    {"global many", {3, 72, {5, 9, 21}}, .adaptive_size = {1, 1, 1}},
    {"global 16x17", {2, 24, {1, 16, 17}}, .adaptive_size = {1, 1, 1}},
    {"one position to 7x7", {3, 64, {1, 1, 1}}, .adaptive_size = {1, 7, 7}},
    {"one position", {3, 5, {1, 1, 1}}, .adaptive_size = {1, 1, 1}},
    {"overlapping", {2, 10, {1, 7, 10}}, .adaptive_size = {1, 3, 4}},
    {"overlapping 3D", {2, 8, {5, 4, 7}}, .adaptive_size = {2, 4, 3}},
    {"upsampling", {2, 16, {2, 3, 4}}, .adaptive_size = {4, 6, 12}},
    {"uneven upsampling", {2, 3, {1, 2, 5}}, .adaptive_size = {1, 7, 7}}};

/* Few distinct values, so that ties occur; all negative in odd channels, so that padding must not
 * win. A channel gets one NaN at most, since nothing says which of two wins. */
static void shape_maximum_input(Buffer *input, unsigned with) {
    int64_t channels = input->tensor.shape.channels;
    for (int64_t i = 0; i < input->count; i++) {
        input->values[i] = ceil(8 * input->values[i]) / 4 - (i % channels % 2 == 1 ? 3 : 0.125);
        if ((with & WITH_NON_FINITE) && i % channels == 1) {
            input->values[i] = -INFINITY;
        }
    }
    if (with & WITH_NON_FINITE) {
        input->values[channels] = NAN;
        input->values[input->count - channels] = INFINITY;
        input->values[input->count / 2 / channels * channels + channels - 1] = NAN;
    }
}

static Tensor add_winners(Case *test, const Pool *pool, Tensor like) {
    int taps = reference_count_taps(&pool->window);
    Tensor mask = case_random(test, like, 0, taps);
    Buffer *winners = mask.data;
    for (int64_t i = 0; i < winners->count; i++) {
        int64_t position = i / like.shape.channels % shape_positions(&like.shape);
        int tap = (int)winners->values[i];
        while (reference_locate_tap(&pool->window, &pool->input, &like.shape, position, tap) < 0) {
            tap = (tap + 1) % taps;
        }
        winners->values[i] = tap;
    }
    return mask;
}

static Operation *add_pass(Case *test, OperationKind kind, Shape source, Shape result,
                           unsigned with) {
    bool forward = kind == OPERATION_POOL_FORWARD || kind == OPERATION_SHORTCUT_FORWARD ||
                   kind == OPERATION_RESAMPLE_FORWARD;
    Operation *operation = case_add_operation(test, kind);
    operation->accumulate = with & WITH_ACCUMULATE;
    operation->operands[OPERAND_INPUT] = case_activation(test, forward ? source : result);
    operation->operands[OPERAND_OUTPUT] =
        case_result(test, forward ? result : source, operation->accumulate);
    return operation;
}

static void build_pool(Case *test, OperationKind kind, const void *specification, unsigned with) {
    const Pool *pool = specification;
    const int64_t *size = pool->adaptive_size;
    Shape result = {pool->input.batch, pool->input.channels, {size[0], size[1], size[2]}};
    if (pool->mode != POOL_ADAPTIVE_AVERAGE) {
        Shape covered = pool->input;
        for (int axis = 0; pool->rounds_up && axis < AXIS_COUNT; axis++) {
            covered.size[axis] += pool->window.stride[axis] - 1;
        }
        result = case_window_output(covered, &pool->window, pool->input.channels);
    }
    Operation *operation = add_pass(test, kind, pool->input, result, with);
    operation->pool = (PoolParameters){pool->mode, pool->window, pool->excludes_padding};
    if (pool->mode != POOL_MAX) {
        return;
    }
    Tensor mask = case_like(test, result);
    mask.type = reference_count_taps(&pool->window) > 256 ? NUMBER_INT32 : NUMBER_UINT8;
    if (kind == OPERATION_POOL_BACKWARD) {
        operation->operands[OPERAND_MASK] = add_winners(test, pool, mask);
    } else if (with & WITH_MASK) {
        shape_maximum_input(case_operand(operation, OPERAND_INPUT), with);
        operation->operands[OPERAND_MASK] = case_poisoned(test, mask);
    }
    if (with & WITH_NORM) {
        operation->operands[OPERAND_SAVED] = case_activation(test, pool->input);
        operation->operands[OPERAND_COEFFICIENTS] =
            case_vector(test, NUMBER_FP32, BACKWARD_COEFFICIENTS * result.channels, -2, 2);
    }
    if (with & WITH_BY_CHANNEL) {
        Tensor weight = case_vector(test, NUMBER_FP32, result.channels, -1, 1);
        ((Buffer *)weight.data)->values[result.channels / 2] = 0;
        operation->operands[OPERAND_WEIGHT] = weight;
    }
}

static void run_pool(Suite *suite, Pool pool, PoolMode mode) {
    static const char *const modes[] = {"max", "average", "adaptive"};
    bool large = shape_elements(&pool.input) > 20000;
    unsigned cover =
        large ? COVER_FP16 | COVER_ONE_MORE | COVER_SETTINGS | COVER_SLOW : COVER_LAYOUTS;
    Label detail;
    TEXT_SET(detail.characters, "%s %s", modes[mode], pool.name);
    pool.mode = mode;
    const Row rows[] = {
        {build_pool, OPERATION_POOL_FORWARD, &pool, 0, cover},
        {build_pool, OPERATION_POOL_BACKWARD, &pool, 0, cover},
        {build_pool, OPERATION_POOL_BACKWARD, &pool, WITH_ACCUMULATE, cover},
        {build_pool, OPERATION_POOL_BACKWARD, &pool, WITH_NORM, cover},
        {build_pool, OPERATION_POOL_BACKWARD, &pool, WITH_NORM | WITH_ACCUMULATE, cover},
        {build_pool, OPERATION_POOL_FORWARD, &pool, WITH_MASK, cover},
        {build_pool, OPERATION_POOL_FORWARD, &pool, WITH_MASK | WITH_BY_CHANNEL, cover},
        {build_pool, OPERATION_POOL_FORWARD, &pool, WITH_MASK | WITH_NON_FINITE, cover}};
    int count = mode != POOL_MAX ? 3 : COUNT_OF(rows) - (pool.input.channels == 1);
    for (int i = 0; i < count; i++) {
        suite_run_row(suite, rows[i], detail.characters);
    }
}

typedef struct Shortcut {
    Shape input;
    int64_t output_channels;
    ShortcutParameters parameters;
} Shortcut;

static void build_shortcut(Case *test, OperationKind kind, const void *specification,
                           unsigned with) {
    const Shortcut *shortcut = specification;
    Shape result = {.batch = shortcut->input.batch, .channels = shortcut->output_channels};
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        result.size[axis] =
            DIVIDE_UP(shortcut->input.size[axis], shortcut->parameters.stride[axis]);
    }
    add_pass(test, kind, shortcut->input, result, with)->shortcut = shortcut->parameters;
}

typedef struct Resampling {
    const char *name;
    Shape input;
    int64_t size[AXIS_COUNT];
    ResampleParameters parameters;
} Resampling;

static void build_resampling(Case *test, OperationKind kind, const void *specification,
                             unsigned with) {
    const Resampling *resampling = specification;
    const int64_t *size = resampling->size;
    Shape result = {
        resampling->input.batch, resampling->input.channels, {size[0], size[1], size[2]}};
    add_pass(test, kind, resampling->input, result, with)->resample = resampling->parameters;
}

static void run_resamplings(Suite *suite) {
    static const Resampling resamplings[] = {
        {"trilinear",
         {2, 8, {3, 4, 5}},
         {6, 8, 10},
         {{0.5F, 0.5F, 0.5F}, {-0.25F, -0.25F, -0.25F}, .is_linear = true}},
        {"bilinear by 8 and 1/3",
         {2, 5, {1, 3, 12}},
         {1, 24, 4},
         {{1, 0.125F, 3}, {0, -0.4375F, 1}, .is_linear = true}},
        {"aligned", {1, 264, {3, 4, 1}}, {1, 11, 3}, {{0, 0.3F, 0}, {0}, .is_linear = true}},
        {"nearest",
         {2, 16, {2, 7, 5}},
         {3, 3, 13},
         {{2.0F / 3, 7.0F / 3, 5.0F / 13}, {0}, .is_linear = false}},
        {"pad and crop", {2, 3, {3, 6, 5}}, {4, 5, 9}, {{1, 1, 1}, {0, 2, -3}, .is_linear = false}},
        {"one position", {3, 8, {1, 1, 1}}, {1, 2, 3}, {{1, 1, 1}, {0, 0, -1}, .is_linear = false}},
        {"reflect",
         {2, 8, {2, 4, 12}},
         {3, 10, 15},
         {{1, 1, 1}, {-1, -3, -1}, .reflects = true, .margin = 3}},
        {"replicate", {2, 3, {1, 2, 20}}, {3, 6, 28}, {{1, 1, 1}, {0, -4, -4}, true, .margin = 4}}};
    for (int i = 0; i < 3 * COUNT_OF(resamplings); i++) {
        Row row = {build_resampling,
                   i % 3 == 0 ? OPERATION_RESAMPLE_FORWARD : OPERATION_RESAMPLE_BACKWARD,
                   &resamplings[i / 3], i % 3 == 2 ? WITH_ACCUMULATE : 0, COVER_LAYOUTS};
        suite_run_row(suite, row, resamplings[i / 3].name);
    }
}

void cases_run_spatial(Suite *suite) {
    static const Pool dilated = {
        "dilated", {2, 8, {1, 9, 10}}, .window = {{1, 3, 2}, {1, 1, 2}, {0, 1, 0}, {1, 2, 3}}};
    static const Shortcut shortcuts[] = {{{3, 16, {1, 16, 16}}, 32, {{1, 2, 2}, 8}},
                                         {{3, 5, {1, 7, 9}}, 10, {{1, 2, 2}, 2}},
                                         {{2, 8, {1, 5, 4}}, 16, {{1, 1, 1}, 4}},
                                         {{2, 24, {5, 4, 7}}, 24, {{2, 1, 3}, 0}}};
    for (int i = 0; i < COUNT_OF(windowed_pools); i++) {
        run_pool(suite, windowed_pools[i], POOL_MAX);
        run_pool(suite, windowed_pools[i], POOL_AVERAGE);
    }
    run_pool(suite, dilated, POOL_MAX);
    run_resamplings(suite);
    for (int i = 0; i < COUNT_OF(adaptive_pools); i++) {
        run_pool(suite, adaptive_pools[i], POOL_ADAPTIVE_AVERAGE);
    }
    for (int i = 0; i < COUNT_OF(shortcuts); i++) {
        Label detail = suite_describe_shape(&shortcuts[i].input);
        Row row = {build_shortcut, OPERATION_SHORTCUT_FORWARD, &shortcuts[i], 0, COVER_LAYOUTS};
        suite_run_row(suite, row, detail.characters);
        row.kind = OPERATION_SHORTCUT_BACKWARD;
        suite_run_row(suite, row, detail.characters);
        row.with = WITH_ACCUMULATE;
        suite_run_row(suite, row, detail.characters);
    }
}
