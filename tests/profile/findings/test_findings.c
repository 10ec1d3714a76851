/* Each rule fires on records made for it, and none does on a healthy run. */

#include "core/memory.h"
#include "core/random.h"
#include "tests/profile/simulation.h"
#include "tests/support/support.h"

static const Finding *expect_first(const Summary *summary, Cause cause, double cost_ms) {
    assert_true(summary->finding_count > 0);
    assert_string_equal(cause_name(summary->findings[0].cause), cause_name(cause));
    assert_near(summary->findings[0].cost_ms, cost_ms, 0.15 * cost_ms);
    return &summary->findings[0];
}

/* Every piece of work varies by 10%, and a rank's core is up to 8% slower throughout. */
static Simulation *make_noisy_job(int ranks, uint64_t seed) {
    Simulation *job = simulation_reset(ranks);
    job->noise = 0.1;
    job->seed = seed;
    for (int rank = 0; rank < ranks; rank++) {
        static const int work[] = {AT_CONV, AT_NORM, AT_NORM_BACK, AT_CONV_BACK, AT_UPDATE};
        for (int i = 0; i < COUNT_OF(work); i++) {
            job->ranks[rank].ms[work[i]] *= 1 + 0.08 * random_uniform(seed, rank);
        }
    }
    return job;
}

static void healthy_noisy_runs_name_no_cause(void **state) {
    (void)state;
    for (int seed = 0; seed < 60; seed++) {
        const Summary *summary = simulation_run(make_noisy_job(2 + seed % 4, seed), 8 + 2 * seed);
        bool waits_long =
            summary->overall.phase_ms[PHASE_WAIT].mean >= 0.1 * summary->overall.step_ms.mean;
        assert_int_equal(summary->finding_count, waits_long);
        assert_true(!waits_long || summary->findings[0].cause == CAUSE_UNEXPLAINED);
    }
    Text text = {0};
    assert_ok(summary_write_text(simulation_run(simulation_reset(2), 20), &text));
    assert_contains(text_string(&text), "nothing stands out");
    text_free(&text);
}

static void a_delay_of_a_tenth_of_the_step_is_found_with_its_rank_phase_and_cost(void **state) {
    (void)state;
    static const int places[] = {AT_DATA, AT_CONV, AT_CONV_BACK, AT_UPDATE};
    for (int seed = 0; seed < 48; seed++) {
        int ranks = 2 + seed / 24;
        int rank = seed / 4 % ranks;
        int at = places[seed % 4];
        Simulation *job = make_noisy_job(ranks, seed);
        job->ranks[rank].ms[at] += 1;
        const Finding *finding = expect_first(simulation_run(job, 600),
                                              at == AT_DATA ? CAUSE_INPUT : CAUSE_STRAGGLER, 1);
        assert_int_equal(finding->rank, rank);
        assert_int_equal(finding->phase, job->facts.spans[at].phase);
        assert_int_equal(simulation_finish(job)->finding_count, 1);
    }
}

static void a_rank_that_is_slow_throughout_is_named_once(void **state) {
    (void)state;
    Simulation *job = simulation_reset(4);
    job->ranks[3].ms[AT_CONV] += 3;
    job->ranks[3].ms[AT_CONV_BACK] += 6;
    const Summary *summary = simulation_run(job, 40);
    assert_int_equal(expect_first(summary, CAUSE_STRAGGLER, 9)->rank, 3);
    assert_int_equal(summary->finding_count, 1);
}

static void a_rank_that_often_stalls_is_named_and_one_stall_is_not(void **state) {
    (void)state;
    Simulation *job = simulation_reset(2);
    simulation_open(job, NULL);
    for (int round = 0; round < 30; round++) {
        job->ranks[1].ms[AT_CONV] = 2;
        simulation_step(job, 7);
        job->ranks[1].ms[AT_CONV] = 42;
        simulation_step(job, 1);
        assert_true(round != 1 || simulation_finish(job)->findings[0].cause == CAUSE_UNEXPLAINED);
    }
    assert_int_equal(expect_first(simulation_finish(job), CAUSE_STRAGGLER, 5)->rank, 1);
}

/* Two ranks that both take `ms` at one place. */
static Simulation *make_slow_job(int at, double ms) {
    Simulation *job = simulation_reset(2);
    job->ranks[0].ms[at] = job->ranks[1].ms[at] = ms;
    return job;
}

