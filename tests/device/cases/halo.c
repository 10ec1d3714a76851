/* Cases for depthwise, grouped and thin convolutions with their neighbours, on a GPU: the shapes
 * that the halo kernels serve, in sizes that leave every kind of tile ragged. */
#include "tests/device/cases/cases.h"

#define SQUARE(kernel, stride)                                                                     \
    {                                                                                              \
        {1, kernel, kernel}, {1, stride, stride}, {0, (kernel) / 2, (kernel) / 2}, {               \
            1, 1, 1                                                                                \
        }                                                                                          \
    }
#define CUBE(kernel, stride, padding)                                                              \
    {                                                                                              \
        {kernel, kernel, kernel}, {stride, stride, stride}, {padding, padding, padding}, {         \
            1, 1, 1                                                                                \
        }                                                                                          \
    }

static const Convolution layers[] = {
    {"depthwise 3x3 72", {3, 72, {1, 19, 13}}, 72, 72, SQUARE(3, 1)},
    {"depthwise 3x3 stride 2 40", {3, 40, {1, 17, 28}}, 40, 40, SQUARE(3, 2)},
    {"1x1 24->144", {4, 24, {1, 14, 14}}, 144, 1, SQUARE(1, 1)},
    {"3x3x3 16->16", {2, 16, {5, 11, 19}}, 16, 1, CUBE(3, 1, 1)},
    {"depthwise 3x3 on 7x7 136", {9, 136, {1, 7, 7}}, 136, 136, SQUARE(3, 1)},
    {"depthwise 3x3 many tiles 16", {37, 16, {1, 80, 72}}, 16, 16, SQUARE(3, 1)},
    {"depthwise 3x3 58", {2, 58, {1, 9, 11}}, 58, 58, SQUARE(3, 1)},
    {"depthwise 5x5 24", {2, 24, {1, 15, 18}}, 24, 24, SQUARE(5, 1)},
    {"depthwise 5x5 stride 2 48", {2, 48, {1, 28, 13}}, 48, 48, SQUARE(5, 2)},
    {"depthwise 7x7 32", {2, 32, {1, 9, 17}}, 32, 32, SQUARE(7, 1)},
    {"depthwise 9x9 stride 3 8", {2, 8, {1, 14, 16}}, 8, 8, SQUARE(9, 3)},
    {"depthwise 3x3x3 24", {2, 24, {5, 9, 11}}, 24, 24, CUBE(3, 1, 1)},
    {"depthwise dilated 16->32",
     {2, 16, {1, 13, 12}},
     32,
     16,
     {{1, 3, 3}, {1, 1, 1}, {0, 2, 3}, {1, 2, 3}}},
    {"groups of 4 40", {2, 40, {1, 9, 10}}, 40, 10, SQUARE(3, 1)},
    {"groups of 24 stride 2 72", {2, 72, {1, 9, 10}}, 72, 3, SQUARE(3, 2)},
    {"4 groups stride 2 12->64", {2, 12, {1, 21, 18}}, 64, 4, SQUARE(3, 2)},
    {"1x1 144->24", {3, 144, {1, 9, 7}}, 24, 1, SQUARE(1, 1)},
    {"1x1 many tiles 16->40", {40, 16, {1, 56, 56}}, 40, 1, SQUARE(1, 1)},
    {"1x1x1 16->3", {2, 16, {4, 6, 8}}, 3, 1, CUBE(1, 1, 0)},
    {"3x3x3 1->16", {2, 1, {6, 9, 17}}, 16, 1, CUBE(3, 1, 1)},
    {"3x3x3 64->32", {1, 64, {5, 9, 10}}, 32, 1, CUBE(3, 1, 1)},
    {"3x3x3 stride 2 32->48", {1, 32, {5, 10, 13}}, 48, 1, CUBE(3, 2, 1)},
    {"3x3x3 unpadded 8->24", {2, 8, {5, 8, 9}}, 24, 1, CUBE(3, 1, 0)},
    {"2x2x2 stride 2 16->32", {2, 16, {6, 10, 14}}, 32, 1, CUBE(2, 2, 0)},
    {"1x1 stride 2 16->32", {2, 16, {1, 9, 10}}, 32, 1, SQUARE(1, 2)},
};

enum {
    MAIN_LAYERS = 4, /* meet every chain */
    MAIN_CHAINS = 3  /* meet every layer */
};

static const Chain chains[] = {
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_MASK},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_MASK | WITH_ACCUMULATE},
    {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_FORWARD, 0},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_SILU | WITH_SECOND_INPUT | WITH_ACCUMULATE},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_EVALUATION | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_FORWARD, WITH_IN_PLACE | WITH_BIAS | WITH_RELU},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_IN_PLACE | WITH_BIAS},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_SILU},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT,
     BOTH_ENDS | WITH_MASK | WITH_SECOND_OUTPUT | WITH_IN_PLACE},
};

void cases_run_halo(Suite *suite) {
    for (int layer = 0; suite->options->kind == DEVICE_CUDA && layer < COUNT_OF(layers); layer++) {
        bool is_main = layer < MAIN_LAYERS;
        for (int chain = 0; chain < (is_main ? COUNT_OF(chains) : MAIN_CHAINS); chain++) {
            Label detail;
            TEXT_SET(detail.characters, "halo %s", layers[layer].name);
            unsigned cover = COVER_FP16 | (is_main ? COVER_BF16 : 0);
            cover |= layer == 0 && chain < MAIN_CHAINS ? COVER_SETTINGS | COVER_TUNED : 0;
            cover |= layers[layer].input.batch > 10 ? COVER_SLOW : 0;
            Row row = {cases_build_convolution, chains[chain].kind, &layers[layer],
                       chains[chain].with, cover};
            suite_run_row(suite, row, detail.characters);
        }
    }
}
