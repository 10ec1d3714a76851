/* Builds the operands of a test case. */
#include "tests/device/harness/case.h"

void case_begin(Case *test, Precision precision, Layout layout, uint64_t key) {
    *test = (Case){
        .precision = precision, .type = precision_storage(precision), .layout = layout, .key = key};
}

void case_free(Case *test) {
    for (int i = 0; i < test->buffer_count; i++) {
        buffer_free(&test->buffers[i]);
    }
}

Operation *case_add_operation(Case *test, OperationKind kind) {
    if (test->operation_count == CASE_MAX_OPERATIONS) {
        abort();
    }
    Operation *operation = &test->operations[test->operation_count++];
    operation->kind = kind;
    return operation;
}

static Buffer *add_buffer(Case *test, Tensor like, Form form, int64_t count) {
    if (test->buffer_count == CASE_MAX_BUFFERS) {
        abort();
    }
    Buffer *buffer = &test->buffers[test->buffer_count++];
    buffer_create(buffer, like, form, count);
    return buffer;
}

Buffer *case_operand(const Operation *operation, OperandRole role) {
    return operation->operands[role].data;
}

double case_draw(Case *test, double low, double high) {
    return low + (high - low) * random_uniform(test->key, test->draws++);
}

void case_fill(Case *test, Buffer *buffer, double low, double high) {
    bool whole = buffer_roundoff(buffer->tensor.type) == 0;
    for (int64_t i = 0; i < buffer->count; i++) {
        double value = case_draw(test, low, high);
        buffer->values[i] = whole ? floor(value) : value;
    }
}

void case_add_non_finite(Buffer *buffer) {
    const double values[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < 12; i++) {
        buffer->values[(buffer->count - 1) * i / 11] = values[i % 3];
    }
}

Tensor case_random(Case *test, Tensor like, double low, double high) {
    Buffer *buffer = add_buffer(test, like, FORM_NUMBERS, shape_elements(&like.shape));
    case_fill(test, buffer, low, high);
    return buffer->tensor;
}

Tensor case_poisoned(Case *test, Tensor like) {
    Buffer *buffer = add_buffer(test, like, FORM_NUMBERS, shape_elements(&like.shape));
    buffer->poisoned = true;
    return buffer->tensor;
}

Tensor case_like(const Case *test, Shape shape) {
    return (Tensor){.shape = shape, .type = test->type, .layout = test->layout};
}

Tensor case_activation(Case *test, Shape shape) {
    return case_random(test, case_like(test, shape), -1, 1);
}

Tensor case_result(Case *test, Shape shape, bool accumulate) {
    return accumulate ? case_activation(test, shape) : case_poisoned(test, case_like(test, shape));
}

Tensor case_vector(Case *test, NumberType type, int64_t count, double low, double high) {
    return case_random(test, tensor_vector(type, count, NULL), low, high);
}

Tensor case_bits(Case *test, int64_t bit_count, bool poisoned) {
    int64_t bytes = DIVIDE_UP(bit_count, 8);
    Buffer *buffer = add_buffer(test, tensor_vector(NUMBER_UINT8, bytes, NULL), FORM_BITS, bytes);
    buffer->poisoned = poisoned;
    case_fill(test, buffer, 0, 256);
    buffer->values[bytes - 1] = (int)buffer->values[bytes - 1] >> (bytes * 8 - bit_count);
    return buffer->tensor;
}

Tensor case_state(Case *test, const StepState *state) {
    Tensor like = tensor_vector(NUMBER_UINT8, sizeof *state, NULL);
    Buffer *buffer = add_buffer(test, like, FORM_STATE, STATE_FIELDS);
    buffer_write_state(buffer->values, state);
    return buffer->tensor;
}

Tensor case_ring(Case *test, int slots, int64_t stamps) {
    int64_t bytes = slots * (int64_t)(sizeof(StepResult) + stamps * sizeof(int64_t));
    Tensor like = tensor_vector(NUMBER_UINT8, bytes, NULL);
    Buffer *buffer = add_buffer(test, like, FORM_RING, slots * (SLOT_STAMPS + stamps));
    buffer->slot_stamps = stamps;
    case_fill(test, buffer, -2000, -1000);
    return buffer->tensor;
}

NumberType case_other_type(const Case *test, int distance) {
    return (NumberType)((test->type + distance) % (NUMBER_BF16 + 1));
}

StepState case_typical_state(void) {
    return (StepState){.step = 11,
                       .updates = 6,
                       .cursor = {.epoch = 2, .position = 16},
                       .learning_rate = 0.3F,
                       .loss_scale = 48,
                       .clean_steps = 3,
                       .loss_sum = 1.5,
                       .gradient_square_sum = 2.5,
                       .correct = 4,
                       .counted = 9};
}

Shape case_window_output(Shape input, const Window *window, int64_t channels) {
    Shape output = {.batch = input.batch, .channels = channels};
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        int64_t span = (window->kernel[axis] - 1) * window->dilation[axis] + 1;
        int64_t room = input.size[axis] + 2 * window->padding[axis] - span;
        output.size[axis] = room / window->stride[axis] + 1;
    }
    return output;
}
