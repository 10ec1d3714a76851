/* Trouble that is not steady: pauses, delays that move or begin in mid-run, and time between steps.
 */
#include <math.h>

#include "core/memory.h"
#include "tests/profile/simulation.h"
#include "tests/support/support.h"

static const Finding *expect_first(const Summary *summary, Cause cause, int rank, double cost_ms) {
    assert_true(summary->finding_count > 0);
    assert_string_equal(cause_name(summary->findings[0].cause), cause_name(cause));
    assert_int_equal(summary->findings[0].rank, rank);
    assert_near(summary->findings[0].cost_ms, cost_ms, 0.1 * cost_ms);
    return &summary->findings[0];
}

/* Past its warm-up. A GPU's host cannot tell when it was off its core. */
static Simulation *start_job(int ranks, DeviceType device) {
    Simulation *job = simulation_reset(ranks);
    job->facts.device = device;
    job->noise = 0.02;
    for (int rank = 0; rank < ranks && device == DEVICE_TYPE_CUDA; rank++) {
        job->ranks[rank].record.off_core_ms = NAN;
    }
    simulation_open(job, NULL);
    simulation_step(job, job->facts.warmup_steps);
    return job;
}

static void step_with(Simulation *job, double *time_ms, double added_ms, int steps) {
    *time_ms += added_ms;
    simulation_step(job, steps);
    *time_ms -= added_ms;
}

static void rare_pauses_are_counted_although_a_sample_would_miss_them(void **state) {
    (void)state;
    static const int gaps[] = {500, 4000, 900, 4596};
    Simulation *job = start_job(4, DEVICE_TYPE_CUDA);
    for (int i = 0; i < COUNT_OF(gaps); i++) {
        step_with(job, &job->ranks[2].idle_ms, 5000, 1);
        simulation_step(job, gaps[i]);
    }
    const Summary *summary = simulation_finish(job);
    assert_contains(expect_first(summary, CAUSE_STRAGGLER, 2, 2)->text,
                    "pauses in 4 of 10000 steps, for about 5 s, and");
    assert_int_equal(summary->finding_count, 1);
}

static void one_pause_names_its_rank_if_it_is_long_and_the_kernel_confirms_it(void **state) {
    (void)state;
    static const struct {
        double ms;
        bool is_off_core;
        bool is_named;
    } cases[] = {{120, true, true}, {40, true, false}, {120, false, false}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Simulation *job = start_job(2, DEVICE_TYPE_CPU);
        double *times_ms = cases[i].is_off_core ? job->ranks[1].late_ms : job->ranks[1].ms;
        simulation_step(job, 10);
        step_with(job, &times_ms[AT_CONV], cases[i].ms, 1);
        simulation_step(job, 9);
        expect_first(simulation_finish(job),
                     cases[i].is_named ? CAUSE_STRAGGLER : CAUSE_UNEXPLAINED,
                     cases[i].is_named ? 1 : -1, cases[i].ms / 20);
    }
}

/* Only where the kernel tells that the rank kept its core. */
static void a_core_that_is_half_as_fast_now_and_then_is_no_straggler(void **state) {
    (void)state;
    for (int keeps_core = 0; keeps_core < 2; keeps_core++) {
        Simulation *job = start_job(2, DEVICE_TYPE_CPU);
        job->rank_facts[0].core_wait_share = job->rank_facts[1].core_wait_share = 0.01 * keeps_core;
        for (int round = 0; round < 20; round++) {
            static const int work[] = {AT_CONV, AT_NORM, AT_NORM_BACK, AT_CONV_BACK};
            for (int i = 0; i < COUNT_OF(work); i++) {
                job->ranks[1].ms[work[i]] *= round % 2 == 0 ? 2 : 0.5;
            }
            simulation_step(job, 2 + round % 2);
        }
        const Summary *summary = simulation_finish(job);
        assert_int_equal(summary->finding_count, 1);
        assert_int_equal(summary->findings[0].cause,
                         keeps_core ? CAUSE_OVERSUBSCRIBED : CAUSE_STRAGGLER);
        assert_int_equal(summary->findings[0].rank, 1);
    }
}

static void a_slow_loader_costs_nothing_in_the_steps_that_it_read_ahead(void **state) {
    (void)state;
    Simulation *job = start_job(3, DEVICE_TYPE_CPU);
    simulation_step(job, 3);
    step_with(job, &job->ranks[1].ms[AT_DATA], 16, 13);
    expect_first(simulation_finish(job), CAUSE_INPUT, 1, 13);
}

