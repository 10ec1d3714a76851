/* Settings that change how a step is carried out must not change what it computes. */
#include "tests/run/checks.h"

#define PLAIN " exec.fuse=false exec.kernels=library exec.side_stream=false exec.graph=false "

static const char *const speed_settings[] = {
    "exec.graph=false",           "exec.fuse=false",
    "exec.layout=channels_first", "exec.tensor_cores=false",
    "exec.kernels=library",       "exec.side_stream=false",
    "amp.overflow_check=host",    "amp.overflow_check=per_tensor",
    "timing.detail=off",          "timing.detail=layer",
    "timing.sync=true",           "data.resident=false",
    "train.deterministic=true"};

static void expect_settings_harmless(const char *precision, double tolerance) {
    for (int i = 0; i < COUNT_OF(speed_settings); i++) {
        Trial trial = {0};
        TEXT_SET(trial.settings, "%s%s", precision, speed_settings[i]);
        expect_trial_close(trial, TRAIN(0), tolerance);
    }
}

static void no_speed_setting_changes_fp32_training(void) {
    expect_settings_harmless("", FP32_TOLERANCE);
}

static void no_speed_setting_changes_fp16_training(void) {
    expect_settings_harmless(FP16, FP16_TOLERANCE);
}

static void every_precision_and_level_follows_fp32(void) {
    static const struct {
        Trial trial;
        double tolerance;
    } rows[] = {
        {{.settings = "amp.precision=tf32"}, FP16_TOLERANCE},
        {{.settings = FP16 "amp.level=O1"}, FP16_TOLERANCE},
        {{.settings = FP16 "amp.level=O2"}, FP16_TOLERANCE},
        {{.settings = FP16 "amp.level=O3"}, 3 * FP16_TOLERANCE}, /* each update is rounded */
        {{.settings = FP16 "amp.layer_precision={branch:\tfp32}"}, FP16_TOLERANCE},
        {{.settings = "amp.precision=bf16 amp.level=O1"}, BF16_TOLERANCE},
        {{.settings = "amp.precision=bf16 amp.level=O2"}, BF16_TOLERANCE},
        {{.settings = "amp.precision=bf16 amp.level=O3"}, 3 * BF16_TOLERANCE}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        expect_trial_close(rows[i].trial, TRAIN(0), rows[i].tolerance);
    }
    expect_between(measure_weight_distance(TRAIN(.settings = FP16 "amp.level=O2"), TRAIN(0)), 1e-5,
                   1, "the rounding that shows FP16 is real");
}

static void accumulation_equals_the_larger_batch(void) {
    const Outcome *whole = TRAIN(.network = NETWORK_NO_NORM);
    expect_trial_close((Trial){.network = NETWORK_NO_NORM, .settings = "train.accumulate=3"}, whole,
                       FP32_TOLERANCE);
    expect_trial_close((Trial){.network = NETWORK_NO_NORM,
                               .settings = FP16 "train.accumulate=4 data.resident=false"},
                       whole, FP16_TOLERANCE);
}

/* More steps than the host may run ahead, so that every ring wraps round. */
static void streamed_data_equals_resident_data_bit_for_bit(void) {
#define LONG "train.deterministic=true train.steps=21 train.evaluate=true "
    const Outcome *resident = TRAIN(.settings = LONG "data.resident=true");
    const Outcome *streamed = TRAIN(.settings = LONG "data.resident=false data.workers=2");
    expect_identical(&streamed->last, &resident->last, "streamed");
    assert_int_equal(streamed->evaluation.counted, NETWORK_TEST_SAMPLES);
    assert_int_equal(streamed->evaluation.correct, resident->evaluation.correct);
}

static void a_fused_step_of_resnet20_equals_a_plain_one(void) {
    expect_trial_close((Trial){.network = NETWORK_RESNET20, .settings = PLAIN},
                       TRAIN(.network = NETWORK_RESNET20), KINKED_TOLERANCE);
}

/* FP16 flips ReLUs, so the yardstick is how far the plainest FP16 step is from FP32. */
static void expect_as_accurate_as_plain_fp16(Trial trial) {
    const Outcome *exact = TRAIN(.network = trial.network);
    double plain =
        measure_weight_distance(TRAIN(.network = trial.network, .settings = FP16 PLAIN), exact);
    expect_between(plain, 0, 0.25, "plain FP16 against FP32");
    expect_trial_close(trial, exact, fmax(2 * plain, KINKED_TOLERANCE));
}

static void fused_fp16_resnet20_is_as_accurate_as_plain_fp16(void) {
    expect_as_accurate_as_plain_fp16((Trial){.network = NETWORK_RESNET20, .settings = FP16});
}

static void tuned_kernels_are_as_accurate_as_plain_ones(void) {
    expect_as_accurate_as_plain_fp16(
        (Trial){.network = NETWORK_RECTIFIED, .settings = FP16 "exec.autotune=true"});
    expect_as_accurate_as_plain_fp16(
        (Trial){.network = NETWORK_RESNET20, .settings = FP16 "exec.autotune=true"});
}

/* On a GPU the collective then stands between one kernel's epilogue and the next one's prologue. */
static void tuned_kernels_stay_accurate_with_synchronized_batch_norm(void) {
    expect_as_accurate_as_plain_fp16(
        (Trial){.network = NETWORK_RESNET20, .ranks = 2, .settings = FP16 "exec.autotune=true"});
}

static void recomputed_activations_change_nothing(void) {
    expect_trial_close(
        (Trial){.network = NETWORK_BOTTLENECK, .settings = "exec.recompute_mib=1e-6"},
        TRAIN(.network = NETWORK_BOTTLENECK), FP32_TOLERANCE);
}

const Test setting_tests[] = {TEST(no_speed_setting_changes_fp32_training, ONE_RANK),
                              TEST(no_speed_setting_changes_fp16_training, ONE_RANK),
                              TEST(every_precision_and_level_follows_fp32, ONE_RANK),
                              TEST(accumulation_equals_the_larger_batch, ONE_RANK),
                              TEST(streamed_data_equals_resident_data_bit_for_bit, ONE_RANK),
                              TEST(a_fused_step_of_resnet20_equals_a_plain_one, ONE_RANK),
                              TEST(fused_fp16_resnet20_is_as_accurate_as_plain_fp16, ONE_RANK),
                              TEST(tuned_kernels_are_as_accurate_as_plain_ones, ONE_RANK),
                              TEST(tuned_kernels_stay_accurate_with_synchronized_batch_norm, RANKS),
                              TEST(recomputed_activations_change_nothing, ONE_RANK),
                              {0}};
