/* The transforms of Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv 1509.09308). A 6x6 patch of the
 * input and a 3x3 filter each become 36 points; their products, point by point, become a 4x4 tile
 * of the output. Channels are last and a multiple of LANES. */
#ifndef AMPTRAIN_DEVICE_CPU_VECTOR_WINOGRAD_TILES_H
#define AMPTRAIN_DEVICE_CPU_VECTOR_WINOGRAD_TILES_H

#include "device/cpu/vector/vector.h"

enum { FILTER_SIDE = 3, TILE_SIDE = 4, PATCH_SIDE = 6, POINTS = PATCH_SIDE * PATCH_SIDE };

/* Consecutive tiles, counted along rows and then through the slices of the batch. Point p of the
 * i-th starts at points[p * point_stride + i * (its channels)]. */
typedef struct Tiles {
    int64_t per_row;
    int64_t per_column;
    int64_t slices; /* the depth of a sample */
    int64_t first;
    int64_t count;
    float *points;
    int64_t point_stride;
} Tiles;

/* A patch has the channels of `kernel[AXIS_DEPTH]` slices, one after another. `zeros` is as long
 * as a row of the images. */
void VARIANT(winograd_read_patches)(const Tiles *tiles, const Tensor *images, const Window *window,
                                    const void *zeros);
void VARIANT(winograd_write_tiles)(const Tiles *tiles, const Tensor *images, bool accumulate);
/* The transpose of writing: takes an output's gradient to the points. */
void VARIANT(winograd_read_tiles)(const Tiles *tiles, const Tensor *images, const void *zeros);

void VARIANT(winograd_expand_filter)(const Vector *taps, float *points, int64_t point_stride);
/* Its transpose: takes the gradient of the points to the nine taps. */
void VARIANT(winograd_reduce_filter)(const float *points, int64_t point_stride, Vector *taps);

#endif