static void periodic_pauses_have_their_period_wherever_they_fall(void **state) {
    (void)state;
    for (int at = AT_DATA; at <= AT_UPDATE; at++) {
        Simulation *job = start_job(2 + at % 3, DEVICE_TYPE_CPU);
        for (int round = 0; round < 6; round++) {
            step_with(job, &job->ranks[1].late_ms[at], 100, 1);
            simulation_step(job, 19);
        }
        const Summary *summary = simulation_finish(job);
        assert_contains(expect_first(summary, CAUSE_STRAGGLER, 1, 5)->text, " ms every ");
        assert_int_equal(summary->ranks[1].lateness.count, 6);
        assert_near(summary->ranks[1].lateness.period_ms, 300, 10);
        assert_int_equal(summary->finding_count, 1);
    }
}

static void a_pause_that_holds_all_ranks_in_a_collective_is_not_the_link(void **state) {
    (void)state;
    Simulation *job = start_job(3, DEVICE_TYPE_CPU);
    for (int round = 0; round < 4; round++) {
        for (int rank = 0; rank < 3; rank++) {
            job->ranks[rank].ms[AT_BLOCKED] = 100.5;
        }
        step_with(job, &job->ranks[2].record.off_core_ms, 100, 1);
        for (int rank = 0; rank < 3; rank++) {
            job->ranks[rank].ms[AT_BLOCKED] = 0.5;
        }
        simulation_step(job, 9);
    }
    const Summary *summary = simulation_finish(job);
    expect_first(summary, CAUSE_STRAGGLER, 2, 10);
    assert_near(summary->overall.phase_ms[PHASE_ALLREDUCE].mean, 0.5, 0.05);
    assert_int_equal(summary->finding_count, 1);
}

static void a_rank_that_gives_up_its_core_while_it_waits_is_not_late(void **state) {
    (void)state;
    for (int at = AT_DATA; at <= AT_CONV; at++) {
        for (int ranks = 2; ranks <= 4; ranks++) {
            Simulation *job = start_job(ranks, DEVICE_TYPE_CPU);
            job->noise = 0;
            job->ranks[1].ms[at] += 60;
            for (int round = 0; round < 10; round++) {
                step_with(job, &job->ranks[0].record.off_core_ms, 20, 1);
                step_with(job, &job->ranks[0].record.off_core_ms, 59, 1);
            }
            const Summary *summary = simulation_finish(job);
            expect_first(summary, at == AT_DATA ? CAUSE_INPUT : CAUSE_STRAGGLER, 1, 60);
            assert_near(summary->ranks[0].phase_ms[PHASE_WAIT].mean, 60, 1);
            double transfers_ms = job->ranks[0].ms[AT_SYNCBN] + job->ranks[0].ms[AT_BLOCKED];
            assert_true(summary->ranks[0].phase_ms[PHASE_HOST].mean <= transfers_ms + 1e-3);
            assert_int_equal(summary->finding_count, 1);
        }
    }
}

static void a_straggler_that_moves_is_imbalance_and_accuses_no_rank(void **state) {
    (void)state;
    for (int ranks = 2; ranks <= 8; ranks++) {
        Simulation *job = start_job(ranks, ranks % 2 == 0 ? DEVICE_TYPE_CPU : DEVICE_TYPE_CUDA);
        for (int turn = 0; turn < 9; turn++) {
            step_with(job, &job->ranks[turn % ranks].ms[AT_CONV_BACK], 8, 30);
        }
        const Summary *summary = simulation_finish(job);
        assert_contains(expect_first(summary, CAUSE_IMBALANCE, -1, 8)->evidence, "in backward");
        assert_int_equal(summary->finding_count, 1);
    }
}

static void slightly_longer_turns_do_not_make_a_rank_the_straggler(void **state) {
    (void)state;
    for (int length = 0; length < 8; length++) { /* through a doubling */
        double ms = 100 * exp2(length / 8.0);
        Simulation *job = start_job(2, DEVICE_TYPE_CPU);
        for (int turn = 0; turn < 10; turn++) {
            step_with(job, &job->ranks[turn % 2].ms[AT_CONV], turn % 2 == 0 ? ms : 1.2 * ms, 1);
        }
        const Summary *summary = simulation_finish(job);
        expect_first(summary, CAUSE_IMBALANCE, -1, 1.1 * ms);
        assert_null(summary_find_cause(summary, CAUSE_STRAGGLER));
    }
}

