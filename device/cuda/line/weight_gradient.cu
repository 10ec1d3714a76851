/* The weight gradient. One instruction sums over 16 places. Its left matrix is the output's
 * gradient, which is zero in the padding and serves all of a warpgroup's taps. A block keeps the
 * sums of one tap along the depth in registers, and a second kernel adds the blocks' in a fixed
 * order. */
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/line/line.cuh"

namespace line {
namespace {

constexpr int THREADS = WEIGHT_WARPGROUPS * WARPGROUP_THREADS;
constexpr uint32_t WARP_PLACES = WEIGHT_CHUNK * WARP_THREADS / THREADS;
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
        uint32_t results = (plan.result_packs + PACKS - 1) / PACKS;
        depth_tap = blockIdx.x % plan.depth_taps;
        first_result = blockIdx.x / plan.depth_taps % results * CHANNELS;
        first_source = blockIdx.x / plan.depth_taps / results * CHANNELS;
    }
};

/* The result channel and the column of a thread's sum `i`. */
DEVICE_INLINE uint32_t find_own_result(int i) {
    return threadIdx.x % WARPGROUP_THREADS / WARP_THREADS * 16 + threadIdx.x % WARP_THREADS / 4 +
           i / 2 % 2 * 8;
}

DEVICE_INLINE uint32_t find_own_column(int i) {
    return i / 4 * WIDE + threadIdx.x % 4 * 2;
}

/* The place of a chunk whose position this lane finds. */
DEVICE_INLINE uint32_t find_lane_place() {
    return threadIdx.x / WARP_THREADS * WARP_PLACES + threadIdx.x % WARP_PLACES;
}

/* Shares out the packs at the positions that the warp's lanes have `found`, in a tensor with
 * `pitch` packs at each. Calls `copy(place, pack, is_present)`. */
template <typename Copy>
DEVICE_INLINE void visit_packs(const uint4 *tensor, uint32_t pitch, uint32_t first_channel,
                               uint32_t found, Copy copy) {
    uint32_t pack = first_channel / WIDE + threadIdx.x % PACKS;
#pragma unroll
    for (uint32_t first = 0; first < WARP_PLACES; first += WARP_THREADS / PACKS) {
        uint32_t lane = first + threadIdx.x % WARP_THREADS / PACKS;
        uint32_t position = __shfl_sync(ALL_LANES, found, lane);
        bool is_present = position != ABSENT && pack < pitch;
        copy(threadIdx.x / WARP_THREADS * WARP_PLACES + lane,
             tensor + (is_present ? position * pitch + pack : 0), is_present);
    }
}

/* Each warpgroup has one row of the filter, through all places. */
struct WideInput {
    static constexpr int TAPS = SIDE;
    static constexpr int COLUMNS = CHANNELS;
    static constexpr bool SHARES_OUT_PLACES = false;

    DEVICE_INLINE void fetch(const Arguments &job, const FilterPart &part, uint32_t chunk,
                             uint32_t start) {
        const Plan &plan = job.plan;
        uint32_t offset = chunk * WEIGHT_CHUNK + find_lane_place();
        Place place(plan, offset - plan.lead, offset < plan.block_places + plan.lead + plan.lag);
        uint32_t plane = place.find_source_plane(plan, part.depth_tap);
        visit_packs(job.source, plan.source_channels / WIDE, part.first_source,
                    plane != ABSENT ? place.find_position(plan, plane) : ABSENT,
                    [&](uint32_t own, const uint4 *pack, bool is_present) {
                        plan.visit_ring(threadIdx.x % PACKS, start + own, [&](uint4 *target) {
                            async_copy_pack(target, pack, is_present);
                        });
                    });
    }

    static DEVICE_INLINE uint32_t column_pitch(const Plan &plan) {
        return plan.strip_pitch;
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
            uint32_t result = part.first_result + find_own_result(i);
            if (result >= plan.result_packs * WIDE) {
                continue;
            }
            uint32_t plane = result * plan.depth_taps + part.depth_tap;
            uint32_t tap =
                (plane * SIDE + threadIdx.x / WARPGROUP_THREADS) * SIDE + k / (COLUMNS / 2);
            const float *pair = &sums[k / (COLUMNS / 2)][i];
            *reinterpret_cast<float2 *>(filter + tap * plan.source_channels +
                                        find_own_column(i)) = {pair[0], pair[1]};
        }
    }
};

