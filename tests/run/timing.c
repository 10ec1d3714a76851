/* The phases, by the device's clock, against the host's clock and against a known delay. The delay
 * dwarfs both the work and the scheduling noise of a busy machine, and medians ignore a bad step.
 */
#include "tests/run/checks.h"

static const double DELAY_MS = 400;

static void expect_phases_add_up(const Summary *summary) {
    for (int rank = 0; rank < summary->facts.world_size; rank++) {
        double sum_ms = 0;
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            sum_ms += summary->ranks[rank].phase_ms[phase].mean;
        }
        expect_between(sum_ms / summary->ranks[rank].step_ms.mean, 0.98, 1.02,
                       "the phases over the step on rank %d", rank);
    }
}

static void expect_share(const Summary *summary, int rank, Phase phase, bool has_delay) {
    expect_between(summary->ranks[rank].phase_ms[phase].median / DELAY_MS, has_delay ? 0.7 : 0,
                   has_delay ? HUGE_VAL : 0.3, "%s over the delay on rank %d", phase_name(phase),
                   rank);
}

static void expect_delay_attributed(int ranks, Phase delayed) {
    static const Phase own_phases[] = {PHASE_DATA, PHASE_FORWARD, PHASE_BACKWARD, PHASE_OPTIMIZER,
                                       PHASE_HOST};
    int late = ranks - 1;
    Trial trial = {.ranks = ranks};
    TEXT_SET(trial.settings, "inject.rank=%d inject.phase=%s inject.delay_ms=%g", late,
             phase_name(delayed), DELAY_MS);
    const Summary *summary = trial_train(trial)->summary;
    expect_phases_add_up(summary);
    for (int rank = 0; rank < ranks; rank++) {
        for (int i = 0; i < COUNT_OF(own_phases); i++) {
            expect_share(summary, rank, own_phases[i], rank == late && own_phases[i] == delayed);
        }
        expect_share(summary, rank, PHASE_WAIT, rank != late);
    }
}

static void the_phases_add_up_to_the_step(void) {
    Trial trial = {0};
    TEXT_SET(trial.settings, "train.steps=%d optimizer.lr=0.01",
             trials_device() == DEVICE_CUDA ? 4000 : 400);
    expect_phases_add_up(trial_train(trial)->summary);
}

static void a_rank_late_in_backward_shows_as_the_others_wait(void) {
    expect_delay_attributed(trials_are_costly() ? 2 : MINIMUM(trials_most_ranks(), 4),
                            PHASE_BACKWARD);
}

static void a_rank_late_with_its_data_shows_as_the_others_wait(void) {
    expect_delay_attributed(2, PHASE_DATA);
}

const Test timing_tests[] = {
    TEST(the_phases_add_up_to_the_step, ONE_RANK),
    TEST(a_rank_late_in_backward_shows_as_the_others_wait, RANKS_ESSENTIAL),
    TEST(a_rank_late_with_its_data_shows_as_the_others_wait, RANKS),
    {0}};
