/* The first convolutions of most networks for large images and videos, on Hopper's warpgroup
 * instructions: 3x3 from 64 channels, and 3x3 and 7x7 stems. The libraries fetch each position once
 * for every tap, which so few channels cannot hide.
 *
 * Here all planes of the batch lie in one line of `places`, with the padding between their rows and
 * between the planes. A tap is then a constant distance. A block takes one stretch of the line,
 * whose source passes once through a ring in shared memory. The ring has a strip for each pack of a
 * place, so eight neighbouring places are one 8x8 matrix at whatever tap they start.
 *
 * A stem's place is the first 2x2 positions of a window, widened to four channels: a pack for each
 * row. The filter's rows are widened to an even number of taps. */
#ifndef AMPTRAIN_DEVICE_CUDA_LINE_LINE_CUH
#define AMPTRAIN_DEVICE_CUDA_LINE_LINE_CUH

#include "device/cuda/kernels/products.cuh"

namespace line {

constexpr int SIDE = 3;      /* of any filter but a stem's */
constexpr int CHANNELS = 64; /* of a block's slices */
constexpr int PACKS = CHANNELS / WIDE;
constexpr int FILTER_PACKS = SIDE * SIDE * PACKS * CHANNELS;
constexpr int MOST_DEPTH_TAPS = 3;

constexpr int STEM_PLACE_SIDE = 2;
constexpr int STEM_CHANNELS = 4;                /* at most */
constexpr int STEM_FILTER_PITCH = CHANNELS + 1; /* odd pitches spread over the banks */

constexpr int MATRIX_PLACES = 64; /* a warpgroup's share of a chunk */
/* After its end the ring repeats its start, so that no matrix wraps. */
constexpr int REPEATED_PLACES = MATRIX_PLACES + 8;

constexpr int FUSED_CHUNK = 2 * MATRIX_PLACES; /* the places that a block takes at once */
constexpr int FUSED_ROLE_THREADS = 2 * WARPGROUP_THREADS; /* that fetch, and that multiply */
constexpr int FUSED_TABLE_PITCH = 2 * CHANNELS + 1;
constexpr int FUSED_TABLE_BYTES = FUSED_ROLE_THREADS / 4 * FUSED_TABLE_PITCH * sizeof(double);

constexpr int WEIGHT_WARPGROUPS = 3;
constexpr int WEIGHT_CHUNK = WEIGHT_WARPGROUPS * MATRIX_PLACES;
constexpr int WEIGHT_AHEAD = 2; /* chunks under way */
constexpr int GRADIENT_PACKS = (WEIGHT_AHEAD + 1) * WEIGHT_CHUNK * PACKS;

/* In a row of the filter. */
__host__ __device__ constexpr int stem_row_packs(int side) {
    return (side + 1) / STEM_PLACE_SIDE;
}

/* The weight gradient's sums for one result channel, in the table at the end. */
__host__ __device__ constexpr int stem_table_pitch(int side) {
    return (side * stem_row_packs(side) + 1) * WIDE;
}

constexpr uint32_t ABSENT = UINT32_MAX;

/* In an input gradient the source is the output's gradient. Shared memory is counted in packs. */
struct Plan {
    bool is_stem;
    uint32_t side;
    uint32_t stride;
    uint32_t tap_distance; /* in places: between taps, or in a stem between pairs of them */
    Divisor row_places;
    Divisor plane_rows; /* with the padding */
    uint32_t places;
    uint32_t lead; /* how far the first tap lies before its result */
    uint32_t lag;  /* and the last after it */

    /* The result's sizes, and the source's. */
    uint32_t positions;
    Divisor depth;
    uint32_t height;
    uint32_t width;
    uint32_t result_packs;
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
    uint32_t strip_pitch;
    uint32_t ring_end;
    uint32_t shared_bytes;
    uint32_t prefetch_distance; /* in positions; 0: none */

    /* Of a place in the ring that is less than one round past its end. */
    DEVICE_INLINE uint32_t wrap(uint32_t place) const {
        return place < ring_places ? place : place - ring_places;
    }

    /* Of a stem: where a row of the filter starts in the ring, if the first does at `start`. */
    DEVICE_INLINE uint32_t find_stem_row(uint32_t start, uint32_t row) const {
        return wrap(start + row / STEM_PLACE_SIDE * tap_distance * row_places.value) +
               row % STEM_PLACE_SIDE * strip_pitch;
    }

    DEVICE_INLINE uint4 *ring_strip(uint32_t number) const {
        return shared_packs() + (ring_start + number * strip_pitch);
    }

    /* Calls `put(target)` wherever the ring holds that place. */
    template <typename Put>
    DEVICE_INLINE void visit_ring(uint32_t strip, uint32_t place, Put put) const {
        put(ring_strip(strip) + place);
        if (place < REPEATED_PLACES) {
            put(ring_strip(strip) + place + ring_places);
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
        uint32_t y = plan.stride * place.y + odd - plan.padding[AXIS_HEIGHT];
        uint32_t x = plan.stride * place.x - plan.padding[AXIS_WIDTH];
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
