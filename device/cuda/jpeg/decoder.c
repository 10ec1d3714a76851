/* Decodes JPEG files through nvJPEG, on the loader's threads and on streams of its own, so the step
 * never waits for it. A batch is decoded whole, cropped and resized, and copied back to the
 * loader's pinned slot. That second trip over the bus is a few percent of its bandwidth, and lets
 * files that the CPU decodes share a batch with these. */
#include <math.h>
#include <nvjpeg.h>
#include <pthread.h>

#include "core/memory.h"
#include "device/cuda/context.h"
#include "device/cuda/jpeg/resize.h"

/* A few batches at once keep the engines busy. Without engines, the entropy decoding stays on the
 * calling thread, so each has a context, and a smaller one. */
enum { HARDWARE_CONTEXTS = 4, MOST_CONTEXTS = 16 };
enum { HARDWARE_BUFFER_BYTES = 48 << 20, HYBRID_BUFFER_BYTES = 16 << 20 };
/* Freeing waits for the whole GPU, so the library's buffers start large and grow in large steps. */
enum { USUAL_SIDE = 640, GROWTH_BYTES = 4 << 20, PITCH_MULTIPLE = 16, ALIGNMENT = 256 };
/* The engines can pass over a picture without an error. Between batches the buffer holds this
 * value, so that it shows. */
enum { UNWRITTEN = 0x5B };

typedef struct DecodeContext {
    nvjpegJpegState_t state;
    nvjpegJpegStream_t header;
    cudaStream_t stream;
    cudaEvent_t finished;
    unsigned char *buffer; /* samples from its start, and whole pictures from its end */
    EdgeRows *edges;
    bool is_busy;
} DecodeContext;

struct CudaJpegDecoder {
    JpegDecoder base;
    Device *device;
    Shape sample;
    size_t buffer_bytes;
    nvjpegHandle_t handle;
    pthread_mutex_t mutex;
    pthread_cond_t context_freed;
    DecodeContext contexts[MOST_CONTEXTS];
    int context_count;
};

static Status check_nvjpeg(nvjpegStatus_t result, const char *call) {
    if (result == NVJPEG_STATUS_SUCCESS) {
        return STATUS_OK;
    }
    return FAILURE("%s failed with nvJPEG's status %d%s; data.decoder=cpu does without it", call,
                   (int)result, result == NVJPEG_STATUS_ALLOCATOR_FAILURE ? " (no memory)" : "");
}

#define NVJPEG_CALL(function, ...) check_nvjpeg(function(__VA_ARGS__), #function)

static size_t find_pitch(const JpegJob *job) {
    return ROUND_UP(3 * (size_t)job->width, PITCH_MULTIPLE);
}

static size_t count_picture_bytes(const JpegJob *job) {
    return ROUND_UP(find_pitch(job) * (size_t)job->height, ALIGNMENT);
}

static size_t count_job_bytes(const CudaJpegDecoder *decoder, const JpegJob *job) {
    return count_picture_bytes(job) + (size_t)shape_elements(&decoder->sample);
}

/* The library must see the size that the buffer is laid out for. */
static bool accepts(const CudaJpegDecoder *decoder, DecodeContext *context, JpegJob *job) {
    nvjpegChromaSubsampling_t chroma = NVJPEG_CSS_UNKNOWN;
    unsigned width = 0;
    unsigned height = 0;
    int objection = 0;
    if (job->bytes == NULL || count_job_bytes(decoder, job) > decoder->buffer_bytes ||
        nvjpegJpegStreamParseHeader(decoder->handle, job->bytes, job->size, context->header) !=
            NVJPEG_STATUS_SUCCESS ||
        nvjpegJpegStreamGetFrameDimensions(context->header, &width, &height) !=
            NVJPEG_STATUS_SUCCESS ||
        nvjpegJpegStreamGetChromaSubsampling(context->header, &chroma) != NVJPEG_STATUS_SUCCESS ||
        (decoder->base.uses_hardware &&
         nvjpegDecodeBatchedSupported(decoder->handle, context->header, &objection) !=
             NVJPEG_STATUS_SUCCESS)) {
        return false;
    }
    job->halves_rows = chroma == NVJPEG_CSS_420 || chroma == NVJPEG_CSS_440;
    job->halves_columns = chroma == NVJPEG_CSS_420 || chroma == NVJPEG_CSS_422;
    return objection == 0 && width == (unsigned)job->width && height == (unsigned)job->height;
}

