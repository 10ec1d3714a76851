/* Pooling, vectorized over channels. With channels first, each plane counts as an image of one
 * channel. The backward pass gathers from the windows that cover a position, so that it rounds once
 * and no two threads write to one place. */
#include "device/cpu/vector/routines.h"

enum { GROUP_VECTORS = 16, GROUP_CHANNELS = GROUP_VECTORS * LANES };

typedef struct Pool {
    const PoolParameters *parameters;
    const Tensor *source;
    const Tensor *target;
    const Tensor *mask;   /* NULL if there is none */
    const Tensor *weight; /* likewise */
    const Tensor *saved;
    const float *coefficients; /* NULL if there are none */
    const int64_t *fine;       /* the sizes of the forward input */
    const int64_t *coarse;
    int64_t channels;
    bool forward;
    bool accumulate;
} Pool;

/* A window along one axis: tap t looks at start + t * step, and taps [first, end) are inside. */
typedef struct Reach {
    int64_t start;
    int64_t step;
    int64_t first;
    int64_t end;
    int64_t taps;
    int64_t divisor; /* of an average */
} Reach;

/* Up to GROUP_CHANNELS channels of one position of the target. */
typedef struct Group {
    int64_t image;
    int64_t at[AXIS_COUNT];
    int64_t channel;
    int64_t count;
    Vector values[GROUP_VECTORS];
    Integers winners[GROUP_VECTORS];
    Vector signs[GROUP_VECTORS]; /* of the weights from `signed_channel` on */
    int64_t signed_channel;
} Group;

static Reach find_reach(const Pool *pool, int axis, int64_t position) {
    int64_t size = pool->fine[axis];
    if (pool->parameters->mode == POOL_ADAPTIVE_AVERAGE) {
        int64_t start = position * size / pool->coarse[axis];
        int64_t taps = DIVIDE_UP((position + 1) * size, pool->coarse[axis]) - start;
        return (Reach){start, 1, 0, taps, taps, taps};
    }
    const Window *window = &pool->parameters->window;
    int64_t taps = window->kernel[axis];
    Reach reach = {position * window->stride[axis] - window->padding[axis],
                   window->dilation[axis],
                   0,
                   taps,
                   taps,
                   pool_divisor(pool->parameters, axis, (int)size, (int)position)};
    while (reach.start + reach.first * reach.step < 0) {
        reach.first++;
    }
    while (reach.end > 0 && reach.start + (reach.end - 1) * reach.step >= size) {
        reach.end--;
    }
    return reach;
}

static int64_t group_index(const Pool *pool, const Group *group, const int64_t *size, int64_t z,
                           int64_t y, int64_t x) {
    int64_t line = (group->image * size[AXIS_DEPTH] + z) * size[AXIS_HEIGHT] + y;
    return (line * size[AXIS_WIDTH] + x) * pool->channels + group->channel;
}

static void take_tap(const Pool *pool, Group *group, int64_t index, int32_t tap, bool first) {
    for (int64_t c = 0, v = 0; c < group->count; c += LANES, v++) {
        Vector value =
            vector_load(pool->source->type, pool->source->data, index + c, group->count - c);
        if (pool->parameters->mode != POOL_MAX) {
            group->values[v] += value;
            continue;
        }
        Vector best = group->values[v];
        Integers wins = ((value - best) * group->signs[v] > 0) |
                        (vector_is_nan(value) & ~vector_is_nan(best)) | (first ? -1 : 0);
        group->values[v] = (Vector)integers_select(wins, (Integers)value, (Integers)best);
        group->winners[v] = integers_select(wins, (Integers){0} + tap, group->winners[v]);
    }
}

/* Among the tensor's own channels. */
static int64_t find_first_channel(const Pool *pool, const Group *group) {
    return pool->channels > 1 ? group->channel : group->image % pool->source->shape.channels;
}

static void load_signs(const Pool *pool, Group *group) {
    const Tensor *weight = pool->weight;
    int64_t first = find_first_channel(pool, group);
    if (first == group->signed_channel) {
        return;
    }
    group->signed_channel = first;
    for (int64_t c = 0; c < group->count; c += LANES) {
        Vector weights = weight != NULL
                             ? vector_load(weight->type, weight->data, first + c, group->count - c)
                             : vector_broadcast(1);
        group->signs[c / LANES] = __builtin_convertvector((weights < 0) - (weights > 0), Vector);
    }
}

