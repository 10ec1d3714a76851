/* The weight gradient. One instruction sums over 16 places. Its left matrix is the output's
 * gradient, which is zero in the padding and serves all of a warpgroup's taps. A block keeps the
 * sums of one tap along the depth in registers, and a second kernel adds the blocks' in a fixed
 * order. */
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/line/line.cuh"

namespace line {
namespace {

constexpr int THREADS = WEIGHT_WARPGROUPS * WARPGROUP_THREADS;
constexpr uint32_t TURN_PLACES = THREADS / PACKS;
constexpr int TURNS = WEIGHT_CHUNK / TURN_PLACES;
constexpr int STEP_PLACES = 16;

struct Arguments {
    Plan plan;
    const uint4 *source;
    const uint4 *gradient;
    FilterSums sums;
};

struct FilterPart {
    uint32_t depth_tap;
    uint32_t first_source;
    uint32_t first_result;

    DEVICE_INLINE explicit FilterPart(const Plan &plan) {
        uint32_t results = plan.result_channels / CHANNELS;
        depth_tap = blockIdx.x % plan.depth_taps;
        first_result = blockIdx.x / plan.depth_taps % results * CHANNELS;
        first_source = blockIdx.x / plan.depth_taps / results * CHANNELS;
    }
};

/* Those of sum `i` in a thread. */
DEVICE_INLINE uint32_t find_own_result(int i) {
    return threadIdx.x % WARPGROUP_THREADS / WARP_THREADS * 16 + threadIdx.x % WARP_THREADS / 4 +
           i / 2 % 2 * 8;
}

DEVICE_INLINE uint32_t find_own_column(int i) {
    return i / 4 * WIDE + threadIdx.x % 4 * 2;
}

/* Each warpgroup has one row of the filter, through all places. */
struct WideInput {
    static constexpr int TAPS = SIDE;
    static constexpr int COLUMNS = CHANNELS;
    static constexpr bool SHARES_OUT_PLACES = false;

    DEVICE_INLINE void fetch(const Arguments &job, const FilterPart &part, uint32_t chunk,
                             uint32_t start) {
        const Plan &plan = job.plan;
        const uint4 *own = job.source + (part.first_source / WIDE + threadIdx.x % PACKS);
#pragma unroll 2
        for (int turn = 0; turn < TURNS; turn++) {
            uint32_t offset = turn * TURN_PLACES + threadIdx.x / PACKS;
            Place place(plan, chunk * WEIGHT_CHUNK + offset - plan.lead,
                        chunk * WEIGHT_CHUNK + offset < plan.block_places + 2 * plan.lead);
            uint32_t plane = place.find_source_plane(plan, part.depth_tap);
            uint32_t position = plane != ABSENT ? place.find_position(plan, plane) : ABSENT;
            const uint4 *pack =
                own + (position != ABSENT ? position * (plan.source_channels / WIDE) : 0);
            plan.visit_ring(threadIdx.x % PACKS, start + offset, [&](uint4 *target) {
                async_copy_pack(target, pack, position != ABSENT);
            });
        }
    }

    static DEVICE_INLINE uint32_t column_pitch(const Plan &plan) {
        return plan.lane_pitch;
    }

    static DEVICE_INLINE uint32_t find_tap(const Plan &plan, uint32_t start, uint32_t warpgroup,
                                           int tap) {
        return plan.wrap(start + warpgroup * plan.row_places.value) + tap;
    }

    static DEVICE_INLINE void store(const Arguments &job, const FilterPart &part,
                                    const float (&sums)[TAPS][COLUMNS / 2]) {
        const Plan &plan = job.plan;
        float *filter = job.sums.row(blockIdx.y) + part.first_source;
#pragma unroll
        for (int k = 0; k < TAPS * COLUMNS / 2; k += 2) {
            int i = k % (COLUMNS / 2);
            uint32_t plane =
                (part.first_result + find_own_result(i)) * plan.depth_taps + part.depth_tap;
            uint32_t tap =
                (plane * SIDE + threadIdx.x / WARPGROUP_THREADS) * SIDE + k / (COLUMNS / 2);
            const float *pair = &sums[k / (COLUMNS / 2)][i];
            *reinterpret_cast<float2 *>(filter + tap * plan.source_channels +
                                        find_own_column(i)) = {pair[0], pair[1]};
        }
    }
};

/* Each warpgroup has all rows of the filter, and a third of the places. */
struct StemInput {
    static constexpr int TAPS = STEM_SIDE;
    static constexpr int COLUMNS = STEM_ROW_PACKS * WIDE;
    static constexpr bool SHARES_OUT_PLACES = true;