static ResizeAxis make_axis(const ImageSpan *span, int size, bool repeats_chroma) {
    double scale = span->length / span->resized;
    return (ResizeAxis){(float)(span->start + (span->offset + 0.5) * scale), (float)scale,
                        MINIMUM((int)span->start, size - 1),
                        MINIMUM((int)ceil(span->start + span->length), size), repeats_chroma};
}

static Status wait_for_stream(const DecodeContext *context) {
    TRY(CUDA_CALL(cudaEventRecord, context->finished, context->stream));
    return CUDA_CALL(cudaEventSynchronize, context->finished);
}

/* Waits, since the engines write without regard to what the stream has yet to do. */
static Status clear_buffer(const CudaJpegDecoder *decoder, const DecodeContext *context) {
    TRY(CUDA_CALL(cudaMemsetAsync, context->buffer, UNWRITTEN, decoder->buffer_bytes,
                  context->stream));
    return wait_for_stream(context);
}

static bool is_written(const JpegRow *row) {
    for (int i = 0; i < COUNT_OF(row->values); i++) {
        if (row->values[i] != UNWRITTEN) {
            return true;
        }
    }
    return false;
}

/* Neighbours in the slot go in one copy. */
static Status download(const DecodeContext *context, JpegJob *const *jobs, int count,
                       size_t bytes) {
    for (int first = 0, end = 1; first < count; first = end++) {
        while (end < count && jobs[end]->sample == jobs[end - 1]->sample + bytes) {
            end++;
        }
        TRY(CUDA_CALL(cudaMemcpyAsync, jobs[first]->sample, context->buffer + first * bytes,
                      (size_t)(end - first) * bytes, cudaMemcpyDeviceToHost, context->stream));
    }
    return STATUS_OK;
}

/* The jobs fit the buffer together. If the library fails on one, it leaves them all undecoded. */
static Status decode_batch(const CudaJpegDecoder *decoder, DecodeContext *context,
                           JpegJob *const *jobs, int count) {
    const Shape *sample = &decoder->sample;
    const unsigned char *files[JPEG_MAX_BATCH];
    size_t sizes[JPEG_MAX_BATCH];
    nvjpegImage_t pictures[JPEG_MAX_BATCH];
    ResizeBatch batch = {.count = count,
                         .height = (int)sample->size[AXIS_HEIGHT],
                         .width = (int)sample->size[AXIS_WIDTH],
                         .channels = (int)sample->channels,
                         .samples = context->buffer,
                         .edges = context->edges};
    unsigned char *pixels = context->buffer + decoder->buffer_bytes;
    for (int i = 0; i < count; i++) {
        const JpegJob *job = jobs[i];
        pixels -= count_picture_bytes(job);
        files[i] = job->bytes;
        sizes[i] = job->size;
        pictures[i] = (nvjpegImage_t){{pixels}, {find_pitch(job)}};
        batch.sources[i] =
            (ResizeSource){pixels,
                           (unsigned)find_pitch(job),
                           (unsigned short)job->height,
                           (unsigned short)job->width,
                           make_axis(&job->region.rows, job->height, job->halves_rows),
                           make_axis(&job->region.columns, job->width, job->halves_columns)};
    }
    TRY(NVJPEG_CALL(nvjpegDecodeBatchedInitialize, decoder->handle, context->state, count, 1,
                    NVJPEG_OUTPUT_RGBI));
    nvjpegStatus_t result = nvjpegDecodeBatched(decoder->handle, context->state, files, sizes,
                                                pictures, context->stream);
    if (result != NVJPEG_STATUS_SUCCESS) {
        TRY(clear_buffer(decoder, context)); /* which also tells a fault of the GPU from a file's */
        return result == NVJPEG_STATUS_ALLOCATOR_FAILURE
                   ? check_nvjpeg(result, "nvjpegDecodeBatched")
                   : STATUS_OK;
    }
    TRY(CUDA_CALL(resize_launch, &batch, context->stream));
    TRY(download(context, jobs, count, (size_t)shape_elements(sample)));
    TRY(clear_buffer(decoder, context));
    for (int i = 0; i < count; i++) {
        jobs[i]->is_decoded = is_written(&context->edges[i].last);
        jobs[i]->first_row = context->edges[i].first;
    }
    return STATUS_OK;
}

