/* Settings that a run cannot honour are reported, never silently ignored. */
#include "core/log.h"
#include "core/memory.h"
#include "trainer/run/header.h"

static void note_if_set(const Config *config, bool applies, const char *key, const char *reason) {
    if (applies && config_is_changed(config, key)) {
        log_note("%s has no effect %s", key, reason);
    }
}

static void note_device(const Run *run) {
    static const char *const gpu_keys[] = {"exec.graph", "exec.autotune", "exec.tensor_cores",
                                           "exec.side_stream", "timing.sync"};
    const Config *config = run->job.config;
    const DeviceInfo *info = &run->device->info;
    for (int i = 0; i < COUNT_OF(gpu_keys); i++) {
        note_if_set(config, !info->asynchronous, gpu_keys[i], "on the CPU");
    }
    if (!info->asynchronous && config->amp.overflow_check != CHECK_ON_DEVICE) {
        log_note("amp.overflow_check reads the flag back, but on the CPU that costs no wait");
    }
    note_if_set(config, info->asynchronous, "exec.threads", "on a GPU");
    note_if_set(config, info->asynchronous && !info->has_tensor_cores, "exec.tensor_cores",
                "on a card without them");
    bool uses_tf32 = false;
    for (int index = 1; index < run->job.graph.layer_count; index++) {
        uses_tf32 |= plan_layer_precision(&run->training.plan, &run->job.graph.layers[index]) ==
                     PRECISION_TF32;
    }
    if (uses_tf32 && !(info->has_tf32 && config->exec.tensor_cores)) {
        log_note("tf32 needs tensor cores of Ampere or later, so this run computes it as fp32");
    }
    if (info->asynchronous && config->train.deterministic && config->exec.autotune) {
        log_note(
            "train.deterministic takes the library's first deterministic engine and does not tune");
    }
    if (!info->asynchronous && run->group->size <= 2 && run->group->placement.core_count == 1) {
        log_note("each rank is bound to one core; `mpirun --bind-to none` lets it use more");
    }
}

static void note_job(const Run *run) {
    static const char *const comm_keys[] = {"comm.backend", "comm.dtype", "comm.bucket_mib",
                                            "comm.overlap"};
    const Config *config = run->job.config;
    for (int i = 0; i < COUNT_OF(comm_keys); i++) {
        note_if_set(config, !run->training.plan.reduce_gradients, comm_keys[i],
                    "without a second rank to sum with");
    }
    if (!config->comm.enabled && run->group->size > 1) {
        log_note("comm.enabled is off: each rank trains a model of its own, and rank 0's is kept");
    }
    if (config->exec.layout == LAYOUT_CHANNELS_FIRST && config->exec.fuse) {
        log_note("exec.layout=channels_first runs library convolutions and unfused kernels");
    }
    note_if_set(config, precision_storage(config->amp.precision) == NUMBER_FP32, "amp.level",
                "at a 32-bit precision");
    note_if_set(config, !job_scaler_rule(&run->job).dynamic, "amp.initial_scale",
                "at a fixed loss scale");
    note_if_set(config, !run->training.feed.streams, "data.workers",
                "on a resident set (data.resident=false streams it)");
    note_if_set(config, config->timing.detail == TIMING_OFF, "timing.trace_steps",
                "with timing.detail=off");
    note_if_set(config, config->timing.detail == TIMING_OFF, "timing.sync",
                "on the timers with timing.detail=off");
    note_if_set(config, !job_evaluates(&run->job), "train.evaluate_every", "without test samples");
}

void header_print_notes(const Run *run) {
    note_device(run);
    note_job(run);
}