static void delays_that_move_do_not_hide_a_rank_that_is_always_behind(void **state) {
    (void)state;
    for (int variant = 0; variant < 8; variant++) {
        int ranks = 2 + variant / 4;
        bool is_behind = variant % 2 == 1;
        Simulation *job = start_job(ranks, DEVICE_TYPE_CPU);
        for (int rank = 0; rank < ranks; rank++) { /* on busy cores, and on quiet ones */
            job->rank_facts[rank].core_wait_share = variant / 2 % 2 == 0 ? 0.4 : 0;
        }
        job->ranks[1].ms[AT_CONV_BACK] += is_behind ? 2 : 0;
        for (int turn = 0; turn < 60; turn++) {
            step_with(job, &job->ranks[turn % ranks].late_ms[AT_CONV], 15, 1);
            simulation_step(job, 2);
        }
        const Finding *finding = summary_find_cause(simulation_finish(job), CAUSE_STRAGGLER);
        assert_int_equal(finding != NULL ? finding->rank : -1, is_behind ? 1 : -1);
        if (finding != NULL) {
            assert_int_equal(finding->phase, PHASE_BACKWARD);
            assert_near(finding->cost_ms, 2, 0.2);
        }
    }
}

static void batches_that_are_late_in_turn_are_one_finding_about_input(void **state) {
    (void)state;
    Simulation *job = start_job(4, DEVICE_TYPE_CPU);
    for (int turn = 0; turn < 40; turn++) {
        step_with(job, &job->ranks[turn % 4].ms[AT_DATA], 12, 1);
    }
    const Summary *summary = simulation_finish(job);
    expect_first(summary, CAUSE_INPUT, -1, 12);
    assert_int_equal(summary->finding_count, 1);
}

static void two_steady_stragglers_are_both_named(void **state) {
    (void)state;
    Simulation *job = start_job(6, DEVICE_TYPE_CUDA);
    job->ranks[1].ms[AT_CONV] = job->ranks[4].ms[AT_CONV] = 7;
    simulation_step(job, 100);
    const Summary *summary = simulation_finish(job);
    assert_int_equal(summary->finding_count, 2);
    assert_int_equal((1 << summary->findings[0].rank) | (1 << summary->findings[1].rank), 0x12);
}

static void a_delay_that_begins_and_ends_in_mid_run_has_its_steps(void **state) {
    (void)state;
    static const double delays_ms[] = {2.5,
                                       20}; /* one that a slow core could explain in one step */
    for (int i = 0; i < COUNT_OF(delays_ms); i++) {
        Simulation *job = start_job(3, DEVICE_TYPE_CPU);
        simulation_step(job, 301);
        step_with(job, &job->ranks[1].ms[AT_CONV_BACK], delays_ms[i], 399);
        const Finding *finding =
            expect_first(simulation_finish(job), CAUSE_STRAGGLER, 1, delays_ms[i] * 0.57);
        assert_near(finding->first_step, 307, 1);
        assert_int_equal(finding->last_step, 0);
        assert_contains(finding->text, "It began at step 30");
        simulation_step(job, 300);
        finding = expect_first(simulation_finish(job), CAUSE_STRAGGLER, 1, delays_ms[i] * 0.4);
        assert_near(finding->last_step, 705, 2);
    }
}

static void a_lasting_cause_that_grows_worse_did_not_begin_there(void **state) {
    (void)state;
    for (int is_crowded = 0; is_crowded < 2; is_crowded++) {
        Simulation *job = simulation_reset(2);
        job->ranks[1].ms[AT_CONV_BACK] += is_crowded ? 0 : 10;
        for (int rank = 0; rank < 2 && is_crowded; rank++) {
            job->rank_facts[rank].shares_cores = true;
            TEXT_SET(job->rank_facts[rank].cores, "0");
        }
        simulation_open(job, NULL);
        simulation_step(job, 100);
        job->ranks[0].ms[AT_CONV_BACK] += is_crowded ? 10 : 0;
        step_with(job, &job->ranks[1].ms[AT_CONV_BACK], 10, 40);
        job->ranks[0].ms[AT_CONV_BACK] -= is_crowded ? 10 : 0;
        simulation_step(job, 100);
        const Finding *finding = &simulation_finish(job)->findings[0];
        assert_int_equal(finding->cause, is_crowded ? CAUSE_OVERSUBSCRIBED : CAUSE_STRAGGLER);
        assert_contains(finding->text, "It grew worse at step 101 and eased after step 140.");
        assert_int_equal(finding->first_step + finding->last_step, 0);
    }
}

