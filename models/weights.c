/* Allocates a model's values and draws their start. Each value depends only on the seed, its
 * parameter and its index, so the work splits over any number of threads with the same result. */
#include "models/weights.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "core/memory.h"
#include "core/random.h"

enum { MAX_THREADS = 8, VALUES_PER_THREAD = 1 << 20 };

/* Part `part` of `parts` of every parameter. */
typedef struct Share {
    const Graph *graph;
    float *values;
    uint64_t seed;
    int part;
    int parts;
} Share;

Status weights_allocate(const Graph *graph, Weights *weights) {
    *weights = (Weights){.value_count = graph_count_parameters(graph),
                         .running_count = graph->running_count};
    Status status = ALLOCATE(weights->values, weights->value_count);
    if (status == STATUS_OK) {
        status = ALLOCATE(weights->running, weights->running_count);
    }
    if (status != STATUS_OK) {
        weights_free(weights);
    }
    return status;
}

void weights_free(Weights *weights) {
    free(weights->values);
    free(weights->running);
    *weights = (Weights){0};
}

/* One hash gives both inputs of the Box-Muller transform, which gives two values. `begin` is even.
 */
static void fill_normal(float *values, int64_t begin, int64_t end, uint64_t key, float deviation) {
    const float unit = 1.0F / 16777216.0F;
    for (int64_t i = begin; i < end; i += 2) {
        uint64_t bits = random_bits(key, (uint64_t)i / 2);
        float radius = deviation * sqrtf(-2.0F * logf(1.0F - (float)(int32_t)(bits >> 40) * unit));
        float angle = 6.28318530718F * unit * (float)(int32_t)(bits & 0xFFFFFF);
        float sine = 0;
        float cosine = 0;
        sincosf(angle, &sine, &cosine);
        values[i] = radius * cosine;
        if (i + 1 < end) {
            values[i + 1] = radius * sine;
        }
    }
}

static void fill(const Parameter *parameter, uint64_t key, int64_t begin, int64_t end,
                 float *values) {
    float scale = parameter->initial_scale;
    switch (parameter->initializer) {
    case INITIALIZE_NORMAL:
        fill_normal(values, begin, end, key, scale);
        break;
    case INITIALIZE_UNIFORM:
        for (int64_t i = begin; i < end; i++) {
            values[i] = scale * (2.0F * random_uniform(key, (uint64_t)i) - 1.0F);
        }
        break;
    case INITIALIZE_CONSTANT:
        for (int64_t i = begin; i < end; i++) {
            values[i] = scale;
        }
        break;
    }
}

static void *fill_share(void *argument) {
    const Share *share = argument;
    float *values = share->values;
    for (int i = 0; i < share->graph->parameter_count; i++) {
        const Parameter *parameter = &share->graph->parameters[i];
        int64_t count = shape_elements(&parameter->shape);
        int64_t length = 2 * DIVIDE_UP(count, 2 * share->parts);
        int64_t begin = length * share->part;
        fill(parameter, random_key(share->seed, RANDOM_WEIGHTS, (uint64_t)i, 0), begin,
             MINIMUM(begin + length, count), values);
        values += count;
    }
    return NULL;
}

static int choose_thread_count(int64_t value_count) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0) {
        return 1;
    }
    int available = CPU_COUNT(&cores);
    int64_t useful = MINIMUM(value_count / VALUES_PER_THREAD + 1, MAX_THREADS);
    return (int)MINIMUM(useful, available);
}

static void reset_running(const Graph *graph, Weights *weights) {
    memset(weights->running, 0, (size_t)weights->running_count * sizeof(float));
    for (int i = 0; i < graph->layer_count; i++) {
        const Layer *layer = &graph->layers[i];
        int64_t channels = layer->type == LAYER_BATCHNORM ? layer->output.channels : 0;
        for (int64_t channel = 0; channel < channels; channel++) {
            weights->running[layer->running_offset + channels + channel] = 1;
        }
    }
    weights->batches_tracked = 0;
}

void weights_initialize(const Graph *graph, uint64_t seed, Weights *weights) {
    int parts = choose_thread_count(weights->value_count);
    Share shares[MAX_THREADS];
    pthread_t threads[MAX_THREADS];
    int started = 0;
    for (int part = 0; part < parts; part++) {
        shares[part] = (Share){graph, weights->values, seed, part, parts};
        /* This thread takes the last share, and any for which no thread could be started. */
        if (part + 1 < parts &&
            pthread_create(&threads[started], NULL, fill_share, &shares[part]) == 0) {
            started++;
        } else {
            fill_share(&shares[part]);
        }
    }
    for (int i = 0; i < started; i++) {
        (void)pthread_join(threads[i], NULL); /* cannot fail for a thread of our own */
    }
    reset_running(graph, weights);
}
