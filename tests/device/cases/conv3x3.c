/* Cases for the 3x3 convolutions of small residual networks, alone and with batch normalization
 * offered on either side. These are the shapes that fused tensor-core kernels serve. */
#include "tests/device/cases/cases.h"

typedef struct Layer {
    int batch;
    int channels;
    int filters;
    int stride;
    int height;
    int width;
} Layer;

typedef struct Fusion {
    OperationKind kind;
    unsigned with;
} Fusion;

enum { FULL_FUSIONS = 3 };

/* The first FULL_FUSIONS have the most operands of their kind. */
static const Fusion fusions[] = {
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_MASK | WITH_SECOND_INPUT},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT,
     BOTH_ENDS | WITH_MASK | WITH_SECOND_OUTPUT | WITH_ACCUMULATE | WITH_IN_PLACE},
    {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_FORWARD, 0},
    {OPERATION_CONVOLUTION_FORWARD, WITH_EPILOGUE},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_RELU | WITH_MASK},
    {OPERATION_CONVOLUTION_FORWARD, BOTH_ENDS | WITH_ACCUMULATE | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_FORWARD, WITH_PROLOGUE | WITH_RELU},
    {OPERATION_CONVOLUTION_FORWARD,
     WITH_PROLOGUE | WITH_EVALUATION | WITH_RELU | WITH_SECOND_INPUT},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, 0},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_EPILOGUE | WITH_MASK | WITH_ACCUMULATE},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_MASK},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, BOTH_ENDS | WITH_MIXED_TYPES},
    {OPERATION_CONVOLUTION_INPUT_GRADIENT, WITH_PROLOGUE | WITH_MASK | WITH_SECOND_OUTPUT},
};

static const Layer network_layers[] = {
    {3, 3, 16, 1, 32, 32},  {3, 1, 16, 1, 28, 28},  {3, 16, 16, 1, 32, 32}, {1, 16, 16, 1, 28, 28},
    {3, 16, 32, 2, 32, 32}, {1, 16, 32, 2, 28, 28}, {3, 32, 32, 1, 16, 16}, {3, 32, 32, 1, 14, 14},
    {3, 32, 64, 2, 16, 16}, {3, 32, 64, 2, 14, 14}, {3, 64, 64, 1, 8, 8},   {5, 64, 64, 1, 7, 7}};

static const Layer odd_layers[] = {
    {3, 3, 16, 1, 13, 9}, {3, 1, 16, 1, 5, 11},  {3, 16, 16, 1, 11, 19}, {3, 16, 32, 2, 13, 9},
    {5, 32, 32, 1, 9, 5}, {3, 32, 64, 2, 7, 11}, {1, 64, 64, 1, 5, 9}};

/* More samples than a GPU has multiprocessors. */
static const Layer large_layers[] = {
    {150, 16, 16, 1, 32, 32}, {150, 32, 64, 2, 16, 16}, {150, 64, 64, 1, 8, 8}};

static const Layer unusual_layer = {3, 5, 10, 1, 7, 9};

static void run_layer(Suite *suite, const Layer *layer, int fusion, unsigned cover) {
    Convolution convolution = {
        .input = {layer->batch, layer->channels, {1, layer->height, layer->width}},
        .filters = layer->filters,
        .groups = 1,
        .window = {{1, 3, 3}, {1, layer->stride, layer->stride}, {0, 1, 1}, {1, 1, 1}}};
    Label detail;
    TEXT_SET(detail.characters, "conv3x3 %d->%d stride %d %dx%d batch %d", layer->channels,
             layer->filters, layer->stride, layer->height, layer->width, layer->batch);
    Row row = {cases_build_convolution, fusions[fusion].kind, &convolution, fusions[fusion].with,
               cover};
    suite_run_row(suite, row, detail.characters);
}

static void run_for_gpu(Suite *suite, int fusion) {
    bool full = fusion < FULL_FUSIONS;
    for (int i = 0; i < COUNT_OF(network_layers); i++) {
        const Layer *layer = &network_layers[i];
        unsigned cover = full ? COVER_FP16 | COVER_BF16 : COVER_FP16 | COVER_SLOW;
        if (full && layer->channels == layer->filters && layer->width % 8 == 0) {
            cover |= COVER_SETTINGS | COVER_TUNED;
        }
        run_layer(suite, layer, fusion, cover);
    }
    for (int i = 0; i < COUNT_OF(odd_layers); i++) {
        run_layer(suite, &odd_layers[i], fusion, COVER_FP16 | COVER_BF16);
    }
    for (int i = 0; full && i < COUNT_OF(large_layers); i++) {
        run_layer(suite, &large_layers[i], fusion, COVER_FP16 | COVER_SLOW);
    }
}

