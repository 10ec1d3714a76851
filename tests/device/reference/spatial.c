/* Pools, resampling and the shortcut. Each links elements of a source, the forward input, to
 * elements of a result; the backward pass follows the same links the other way. */
#include "tests/device/reference/reference.h"

typedef struct Links {
    const Operation *operation;
    bool forward;
    const double *input;
    Buffer *output;
    const Shape *source;
    const Shape *result;
} Links;

static Links begin_links(const Operation *operation, bool forward) {
    return (Links){operation,
                   forward,
                   reference_read(operation, OPERAND_INPUT),
                   reference_begin_sum(operation),
                   &operation->operands[forward ? OPERAND_INPUT : OPERAND_OUTPUT].shape,
                   &operation->operands[forward ? OPERAND_OUTPUT : OPERAND_INPUT].shape};
}

static void follow_link(const Links *links, int64_t source, int64_t result, double factor) {
    double term = factor * links->input[links->forward ? source : result];
    reference_add(links->output, links->forward ? result : source, term,
                  factor == 1 ? FORMULA_ERROR : SUM_ERROR);
}

/* The source's element at `position`, in the sample and channel of a result's element. */
static int64_t find_source(const Links *links, int64_t result, int64_t position) {
    int64_t channels = links->source->channels;
    int64_t sample = result / channels / shape_positions(links->result);
    return (sample * shape_positions(links->source) + position) * channels + result % channels;
}

static int64_t find_tap(const Links *links, int64_t result, int tap) {
    int64_t position = result / links->result->channels % shape_positions(links->result);
    int64_t located = reference_locate_tap(&links->operation->pool.window, links->source,
                                           links->result, position, tap);
    return located < 0 ? -1 : find_source(links, result, located);
}

static int find_winner(const Links *links, int64_t result) {
    int winner = -1;
    double best = 0;
    double weight =
        reference_read_or(links->operation, OPERAND_WEIGHT, result % links->result->channels, 1);
    for (int tap = 0; tap < reference_count_taps(&links->operation->pool.window); tap++) {
        int64_t source = find_tap(links, result, tap);
        if (source >= 0 && (winner < 0 || (links->input[source] - best) * weight > 0 ||
                            isnan(links->input[source]))) {
            winner = tap;
            best = links->input[source];
        }
    }
    return winner;
}

/* For an element's channel; 1 if there are none. */
static double read_coefficient(const Links *links, int kind, int64_t element) {
    int64_t channels = links->source->channels;
    return reference_read_or(links->operation, OPERAND_COEFFICIENTS,
                             kind * channels + element % channels, 1);
}

static void link_maximum(const Links *links, int64_t result) {
    int winner = links->forward ? find_winner(links, result)
                                : (int)reference_read(links->operation, OPERAND_MASK)[result];
    if (links->forward) {
        reference_put(reference_write(links->operation, OPERAND_MASK), result, winner, 0);
    }
    follow_link(links, find_tap(links, result, winner), result,
                read_coefficient(links, COEFFICIENT_SCALE, result));
}

/* The terms of a norm's backward pass that every element has, winner or not. */
static void add_norm_terms(const Links *links) {
    const double *saved = reference_read(links->operation, OPERAND_SAVED);
    for (int64_t i = 0; i < links->output->count; i++) {
        double centred = saved[i] - read_coefficient(links, COEFFICIENT_MEAN, i);
        reference_add(links->output, i, centred * read_coefficient(links, COEFFICIENT_SLOPE, i),
                      FORMULA_ERROR);
        reference_add(links->output, i, read_coefficient(links, COEFFICIENT_SHIFT, i),
                      FORMULA_ERROR);
    }
}

static void link_average(const Links *links, int64_t result) {
    const PoolParameters *pool = &links->operation->pool;
    int taps = reference_count_taps(&pool->window);
    int64_t position = result / links->result->channels % shape_positions(links->result);
    Shape counted = *links->source; /* the taps that fall into it make the divisor */
    Window window = pool->window;
    for (int axis = 0; axis < AXIS_COUNT && !pool->excludes_padding; axis++) {
        counted.size[axis] += 2 * (int64_t)window.padding[axis];
        window.padding[axis] = 0;
    }
    int divisor = 0;
    for (int tap = 0; tap < taps; tap++) {
        divisor += reference_locate_tap(&window, &counted, links->result, position, tap) >= 0;
    }
    for (int tap = 0; tap < taps; tap++) {
        int64_t source = find_tap(links, result, tap);
        if (source >= 0) {
            follow_link(links, source, result, 1.0 / divisor);
        }
    }
}

