/* Cases for 3x3 convolutions from multiples of 64 channels and for stems, on a GPU. The same
 * kernels also take the stem7x7 cases. */
#include "tests/device/cases/cases.h"

/* The first few meet every chain. The widest rows span several chunks, and the largest batches take
 * each block of a large GPU round its ring. */
static const struct {
    Shape input;
    int64_t filters;
    int depth_taps;
    int depth_stride;
    unsigned cover;
} layers[] = {{{3, 64, {1, 13, 19}}, 64, 1, 1, COVER_BF16 | COVER_SETTINGS | COVER_TUNED},
              {{1, 64, {2, 3, 141}}, 104, 1, 1, 0},
              {{1, 104, {2, 3, 141}}, 64, 1, 1, 0},
              {{2, 128, {1, 9, 5}}, 64, 1, 1, 0},
              {{5, 64, {1, 1, 1}}, 64, 1, 1, 0},
              {{1, 64, {1, 4, 283}}, 64, 1, 1, COVER_SLOW},
              {{2, 64, {5, 7, 9}}, 64, 3, 1, COVER_BF16},
              {{1, 128, {7, 5, 6}}, 128, 3, 2, COVER_SLOW},
              {{5, 64, {1, 111, 113}}, 64, 1, 1, COVER_SLOW},
              {{20000, 64, {1, 1, 1}}, 64, 1, 1, 0}};

enum { MAIN_LAYERS = 3, MAIN_CHAINS = 3 /* meet every layer */ };

static const Chain chains[] = {
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_MASK | WITH_SECOND_INPUT},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT,
     BOTH_ENDS | WITH_MASK | WITH_SECOND_OUTPUT | WITH_ACCUMULATE | WITH_IN_PLACE},
    {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_FORWARD, 0},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_SECOND_INPUT | WITH_COEFFICIENTS},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_ACCUMULATE | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_EVALUATION | WITH_RELU},
    {OPERATION_CONVOLUTION_FORWARD, WITH_IN_PLACE | WITH_BIAS | WITH_RELU},
    {OPERATION_CONVOLUTION_FORWARD, WITH_IN_PLACE | WITH_BIAS | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_EPILOGUE | WITH_MASK},
};

static void run_stems(Suite *suite) {
    static const Convolution stems[] = {
        {"3x3", {2, 3, {1, 11, 150}}, 64, 1, {{1, 3, 3}, {1, 1, 1}, {0, 1, 1}, {1, 1, 1}}},
        {"3x3 halving", {3, 3, {1, 21, 38}}, 24, 1, {{1, 3, 3}, {1, 2, 2}, {0, 1, 1}, {1, 1, 1}}},
        {"3x3 unpadded", {3, 2, {1, 12, 17}}, 104, 1, {{1, 3, 3}, {1, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
        {"3x3x3", {2, 1, {5, 9, 13}}, 32, 1, {{3, 3, 3}, {1, 1, 1}, {1, 2, 0}, {1, 1, 1}}},
        {"7x7", {2, 4, {1, 10, 75}}, 72, 1, {{1, 7, 7}, {1, 1, 1}, {0, 3, 2}, {1, 1, 1}}},
        {"3x3x3 many", {1, 3, {3, 197, 201}}, 8, 1, {{3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}}}};
    static const Chain passes[] = {
        {OPERATION_CONVOLUTION_FORWARD, WITH_EPILOGUE},
        {OPERATION_CONVOLUTION_FORWARD, WITH_IN_PLACE | WITH_BIAS | WITH_RELU},
        {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0}};
    for (int i = 0; i < COUNT_OF(stems) * COUNT_OF(passes); i++) {
        const Convolution *stem = &stems[i / COUNT_OF(passes)];
        const Chain *pass = &passes[i % COUNT_OF(passes)];
        Label name;
        TEXT_SET(name.characters, "on a line, first layer %s", stem->name);
        unsigned cover = stem == &stems[COUNT_OF(stems) - 1] ? COVER_SLOW : COVER_BF16;
        suite_run_row(
            suite, (Row){cases_build_convolution, pass->kind, stem, pass->with, COVER_FP16 | cover},
            name.characters);
    }
}

void cases_run_line(Suite *suite) {
    if (suite->options->kind != DEVICE_CUDA) {
        return;
    }
    run_stems(suite);
    for (int layer = 0; layer < COUNT_OF(layers); layer++) {
        int taps = layers[layer].depth_taps;
        Label name;
        TEXT_SET(name.characters, "on a line %s to %d",
                 suite_describe_shape(&layers[layer].input).characters, (int)layers[layer].filters);
        Convolution convolution = {
            name.characters,
            layers[layer].input,
            layers[layer].filters,
            1,
            {{taps, 3, 3}, {layers[layer].depth_stride, 1, 1}, {taps / 2, 1, 1}, {1, 1, 1}}};
        for (int chain = 0; chain < (layer < MAIN_LAYERS ? COUNT_OF(chains) : MAIN_CHAINS);
             chain++) {
            unsigned cover = COVER_FP16 | (chain < MAIN_CHAINS ? layers[layer].cover : 0);
            Row row = {cases_build_convolution, chains[chain].kind, &convolution,
                       chains[chain].with, cover};
            suite_run_row(suite, row, name.characters);
        }
    }
}
