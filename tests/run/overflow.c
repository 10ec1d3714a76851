/* A step that overflows anywhere is skipped everywhere, and leaves no trace but a halved scale. */
#include "tests/run/checks.h"

#define OVERFLOW FP16 "inject.overflow_step=3 "

static void expect_third_step_skipped(Trial trial) {
    trial.pause_after = 2;
    trial.stop_after = 3;
    const Outcome *outcome = trial_train(trial);
    expect_identical(&outcome->last, &outcome->earlier, trial.settings);
    assert_int_equal(outcome->earlier.state.updates, 2);
    assert_int_equal(outcome->last.state.updates, 2);
    assert_int_equal(outcome->last.state.step, 3);
    assert_near(outcome->earlier.state.loss_scale, 1024, 0);
    assert_near(outcome->last.state.loss_scale, 512, 0);
    assert_true(outcome->same_weights);
    assert_true(outcome->same_progress);
    assert_true(outcome->same_statistics || outcome->summary->facts.sync_bn_ranks < trial.ranks);
    assert_int_equal(outcome->summary->skipped_steps, 1);
}

static void an_overflow_skips_the_step_wherever_it_is_checked(void) {
    static const Trial trials[] = {
        {.settings = OVERFLOW},
        {.settings = OVERFLOW "amp.overflow_check=host"},
        {.settings = OVERFLOW "amp.overflow_check=per_tensor"},
        {.settings = OVERFLOW "optimizer.name=adamw train.accumulate=2"},
        {.network = NETWORK_RECTIFIED,
         .settings = OVERFLOW "train.steps=3"} /* a ReLU must not hide it */};
    for (int i = 0; i < COUNT_OF(trials); i++) {
        expect_third_step_skipped(trials[i]);
    }
}

static void an_overflow_on_one_rank_makes_every_rank_skip(void) {
    expect_third_step_skipped(
        (Trial){.ranks = MINIMUM(trials_most_ranks(), 4), .settings = OVERFLOW "inject.rank=1"});
}

/* Rank 0's own activations and statistics are finite here; only the summed gradient tells it. */
static void an_overflow_reaches_ranks_outside_its_batch_norm_group(void) {
    expect_third_step_skipped(
        (Trial){.ranks = 3, .settings = OVERFLOW "inject.rank=2 model.sync_bn=false"});
    expect_third_step_skipped(
        (Trial){.ranks = 2,
                .settings = OVERFLOW "inject.rank=1 model.sync_bn=false amp.overflow_check=host"});
}

static void training_goes_on_after_a_skipped_step(void) {
    const Outcome *exact = TRAIN(.settings = "inject.overflow_step=3");
    const Outcome *scaled = TRAIN(.settings = OVERFLOW);
    expect_close(scaled, exact, FP16_TOLERANCE, "after a skipped step");
    assert_int_equal(exact->last.state.updates, 3);
    assert_int_equal(scaled->last.state.updates, 3);
}

static void a_scale_that_is_too_high_comes_down(void) {
    const Outcome *outcome = TRAIN(.settings = FP16 "amp.initial_scale=16777216 train.steps=12");
    const StepState *state = &outcome->last.state;
    assert_in_range(state->updates, 1, 11);
    assert_near(state->loss_scale, ldexp(16777216, (int)(state->updates - state->step)), 0);
}

const Test overflow_tests[] = {TEST(an_overflow_skips_the_step_wherever_it_is_checked, ONE_RANK),
                               TEST(an_overflow_on_one_rank_makes_every_rank_skip, RANKS_ESSENTIAL),
                               TEST(an_overflow_reaches_ranks_outside_its_batch_norm_group, RANKS),
                               TEST(training_goes_on_after_a_skipped_step, ONE_RANK),
                               TEST(a_scale_that_is_too_high_comes_down, ONE_RANK),
                               {0}};
