/* The small form of every shipped reproduction runs at two ranks, and its slow case really does the
 * slow thing. Work is counted, not timed, except against a delay of known length. */
#include <glob.h>
#include <string.h>

#include "core/memory.h"
#include "tests/experiments/launch.h"

typedef struct Repro {
    const char *name;
    const char *variants[3]; /* the baseline, the slow case and the cure */
    void (*check)(const Summary *baseline, const Summary *slow, const Summary *cure);
} Repro;

static void check_casts(const Summary *baseline, const Summary *slow, const Summary *cure) {
    assert_int_equal(baseline->facts.precision, PRECISION_FP32);
    assert_int_equal(slow->facts.precision, PRECISION_FP16);
    assert_true(slow->facts.launches_per_step > baseline->facts.launches_per_step);
    assert_true(cure->facts.launches_per_step < slow->facts.launches_per_step);
    assert_non_null(slow->facts.injected);
    assert_null(cure->facts.injected);
}

static void check_fusion(const Summary *baseline, const Summary *slow, const Summary *cure) {
    assert_int_equal(baseline->facts.precision, PRECISION_FP32);
    assert_true(cure->facts.launches_per_step < slow->facts.launches_per_step);
}

static void check_stamps(const Summary *baseline, const Summary *slow, const Summary *cure) {
    assert_int_equal(baseline->facts.stamp_count, 0);
    assert_true(slow->facts.stamp_count > 30); /* three passes of ten small layers, and more */
    assert_int_equal(cure->facts.stamp_count, slow->facts.stamp_count);
    assert_string_equal(summary_find_setting(slow, "timing.sync"), "true");
    assert_string_equal(summary_find_setting(cure, "timing.sync"), "false");
}

static void check_first_layer(const Summary *baseline, const Summary *slow, const Summary *cure) {
    assert_int_equal(baseline->facts.layers[1].input_channels, 3);
    assert_int_equal(slow->facts.layers[1].precision, PRECISION_FP16);
    assert_int_equal(cure->facts.layers[1].precision, PRECISION_FP16);
    assert_string_equal(summary_find_setting(cure, "exec.layout"), "channels_first");
    assert_null(cure->facts.injected);
}

static void check_straggler(const Summary *baseline, const Summary *slow, const Summary *cure) {
    const Finding *finding = summary_find_cause(slow, CAUSE_STRAGGLER);
    assert_non_null(finding);
    assert_int_equal(finding->rank, 1);
    assert_int_equal(finding->phase, PHASE_BACKWARD);
    assert_true(slow->ranks[0].phase_ms[PHASE_WAIT].median >
                slow->ranks[0].phase_ms[PHASE_BACKWARD].median);
    assert_null(baseline->facts.injected);
    assert_null(cure->facts.injected);
}

static void check_syncbn(const Summary *baseline, const Summary *slow, const Summary *cure) {
    assert_int_equal(baseline->syncbn_count, 0);
    assert_int_equal(slow->syncbn_count, 4);
    assert_true(slow->overall.phase_ms[PHASE_SYNCBN].mean > 0);
    assert_int_equal(cure->syncbn_count, 4);
    assert_true(cure->facts.launches_per_step < slow->facts.launches_per_step);
}

static void check_wire(const Summary *baseline, const Summary *slow, const Summary *cure) {
    assert_near(baseline->overall.allreduce_total_ms.mean, 0, 0);
    assert_true(slow->overall.allreduce_total_ms.mean > 0);
    assert_int_equal(slow->allreduce_bytes, 2 * cure->allreduce_bytes);
}

static void check_input(const Summary *baseline, const Summary *slow, const Summary *cure) {
    assert_false(baseline->facts.streams_data);
    assert_non_null(summary_find_cause(slow, CAUSE_INPUT));
    assert_true(slow->overall.phase_ms[PHASE_DATA].mean >= 50);
    assert_true(cure->facts.streams_data);
}

static Repro repros[] = {
    {"amp-slower-on-small-resnet", {"fp32", "amp", "cure"}, check_casts},
    {"amp-slower-on-large-weights", {"fp32", "amp", "cure"}, check_casts},
    {"amp-slower-at-batch-one", {"fp32", "amp", "cure"}, check_casts},
    {"amp-gains-less-than-documented", {"fp32", "amp", "amp-fused"}, check_fusion},
    {"profiler-slows-the-run", {"plain", "profiled", "cure"}, check_stamps},
    {"fp16-backward-slower-in-3d", {"fp32", "amp", "cure"}, check_casts},
    {"amp-slower-on-grouped-convolutions", {"fp32", "amp", "cure"}, check_first_layer},
    {"every-rank-looks-slow", {"healthy", "straggler", "cure"}, check_straggler},
    {"sync-batch-norm-slows-forward", {"local", "synchronized", "cure"}, check_syncbn},
    {"two-nodes-slower-than-expected", {"expected", "slow-link", "cure"}, check_wire},
    {"more-gpus-no-faster", {"no-input-cost", "starved", "cure"}, check_input}};

static void the_slow_case_does_the_slow_thing(void **state) {
    const Repro *repro = *state;
    char path[PATH_SIZE];
    assert_ok(files_format_path(path, SOURCE_FOLDER "/configs/repro/%s.yml", repro->name));
    assert_ok(LAUNCH(command_sweep, repro->name, path, "--small"));
    if (launch_is_first_rank()) {
        assert_null(strstr(launch_read(repro->name, "sweep.csv"), ",,,,,,,,,,,,")); /* no figures */
        repro->check(launch_load(repro->name, repro->variants[0]),
                     launch_load(repro->name, repro->variants[1]),
                     launch_load(repro->name, repro->variants[2]));
    }
}

static void every_shipped_reproduction_is_listed(void **state) {
    (void)state;
    glob_t files;
    assert_int_equal(glob(SOURCE_FOLDER "/configs/repro/*.yml", 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, COUNT_OF(repros));
    globfree(&files);
}

int main(void) {
    struct CMUnitTest tests[1 + COUNT_OF(repros)] = {
        cmocka_unit_test(every_shipped_reproduction_is_listed)};
    for (int i = 0; i < COUNT_OF(repros); i++) {
        tests[1 + i] = (struct CMUnitTest){.name = repros[i].name,
                                           .test_func = the_slow_case_does_the_slow_thing,
                                           .initial_state = &repros[i]};
    }
    return cmocka_run_group_tests(tests, launch_open, launch_close);
}
