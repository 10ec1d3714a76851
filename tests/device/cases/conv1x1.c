/* Cases for the 1x1 convolutions of bottleneck networks, alone and with batch normalization offered
 * on either side. Only a GPU has kernels for these shapes in particular. */
#include "tests/device/cases/cases.h"

/* Channels on the side that the pass reads, and on the side that it writes. */
typedef struct Widths {
    int source;
    int result;
} Widths;

typedef struct Usage {
    bool forward;
    unsigned with;
} Usage;

enum { FUSED = WITH_PROLOGUE | WITH_EPILOGUE, FULLEST_USAGES = 2 };

static const Usage usages[] = {
    {true, FUSED | WITH_SECOND_INPUT | WITH_RELU | WITH_MASK},
    {false, FUSED | WITH_SECOND_OUTPUT | WITH_MASK | WITH_ACCUMULATE | WITH_IN_PLACE},
    {true, 0},
    {true, FUSED | WITH_SECOND_INPUT | WITH_COEFFICIENTS | WITH_RELU | WITH_MASK},
    {true, WITH_EPILOGUE},
    {true, FUSED | WITH_MIXED_TYPES | WITH_ACCUMULATE},
    {true, WITH_PROLOGUE | WITH_RELU | WITH_EVALUATION},
    {true, WITH_EPILOGUE | WITH_ACCUMULATE | WITH_EXTREMES},
    {false, 0},
    {false, WITH_ACCUMULATE},
    {false, WITH_EPILOGUE | WITH_MASK},
    {false, WITH_EPILOGUE | WITH_MASK | WITH_IN_PLACE},
    {false, FUSED | WITH_MIXED_TYPES},
    {false, WITH_PROLOGUE | WITH_MASK},
};

static const Widths widths[] = {{256, 64},   {64, 256},   {64, 64},   {256, 128}, {128, 256},
                                {512, 128},  {128, 512},  {512, 256}, {256, 512}, {64, 128},
                                {256, 1024}, {1024, 256}, {576, 512}, {192, 384}};

/* The extreme usage adds to an output whose mean is thousands of deviations. Its filter is zero, so
 * that no rounding of the output stands between the reference's variance and the device's. */
static void build(Case *test, OperationKind kind, const void *specification, unsigned with) {
    cases_build_convolution(test, kind, specification, with);
    if (with & WITH_EXTREMES) {
        case_fill(test, case_operand(&test->operations[0], OPERAND_WEIGHT), 0, 0);
        case_fill(test, case_operand(&test->operations[0], OPERAND_OUTPUT), 1999, 2001.5);
    }
}

static void run_widths(Suite *suite, const Usage *usage, const Widths *width, Shape input,
                       unsigned cover) {
    input.channels = usage->forward ? width->source : width->result;
    Convolution convolution = {.input = input,
                               .filters = usage->forward ? width->result : width->source,
                               .groups = 1,
                               .window = {{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}}};
    OperationKind kind =
        usage->forward ? OPERATION_CONVOLUTION_FORWARD : OPERATION_CONVOLUTION_INPUT_GRADIENT;
    Label detail;
    TEXT_SET(detail.characters, "conv1x1 %d->%d rows %d", width->source, width->result,
             (int)(input.batch * shape_positions(&input)));
    suite_run_row(suite, (Row){build, kind, &convolution, usage->with, cover}, detail.characters);
}

static void run_fullest_usage(Suite *suite, const Usage *usage) {
    for (int i = 0; i < COUNT_OF(widths); i++) {
        unsigned settings = i < 2 ? COVER_SETTINGS | COVER_TUNED : COVER_TUNED | COVER_SLOW;
        run_widths(suite, usage, &widths[i], (Shape){3, 0, {1, 7, 7}},
                   COVER_FP16 | COVER_BF16 | settings);
        run_widths(suite, usage, &widths[i], (Shape){3, 0, {1, 1, 1}}, COVER_FP16 | COVER_SLOW);
        run_widths(suite, usage, &widths[i], (Shape){2, 0, {2, 4, 4}}, COVER_FP16 | COVER_SLOW);
    }
    /* So many rows that each block of a large GPU goes round its ring of tiles. */
    for (int i = 0; i < 2; i++) {
        run_widths(suite, usage, &widths[i], (Shape){13, 0, {1, 55, 57}},
                   COVER_FP16 | COVER_TUNED | COVER_SLOW);
    }
    /* The same where five or ten blocks share a tall tile. */
    run_widths(suite, usage, &(Widths){128, 1280}, (Shape){1, 0, {1, 59, 59}},
               COVER_FP16 | COVER_SLOW);
}

/* Few rows leave a tile's end to be cleared; many take each block round its ring. */
static void run_both_gradients(Suite *suite) {
    static const Usage both[] = {
        {false, FUSED | WITH_MASK | WITH_ACCUMULATE | WITH_IN_PLACE | WITH_WEIGHT_GRADIENT},
        {false, FUSED | WITH_SECOND_OUTPUT | WITH_MASK | WITH_WEIGHT_GRADIENT},
        {false, WITH_PROLOGUE | WITH_WEIGHT_GRADIENT}};
    enum { SUMMING_WIDTHS = 4 };
    for (int i = 0; i < COUNT_OF(both) * SUMMING_WIDTHS; i++) {
        run_widths(suite, &both[i / SUMMING_WIDTHS], &widths[i % SUMMING_WIDTHS],
                   (Shape){3, 0, {1, 7, 7}},
                   i < SUMMING_WIDTHS ? COVER_FP16 | COVER_BF16 : COVER_FP16 | COVER_SLOW);
    }
    for (int i = 0; i < 2; i++) {
        run_widths(suite, &both[i], &widths[i], (Shape){7, 0, {1, 55, 57}},
                   COVER_FP16 | COVER_SLOW);
    }
}

void cases_run_conv1x1(Suite *suite) {
    if (suite->options->kind != DEVICE_CUDA) {
        return;
    }
    for (int usage = 0; usage < FULLEST_USAGES; usage++) {
        run_fullest_usage(suite, &usages[usage]);
    }
    run_both_gradients(suite);
    for (int usage = FULLEST_USAGES; usage < COUNT_OF(usages); usage++) {
        for (int i = 0; i < COUNT_OF(widths); i++) {
            run_widths(suite, &usages[usage], &widths[i], (Shape){1, 0, {3, 5, 5}},
                       COVER_FP16 | COVER_SLOW);
        }
    }
}