static void a_link_that_slows_down_in_mid_run_has_its_step(void **state) {
    (void)state;
    Simulation *job = start_job(2, DEVICE_TYPE_CUDA);
    simulation_step(job, 30);
    job->ranks[0].ms[AT_BLOCKED] = job->ranks[1].ms[AT_BLOCKED] = 20;
    simulation_step(job, 20);
    const Summary *summary = simulation_finish(job);
    assert_int_equal(expect_first(summary, CAUSE_ALLREDUCE, -1, 8.3)->first_step, 36);
    assert_int_equal(summary->finding_count, 1);
}

static void lost_time_without_a_cause_is_said_to_be_unexplained(void **state) {
    (void)state;
    Simulation *job = start_job(1, DEVICE_TYPE_CPU);
    simulation_step(job, 99);
    step_with(job, &job->ranks[0].late_ms[AT_CONV], 150, 1);
    const Finding *finding = expect_first(simulation_finish(job), CAUSE_UNEXPLAINED, -1, 1.5);
    assert_int_equal(finding->phase, PHASE_FORWARD);
    assert_contains(finding->evidence, "could not run");

    job = start_job(1, DEVICE_TYPE_CUDA);
    job->rank_facts[0].throttled_share = 0.5;
    TEXT_SET(job->rank_facts[0].throttle_reasons, "hardware thermal");
    simulation_step(job, 20);
    step_with(job, &job->ranks[0].ms[AT_CONV_BACK], 6, 20);
    finding = expect_first(simulation_finish(job), CAUSE_UNEXPLAINED, -1, 3);
    assert_int_equal(finding->first_step, 26);
    assert_contains(finding->evidence, "throttled by hardware thermal");
}

static void a_slow_card_is_told_from_a_shared_one_and_from_a_slow_host(void **state) {
    (void)state;
    Simulation *job = start_job(2, DEVICE_TYPE_CUDA);
    job->rank_facts[0].clock_mhz = job->rank_facts[1].clock_mhz = 1980;
    step_with(job, &job->ranks[1].ms[AT_CONV_BACK], 4, 30);
    assert_contains(simulation_finish(job)->findings[0].next_step, "another process on GPU");
    job->rank_facts[1].clock_mhz = 1200;
    TEXT_SET(job->rank_facts[1].throttle_reasons, "power cap");
    assert_contains(simulation_finish(job)->findings[0].evidence, "throttled by power cap");
    assert_contains(simulation_finish(job)->findings[0].next_step, "cooling");
    job = start_job(2, DEVICE_TYPE_CUDA);
    step_with(job, &job->ranks[1].idle_ms, 4, 30);
    assert_contains(simulation_finish(job)->findings[0].next_step, "on cores 1 of node0");
}

static void evaluation_and_checkpoints_count_only_between_steps(void **state) {
    (void)state;
    Simulation *job = start_job(2, DEVICE_TYPE_CPU);
    job->noise = 0;
    simulation_step(job, 95);
    job->end.wall = (WallTime){.total_s = 9, .startup_s = 2, .pauses = {{3, 0, 0}, {2, 0, 0}}};
    const Summary *summary = simulation_finish(job);
    assert_int_equal(summary->finding_count, 0);
    assert_near(summary->wall.steps_s, 1, 0.01);
    assert_near(summary->wall.other_s, 1, 0.01);
    job->end.wall.pauses[PAUSE_EVALUATION] = (Pauses){3, 2, 2};
    job->end.wall.pauses[PAUSE_CHECKPOINT] = (Pauses){2, 1, 4};
    summary = simulation_finish(job);
    assert_near(expect_first(summary, CAUSE_EVALUATION, -1, 20)->share, 0.5, 0.01);
    assert_int_equal(summary->findings[1].cause, CAUSE_CHECKPOINT);
    assert_contains(summary->findings[1].evidence, "4 times in 100 steps, for 0.25 s each");
}

static void the_pauses_of_a_lone_rank_are_not_blamed_on_the_phase_they_fall_into(void **state) {
    (void)state;
    for (int at = AT_DATA; at <= AT_UPDATE + 1; at++) {
        Simulation *job = start_job(1, at <= AT_UPDATE ? DEVICE_TYPE_CPU : DEVICE_TYPE_CUDA);
        SimulatedRank *rank = &job->ranks[0];
        job->facts.host_syncs_per_step = 1;
        rank->record.host_sync_ms = 1;
        for (int round = 0; round < 4; round++) {
            step_with(job, at <= AT_UPDATE ? &rank->late_ms[at] : &rank->idle_ms, 300, 1);
            simulation_step(job, 49);
        }
        const Summary *summary = simulation_finish(job);
        assert_contains(expect_first(summary, CAUSE_STRAGGLER, 0, 6)->text,
                        "pauses in 4 of 200 steps, for about 300 ms every ");
        assert_int_equal(summary->finding_count, 1);
    }
}

