/* The planner: a layer graph and settings in, a checked step program out. */
#ifndef AMPTRAIN_TRAINER_PLAN_PLAN_H
#define AMPTRAIN_TRAINER_PLAN_PLAN_H

#include "models/graph.h"
#include "trainer/plan/program.h"

typedef enum WeightStorage {
    WEIGHTS_FP32,        /* FP32 weights and gradients, cast where a layer needs it */
    WEIGHTS_WITH_MASTER, /* 16-bit weights and gradients, FP32 masters */
    WEIGHTS_16_BIT       /* no masters */
} WeightStorage;

enum {
    RESULT_SLOTS = 8, /* how many steps the host may run ahead of the device */
    STREAM_SLOTS = 2  /* and with streamed data, whose batches wait on the device */
};

typedef enum ReadBack { READ_BACK_NEVER, READ_BACK_ONCE, READ_BACK_PER_TENSOR } ReadBack;

typedef struct PlanSettings {
    bool training; /* otherwise only the forward pass, on the running statistics */
    int rank;
    int ranks;
    int batch;
    int accumulate;

    Precision precision;
    WeightStorage weight_storage;
    Layout layout;
    bool fuse;
    bool side_stream;
    size_t recompute_bytes; /* the smallest output worth computing twice to save memory; 0: none */
    size_t recompute_widening; /* and how many times its input it must be */
    bool separate_memory; /* no reuse in the arena; the reference that reuse is tested against */

    InputParameters input; /* the planner fills in the offsets */
    Tensor samples;        /* the set or the ring, without data */
    Tensor labels;
    bool labels_may_be_missing; /* the loss's divisor is then counted in each step */

    bool reduce_gradients;
    int sync_bn_ranks; /* 1: local statistics */
    NumberType wire_type;
    bool shares_may_underflow; /* if they are divided by the rank count before they are FP32 */
    double bucket_bytes;
    bool overlap;

    LossKind loss;
    float label_smoothing;
    UpdateParameters update;
    bool exempts_vectors; /* norms' weights and biases: see Segment */
    FinishParameters finish;
    ReadBack read_back;

    bool has_delay; /* on any rank: all get the instruction, so that their spans are the same */
    Phase delay_phase;
    int64_t delay_ns;    /* on this one */
    int64_t poison_step; /* 0: none */
} PlanSettings;

/* The first step of plan_build(): whether every layer can take the batch. */
Status plan_check_sizes(const LayerGraph *graph, int batch);
/* Free the program even after an error. */
Status plan_build(const LayerGraph *graph, const PlanSettings *settings, Program *program);

Precision plan_layer_precision(const PlanSettings *settings, const Layer *layer);

/* Fails if two streams could race, a temporary is read before it is written, or two that are alive
 * together share memory. A serial run on the CPU would show none of the first kind. */
Status plan_verify(const Program *program);

/* The host takes these two itself, outside the program. */
enum {
    STAMP_RESUME,  /* when stepping resumes after a pause */
    STAMP_ARRIVAL, /* before waiting for a streamed batch */
    STAMP_FIRST_PLANNED
};

/* Adds the stamps and the spans between them, and sizes the ring of results. It follows tuning,
 * because a stamp must not part what a back end has fused. The last stamp is StepResult.end_ns. */
Status plan_add_stamps(Program *program, TimingDetail detail, bool streams_data);

#endif
