#include "core/tensor.h"

#include <inttypes.h>
#include <string.h>

Shape shape_vector(int64_t count) {
    return (Shape){1, count, {1, 1, 1}};
}

int64_t shape_positions(const Shape *shape) {
    return shape->size[AXIS_DEPTH] * shape->size[AXIS_HEIGHT] * shape->size[AXIS_WIDTH];
}

int64_t shape_elements(const Shape *shape) {
    return shape->batch * shape->channels * shape_positions(shape);
}

bool shape_equals(const Shape *left, const Shape *right) {
    return memcmp(left, right, sizeof *left) == 0;
}

Label shape_describe(const Shape *shape, int spatial_axes) {
    Label label;
    TEXT_SET(label.characters, "%" PRId64, shape->channels);
    for (int axis = AXIS_COUNT - spatial_axes; axis < AXIS_COUNT; axis++) {
        size_t length = strlen(label.characters);
        text_format(label.characters + length, sizeof label.characters - length, "x%" PRId64,
                    shape->size[axis]);
    }
    return label;
}

Tensor tensor_vector(NumberType type, int64_t count, void *data) {
    return (Tensor){shape_vector(count), type, LAYOUT_CHANNELS_LAST, data};
}

bool tensor_is_present(const Tensor *tensor) {
    return tensor->shape.batch > 0;
}

size_t tensor_bytes(const Tensor *tensor) {
    return (size_t)shape_elements(&tensor->shape) * number_size(tensor->type);
}

int64_t tensor_index(const Tensor *tensor, int64_t sample, int64_t channel, int64_t position) {
    int64_t positions = shape_positions(&tensor->shape);
    int64_t channels = tensor->shape.channels;
    if (tensor->layout == LAYOUT_CHANNELS_LAST) {
        return (sample * positions + position) * channels + channel;
    }
    return (sample * channels + channel) * positions + position;
}