static void a_phase_that_is_long_on_all_ranks_is_named_without_a_rank(void **state) {
    (void)state;
    static const int places[] = {AT_DATA, AT_SYNCBN, AT_BLOCKED, AT_UPDATE};
    static const Cause causes[] = {CAUSE_INPUT, CAUSE_SYNCBN, CAUSE_ALLREDUCE, CAUSE_OPTIMIZER};
    for (int i = 0; i < COUNT_OF(places); i++) {
        const Summary *summary = simulation_run(make_slow_job(places[i], 8), 20);
        assert_int_equal(expect_first(summary, causes[i], 8)->rank, -1);
        assert_int_equal(summary->finding_count, 1);
    }
}

static void more_workers_are_advised_only_if_the_loader_is_late(void **state) {
    (void)state;
    Simulation *job = simulation_reset(1);
    job->facts.streams_data = true;
    job->ranks[0].ms[AT_DATA] = 8;
    assert_contains(expect_first(simulation_run(job, 20), CAUSE_INPUT, 8)->next_step,
                    "The loader keeps up");
    job->ranks[0].ms[AT_DATA] = 0.1;
    job->ranks[0].idle_ms = job->ranks[0].record.loader_wait_ms = 8;
    assert_contains(expect_first(simulation_run(job, 20), CAUSE_INPUT, 8)->next_step,
                    "Raise data.workers");
}

static void an_idle_device_is_blamed_on_launches_or_on_waits(void **state) {
    (void)state;
    Simulation *job = simulation_reset(1);
    job->facts.eager_reason = "exec.graph is false";
    job->facts.host_syncs_per_step = 1;
    job->ranks[0].idle_ms = 10;
    job->ranks[0].record.enqueue_ms = 19.8;
    job->ranks[0].record.host_sync_ms = 0.2;
    assert_contains(expect_first(simulation_run(job, 20), CAUSE_LAUNCH_BOUND, 10)->next_step,
                    "exec.graph=true");
    job->ranks[0].record.enqueue_ms = 6;
    job->ranks[0].record.host_sync_ms = 14;
    expect_first(simulation_run(job, 20), CAUSE_HOST_SYNC, 10);
    job->facts.host_syncs_per_step = 0; /* as on a CPU, where reading back is no wait */
    expect_first(simulation_run(job, 20), CAUSE_LAUNCH_BOUND, 10);
}

static void layers_are_judged_against_the_measured_roofline(void **state) {
    (void)state;
    Simulation *job = make_slow_job(AT_CONV_BACK, 40);
    assert_int_equal(simulation_run(job, 20)->finding_count, 0);
    job->facts.peak_tflops[PRECISION_FP16] = 2;
    job->facts.peak_gigabytes_per_s = 100;
    const Finding *finding = expect_first(simulation_run(job, 20), CAUSE_SLOW_LAYER, 38);
    assert_int_equal(finding->layer, 0);
    assert_int_equal(finding->pass, DIRECTION_WEIGHT_GRADIENT);
    job->ranks[0].ms[AT_CONV_BACK] = job->ranks[1].ms[AT_CONV_BACK] = 2;
    expect_first(simulation_run(job, 20), CAUSE_MEMORY_BOUND, 2);
}

static void tensor_cores_are_missed_only_on_a_card_that_has_them(void **state) {
    (void)state;
    Simulation *job = simulation_reset(1);
    job->layers[0].passes[DIRECTION_WEIGHT_GRADIENT].tensor_cores = false;
    assert_int_equal(simulation_run(job, 20)->finding_count, 0);
    job->facts.has_tensor_cores = true;
    expect_first(simulation_run(job, 20), CAUSE_NO_TENSOR_CORES, 2.5);
}

static void the_first_descent_of_the_scale_is_not_overflow_but_later_skips_are(void **state) {
    (void)state;
    Simulation *job = simulation_reset(1);
    StepRecord *record = &job->ranks[0].record;
    simulation_open(job, NULL);
    for (int halvings = 0; halvings < 6; halvings++) {
        record->skipped = 1;
        record->loss_scale = (float)(65536 >> halvings);
        simulation_step(job, 1);
    }
    record->skipped = 0;
    simulation_step(job, 144);
    assert_int_equal(simulation_finish(job)->finding_count, 0);
    record->skipped = 1;
    record->nonfinite_layer = 1;
    simulation_step(job, 100);
    const Summary *summary = simulation_finish(job);
    assert_contains(expect_first(summary, CAUSE_OVERFLOW, 4)->evidence, "norm");
    assert_int_equal(summary->overflows[summary->overflow_count - 1].step, 250);
}

