/* Compares the plans for one task. What counts is the whole task: a plan that declines a neighbour
 * is charged that kernel's time. Before a plan becomes the best, its numbers are
 * checked. A plan that fails is dropped, unless it took the GPU down with it. */
#include "device/cuda/tuning/search.h"

#include <math.h>

#include "core/log.h"
#include "core/memory.h"
#include "device/cuda/tuning/accuracy.h"

#define WORKSPACE_LIMIT ((size_t)512 << 20)
/* A plan with this much workspace or more must be that much faster than one with none. */
#define LARGE_WORKSPACE_BYTES (64.0 * 1024 * 1024)
#define LARGE_WORKSPACE_PENALTY 0.02
/* One eager run this far behind the best ends a plan's trial. */
#define SLOW_FACTOR 1.5
#define LAUNCH_ALLOWANCE_US 100.0

void plan_destroy_state(Plan *plan) {
    if (plan->state != NULL) {
        plan->provider->destroy(plan->state);
        plan->state = NULL;
    }
}

static Status time_slot(Search *search, const Operation *slot, double *time_us) {
    if (slot == NULL || !search->cuda->tuner.measures) {
        return STATUS_OK;
    }
    Trial trial = {.cuda = search->cuda, .task = search->task, .slot = slot};
    TRY(trial_run(&trial));
    TRY(trial_time_in_graph(&trial, time_us));
    if (search->cuda->tuner.logs) {
        log_line("  %s alone: %.1f us", operation_name(slot->kind), *time_us);
    }
    return STATUS_OK;
}

static Trial make_trial(const Search *search, const Plan *plan) {
    return (Trial){search->cuda, search->task, plan, NULL, search->weight_gradient_plan};
}

static Status time_weight_gradient(Search *search) {
    if (search->task->weight_gradient == NULL || !search->cuda->tuner.measures) {
        return STATUS_OK;
    }
    Task alone;
    Trial whole = make_trial(search, NULL);
    Trial trial = trial_of_weight_gradient(&whole, &alone);
    TRY(trial_run(&trial));
    return trial_time_in_graph(&trial, &search->weight_gradient_us);
}

/* The fast engines for the other layout, or for exact FP32, work on transposed copies. */
static size_t limit_workspace(const Operation *operation) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    bool may_transpose = input->layout == LAYOUT_CHANNELS_FIRST || input->type == NUMBER_FP32;
    return WORKSPACE_LIMIT + (may_transpose ? 2 * (size_t)operation_bytes(operation) : 0);
}

Status search_begin(CudaDevice *cuda, const Task *task, const Plan *unfused,
                    const Plan *weight_gradient_plan, Search *search) {
    *search = (Search){.cuda = cuda,
                       .task = task,
                       .unfused = unfused,
                       .weight_gradient_plan = weight_gradient_plan,
                       .stream_context = &cuda->streams[task->stream],
                       .workspace_limit = limit_workspace(task->operation),
                       .best_cost_us = INFINITY,
                       .last_reason = "none was offered"};
    if (!cuda->settings.deterministic) { /* free memory differs from run to run */
        size_t free_bytes = 0;
        size_t total_bytes = 0;
        TRY(CUDA_CALL(cudaMemGetInfo, &free_bytes, &total_bytes));
        size_t share =
            (free_bytes + cuda->tuner.scratch.bytes) / 4; /* three streams, and a margin */
        search->workspace_limit = MINIMUM(search->workspace_limit, share);
    }
    TRY(cuda_drain_streams(cuda));
    TRY(trial_fill_operands(cuda, task));
    TRY(time_slot(search, task->prologue, &search->prologue_us));
    TRY(time_slot(search, task->epilogue, &search->epilogue_us));
    return time_weight_gradient(search);
}

bool search_wants(const Search *search, int variant) {
    const Tuner *tuner = &search->cuda->tuner;
    if (search->broken || (search->found && !tuner->measures)) {
        return false;
    }
    return !search->preferred || tuner->preferred_variant < 0 ||
           tuner->preferred_variant == variant;
}

void search_drop(Search *search, const char *what) {
    if (search->broken) {
        return;
    }
    TEXT_SET(search->last_reason, "%s: %s", what, status_message());
    if (search->cuda->tuner.logs) {
        log_line("    dropped %.400s", search->last_reason);
    }
}

