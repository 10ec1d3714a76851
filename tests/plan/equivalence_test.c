/* The planner's passes must not change what a random network computes. Each variant takes one step
 * on the CPU and is then evaluated; SGD's momentum after that step is the gradient. */
#include <string.h>

#include "core/memory.h"
#include "tests/plan/random_network.h"
#include "tests/support/support.h"
#include "trainer/run/stages.h"

enum { SEEDS = 20 };

typedef struct Subject {
    int seed;
    unsigned ingredients;
    const char *layers; /* an override in place of the random ones; half the weights change sign */
    Config config;
    Run *run;
    Checkpoint start;
    Checkpoint end;
    double loss; /* of the latest step */
    Evaluation evaluation;
} Subject;

static Group world;

static Status keep_loss(void *context, const StepState *state, StepRecord *record) {
    (void)record;
    ((Subject *)context)->loss = state->loss_sum / state->counted;
    return STATUS_OK;
}

/* No config key asks for this, so the program is planned again under the open run. */
static void separate_memory(Run *run, StepQueue *queue) {
    Executor *executor = &queue->executor;
    Executor fresh = {.device = run->device, .comm = run->comm};
    memcpy(fresh.buffers, executor->buffers, sizeof fresh.buffers);
    queue->plan.separate_memory = true;
    assert_ok(job_plan(&run->job, &queue->plan, &fresh.program));
    assert_true(fresh.program.arena_bytes >= executor->program.arena_bytes);
    executor_close(executor);
    *executor = fresh;
    assert_ok(run->device->functions->allocate(
        run->device, MEMORY_DEVICE, fresh.program.arena_bytes, (void **)&executor->arena));
    assert_ok(executor_prepare(executor, TIMING_OFF, false));
    assert_ok(run->device->functions->finish_preparing(run->device));
}

static void step_from_start(Subject *subject, float learning_rate) {
    Executor *executor = &subject->run->training.executor;
    StepState state = subject->start.state;
    state.learning_rate = learning_rate;
    memset(executor->arena, 0xFF, executor->program.arena_bytes); /* NaN in every float type */
    assert_ok(step_queue_write_state(&subject->run->training, &state));
    assert_ok(run_step(subject->run, 1));
    assert_ok(run_pause(subject->run));
}

static void subject_open(Subject *subject, const char *setting, bool is_separate) {
    subject->config = random_network_configure(subject->seed, subject->ingredients,
                                               (const char *[]){setting, subject->layers, NULL});
    Run *run = NULL;
    assert_ok(run_open(&subject->config, &world, NULL, &run));
    subject->run = run;
    assert_ok(run_read_checkpoint(run, &subject->start));
    if (subject->layers != NULL) {
        for (int64_t i = 0; i < subject->start.weights.value_count; i += 2) {
            subject->start.weights.values[i] *= -1;
        }
        assert_ok(model_state_write(run, &subject->start));
    }
    if (is_separate) {
        separate_memory(run, &run->training);
        separate_memory(run, &run->evaluation);
        assert_ok(model_state_write(run, &subject->start));
    }
    run->training.sink = keep_loss;
    run->training.context = subject;
    step_from_start(subject, subject->start.state.learning_rate);
    assert_ok(run_read_checkpoint(run, &subject->end));
    assert_ok(run_evaluate(run, &subject->evaluation));
}

static void subject_close(Subject *subject) {
    run_free_checkpoint(&subject->start);
    run_free_checkpoint(&subject->end);
    run_close(subject->run, STATUS_OK);
    config_free(&subject->config);
}

/* Of the difference, or of `values` alone without `others`. */
static double measure_length(const float *values, const float *others, int64_t count) {
    double square_sum = 0;
    for (int64_t i = 0; i < count; i++) {
        square_sum += pow((double)values[i] - (others != NULL ? others[i] : 0), 2);
    }
    return sqrt(square_sum);
}

static void expect_within(const Subject *subject, const char *what, double error, double scale,
                          double tolerance) {
    if (!(error <= tolerance * scale) || subject->end.state.updates != 1) {
        random_network_print(subject->seed, subject->ingredients);
        fail_msg("%s is off by %g of %g, above %g of it, after %d updates", what, error, scale,
                 tolerance, (int)subject->end.state.updates);
    }
}

