/* Each transform is a one-dimensional one applied down the columns and then along the rows. The
 * polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. These lose several times less to
 * rounding than the usual +-1 and +-2, and their powers are still exact in FP32. */
#include "device/cpu/vector/winograd_tiles.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* The denominators of Lagrange's polynomials, which go with the filter. */
#define ZERO_WEIGHT (1 / (NEAR2 * FAR2))
#define NEAR_WEIGHT (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_WEIGHT (1 / (2 * FAR2 * (FAR2 - NEAR2)))

/* These read `in` in order and write `out` at every `step`th place. */
INLINE void expand_patch(const Vector *in, Vector *out, int step) {
    Vector near_even = in[4] - FAR2 * in[2];
    Vector near_odd = in[3] - FAR2 * in[1];
    Vector far_even = in[4] - NEAR2 * in[2];
    Vector far_odd = in[3] - NEAR2 * in[1];
    out[0] = in[4] - (NEAR2 + FAR2) * in[2] + NEAR2 * FAR2 * in[0];
    out[step] = near_even + NEAR * near_odd;
    out[2 * step] = near_even - NEAR * near_odd;
    out[3 * step] = far_even + FAR * far_odd;
    out[4 * step] = far_even - FAR * far_odd;
    out[5 * step] = in[5] - (NEAR2 + FAR2) * in[3] + NEAR2 * FAR2 * in[1];
}

INLINE void reduce_tile(const Vector *in, Vector *out, int step) {
    Vector near_even = in[1] + in[2];
    Vector near_odd = in[1] - in[2];
    Vector far_even = in[3] + in[4];
    Vector far_odd = in[3] - in[4];
    out[0] = in[0] + near_even + far_even;
    out[step] = NEAR * near_odd + FAR * far_odd;
    out[2 * step] = NEAR2 * near_even + FAR2 * far_even;
    out[3 * step] = in[5] + NEAR * NEAR2 * near_odd + FAR * FAR2 * far_odd;
}

INLINE void expand_tile(const Vector *in, Vector *out, int step) {
    Vector near_even = in[0] + NEAR2 * in[2];
    Vector near_odd = in[1] + NEAR2 * in[3];
    Vector far_even = in[0] + FAR2 * in[2];
    Vector far_odd = in[1] + FAR2 * in[3];
    out[0] = in[0];
    out[step] = near_even + NEAR * near_odd;
    out[2 * step] = near_even - NEAR * near_odd;
    out[3 * step] = far_even + FAR * far_odd;
    out[4 * step] = far_even - FAR * far_odd;
    out[5 * step] = in[3];
}

INLINE void expand_taps(const Vector *in, Vector *out, int step) {
    Vector near_even = in[0] + NEAR2 * in[2];
    Vector far_even = in[0] + FAR2 * in[2];
    out[0] = in[0] * ZERO_WEIGHT;
    out[step] = (near_even + NEAR * in[1]) * NEAR_WEIGHT;
    out[2 * step] = (near_even - NEAR * in[1]) * NEAR_WEIGHT;
    out[3 * step] = (far_even + FAR * in[1]) * FAR_WEIGHT;
    out[4 * step] = (far_even - FAR * in[1]) * FAR_WEIGHT;
    out[5 * step] = in[2];
}

INLINE void reduce_taps(const Vector *in, Vector *out, int step) {
    Vector near_even = (in[1] + in[2]) * NEAR_WEIGHT;
    Vector far_even = (in[3] + in[4]) * FAR_WEIGHT;
    out[0] = in[0] * ZERO_WEIGHT + near_even + far_even;
    out[step] = (in[1] - in[2]) * (NEAR * NEAR_WEIGHT) + (in[3] - in[4]) * (FAR * FAR_WEIGHT);
    out[2 * step] = in[5] + NEAR2 * near_even + FAR2 * far_even;
}

/* `side` says which of the three it is. */
INLINE void expand(int side, const Vector *in, Vector *out, int step) {
    if (side == PATCH_SIDE) {
        expand_patch(in, out, step);
    } else if (side == TILE_SIDE) {
        expand_tile(in, out, step);
    } else {
        expand_taps(in, out, step);
    }
}

/* Finishes a transform whose columns are done: six rows of `side` vectors. */
INLINE void expand_rows(int side, const Vector *half, float *points, int64_t point_stride) {
    for (int i = 0; i < PATCH_SIDE; i++) {
        Vector row[PATCH_SIDE];
        expand(side, half + i * side, row, 1);
        UNROLLED for (int j = 0; j < PATCH_SIDE; j++) {
            vector_write(points + j * point_stride, row[j]);
        }
        points += PATCH_SIDE * point_stride;
    }
}

/* Starts a transform from the points, and leaves `side` rows of six vectors. */
INLINE void reduce_columns(int side, const float *points, int64_t point_stride, Vector *half) {
    for (int j = 0; j < PATCH_SIDE; j++) {
        Vector column[PATCH_SIDE];
        UNROLLED for (int i = 0; i < PATCH_SIDE; i++) {
            column[i] = vector_read(points + (i * PATCH_SIDE + j) * point_stride);
        }
        if (side == TILE_SIDE) {
            reduce_tile(column, half + j, PATCH_SIDE);
        } else {
            reduce_taps(column, half + j, PATCH_SIDE);
        }
    }
}

/* The top left corner of a tile. */
typedef struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
} Corner;

