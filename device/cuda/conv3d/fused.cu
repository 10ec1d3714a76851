/* The forward direction and the input gradient. A block keeps its slice of the filter in shared
 * memory, and its warpgroups take runs on their own, so that one multiplies while the others fetch
 * and store. The taps along the depth stand side by side: a plane of the source adds to three
 * planes of the result at once, after which the first of those is complete. */
#include "device/cuda/conv3d/result.cuh"
#include "device/cuda/conv3d/source.cuh"
#include "device/cuda/kernels/filter_slice.cuh"

namespace {

/* Lays the filter out by step, tap in the plane, pack of the step, and column of the matrix. The
 * columns are the result's PLANES. */
template <bool BACKWARD, bool NARROW, int RESULT_WIDTH, int PLANES = TAPS>
DEVICE_INLINE void load_filter(const Conv3dArguments &job) {
    const Conv3dPlan &plan = job.plan;
    FilterSlice<RESULT_WIDTH, RESULT_WIDTH / 4> slice = {job.filter, plan.taps,
                                                         plan.source_channels, plan.result_channels,
                                                         plan.source_width / WIDE};
    uint32_t plane_taps = plan.taps / PLANES;
    auto place = [&](uint32_t pack, uint32_t tap) {
        uint32_t depth = (tap >= plane_taps) + (tap >= 2 * plane_taps);
        uint32_t matrix = pack / 2 * plane_taps + tap - depth * plane_taps;
        return shared_packs() +
               ((2 * matrix + pack % 2) * PLANES + PLANES - 1 - depth) * RESULT_WIDTH;
    };
    if (!job.filter_is_settled) {
        kernel_await_predecessor();
    }
    if constexpr (NARROW) {
        slice.load_forward(place, [&](uint4 *target, const uint16_t *start, bool exists) {
            NarrowPack narrow;
            narrow.load(start, exists ? plan.source_channels : 0);
            *target = narrow.pad();
        });
    } else {
        slice.template load<BACKWARD>(place);
    }
    kernel_begin();
    filter_slice_await();
}

/* A source of one pack is multiplied twice, the second time by zeros. */
template <NumberType TYPE, int COUNT>
DEVICE_INLINE void multiply(const Conv3dPlan &plan, const uint4 *stage, float (&matrix)[COUNT]) {
    constexpr int COLUMNS = 2 * COUNT;
    SharedMatrix source(stage, plan.pack_pitch, plan.row_taps == 1 ? FUSED_TILE : FUSED_EXTENT);
    SharedMatrix filter(shared_packs(), COLUMNS, 8);
    uint32_t row = 0;
    uint32_t step_start = 0;
    uint32_t filter_start = 0;
#pragma unroll 1
    do {
        warpgroup_begin(matrix);
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            warpgroup_multiply<TYPE>(matrix, source.describe(step_start + row * FUSED_EXTENT + tap),
                                     filter.describe(filter_start + tap * 2 * COLUMNS));
        }
        warpgroup_commit();
        row = row + 1 < plan.row_taps ? row + 1 : 0;
        step_start += row == 0 ? 2 * plan.pack_pitch : 0;
        filter_start += TAPS * 2 * COLUMNS;
    } while (filter_start < plan.filter_packs);
    warpgroup_await(matrix);
}

DEVICE_INLINE void await_oldest_stage(uint32_t stages) {
    static_assert(FUSED_MOST_STAGES == 4);
    if (stages == 4) {
        async_await_groups<2>();
    } else if (stages == 3) {
        async_await_groups<1>();
    } else {
        async_await_groups<0>();
    }
}