static void a_loss_that_is_not_finite_is_overflow_from_the_start(void **state) {
    (void)state;
    Simulation *job = simulation_reset(1);
    StepRecord *record = &job->ranks[0].record;
    simulation_open(job, NULL);
    record->skipped = 1;
    record->loss_sum = NAN;
    for (int halvings = 0; halvings < 14; halvings++) {
        record->loss_scale = (float)(65536 >> halvings);
        simulation_step(job, 1);
    }
    assert_contains(expect_first(simulation_finish(job), CAUSE_OVERFLOW, 10)->text, "100%");
}

static void sockets_beside_infiniband_follow_the_all_reduce_that_they_slow(void **state) {
    (void)state;
    Simulation *job = make_slow_job(AT_BLOCKED, 30);
    job->facts.comm = "nccl";
    job->rank_facts[1].has_infiniband = true;
    TEXT_SET(job->rank_facts[1].transport, "NCCL NET/Socket");
    const Summary *summary = simulation_run(job, 20);
    expect_first(summary, CAUSE_ALLREDUCE, 30);
    assert_int_equal(summary->findings[1].cause, CAUSE_TRANSPORT);
    assert_contains(summary->findings[1].next_step, "InfiniBand");
}

static void shared_cores_are_named(void **state) {
    (void)state;
    Simulation *job = simulation_reset(4);
    for (int rank = 0; rank < 4; rank++) {
        job->rank_facts[rank].shares_cores = true;
        TEXT_SET(job->rank_facts[rank].cores, "0,2-3");
    }
    expect_first(simulation_run(job, 20), CAUSE_OVERSUBSCRIBED, 2.5);
}

/* Four ranks on two cores. */
static Simulation *make_crowded_job(void) {
    Simulation *job = simulation_reset(4);
    for (int rank = 0; rank < 4; rank++) {
        job->rank_facts[rank].shares_cores = true;
        TEXT_SET(job->rank_facts[rank].cores, "0-1");
    }
    return job;
}

static void a_straggler_that_dominates_the_step_leads_on_shared_cores(void **state) {
    (void)state;
    Simulation *job = make_crowded_job();
    job->ranks[2].ms[AT_CONV_BACK] += 8;
    const Summary *summary = simulation_run(job, 20);
    assert_int_equal(expect_first(summary, CAUSE_STRAGGLER, 8)->rank, 2);
    assert_int_equal(summary->findings[1].cause, CAUSE_OVERSUBSCRIBED);
    assert_near(summary->findings[1].cost_ms, 5, 1e-3);
}

static void waiting_for_a_core_is_not_blamed_on_batch_norm_alone(void **state) {
    (void)state;
    Simulation *job = make_crowded_job();
    for (int rank = 0; rank < 4; rank++) {
        job->ranks[rank].ms[AT_SYNCBN] = 30;
    }
    const Summary *summary = simulation_run(job, 20);
    expect_first(summary, CAUSE_OVERSUBSCRIBED, 20);
    assert_int_equal(summary->findings[1].cause, CAUSE_SYNCBN);
    assert_contains(summary->findings[1].text, "a turn on a core");
    job = simulation_reset(2);
    job->ranks[0].ms[AT_SYNCBN] = job->ranks[1].ms[AT_SYNCBN] = 10;
    job->rank_facts[1].core_wait_share = 0.5;
    job->ranks[1].late_ms[AT_CONV] = 10;
    summary = simulation_run(job, 20);
    assert_int_equal(expect_first(summary, CAUSE_STRAGGLER, 10)->rank, 1);
    assert_int_equal(summary->findings[1].cause, CAUSE_SYNCBN);
    assert_near(summary->findings[1].cost_ms, 5, 1e-3);
    assert_contains(summary->findings[1].text, "a turn on a core");
}

static void a_rival_whose_turns_fall_into_a_few_short_steps_is_named(void **state) {
    (void)state;
    static const int places[] = {AT_CONV, AT_CONV_BACK, AT_UPDATE, AT_DATA, AT_NORM_BACK};
    Simulation *job = simulation_reset(2);
    job->rank_facts[1].core_wait_share = 0.5;
    simulation_open(job, NULL);
    simulation_step(job, job->facts.warmup_steps);
    for (int i = 0; i < COUNT_OF(places); i++) {
        job->ranks[1].late_ms[places[i]] = 50;
        simulation_step(job, 1);
        job->ranks[1].late_ms[places[i]] = 0;
        simulation_step(job, 4);
    }
    const Finding *finding = expect_first(simulation_finish(job), CAUSE_STRAGGLER, 10);
    assert_int_equal(finding->rank, 1);
    assert_contains(finding->evidence, "its core for 50%");
}

