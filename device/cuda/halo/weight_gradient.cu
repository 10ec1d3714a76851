/* The weight gradient. The source is the saved input and the `result` side holds the output's
 * gradient, both in two stages. The sum runs over the lines, so both are read transposed. Each warp
 * keeps one step and one column of the filter in its registers through all its block's tiles; where
 * the filter has few of those, teams of warps share out the tile. Every team then writes its part
 * of one row of partial sums, which a second kernel adds in a fixed order. */
#include "device/cuda/halo/tile.cuh"
#include "device/cuda/kernels/sums.cuh"

namespace {

struct Arguments {
    HaloPlan plan;
    HaloReads source;
    HaloReads result;
    FilterSums sums;
};

using Sums = float[HALO_MAX_PRODUCTS][4];

/* 16 lines of the form's rows. */
template <NumberType TYPE, int INDEX>
DEVICE_INLINE void add_rows(const HaloPlan &plan, const uint4 *source, const uint4 *result,
                            Sums &sums) {
    constexpr int PACKS = HALO_FORMS[INDEX].packs;
    constexpr int ROWS = HALO_FORMS[INDEX].rows;
    constexpr int TAPS = HALO_FORMS[INDEX].taps;
    constexpr int STRIDE = HALO_FORMS[INDEX].stride;
    static_assert(PACKS * TAPS <= HALO_MAX_PRODUCTS);
    uint32_t gradients[ROWS][PACKS][2];
#pragma unroll
    for (int from = 0; from < (ROWS - 1) * STRIDE + TAPS; from++) {
        uint32_t inputs[4];
        matrices_load<true>(inputs, source + from * plan.row_pitch);
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            if (from % STRIDE == 0 && from / STRIDE < ROWS) {
                matrices_load_transposed(
                    gradients[from / STRIDE % ROWS][pack],
                    result + (from / STRIDE * plan.lines.value + pack * plan.result.plane_pitch));
            }
        }
#pragma unroll
        for (int tap = TAPS - 1; tap >= 0; tap--) {
            int row = (from - tap) / STRIDE;
            if (from >= tap && (from - tap) % STRIDE == 0 && row < ROWS) {
#pragma unroll
                for (int pack = 0; pack < PACKS; pack++) {
                    matrices_multiply<TYPE>(sums[tap * PACKS + pack], inputs,
                                            gradients[row][pack][0], gradients[row][pack][1]);
                }
            }
        }
    }
}

struct WarpJob {
    uint32_t step;
    uint32_t column;
    uint32_t team;
    uint32_t first_plane; /* of the column's bundle, in the source */

    DEVICE_INLINE explicit WarpJob(const HaloPlan &plan) {
        uint32_t warp = threadIdx.x / WARP_THREADS;
        step = warp % plan.most_steps;
        team = warp / plan.most_steps;
        column = plan.columns.split(team);
        first_plane = plan.bundle_columns.quotient(column) * plan.source.part_packs;
    }
};

/* Through shared memory, so that the loop over them need not be unrolled. */
DEVICE_INLINE void write_partials(const Arguments &job, const HaloSlice &slice, const WarpJob &warp,
                                  const Sums &sums) {
    const HaloPlan &plan = job.plan;
    float *row = job.sums.row(blockIdx.y * plan.teams + warp.team);
    float2 *own = reinterpret_cast<float2 *>(shared_packs()) + threadIdx.x;
#pragma unroll
    for (int half = 0; half < 2; half++) {
#pragma unroll
        for (int i = 0; i < HALO_MAX_PRODUCTS; i++) {
            own[i * blockDim.x] = make_float2(sums[i][2 * half], sums[i][2 * half + 1]);
        }
#pragma unroll 1
        for (int tap = 0; tap < plan.shape.taps; tap++) {
            HaloEntry entry(plan, 0, 2 * warp.step + half, tap);
            uint32_t source =
                (slice.source_pack + warp.first_plane + entry.pack) * WIDE + warp_lane() / 4;
#pragma unroll 1
            for (int pack = 0; pack < plan.shape.packs; pack++) {
                float2 pair = own[(tap * plan.shape.packs + pack) * blockDim.x];
                uint32_t result =
                    (slice.result_pack + warp.column * plan.shape.packs + pack) * WIDE +
                    warp_lane() % 4 * 2;
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    uint32_t index = entry.find_weight(plan, source, result + i);
                    if (index != ABSENT) {
                        row[index] = i == 0 ? pair.x : pair.y;
                    }
                }
            }
        }
    }
}

