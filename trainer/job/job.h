/* A job: the config made definite for a number of ranks, with its data set and its model. It is
 * where config keys become the settings of the other modules. Nothing here needs a device or MPI.
 */
#ifndef AMPTRAIN_TRAINER_JOB_JOB_H
#define AMPTRAIN_TRAINER_JOB_JOB_H

#include "core/arena.h"
#include "models/weights.h"
#include "trainer/config/config.h"
#include "trainer/plan/plan.h"

/* What the file that a job starts from, a checkpoint or model.weights, says about itself. */
typedef struct JobStart {
    bool is_checkpoint;
    Metadata metadata;
} JobStart;

typedef struct Job {
    const Config *config;
    /* A shallow copy to record: with the set that was taken, and the weights' preprocessing. */
    Config resolved;
    Metadata metadata; /* to save with weights and checkpoints, once the data is loaded */
    int64_t earlier_global_batch; /* the checkpoint's; 0 if unknown */
    int rank;
    int ranks;
    int batch; /* per rank and pass */
    int64_t global_batch;
    int sync_bn_ranks;
    int64_t steps_per_epoch; /* 0 when the set's size is unknown */
    int64_t total_steps;
    int64_t evaluate_every; /* steps; 0: only at the end */
    bool lacks_memory;      /* on some rank, to keep every activation */
    Dataset dataset;
    LayerGraph graph;
    Shape label; /* where the model predicts */
} Job;

/* Without `load_data` the job can be planned but not run. Close it even after an error. */
Status job_open(const Config *config, int rank, int ranks, bool load_data, Job *job);
/* Loads the data, and refuses what does not fit `start`. */
Status job_open_from(const Config *config, const JobStart *start, int rank, int ranks, Job *job);
void job_close(Job *job);

/* metadata.c */
Status job_take_preprocessing(Job *job, const Metadata *weights);
/* The class names in the arena, or none. */
Status job_read_classes(const Metadata *metadata, Allocation **arena, DataSettings *settings);
/* For a job that only evaluates: refuses loaded data on which these weights' score would mislead.
 */
Status job_check_evaluated_data(const Job *job, const Metadata *weights);
Status job_write_metadata(Job *job);

const char *job_model_name(const Job *job);
const char *job_batch_key(const Job *job); /* the config key that set the batch */
bool job_augments(const Job *job, AugmentKind kind);
bool job_ignores_shape(const Job *job); /* data.shape is set, and the samples have another */
bool job_is_emulated(const Job *job);   /* this process is all that there is of its ranks */
bool job_evaluates(const Job *job);
/* Not if it runs only for its timings, since its weights are then those of no real training. */
bool job_saves(const Job *job);
ScalerRule job_scaler_rule(const Job *job);
float job_initial_loss_scale(const Job *job);
/* The training step for SPLIT_TRAIN, or the evaluation step. */
PlanSettings job_plan_settings(const Job *job, Split split, bool streams_data);
Status job_plan(const Job *job, const PlanSettings *settings, Program *program);
/* The largest batch per rank, below the job's own, whose training step fits; or 0. */
int job_find_largest_batch(const Job *job, size_t bytes);

/* A note for each key that the job's other keys, its model or its data leave without effect. */
void job_print_notes(const Job *job);
void job_note_if_set(const Job *job, bool applies, const char *key, const char *reason);

#endif
