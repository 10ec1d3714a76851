/* The first convolutions of most networks for large images and videos, on Hopper's warpgroup
 * instructions: 3x3 between 64 channels, and the 7x7 stem at stride 2. The libraries fetch each
 * position once for every tap, which so few channels cannot hide.
 *
 * Here all planes of the batch lie in one line of `places`, with the padding between their rows and
 * between the planes. A tap is then a constant distance. A block takes one stretch of the line,
 * whose source passes once through a ring in shared memory. The ring has a lane for each pack of a
 * place, so eight neighbouring places are one 8x8 matrix at whatever tap they start.
 *
 * A stem's place is 2x2 positions of its input, widened to four channels: a pack for the even row
 * and one for the odd. A row of the filter, widened to eight taps, then meets four places. */
#ifndef AMPTRAIN_DEVICE_CUDA_LINE_LINE_CUH
#define AMPTRAIN_DEVICE_CUDA_LINE_LINE_CUH

#include "device/cuda/kernels/products.cuh"

namespace line {

constexpr int SIDE = 3;
constexpr int CHANNELS = 64; /* of a block's slices */
constexpr int PACKS = CHANNELS / WIDE;
constexpr int FILTER_PACKS = SIDE * SIDE * PACKS * CHANNELS;
constexpr int MOST_DEPTH_TAPS = 3;

constexpr int STEM_SIDE = 7;
constexpr int STEM_STRIDE = 2;
constexpr int STEM_CHANNELS = 4; /* at most */
constexpr int STEM_ROW_PACKS = 4;
constexpr int STEM_FILTER_PITCH = CHANNELS + 1; /* odd pitches spread over the banks */

constexpr int MATRIX_PLACES = 64; /* a warpgroup's share of a chunk */
/* After its end the ring repeats its start, so that no matrix wraps. */
constexpr int REPEATED_PLACES = MATRIX_PLACES + 8;

constexpr int FUSED_CHUNK = 2 * MATRIX_PLACES; /* the places that a block takes at once */
constexpr int FUSED_TABLE_PITCH = 2 * CHANNELS + 1;
constexpr int FUSED_TABLE_BYTES = BLOCK_THREADS / 4 * FUSED_TABLE_PITCH * sizeof(double);

constexpr int WEIGHT_WARPGROUPS = 3;
constexpr int WEIGHT_CHUNK = WEIGHT_WARPGROUPS * MATRIX_PLACES;
constexpr int WEIGHT_AHEAD = 2; /* chunks under way */
constexpr int GRADIENT_PITCH = WEIGHT_CHUNK + 1;
constexpr int GRADIENT_PACKS = (WEIGHT_AHEAD + 1) * PACKS * GRADIENT_PITCH;
constexpr int STEM_TABLE_PITCH = (STEM_SIDE * STEM_ROW_PACKS + 1) * WIDE;
constexpr int STEM_TABLE_BYTES = WEIGHT_WARPGROUPS * CHANNELS * STEM_TABLE_PITCH * sizeof(float);

constexpr uint32_t ABSENT = UINT32_MAX;

/* In an input gradient the source is the output's gradient. Shared memory is counted in packs. */
struct Plan {
    bool is_stem;
    Divisor row_places;
    Divisor plane_rows; /* with the padding */
    uint32_t places;
    uint32_t lead; /* how far the first tap lies before its result */

    /* The result's sizes, and the source's. */
    uint32_t positions;
    Divisor depth;
    uint32_t height;
    uint32_t width;
    uint32_t result_channels;
    uint32_t source_size[AXIS_COUNT];
    uint32_t source_channels;
    uint32_t padding[AXIS_COUNT];
    uint32_t depth_stride;
    uint32_t depth_taps;

    uint32_t slices; /* of the filter: the grid's x */
    uint32_t blocks; /* its y */
    uint32_t block_places;
    uint32_t block_chunks;
    uint32_t reach; /* further chunks of the source that one of the result reads */
    uint32_t ring_start;
    uint32_t ring_places;
    uint32_t lane_pitch;
    uint32_t shared_bytes;
    uint32_t prefetched;

