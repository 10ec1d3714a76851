/* Lays a case out in memory, and checks that memory after a launch. */
#include "tests/device/harness/image.h"

#include <string.h>

#include "tests/device/harness/compare.h"
#include "tests/device/reference/reference.h"

enum { GUARD_BYTES = 1024, NAN_BYTE = 0xFF, GARBAGE_BYTE = 0xA5 };

static size_t region_start(const Buffer *buffer) {
    return (buffer->offset - GUARD_BYTES) / GUARD_BYTES * GUARD_BYTES;
}

static size_t region_end(const Buffer *buffer) {
    return ROUND_UP(buffer->offset + tensor_bytes(&buffer->tensor) + GUARD_BYTES, GUARD_BYTES);
}

/* Each operand gets the least alignment that the specification promises. */
static size_t place_buffers(Case *test, bool shared, size_t end) {
    for (int i = 0; i < test->buffer_count; i++) {
        Buffer *buffer = &test->buffers[i];
        if ((buffer->form == FORM_RING) == shared) {
            bool stamp = buffer->tensor.type == NUMBER_INT64 && buffer->poisoned;
            buffer->offset = end + GUARD_BYTES + (stamp ? 8 : 16);
            end = region_end(buffer);
        }
    }
    return end;
}

/* NaN around an input shows a stray read. Around an output it could hide a stray addition, and in
 * an integer it would be the label -1. */
static void write_buffer(Buffer *buffer, unsigned char *memory) {
    int invalid = buffer_is_float(buffer) ? NAN_BYTE : GARBAGE_BYTE;
    memset(memory + region_start(buffer), buffer->poisoned ? GARBAGE_BYTE : invalid,
           region_end(buffer) - region_start(buffer));
    if (buffer->poisoned) {
        memset(memory + buffer->offset, invalid, tensor_bytes(&buffer->tensor));
    } else {
        buffer_encode(buffer, memory + buffer->offset);
        buffer_decode(buffer, memory + buffer->offset, buffer->values);
    }
}

Image image_create(Case *test) {
    Image image = {.device_bytes = place_buffers(test, false, 0)};
    image.bytes = place_buffers(test, true, image.device_bytes);
    image.initial = buffer_allocate((int64_t)image.bytes, 1);
    for (int i = 0; i < test->buffer_count; i++) {
        write_buffer(&test->buffers[i], image.initial);
    }
    return image;
}

static void pass_on(Buffer *link, const Operation *next, const unsigned char *result) {
    if (link == NULL || next->kind == OPERATION_SPLIT) { /* which may not have been stored */
        return;
    }
    double roundoff = buffer_roundoff(link->tensor.type);
    bool only_masks = next->kind == OPERATION_BATCHNORM_GRADIENT_SUMS;
    if (case_operand(next, OPERAND_OUTPUT) == link && !only_masks) {
        /* Overwritten in place, so the back end's value cannot be seen. */
        for (int64_t i = 0; i < link->count; i++) {
            link->slack[i] += roundoff * fabs(link->values[i]);
        }
        return;
    }
    link->expected = link->values;
    link->values = buffer_allocate(link->count, sizeof(double));
    link->noise = roundoff;
    buffer_decode(link, result + link->offset, link->values);
}

void image_predict(Case *test, const unsigned char *result) {
    for (int i = 0; i < test->operation_count; i++) {
        const Operation *operation = &test->operations[i];
        reference_run(operation);
        if (test->chained && i + 1 < test->operation_count - test->offers_weight_gradient) {
            pass_on(case_operand(operation, OPERAND_OUTPUT), operation + 1, result);
        }
    }
    for (int i = 0; i < test->buffer_count; i++) {
        Buffer *buffer = &test->buffers[i];
        if (buffer->expected == NULL) {
            buffer->expected = buffer->values;
            buffer->values = NULL;
        }
    }
}

static Label name_buffer(const Case *test, const Buffer *buffer) {
    static const char *const roles[OPERAND_COUNT] = {
        "INPUT",   "OUTPUT",          "SECOND_INPUT",  "SECOND_OUTPUT", "SAVED",        "WEIGHT",
        "BIAS",    "WEIGHT_GRADIENT", "BIAS_GRADIENT", "MASK",          "SUMS",         "MOMENTS",
        "RUNNING", "FIRST_MOMENT",    "SECOND_MOMENT", "STATE",         "COEFFICIENTS", "ADDEND"};
    Label name = {"unused"};
    for (int i = test->operation_count - 1; i >= 0; i--) {
        const Operation *operation = &test->operations[i];
        for (int role = 0; role < OPERAND_COUNT; role++) {
            if (case_operand(operation, role) == buffer) {
                TEXT_SET(name.characters, "%s %s", operation_name(operation->kind), roles[role]);
            }
        }
    }
    return name;
}

static void check_unchanged(const Buffer *buffer, const unsigned char *before,
                            const unsigned char *after, size_t start, size_t end, const char *name,
                            Text *faults) {
    if (memcmp(before + start, after + start, end - start) == 0) {
        return;
    }
    while (before[start] == after[start]) {
        start++;
    }
    ptrdiff_t byte = (ptrdiff_t)start - (ptrdiff_t)buffer->offset;
    ptrdiff_t bytes = (ptrdiff_t)tensor_bytes(&buffer->tensor);
    text_append(faults, " | %s: %s written at byte %td of %td", name,
                byte < 0 || byte >= bytes ? "guard" : "read-only operand", byte, bytes);
}

void image_check(const Case *test, const Image *image, const unsigned char *result, Text *faults) {
    for (int i = 0; i < test->buffer_count; i++) {
        const Buffer *buffer = &test->buffers[i];
        Label label = name_buffer(test, buffer);
        const char *name = label.characters;
        size_t end = buffer->offset + tensor_bytes(&buffer->tensor);
        check_unchanged(buffer, image->initial, result, region_start(buffer),
                        buffer->written ? buffer->offset : end, name, faults);
        check_unchanged(buffer, image->initial, result, end, region_end(buffer), name, faults);
        if (buffer->written) {
            double *actual = buffer_allocate(buffer->count, sizeof(double));
            buffer_decode(buffer, result + buffer->offset, actual);
            compare_values(buffer, actual, name, faults);
            free(actual);
        }
    }
    if (test->verify != NULL) {
        test->verify(test, result, faults);
    }
}