template <NumberType TYPE, bool BACKWARD, bool NARROW, int RESULT_WIDTH>
__global__ void HOPPER_BOUNDS(FUSED_WARPGROUPS *WARPGROUP_THREADS, 1)
    conv3d_fused(const __grid_constant__ Conv3dArguments job) {
    if (!HAS_WARPGROUPS) {
        return;
    }
    constexpr int PLANE_SUMS = RESULT_WIDTH / 2;
    const Conv3dPlan &plan = job.plan;
    uint32_t warpgroup = warp_uniform(threadIdx.x / WARPGROUP_THREADS);
    uint4 *ring =
        shared_uniform(shared_packs() + (plan.filter_packs + warpgroup * plan.worker_packs));
    auto *fields = reinterpret_cast<float *>(ring + plan.stages * plan.stage_packs);
    load_filter<BACKWARD, NARROW, RESULT_WIDTH>(job);

    for (uint32_t number = warpgroup * gridDim.y + blockIdx.y; number < plan.runs;
         number += gridDim.y * FUSED_WARPGROUPS) {
        Conv3dRun run(plan, number);
        SourceSide<TYPE, BACKWARD> source(job, run, fields + (FIELD_BIAS + 1) * RESULT_WIDTH);
        int first = max(run.first_plane - 1, 0);
        auto fetch = [&](int plane, uint32_t stage) {
            if constexpr (NARROW) { /* it has two stages, so one plane is under way */
                source.load_narrow(plane);
            } else {
                if (plane <= run.end_plane) {
                    source.fetch(plane, ring + stage * plan.stage_packs);
                }
                async_close_group();
            }
        };
#pragma unroll 1
        for (uint32_t stage = 0; stage + 1 < plan.stages; stage++) {
            fetch(first + (int)stage, stage);
        }
        source.prepare(run);
        ResultSide<TYPE, BACKWARD, RESULT_WIDTH> result(job, run, fields);
        warpgroup_synchronize(warpgroup);

        float matrix[TAPS * PLANE_SUMS] = {};
        uint32_t stage = 0;
        uint32_t previous = plan.stages - 1;
#pragma unroll 1
        for (int plane = first; plane <= run.end_plane; plane++) {
            uint4 *current = ring + stage * plan.stage_packs;
            if constexpr (NARROW) {
                source.store_narrow(current);
            } else {
                await_oldest_stage(plan.stages);
                source.run_prologue(run, plane, current);
            }
            warpgroup_publish();
            warpgroup_synchronize(warpgroup);
            fetch(plane + (int)plan.stages - 1, previous);
            result.load(run, plane - 1);
            if (plane < (int)plan.planes) {
                multiply<TYPE>(plan, current, matrix);
            }
            if (plane > run.first_plane) {
                result.store(run, plane - 1, matrix);
            }
#pragma unroll
            for (int i = 0; i < TAPS * PLANE_SUMS; i++) {
                matrix[i] = i < (TAPS - 1) * PLANE_SUMS ? matrix[i + PLANE_SUMS] : 0.0F;
            }
            previous = stage;
            stage = stage + 1 < plan.stages ? stage + 1 : 0;
        }
        warpgroup_synchronize(warpgroup);
        if (job.sums != nullptr) {
            result.close(run, warpgroup, reinterpret_cast<double *>(ring));
            warpgroup_synchronize(warpgroup);
        }
    }
}

/* One phase of a strided input gradient. Along an axis, an even one meets a single tap, and an odd
 * one of three taps also meets the source's next place. */
template <NumberType TYPE, int COUNT>
DEVICE_INLINE void multiply_phase(const Conv3dPlan &plan, const uint4 *stage, int next_stage_offset,
                                  uint32_t phase, float (&matrix)[COUNT]) {
    constexpr int COLUMNS = 2 * COUNT;
    SharedMatrix source(stage, plan.pack_pitch, plan.extent.value);
    SharedMatrix filter(shared_packs(), COLUMNS, 8);
    uint32_t size = plan.row_taps;
    uint32_t reach = size == TAPS ? phase : 0; /* a bit for each axis */
    uint32_t further = 0;                      /* runs through its subsets */
#pragma unroll 1
    do {
        auto tap = [&](int axis) { return 1 - (phase >> axis & 1) + 2 * (further >> axis & 1); };
        uint32_t place = (further >> 2) * next_stage_offset +
                         (further >> 1 & 1) * plan.extent.value + (further & 1);
        uint32_t filter_start = ((tap(2) * size + tap(1)) * size + tap(0)) * 2 * COLUMNS;
#pragma unroll 1
        do {
            warpgroup_begin(matrix);
            warpgroup_multiply<TYPE>(matrix, source.describe(place), filter.describe(filter_start));
            warpgroup_commit();
            place += 2 * plan.pack_pitch;
            filter_start += plan.taps * 2 * COLUMNS;
        } while (filter_start < plan.filter_packs);
        further = (further - reach) & reach;
    } while (further != 0);
    warpgroup_await(matrix);
}

/* The input gradient at stride 2, which is also a transposed convolution. Its cost is in moving the
 * result. The next plane of the source arrives during the four phases that do not need it. */