static Status measure(const Search *search, const Plan *plan, double *task_us) {
    if (plan->workspace_bytes > search->workspace_limit) {
        return FAILURE("it needs %s of workspace",
                       text_bytes((double)plan->workspace_bytes).characters);
    }
    Trial trial = make_trial(search, plan);
    double declined_us = (plan->info.took_prologue ? 0 : search->prologue_us) +
                         (plan->info.took_epilogue ? 0 : search->epilogue_us) +
                         (plan->info.took_weight_gradient ? 0 : search->weight_gradient_us);
    double time_us = 0;
    TRY(trial_check(&trial));
    if (search->found) {
        TRY(trial_time_once(&trial, &time_us));
    }
    if (time_us + declined_us < SLOW_FACTOR * search->best_cost_us + LAUNCH_ALLOWANCE_US) {
        TRY(trial_time_in_graph(&trial, &time_us));
    }
    *task_us = time_us + declined_us;
    return STATUS_OK;
}

static Status check_numbers(const Search *search, const Plan *plan) {
    Tuner *tuner = &search->cuda->tuner;
    Trial trial = make_trial(search, plan);
    Accuracy accuracy = {0};
    TRY(accuracy_measure(&trial, search->unfused, &accuracy));
    if (tuner->logs) {
        log_line("    checked %s: distance %.2g, %.0f%% of the tolerance", plan->info.engine,
                 accuracy.distance, 100 * accuracy.distance / accuracy.tolerance);
    }
    if (accuracy.distance <= accuracy.tolerance) {
        return STATUS_OK;
    }
    Text problem = {0};
    problem_describe(search->task, &problem);
    log_note("%s gives wrong numbers (relative error %.2g, tolerance %.2g) and is not used for %s",
             plan->info.engine, accuracy.distance, accuracy.tolerance, text_string(&problem));
    text_free(&problem);
    tuner->wrong_candidates++;
    return FAILURE("its numbers are wrong");
}

static bool consider(Search *search, Plan *plan, bool owned) {
    double task_us = 0;
    bool works = measure(search, plan, &task_us) == STATUS_OK;
    if (!works && search->preferred && plan->provider->family != NULL) {
        log_note("%s fails: %s", plan->info.engine, status_message());
        search->cuda->tuner.wrong_candidates++;
    }
    if (works && plan->provider->family != NULL && search->cuda->tuner.logs) {
        log_line("    %s: %.1f us", plan->info.engine, task_us);
    }
    double size = fmin(1.0, (double)plan->workspace_bytes / LARGE_WORKSPACE_BYTES);
    double cost_us = task_us * (1.0 + LARGE_WORKSPACE_PENALTY * size);
    if (works && owned && cost_us < search->best_cost_us) {
        works = check_numbers(search, plan) == STATUS_OK;
    }
    if (!works) {
        search_drop(search, plan->info.engine);
        search->broken =
            cudaStreamSynchronize(search->stream_context->launch.stream) != cudaSuccess;
    } else if (task_us < search->provider_best_us) {
        search->provider_best_us = task_us;
        TEXT_SET(search->provider_best_engine, "%s", plan->info.engine);
    }
    if (works && cost_us < search->best_cost_us) {
        if (search->owns_best) {
            plan_destroy_state(&search->best);
        }
        search->best = *plan;
        search->owns_best = owned;
        search->best_cost_us = cost_us;
        search->found = true;
    } else if (owned) {
        plan_destroy_state(plan);
    }
    return works;
}

bool search_offer(Search *search, Plan *plan) {
    const Tuner *tuner = &search->cuda->tuner;
    plan->provider = search->provider;
    if (tuner->excludes && regexec(&tuner->excluded, plan->info.engine, 0, NULL, 0) == 0) {
        status_set_message("AMPTRAIN_EXCLUDE names it");
        search_drop(search, plan->info.engine);
        plan_destroy_state(plan);
        return false;
    }
    plan->info.forced = search->preferred;
    TEXT_SET(plan->choice.provider, "%s", search->provider->name);
    return consider(search, plan, true);
}

static void log_best(const Search *search, const char *name) {
    if (!search->cuda->tuner.logs) {
        return;
    }
    if (isinf(search->provider_best_us)) {
        log_line("  %s: no plan", name);
    } else {
        log_line("  %s: %.1f us (%s)", name, search->provider_best_us,
                 search->provider_best_engine);
    }
}

void search_enter_unfused(Search *search) {
    Plan borrowed = *search->unfused;
    size_t limit = search->workspace_limit;
    search->workspace_limit = SIZE_MAX;
    search->provider_best_us = INFINITY;
    (void)consider(search, &borrowed, false);
    search->workspace_limit = limit;
    log_best(search, "unfused");
}

void search_ask(Search *search, const Provider *provider, bool preferred) {
    search->provider = provider;
    search->preferred = preferred;
    search->provider_best_us = INFINITY;
    provider->offer(search);
    log_best(search, provider->name);
}