static void a_rival_costs_nothing_on_a_rank_that_waits_anyway(void **state) {
    (void)state;
    Simulation *job = simulation_reset(2);
    job->rank_facts[0].core_wait_share = 0.5;
    job->ranks[0].late_ms[AT_CONV_BACK] = 9;
    job->ranks[1].ms[AT_CONV_BACK] += 40;
    const Summary *summary = simulation_run(job, 20);
    assert_int_equal(expect_first(summary, CAUSE_STRAGGLER, 31)->rank, 1);
    assert_int_equal(summary->finding_count, 1);
}

/* Rank 1 takes half as long again over all its work. */
static Simulation *make_uneven_job(double first_wait_share, double second_wait_share) {
    static const int work[] = {AT_CONV, AT_NORM, AT_NORM_BACK, AT_CONV_BACK};
    Simulation *job = simulation_reset(2);
    for (int i = 0; i < COUNT_OF(work); i++) {
        job->ranks[1].ms[work[i]] *= 1.5;
    }
    job->rank_facts[0].core_wait_share = first_wait_share;
    job->rank_facts[1].core_wait_share = second_wait_share;
    return job;
}

static void a_rival_process_is_told_from_a_shared_physical_core(void **state) {
    (void)state;
    const Summary *summary = simulation_run(make_uneven_job(0.01, 0.33), 20);
    assert_contains(expect_first(summary, CAUSE_STRAGGLER, 4.5)->evidence, "its core for 33%");
    summary = simulation_run(make_uneven_job(0.01, 0.01), 20);
    assert_int_equal(expect_first(summary, CAUSE_OVERSUBSCRIBED, 4.5)->rank, 1);
    assert_int_equal(summary->finding_count, 1);
    Simulation *job = make_uneven_job(0.01, 0.01);
    TEXT_SET(job->rank_facts[1].hostname, "node1");
    expect_first(simulation_run(job, 20), CAUSE_STRAGGLER, 4.5);
}

static void a_lag_that_is_nearly_all_in_one_phase_is_told_as_that(void **state) {
    (void)state;
    Simulation *job = make_uneven_job(0.01, 0.33);
    assert_contains(simulation_run(job, 20)->findings[0].text, "others in all its compute");
    job->ranks[1].ms[AT_CONV_BACK] += 60;
    assert_contains(simulation_run(job, 20)->findings[0].text, "others in backward.");
}

static void a_delay_on_a_slow_core_keeps_its_own_phase_and_cost(void **state) {
    (void)state;
    Simulation *job = make_uneven_job(0.01, 0.01);
    job->ranks[1].ms[AT_CONV] += 2;
    const Finding *finding = &simulation_run(job, 20)->findings[1];
    assert_int_equal(finding->cause, CAUSE_STRAGGLER);
    assert_int_equal(finding->phase, PHASE_FORWARD);
    assert_near(finding->cost_ms, 2, 1e-3);
}

static void a_slow_core_that_slows_the_phases_unevenly_is_no_straggler(void **state) {
    (void)state;
    Simulation *job = simulation_reset(2);
    job->rank_facts[0].core_wait_share = job->rank_facts[1].core_wait_share = 0.01;
    for (int at = AT_DATA; at <= AT_UPDATE; at++) {
        bool is_backward = at == AT_NORM_BACK || at == AT_CONV_BACK;
        job->ranks[1].ms[at] *= at == AT_SYNCBN || at == AT_BLOCKED ? 1 : is_backward ? 1.37 : 1.21;
    }
    const Summary *summary = simulation_run(job, 20);
    assert_int_equal(summary->finding_count, 1);
    assert_int_equal(summary->findings[0].cause, CAUSE_OVERSUBSCRIBED);
}

static void a_process_that_is_a_little_slower_in_backward_is_no_straggler(void **state) {
    (void)state;
    Simulation *job = simulation_reset(3);
    job->ranks[2].ms[AT_NORM_BACK] *= 1.125;
    job->ranks[2].ms[AT_CONV_BACK] *= 1.125;
    const Summary *summary = simulation_run(job, 40);
    assert_true(summary->ranks[2].lag[PHASE_BACKWARD].typical_ms >
                0.06 * summary->overall.step_ms.mean);
    assert_int_equal(summary->finding_count, 0);
}

