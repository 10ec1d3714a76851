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

/* Among those of its role. */
DEVICE_INLINE uint32_t role_thread() {
    return threadIdx.x % FUSED_ROLE_THREADS;
}

/* A thread stays with one pack of the channels. A warp takes WARP_PLACES, four in a turn. */
template <typename Direction> struct WideSource {
    static constexpr uint32_t WARP_PLACES = FUSED_CHUNK * WARP_THREADS / FUSED_ROLE_THREADS;
    static constexpr uint32_t TURN_PLACES = WARP_THREADS / PACKS;
    static constexpr int TURNS = WARP_PLACES / TURN_PLACES;
    using Coefficients = typename Direction::Coefficients;
    using Job = Arguments<typename Direction::Operands>;

    const Job &job;
    Coefficients coefficients[WIDE] = {};
    PackOperands<Direction::TYPE> items[TURNS] = {};
    uint32_t positions[TURNS] = {};

    static DEVICE_INLINE void load_filter(const Job &job) {
        Slice slice = {reinterpret_cast<const uint16_t *>(job.filter), SIDE * SIDE, CHANNELS,
                       job.plan.result_packs * WIDE, PACKS};
        slice.load<Direction::TRANSPOSED>([](uint32_t pack, uint32_t tap) {
            return shared_packs() + (tap * PACKS + pack) * CHANNELS;
        });
    }

    static DEVICE_INLINE Coefficients *find_table(const Job &job) {
        static_assert(sizeof(Coefficients) <= sizeof(uint4));
        return reinterpret_cast<Coefficients *>(shared_packs() + job.plan.ring_end);
    }

    /* A barrier lies between this and open(). */
    static DEVICE_INLINE void prepare(const Job &job) {
        if (job.has_prologue && threadIdx.x < CHANNELS) {
            find_table(job)[threadIdx.x] =
                Direction::coefficients(job.operands, threadIdx.x, blockIdx.x + blockIdx.y == 0);
        }
    }

    DEVICE_INLINE void open() {
#pragma unroll
        for (int i = 0; job.has_prologue && i < WIDE; i++) {
            coefficients[i] = find_table(job)[threadIdx.x % PACKS * WIDE + i];
        }
    }

    /* In a chunk. */
    static DEVICE_INLINE uint32_t own_place(int turn) {
        return role_thread() / WARP_THREADS * WARP_PLACES + turn * TURN_PLACES +
               threadIdx.x % WARP_THREADS / PACKS;
    }

    /* Each lane finds the position of one place. */
    DEVICE_INLINE void load(uint32_t chunk) {
        const Plan &plan = job.plan;
        uint32_t offset = role_thread() / WARP_THREADS * WARP_PLACES + threadIdx.x % WARP_PLACES;
        Place place(plan, chunk * FUSED_CHUNK + offset - plan.lead,
                    chunk < plan.block_chunks + plan.reach);
        uint32_t found = place.find_position(plan, place.plane);
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            positions[turn] = __shfl_sync(ALL_LANES, found, own_place(turn) % WARP_PLACES);
            items[turn] = {{}, {}, UINT8_MAX};
            if (positions[turn] != ABSENT) {
                load_item<Direction>(job.source, positions[turn] * PACKS + threadIdx.x % PACKS,
                                     items[turn]);
            }
        }
        if (plan.prefetch_distance > 0 && found != ABSENT &&
            found + plan.prefetch_distance < plan.positions) {
            prefetch_item(job.source, (found + plan.prefetch_distance) * PACKS);
        }
    }

    /* Takes what was loaded through the prologue, to the ring's places from `start`. */
    DEVICE_INLINE void store(uint32_t chunk, uint32_t start) const {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            auto pack = items[turn].values;
            if (job.has_prologue) {
                bool exists = positions[turn] != ABSENT;
                uint32_t offset = chunk * FUSED_CHUNK + own_place(turn) - job.plan.lead;
                bool publishes = exists && blockIdx.x == 0 && offset < job.plan.block_places;
                auto transformed =
                    Direction::transform(job.operands, coefficients, items[turn],
                                         positions[turn] * PACKS + threadIdx.x % PACKS, publishes);
                pack = exists ? transformed : pack;
            }
            job.plan.visit_ring(threadIdx.x % PACKS, start + own_place(turn),
                                [&](uint4 *target) { pack.store(target, 0); });
        }
    }

    /* `start` is the first tap's place in the ring. */
    static DEVICE_INLINE void multiply(const Plan &plan, uint32_t start,
                                       float (&matrix)[CHANNELS / 2]) {
        SharedMatrix source(plan.ring_strip(0), plan.strip_pitch, 8);
        SharedMatrix filter(shared_packs(), CHANNELS, 8);
        warpgroup_begin(matrix);
#pragma unroll
        for (int tap = 0; tap < SIDE * SIDE; tap++) {
            uint32_t place = plan.wrap(start + tap / SIDE * plan.row_places.value) + tap % SIDE;
#pragma unroll
            for (int pack = 0; pack < PACKS; pack += 2) {
                warpgroup_multiply<Direction::TYPE>(
                    matrix, source.describe(place + pack * plan.strip_pitch),
                    filter.describe((tap * PACKS + pack) * CHANNELS));
            }
        }
        warpgroup_commit();
    }
};

