/* A run's memory: planned once, checked against the device, and allocated before the first step. */
#include "core/log.h"
#include "core/memory.h"
#include "trainer/run/stages.h"

/* Kept free for the libraries' workspaces and NCCL's buffers. */
static const double RESERVED_SHARE = 0.1;
static const double MOST_RESERVED_BYTES = 1.5 * 1024 * 1024 * 1024;
/* A set becomes resident by itself only if it leaves most of the free memory free. */
static const double RESIDENT_SHARE = 0.5;

static Status plan_queue(Run *run, Split split, bool streams_data, StepQueue *queue) {
    program_free(&queue->executor.program);
    queue->plan = job_plan_settings(&run->job, split, streams_data);
    queue->group = run->group;
    queue->graph = &run->job.graph;
    queue->executor.device = run->device;
    return job_plan(&run->job, &queue->plan, &queue->executor.program);
}

static Status find_usable_bytes(const Run *run, double *bytes) {
    DeviceHealth health = {0};
    TRY(run->device->functions->read_health(run->device, &health));
    double share = (double)health.free_bytes / run->hardware.device_sharers;
    *bytes = share - MINIMUM(share * RESERVED_SHARE, MOST_RESERVED_BYTES);
    return STATUS_OK;
}

static Status refuse_batch(const Run *run, const char *cause, double usable) {
    int largest = job_find_largest_batch(&run->job, (size_t)usable);
    Label advice = {"not even a batch of 1 would fit"};
    if (largest > 0) {
        TEXT_SET(advice.characters, "the largest batch per rank that would fit is %d", largest);
    }
    return config_blame(run->job.config, job_batch_key(&run->job),
                        BAD_INPUT("%s, and %s has %s for this rank; %s", cause,
                                  run->device->info.name, text_bytes(usable).characters,
                                  advice.characters));
}

/* What must be left beside the model for the set to be resident; -1 if it is streamed anyway. */
static double count_wanted_spare_bytes(const Run *run) {
    const Config *config = run->job.config;
    const Dataset *dataset = &run->job.dataset;
    double sample_bytes = (double)dataset_sample_bytes(dataset) +
                          (double)shape_positions(&run->job.label) * sizeof(int32_t);
    double bytes = 0;
    bool is_in_memory = true;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        const DataSplit *part = &dataset->splits[split];
        bytes += run->device->info.is_gpu ? (double)part->count * sample_bytes : 0;
        is_in_memory &= part->count == 0 || (part->samples != NULL && part->labels != NULL);
    }
    if (config->data.resident == RESIDENT_NO || !is_in_memory) {
        return -1;
    }
    return config->data.resident == RESIDENT_AUTO ? bytes / RESIDENT_SHARE : bytes;
}

static Status plan_within(Run *run, double usable, double *needed) {
    char cause[STATUS_MESSAGE_SIZE];
    if (plan_check_sizes(&run->job.graph, run->job.batch) != STATUS_OK) {
        TEXT_SET(cause, "%s", status_message());
        run->job.lacks_memory = true; /* as it would at the largest batch */
        return refuse_batch(run, cause, usable);
    }
    TRY(plan_queue(run, SPLIT_TRAIN, false, &run->training));
    const Program *program = &run->training.executor.program;
    double spare_bytes = usable - (double)program_count_bytes(program);
    run->job.lacks_memory = spare_bytes < MAXIMUM(count_wanted_spare_bytes(run), 0);
    TRY(run->job.lacks_memory ? plan_queue(run, SPLIT_TRAIN, false, &run->training) : STATUS_OK);
    *needed = (double)program_count_bytes(program);
    TEXT_SET(cause, "the model needs %s at a batch of %d", text_bytes(*needed).characters,
             run->job.batch);
    return *needed <= usable ? STATUS_OK : refuse_batch(run, cause, usable);
}

static Status choose_streaming(const Run *run, double spare_bytes, bool *streams) {
    const Config *config = run->job.config;
    double wanted = count_wanted_spare_bytes(run);
    *streams = wanted < 0 || wanted > spare_bytes;
    if (config->data.resident == RESIDENT_YES && *streams) {
        return config_blame(config, "data.resident",
                            BAD_INPUT("this set must be streamed: %s",
                                      wanted >= 0 ? "it does not fit beside the model"
                                                  : "its samples are read one at a time"));
    }
    return STATUS_OK;
}

static Status plan_run(Run *run, bool *streams) {
    double usable = 0;
    TRY(find_usable_bytes(run, &usable));
    double needed = 0;
    TRY(plan_within(run, usable, &needed));
    return choose_streaming(run, usable - needed, streams);
}

