/* Products of small FP32 matrices that are already in cache, on one thread. */
#ifndef AMPTRAIN_DEVICE_CPU_VECTOR_MATRIX_H
#define AMPTRAIN_DEVICE_CPU_VECTOR_MATRIX_H

#include "device/cpu/vector/vector.h"

/* The columns that the inner loop covers at once. */
enum { PANEL = 2 * LANES };

/* result = left * right, or result += that. `columns` is a multiple of LANES. Strides are in
 * floats, and are named for the index that they step. */
typedef struct MatrixProduct {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    const float *left;
    int64_t left_row_stride;
    int64_t left_depth_stride;
    const float *right;
    int64_t right_depth_stride;
    int64_t right_panel_stride; /* PANEL for a plain row-major matrix */
    float *result;
    int64_t result_row_stride;
    bool accumulate;
} MatrixProduct;

void VARIANT(matrix_multiply)(const MatrixProduct *product);

/* A right-hand matrix stored panel by panel is read in order. This is where an element goes; the
 * strides are PANEL and depth * PANEL. */
INLINE int64_t packed_index(int64_t depth, int64_t row, int64_t column) {
    return (column / PANEL * depth + row) * PANEL + column % PANEL;
}

#endif
