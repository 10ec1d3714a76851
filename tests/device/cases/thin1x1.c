/* Cases for 1x1 convolutions at channel counts that are no powers of two, with their neighbours, on
 * a GPU. Odd numbers of packs leave the tensor cores' steps and columns ragged. */
#include "tests/device/cases/cases.h"

static const struct {
    int64_t rows;
    int64_t channels;
    int64_t filters;
} layers[] = {{208, 24, 144}, {112, 136, 40}, {16, 8, 8},       {48, 16, 96},
              {80, 672, 56},  {32, 48, 1160}, {26000, 120, 24}, {26000, 16, 168}};

enum {
    WITH_GELU = WITH_ACTIVATION * ACTIVATION_GELU,
    MAIN_LAYERS = 2, /* meet every chain */
    MAIN_CHAINS = 3  /* meet every layer */
};

static const Chain chains[] = {
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_MASK | WITH_SECOND_INPUT},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_MASK},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_RELU6 | WITH_WEIGHT_GRADIENT},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_PROLOGUE | WITH_MASK | WITH_WEIGHT_GRADIENT},
    {OPERATION_CONVOLUTION_FORWARD, 0},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU6},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_GELU | WITH_EVALUATION | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_RELU6},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_GELU},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_EPILOGUE | WITH_MASK | WITH_IN_PLACE},
};

void cases_run_thin1x1(Suite *suite) {
    for (int layer = 0; suite->options->kind == DEVICE_CUDA && layer < COUNT_OF(layers); layer++) {
        Shape input = {2, layers[layer].channels, {1, layers[layer].rows / 8, 4}};
        Label name;
        TEXT_SET(name.characters, "thin %s to %d", suite_describe_shape(&input).characters,
                 (int)layers[layer].filters);
        Convolution convolution = {name.characters,
                                   input,
                                   layers[layer].filters,
                                   1,
                                   {{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}}};
        bool is_main = layer < MAIN_LAYERS;
        for (int chain = 0; chain < (is_main ? COUNT_OF(chains) : MAIN_CHAINS); chain++) {
            unsigned cover = COVER_FP16 | (is_main && chain < MAIN_CHAINS ? COVER_BF16 : 0);
            cover |= layer == 0 && chain < MAIN_CHAINS ? COVER_SETTINGS | COVER_TUNED : 0;
            cover |= layers[layer].rows > 1000 ? COVER_SLOW : 0;
            Row row = {cases_build_convolution, chains[chain].kind, &convolution,
                       chains[chain].with, cover};
            suite_run_row(suite, row, name.characters);
        }
    }
}