    /* Of a place in the ring that is less than one round past its end. */
    DEVICE_INLINE uint32_t wrap(uint32_t place) const {
        return place < ring_places ? place : place - ring_places;
    }

    DEVICE_INLINE uint4 *ring_lane(uint32_t number) const {
        return shared_packs() + (ring_start + number * lane_pitch);
    }

    /* Calls `put(target)` wherever the ring holds that place. */
    template <typename Put>
    DEVICE_INLINE void visit_ring(uint32_t lane, uint32_t place, Put put) const {
        put(ring_lane(lane) + place);
        if (place < REPEATED_PLACES) {
            put(ring_lane(lane) + place + ring_places);
        }
    }
};

struct Place {
    uint32_t plane; /* of the result, through the batch */
    uint32_t y;
    uint32_t x;
    bool is_on_line;

    /* An offset from the block's first place; one before the line wraps, and so lies past it. */
    DEVICE_INLINE Place(const Plan &plan, uint32_t offset, bool is_wanted) {
        plane = blockIdx.y * plan.block_places + offset;
        is_on_line = is_wanted && plane < plan.places;
        x = plan.row_places.split(plane);
        y = plan.plane_rows.split(plane);
    }

    DEVICE_INLINE uint32_t find_position(const Plan &plan, uint32_t in_plane) const {
        bool exists = is_on_line && x < plan.width && y < plan.height;
        return exists ? (in_plane * plan.height + y) * plan.width + x : ABSENT;
    }

    DEVICE_INLINE uint32_t find_source_plane(const Plan &plan, uint32_t depth_tap) const {
        uint32_t sample = plane;
        uint32_t z =
            plan.depth.split(sample) * plan.depth_stride + depth_tap - plan.padding[AXIS_DEPTH];
        return z < plan.source_size[AXIS_DEPTH] ? sample * plan.source_size[AXIS_DEPTH] + z
                                                : ABSENT;
    }
};

/* Two positions of a stem's input or filter, in registers on their way to shared memory. */
struct StemPack {
    uint32_t elements[WIDE];

    DEVICE_INLINE void load(const uint16_t *start, uint32_t channels, bool has_first,
                            bool has_second) {
#pragma unroll
        for (uint32_t i = 0; i < STEM_CHANNELS; i++) {
            elements[i] = has_first && i < channels ? start[i] : 0;
            elements[STEM_CHANNELS + i] = has_second && i < channels ? start[channels + i] : 0;
        }
    }

    /* Also sends for the input a few rows on. */
    DEVICE_INLINE void load(const Plan &plan, const uint16_t *input, const Place &place,
                            uint32_t odd, uint32_t depth_tap) {
        constexpr uint32_t PREFETCHED_ROWS = 8;
        uint32_t height = plan.source_size[AXIS_HEIGHT];
        uint32_t width = plan.source_size[AXIS_WIDTH];
        uint32_t plane = place.find_source_plane(plan, depth_tap);
        uint32_t y = STEM_STRIDE * place.y + odd - plan.padding[AXIS_HEIGHT];
        uint32_t x = STEM_STRIDE * place.x - plan.padding[AXIS_WIDTH];
        bool has_row = place.is_on_line && plane != ABSENT && y < height;
        const uint16_t *start =
            input + (int)(((plane * height + y) * width + x) * plan.source_channels);
        load(start, plan.source_channels, has_row && x < width, has_row && x + 1 < width);
        if (has_row && x < width && y + PREFETCHED_ROWS < height) {
            prefetch(start + PREFETCHED_ROWS * width * plan.source_channels);
        }
    }

    DEVICE_INLINE uint4 join() const {
        return make_uint4(elements[0] | elements[1] << 16, elements[2] | elements[3] << 16,
                          elements[4] | elements[5] << 16, elements[6] | elements[7] << 16);
    }
};

cudaError_t launch_fused(const LaunchContext *context, const Task &task, const Plan &plan);
cudaError_t launch_weight_gradient(const LaunchContext *context, const Task &task,
                                   const Plan &plan);

} // namespace line

#endif
