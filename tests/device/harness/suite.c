/* Turns rows into named cases, picks those asked for, and reports each failure in one line. */
#include "tests/device/harness/suite.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"

enum { VARIANT_COUNT = 2 * PRECISION_COUNT, CASE_LIMIT_S = 90 };

Label suite_describe_shape(const Shape *shape) {
    Label label;
    TEXT_SET(label.characters, "%" PRId64 "x%s", shape->batch,
             shape_describe(shape, shape->size[AXIS_DEPTH] > 1 ? 3 : 2).characters);
    return label;
}

static void name_row(const Row *row, const char *detail, Text *name) {
    static const char *const words[] = {
        "accumulate", "relu",         "bias",        "second_input", "second_output", "mask",
        "in_place",   "no_output",    "mixed_types", "non_finite",   "extremes",      "evaluation",
        "prologue",   "epilogue",     "norm",        "skip",         "no_weight",     "by_sample",
        "by_channel", "with_weights", "coefficients"};
    text_append(name, "%s %s", operation_name(row->kind), detail);
    if (row->with >= WITH_ACTIVATION) {
        text_append(name, " +%s", ACTIVATIONS[row->with / WITH_ACTIVATION].name);
    }
    for (int i = 0; i < COUNT_OF(words); i++) {
        if (row->with >> i & 1) {
            text_append(name, " +%s", words[i]);
        }
    }
}

/* Inputs follow from the name, so a case is the same whichever others run. */
static uint64_t hash_name(const char *name) {
    uint64_t key = 0;
    for (; *name != '\0'; name++) {
        key = random_bits(key, (unsigned char)*name);
    }
    return key;
}

static bool is_selected(const SuiteOptions *options, const char *name) {
    for (int i = 0; i < options->filter_count; i++) {
        if (strstr(name, options->filters[i]) == NULL) {
            return false;
        }
    }
    for (int i = 0; i < options->exclusion_count; i++) {
        if (strstr(name, options->exclusions[i]) != NULL) {
            return false;
        }
    }
    return true;
}

static bool covers_setup(const Suite *suite, const Row *row, Setup setup, int variant) {
    bool product = operation_is_convolution(row->kind) || operation_is_linear(row->kind);
    bool settings = (row->cover & COVER_SETTINGS) != 0;
    switch (setup) {
    case SETUP_DETERMINISTIC:
        return settings;
    case SETUP_NO_TENSOR_CORES:
        return settings && product;
    case SETUP_LIBRARY_ONLY:
        return settings && product && variant == PRECISION_FP16;
    case SETUP_AUTOTUNE:
        return (row->cover & COVER_TUNED) && !suite->options->autotune && !suite->options->quick &&
               (variant == PRECISION_FP32 || variant == PRECISION_FP16);
    default:
        return true;
    }
}

static Status open_runner(Suite *suite, Setup setup) {
    if (suite->runners[setup].device != NULL) {
        return STATUS_OK;
    }
    /* Two threads, so that the CPU back end splits its work on any machine. */
    DeviceSettings settings = {.kind = suite->options->kind,
                               .threads = 2,
                               .autotune = setup == SETUP_AUTOTUNE || suite->options->autotune,
                               .own_convolutions = setup != SETUP_LIBRARY_ONLY,
                               .tensor_cores = setup != SETUP_NO_TENSOR_CORES,
                               .deterministic = setup == SETUP_DETERMINISTIC};
    return runner_open(&suite->runners[setup], &settings);
}

static void report(Suite *suite, const Outcome *outcome, double elapsed_ms) {
    const KernelInfo *info = &outcome->info;
    Progress *progress = suite->progress;
    bool failed = outcome->faults.length > 0 || outcome->faults.failed;
    progress->failed += failed;
    progress->passed += !failed;
    progress->fused += info->took_prologue || info->took_epilogue;
    const char *engine = suite->options->engine;
    progress->forced += engine != NULL ? strstr(info->engine, engine) != NULL : info->forced;
    if (failed || suite->options->verbose) {
        printf("%s %s [%s%s%s%s, %.0f ms]%s\n", failed ? "FAIL" : "ok", progress->name,
               info->engine, info->tensor_cores ? ", tensor cores" : "",
               info->took_prologue ? ", took prologue" : "",
               info->took_epilogue ? ", took epilogue" : "", elapsed_ms,
               text_string(&outcome->faults));
    }
}

static void run_case(Suite *suite, const Row *row, const char *row_name, Setup setup, int variant) {
    static const char *const setups[SETUP_COUNT] = {"default", "deterministic", "no_tensor_cores",
                                                    "library_only", "autotune"};
    Progress *progress = suite->progress;
    Precision precision = (Precision)(variant % PRECISION_COUNT);
    Layout layout = (Layout)(variant / PRECISION_COUNT);
    TEXT_SET(progress->name, "%s %s %s %s", row_name, precision_name(precision),
             layout == LAYOUT_CHANNELS_LAST ? "channels_last" : "channels_first", setups[setup]);
    if (!is_selected(suite->options, progress->name)) {
        return;
    }
    if (open_runner(suite, setup) != STATUS_OK) {
        printf("FAIL opening the device (%s): %s\n", setups[setup], status_message());
        progress->failed++;
        progress->finished = suite->stopped = true;
        return;
    }
    int64_t start_ns = clock_now_ns();
    Case test;
    Outcome outcome = {0};
    progress->in_case = true;
    alarm(CASE_LIMIT_S);
    case_begin(&test, precision, layout, hash_name(progress->name));
    row->build(&test, row->kind, row->specification, row->with);
    runner_run(&suite->runners[setup], &test, &outcome);
    suite->stopped = !runner_is_usable(&suite->runners[setup]);
    alarm(0);
    progress->in_case = false;
    report(suite, &outcome, clock_ms_since(start_ns));
    text_free(&outcome.faults);
    case_free(&test);
}

void suite_run_row(Suite *suite, Row row, const char *detail) {
    const SuiteOptions *options = suite->options;
    int number = suite->row_count++;
    if (suite->stopped || number < suite->first_row ||
        number % options->shard_count != options->shard ||
        (options->quick && (row.cover & COVER_SLOW))) {
        return;
    }
    suite->progress->row = number;
    Text name = {0};
    name_row(&row, detail, &name);
    if (row.cover & COVER_ONE_MORE) {
        row.cover |= 1U << hash_name(text_string(&name)) % VARIANT_COUNT;
    }
    for (int setup = 0; setup < SETUP_COUNT; setup++) {
        for (int variant = 0; variant < VARIANT_COUNT && !suite->stopped; variant++) {
            if ((row.cover >> variant & 1) && covers_setup(suite, &row, setup, variant)) {
                run_case(suite, &row, text_string(&name), setup, variant);
            }
        }
    }
    text_free(&name);
}

void suite_close(Suite *suite) {
    for (int setup = 0; setup < SETUP_COUNT; setup++) {
        runner_close(&suite->runners[setup]);
    }
}