static void link_adaptive(const Links *links, int64_t result) {
    const int64_t *from = links->source->size;
    const int64_t *to = links->result->size;
    int64_t at[AXIS_COUNT];
    int64_t start[AXIS_COUNT];
    int64_t size[AXIS_COUNT];
    int64_t taps = 1;
    reference_split_position(to, result / links->result->channels, at);
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        start[axis] = at[axis] * from[axis] / to[axis];
        size[axis] = DIVIDE_UP((at[axis] + 1) * from[axis], to[axis]) - start[axis];
        taps *= size[axis];
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t position = 0;
        reference_split_position(size, tap, at);
        for (int axis = 0; axis < AXIS_COUNT; axis++) {
            position = position * from[axis] + start[axis] + at[axis];
        }
        follow_link(links, find_source(links, result, position), result, 1.0 / (double)taps);
    }
}

void reference_pool(const Operation *operation) {
    static void (*const modes[])(const Links *, int64_t) = {
        [POOL_MAX] = link_maximum,
        [POOL_AVERAGE] = link_average,
        [POOL_ADAPTIVE_AVERAGE] = link_adaptive,
    };
    Links links = begin_links(operation, operation->kind == OPERATION_POOL_FORWARD);
    for (int64_t result = 0; result < shape_elements(links.result); result++) {
        modes[operation->pool.mode](&links, result);
    }
    if (operation_has(operation, OPERAND_COEFFICIENTS)) {
        add_norm_terms(&links);
    }
}

/* One of the eight corners around the result's place in the source. */
static void link_corner(const Links *links, int64_t result, int corner) {
    const ResampleParameters *resample = &links->operation->resample;
    int64_t at[AXIS_COUNT];
    int64_t position = 0;
    double weight = 1;
    reference_split_position(links->result->size, result / links->result->channels, at);
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        double size = (double)links->source->size[axis];
        double place = (double)at[axis] * resample->scale[axis] + resample->offset[axis];
        place = resample->reflects && place < 0 ? -place : place;
        place = resample->reflects && place > size - 1 ? 2 * (size - 1) - place : place;
        place = resample->is_linear ? fmin(fmax(place, 0), size - 1) : floorf((float)place);
        double source = floor(place) + (corner >> axis & 1);
        weight *= source >= 0 && source < size ? 1 - fabs(place - source) : 0;
        position = position * links->source->size[axis] + (int64_t)source;
    }
    if (weight > 0) {
        follow_link(links, find_source(links, result, position), result, weight);
    }
}

void reference_resample(const Operation *operation) {
    Links links = begin_links(operation, operation->kind == OPERATION_RESAMPLE_FORWARD);
    for (int64_t i = 0; i < 8 * shape_elements(links.result); i++) {
        link_corner(&links, i / 8, (int)(i % 8));
    }
    for (int64_t i = 0; operation->resample.is_linear && i < links.output->count; i++) {
        links.output->slack[i] +=
            4 * FORMULA_ERROR; /* places below 32 in FP32, and inputs below 1 */
    }
}

void reference_shortcut(const Operation *operation) {
    const ShortcutParameters *shortcut = &operation->shortcut;
    Links links = begin_links(operation, operation->kind == OPERATION_SHORTCUT_FORWARD);
    int64_t positions = shape_positions(links.result);
    for (int64_t row = 0; row < links.result->batch * positions; row++) {
        int64_t at[AXIS_COUNT];
        int64_t source_row = row / positions;
        reference_split_position(links.result->size, row, at);
        for (int axis = 0; axis < AXIS_COUNT; axis++) {
            source_row = source_row * links.source->size[axis] + at[axis] * shortcut->stride[axis];
        }
        for (int64_t c = 0; c < links.source->channels; c++) {
            follow_link(&links, source_row * links.source->channels + c,
                        row * links.result->channels + shortcut->channel_offset + c, 1);
        }
    }
}
