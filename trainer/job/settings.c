/* From a job to the settings of the device and the planner. */
#include <math.h>

#include "core/collective.h"
#include "core/memory.h"
#include "trainer/job/job.h"

static bool uses_fp16(const Job *job) {
    bool found = job->config->amp.precision == PRECISION_FP16;
    for (int index = 0; index < job->graph.layer_count; index++) {
        const Layer *layer = &job->graph.layers[index];
        found |= layer->has_precision && layer->precision == PRECISION_FP16;
    }
    return found;
}

bool job_is_emulated(const Job *job) {
    return job->config->emulate.ranks > 0;
}

bool job_saves(const Job *job) {
    return !job_is_emulated(job) && (job->config->comm.enabled || job->ranks == 1);
}

ScalerRule job_scaler_rule(const Job *job) {
    const AmpConfig *amp = &job->config->amp;
    bool is_pure_16_bit = amp->level == AMP_O3 && precision_storage(amp->precision) != NUMBER_FP32;
    bool by_default = amp->loss_scale.mode == LOSS_SCALE_AUTO && uses_fp16(job) && !is_pure_16_bit;
    return (ScalerRule){.dynamic = amp->loss_scale.mode == LOSS_SCALE_DYNAMIC || by_default,
                        .growth_interval = amp->growth_interval,
                        .floor = (float)amp->min_scale};
}

float job_initial_loss_scale(const Job *job) {
    const AmpConfig *amp = &job->config->amp;
    if (job_scaler_rule(job).dynamic) {
        return (float)amp->initial_scale;
    }
    return amp->loss_scale.mode == LOSS_SCALE_FIXED ? (float)amp->loss_scale.value : 1.0F;
}

static Schedule make_schedule(const Job *job) {
    const OptimizerConfig *optimizer = &job->config->optimizer;
    double scale = optimizer->reference_batch > 0
                       ? (double)job->global_batch / (double)optimizer->reference_batch
                       : 1;
    int64_t warmup_steps = optimizer->warmup_steps >= 0
                               ? optimizer->warmup_steps
                               : llround(optimizer->warmup_epochs * (double)job->steps_per_epoch);
    Schedule schedule = {.kind = optimizer->schedule,
                         .base_rate = (float)(optimizer->lr * scale),
                         .power = (float)optimizer->power,
                         .gamma = (float)optimizer->gamma,
                         .milestone_count =
                             MINIMUM(optimizer->milestones.count, SCHEDULE_MAX_MILESTONES),
                         .warmup_steps = warmup_steps,
                         .total_steps = job->total_steps};
    int64_t unit = config_has_milestones_in_epochs(job->config) ? job->steps_per_epoch : 1;
    for (int i = 0; i < schedule.milestone_count; i++) {
        if (!memory_multiply(optimizer->milestones.values[i], unit, &schedule.milestones[i])) {
            schedule.milestones[i] = INT64_MAX;
        }
    }
    return schedule;
}

static UpdateParameters make_update(const OptimizerConfig *optimizer) {
    return (UpdateParameters){.optimizer = optimizer->name,
                              .nesterov = optimizer->nesterov,
                              .momentum = (float)optimizer->momentum,
                              .weight_decay = (float)optimizer->weight_decay,
                              .epsilon = (float)optimizer->eps,
                              .clip_norm = (float)optimizer->clip_norm,
                              .beta1 = optimizer->betas.values[0],
                              .beta2 = optimizer->betas.values[1],
                              .trust_coefficient = (float)optimizer->trust_coefficient};
}

static void set_data(const Job *job, Split split, bool streams_data, PlanSettings *settings) {
    const Config *config = job->config;
    const Dataset *dataset = &job->dataset;
    bool training = settings->training;
    int64_t rows = (int64_t)settings->batch * settings->accumulate;
    settings->input = (InputParameters){
        .sampling = {.seed = (uint64_t)config->train.seed,
                     .sample_count = dataset->splits[split].count,
                     .global_batch = rows * job->ranks,
                     .shuffle = training && config->data.shuffle,
                     .pad_last_batch = !training},
        .crop_padding = training && job_augments(job, AUGMENT_CROP) ? config->data.crop_padding : 0,
        .flip = training && (job_augments(job, AUGMENT_FLIP) || job_augments(job, AUGMENT_MIRROR)),
        .ring_slots = streams_data ? STREAM_SLOTS : 0,
        .ring_rows = rows};
    settings->samples = (Tensor){.shape = dataset->sample, .type = dataset->type};
    settings->labels = (Tensor){.shape = job->label, .type = NUMBER_INT32};
    settings->samples.shape.batch = settings->labels.shape.batch =
        streams_data ? STREAM_SLOTS * rows : MAXIMUM(dataset->splits[split].count, 1);
    settings->labels_may_be_missing =
        job->config->data.ignore_label != NO_IGNORE_LABEL || dataset->splits[split].has_padding ||
        (settings->input.crop_padding > 0 && shape_positions(&job->label) > 1);
    settings->finish.sampling = settings->input.sampling;
}

