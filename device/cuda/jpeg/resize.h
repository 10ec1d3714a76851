/* Crops and resizes a batch of decoded pictures of different sizes, in one launch. */
#ifndef AMPTRAIN_DEVICE_CUDA_JPEG_RESIZE_H
#define AMPTRAIN_DEVICE_CUDA_JPEG_RESIZE_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "core/jpeg_decoder.h"

/* Output pixel i is centred on `origin + i * scale`, and sees the source's pixels in [low, high).
 */
typedef struct ResizeAxis {
    float origin;
    float scale;
    unsigned short low;
    unsigned short high;
    bool repeats_chroma; /* in pairs of pixels */
} ResizeAxis;

typedef struct ResizeSource {
    const unsigned char *pixels; /* RGB */
    unsigned pitch;
    unsigned short height;
    unsigned short width;
    ResizeAxis rows;
    ResizeAxis columns;
} ResizeSource;

typedef struct EdgeRows {
    JpegRow first;
    JpegRow last;
} EdgeRows;

/* Small enough to be a kernel's argument. */
typedef struct ResizeBatch {
    ResizeSource sources[JPEG_MAX_BATCH];
    int count;
    int height;
    int width;
    int channels;
    unsigned char *samples; /* one after the other */
    EdgeRows *edges;        /* of each source, in pinned memory */
} ResizeBatch;

cudaError_t resize_launch(const ResizeBatch *batch, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