static Status allocate_shared_buffers(Run *run) {
    Device *device = run->device;
    Executor *training = &run->training.executor;
    Executor *evaluation = &run->evaluation.executor;
    for (int buffer = 0; buffer < BUFFER_SHARED_COUNT; buffer++) {
        size_t bytes = training->program.buffers[buffer].bytes;
        if (bytes > 0) {
            TRY(device->functions->allocate(device, MEMORY_DEVICE, bytes,
                                            &training->buffers[buffer]));
        }
        evaluation->buffers[buffer] = training->buffers[buffer];
    }
    size_t bytes = MAXIMUM(training->program.arena_bytes, evaluation->program.arena_bytes);
    TRY(device->functions->allocate(device, MEMORY_DEVICE, bytes, (void **)&training->arena));
    evaluation->arena = training->arena;
    return STATUS_OK;
}

/* A GPU's rank needs one core to launch from; a CPU's needs them all. A decoder's workers spend
 * part of their time waiting for it. */
static int count_workers(const Run *run, bool has_decoder) {
    int workers = run->job.config->data.workers;
    int spare =
        run->device->info.is_gpu ? MAXIMUM(run->group->placement.threads - !has_decoder, 1) : 1;
    return workers > 0 ? workers : spare;
}

/* A run that only evaluates keeps to the CPU by default, whose pixels are PIL's. */
static Status open_decoder(Run *run, JpegDecoder **decoder) {
    const Config *config = run->job.config;
    const Dataset *dataset = &run->job.dataset;
    Device *device = run->device;
    bool is_possible = device->functions->open_jpeg_decoder != NULL;
    bool is_demanded = config->data.decoder == DECODER_GPU && dataset->format == DATA_FOLDER;
    if (is_demanded && !is_possible) {
        return config_blame(config, "data.decoder",
                            BAD_INPUT("%s", device->info.is_gpu ? "this build has no nvJPEG"
                                                                : "this job runs on the CPU"));
    }
    if (!is_demanded && !(config->data.decoder == DECODER_AUTO && is_possible &&
                          config_trains(config) && dataset_has_large_jpegs(dataset))) {
        return STATUS_OK;
    }
    JpegSettings settings = {.sample = dataset->sample, .threads = count_workers(run, true)};
    Status status = device->functions->open_jpeg_decoder(device, &settings, decoder);
    if (status != STATUS_OK && !is_demanded) {
        log_line_unmuted("note: the CPU decodes the JPEG files, since ", status_message());
        return STATUS_OK;
    }
    return status;
}

static Status open_own_buffers(Run *run, StepQueue *queue, JpegDecoder *decoder) {
    Device *device = run->device;
    TRY(device->functions->allocate(device, MEMORY_DEVICE, sizeof(StepState),
                                    &queue->executor.buffers[BUFFER_STATE]));
    size_t counts_bytes = queue->executor.program.buffers[BUFFER_CLASS_COUNTS].bytes;
    if (counts_bytes > 0) {
        TRY(device->functions->allocate(device, MEMORY_DEVICE, counts_bytes,
                                        &queue->executor.buffers[BUFFER_CLASS_COUNTS]));
    }
    return feed_open(&queue->feed, &queue->executor, &run->job.dataset, &queue->plan,
                     count_workers(run, decoder != NULL), decoder);
}

static Status allocate_run(Run *run, bool streams, JpegDecoder *decoder) {
    bool is_empty = run->job.dataset.splits[SPLIT_TRAIN].count == 0;
    if (streams || is_empty || run->job.lacks_memory) {
        TRY(plan_queue(run, SPLIT_TRAIN, streams || is_empty, &run->training));
    }
    if (job_evaluates(&run->job)) {
        TRY(plan_queue(run, SPLIT_TEST, streams, &run->evaluation));
        TRY(open_own_buffers(run, &run->evaluation, decoder));
    }
    TRY(open_own_buffers(run, &run->training, decoder));
    return allocate_shared_buffers(run);
}

Status storage_open(Run *run) {
    JpegDecoder *decoder = NULL; /* first, so that the plan sees the memory that it leaves */
    TRY(group_agree(run->group, open_decoder(run, &decoder)));
    bool streams = false;
    TRY(group_agree(run->group, plan_run(run, &streams)));
    double any[] = {streams, run->job.lacks_memory}; /* the ranks' stamps must mean the same */
    TRY(group_maximum(run->group, any, COUNT_OF(any)));
    run->job.lacks_memory = any[1] > 0;
    return group_agree(run->group, allocate_run(run, any[0] > 0, decoder));
}