static void pool_forward(const Pool *pool, Group *group) {
    load_signs(pool, group);
    Reach z = find_reach(pool, AXIS_DEPTH, group->at[AXIS_DEPTH]);
    Reach y = find_reach(pool, AXIS_HEIGHT, group->at[AXIS_HEIGHT]);
    Reach x = find_reach(pool, AXIS_WIDTH, group->at[AXIS_WIDTH]);
    bool first = true;
    for (int64_t i = z.first; i < z.end; i++) {
        for (int64_t j = y.first; j < y.end; j++) {
            for (int64_t k = x.first; k < x.end; k++) {
                int64_t index = group_index(pool, group, pool->fine, z.start + i * z.step,
                                            y.start + j * y.step, x.start + k * x.step);
                take_tap(pool, group, index, (int32_t)((i * y.taps + j) * x.taps + k), first);
                first = false;
            }
        }
    }
    for (int64_t v = 0; v * LANES < group->count; v++) {
        if (pool->parameters->mode != POOL_MAX) {
            group->values[v] /= (float)(z.divisor * y.divisor * x.divisor);
        } else if (first) {
            group->values[v] = vector_broadcast(-INFINITY); /* a dilated window can miss it all */
        }
    }
}

static void store_winners(const Tensor *mask, int64_t index, const Group *group) {
    const int32_t *winners = (const int32_t *)group->winners;
    int64_t count = group->count;
    if (mask->type == NUMBER_INT32) {
        memcpy((int32_t *)mask->data + index, winners, (size_t)count * sizeof(int32_t));
        return;
    }
    uint8_t *bytes = (uint8_t *)mask->data + index;
    for (int64_t c = 0; c < count; c++) {
        bytes[c] = (uint8_t)winners[c];
    }
}

static void load_winners(const Tensor *mask, int64_t index, Group *group) {
    int32_t *winners = (int32_t *)group->winners;
    int64_t count = group->count;
    if (mask->type == NUMBER_INT32) {
        memcpy(winners, (const int32_t *)mask->data + index, (size_t)count * sizeof(int32_t));
        return;
    }
    const uint8_t *bytes = (const uint8_t *)mask->data + index;
    for (int64_t c = 0; c < count; c++) {
        winners[c] = bytes[c];
    }
}

/* The windows along one axis that may cover a position. */
typedef struct Cover {
    int64_t first;
    int64_t end;
} Cover;

static Cover find_cover(const Pool *pool, int axis, int64_t position) {
    int64_t windows = pool->coarse[axis];
    if (pool->parameters->mode == POOL_ADAPTIVE_AVERAGE) {
        return (Cover){position * windows / pool->fine[axis],
                       DIVIDE_UP((position + 1) * windows, pool->fine[axis])};
    }
    const Window *window = &pool->parameters->window;
    int64_t padded = position + window->padding[axis];
    int64_t earliest = padded - (int64_t)(window->kernel[axis] - 1) * window->dilation[axis];
    return (Cover){earliest > 0 ? DIVIDE_UP(earliest, window->stride[axis]) : 0,
                   MINIMUM(padded / window->stride[axis] + 1, windows)};
}

static void take_window(const Pool *pool, Group *group, const int64_t window[AXIS_COUNT]) {
    int64_t tap = 0;
    int64_t divisor = 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        Reach reach = find_reach(pool, axis, window[axis]);
        int64_t distance = group->at[axis] - reach.start;
        if (reach.step > 1 && distance % reach.step != 0) {
            return;
        }
        tap = tap * reach.taps + (reach.step > 1 ? distance / reach.step : distance);
        divisor *= reach.divisor;
    }
    int64_t index = group_index(pool, group, pool->coarse, window[0], window[1], window[2]);
    if (pool->mask != NULL) {
        load_winners(pool->mask, index, group);
    }
    for (int64_t c = 0, v = 0; c < group->count; c += LANES, v++) {
        Vector gradient =
            vector_load(pool->source->type, pool->source->data, index + c, group->count - c);
        group->values[v] += pool->mask != NULL
                                ? vector_keep(group->winners[v] == (int32_t)tap, gradient)
                                : gradient / (float)divisor;
    }
}

static void pool_backward(const Pool *pool, Group *group) {
    Cover z = find_cover(pool, AXIS_DEPTH, group->at[AXIS_DEPTH]);
    Cover y = find_cover(pool, AXIS_HEIGHT, group->at[AXIS_HEIGHT]);
    Cover x = find_cover(pool, AXIS_WIDTH, group->at[AXIS_WIDTH]);
    for (int64_t i = z.first; i < z.end; i++) {
        for (int64_t j = y.first; j < y.end; j++) {
            for (int64_t k = x.first; k < x.end; k++) {
                take_window(pool, group, (int64_t[]){i, j, k});
            }
        }
    }
}

