/* Between the loader, which reads JPEG files and chooses their crops, and a device that decodes and
 * resizes them. */
#ifndef AMPTRAIN_CORE_JPEG_DECODER_H
#define AMPTRAIN_CORE_JPEG_DECODER_H

#include "core/tensor.h"

enum { JPEG_MAX_BATCH = 64, JPEG_PROBES = 64 };

/* A decoded row's RGB values at the columns `i * width / JPEG_PROBES`. */
typedef struct JpegRow {
    unsigned char values[JPEG_PROBES * 3];
} JpegRow;

/* Resizes the source's span [start, start + length) to `resized` pixels, and keeps those from
 * `offset` on. */
typedef struct ImageSpan {
    double start;
    double length;
    double resized;
    double offset;
} ImageSpan;

typedef struct ImageRegion {
    ImageSpan rows;
    ImageSpan columns;
} ImageRegion;

typedef struct JpegJob {
    unsigned char *bytes; /* NULL: there is nothing to decode */
    size_t size;
    int height;
    int width;
    ImageRegion region;
    unsigned char *sample; /* where it goes: UINT8, channels-last, in host memory */
    bool is_decoded;       /* stays false if the decoder declines the file */
    bool halves_rows;      /* of its chroma, as the decoder finds */
    bool halves_columns;
    JpegRow first_row; /* for the caller to check */
} JpegJob;

typedef struct JpegSettings {
    Shape sample; /* 2D, of one or three channels */
    int threads;  /* that will call it */
    bool avoids_hardware;
} JpegSettings;

typedef struct JpegDecoder {
    /* Takes up to JPEG_MAX_BATCH jobs, and returns when their samples are written. Any thread may
     * call it, also during a step. A sample does not depend on the other jobs. */
    Status (*decode)(struct JpegDecoder *decoder, JpegJob *jobs, int count);
    bool uses_hardware; /* the card's JPEG engines, and not its multiprocessors */
} JpegDecoder;

#endif