static Status decode_in_context(const CudaJpegDecoder *decoder, DecodeContext *context,
                                JpegJob *all, int all_count) {
    JpegJob *jobs[JPEG_MAX_BATCH];
    int count = 0;
    for (JpegJob *job = all; job < all + all_count; job++) {
        if (accepts(decoder, context, job)) {
            jobs[count++] = job;
        }
    }
    for (int first = 0, end = 0; first < count; first = end) {
        for (size_t room = decoder->buffer_bytes;
             end < count && count_job_bytes(decoder, jobs[end]) <= room; end++) {
            room -= count_job_bytes(decoder, jobs[end]);
        }
        TRY(decode_batch(decoder, context, jobs + first, end - first));
        /* Alone, so that one file's fault does not change the way that the others take. */
        for (int i = first; i < end && end - first > 1; i++) {
            TRY(jobs[i]->is_decoded ? STATUS_OK : decode_batch(decoder, context, jobs + i, 1));
        }
    }
    return STATUS_OK;
}

static DecodeContext *take_context(CudaJpegDecoder *decoder) {
    pthread_mutex_lock(&decoder->mutex);
    DecodeContext *context = decoder->contexts;
    while (context->is_busy) {
        if (++context == decoder->contexts + decoder->context_count) {
            pthread_cond_wait(&decoder->context_freed, &decoder->mutex);
            context = decoder->contexts;
        }
    }
    context->is_busy = true;
    pthread_mutex_unlock(&decoder->mutex);
    return context;
}

static Status decode(JpegDecoder *base, JpegJob *jobs, int count) {
    CudaJpegDecoder *decoder = (CudaJpegDecoder *)base;
    TRY(cuda_enter(decoder->device));
    DecodeContext *context = take_context(decoder);
    Status status = decode_in_context(decoder, context, jobs, count);
    pthread_mutex_lock(&decoder->mutex);
    context->is_busy = false;
    pthread_cond_signal(&decoder->context_freed);
    pthread_mutex_unlock(&decoder->mutex);
    return status;
}

static Status open_library(CudaJpegDecoder *decoder, const JpegSettings *settings) {
    /* Chroma is left repeated, for the resizing to interpolate: nvJPEG would take three times as
     * long. */
    unsigned flags = NVJPEG_FLAGS_BITSTREAM_STRICT;
    decoder->base.uses_hardware =
        !settings->avoids_hardware && nvjpegCreateEx(NVJPEG_BACKEND_HARDWARE, NULL, NULL, flags,
                                                     &decoder->handle) == NVJPEG_STATUS_SUCCESS;
    if (!decoder->base.uses_hardware) {
        (void)cudaGetLastError();
        decoder->handle = NULL;
        TRY(NVJPEG_CALL(nvjpegCreateEx, NVJPEG_BACKEND_HYBRID, NULL, NULL, flags,
                        &decoder->handle));
    }
    TRY(NVJPEG_CALL(nvjpegSetDeviceMemoryPadding, GROWTH_BYTES, decoder->handle));
    return NVJPEG_CALL(nvjpegSetPinnedMemoryPadding, GROWTH_BYTES, decoder->handle);
}