static void finish_norm(const Pool *pool, Group *group, int64_t index) {
    const float *first = pool->coefficients + find_first_channel(pool, group);
    for (int64_t c = 0; c < group->count; c += LANES) {
        Vector own[BACKWARD_COEFFICIENTS];
        for (int kind = 0; kind < BACKWARD_COEFFICIENTS; kind++) {
            own[kind] = vector_load(NUMBER_FP32, first, kind * pool->source->shape.channels + c,
                                    group->count - c);
        }
        Vector saved =
            vector_load(pool->saved->type, pool->saved->data, index + c, group->count - c);
        group->values[c / LANES] = group->values[c / LANES] * own[COEFFICIENT_SCALE] +
                                   (saved - own[COEFFICIENT_MEAN]) * own[COEFFICIENT_SLOPE] +
                                   own[COEFFICIENT_SHIFT];
    }
}

static void fill_group(const Pool *pool, Group *group, int64_t index) {
    for (int64_t v = 0; v * LANES < group->count; v++) {
        group->values[v] = (Vector){0};
        group->winners[v] = (Integers){0};
    }
    if (pool->forward) {
        pool_forward(pool, group);
    } else {
        pool_backward(pool, group);
    }
    if (pool->coefficients != NULL) {
        finish_norm(pool, group, index);
    }
    for (int64_t c = 0; c < group->count; c += LANES) {
        vector_deliver(pool->target->type, pool->target->data, index + c, group->count - c,
                       group->values[c / LANES], pool->accumulate);
    }
    if (pool->forward && pool->mask != NULL) {
        store_winners(pool->mask, index, group);
    }
}

static void fill_lines(const void *context, Part part) {
    const Pool *pool = context;
    const int64_t *size = pool->target->shape.size;
    Group group;
    group.signed_channel = -1;
    for (int64_t line = part.begin; line < part.end; line++) {
        group.image = line / size[AXIS_HEIGHT] / size[AXIS_DEPTH];
        group.at[AXIS_DEPTH] = line / size[AXIS_HEIGHT] % size[AXIS_DEPTH];
        group.at[AXIS_HEIGHT] = line % size[AXIS_HEIGHT];
        for (int64_t x = 0; x < size[AXIS_WIDTH]; x++) {
            group.at[AXIS_WIDTH] = x;
            for (int64_t c = 0; c < pool->channels; c += GROUP_CHANNELS) {
                group.channel = c;
                group.count = MINIMUM(GROUP_CHANNELS, pool->channels - c);
                fill_group(pool, &group, (line * size[AXIS_WIDTH] + x) * pool->channels + c);
            }
        }
    }
}

static void run_pool(const Job *job) {
    const Operation *operation = job->operation;
    const Tensor *source = job_operand(job, OPERAND_INPUT);
    const Tensor *target = job_operand(job, OPERAND_OUTPUT);
    bool forward = operation->kind == OPERATION_POOL_FORWARD;
    bool masked = operation->pool.mode == POOL_MAX && operation_has(operation, OPERAND_MASK);
    /* A tensor of one position is the same in both layouts, so the other one decides. */
    const Tensor *larger = shape_positions(&source->shape) > 1 ? source : target;
    Pool pool = {.parameters = &operation->pool,
                 .source = source,
                 .target = target,
                 .mask = masked ? job_operand(job, OPERAND_MASK) : NULL,
                 .weight = operation_has(operation, OPERAND_WEIGHT)
                               ? job_operand(job, OPERAND_WEIGHT)
                               : NULL,
                 .saved = job_operand(job, OPERAND_SAVED),
                 .coefficients = job_data(job, OPERAND_COEFFICIENTS),
                 .fine = (forward ? source : target)->shape.size,
                 .coarse = (forward ? target : source)->shape.size,
                 .channels = larger->layout == LAYOUT_CHANNELS_LAST ? source->shape.channels : 1,
                 .forward = forward,
                 .accumulate = operation->accumulate};
    int64_t elements = shape_elements(&target->shape);
    int64_t lines = elements / pool.channels / target->shape.size[AXIS_WIDTH];
    parallel_run(job->threads, lines, (elements + shape_elements(&source->shape)) / lines,
                 fill_lines, &pool);
}

const Routine VARIANT(pool_routine) = {.run = run_pool};
