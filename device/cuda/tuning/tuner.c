/* A task's plan comes from an equal task, from the cache, or from a search among the providers.
 * A task with a prologue or an epilogue is either fused by some provider, or runs the plan of its
 * bare operation, which is therefore searched only once however its neighbours differ. */
#include "device/cuda/tuning/tuner.h"

#include <limits.h>
#include <string.h>

#include "core/clock.h"
#include "core/log.h"
#include "core/memory.h"
#include "device/cuda/tuning/search.h"
#include "device/cuda/tuning/trial.h"

/* In the order in which they are asked. */
static const Provider *const PROVIDERS[] = {
    &PROVIDER_CUBLASLT,    &PROVIDER_CUDNN,     &PROVIDER_CUDNN_BIAS, &PROVIDER_CUBLASLT_1X1,
    &PROVIDER_FOLDED_STEM, &PROVIDER_CONV3X3,   &PROVIDER_STEM7X7,    &PROVIDER_CONV1X1,
    &PROVIDER_THIN1X1,     &PROVIDER_DEPTHWISE, &PROVIDER_HEAD,       &PROVIDER_CONV3D,
    &PROVIDER_LINE,        &PROVIDER_HALO,
};

/* Raise it when a provider's variants or values change their meaning, or when a choice must pass a
 * new check. */
enum { CHOICES_VERSION = 7 };

static const Choice UNFUSED = {.provider = "unfused"};

struct Solution {
    Solution *next;
    Text key;
    Plan *plan; /* NULL: the bare operation's */
};

static const Provider *find_provider(const char *name, size_t length) {
    for (int i = 0; i < COUNT_OF(PROVIDERS); i++) {
        if (strlen(PROVIDERS[i]->name) == length && memcmp(PROVIDERS[i]->name, name, length) == 0) {
            return PROVIDERS[i];
        }
    }
    return NULL;
}

static Status read_preference(Tuner *tuner, const char *names) {
    const char *value = getenv("AMPTRAIN_PROVIDER");
    tuner->preferred_variant = -1;
    if (value == NULL || value[0] == '\0') {
        return STATUS_OK;
    }
    size_t length = strcspn(value, ":");
    tuner->preferred = find_provider(value, length);
    bool valid = tuner->preferred != NULL;
    if (value[length] == ':') {
        char *end = NULL;
        long variant = strtol(value + length + 1, &end, 10);
        valid = valid && end != value + length + 1 && *end == '\0' && variant >= 0 &&
                variant <= INT_MAX;
        tuner->preferred_variant = (int)variant;
    }
    return valid ? STATUS_OK
                 : BAD_INPUT("AMPTRAIN_PROVIDER is '%s'; expected NAME or NAME:VARIANT, with a "
                             "name out of%s",
                             value, names);
}

static Status read_exclusion(Tuner *tuner) {
    const char *value = getenv("AMPTRAIN_EXCLUDE");
    if (value == NULL || value[0] == '\0') {
        return STATUS_OK;
    }
    tuner->excludes = regcomp(&tuner->excluded, value, REG_EXTENDED | REG_NOSUB) == 0;
    return tuner->excludes
               ? STATUS_OK
               : BAD_INPUT("AMPTRAIN_EXCLUDE is '%s', which is no regular expression", value);
}

static bool uses_cache(const Tuner *tuner) {
    return tuner->measures && tuner->preferred == NULL && !tuner->excludes;
}

Status tuner_open(CudaDevice *cuda, const char *cache_folder) {
    Tuner *tuner = &cuda->tuner;
    const DeviceSettings *settings = &cuda->settings;
    const char *logs = getenv("AMPTRAIN_TUNING_LOG");
    tuner->logs = logs != NULL && strcmp(logs, "1") == 0;
    tuner->measures = settings->autotune && !settings->deterministic;
    char names[192] = "";
    for (int i = 0; i < COUNT_OF(PROVIDERS); i++) {
        size_t used = strlen(names);
        text_format(names + used, sizeof names - used, " %s", PROVIDERS[i]->name);
    }
    TRY(read_preference(tuner, names));
    TRY(read_exclusion(tuner));
    TEXT_SET(tuner->environment,
             "v%d%s; %s, %d SMs, cuDNN %zu, cuBLASLt %zu, tensor_cores %d, own %d; ",
             CHOICES_VERSION, names, cuda->base.info.name,
             cuda->streams[STREAM_COMPUTE].launch.multiprocessors, cudnnGetVersion(),
             cublasLtGetVersion(), settings->tensor_cores, settings->own_convolutions);
    for (int i = 0; i < COUNT_OF(tuner->marks); i++) {
        TRY(CUDA_CALL(cudaEventCreate, &tuner->marks[i]));
    }
    if (cache_folder == NULL || !uses_cache(tuner)) {
        return STATUS_OK;
    }
    TRY(files_format_path(tuner->cache_folder, "%s", cache_folder));
    return tuning_cache_load(&tuner->cache, cache_folder);
}

static void forget_solutions(Tuner *tuner) {
    while (tuner->solutions != NULL) {
        Solution *solution = tuner->solutions;
        tuner->solutions = solution->next;
        text_free(&solution->key);
        free(solution);
    }
}