static void set_training(const Job *job, PlanSettings *settings) {
    static const ReadBack read_backs[] = {[CHECK_ON_DEVICE] = READ_BACK_NEVER,
                                          [CHECK_ON_HOST] = READ_BACK_ONCE,
                                          [CHECK_PER_TENSOR] = READ_BACK_PER_TENSOR};
    const Config *config = job->config;
    settings->accumulate = config->train.accumulate;
    /* Two streams would slow each other's layers, and their times would no longer add up. */
    settings->side_stream = config->exec.side_stream && config->timing.detail != TIMING_LAYER;
    bool is_given = config->exec.recompute_mib >= 0;
    settings->recompute_bytes =
        (size_t)((is_given ? config->exec.recompute_mib : 256) * 1024 * 1024);
    /* An inverted residual's sixfold widening costs little more than its writes. */
    settings->recompute_widening = is_given || job->lacks_memory ? 4 : 6;
    settings->reduce_gradients = job->ranks > 1 && config->comm.enabled;
    settings->sync_bn_ranks = job->sync_bn_ranks;
    settings->overlap = config->comm.overlap;
    settings->label_smoothing = (float)config->train.label_smoothing;
    settings->update = make_update(&config->optimizer);
    settings->exempts_vectors = !config->optimizer.decay_norm_and_bias;
    settings->finish.schedule = make_schedule(job);
    settings->finish.scaler = job_scaler_rule(job);
    settings->read_back = read_backs[config->amp.overflow_check];
    settings->has_delay = config->inject.delay_ms > 0;
    settings->delay_phase = config->inject.phase;
    if (config->inject.rank < 0 || config->inject.rank == job->rank) {
        settings->delay_ns = (int64_t)ceil(config->inject.delay_ms * 1e6);
        settings->poison_step = config->inject.overflow_step;
    }
}

/* A rank's share of an FP16 gradient is `ranks` times nearer to underflow than the whole is on one
 * rank. Only a loss scale that looks for the top of the range makes up for that. */
static bool shares_may_underflow(const Job *job) {
    return uses_fp16(job) &&
           !(job_scaler_rule(job).dynamic && job_initial_loss_scale(job) >= (float)job->ranks);
}

static NumberType choose_wire_type(const Job *job) {
    static const NumberType chosen[] = {
        [WIRE_FP16] = NUMBER_FP16, [WIRE_BF16] = NUMBER_BF16, [WIRE_FP32] = NUMBER_FP32};
    if (job->config->comm.dtype != WIRE_AUTO) {
        return chosen[job->config->comm.dtype];
    }
    NumberType storage = precision_storage(job->config->amp.precision);
    return storage == NUMBER_FP16 && shares_may_underflow(job)
               ? NUMBER_FP32
               : wire_choose_type(storage, job->ranks);
}

PlanSettings job_plan_settings(const Job *job, Split split, bool streams_data) {
    static const WeightStorage storages[] = {
        [AMP_O1] = WEIGHTS_FP32, [AMP_O2] = WEIGHTS_WITH_MASTER, [AMP_O3] = WEIGHTS_16_BIT};
    const Config *config = job->config;
    NumberType storage = precision_storage(config->amp.precision);
    PlanSettings settings = {
        .training = split == SPLIT_TRAIN,
        .rank = job->rank,
        .ranks = job->ranks,
        .batch = job->batch,
        .accumulate = 1,
        .loss = config->train.loss,
        .precision = config->amp.precision,
        .weight_storage = storage == NUMBER_FP32 ? WEIGHTS_FP32 : storages[config->amp.level],
        .layout = config->exec.layout,
        .fuse = config->exec.fuse && config->exec.layout == LAYOUT_CHANNELS_LAST,
        .sync_bn_ranks = 1,
        .wire_type = choose_wire_type(job),
        .shares_may_underflow = shares_may_underflow(job),
        .bucket_bytes = config->comm.bucket_mib * 1024 * 1024,
        .finish.ring_slots = RESULT_SLOTS};
    if (settings.training) {
        set_training(job, &settings);
    }
    set_data(job, split, streams_data, &settings);
    return settings;
}

Status job_plan(const Job *job, const PlanSettings *settings, Program *program) {
    Status status = plan_build(&job->graph, settings, program);
    return status == STATUS_BAD_INPUT ? config_blame(job->config, job_batch_key(job), status)
                                      : status;
}

int job_find_largest_batch(const Job *job, size_t bytes) {
    PlanSettings settings = job_plan_settings(job, SPLIT_TRAIN, false);
    int fits = 0;
    int too_large = job->batch;
    while (too_large - fits > 1) {
        Program program;
        settings.batch = fits + (too_large - fits) / 2;
        if (plan_build(&job->graph, &settings, &program) == STATUS_OK &&
            program_count_bytes(&program) <= bytes) {
            fits = settings.batch;
        } else {
            too_large = settings.batch;
        }
        program_free(&program);
    }
    return fits;
}
