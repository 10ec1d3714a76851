/* Tensor descriptors. Every tensor has five axes; 2D data has depth one, and a vector is a single
 * position with that many channels. Tensors are always dense. */
#ifndef AMPTRAIN_CORE_TENSOR_H
#define AMPTRAIN_CORE_TENSOR_H

#include <stdbool.h>
#include <stdint.h>

#include "core/number.h"
#include "core/text.h"

enum { AXIS_DEPTH, AXIS_HEIGHT, AXIS_WIDTH, AXIS_COUNT };

/* Kernels index with 32 bits, so larger activations and weights are refused when planning. Resident
 * data sets may be larger. */
#define TENSOR_MAX_ELEMENTS INT64_C(2147483647)

/* A filter is {output channels, input channels per group, kernel size}. */
typedef struct Shape {
    int64_t batch;
    int64_t channels;
    int64_t size[AXIS_COUNT];
} Shape;

typedef enum Layout { LAYOUT_CHANNELS_LAST, LAYOUT_CHANNELS_FIRST } Layout;

/* A batch of zero, as in {0}, means that the tensor is absent. */
typedef struct Tensor {
    Shape shape;
    NumberType type;
    Layout layout;
    void *data;
} Tensor;

/* Where a filter or a pool looks. Padding is the same before and after. */
typedef struct Window {
    int kernel[AXIS_COUNT];
    int stride[AXIS_COUNT];
    int padding[AXIS_COUNT];
    int dilation[AXIS_COUNT]; /* 1 is dense */
} Window;

Shape shape_vector(int64_t count);
int64_t shape_positions(const Shape *shape); /* depth x height x width */
int64_t shape_elements(const Shape *shape);
bool shape_equals(const Shape *left, const Shape *right);
/* One sample as "16x32x32", with the last `spatial_axes` (0 to 3) of its sizes. */
Label shape_describe(const Shape *shape, int spatial_axes);

Tensor tensor_vector(NumberType type, int64_t count, void *data);
bool tensor_is_present(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);
/* The element index of a sample, channel and position (depth-major) in the tensor's layout. */
int64_t tensor_index(const Tensor *tensor, int64_t sample, int64_t channel, int64_t position);

#endif