void tuner_close(CudaDevice *cuda) {
    Tuner *tuner = &cuda->tuner;
    forget_solutions(tuner);
    while (tuner->plans != NULL) {
        Plan *plan = tuner->plans;
        tuner->plans = plan->next;
        plan_destroy_state(plan);
        free(plan);
    }
    for (int i = 0; i < COUNT_OF(tuner->marks) && tuner->marks[i] != NULL; i++) {
        (void)cudaEventDestroy(tuner->marks[i]);
    }
    tuning_cache_free(&tuner->cache);
    if (tuner->excludes) {
        regfree(&tuner->excluded);
    }
}

static bool has_slots(const Task *task) {
    return task->prologue != NULL || task->epilogue != NULL;
}

static bool competes(const CudaDevice *cuda, const Provider *provider, const Task *task) {
    const Tuner *tuner = &cuda->tuner;
    bool admitted = !provider->own || (cuda->settings.own_convolutions &&
                                       (tuner->measures || provider == tuner->preferred));
    return admitted && provider->applies(provider, cuda, task);
}

/* Fusing must not displace a preferred provider that only runs the bare operation. */
static bool may_fuse(const CudaDevice *cuda, const Task *task, const Task *bare) {
    const Provider *preferred = cuda->tuner.preferred;
    if (preferred != NULL && competes(cuda, preferred, bare)) {
        return competes(cuda, preferred, task);
    }
    for (int i = 0; i < COUNT_OF(PROVIDERS); i++) {
        if (competes(cuda, PROVIDERS[i], task)) {
            return true;
        }
    }
    return false;
}

/* Moves a plan that has run on the task's stream into the tuner's list. */
static Status keep_plan(Tuner *tuner, const Task *task, Plan *built, Plan **kept) {
    Status status = ALLOCATE(*kept, 1);
    if (status != STATUS_OK) {
        plan_destroy_state(built);
        return status;
    }
    built->tried_streams = 1U << task->stream;
    built->next = tuner->plans;
    **kept = *built;
    tuner->plans = *kept;
    return STATUS_OK;
}

static Status restore(CudaDevice *cuda, const Task *task, const Choice *choice, Plan **plan) {
    if (has_slots(task) && choice_equals(choice, &UNFUSED)) {
        return STATUS_OK;
    }
    const Provider *provider = find_provider(choice->provider, strlen(choice->provider));
    if (provider == NULL || !competes(cuda, provider, task)) {
        return FAILURE("%s does not apply", choice->provider);
    }
    TRY(cuda_drain_streams(cuda));
    Plan built = {.choice = *choice, .provider = provider};
    Status status = provider->rebuild(cuda, task, &built);
    if (status == STATUS_OK) {
        status = trial_run(&(Trial){.cuda = cuda, .task = task, .plan = &built});
    }
    if (status != STATUS_OK) {
        plan_destroy_state(&built);
        return status;
    }
    return keep_plan(&cuda->tuner, task, &built, plan);
}

static void ask_providers(Search *search) {
    const CudaDevice *cuda = search->cuda;
    const Provider *preferred = cuda->tuner.preferred;
    if (preferred != NULL && competes(cuda, preferred, search->task)) {
        search_ask(search, preferred, true);
        if (search->found || search->broken) {
            return;
        }
    }
    if (search->unfused != NULL && cuda->tuner.measures) {
        search_enter_unfused(search);
    }
    for (int i = 0; i < COUNT_OF(PROVIDERS) && !search->broken; i++) {
        if (competes(cuda, PROVIDERS[i], search->task)) {
            search_ask(search, PROVIDERS[i], false);
        }
    }
}

/* Leaves `*plan` NULL if `unfused` wins. */
static Status find_best(CudaDevice *cuda, const Task *task, const Plan *unfused, Plan **plan) {
    Search search;
    const Plan *weight_gradient_plan = NULL;
    if (task->weight_gradient != NULL) {
        Task alone = {.operation = task->weight_gradient, .stream = task->stream};
        TRY(tuner_choose(cuda, &alone, &weight_gradient_plan));
    }
    TRY(search_begin(cuda, task, unfused, weight_gradient_plan, &search));
    ask_providers(&search);
    if (!search.found && !search.broken && unfused == NULL) {
        search.workspace_limit = SIZE_MAX; /* whatever can still be allocated */
        ask_providers(&search);
    }
    if (search.owns_best) {
        TRY(keep_plan(&cuda->tuner, task, &search.best, plan));
    }
    if (search.broken) {
        return FAILURE("the GPU faulted in %s; AMPTRAIN_EXCLUDE=NAME does without an engine",
                       search.last_reason);
    }
    if (!search.found && unfused == NULL) {
        return FAILURE("no kernel can run it%s%s; the last candidate was %s",
                       cuda->settings.tensor_cores ? "" : " without tensor cores",
                       cuda->settings.deterministic ? " deterministically" : "",
                       search.last_reason);
    }
    return STATUS_OK;
}

