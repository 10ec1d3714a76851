/* Stopping and resuming, here or elsewhere, must end where an unbroken run ends. */
#include <string.h>

#include "tests/run/checks.h"

/* The stop comes in the middle of the second epoch, after a skipped step, and halfway to a doubling
 * of the scale. Two more epochs begin after it. */
#define EVERYTHING                                                                                 \
    FP16 "train.deterministic=true train.steps=8 optimizer.name=adamw optimizer.schedule=cosine "  \
         "optimizer.warmup_steps=2 amp.growth_interval=2 inject.overflow_step=2 "

static void expect_exact_resume(Trial trial) {
    const Outcome *unbroken = trial_train(trial);
    Trial first = trial;
    first.stop_after = 3;
    TEXT_SET(first.save, "stopped");
    const Outcome *stopped = trial_train(first);
    assert_true(stopped->last.state.cursor.position > 0);
    TEXT_SET(trial.resume, "stopped");
    const Outcome *resumed = trial_train(trial);
    assert_int_equal(resumed->earlier.state.step, 3);
    expect_identical(&resumed->last, &unbroken->last, trial.settings);
    assert_int_equal(resumed->last.state.updates, 7);
    assert_int_equal(resumed->last.state.cursor.epoch, 4);
    assert_near(resumed->last.state.loss_scale, 4096, 0);
}

static void a_resumed_run_equals_an_unbroken_one_bit_for_bit(void) {
    expect_exact_resume((Trial){.settings = EVERYTHING});
}

static void a_resumed_eager_streamed_run_equals_an_unbroken_one(void) {
    expect_exact_resume((Trial){.settings = EVERYTHING "data.resident=false exec.graph=false"});
}

static void a_resumed_run_of_three_ranks_equals_an_unbroken_one(void) {
    expect_exact_resume((Trial){.ranks = 3, .settings = EVERYTHING});
}

static void a_run_resumes_at_another_rank_count(void) {
    TRAIN(.ranks = 2, .stop_after = 1, .save = "two ranks");
    expect_trial_close((Trial){.ranks = 3, .resume = "two ranks"}, TRAIN(0), FP32_TOLERANCE);
}

static void a_run_resumes_in_another_layout(void) {
    TRAIN(.stop_after = 1, .save = "channels last");
    expect_trial_close((Trial){.settings = "exec.layout=channels_first", .resume = "channels last"},
                       TRAIN(0), FP32_TOLERANCE);
}

static void a_run_resumes_on_the_other_back_end(void) {
    if (trials_device() != DEVICE_CUDA || strstr(device_list_back_ends(), "cpu") == NULL) {
        skip();
    }
    TRAIN(.stop_after = 1, .save = "gpu");
    TRAIN(.settings = "exec.device=cpu", .resume = "gpu", .stop_after = 3, .save = "cpu");
    expect_trial_close((Trial){.resume = "cpu"}, TRAIN(0), FP32_TOLERANCE);
    expect_trial_close((Trial){.network = NETWORK_RESNET20, .settings = "exec.device=cpu"},
                       TRAIN(.network = NETWORK_RESNET20), KINKED_TOLERANCE);
}

const Test resume_tests[] = {TEST(a_resumed_run_equals_an_unbroken_one_bit_for_bit, ONE_RANK),
                             TEST(a_resumed_eager_streamed_run_equals_an_unbroken_one, ONE_RANK),
                             TEST(a_resumed_run_of_three_ranks_equals_an_unbroken_one, RANKS),
                             TEST(a_run_resumes_at_another_rank_count, RANKS),
                             TEST(a_run_resumes_in_another_layout, ONE_RANK),
                             TEST(a_run_resumes_on_the_other_back_end, ONE_RANK),
                             {0}};