static void expect_same(const Subject *actual, const Subject *reference, double tolerance) {
    const Checkpoint *left = &actual->end;
    const Checkpoint *right = &reference->end;
    int64_t count = right->weights.value_count;
    expect_within(actual, "the gradient",
                  measure_length(left->first_moment, right->first_moment, count),
                  measure_length(right->first_moment, NULL, count), tolerance);
    count = right->weights.running_count;
    expect_within(actual, "the running statistics",
                  measure_length(left->weights.running, right->weights.running, count),
                  measure_length(reference->start.weights.running, right->weights.running, count),
                  tolerance);
    expect_within(actual, "the test loss",
                  fabs(actual->evaluation.loss - reference->evaluation.loss),
                  reference->evaluation.loss, tolerance);
}

static void expect_setting_harmless(unsigned ingredients, const char *setting, double tolerance) {
    for (int seed = 0; seed < SEEDS; seed++) {
        Subject usual = {.seed = seed, .ingredients = ingredients};
        Subject changed = usual;
        subject_open(&usual, NULL, false);
        subject_open(&changed, setting, false);
        expect_same(&changed, &usual, tolerance);
        subject_close(&changed);
        subject_close(&usual);
    }
}

static void fused_equals_unfused(void **state) {
    (void)state;
    expect_setting_harmless(0, "exec.fuse=false", 1e-4);
    expect_setting_harmless(WITH_KINKS, "exec.fuse=false", 1e-2);
    expect_setting_harmless(WITH_PRECISIONS, "exec.fuse=false", 4e-2); /* ten BF16 roundings */
}

static void expect_fusing_harmless(const char *layers) {
    for (int seed = 0; seed < 4; seed++) {
        Subject fused = {.seed = seed, .layers = layers};
        Subject plain = fused;
        subject_open(&fused, seed % 2 == 0 ? "exec.fuse=true" : "exec.layout=channels_first",
                     false);
        subject_open(&plain, "exec.fuse=false", false);
        expect_same(&fused, &plain, 1e-4);
        subject_close(&plain);
        subject_close(&fused);
    }
}

/* A bias before a norm, a pool before the apply whose gradient is shared, one that is not, and two
 * norms that meet in an add. */
static void what_norms_make_needless_changes_nothing(void **state) {
    (void)state;
    static const char layers[] =
        "model.layers=[{type: conv, out: 9, kernel: 3, padding: 1}, batchnorm, relu,"
        " {type: maxpool, name: p, kernel: 3, stride: 1, padding: 1},"
        " {type: conv, out: 9, kernel: 1}, {type: instancenorm, name: n, affine: true},"
        " {type: add, input: [p, n]}, batchnorm, relu, {type: maxpool, name: q, kernel: 2},"
        " {type: conv, name: c, out: 9, kernel: 1, input: input, stride: 2},"
        " {type: batchnorm, name: a}, {type: batchnorm, name: b, input: q},"
        " {type: add, input: [a, b]}, {type: relu, name: r},"
        " {type: add, input: [r, c]}, batchnorm, {type: maxpool, kernel: 2}, linear]";
    expect_fusing_harmless(layers);
}

/* A dense block, a skip connection, a part taken twice, and a gradient that an add shares. */
static void concatenations_in_two_parts_change_nothing(void **state) {
    (void)state;
    static const char layers[] =
        "model.layers=[{type: conv, name: a, out: 4, kernel: 1}, {type: conv, name: b, out: 3,"
        " kernel: 1}, {type: concat, input: [a, b]}, batchnorm, {type: conv, name: c, out: 5,"
        " kernel: 1}, {type: concat, input: [a, b, c]}, {type: conv, name: d, out: 2, kernel: 1},"
        " {type: concat, input: [a, b, c, d, d]}, {type: conv, name: e, out: 6, kernel: 1},"
        " {type: conv, name: wide, out: 12, kernel: 1}, {type: concat, name: twice, input: [e, e]},"
        " {type: add, input: [wide, twice]}, {type: conv, name: f, out: 3, kernel: 1},"
        " {type: conv, name: g, out: 3, kernel: 1, input: input},"
        " {type: conv, name: h, out: 6, kernel: 1}, {type: concat, name: both, input: [f, g]},"
        " {type: add, input: [h, both]}, {type: conv, out: 3, kernel: 1}, linear]";
    expect_fusing_harmless(layers);
}

