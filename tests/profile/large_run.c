/* A benchmark, not a test: records 256 ranks x 10,000 constructed steps into the folder given and
 * reports on them, printing the processor time and the peak memory after each stage. */
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "tests/profile/simulation.h"
#include "tests/support/support.h"

enum { STEPS = 10000, EARLY_STEPS = 2000, LATE_RANK = 85 };

static const char *folder;

static void end_stage(const char *name) {
    static clock_t last;
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
    clock_t now = clock();
    printf("%-44s %6.2f s, peak %4ld MiB\n", name, (double)(now - last) / CLOCKS_PER_SEC,
           usage.ru_maxrss / 1024);
    last = now;
}

static void report_on_folder(const char *stage) {
    Summary *summary = NULL;
    Text text = {0};
    assert_ok(summary_load(folder, &summary));
    assert_ok(summary_write_text(summary, &text));
    assert_int_equal(summary->steps, STEPS);
    assert_int_equal(summary->findings[0].rank, LATE_RANK);
    text_free(&text);
    summary_free(summary);
    end_stage(stage);
}

static void a_large_run_is_recorded_and_reported(void **state) {
    (void)state;
    Simulation *job = simulation_reset(SIMULATION_MAX_RANKS);
    job->noise = 0.03;
    job->facts.total_steps = STEPS;
    job->ranks[LATE_RANK].ms[AT_CONV_BACK] += 4;
    simulation_open(job, folder);
    simulation_step(job, EARLY_STEPS);
    end_stage("constructing and recording 2,000 steps");
    simulation_step(job, STEPS - EARLY_STEPS);
    end_stage("and 8,000 more");
    report_on_folder("reporting from steps.csv, as after a crash");
    simulation_finish(job);
    end_stage("writing summary.json and report.html");
    report_on_folder("reporting on the finished run");
}

int main(int count, char **words) {
    if (count != 2) {
        fprintf(stderr, "usage: %s FOLDER\n", words[0]);
        return STATUS_BAD_INPUT;
    }
    folder = words[1];
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_large_run_is_recorded_and_reported)};
    return cmocka_run_group_tests(tests, NULL, simulation_tear_down);
}
