/* Coordinates in a tensor, for kernels in which a thread makes one pack of the result. Packs are
 * wide only channels-last, where they hold neighbouring channels. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_GEOMETRY_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_GEOMETRY_CUH

#include "device/cuda/kernels/numbers.cuh"

struct Place {
    uint32_t sample;
    uint32_t channel;
    int at[AXIS_COUNT];
};

struct Geometry {
    Divisor channels;
    Divisor size[AXIS_COUNT];
    uint32_t elements;
    uint32_t positions;
    uint32_t sample_stride;
    uint32_t channel_stride;
    uint32_t position_stride;
    bool channels_last;

    DEVICE_INLINE Place locate(uint32_t index) const {
        Place place;
        place.channel = channels_last ? channels.split(index) : 0;
#pragma unroll
        for (int axis = AXIS_WIDTH; axis >= AXIS_DEPTH; axis--) {
            place.at[axis] = (int)size[axis].split(index);
        }
        if (!channels_last) {
            place.channel = channels.split(index);
        }
        place.sample = index;
        return place;
    }

    DEVICE_INLINE bool contains(int axis, int coordinate) const {
        return (uint32_t)coordinate < size[axis].value;
    }

    DEVICE_INLINE uint32_t position(int z, int y, int x) const {
        return (z * size[AXIS_HEIGHT].value + y) * size[AXIS_WIDTH].value + x;
    }

    /* With the sample and channel of `place`, at another position. */
    DEVICE_INLINE uint32_t index(const Place &place, uint32_t position) const {
        return place.sample * sample_stride + place.channel * channel_stride +
               position * position_stride;
    }

    DEVICE_INLINE uint32_t index(const Place &place, int z, int y, int x) const {
        return index(place, position(z, y, x));
    }
};

inline Geometry geometry_make(const Tensor *tensor) {
    const Shape *shape = &tensor->shape;
    Geometry geometry;
    geometry.channels = divisor_make(shape->channels);
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        geometry.size[axis] = divisor_make(shape->size[axis]);
    }
    geometry.elements = (uint32_t)shape_elements(shape);
    geometry.positions = (uint32_t)shape_positions(shape);
    geometry.channels_last = tensor->layout == LAYOUT_CHANNELS_LAST || geometry.positions == 1;
    geometry.sample_stride = geometry.channels.value * geometry.positions;
    geometry.channel_stride = geometry.channels_last ? 1 : geometry.positions;
    geometry.position_stride = geometry.channels_last ? geometry.channels.value : 1;
    return geometry;
}

inline bool geometry_is_wide(const Geometry &geometry) {
    return geometry.channels_last && geometry.channels.value % WIDE == 0;
}

/* An operation that makes OUTPUT from an INPUT of another shape. */
struct Mapping {
    Geometry from;
    Geometry to;
    const void *input;
    void *output;
    NumberType type;
    int width;
    bool accumulate;

    /* For one thread per pack of OUTPUT. */
    uint32_t blocks() const {
        return divide_up(to.elements / width, BLOCK_THREADS);
    }
};

inline Mapping mapping_make(const Operation *operation) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    const Tensor *output = &operation->operands[OPERAND_OUTPUT];
    Mapping mapping;
    mapping.from = geometry_make(input);
    mapping.to = geometry_make(output);
    mapping.input = input->data;
    mapping.output = output->data;
    mapping.type = input->type;
    mapping.width = geometry_is_wide(mapping.from) && geometry_is_wide(mapping.to) ? WIDE : 1;
    mapping.accumulate = operation->accumulate;
    return mapping;
}

#endif
