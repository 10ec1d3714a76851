#include "tests/run/checks.h"

#include "core/clock.h"

static int failures;
static bool shows_measurements;

static double measure_gap(const float *left, const float *right, int64_t count) {
    double square_sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double difference = (double)left[i] - right[i];
        square_sum += difference * difference;
    }
    return sqrt(square_sum);
}

double measure_weight_distance(const Outcome *actual, const Outcome *reference) {
    const Weights *end = &reference->last.weights;
    assert_int_equal(actual->last.weights.value_count, end->value_count);
    return measure_gap(actual->last.weights.values, end->values, end->value_count) /
           measure_gap(reference->earlier.weights.values, end->values, end->value_count);
}

double measure_statistics_distance(const Outcome *actual, const Outcome *reference) {
    const Weights *end = &reference->last.weights;
    assert_int_equal(actual->last.weights.running_count, end->running_count);
    if (end->running_count == 0) {
        return 0;
    }
    return measure_gap(actual->last.weights.running, end->running, end->running_count) /
           measure_gap(reference->earlier.weights.running, end->running, end->running_count);
}

void expect_between(double value, double low, double high, const char *format, ...) {
    bool holds = value >= low && value <= high;
    failures += !holds;
    if (!holds || shows_measurements) {
        va_list arguments;
        va_start(arguments, format);
        print_message("%s ", holds ? "    " : "FAIL");
        vprint_message(format, arguments);
        print_message(": %.6g, expected %g to %g\n", value, low, high);
        va_end(arguments);
    }
}

void expect_close(const Outcome *actual, const Outcome *reference, double tolerance,
                  const char *what) {
    expect_between(measure_weight_distance(actual, reference), 0, tolerance, "weights, %s", what);
    expect_between(measure_statistics_distance(actual, reference), 0, tolerance,
                   "running statistics, %s", what);
}

void expect_trial_close(Trial trial, const Outcome *reference, double tolerance) {
    const Outcome *actual = trial_train(trial);
    char what[sizeof trial.settings + 32];
    TEXT_SET(what, "%d rank(s) with \"%s\"", MAXIMUM(trial.ranks, 1), trial.settings);
    expect_close(actual, reference, tolerance, what);
    assert_int_equal(actual->last.state.updates, reference->last.state.step);
    assert_true(actual->same_weights);
    assert_true(actual->same_progress);
}

static void expect_same_floats(const float *actual, const float *reference, int64_t count,
                               const char *part, const char *what) {
    assert_int_equal(actual == NULL, reference == NULL);
    if (actual != NULL && reference != NULL) {
        expect_between(measure_gap(actual, reference, count), 0, 0, "%s, %s", part, what);
    }
}

void expect_identical(const Checkpoint *actual, const Checkpoint *reference, const char *what) {
    int64_t count = reference->weights.value_count;
    expect_same_floats(actual->weights.values, reference->weights.values, count, "weights", what);
    expect_same_floats(actual->first_moment, reference->first_moment, count, "first moment", what);
    expect_same_floats(actual->second_moment, reference->second_moment, count, "second moment",
                       what);
    expect_same_floats(actual->weights.running, reference->weights.running,
                       reference->weights.running_count, "running statistics", what);
    assert_int_equal(actual->weights.batches_tracked, reference->weights.batches_tracked);
}

void checks_run_test(void **state) {
    const Test *test = *state;
    int64_t start_ns = clock_now_ns();
    failures = 0;
    test->run();
    print_message("             %.1f s\n", clock_ms_since(start_ns) * 1e-3);
    assert_int_equal(failures, 0);
}

void checks_show_measurements(void) {
    shows_measurements = true;
}