static void a_stop_of_the_whole_job_accuses_no_rank_and_no_phase(void **state) {
    (void)state;
    for (int at = AT_DATA; at <= AT_UPDATE; at++) {
        Simulation *job = start_job(2, DEVICE_TYPE_CPU);
        bool other_waits = at == AT_CONV_BACK; /* it is already inside the all-reduce */
        for (int round = 0; round < 4; round++) {
            double *other_ms =
                other_waits ? &job->ranks[1].record.off_core_ms : &job->ranks[1].late_ms[at];
            *other_ms = 300;
            step_with(job, &job->ranks[0].late_ms[at], 300, 1);
            *other_ms = 0;
            simulation_step(job, 49);
        }
        const Summary *summary = simulation_finish(job);
        assert_contains(expect_first(summary, CAUSE_UNEXPLAINED, -1, 6)->text,
                        "stands still in 4 of 200 steps");
        assert_contains(summary->findings[0].next_step, "CPU quota");
        assert_int_equal(summary->finding_count, 1);
    }
}

static void short_stops_are_no_launch_bound_either(void **state) {
    (void)state;
    Simulation *job = start_job(1, DEVICE_TYPE_CUDA);
    for (int round = 0; round < 50; round++) {
        step_with(job, &job->ranks[0].idle_ms, 8, 1);
        simulation_step(job, 3);
    }
    const Summary *summary = simulation_finish(job);
    assert_int_equal(expect_first(summary, CAUSE_UNEXPLAINED, -1, 2)->phase, PHASE_HOST);
    assert_int_equal(summary->finding_count, 1);

    job = start_job(1, DEVICE_TYPE_CPU);
    step_with(job, &job->ranks[0].late_ms[AT_CONV], 4, 50);
    assert_contains(expect_first(simulation_finish(job), CAUSE_UNEXPLAINED, -1, 4)->text,
                    "cannot run");
}

static void
launches_that_become_slow_in_mid_run_and_a_loader_that_hiccups_keep_their_cause(void **state) {
    (void)state;
    Simulation *job = start_job(1, DEVICE_TYPE_CUDA);
    simulation_step(job, 40);
    step_with(job, &job->ranks[0].idle_ms, 30, 20);
    assert_int_equal(expect_first(simulation_finish(job), CAUSE_LAUNCH_BOUND, -1, 10)->first_step,
                     46);
    job = start_job(1, DEVICE_TYPE_CUDA);
    for (int round = 0; round < 4; round++) {
        step_with(job, &job->ranks[0].ms[AT_DATA], 300, 1);
        simulation_step(job, 49);
    }
    const Summary *summary = simulation_finish(job);
    expect_first(summary, CAUSE_INPUT, 0, 6);
    assert_int_equal(summary->finding_count, 1);
}

static void a_late_batch_is_one_ranks_only_if_the_other_loaders_have_time_to_spare(void **state) {
    (void)state;
    Simulation *job = start_job(3, DEVICE_TYPE_CPU);
    step_with(job, &job->ranks[1].ms[AT_DATA], 6, 50);
    job->rank_facts[0].load_ms = job->rank_facts[2].load_ms = 9;
    job->rank_facts[1].load_ms = 16;
    expect_first(simulation_finish(job), CAUSE_INPUT, 1, 6);
    job->rank_facts[0].load_ms = job->rank_facts[2].load_ms = 15.5;
    const Summary *summary = simulation_finish(job);
    expect_first(summary, CAUSE_INPUT, -1, 6);
    assert_int_equal(summary->finding_count, 1);
    job->rank_facts[0].load_ms = job->rank_facts[1].load_ms = job->rank_facts[2].load_ms = 12.5;
    summary = simulation_finish(job);
    expect_first(summary, CAUSE_INPUT, -1, 6);
    assert_int_equal(summary->finding_count, 1);
}