    StemPack pack = {};
    uint32_t pack_start = ABSENT;

    /* A chunk reaches the ring with the next call. */
    DEVICE_INLINE void fetch(const Arguments &job, const FilterPart &part, uint32_t chunk,
                             uint32_t start) {
        const Plan &plan = job.plan;
        uint32_t odd = threadIdx.x / WEIGHT_CHUNK;
        uint32_t offset = threadIdx.x % WEIGHT_CHUNK;
        if (pack_start != ABSENT) {
            uint4 joined = pack.join();
            plan.visit_ring(odd, pack_start + offset, [&](uint4 *target) { *target = joined; });
            warpgroup_publish();
        }
        Place place(plan, chunk * WEIGHT_CHUNK + offset, chunk < plan.block_chunks + plan.reach);
        pack.load(plan, reinterpret_cast<const uint16_t *>(job.source), place, odd, part.depth_tap);
        pack_start = start;
    }

    static DEVICE_INLINE uint32_t column_pitch(const Plan &) {
        return 1;
    }

    static DEVICE_INLINE uint32_t find_tap(const Plan &plan, uint32_t start, uint32_t, int row) {
        return plan.wrap(start + row / STEM_STRIDE * plan.row_places.value) +
               row % STEM_STRIDE * plan.lane_pitch;
    }