template <NumberType TYPE>
__global__ void __launch_bounds__(WEIGHT_GRADIENT_THREADS, 1)
    halo_weight_gradient(const Arguments job) {
    if (!has_ampere_instructions()) {
        return;
    }
    const HaloPlan &plan = job.plan;
    HaloSlice slice(plan);
    WarpJob warp(plan);
    uint32_t source_start = warp.first_plane * plan.source.plane_pitch +
                            HaloEntry(plan, 0, 2 * warp.step + warp_lane() / 8 % 2, 0).offset;
    const uint32_t *lines = line_starts(plan) + (warp_lane() % 8 + warp_lane() / WARP_LINES * 8);
    uint32_t result_start = plan.result.tile_start + warp_lane() % WARP_LINES +
                            warp.column * plan.shape.packs * plan.result.plane_pitch;
    uint32_t units = plan.line_groups.value * plan.row_groups.value;
    Sums sums = {};
    locate_lines(plan);
    kernel_begin();

    /* Each turn multiplies one tile, fetches the next and locates the one after. The first two
     * turns only fill that queue. */
    int workers = (int)gridDim.y;
    uint32_t current = 0;
    for (int tile = (int)blockIdx.y - 2 * workers; tile < (int)plan.tiles; tile += workers) {
        uint4 *stage = shared_packs() + current;
        current = plan.stage_packs - current;
        async_await_groups<0>();
        __syncthreads();
        if ((uint32_t)(tile + workers) < plan.tiles) {
            uint4 *next = shared_packs() + current;
            fetch_tile(plan.source, slice.source_pack, job.source.values, next);
            fetch_tile(plan.result, slice.result_pack, job.result.values, next);
            async_close_group();
        }
        if ((uint32_t)(tile + 2 * workers) < plan.tiles) {
            locate_source(plan, tile + 2 * workers, stage);
            locate_result(plan, tile + 2 * workers, stage);
        }
        with_form(plan.form, [&](auto form) {
#pragma unroll 1
            for (uint32_t unit = tile >= 0 ? warp.team : units; unit < units; unit += plan.teams) {
                constexpr int INDEX = decltype(form)::INDEX;
                constexpr int ROWS = HALO_FORMS[INDEX].rows;
                uint32_t row_group = unit;
                uint32_t line = plan.line_groups.split(row_group) * WARP_LINES;
                add_rows<TYPE, INDEX>(
                    plan, stage + (source_start + lines[line] + row_group * plan.row_group_pitch),
                    stage + (result_start + row_group * ROWS * plan.lines.value + line), sums);
            }
        });
    }
    __syncthreads();
    write_partials(job, slice, warp, sums);
}

} // namespace

size_t halo_weight_gradient_workspace_bytes(const Operation *operation, const HaloPlan &plan) {
    return filter_sums_workspace_bytes(operation, plan.workers * plan.teams);
}

cudaError_t halo_weight_gradient_launch(const LaunchContext *context, const Task *task,
                                        const HaloPlan &plan) {
    const Operation *operation = task->operation;
    Arguments job = {plan,
                     {operand_data<uint16_t>(operation, OPERAND_SAVED), nullptr, nullptr},
                     {operand_data<uint16_t>(operation, OPERAND_INPUT), nullptr, nullptr},
                     filter_sums_make(context, operation, plan.workers * plan.teams)};
    auto kernel = job.sums.output.type == NUMBER_FP16 ? halo_weight_gradient<NUMBER_FP16>
                                                      : halo_weight_gradient<NUMBER_BF16>;
    return filter_sums_finish(context, job.sums,
                              launch_with_shared(context, kernel, dim3(plan.slices, plan.workers),
                                                 job, plan.threads, plan.shared_bytes));
}