/* Each warpgroup fills one of the two strips that a tap along the depth has. */
template <typename Direction, int STEM_SIDE> struct StemSource {
    static constexpr int ROW_PACKS = stem_row_packs(STEM_SIDE);
    using Job = Arguments<typename Direction::Operands>;

    const Job &job;
    StemPack packs[MOST_DEPTH_TAPS] = {};

    /* Threads follow the filter's memory, row by row. */
    static DEVICE_INLINE void load_filter(const Job &job) {
        constexpr uint32_t IN_FLIGHT = 4;
        constexpr uint32_t TURN_ROWS = 2 * FUSED_ROLE_THREADS / ROW_PACKS;
        uint32_t channels = job.plan.source_channels;
        uint32_t rows = job.plan.depth_taps * STEM_SIDE; /* of each result channel */
        uint32_t pack = threadIdx.x % ROW_PACKS;
#pragma unroll 1
        for (uint32_t first = threadIdx.x / ROW_PACKS; first < rows * CHANNELS;
             first += IN_FLIGHT * TURN_ROWS) {
            StemPack loaded[IN_FLIGHT];
#pragma unroll
            for (uint32_t turn = 0; turn < IN_FLIGHT; turn++) {
                uint32_t row = blockIdx.x * rows * CHANNELS + first + turn * TURN_ROWS;
                bool exists = row < rows * job.plan.result_packs * WIDE;
                loaded[turn].load(reinterpret_cast<const uint16_t *>(job.filter) +
                                      (row * STEM_SIDE + 2 * pack) * channels,
                                  channels, exists, exists && 2 * pack + 1 < STEM_SIDE);
            }
#pragma unroll
            for (uint32_t turn = 0; turn < IN_FLIGHT; turn++) {
                uint32_t result = (first + turn * TURN_ROWS) / rows;
                uint32_t row = first + turn * TURN_ROWS - result * rows;
                if (result < CHANNELS) {
                    shared_packs()[(row * ROW_PACKS + pack) * STEM_FILTER_PITCH +
                                   Slice::find_column(result)] = loaded[turn].join();
                }
            }
        }
    }

    /* A stem takes no prologue. */
    static DEVICE_INLINE void prepare(const Job &) {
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
                            role_thread() / FUSED_CHUNK, tap);
        }
    }

    DEVICE_INLINE void store(uint32_t, uint32_t start) const {
#pragma unroll
        for (uint32_t tap = 0; tap < MOST_DEPTH_TAPS && tap < job.plan.depth_taps; tap++) {
            uint4 pack = packs[tap].join();
            job.plan.visit_ring(STEM_PLACE_SIDE * tap + role_thread() / FUSED_CHUNK,
                                start + threadIdx.x % FUSED_CHUNK,
                                [&](uint4 *target) { *target = pack; });
        }
    }

    static DEVICE_INLINE void multiply(const Plan &plan, uint32_t start,
                                       float (&matrix)[CHANNELS / 2]) {
        SharedMatrix source(plan.ring_strip(0), plan.tap_distance, 8);
        SharedMatrix filter(shared_packs(), STEM_FILTER_PITCH, 8);
        uint32_t tap = 0;
#pragma unroll 1
        do {
            warpgroup_begin(matrix);
#pragma unroll
            for (int row = 0; row < STEM_SIDE; row++) {
                uint32_t place =
                    plan.find_stem_row(start, row) + STEM_PLACE_SIDE * tap * plan.strip_pitch;
#pragma unroll
                for (int pack = 0; pack < ROW_PACKS; pack += 2) {
                    warpgroup_multiply<Direction::TYPE>(
                        matrix, source.describe(place + pack * plan.tap_distance),
                        filter.describe(((tap * STEM_SIDE + row) * ROW_PACKS + pack) *
                                        STEM_FILTER_PITCH));
                }
            }
            warpgroup_commit();
        } while (++tap < plan.depth_taps);
    }
};

template <typename Direction> using Stem3x3Source = StemSource<Direction, 3>;
template <typename Direction> using Stem7x7Source = StemSource<Direction, 7>;

} // namespace line

#endif
