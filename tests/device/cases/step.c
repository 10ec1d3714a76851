/* Cases for the end of a step, the injected overflow, and the order of stamps around a delay. */
#include "tests/device/cases/cases.h"

#include <inttypes.h>
#include <string.h>

typedef struct Finish {
    const char *name;
    ScheduleKind schedule;
    ScalerRule scaler;
    int64_t sample_count;
    int64_t running_count;
    int64_t stamp_count;
    int slots;
} Finish;

static const Finish finishes[] = {
    {"bare", SCHEDULE_CONSTANT, {false, 4, 1}, 100, 0, 0, 1},
    {"poly", SCHEDULE_POLY, {true, 4, 1}, 100, 26, 5, 4},
    {"growing scale", SCHEDULE_COSINE, {true, 4, 1}, 100, 26, 5, 4},
    {"epoch end", SCHEDULE_MULTISTEP, {true, 2000, 32}, 31, 53121, 1301, 3},
};

static Operation *add_finish(Case *test, const Finish *finish, unsigned with) {
    StepState state = case_typical_state();
    state.bad_gradient_end = with & WITH_SKIP ? 77 : 0;
    Operation *operation = case_add_operation(test, OPERATION_FINISH);
    operation->finish =
        (FinishParameters){.sampling = {.sample_count = finish->sample_count, .global_batch = 8},
                           .schedule = {finish->schedule, 0.4F, 0.1F, 2, {12, 20}, 3, 40, 0.9F},
                           .scaler = finish->scaler,
                           .ring_slots = finish->slots};
    operation->operands[OPERAND_STATE] = case_state(test, &state);
    operation->operands[OPERAND_OUTPUT] = case_ring(test, finish->slots, finish->stamp_count);
    return operation;
}

static void build_finish(Case *test, OperationKind kind, const void *specification, unsigned with) {
    (void)kind;
    const Finish *finish = specification;
    int64_t count = finish->running_count;
    Tensor *operands = add_finish(test, finish, with)->operands;
    if (count == 0) {
        return;
    }
    operands[OPERAND_INPUT] = case_vector(test, NUMBER_INT64, finish->stamp_count, 1e14, 1e15);
    operands[OPERAND_RUNNING] = case_vector(test, NUMBER_FP32, count, -1, 1);
    operands[OPERAND_SECOND_OUTPUT] = case_vector(test, NUMBER_FP32, count, -1, 1);
    operands[OPERAND_SUMS] = case_vector(test, NUMBER_FP64, count, -1e300, 1e300);
    if (with & WITH_NON_FINITE) {
        Buffer *sums = operands[OPERAND_SUMS].data;
        sums->values[count / 3] = -INFINITY;
        sums->values[count / 3 + 1] = NAN;
        sums->values[count - 1] = INFINITY;
        case_add_non_finite(operands[OPERAND_RUNNING].data);
    }
}

static void build_abandoned(Case *test, OperationKind kind, const void *finish, unsigned with) {
    build_finish(test, kind, finish, with);
    double *values = case_operand(&test->operations[0], OPERAND_STATE)->values;
    StepState state = buffer_read_state(values);
    state.bad_gradient_end = STEP_ABANDONED;
    buffer_write_state(values, &state);
}

static void build_poison(Case *test, OperationKind kind, const void *distance, unsigned with) {
    (void)with;
    StepState state = case_typical_state();
    Operation *operation = case_add_operation(test, kind);
    operation->poison_step = state.step + *(const int *)distance;
    operation->operands[OPERAND_OUTPUT] = case_vector(test, test->type, 9, -1, 1);
    operation->operands[OPERAND_STATE] = case_state(test, &state);
}

/* A GPU's clock may tick as seldom as once a microsecond. */
enum { DELAY_NS = 2000000, TICK_NS = 2000 };

