/* The filter of data/image/resize.c: a triangle that widens as the picture shrinks, along rows and
 * then along columns, rounded to eight bits after each. A thread makes one output pixel and filters
 * each source row that it needs itself, so nothing is stored in between; its neighbours read the
 * same rows, from the cache. blockIdx.y is the picture.
 *
 * nvJPEG repeats halved chroma where libjpeg interpolates it, which is to smooth the repeated
 * values by 1/4, 1/2, 1/4. So the picture is also filtered with weights smoothed that way, and the
 * result takes its chroma from there. */
#include "device/cuda/jpeg/resize.h"
#include "device/cuda/kernels/launcher.cuh"

namespace {

struct Taps {
    int first;
    int end;
    float centre;
    float slope;
    int reach; /* of the smoothing */

    DEVICE_INLINE float weight(int at) const {
        float triangle = fmaxf(0.0F, 1.0F - fabsf((float)at + 0.5F - centre) * slope);
        return at >= first && at < end ? triangle : 0.0F;
    }

    /* Calls `visit(at, weight, smoothed weight)`. Smoothing repeats the picture's edge. */
    template <typename Visit> DEVICE_INLINE void visit(int size, Visit visit) const {
        float before = 0;
        float own = weight(first - reach);
        for (int at = first - reach; at < end + reach; at++) {
            float after = weight(at + 1);
            visit(min(max(at, 0), size - 1), own,
                  reach > 0 ? 0.5F * own + 0.25F * (before + after) : own);
            before = own;
            own = after;
        }
    }
};

DEVICE_INLINE Taps taps_find(const ResizeAxis &axis, int index) {
    float radius = fmaxf(axis.scale, 1.0F);
    float centre = fmaf((float)index, axis.scale, axis.origin);
    return {max((int)(centre - radius + 0.5F), (int)axis.low),
            min((int)(centre + radius + 0.5F), (int)axis.high), centre, 1.0F / radius,
            axis.repeats_chroma};
}

DEVICE_INLINE float taps_share(const Taps &taps) {
    float sum = 0;
    for (int at = taps.first; at < taps.end; at++) {
        sum += taps.weight(at);
    }
    return 1.0F / sum;
}

template <int CHANNELS> DEVICE_INLINE float pixel_read(const unsigned char *pixel, int channel) {
    return CHANNELS == 3 ? pixel[channel]
                         : (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 32768) >> 16;
}

DEVICE_INLINE void edges_copy(const ResizeSource &source, uint32_t value, EdgeRows *edges) {
    const unsigned char *top =
        source.pixels + value / 3 * source.width / JPEG_PROBES * 3 + value % 3;
    edges->first.values[value] = top[0];
    edges->last.values[value] = top[(size_t)(source.height - 1) * source.pitch];
}

static_assert(3 * JPEG_PROBES <= BLOCK_THREADS, "a picture's first block copies its edges");

template <int CHANNELS>
__global__ void __launch_bounds__(BLOCK_THREADS) resize(const ResizeBatch batch) {
    uint32_t position = grid_thread();
    uint32_t positions = (uint32_t)batch.height * (uint32_t)batch.width;
    const ResizeSource source = batch.sources[blockIdx.y];
    if (position < 3 * JPEG_PROBES) {
        edges_copy(source, position, batch.edges + blockIdx.y);
    }
    if (position >= positions) {
        return;
    }
    Taps down = taps_find(source.rows, (int)(position / batch.width));
    Taps across = taps_find(source.columns, (int)(position % batch.width));
    float across_share = taps_share(across);
    float totals[CHANNELS] = {};
    float changes[CHANNELS] = {}; /* by smoothing */
    down.visit(source.height, [&](int y, float row_weight, float smoothed_row_weight) {
        const unsigned char *row = source.pixels + (size_t)y * source.pitch;
        float sums[CHANNELS] = {};
        float smoothed[CHANNELS] = {};
        across.visit(source.width, [&](int x, float weight, float smoothed_weight) {
#pragma unroll
            for (int channel = 0; channel < CHANNELS; channel++) {
                float value = pixel_read<CHANNELS>(row + 3 * x, channel);
                sums[channel] += weight * value;
                smoothed[channel] += smoothed_weight * value;
            }
        });
#pragma unroll
        for (int channel = 0; channel < CHANNELS; channel++) {
            totals[channel] += row_weight * floorf(fmaf(sums[channel], across_share, 0.5F));
            changes[channel] +=
                smoothed_row_weight * smoothed[channel] - row_weight * sums[channel];
        }
    });
    float luma = changes[0];
    if constexpr (CHANNELS == 3) {
        luma = 0.299F * changes[0] + 0.587F * changes[1] + 0.114F * changes[2];
    }
    float down_share = taps_share(down);
    unsigned char *target = batch.samples + ((size_t)blockIdx.y * positions + position) * CHANNELS;
#pragma unroll
    for (int channel = 0; channel < CHANNELS; channel++) {
        float total = fmaf(changes[channel] - luma, across_share, totals[channel]);
        target[channel] = (unsigned char)fminf(fmaxf(fmaf(total, down_share, 0.5F), 0.0F), 255.0F);
    }
}

} // namespace

cudaError_t resize_launch(const ResizeBatch *batch, cudaStream_t stream) {
    LaunchContext context = {};
    context.stream = stream;
    dim3 grid(divide_up((int64_t)batch->height * batch->width, BLOCK_THREADS), batch->count);
    return launch_kernel(&context, batch->channels == 3 ? resize<3> : resize<1>, grid, *batch);
}