/* Each warpgroup has all rows of the filter, and a third of the places. */
template <int STEM_SIDE> struct StemInput {
    static constexpr int TAPS = STEM_SIDE;
    static constexpr int COLUMNS = stem_row_packs(STEM_SIDE) * WIDE;
    static constexpr int TABLE_PITCH = stem_table_pitch(STEM_SIDE);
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

    static DEVICE_INLINE uint32_t column_pitch(const Plan &plan) {
        return plan.tap_distance;
    }

    static DEVICE_INLINE uint32_t find_tap(const Plan &plan, uint32_t start, uint32_t, int row) {
        return plan.find_stem_row(start, row);
    }

    static DEVICE_INLINE void store(const Arguments &job, const FilterPart &part,
                                    const float (&sums)[TAPS][COLUMNS / 2]) {
        constexpr uint32_t WARPGROUP_SUMS = CHANNELS * TABLE_PITCH;
        auto *table = reinterpret_cast<float *>(shared_packs());
        __syncthreads();
#pragma unroll
        for (int k = 0; k < TAPS * COLUMNS / 2; k += 2) {
            float *own = table + threadIdx.x / WARPGROUP_THREADS * WARPGROUP_SUMS +
                         find_own_result(k) * TABLE_PITCH + find_own_column(k);
            const float *pair = &sums[k / (COLUMNS / 2)][k % (COLUMNS / 2)];
            *reinterpret_cast<float2 *>(own) = {pair[0], pair[1]};
        }
        __syncthreads();
        uint32_t tap = threadIdx.x % COLUMNS / STEM_CHANNELS;
        uint32_t channel = threadIdx.x % STEM_CHANNELS;
        if (tap >= STEM_SIDE || channel >= job.plan.source_channels) {
            return;
        }
        uint32_t results = min(job.plan.result_packs * WIDE - part.first_result, CHANNELS);
        for (uint32_t item = threadIdx.x / COLUMNS; item < results * TAPS;
             item += THREADS / COLUMNS) {
            const float *own =
                table + item / TAPS * TABLE_PITCH + item % TAPS * COLUMNS + threadIdx.x % COLUMNS;
            uint32_t row =
                ((part.first_result + item / TAPS) * job.plan.depth_taps + part.depth_tap) * TAPS +
                item % TAPS;
            job.sums.row(blockIdx.y)[(row * STEM_SIDE + tap) * job.plan.source_channels + channel] =
                own[0] + own[WARPGROUP_SUMS] + own[2 * WARPGROUP_SUMS];
        }
    }
};

/* A place's packs are permuted, so that one pack of eight places covers all the banks. */
DEVICE_INLINE uint4 *find_gradient(uint32_t chunk, uint32_t place, uint32_t pack) {
    return shared_packs() +
           ((chunk % (WEIGHT_AHEAD + 1) * WEIGHT_CHUNK + place) * PACKS + (pack ^ place % PACKS));
}

DEVICE_INLINE void fetch_gradient(const Arguments &job, const FilterPart &part, uint32_t chunk) {
    const Plan &plan = job.plan;
    uint32_t offset = chunk * WEIGHT_CHUNK + find_lane_place();
    Place place(plan, offset, offset < plan.block_places);
    visit_packs(
        job.gradient, plan.result_packs, part.first_result, place.find_position(plan, place.plane),
        [&](uint32_t own, const uint4 *pack, bool is_present) {
            async_copy_pack(find_gradient(chunk, own, threadIdx.x % PACKS), pack, is_present);
        });
}

/* The 64 places from `offset` in a chunk, whose first tap lies at `start` in the ring. */
template <NumberType TYPE, typename Input>
DEVICE_INLINE void multiply(const Plan &plan, uint32_t chunk, uint32_t offset, uint32_t start,
                            uint32_t warpgroup, float (&sums)[Input::TAPS][Input::COLUMNS / 2]) {
    constexpr int STEPS = MATRIX_PLACES / STEP_PLACES;
    uint32_t lane = threadIdx.x % WARP_THREADS;
    const uint4 *own =
        find_gradient(chunk, offset + lane / 16 * 8 + lane % 8,
                      threadIdx.x % WARPGROUP_THREADS / WARP_THREADS * 2 + lane / 8 % 2);
    SharedMatrix source(plan.ring_strip(0), 8, Input::column_pitch(plan));
    uint32_t gradients[STEPS][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        matrices_load<true>(gradients[step], own + step * STEP_PLACES * PACKS);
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
    if (!HAS_WARPGROUPS) {
        return;
    }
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

template <NumberType TYPE> auto choose_kernel(const Plan &plan) {
    return !plan.is_stem    ? line_weight_gradient<TYPE, WideInput>
           : plan.side == 3 ? line_weight_gradient<TYPE, StemInput<3>>
                            : line_weight_gradient<TYPE, StemInput<7>>;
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