static void run_for_cpu(Suite *suite, int fusion) {
    for (int i = 0; fusion < FULL_FUSIONS && i < COUNT_OF(network_layers); i++) {
        run_layer(suite, &network_layers[i], fusion, COVER_ONE_MORE | COVER_SLOW);
    }
    for (int i = 0; i < COUNT_OF(odd_layers); i++) {
        run_layer(suite, &odd_layers[i], fusion, COVER_ONE_MORE | COVER_SLOW);
    }
}

#define WIDE_WINDOW(depth, stride, padding)                                                        \
    {                                                                                              \
        {depth, 7, 7}, {stride, 2, 2}, {padding, 3, 3}, {                                          \
            1, 1, 1                                                                                \
        }                                                                                          \
    }

/* The 7x7 stem of the ImageNet and video ResNets. The largest batches have more tiles than a GPU
 * has blocks. */
static void run_stem7x7(Suite *suite) {
    static const Convolution stems[] = {
        {"3x18x224", {1, 3, {1, 18, 224}}, 64, 1, WIDE_WINDOW(1, 1, 0)},
        {"1x13x37", {3, 1, {1, 13, 37}}, 64, 1, WIDE_WINDOW(1, 1, 0)},
        {"4x33x7", {2, 4, {1, 33, 7}}, 64, 1, WIDE_WINDOW(1, 1, 0)},
        {"3x5x301", {1, 3, {1, 5, 301}}, 64, 1, WIDE_WINDOW(1, 1, 0)},
        {"3x15x6", {150, 3, {1, 15, 6}}, 64, 1, WIDE_WINDOW(1, 1, 0)},
        {"3x3x14x112", {2, 3, {3, 14, 112}}, 64, 1, WIDE_WINDOW(3, 1, 1)},
        {"2x7x9x11 depth stride", {2, 2, {7, 9, 11}}, 64, 1, WIDE_WINDOW(2, 2, 0)},
        {"4x2x9x11 flat filter", {2, 4, {2, 9, 11}}, 64, 1, WIDE_WINDOW(1, 1, 1)},
        {"3x1x1", {8000, 3, {1, 1, 1}}, 64, 1, WIDE_WINDOW(1, 1, 0)},
        {"3x15x7x6", {10, 3, {15, 7, 6}}, 64, 1, WIDE_WINDOW(3, 1, 1)}};
    static const Fusion passes[] = {
        {OPERATION_CONVOLUTION_FORWARD, 0},
        {OPERATION_CONVOLUTION_FORWARD, WITH_EPILOGUE},
        {OPERATION_CONVOLUTION_FORWARD, WITH_IN_PLACE | WITH_BIAS | WITH_RELU},
        {OPERATION_CONVOLUTION_WEIGHT_GRADIENT, 0}};
    for (int i = 0; i < COUNT_OF(stems) * COUNT_OF(passes); i++) {
        const Convolution *stem = &stems[i / COUNT_OF(passes)];
        const Fusion *pass = &passes[i % COUNT_OF(passes)];
        Label detail;
        TEXT_SET(detail.characters, "stem7x7 %s", stem->name);
        suite_run_row(
            suite,
            (Row){cases_build_convolution, pass->kind, stem, pass->with, COVER_FP16 | COVER_BF16},
            detail.characters);
    }
}

void cases_run_conv3x3(Suite *suite) {
    if (suite->options->kind == DEVICE_CUDA) {
        run_stem7x7(suite);
    }
    for (int fusion = 0; fusion < COUNT_OF(fusions); fusion++) {
        run_layer(suite, &unusual_layer, fusion,
                  fusion < FULL_FUSIONS ? COVER_ALL : COVER_FP32 | COVER_ONE_MORE);
        if (suite->options->kind == DEVICE_CUDA) {
            run_for_gpu(suite, fusion);
        } else {
            run_for_cpu(suite, fusion);
        }
    }
}