    static DEVICE_INLINE void store(const Arguments &job, const FilterPart &part,
                                    const float (&sums)[TAPS][COLUMNS / 2]) {
        constexpr uint32_t WARPGROUP_SUMS = CHANNELS * STEM_TABLE_PITCH;
        auto *table = reinterpret_cast<float *>(shared_packs());
        __syncthreads();
#pragma unroll
        for (int k = 0; k < TAPS * COLUMNS / 2; k += 2) {
            float *own = table + threadIdx.x / WARPGROUP_THREADS * WARPGROUP_SUMS +
                         find_own_result(k) * STEM_TABLE_PITCH + find_own_column(k);
            const float *pair = &sums[k / (COLUMNS / 2)][k % (COLUMNS / 2)];
            *reinterpret_cast<float2 *>(own) = {pair[0], pair[1]};
        }
        __syncthreads();
        uint32_t tap = threadIdx.x % COLUMNS / STEM_CHANNELS;
        uint32_t channel = threadIdx.x % STEM_CHANNELS;
        if (tap >= STEM_SIDE || channel >= job.plan.source_channels) {
            return;
        }
        for (uint32_t item = threadIdx.x / COLUMNS; item < CHANNELS * TAPS;
             item += THREADS / COLUMNS) {
            const float *own = table + item / TAPS * STEM_TABLE_PITCH + item % TAPS * COLUMNS +
                               threadIdx.x % COLUMNS;
            uint32_t row =
                (item / TAPS * job.plan.depth_taps + part.depth_tap) * TAPS + item % TAPS;
            job.sums.row(blockIdx.y)[(row * STEM_SIDE + tap) * job.plan.source_channels + channel] =
                own[0] + own[WARPGROUP_SUMS] + own[2 * WARPGROUP_SUMS];
        }
    }
};

DEVICE_INLINE uint4 *find_gradient_lane(uint32_t chunk, uint32_t pack) {
    return shared_packs() + (chunk % (WEIGHT_AHEAD + 1) * PACKS + pack) * GRADIENT_PITCH;
}

DEVICE_INLINE void fetch_gradient(const Arguments &job, const FilterPart &part, uint32_t chunk) {
    const Plan &plan = job.plan;
    const uint4 *own = job.gradient + (part.first_result / WIDE + threadIdx.x % PACKS);
#pragma unroll 2
    for (int turn = 0; turn < TURNS; turn++) {
        uint32_t offset = turn * TURN_PLACES + threadIdx.x / PACKS;
        Place place(plan, chunk * WEIGHT_CHUNK + offset,
                    chunk * WEIGHT_CHUNK + offset < plan.block_places);
        uint32_t position = place.find_position(plan, place.plane);
        async_copy_pack(find_gradient_lane(chunk, threadIdx.x % PACKS) + offset,
                        own + (position != ABSENT ? position * (plan.result_channels / WIDE) : 0),
                        position != ABSENT);
    }
}

/* The 64 places from `offset` in a chunk, whose first tap lies at `start` in the ring. */
template <NumberType TYPE, typename Input>
DEVICE_INLINE void multiply(const Plan &plan, uint32_t chunk, uint32_t offset, uint32_t start,
                            uint32_t warpgroup, float (&sums)[Input::TAPS][Input::COLUMNS / 2]) {
    constexpr int STEPS = MATRIX_PLACES / STEP_PLACES;
    uint32_t lane = threadIdx.x % WARP_THREADS;
    const uint4 *own =
        find_gradient_lane(chunk,
                           threadIdx.x % WARPGROUP_THREADS / WARP_THREADS * 2 + lane / 8 % 2) +
        (offset + lane / 16 * 8 + lane % 8);
    SharedMatrix source(plan.ring_lane(0), 8, Input::column_pitch(plan));
    uint32_t gradients[STEPS][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        matrices_load<true>(gradients[step], own + step * STEP_PLACES);
    }
#pragma unroll
    for (int tap = 1; tap < Input::TAPS; tap++) {
        warpgroup_pin(sums[tap]);
    }
    warpgroup_begin(sums[0]);
#pragma unroll
    for (int k = 0; k < STEPS * Input::TAPS; k++) {
        int step = k / Input::TAPS;
        int tap = k % Input::TAPS;
        warpgroup_multiply_transposed<TYPE>(
            sums[tap], gradients[step],
            source.describe(Input::find_tap(plan, start + offset, warpgroup, tap) +
                            step * STEP_PLACES));
    }
    warpgroup_commit();
    warpgroup_await(sums[0]);
#pragma unroll
    for (int tap = 1; tap < Input::TAPS; tap++) {
        warpgroup_pin(sums[tap]);
    }
}

template <NumberType TYPE, typename Input>
__global__ void HOPPER_BOUNDS(THREADS, 1)
    line_weight_gradient(const __grid_constant__ Arguments job) {
    if constexpr (HAS_WARPGROUPS) {
        const Plan &plan = job.plan;
        FilterPart part(plan);
        Input input;
        uint32_t warpgroup = warp_uniform(threadIdx.x / WARPGROUP_THREADS);
        uint32_t written = 0;
        auto fetch = [&](uint32_t chunk) {
            input.fetch(job, part, chunk, written);
            written = plan.wrap(written + WEIGHT_CHUNK);
            if (chunk >= plan.reach) {
                fetch_gradient(job, part, chunk - plan.reach);
            }
            async_close_group();
        };
        kernel_begin();
#pragma unroll 1
        for (uint32_t chunk = 0; chunk < plan.reach + WEIGHT_AHEAD; chunk++) {
            fetch(chunk);
        }
        float sums[Input::TAPS][Input::COLUMNS / 2] = {};
        uint32_t read = 0;
#pragma unroll 1
        for (uint32_t chunk = 0; chunk < plan.block_chunks; chunk++) {
            async_await_groups<WEIGHT_AHEAD - 1>();
            if constexpr (!Input::SHARES_OUT_PLACES) {
                warpgroup_publish();
            }
            __syncthreads();
            /* One warpgroup fetches while the others multiply. */
#pragma unroll 1
            for (uint32_t turn = 0; turn < WEIGHT_WARPGROUPS; turn++) {
                uint32_t offset = (Input::SHARES_OUT_PLACES ? warpgroup : turn) * MATRIX_PLACES;
                if (turn == warpgroup) {
                    fetch(chunk + plan.reach + WEIGHT_AHEAD);
                }
                if ((!Input::SHARES_OUT_PLACES || turn == 0) &&
                    chunk * WEIGHT_CHUNK + offset < plan.block_places) {
                    multiply<TYPE, Input>(plan, chunk, offset, read, warpgroup, sums);
                }
            }
            read = plan.wrap(read + WEIGHT_CHUNK);
        }
        async_await_groups<0>();
        Input::store(job, part, sums);
    }
}

template <NumberType TYPE> auto choose_kernel(const Plan &plan) {
    return plan.is_stem ? line_weight_gradient<TYPE, StemInput>
                        : line_weight_gradient<TYPE, WideInput>;
}

} // namespace

cudaError_t launch_weight_gradient(const LaunchContext *context, const Task &task,
                                   const Plan &plan) {
    const Operation *operation = task.operation;
    Arguments job = {plan, operand_data<uint4>(operation, OPERAND_SAVED),
                     operand_data<uint4>(operation, OPERAND_INPUT),
                     filter_sums_make(context, operation, plan.blocks)};
    auto kernel = job.sums.output.type == NUMBER_FP16 ? choose_kernel<NUMBER_FP16>(plan)
                                                      : choose_kernel<NUMBER_BF16>(plan);
    return filter_sums_finish(context, job.sums,
                              launch_with_shared(context, kernel, dim3(plan.slices, plan.blocks),
                                                 job, THREADS, plan.shared_bytes));
}

} // namespace line
