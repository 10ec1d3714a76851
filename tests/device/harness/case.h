/* A test case: a few operations, and the buffers that their operands name. */
#ifndef AMPTRAIN_TESTS_DEVICE_HARNESS_CASE_H
#define AMPTRAIN_TESTS_DEVICE_HARNESS_CASE_H

#include "device/device.h"
#include "tests/device/harness/buffer.h"

enum { CASE_MAX_OPERATIONS = 6, CASE_MAX_BUFFERS = 24 };

typedef struct Case Case;

struct Case {
    Precision precision;
    NumberType type; /* of activations */
    Layout layout;
    uint64_t key;
    uint64_t draws;

    Operation operations[CASE_MAX_OPERATIONS];
    Stream streams[CASE_MAX_OPERATIONS];
    int operation_count;
    bool chained; /* offered as one task around its convolution or linear operation */
    bool offers_weight_gradient; /* its last operation, to that task */
    Buffer buffers[CASE_MAX_BUFFERS];
    int buffer_count;

    /* A further check of the memory after each launch, for what no reference can predict. */
    void (*verify)(const Case *test, const unsigned char *memory, Text *faults);
};

void case_begin(Case *test, Precision precision, Layout layout, uint64_t key);
void case_free(Case *test);

Operation *case_add_operation(Case *test, OperationKind kind);
/* NULL when the operand is absent. */
Buffer *case_operand(const Operation *operation, OperandRole role);
double case_draw(Case *test, double low, double high);
void case_fill(Case *test, Buffer *buffer, double low, double high);
/* Puts NaN and both infinities at a few places. */
void case_add_non_finite(Buffer *buffer);

/* Each of these adds a buffer and returns its tensor, to be used as an operand. */
Tensor case_random(Case *test, Tensor like, double low, double high);
Tensor case_poisoned(Case *test, Tensor like);
Tensor case_activation(Case *test, Shape shape); /* in [-1, 1) */
/* Poisoned, or random if the operation adds to it. */
Tensor case_result(Case *test, Shape shape, bool accumulate);
Tensor case_vector(Case *test, NumberType type, int64_t count, double low, double high);
Tensor case_bits(Case *test, int64_t bit_count, bool poisoned);
Tensor case_state(Case *test, const StepState *state);
Tensor case_ring(Case *test, int slots, int64_t stamps);

/* A tensor in the case's type and layout, without a buffer. */
Tensor case_like(const Case *test, Shape shape);
/* The float type `distance` places after the case's own, for operands of mixed types. */
NumberType case_other_type(const Case *test, int distance);
/* A state in mid-training, with no field that gathers at zero but the two for bad values. */
StepState case_typical_state(void);
Shape case_window_output(Shape input, const Window *window, int64_t channels);

#endif