static int64_t read_time(const Operation *operation, const unsigned char *memory) {
    size_t offset = operation->kind == OPERATION_FINISH ? offsetof(StepResult, end_ns) : 0;
    int64_t time_ns = 0;
    memcpy(&time_ns, memory + case_operand(operation, OPERAND_OUTPUT)->offset + offset,
           sizeof time_ns);
    return time_ns;
}

static void verify_order(const Case *test, const unsigned char *memory, Text *faults) {
    int64_t earliest_ns = 1;
    for (int i = 0; i < test->operation_count; i++) {
        const Operation *operation = &test->operations[i];
        if (operation->kind == OPERATION_DELAY) {
            earliest_ns += operation->delay_ns - TICK_NS;
        }
        if (operation->kind != OPERATION_STAMP && operation->kind != OPERATION_FINISH) {
            continue;
        }
        int64_t time_ns = read_time(operation, memory);
        if (time_ns < earliest_ns) {
            text_append(faults, " | operation %d: its time %" PRId64 " is before %" PRId64, i,
                        time_ns, earliest_ns);
            return;
        }
        earliest_ns = time_ns;
    }
}

static void add_stamp(Case *test) {
    case_add_operation(test, OPERATION_STAMP)->operands[OPERAND_OUTPUT] =
        case_poisoned(test, tensor_vector(NUMBER_INT64, 1, NULL));
}

static void build_order(Case *test, OperationKind kind, const void *stream, unsigned with) {
    add_stamp(test);
    test->streams[test->operation_count] = *(const Stream *)stream;
    case_add_operation(test, kind)->delay_ns = DELAY_NS;
    add_stamp(test);
    add_finish(test, &finishes[0], with);
    add_stamp(test);
    test->verify = verify_order;
}

static void build_stamped(Case *test, OperationKind kind, const void *unused, unsigned with) {
    (void)unused, (void)with;
    add_stamp(test);
    Tensor *operands = case_add_operation(test, kind)->operands;
    StepState state = case_typical_state();
    if (kind == OPERATION_CHECK) {
        operands[OPERAND_INPUT] = case_vector(test, NUMBER_FP32, 70001, -1, 1);
        operands[OPERAND_STATE] = case_state(test, &state);
    } else {
        operands[OPERAND_OUTPUT] = case_vector(test, NUMBER_FP32, 70001, -1, 1);
    }
    add_stamp(test);
    test->chained = true;
    test->verify = verify_order;
}

void cases_run_step(Suite *suite) {
    static const unsigned forms[] = {0, WITH_SKIP, WITH_SKIP | WITH_NON_FINITE};
    static const char *const poisons[] = {"a step late", "on its step", "a step early"};
    static const char *const streams[] = {"between stamps", "between stamps, on the side stream",
                                          "between stamps, on the second side stream",
                                          "between stamps, on the communication stream"};
    for (int i = 0; i < COUNT_OF(finishes); i++) {
        for (int form = 0; form < COUNT_OF(forms); form++) {
            Row row = {build_finish, OPERATION_FINISH, &finishes[i], forms[form], COVER_FP32};
            suite_run_row(suite, row, finishes[i].name);
        }
    }
    suite_run_row(suite, (Row){build_abandoned, OPERATION_FINISH, &finishes[1], 0, COVER_FP32},
                  "abandoned");
    for (int i = 0; i < COUNT_OF(poisons); i++) {
        suite_run_row(suite, (Row){build_poison, OPERATION_POISON, &i, 0, COVER_TYPES}, poisons[i]);
    }
    suite_run_row(suite, (Row){build_stamped, OPERATION_ZERO, NULL, 0, COVER_FP32}, "stamped");
    suite_run_row(suite, (Row){build_stamped, OPERATION_CHECK, NULL, 0, COVER_FP32}, "stamped");
    for (Stream stream = STREAM_COMPUTE; stream <= STREAM_COMM; stream++) {
        suite_run_row(suite, (Row){build_order, OPERATION_DELAY, &stream, 0, COVER_FP32},
                      streams[stream]);
    }
}
