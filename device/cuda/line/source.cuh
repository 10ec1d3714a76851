/* The two kinds of source of the fused kernel, each with its filter. A chunk waits in registers for
 * its turn, so that shared memory holds only the filter and the ring. */
#ifndef AMPTRAIN_DEVICE_CUDA_LINE_SOURCE_CUH
#define AMPTRAIN_DEVICE_CUDA_LINE_SOURCE_CUH

#include "device/cuda/kernels/directions.cuh"
#include "device/cuda/kernels/filter_slice.cuh"
#include "device/cuda/line/line.cuh"

namespace line {

using Slice = FilterSlice<CHANNELS, WIDE>;

template <typename Operands> struct Arguments : DirectionArguments<Operands> {
    Plan plan;
    /* A POINTWISE epilogue. */
    bool adds_bias;
    bool relu;
    Floats bias;
};

template <typename Direction>
DEVICE_INLINE void load_item(const GemmSide &side, uint32_t index,
                             PackOperands<Direction::TYPE> &item) {
    if (side.values != nullptr) {
        item.values.load(side.values + index, 0);
    }
    if (side.companion != nullptr) {
        item.companion.load(side.companion + index, 0);
    }
    if (Direction::TRANSPOSED && side.mask != nullptr) {
        item.mask_bits = reinterpret_cast<const uint8_t *>(side.mask)[index];
    }
}

DEVICE_INLINE void prefetch_item(const GemmSide &side, uint32_t index) {
    if (side.values != nullptr) {
        prefetch(side.values + index);
    }
    if (side.companion != nullptr) {
        prefetch(side.companion + index);
    }
    if (side.mask != nullptr) {
        prefetch(side.mask + index / 4);
    }
}

/* A thread stays with one pack of the channels. */
template <typename Direction> struct WideSource {
    static constexpr uint32_t TURN_PLACES = BLOCK_THREADS / PACKS;
    static constexpr int TURNS = FUSED_CHUNK / TURN_PLACES;
    using Coefficients = typename Direction::Coefficients;

    const Arguments<typename Direction::Operands> &job;
    Coefficients coefficients[WIDE] = {};
    PackOperands<Direction::TYPE> items[TURNS] = {};
    uint32_t positions[TURNS] = {};

    DEVICE_INLINE void load_filter() const {
        Slice slice = {reinterpret_cast<const uint16_t *>(job.filter), SIDE * SIDE, CHANNELS,
                       job.plan.result_channels, PACKS};
        slice.load<Direction::TRANSPOSED>([](uint32_t pack, uint32_t tap) {
            return shared_packs() + (tap * PACKS + pack) * CHANNELS;
        });
    }

    /* The coefficients pass through the ring. A barrier follows. */
    DEVICE_INLINE void open() {
        auto *table = reinterpret_cast<Coefficients *>(job.plan.ring_lane(0));
        if (!job.has_prologue) {
            return;
        }
        if (threadIdx.x < CHANNELS) {
            table[threadIdx.x] =
                Direction::coefficients(job.operands, threadIdx.x, blockIdx.x + blockIdx.y == 0);
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            coefficients[i] = table[threadIdx.x % PACKS * WIDE + i];
        }
    }

    DEVICE_INLINE uint32_t find_offset(uint32_t chunk, int turn) const {
        return chunk * FUSED_CHUNK + turn * TURN_PLACES + threadIdx.x / PACKS - job.plan.lead;
    }

    DEVICE_INLINE void load(uint32_t chunk) {
        const Plan &plan = job.plan;
        uint32_t ahead = ABSENT;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            Place place(plan, find_offset(chunk, turn), chunk < plan.block_chunks + plan.reach);
            positions[turn] = place.find_position(plan, place.plane);
            items[turn] = {{}, {}, UINT8_MAX};
            if (positions[turn] != ABSENT) {
                load_item<Direction>(job.source, positions[turn] * PACKS + threadIdx.x % PACKS,
                                     items[turn]);
            }
            ahead = threadIdx.x % PACKS == turn ? positions[turn] : ahead;
        }
        if (plan.prefetched > 0 && ahead != ABSENT && ahead + plan.prefetched < plan.positions) {
            prefetch_item(job.source, (ahead + plan.prefetched) * PACKS);
        }
    }

