/* The product is cut into tiles of twelve vectors, which stay in registers for the whole depth. */
#include "device/cpu/vector/matrix.h"

enum { TILE_VECTORS = 12 };

INLINE void multiply_tile(int rows, int vectors, const MatrixProduct *product, const float *left,
                          const float *right, float *result) {
    Vector sums[TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows * vectors; i++) {
        sums[i] = (Vector){0};
    }
    int64_t row_stride = product->left_row_stride;
    _Pragma("GCC unroll 2") for (int64_t k = product->depth; k > 0; k--) {
        UNROLLED for (int row = 0; row < rows; row++) {
            Vector factor = vector_broadcast(left[row * row_stride]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[row * vectors + v] += factor * vector_read(right + v * LANES);
            }
        }
        left += product->left_depth_stride;
        right += product->right_depth_stride;
    }
    int64_t index = 0;
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            vector_deliver(NUMBER_FP32, result + v * LANES, index, LANES, sums[row * vectors + v],
                           product->accumulate);
        }
        ADVANCE(index, product->result_row_stride);
    }
}

/* Takes tiles of `rows` rows for as long as they fit, and returns the first row that is left. */
INLINE int64_t multiply_tiles(int rows, int vectors, const MatrixProduct *product, int64_t row,
                              const float *right, float *result) {
    /* Two rows alone cannot hide the latency of a multiply-add, so eight are taken as 4 + 4. */
    for (; row + rows <= product->rows && (rows != 6 || row + 8 != product->rows); row += rows) {
        multiply_tile(rows, vectors, product, product->left + row * product->left_row_stride, right,
                      result + row * product->result_row_stride);
    }
    return row;
}

void VARIANT(matrix_multiply)(const MatrixProduct *product) {
    const MatrixProduct local = *product; /* which stores to the result cannot change */
    for (int64_t column = 0; column < local.columns; column += PANEL) {
        const float *right = local.right + column / PANEL * local.right_panel_stride;
        float *result = local.result + column;
        if (column + PANEL <= local.columns) {
            int64_t row = multiply_tiles(6, 2, &local, 0, right, result);
            row = multiply_tiles(4, 2, &local, row, right, result);
            row = multiply_tiles(3, 2, &local, row, right, result);
            multiply_tiles(1, 2, &local, row, right, result);
        } else {
            int64_t row =
                local.rows % 12 == 0 ? multiply_tiles(12, 1, &local, 0, right, result) : 0;
            row = multiply_tiles(8, 1, &local, row, right, result);
            row = multiply_tiles(3, 1, &local, row, right, result);
            multiply_tiles(1, 1, &local, row, right, result);
        }
    }
}