static void a_dense_block_merged_with_its_norms_changes_nothing(void **state) {
    (void)state;
    expect_fusing_harmless(DENSE_BLOCK_WITH_NORMS);
}

/* Windows that overlap, and a pool whose gradient an add shares. */
static void undoing_relu_after_a_max_pool_changes_nothing(void **state) {
    (void)state;
    expect_fusing_harmless(
        "model.layers=[{type: conv, out: 5, kernel: 3, padding: 1}, relu,"
        " {type: maxpool, name: p, kernel: 3, stride: 1, padding: 1},"
        " {type: conv, out: 5, kernel: 1}, relu, {type: maxpool, name: q, kernel: 1},"
        " {type: add, input: [p, q]}, {type: conv, out: 3, kernel: 1, bias: false}, relu,"
        " {type: maxpool, kernel: 2}, linear]");
}

static void channels_first_equals_channels_last(void **state) {
    (void)state;
    expect_setting_harmless(0, "exec.layout=channels_first", 1e-4);
    expect_setting_harmless(WITH_KINKS, "exec.layout=channels_first", 1e-2);
}

static void reused_memory_equals_separate_memory_bit_for_bit(void **state) {
    (void)state;
    static const char *const settings[] = {NULL, "amp.precision=fp16", "train.accumulate=2",
                                           "exec.layout=channels_first"};
    for (int seed = 0; seed < 2 * SEEDS; seed++) {
        Subject reused = {.seed = seed, .ingredients = WITH_KINKS | WITH_PRECISIONS};
        Subject separate = reused;
        subject_open(&reused, settings[seed % COUNT_OF(settings)], false);
        subject_open(&separate, settings[seed % COUNT_OF(settings)], true);
        expect_same(&reused, &separate, 0);
        subject_close(&separate);
        subject_close(&reused);
    }
}

/* One step moves the weights along the gradient, and the next tells the loss there. */
static double measure_loss_along_gradient(Subject *subject, double factor) {
    assert_ok(model_state_write(subject->run, &subject->start));
    step_from_start(subject, (float)-factor);
    step_from_start(subject, 0);
    return subject->loss;
}

/* The variants share the rules by which branches sum their gradients; this checks those rules. */
static void the_loss_rises_along_the_gradient_by_its_length(void **state) {
    (void)state;
    static const double reach = 0.005;
    for (int seed = 0; seed < SEEDS; seed++) {
        Subject subject = {.seed = seed};
        subject_open(&subject, NULL, false);
        double length =
            measure_length(subject.end.first_moment, NULL, subject.end.weights.value_count);
        double rises[2];
        for (int i = 0; i < COUNT_OF(rises); i++) {
            rises[i] = measure_loss_along_gradient(&subject, (i + 1) * reach / length) -
                       measure_loss_along_gradient(&subject, -(i + 1) * reach / length);
        }
        double slope = (8 * rises[0] - rises[1]) / (12 * reach);
        expect_within(&subject, "the slope", fabs(slope - length), length, 1e-3);
        subject_close(&subject);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fused_equals_unfused),
        cmocka_unit_test(what_norms_make_needless_changes_nothing),
        cmocka_unit_test(concatenations_in_two_parts_change_nothing),
        cmocka_unit_test(a_dense_block_merged_with_its_norms_changes_nothing),
        cmocka_unit_test(undoing_relu_after_a_max_pool_changes_nothing),
        cmocka_unit_test(channels_first_equals_channels_last),
        cmocka_unit_test(reused_memory_equals_separate_memory_bit_for_bit),
        cmocka_unit_test(the_loss_rises_along_the_gradient_by_its_length)};
    if (strstr(device_list_back_ends(), "cpu") == NULL) {
        return TEST_SKIPPED;
    }
    if (group_open_world(&world) != STATUS_OK) {
        print_error("%s\n", status_message());
        return EXIT_FAILURE;
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    group_close_world(&world);
    return failures;
}
