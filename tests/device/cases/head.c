/* Cases for 1x1 convolutions to a few classes with their neighbours, on a GPU: with idle lanes, a
 * ragged last row of a block, and several rounds for each. */
#include "tests/device/cases/cases.h"

static const struct {
    Shape input;
    int64_t classes;
} layers[] = {{{2, 32, {3, 7, 11}}, 3},
              {{3, 48, {1, 9, 23}}, 7},
              {{1, 8, {1, 8, 9}}, 1},
              {{2, 256, {1, 5, 13}}, 8},
              {{140, 16, {1, 35, 37}}, 4}};

enum {
    WITH_INSTANCE_NORM = WITH_NORM | WITH_BY_CHANNEL | WITH_ACTIVATION * ACTIVATION_LEAKY_RELU,
    MAIN_LAYERS = 2, /* meet every chain */
    MAIN_CHAINS = 3  /* meet every layer */
};

static const Chain chains[] = {
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_RELU | WITH_MASK},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_EPILOGUE | WITH_INSTANCE_NORM | WITH_BIAS},
    {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_FORWARD, 0},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_IN_PLACE | WITH_BIAS | WITH_EVALUATION},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_INSTANCE_NORM | WITH_BIAS},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_NORM | WITH_RELU | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_EPILOGUE | WITH_NORM | WITH_RELU},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_EPILOGUE | WITH_MASK},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_EPILOGUE | WITH_MASK | WITH_IN_PLACE},
};

void cases_run_head(Suite *suite) {
    for (int layer = 0; suite->options->kind == DEVICE_CUDA && layer < COUNT_OF(layers); layer++) {
        Label name;
        TEXT_SET(name.characters, "head %s to %d",
                 suite_describe_shape(&layers[layer].input).characters, (int)layers[layer].classes);
        Convolution convolution = {name.characters,
                                   layers[layer].input,
                                   layers[layer].classes,
                                   1,
                                   {{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}}};
        bool is_main = layer < MAIN_LAYERS;
        for (int chain = 0; chain < (is_main ? COUNT_OF(chains) : MAIN_CHAINS); chain++) {
            unsigned cover = COVER_FP16 | (is_main && chain < MAIN_CHAINS ? COVER_BF16 : 0);
            cover |= layer == 0 && chain < MAIN_CHAINS ? COVER_SETTINGS | COVER_TUNED : 0;
            cover |= layers[layer].input.batch > 10 ? COVER_SLOW : 0;
            Row row = {cases_build_convolution, chains[chain].kind, &convolution,
                       chains[chain].with, cover};
            suite_run_row(suite, row, name.characters);
        }
    }
}