static void a_disk_that_slows_down_is_input_although_some_ranks_feel_it_less(void **state) {
    (void)state;
    Simulation *job = start_job(3, DEVICE_TYPE_CPU);
    simulation_step(job, 20);
    job->ranks[0].ms[AT_DATA] = job->ranks[1].ms[AT_DATA] = 10;
    step_with(job, &job->ranks[2].ms[AT_DATA], 7, 20);
    const Summary *summary = simulation_finish(job);
    assert_int_equal(expect_first(summary, CAUSE_INPUT, -1, 5)->first_step, 26);
    assert_int_equal(summary->finding_count, 1);
}

static void the_steps_wall_time_is_by_the_clock_of_rank_0(void **state) {
    (void)state;
    Simulation *job = simulation_reset(4);
    job->noise = 0;
    job->ranks[0].ms[AT_UPDATE] += 100;
    job->end.wall.total_s = 9;
    const Summary *summary = simulation_run(job, 10);
    assert_near(summary->wall.steps_s, job->ranks[0].now_ms / 1000, 1e-6);
}

static Simulation *start_short_steps(int ranks) {
    Simulation *job = simulation_reset(ranks);
    for (int i = 0; i < ranks * (AT_UPDATE + 1); i++) {
        job->ranks[i % ranks].ms[i / ranks] /= 100;
    }
    job->noise = 0.1;
    return job;
}

static void at_short_steps_noise_and_the_record_writer_accuse_no_rank(void **state) {
    (void)state;
    Simulation *job = start_short_steps(4);
    job->ranks[2].idle_ms = 0.02;
    assert_null(summary_find_cause(simulation_run(job, 1000), CAUSE_STRAGGLER));
    job = start_short_steps(4);
    job->ranks[0].late_ms[AT_CONV] = 0.08;
    expect_first(simulation_run(job, 1000), CAUSE_STRAGGLER, 0, 0.08);
    job->end.recording_s = 0.05;
    assert_null(summary_find_cause(simulation_finish(job), CAUSE_STRAGGLER));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rare_pauses_are_counted_although_a_sample_would_miss_them),
        cmocka_unit_test(one_pause_names_its_rank_if_it_is_long_and_the_kernel_confirms_it),
        cmocka_unit_test(a_core_that_is_half_as_fast_now_and_then_is_no_straggler),
        cmocka_unit_test(a_slow_loader_costs_nothing_in_the_steps_that_it_read_ahead),
        cmocka_unit_test(periodic_pauses_have_their_period_wherever_they_fall),
        cmocka_unit_test(a_pause_that_holds_all_ranks_in_a_collective_is_not_the_link),
        cmocka_unit_test(a_rank_that_gives_up_its_core_while_it_waits_is_not_late),
        cmocka_unit_test(a_straggler_that_moves_is_imbalance_and_accuses_no_rank),
        cmocka_unit_test(slightly_longer_turns_do_not_make_a_rank_the_straggler),
        cmocka_unit_test(delays_that_move_do_not_hide_a_rank_that_is_always_behind),
        cmocka_unit_test(batches_that_are_late_in_turn_are_one_finding_about_input),
        cmocka_unit_test(two_steady_stragglers_are_both_named),
        cmocka_unit_test(a_delay_that_begins_and_ends_in_mid_run_has_its_steps),
        cmocka_unit_test(a_lasting_cause_that_grows_worse_did_not_begin_there),
        cmocka_unit_test(a_link_that_slows_down_in_mid_run_has_its_step),
        cmocka_unit_test(lost_time_without_a_cause_is_said_to_be_unexplained),
        cmocka_unit_test(a_slow_card_is_told_from_a_shared_one_and_from_a_slow_host),
        cmocka_unit_test(evaluation_and_checkpoints_count_only_between_steps),
        cmocka_unit_test(the_pauses_of_a_lone_rank_are_not_blamed_on_the_phase_they_fall_into),
        cmocka_unit_test(a_stop_of_the_whole_job_accuses_no_rank_and_no_phase),
        cmocka_unit_test(short_stops_are_no_launch_bound_either),
        cmocka_unit_test(
            launches_that_become_slow_in_mid_run_and_a_loader_that_hiccups_keep_their_cause),
        cmocka_unit_test(a_late_batch_is_one_ranks_only_if_the_other_loaders_have_time_to_spare),
        cmocka_unit_test(a_disk_that_slows_down_is_input_although_some_ranks_feel_it_less),
        cmocka_unit_test(the_steps_wall_time_is_by_the_clock_of_rank_0),
        cmocka_unit_test(at_short_steps_noise_and_the_record_writer_accuse_no_rank),
    };
    return cmocka_run_group_tests(tests, NULL, simulation_tear_down);
}