    /* Takes what was loaded through the prologue, to the ring's places from `start`. */
    DEVICE_INLINE void store(uint32_t chunk, uint32_t start) const {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            auto pack = items[turn].values;
            if (job.has_prologue) {
                bool exists = positions[turn] != ABSENT;
                bool publishes =
                    exists && blockIdx.x == 0 && find_offset(chunk, turn) < job.plan.block_places;
                auto transformed =
                    Direction::transform(job.operands, coefficients, items[turn],
                                         positions[turn] * PACKS + threadIdx.x % PACKS, publishes);
                pack = exists ? transformed : pack;
            }
            job.plan.visit_ring(threadIdx.x % PACKS,
                                start + turn * TURN_PLACES + threadIdx.x / PACKS,
                                [&](uint4 *target) { pack.store(target, 0); });
        }
    }

    /* `start` is the first tap's place in the ring. */
    DEVICE_INLINE void multiply(uint32_t start, float (&matrix)[CHANNELS / 2]) const {
        const Plan &plan = job.plan;
        SharedMatrix source(plan.ring_lane(0), plan.lane_pitch, 8);
        SharedMatrix filter(shared_packs(), CHANNELS, 8);
        warpgroup_begin(matrix);
#pragma unroll
        for (int tap = 0; tap < SIDE * SIDE; tap++) {
            uint32_t place = plan.wrap(start + tap / SIDE * plan.row_places.value) + tap % SIDE;
#pragma unroll
            for (int pack = 0; pack < PACKS; pack += 2) {
                warpgroup_multiply<Direction::TYPE>(
                    matrix, source.describe(place + pack * plan.lane_pitch),
                    filter.describe((tap * PACKS + pack) * CHANNELS));
            }
        }
        warpgroup_commit();
    }
};

/* Each warpgroup fills one of the two lanes that a tap along the depth has. */
template <typename Direction> struct StemSource {
    const Arguments<typename Direction::Operands> &job;
    StemPack packs[MOST_DEPTH_TAPS] = {};

    /* Threads follow the filter's memory, with a whole number of its rows at a time. */
    DEVICE_INLINE void load_filter() const {
        constexpr uint32_t TURN_ROWS = BLOCK_THREADS / STEM_ROW_PACKS;
        static_assert(TURN_ROWS == CHANNELS,
                      "a tap along the depth has a turn for each of its rows");
        uint32_t channels = job.plan.source_channels;
        uint32_t rows = job.plan.depth_taps * STEM_SIDE;
        uint32_t pack = threadIdx.x % STEM_ROW_PACKS;
#pragma unroll 1
        for (uint32_t first = threadIdx.x / STEM_ROW_PACKS; first < rows * CHANNELS;
             first += STEM_SIDE * TURN_ROWS) {
            StemPack loaded[STEM_SIDE];
#pragma unroll
            for (uint32_t turn = 0; turn < STEM_SIDE; turn++) {
                uint32_t tap = (first + turn * TURN_ROWS) * STEM_SIDE + 2 * pack;
                loaded[turn].load(reinterpret_cast<const uint16_t *>(job.filter) + tap * channels,
                                  channels, true, 2 * pack + 1 < STEM_SIDE);
            }
#pragma unroll
            for (uint32_t turn = 0; turn < STEM_SIDE; turn++) {
                uint32_t result = (first + turn * TURN_ROWS) / rows;
                uint32_t row = first + turn * TURN_ROWS - result * rows;
                shared_packs()[(row * STEM_ROW_PACKS + pack) * STEM_FILTER_PITCH +
                               Slice::find_column(result)] = loaded[turn].join();
            }
        }
    }

    DEVICE_INLINE void open() {
    }

    DEVICE_INLINE void load(uint32_t chunk) {
        const Plan &plan = job.plan;
        Place place(plan, chunk * FUSED_CHUNK + threadIdx.x % FUSED_CHUNK,
                    chunk < plan.block_chunks + plan.reach);
#pragma unroll
        for (uint32_t tap = 0; tap < MOST_DEPTH_TAPS && tap < plan.depth_taps; tap++) {
            packs[tap].load(plan, reinterpret_cast<const uint16_t *>(job.source.values), place,
                            threadIdx.x / FUSED_CHUNK, tap);
        }
    }

    DEVICE_INLINE void store(uint32_t, uint32_t start) const {
#pragma unroll
        for (uint32_t tap = 0; tap < MOST_DEPTH_TAPS && tap < job.plan.depth_taps; tap++) {
            uint4 pack = packs[tap].join();
            job.plan.visit_ring(STEM_STRIDE * tap + threadIdx.x / FUSED_CHUNK,
                                start + threadIdx.x % FUSED_CHUNK,
                                [&](uint4 *target) { *target = pack; });
        }
    }

    DEVICE_INLINE void multiply(uint32_t start, float (&matrix)[CHANNELS / 2]) const {
        const Plan &plan = job.plan;
        SharedMatrix source(plan.ring_lane(0), 1, 8);
        SharedMatrix filter(shared_packs(), STEM_FILTER_PITCH, 8);
        uint32_t tap = 0;
#pragma unroll 1
        do {
            warpgroup_begin(matrix);
#pragma unroll
            for (int row = 0; row < STEM_SIDE; row++) {
                uint32_t place = plan.wrap(start + row / STEM_STRIDE * plan.row_places.value) +
                                 (STEM_STRIDE * tap + row % STEM_STRIDE) * plan.lane_pitch;
#pragma unroll
                for (int pack = 0; pack < STEM_ROW_PACKS; pack += 2) {
                    warpgroup_multiply<Direction::TYPE>(
                        matrix, source.describe(place + pack),
                        filter.describe(((tap * STEM_SIDE + row) * STEM_ROW_PACKS + pack) *
                                        STEM_FILTER_PITCH));
                }
            }
            warpgroup_commit();
        } while (++tap < plan.depth_taps);
    }
};

} // namespace line

#endif