template <NumberType TYPE, int RESULT_WIDTH>
__global__ void HOPPER_BOUNDS(FUSED_WARPGROUPS *WARPGROUP_THREADS, 1)
    conv3d_strided(const __grid_constant__ Conv3dArguments job) {
    if (!HAS_WARPGROUPS) {
        return;
    }
    using Result = ResultSide<TYPE, true, RESULT_WIDTH, true>;
    const Conv3dPlan &plan = job.plan;
    uint32_t warpgroup = warp_uniform(threadIdx.x / WARPGROUP_THREADS);
    uint4 *ring =
        shared_uniform(shared_packs() + (plan.filter_packs + warpgroup * plan.worker_packs));
    auto *fields = reinterpret_cast<float *>(ring + 2 * plan.stage_packs);
    load_filter<true, false, RESULT_WIDTH, 1>(job);

    for (uint32_t number = warpgroup * gridDim.y + blockIdx.y; number < plan.runs;
         number += gridDim.y * FUSED_WARPGROUPS) {
        Conv3dRun run(plan, number);
        SourceSide<TYPE, true> source(job, run, nullptr);
        auto stage = [&](int plane) { return ring + (plane & 1) * plan.stage_packs; };
        auto await_plane = [&] {
            async_close_group();
            async_await_groups<0>();
            warpgroup_publish();
            warpgroup_synchronize(warpgroup);
        };
        source.fetch(run.first_plane, stage(run.first_plane));
        Result result(job, run, fields);
        await_plane();
#pragma unroll 1
        for (int turn = run.first_plane * Result::PHASES; turn < run.end_plane * Result::PHASES;
             turn++) {
            int plane = turn / Result::PHASES;
            uint32_t phase = turn % Result::PHASES;
            if (phase == 0) {
                warpgroup_synchronize(warpgroup);
                source.fetch(plane + 1, stage(plane + 1));
            } else if (phase == Result::PHASES / 2) {
                await_plane();
            }
            float matrix[RESULT_WIDTH / 2] = {};
            result.load(run, turn);
            multiply_phase<TYPE>(plan, stage(plane), (int)(stage(plane + 1) - stage(plane)), phase,
                                 matrix);
            result.store(run, turn, matrix);
        }
        warpgroup_synchronize(warpgroup);
        if (job.sums != nullptr) {
            result.close(run, warpgroup, reinterpret_cast<double *>(ring));
            warpgroup_synchronize(warpgroup);
        }
    }
}

Parts describe_parts(const Operation *operation, OperandRole first, OperandRole second) {
    return {operand_data<uint16_t>(operation, first), operand_data<uint16_t>(operation, second),
            (uint32_t)operation->operands[first].shape.channels};
}

Conv3dEnd describe_end(const Operation *end, bool backward) {
    if (end->kind == OPERATION_CONCAT || end->kind == OPERATION_SPLIT) {
        return {END_PARTS, {}, {}, nullptr, nullptr, operand_data(end, OPERAND_OUTPUT)};
    }
    return {end->kind == OPERATION_POINTWISE ? END_POINTWISE : END_NORM,
            end->activation,
            either_norm_make(end),
            operand_data<uint16_t>(end, backward ? OPERAND_SAVED : OPERAND_SECOND_INPUT),
            operand_data<uint8_t>(end, OPERAND_MASK),
            operand_data(end, OPERAND_OUTPUT)};
}

template <NumberType TYPE, bool BACKWARD, bool NARROW> auto choose_width(const Conv3dPlan &plan) {
    return plan.result_width == 16 ? conv3d_fused<TYPE, BACKWARD, NARROW, 16>
                                   : conv3d_fused<TYPE, BACKWARD, NARROW, 32>;
}

template <NumberType TYPE> auto choose_kernel(const Conv3dPlan &plan, bool backward) {
    if (plan.stride > 1) {
        return plan.result_width == 16 ? conv3d_strided<TYPE, 16> : conv3d_strided<TYPE, 32>;
    }
    return backward                                  ? choose_width<TYPE, true, false>(plan)
           : plan.source_channels <= NARROW_CHANNELS ? choose_width<TYPE, false, true>(plan)
                                                     : choose_width<TYPE, false, false>(plan);
}

} // namespace

cudaError_t conv3d_fused_launch(const LaunchContext *context, const Task *task,
                                const Conv3dPlan &plan) {
    const Operation *operation = task->operation;
    const Operation *prologue = task->prologue;
    const Operation *epilogue = task->epilogue;
    bool backward = operation->kind == OPERATION_CONVOLUTION_INPUT_GRADIENT;
    Conv3dArguments job = {};
    job.plan = plan;
    job.source = describe_parts(prologue != nullptr ? prologue : operation, OPERAND_INPUT,
                                OPERAND_SECOND_INPUT);
    bool splits = epilogue != nullptr && epilogue->kind == OPERATION_SPLIT;
    job.result =
        describe_parts(splits ? epilogue : operation, OPERAND_OUTPUT, OPERAND_SECOND_OUTPUT);
    job.filter = operand_data<uint16_t>(operation, OPERAND_WEIGHT);
    job.filter_is_settled = operation->convolution.weight_is_settled;
    job.accumulate = operation->accumulate;
    if (prologue != nullptr) {
        job.prologue = describe_end(prologue, backward);
        job.second_output = operand_data(prologue, OPERAND_SECOND_OUTPUT);
    }
    if (epilogue != nullptr) {
        job.epilogue = describe_end(epilogue, backward);
        job.sums = operand_data<double>(epilogue, OPERAND_SUMS);
    }
    auto kernel = operation->operands[OPERAND_INPUT].type == NUMBER_FP16
                      ? choose_kernel<NUMBER_FP16>(plan, backward)
                      : choose_kernel<NUMBER_BF16>(plan, backward);
    return launch_with_shared(context, kernel, dim3(plan.slices, plan.blocks), job,
                              FUSED_WARPGROUPS * WARPGROUP_THREADS, plan.shared_bytes);
}