INLINE Corner first_corner(const Tiles *tiles) {
    int64_t row = tiles->first / tiles->per_row;
    return (Corner){row / tiles->per_column, row % tiles->per_column * TILE_SIDE,
                    tiles->first % tiles->per_row * TILE_SIDE};
}

INLINE Corner next_corner(const Tiles *tiles, Corner corner) {
    if (corner.x + TILE_SIDE < tiles->per_row * TILE_SIDE) {
        return (Corner){corner.image, corner.y, corner.x + TILE_SIDE};
    }
    if (corner.y + TILE_SIDE < tiles->per_column * TILE_SIDE) {
        return (Corner){corner.image, corner.y + TILE_SIDE, 0};
    }
    return (Corner){corner.image + 1, 0, 0};
}

INLINE void read_square(NumberType type, int side, const Tensor *images, Corner corner,
                        const void *zeros, float *points, int64_t point_stride) {
    int64_t height = images->shape.size[AXIS_HEIGHT];
    int64_t width = images->shape.size[AXIS_WIDTH];
    int64_t channels = images->shape.channels;
    const void *rows[PATCH_SIDE];
    UNROLLED for (int i = 0; i < side; i++) {
        int64_t y = corner.y + i;
        int64_t start = (corner.image * height + y) * width * channels;
        rows[i] = y >= 0 && y < height ? element_address(images, start) : zeros;
    }
    for (int64_t c = 0; c < channels; c += LANES) {
        Vector half[POINTS];
        for (int j = 0; j < side; j++) {
            int64_t x = corner.x + j;
            Vector column[PATCH_SIDE] = {{0}};
            if (x >= 0 && x < width) {
                UNROLLED for (int i = 0; i < side; i++) {
                    column[i] = vector_load(type, rows[i], x * channels + c, LANES);
                }
            }
            expand(side, column, half + j, side);
        }
        expand_rows(side, half, points + c, point_stride);
    }
}

INLINE void read_squares(NumberType type, int side, Tiles tiles, Tensor images, int top, int left,
                         const void *zeros) {
    images.type = type;
    Corner corner = first_corner(&tiles);
    for (int64_t i = 0; i < tiles.count; i++, corner = next_corner(&tiles, corner)) {
        read_square(type, side, &images, (Corner){corner.image, corner.y - top, corner.x - left},
                    zeros, tiles.points + i * images.shape.channels, tiles.point_stride);
    }
}

void VARIANT(winograd_read_patches)(const Tiles *tiles, const Tensor *images,
                                    const int padding[AXIS_COUNT], const void *zeros) {
    FOR_TYPE(read_squares, images->type, PATCH_SIDE, *tiles, *images, padding[AXIS_HEIGHT],
             padding[AXIS_WIDTH], zeros);
}

void VARIANT(winograd_read_tiles)(const Tiles *tiles, const Tensor *images, const void *zeros) {
    FOR_TYPE(read_squares, images->type, TILE_SIDE, *tiles, *images, 0, 0, zeros);
}

INLINE void write_tile(NumberType type, const Tensor *images, Corner corner, const float *points,
                       int64_t point_stride, bool accumulate) {
    int64_t height = images->shape.size[AXIS_HEIGHT];
    int64_t width = images->shape.size[AXIS_WIDTH];
    int64_t channels = images->shape.channels;
    int64_t start = ((corner.image * height + corner.y) * width + corner.x) * channels;
    for (int64_t c = 0; c < channels; c += LANES) {
        Vector half[TILE_SIDE * PATCH_SIDE];
        reduce_columns(TILE_SIDE, points + c, point_stride, half);
        for (int i = 0; i < TILE_SIDE && corner.y + i < height; i++) {
            Vector row[TILE_SIDE];
            reduce_tile(half + i * PATCH_SIDE, row, 1);
            UNROLLED for (int j = 0; j < TILE_SIDE; j++) {
                if (corner.x + j < width) {
                    vector_deliver(type, images->data, start + (i * width + j) * channels + c,
                                   LANES, row[j], accumulate);
                }
            }
        }
    }
}

INLINE void write_tiles(NumberType type, Tiles tiles, Tensor images, bool accumulate) {
    Corner corner = first_corner(&tiles);
    for (int64_t i = 0; i < tiles.count; i++, corner = next_corner(&tiles, corner)) {
        write_tile(type, &images, corner, tiles.points + i * images.shape.channels,
                   tiles.point_stride, accumulate);
    }
}

void VARIANT(winograd_write_tiles)(const Tiles *tiles, const Tensor *images, bool accumulate) {
    FOR_TYPE(write_tiles, images->type, *tiles, *images, accumulate);
}

void VARIANT(winograd_expand_filter)(const Vector *taps, float *points, int64_t point_stride) {
    Vector half[PATCH_SIDE * FILTER_SIDE];
    for (int j = 0; j < FILTER_SIDE; j++) {
        Vector column[] = {taps[j], taps[FILTER_SIDE + j], taps[2 * FILTER_SIDE + j]};
        expand_taps(column, half + j, FILTER_SIDE);
    }
    expand_rows(FILTER_SIDE, half, points, point_stride);
}

void VARIANT(winograd_reduce_filter)(const float *points, int64_t point_stride, Vector *taps) {
    Vector half[FILTER_SIDE * PATCH_SIDE];
    reduce_columns(FILTER_SIDE, points, point_stride, half);
    for (int i = 0; i < FILTER_SIDE; i++) {
        reduce_taps(half + i * PATCH_SIDE, taps + i * FILTER_SIDE, 1);
    }
}
