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
    UNROLLED for (int i = 0; i < PATCH_SIDE; i++) {
        Vector row[PATCH_SIDE];
        expand(side, half + i * side, row, 1);
        UNROLLED for (int j = 0; j < PATCH_SIDE; j++) {
            vector_write(points, row[j]);
            ADVANCE(points, point_stride);
        }
    }
}

/* Starts a transform from the points, along their rows. Leaves `side` columns of six vectors. */
INLINE void reduce_rows(int side, const float *points, int64_t point_stride, Vector *half) {
    UNROLLED for (int i = 0; i < PATCH_SIDE; i++) {
        Vector row[PATCH_SIDE];
        UNROLLED for (int j = 0; j < PATCH_SIDE; j++) {
            row[j] = vector_read(points);
            ADVANCE(points, point_stride);
        }
        if (side == TILE_SIDE) {
            reduce_tile(row, half + i, PATCH_SIDE);
        } else {
            reduce_taps(row, half + i, PATCH_SIDE);
        }
    }
}

/* The top left corner of a tile. */
typedef struct Corner {
    int64_t sample;
    int64_t z;
    int64_t y;
    int64_t x;
} Corner;

INLINE Corner first_corner(const Tiles *tiles) {
    int64_t row = tiles->first / tiles->per_row;
    int64_t slice = row / tiles->per_column;
    return (Corner){slice / tiles->slices, slice % tiles->slices,
                    row % tiles->per_column * TILE_SIDE, tiles->first % tiles->per_row * TILE_SIDE};
}

INLINE Corner next_corner(const Tiles *tiles, Corner corner) {
    if (corner.x + TILE_SIDE < tiles->per_row * TILE_SIDE) {
        return (Corner){corner.sample, corner.z, corner.y, corner.x + TILE_SIDE};
    }
    if (corner.y + TILE_SIDE < tiles->per_column * TILE_SIDE) {
        return (Corner){corner.sample, corner.z, corner.y + TILE_SIDE, 0};
    }
    return corner.z + 1 < tiles->slices ? (Corner){corner.sample, corner.z + 1, 0, 0}
                                        : (Corner){corner.sample + 1, 0, 0, 0};
}

INLINE int64_t corner_line(const Shape *shape, Corner corner) {
    return (corner.sample * shape->size[AXIS_DEPTH] + corner.z) * shape->size[AXIS_HEIGHT] +
           corner.y;
}

INLINE void read_square(NumberType type, int side, const Tensor *images, Corner corner,
                        const void *zeros, float *points, int64_t point_stride) {
    int64_t height = images->shape.size[AXIS_HEIGHT];
    int64_t width = images->shape.size[AXIS_WIDTH];
    int64_t channels = images->shape.channels;
    bool inside = corner.z >= 0 && corner.z < images->shape.size[AXIS_DEPTH];
    const void *rows[PATCH_SIDE];
    UNROLLED for (int i = 0; i < side; i++) {
        int64_t y = corner.y + i;
        int64_t start = (corner_line(&images->shape, corner) + i) * width * channels;
        rows[i] = inside && y >= 0 && y < height ? element_address(images, start) : zeros;
    }
    for (int64_t c = 0; c < channels; c += LANES) {
        Vector half[POINTS];
        int64_t index = corner.x * channels + c;
        UNROLLED for (int j = 0; j < side; j++) {
            int64_t x = corner.x + j;
            if (__builtin_expect(x >= 0 && x < width, 1)) {
                Vector column[PATCH_SIDE];
                UNROLLED for (int i = 0; i < side; i++) {
                    column[i] = vector_load(type, rows[i], index, LANES);
                }
                expand(side, column, half + j, side);
            } else {
                UNROLLED for (int i = 0; i < PATCH_SIDE; i++) {
                    half[i * side + j] = (Vector){0};
                }
            }
            ADVANCE(index, channels);
        }
        expand_rows(side, half, points + c, point_stride);
    }
}

INLINE void read_squares(NumberType type, int side, Tiles tiles, Tensor images, Window window,
                         const void *zeros) {
    images.type = type;
    Corner corner = first_corner(&tiles);
    for (int64_t i = 0; i < tiles.count; i++, corner = next_corner(&tiles, corner)) {
        Corner square = {corner.sample, corner.z - window.padding[AXIS_DEPTH],
                         corner.y - window.padding[AXIS_HEIGHT],
                         corner.x - window.padding[AXIS_WIDTH]};
        for (int slice = 0; slice < window.kernel[AXIS_DEPTH]; slice++, square.z++) {
            read_square(type, side, &images, square, zeros, tiles.points, tiles.point_stride);
            tiles.points += images.shape.channels;
        }
    }
}

void VARIANT(winograd_read_patches)(const Tiles *tiles, const Tensor *images, const Window *window,
                                    const void *zeros) {
    FOR_TYPE(read_squares, images->type, PATCH_SIDE, *tiles, *images, *window, zeros);
}

void VARIANT(winograd_read_tiles)(const Tiles *tiles, const Tensor *images, const void *zeros) {
    FOR_TYPE(read_squares, images->type, TILE_SIDE, *tiles, *images,
             (Window){.kernel[AXIS_DEPTH] = 1}, zeros);
}

INLINE void write_tile(NumberType type, const Tensor *images, Corner corner, const float *points,
                       int64_t point_stride, bool whole, bool accumulate) {
    int64_t height = images->shape.size[AXIS_HEIGHT];
    int64_t width = images->shape.size[AXIS_WIDTH];
    int64_t channels = images->shape.channels;
    int64_t start = (corner_line(&images->shape, corner) * width + corner.x) * channels;
    for (int64_t c = 0; c < channels; c += LANES) {
        Vector half[TILE_SIDE * PATCH_SIDE];
        reduce_rows(TILE_SIDE, points + c, point_stride, half);
        int64_t top = start + c;
        UNROLLED for (int j = 0; j < TILE_SIDE; j++) {
            Vector column[TILE_SIDE];
            reduce_tile(half + j * PATCH_SIDE, column, 1);
            int64_t index = top;
            UNROLLED for (int i = 0; i < TILE_SIDE; i++) {
                if (whole || (corner.y + i < height && corner.x + j < width)) {
                    vector_deliver(type, images->data, index, LANES, column[i], accumulate);
                }
                ADVANCE(index, width * channels);
            }
            ADVANCE(top, channels);
        }
    }
}

INLINE void write_tiles(NumberType type, Tiles tiles, Tensor images, bool accumulate) {
    Corner corner = first_corner(&tiles);
    for (int64_t i = 0; i < tiles.count; i++, corner = next_corner(&tiles, corner)) {
        const float *points = tiles.points + i * images.shape.channels;
        if (corner.y + TILE_SIDE > images.shape.size[AXIS_HEIGHT] ||
            corner.x + TILE_SIDE > images.shape.size[AXIS_WIDTH]) {
            write_tile(type, &images, corner, points, tiles.point_stride, false, accumulate);
        } else if (accumulate) {
            write_tile(type, &images, corner, points, tiles.point_stride, true, true);
        } else {
            write_tile(type, &images, corner, points, tiles.point_stride, true, false);
        }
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
    reduce_rows(FILTER_SIDE, points, point_stride, half);
    for (int j = 0; j < FILTER_SIDE; j++) {
        reduce_taps(half + j * PATCH_SIDE, taps + j, FILTER_SIDE);
    }
}
