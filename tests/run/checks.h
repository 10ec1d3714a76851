/* Comparing trials. A distance is a share of how far the reference moved, not of where it ended:
 * weights that barely change would otherwise hide any error in the update. A failed expectation
 * prints what it measured and lets the test go on, so that one run shows every failure. */
#ifndef AMPTRAIN_TESTS_RUN_CHECKS_H
#define AMPTRAIN_TESTS_RUN_CHECKS_H

#include "core/memory.h"
#include "tests/run/trial.h"

#define FP32_TOLERANCE 1e-4
#define KINKED_TOLERANCE 1e-2 /* for one step through ReLUs */
/* Ten roundings to 11 significant bits, and to 8. TF32 has as many as FP16. */
#define FP16_TOLERANCE 5e-3
#define BF16_TOLERANCE 4e-2

double measure_weight_distance(const Outcome *actual, const Outcome *reference);
double measure_statistics_distance(const Outcome *actual, const Outcome *reference);

void expect_between(double value, double low, double high, const char *format, ...) PRINTF_LIKE(4);
/* Weights and running statistics. */
void expect_close(const Outcome *actual, const Outcome *reference, double tolerance,
                  const char *what);
/* Runs the trial, and also expects that it skipped no step and that its ranks agree. */
void expect_trial_close(Trial trial, const Outcome *reference, double tolerance);
/* Weights, optimizer state and running statistics, bit for bit. */
void expect_identical(const Checkpoint *actual, const Checkpoint *reference, const char *what);

typedef enum Scope {
    SCOPE_ONE_RANK,
    SCOPE_RANKS,
    SCOPE_RANKS_ESSENTIAL /* also where ranks are costly */
} Scope;

typedef struct Test {
    const char *name; /* NULL ends a list */
    void (*run)(void);
    Scope scope;
} Test;

#define TEST(function, scope)                                                                      \
    { #function, function, SCOPE_##scope }

/* A cmocka test function, whose state is a Test. */
void checks_run_test(void **state);
/* Prints every measurement, and not only those that fail. */
void checks_show_measurements(void);

extern const Test gradient_tests[], rank_tests[], overflow_tests[], resume_tests[], setting_tests[],
    timing_tests[];

#endif