static Status open_context(CudaJpegDecoder *decoder, DecodeContext *context) {
    int lowest = 0;
    int highest = 0; /* its kernels are short, and would otherwise queue behind the step's */
    TRY(CUDA_CALL(cudaDeviceGetStreamPriorityRange, &lowest, &highest));
    TRY(CUDA_CALL(cudaStreamCreateWithPriority, &context->stream, cudaStreamNonBlocking, highest));
    TRY(CUDA_CALL(cudaEventCreateWithFlags, &context->finished,
                  cudaEventBlockingSync | cudaEventDisableTiming));
    TRY(NVJPEG_CALL(nvjpegJpegStateCreate, decoder->handle, &context->state));
    TRY(NVJPEG_CALL(nvjpegJpegStreamCreate, decoder->handle, &context->header));
    if (decoder->base.uses_hardware) {
        TRY(NVJPEG_CALL(nvjpegDecodeBatchedPreAllocate, decoder->handle, context->state,
                        JPEG_MAX_BATCH, USUAL_SIDE, USUAL_SIDE, NVJPEG_CSS_444,
                        NVJPEG_OUTPUT_RGBI));
    }
    TRY(cuda_allocate(decoder->device, MEMORY_PINNED, JPEG_MAX_BATCH * sizeof(EdgeRows),
                      (void **)&context->edges));
    TRY(cuda_allocate(decoder->device, MEMORY_DEVICE, decoder->buffer_bytes,
                      (void **)&context->buffer));
    return clear_buffer(decoder, context);
}

static Status open_contexts(CudaJpegDecoder *decoder, const JpegSettings *settings) {
    TRY(open_library(decoder, settings));
    bool uses_hardware = decoder->base.uses_hardware;
    decoder->buffer_bytes = uses_hardware ? HARDWARE_BUFFER_BYTES : HYBRID_BUFFER_BYTES;
    int count = MINIMUM(settings->threads, uses_hardware ? HARDWARE_CONTEXTS : MOST_CONTEXTS);
    while (decoder->context_count < count) {
        TRY(open_context(decoder, &decoder->contexts[decoder->context_count++]));
    }
    return STATUS_OK;
}

Status cuda_open_jpeg_decoder(Device *device, const JpegSettings *settings, JpegDecoder **opened) {
    CudaDevice *cuda = (CudaDevice *)device;
    TRY(cuda_enter(device));
    cuda_close_jpeg_decoder(cuda);
    TRY(ALLOCATE(cuda->jpeg_decoder, 1));
    CudaJpegDecoder *decoder = cuda->jpeg_decoder;
    *decoder = (CudaJpegDecoder){.base.decode = decode,
                                 .device = device,
                                 .sample = settings->sample,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                                 .context_freed = PTHREAD_COND_INITIALIZER};
    Status status = open_contexts(decoder, settings);
    if (status != STATUS_OK) {
        cuda_close_jpeg_decoder(cuda);
        (void)cudaGetLastError();
        return status;
    }
    *opened = &decoder->base;
    return STATUS_OK;
}

void cuda_close_jpeg_decoder(CudaDevice *cuda) {
    CudaJpegDecoder *decoder = cuda->jpeg_decoder;
    for (int i = 0; decoder != NULL && i < decoder->context_count; i++) {
        DecodeContext *context = &decoder->contexts[i];
        if (context->header != NULL) {
            (void)nvjpegJpegStreamDestroy(context->header);
        }
        if (context->state != NULL) {
            (void)nvjpegJpegStateDestroy(context->state);
        }
        if (context->finished != NULL) {
            (void)cudaEventDestroy(context->finished);
        }
        if (context->stream != NULL) {
            (void)cudaStreamDestroy(context->stream);
        }
        cuda_release(&cuda->base, context->buffer);
        cuda_release(&cuda->base, context->edges);
    }
    if (decoder != NULL && decoder->handle != NULL) {
        (void)nvjpegDestroy(decoder->handle);
    }
    free(decoder);
    cuda->jpeg_decoder = NULL;
}
