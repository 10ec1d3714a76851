/* Cases for each form of the depthwise kernels with their neighbours, on a GPU, in sizes that leave
 * strips, bands and slices ragged. */
#include "tests/device/cases/cases.h"

static const struct {
    Shape input;
    int kernel;
    int stride;
} layers[] = {
    {{3, 72, {1, 19, 13}}, 3, 1},  {{3, 40, {1, 17, 28}}, 3, 2}, {{2, 24, {1, 15, 18}}, 5, 1},
    {{2, 48, {1, 28, 13}}, 5, 2},  {{2, 32, {1, 9, 17}}, 7, 1},  {{5, 136, {1, 7, 7}}, 3, 1},
    {{3, 16, {1, 1, 2}}, 5, 1},    {{2, 8, {3, 10, 9}}, 3, 2},   {{2, 512, {1, 3, 8}}, 5, 2},
    {{150, 8, {1, 30, 15}}, 3, 1}, {{9, 1048, {1, 9, 15}}, 3, 2}};

enum {
    WITH_HARDSWISH = WITH_ACTIVATION * ACTIVATION_HARDSWISH,
    MAIN_LAYERS = 5, /* meet every chain */
    MAIN_CHAINS = 3  /* meet every layer */
};

static const Chain chains[] = {
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_MASK},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_MASK},
    {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_FORWARD, 0},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_SILU},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU6},
    {OPERATION_CONVOLUTION_FORWARD,
     WITH_PROLOGUE | WITH_HARDSWISH | WITH_EVALUATION | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_FORWARD, WITH_IN_PLACE | WITH_BIAS | WITH_RELU},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_SILU},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_RELU6},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_HARDSWISH | WITH_ACCUMULATE},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_MASK | WITH_IN_PLACE},
};

void cases_run_depthwise(Suite *suite) {
    for (int layer = 0; suite->options->kind == DEVICE_CUDA && layer < COUNT_OF(layers); layer++) {
        const Shape *input = &layers[layer].input;
        int kernel = layers[layer].kernel;
        int stride = layers[layer].stride;
        Label name;
        TEXT_SET(name.characters, "depthwise strips of %d by %d on %s", kernel, stride,
                 suite_describe_shape(input).characters);
        Convolution convolution = {
            name.characters,
            *input,
            input->channels,
            (int)input->channels,
            {{1, kernel, kernel}, {1, stride, stride}, {0, kernel / 2, kernel / 2}, {1, 1, 1}}};
        bool is_main = layer < MAIN_LAYERS;
        for (int chain = 0; chain < (is_main ? COUNT_OF(chains) : MAIN_CHAINS); chain++) {
            unsigned cover = COVER_FP16 | (is_main && chain < MAIN_CHAINS ? COVER_BF16 : 0);
            cover |= layer == 0 && chain < MAIN_CHAINS ? COVER_SETTINGS | COVER_TUNED : 0;
            cover |= input->batch > 5 ? COVER_SLOW : 0;
            Row row = {cases_build_convolution, chains[chain].kind, &convolution,
                       chains[chain].with, cover};
            suite_run_row(suite, row, name.characters);
        }
    }
}
