/* Cases for dense 3x3x3 and 3x3 convolutions with their neighbours, on a GPU: the shapes that the
 * conv3d kernels serve, with ragged tiles, padded channels and several runs to a worker. */
#include "tests/device/cases/cases.h"

#define SQUARE                                                                                     \
    {                                                                                              \
        {1, 3, 3}, {1, 1, 1}, {0, 1, 1}, {                                                         \
            1, 1, 1                                                                                \
        }                                                                                          \
    }
#define CUBE                                                                                       \
    {                                                                                              \
        {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {                                                         \
            1, 1, 1                                                                                \
        }                                                                                          \
    }

static const Convolution layers[] = {
    {"16->16", {2, 16, {7, 11, 19}}, 16, 1, CUBE},
    {"32->32", {3, 32, {5, 9, 10}}, 32, 1, CUBE},
    {"64->32", {1, 64, {3, 17, 9}}, 32, 1, CUBE},
    {"32->16", {1, 32, {9, 5, 17}}, 16, 1, CUBE},
    {"8->24", {2, 8, {2, 7, 9}}, 24, 1, CUBE},
    {"40->56 on one plane", {2, 40, {1, 3, 11}}, 56, 1, CUBE},
    {"1->16", {2, 1, {6, 19, 17}}, 16, 1, CUBE},
    {"3->40", {1, 3, {5, 9, 18}}, 40, 1, CUBE},
    {"80->16", {1, 80, {2, 9, 9}}, 16, 1, CUBE},
    {"flat 64->64", {2, 64, {1, 7, 70}}, 64, 1, SQUARE},
    {"flat 128->32", {1, 128, {1, 5, 27}}, 32, 1, SQUARE},
    {"flat on a volume 24->16", {2, 24, {3, 4, 67}}, 16, 1, SQUARE},
    {"flat 4->32", {3, 4, {1, 9, 131}}, 32, 1, SQUARE},
    {"many planes 8->8", {30, 8, {11, 17, 17}}, 8, 1, CUBE},
    {"many runs 16->8", {600, 16, {2, 2, 3}}, 8, 1, CUBE},
};

enum {
    GROUP_NORMS = BOTH_ENDS | WITH_NORM | WITH_BIAS,
    INSTANCE_NORMS = GROUP_NORMS | WITH_BY_CHANNEL,
    WITH_LEAKY = WITH_ACTIVATION * ACTIVATION_LEAKY_RELU,
    MAIN_LAYERS = 2, /* meet every chain */
    MAIN_CHAINS = 7  /* meet every layer */
};

static const Chain chains[] = {
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_MASK},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_MASK | WITH_ACCUMULATE},
    {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_FORWARD, WITH_SKIP | WITH_EPILOGUE},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_SKIP | WITH_PROLOGUE | WITH_MASK},
    {OPERATION_CONVOLUTION_FORWARD, INSTANCE_NORMS | WITH_LEAKY},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, INSTANCE_NORMS | WITH_LEAKY},
    {OPERATION_CONVOLUTION_FORWARD, GROUP_NORMS | WITH_RELU | WITH_SECOND_INPUT},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, GROUP_NORMS | WITH_RELU | WITH_NO_WEIGHT},
    {OPERATION_CONVOLUTION_FORWARD, 0},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_SILU | WITH_SECOND_INPUT | WITH_ACCUMULATE},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_EVALUATION | WITH_MIXED_TYPES | WITH_RELU},
    {OPERATION_CONVOLUTION_FORWARD, WITH_IN_PLACE | WITH_BIAS | WITH_RELU},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_IN_PLACE | WITH_BIAS},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_LEAKY},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT,
     BOTH_ENDS | WITH_MASK | WITH_SECOND_OUTPUT | WITH_IN_PLACE},
};

static void run_strided(Suite *suite) {
    static const Convolution strided[] = {{"conv3d strided 3x3x3 32->64",
                                           {2, 32, {6, 18, 22}},
                                           64,
                                           1,
                                           {{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}}},
                                          {"conv3d strided 2x2x2 16->40",
                                           {2, 16, {4, 22, 18}},
                                           40,
                                           1,
                                           {{2, 2, 2}, {2, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
                                          {"conv3d strided 2x2x2 40->128",
                                           {1, 40, {2, 6, 10}},
                                           128,
                                           1,
                                           {{2, 2, 2}, {2, 2, 2}, {0, 0, 0}, {1, 1, 1}}},
                                          {"conv3d strided many runs 8->8",
                                           {300, 8, {10, 2, 4}},
                                           8,
                                           1,
                                           {{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}}}};
    static const unsigned forms[] = {0, WITH_IN_PLACE | WITH_BIAS,
                                     INSTANCE_NORMS | WITH_LEAKY | WITH_ACCUMULATE,
                                     WITH_EPILOGUE | WITH_MASK};
    for (int i = 0; suite->options->kind == DEVICE_CUDA && i < COUNT_OF(strided); i++) {
        for (int form = 0; form < COUNT_OF(forms); form++) {
            Row row = {cases_build_convolution, OPERATION_CONVOLUTION_INPUT_GRADIENT, &strided[i],
                       forms[form], form == i ? COVER_FP16 | COVER_BF16 : COVER_FP16};
            suite_run_row(suite, row, strided[i].name);
        }
    }
}

void cases_run_conv3d(Suite *suite) {
    run_strided(suite);
    for (int layer = 0; suite->options->kind == DEVICE_CUDA && layer < COUNT_OF(layers); layer++) {
        bool is_main = layer < MAIN_LAYERS;
        for (int chain = 0; chain < (is_main ? COUNT_OF(chains) : MAIN_CHAINS); chain++) {
            if (layers[layer].input.channels == 1 && (chains[chain].with & WITH_SKIP)) {
                continue;
            }
            Label detail;
            TEXT_SET(detail.characters, "conv3d %s", layers[layer].name);
            unsigned cover = COVER_FP16 | (is_main ? COVER_BF16 : 0);
            cover |= layer == 0 && chain < MAIN_CHAINS ? COVER_SETTINGS | COVER_TUNED : 0;
            cover |= layers[layer].input.batch > 10 ? COVER_SLOW : 0;
            Row row = {cases_build_convolution, chains[chain].kind, &layers[layer],
                       chains[chain].with, cover};
            suite_run_row(suite, row, detail.characters);
        }
    }
}
