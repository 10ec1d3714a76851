/* The weight gradient. One instruction sums over the 16 columns of a row. Its right matrix is three
 * rows of the saved input, which are the taps along the height. Each warp brings the output's
 * gradient as its part of the left one, shifted by its own taps along the depth and the width. The
 * sums stay in registers through all the block's runs, and a second kernel adds the blocks' in a
 * fixed order. */
#include "device/cuda/conv3d/conv3d.cuh"
#include "device/cuda/kernels/sums.cuh"

namespace {

constexpr int SOURCE_STAGES = 1 + WEIGHT_AHEAD;
constexpr int RESULT_STAGES = TAPS + WEIGHT_AHEAD;
constexpr int ROWS_AT_ONCE = 4;

struct Arguments {
    Conv3dPlan plan;
    const uint16_t *source;
    const uint16_t *result;
    FilterSums sums;
};

/* The saved input has a halo of rows, and lies by row, pack and column. The gradient has one of
 * columns, and lies by pack, row and column. */
template <int PACKS, int THREADS, bool IS_SOURCE>
DEVICE_INLINE void fetch(const Arguments &job, const Conv3dRun &run, int plane,
                         uint32_t first_channel, uint4 *stage) {
    constexpr int POSITIONS = WEIGHT_TILE * WEIGHT_EXTENT;
    constexpr uint32_t COLUMNS = IS_SOURCE ? WEIGHT_TILE : WEIGHT_EXTENT;
    constexpr int PITCH = pack_pitch(IS_SOURCE ? WEIGHT_TILE : POSITIONS, PACKS);
    const Conv3dPlan &plan = job.plan;
    uint32_t channels = IS_SOURCE ? plan.source_channels : plan.result_channels;
    uint32_t pack = threadIdx.x % PACKS;
    uint32_t channel = first_channel + pack * WIDE;
#pragma unroll
    for (int first = 0; first < POSITIONS; first += THREADS / PACKS) {
        uint32_t position = first + threadIdx.x / PACKS;
        int row = (int)(position / COLUMNS);
        int column = (int)(position % COLUMNS);
        int down = IS_SOURCE ? row - 1 : row;
        int across = IS_SOURCE ? column : column - 1;
        bool present =
            (uint32_t)plane < plan.planes && channel < channels && run.holds(plan, down, across);
        uint32_t index = present ? run.locate(plan, plane, down, across) * channels + channel : 0;
        if (position < POSITIONS) {
            async_copy_pack(
                stage +
                    (IS_SOURCE ? (row * PACKS + pack) * PITCH + column : pack * PITCH + position),
                reinterpret_cast<const uint4 *>((IS_SOURCE ? job.source : job.result) + index),
                present);
        }
    }
}

/* A thread for each position of the stage. */
struct NarrowSource {
    NarrowPack pack;
    uint4 *target = nullptr;

    DEVICE_INLINE void load(const Arguments &job, const Conv3dRun &run, int plane, uint4 *stage) {
        int row = (int)(threadIdx.x / WEIGHT_TILE);
        int column = (int)(threadIdx.x % WEIGHT_TILE);
        pack.load(job.plan, job.source, plane, run.locate(job.plan, plane, row - 1, column),
                  row < WEIGHT_EXTENT && run.holds(job.plan, row - 1, column));
        target =
            row < WEIGHT_EXTENT ? stage + (row * pack_pitch(WEIGHT_TILE, 1) + column) : nullptr;
    }