static Status solve(CudaDevice *cuda, const Task *task, const Plan *unfused, Solution *solution) {
    Tuner *tuner = &cuda->tuner;
    const char *key = text_string(&solution->key);
    int64_t start_ns = clock_now_ns();
    if (tuner->logs) {
        log_line("tuning %s", key + strlen(tuner->environment));
    }
    const Choice *cached = uses_cache(tuner) ? tuning_cache_find(&tuner->cache, key) : NULL;
    bool restored = cached != NULL && restore(cuda, task, cached, &solution->plan) == STATUS_OK;
    if (!restored) {
        if (cached != NULL && tuner->logs) {
            log_line("    dropped the cached choice: %s", status_message());
        }
        TRY(find_best(cuda, task, unfused, &solution->plan));
        TRY(tuning_cache_put(&tuner->cache, key,
                             solution->plan != NULL ? &solution->plan->choice : &UNFUSED));
    }
    const Plan *plan = solution->plan != NULL ? solution->plan : unfused;
    tuner->problem_count++;
    tuner->spent_ms += clock_ms_since(start_ns);
    if (tuner->logs && plan != NULL) {
        log_line("  %s %s:%d (%s, %s of workspace) in %.0f ms", restored ? "restored" : "chose",
                 plan->choice.provider, plan->choice.variant, plan->info.engine,
                 text_bytes((double)plan->workspace_bytes).characters, clock_ms_since(start_ns));
    }
    return STATUS_OK;
}

/* Leaves `*plan` as it is, the bare operation's, if fusing does not pay. */
static Status look_up_or_solve(CudaDevice *cuda, const Task *task, Plan **plan) {
    Tuner *tuner = &cuda->tuner;
    Solution fresh = {0};
    text_append(&fresh.key, "%s", tuner->environment);
    problem_describe(task, &fresh.key);
    Status status = text_check(&fresh.key);
    Solution *solution = tuner->solutions;
    while (solution != NULL && strcmp(text_string(&solution->key), text_string(&fresh.key)) != 0) {
        solution = solution->next;
    }
    if (status == STATUS_OK && solution == NULL) {
        status = status_add_context(solve(cuda, task, *plan, &fresh), "%s",
                                    text_string(&fresh.key) + strlen(tuner->environment));
        if (status == STATUS_OK) {
            status = ALLOCATE(solution, 1);
        }
        if (status == STATUS_OK) {
            *solution = fresh;
            solution->next = tuner->solutions;
            tuner->solutions = solution;
            fresh.key = (Text){0};
        }
    }
    text_free(&fresh.key);
    if (status == STATUS_OK && solution->plan != NULL) {
        *plan = solution->plan;
    }
    return status;
}

Status tuner_choose(CudaDevice *cuda, const Task *task, const Plan **plan) {
    Task bare = {.operation = task->operation, .stream = task->stream};
    Plan *chosen = NULL;
    TRY(look_up_or_solve(cuda, &bare, &chosen));
    if (has_slots(task) && may_fuse(cuda, task, &bare)) {
        TRY(look_up_or_solve(cuda, task, &chosen));
    }
    if (chosen == NULL) {
        return FAILURE("%s has no plan", operation_name(task->operation->kind));
    }
    if ((chosen->tried_streams & (1U << task->stream)) == 0) {
        TRY(cuda_drain_streams(cuda));
        TRY(status_add_context(trial_run(&(Trial){.cuda = cuda, .task = task, .plan = chosen}),
                               "%s by %s", operation_name(task->operation->kind),
                               chosen->info.engine));
        chosen->tried_streams |= 1U << task->stream;
    }
    *plan = chosen;
    return STATUS_OK;
}

void tuner_finish(CudaDevice *cuda) {
    Tuner *tuner = &cuda->tuner;
    if (tuner->problem_count > 0 || tuner->scratch.memory != NULL) {
        cuda_free_buffer(cuda, &tuner->scratch);
        cuda->peak_bytes = cuda->held_bytes;
    }
    if (tuner->logs && tuner->problem_count > 0) {
        log_line("tuning took %.0f ms for %d problems", tuner->spent_ms, tuner->problem_count);
    }
    tuner->problem_count = 0;
    tuner->spent_ms = 0;
    if (tuner->cache_folder[0] != '\0' &&
        tuning_cache_save(&tuner->cache, tuner->cache_folder) != STATUS_OK) {
        log_note("the tuning results are not kept: %s", status_message());
        tuner->cache_folder[0] = '\0';
    }
}

Status tuner_export(Device *device, Text *choices) {
    const Tuner *tuner = &((CudaDevice *)device)->tuner;
    return uses_cache(tuner) ? tuning_cache_format(&tuner->cache, tuner->environment, choices)
                             : STATUS_OK;
}

/* Kernels prepared so far keep their plans; later ones follow the new choices. */
Status tuner_import(Device *device, const char *choices) {
    Tuner *tuner = &((CudaDevice *)device)->tuner;
    if (!uses_cache(tuner)) {
        return STATUS_OK;
    }
    forget_solutions(tuner);
    return tuning_cache_parse(&tuner->cache, choices, strlen(choices));
}