static void a_delay_is_found_although_the_other_core_is_slow(void **state) {
    (void)state;
    Simulation *job = make_uneven_job(0.01, 0.01);
    job->ranks[1].ms[AT_DATA] *= 1.5;
    job->ranks[1].ms[AT_UPDATE] *= 1.5;
    job->ranks[0].ms[AT_CONV] += 1.2;
    const Summary *summary = simulation_run(job, 20);
    assert_int_equal(expect_first(summary, CAUSE_STRAGGLER, 1.2)->rank, 0);
    assert_int_equal(summary->findings[0].phase, PHASE_FORWARD);
}

static void a_rank_that_keeps_up_is_not_accused_on_two_votes_for_a_fast_core(void **state) {
    (void)state;
    Simulation *job = simulation_reset(2);
    job->rank_facts[0].core_wait_share = job->rank_facts[1].core_wait_share = 0.01;
    job->ranks[0].ms[AT_CONV] += 1.5;
    job->ranks[0].ms[AT_UPDATE] *= 1.2;
    const Summary *summary = simulation_run(job, 20);
    assert_int_equal(summary->finding_count, 1);
    assert_int_equal(expect_first(summary, CAUSE_STRAGGLER, 1.5)->rank, 0);
}

static void other_processes_on_all_cores_are_named(void **state) {
    (void)state;
    Simulation *job = simulation_reset(2);
    job->rank_facts[0].core_wait_share = job->rank_facts[1].core_wait_share = 0.5;
    expect_first(simulation_run(job, 20), CAUSE_OVERSUBSCRIBED, 5);
}

static void what_was_injected_is_repeated_but_is_no_evidence(void **state) {
    (void)state;
    Simulation *job = simulation_reset(2);
    job->facts.injected = "rank 1 is delayed by 5 ms in backward";
    const Summary *summary = simulation_run(job, 20);
    Text text = {0};
    assert_ok(summary_write_text(summary, &text));
    assert_contains(text_string(&text), "INJECTED: rank 1");
    assert_int_equal(summary->finding_count, 0);
    text_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_noisy_runs_name_no_cause),
        cmocka_unit_test(a_delay_of_a_tenth_of_the_step_is_found_with_its_rank_phase_and_cost),
        cmocka_unit_test(a_rank_that_is_slow_throughout_is_named_once),
        cmocka_unit_test(a_rank_that_often_stalls_is_named_and_one_stall_is_not),
        cmocka_unit_test(a_phase_that_is_long_on_all_ranks_is_named_without_a_rank),
        cmocka_unit_test(more_workers_are_advised_only_if_the_loader_is_late),
        cmocka_unit_test(a_lag_that_is_nearly_all_in_one_phase_is_told_as_that),
        cmocka_unit_test(an_idle_device_is_blamed_on_launches_or_on_waits),
        cmocka_unit_test(layers_are_judged_against_the_measured_roofline),
        cmocka_unit_test(tensor_cores_are_missed_only_on_a_card_that_has_them),
        cmocka_unit_test(the_first_descent_of_the_scale_is_not_overflow_but_later_skips_are),
        cmocka_unit_test(a_loss_that_is_not_finite_is_overflow_from_the_start),
        cmocka_unit_test(sockets_beside_infiniband_follow_the_all_reduce_that_they_slow),
        cmocka_unit_test(shared_cores_are_named),
        cmocka_unit_test(a_rival_whose_turns_fall_into_a_few_short_steps_is_named),
        cmocka_unit_test(a_rival_costs_nothing_on_a_rank_that_waits_anyway),
        cmocka_unit_test(a_rival_process_is_told_from_a_shared_physical_core),
        cmocka_unit_test(a_delay_on_a_slow_core_keeps_its_own_phase_and_cost),
        cmocka_unit_test(a_slow_core_that_slows_the_phases_unevenly_is_no_straggler),
        cmocka_unit_test(a_process_that_is_a_little_slower_in_backward_is_no_straggler),
        cmocka_unit_test(a_delay_is_found_although_the_other_core_is_slow),
        cmocka_unit_test(a_rank_that_keeps_up_is_not_accused_on_two_votes_for_a_fast_core),
        cmocka_unit_test(other_processes_on_all_cores_are_named),
        cmocka_unit_test(a_straggler_that_dominates_the_step_leads_on_shared_cores),
        cmocka_unit_test(waiting_for_a_core_is_not_blamed_on_batch_norm_alone),
        cmocka_unit_test(what_was_injected_is_repeated_but_is_no_evidence),
    };
    return cmocka_run_group_tests(tests, NULL, simulation_tear_down);
}