    DEVICE_INLINE void store() {
        if (target != nullptr) {
            *target = pack.pad();
        }
        target = nullptr;
    }
};

/* A SOURCE_WIDTH of one pack stands for a narrow source. */
template <NumberType TYPE, int SOURCE_WIDTH, int RESULT_WIDTH>
__global__ void HOPPER_BOUNDS(weight_threads(RESULT_WIDTH),
                              weight_blocks(SOURCE_WIDTH, RESULT_WIDTH))
    conv3d_weight_gradient(const Arguments job) {
    if (!HAS_WARPGROUPS) {
        return;
    }
    constexpr int THREADS = weight_threads(RESULT_WIDTH);
    constexpr int SOURCE_PACKS = SOURCE_WIDTH / WIDE;
    constexpr int RESULT_PACKS = RESULT_WIDTH / WIDE;
    constexpr int SOURCE_STAGE = weight_source_stage(SOURCE_PACKS);
    constexpr int RESULT_STAGE = weight_result_stage(RESULT_PACKS);
    constexpr int SOURCE_PITCH = pack_pitch(WEIGHT_TILE, SOURCE_PACKS);
    const Conv3dPlan &plan = job.plan;
    uint4 *sources = shared_packs();
    uint4 *results = sources + SOURCE_STAGES * SOURCE_STAGE;
    uint32_t source_slices = (plan.source_channels + SOURCE_WIDTH - 1) / SOURCE_WIDTH;
    uint32_t first_source = blockIdx.x % source_slices * SOURCE_WIDTH;
    uint32_t first_result = blockIdx.x / source_slices * RESULT_WIDTH;

    uint32_t lane = threadIdx.x % WARP_THREADS;
    uint32_t warp = warp_uniform(threadIdx.x / WARP_THREADS);
    uint32_t half = warp % (RESULT_PACKS / 2);
    uint32_t column_tap = warp / (RESULT_PACKS / 2) % TAPS;
    uint32_t plane_tap = warp / (RESULT_PACKS / 2) / TAPS;
    bool is_spare = plane_tap >= TAPS; /* it only completes its warpgroup */
    const uint4 *own_results =
        results + ((2 * half + lane / 8 % 2) * (RESULT_STAGE / RESULT_PACKS) + lane / 16 * 8 +
                   lane % 8 + (TAPS - 1) - column_tap);
    float sums[TAPS * SOURCE_WIDTH / 2] = {};
    uint32_t gradients[ROWS_AT_ONCE][4] = {};
    kernel_begin();

    for (uint32_t number = blockIdx.y; number < plan.runs; number += gridDim.y) {
        Conv3dRun run(plan, number);
        uint32_t count = run.end_plane - run.first_plane;
        NarrowSource narrow;
        /* Turn t fetches the gradient's plane t - 1 and the input's t - 2, counted in the run. */
        auto fetch_turn = [&](uint32_t turn) {
            int plane = run.first_plane + (int)turn;
            if (turn < count + 2) {
                fetch<RESULT_PACKS, THREADS, false>(job, run, plane - 1, first_result,
                                                    results + turn % RESULT_STAGES * RESULT_STAGE);
            }
            uint4 *stage = sources + (turn - 2) % SOURCE_STAGES * SOURCE_STAGE;
            if constexpr (SOURCE_PACKS == 1) {
                narrow.store(); /* the turn before's, a plane ahead of its use */
                if (turn - 2 < count) {
                    narrow.load(job, run, plane - 2, stage);
                }
            } else if (turn - 2 < count) {
                fetch<SOURCE_PACKS, THREADS, true>(job, run, plane - 2, first_source, stage);
            }
            async_close_group();
        };
        __syncthreads();
#pragma unroll 1
        for (uint32_t turn = 0; turn < 2 + WEIGHT_AHEAD; turn++) {
            fetch_turn(turn);
        }
#pragma unroll 1
        for (uint32_t plane = 0; plane < count; plane++) {
            async_await_groups<WEIGHT_AHEAD - 1>();
            warpgroup_publish();
            __syncthreads();
            SharedMatrix inputs(sources + plane % SOURCE_STAGES * SOURCE_STAGE, 8, SOURCE_PITCH);
            const uint4 *own = own_results + (plane + 2 - plane_tap) % RESULT_STAGES * RESULT_STAGE;
#pragma unroll
            for (int first = 0; first < WEIGHT_TILE; first += ROWS_AT_ONCE) {
                if (!is_spare) {
#pragma unroll
                    for (int i = 0; i < ROWS_AT_ONCE; i++) {
                        matrices_load<true>(gradients[i], own + (first + i) * WEIGHT_EXTENT);
                    }
                }
                warpgroup_begin(sums);
#pragma unroll
                for (int i = 0; i < ROWS_AT_ONCE; i++) {
                    warpgroup_multiply_transposed<TYPE>(
                        sums, gradients[i],
                        inputs.describe((first + i) * SOURCE_PACKS * SOURCE_PITCH));
                }
                warpgroup_commit();
                warpgroup_await(sums);
                if (first == 0) { /* by now the warpgroups take turns, so the others multiply */
                    fetch_turn(plane + 2 + WEIGHT_AHEAD);
                }
            }
        }
    }

    float *partials = job.sums.row(blockIdx.y);
#pragma unroll
    for (int i = 0; i < TAPS * SOURCE_WIDTH / 2; i += 2) {
        uint32_t filter = first_result + half * 16 + i / 2 % 2 * 8 + lane / 4;
        uint32_t tap = (plane_tap * TAPS + i / 4 / SOURCE_PACKS) * TAPS + column_tap;
        uint32_t channel = first_source + i / 4 % SOURCE_PACKS * WIDE + lane % 4 * 2;
        float *pair = partials + ((filter * FILTER_TAPS + tap) * plan.source_channels + channel);
        if (is_spare || filter >= plan.result_channels || channel >= plan.source_channels) {
            continue;
        }
        if constexpr (SOURCE_PACKS > 1) {
            *reinterpret_cast<float2 *>(pair) = make_float2(sums[i], sums[i + 1]);
        } else {
            pair[0] = sums[i];
            if (channel + 1 < plan.source_channels) {
                pair[1] = sums[i + 1];
            }
        }
    }
}

template <NumberType TYPE, int SOURCE_WIDTH> auto choose_width(const Conv3dPlan &plan) {
    return plan.result_width == 16 ? conv3d_weight_gradient<TYPE, SOURCE_WIDTH, 16>
                                   : conv3d_weight_gradient<TYPE, SOURCE_WIDTH, 32>;
}

template <NumberType TYPE> auto choose_kernel(const Conv3dPlan &plan) {
    return plan.source_width == WIDE ? choose_width<TYPE, WIDE>(plan)
           : plan.source_width == 16 ? choose_width<TYPE, 16>(plan)
                                     : choose_width<TYPE, 32>(plan);
}

} // namespace

cudaError_t conv3d_weight_gradient_launch(const LaunchContext *context, const Task *task,
                                          const Conv3dPlan &plan) {
    const Operation *operation = task->operation;
    Arguments job = {plan, operand_data<uint16_t>(operation, OPERAND_SAVED),
                     operand_data<uint16_t>(operation, OPERAND_INPUT),
                     filter_sums_make(context, operation, plan.blocks)};
    auto kernel = job.sums.output.type == NUMBER_FP16 ? choose_kernel<NUMBER_FP16>(plan)
                                                      : choose_kernel<NUMBER_BF16>(plan);
    return filter_sums_finish(context, job.sums,
                              launch_with_shared(context, kernel, dim3(plan.slices, plan.blocks),
                                                 job, weight_threads(plan.result_width),
                                                 plan.shared_bytes));
}
