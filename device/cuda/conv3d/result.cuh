/* Takes a finished plane from the sums to global memory, through the epilogue. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV3D_RESULT_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV3D_RESULT_CUH

#include "device/cuda/conv3d/ends.cuh"

/* The filter's columns are so ordered that a thread's sums are a quarter of the block's channels,
 * in a row, at two positions that are eight apart in the tile. If STRIDED, a place of the source
 * has eight of the result, and each of these phases counts as a plane. */
template <NumberType TYPE, bool BACKWARD, int RESULT_WIDTH, bool STRIDED = false>
struct ResultSide {
    static constexpr int WIDTH = RESULT_WIDTH / 4;
    static constexpr int PHASES = STRIDED ? 8 : 1;
    static constexpr int PREFETCHED_PLANES = 2;
    using P = Pack<TYPE, WIDTH>;

    const Conv3dArguments &job;
    float *fields;
    uint32_t channel;
    uint32_t origin; /* the thread's first position in plane 0 */
    bool exists[2];
    P saved[2];
    P held[2]; /* to be added to; only if STRIDED are there registers to load it early */
    uint32_t mask_bytes[2];
    /* Forward, of the distances from the thread's first value, which are small at any mean. */
    float sums[WIDTH] = {};
    float products[WIDTH] = {};
    P pivots = {};

    DEVICE_INLINE ResultSide(const Conv3dArguments &arguments, const Conv3dRun &run, float *table)
        : job(arguments), fields(table) {
        const Conv3dPlan &plan = job.plan;
        const Conv3dEnd &end = job.epilogue;
        uint32_t place = warpgroup_thread() / WARP_THREADS * 16 + threadIdx.x % WARP_THREADS / 4;
        bool is_flat = plan.row_taps == 1;
        int down = is_flat ? 0 : (int)(place / FUSED_TILE);
        int across = (int)(is_flat ? place : place % FUSED_TILE);
        channel = blockIdx.x * RESULT_WIDTH + threadIdx.x % 4 * WIDTH;
        origin = !STRIDED ? run.locate(plan, 0, down, across)
                          : 8 * run.sample * plan.planes * plan.plane_positions +
                                4 * (run.row + down) * plan.columns + 2 * (run.column + across);
        exists[0] = channel < plan.result_channels && run.holds(plan, down, across);
        exists[1] =
            channel < plan.result_channels &&
            run.holds(plan, is_flat ? down : down + 1, is_flat ? across + FUSED_TILE : across);
        uint32_t own = blockIdx.x * RESULT_WIDTH + warpgroup_thread();
        if (warpgroup_thread() >= RESULT_WIDTH || own >= plan.result_channels) {
            return;
        }
        if (BACKWARD && end.kind == END_NORM) {
            put_fields(fields + warpgroup_thread(), RESULT_WIDTH, end.norm.recall(run.sample, own));
        } else if (end.kind == END_POINTWISE) {
            fields[warpgroup_thread()] = end.norm.forward.bias.load_or(own, 0);
        }
    }

    DEVICE_INLINE uint32_t locate(int plane, int half) const {
        const Conv3dPlan &plan = job.plan;
        if constexpr (STRIDED) {
            return origin + (plane & ~3) * plan.plane_positions +
                   ((plane & 2) + 4 * half) * plan.columns + (plane & 1);
        }
        return origin + plane * plan.plane_positions + half * plan.half_advance;
    }

    /* Sends for what accompanies the plane, before the products that finish it. A result that
     * accumulates is in one part. */
    DEVICE_INLINE void load(const Conv3dRun &run, int plane) {
        const Conv3dEnd &end = job.epilogue;
        bool has_saved = BACKWARD && end.kind == END_NORM;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            saved[half] = held[half] = {};
            mask_bytes[half] = UINT32_MAX;
            if (!(has_saved || job.accumulate) || !exists[half]) {
                continue;
            }
            uint32_t index = locate(plane, half) * job.plan.result_channels + channel;
            if (has_saved && plane >= run.first_plane * PHASES) {
                saved[half].load(end.companion, index);
                mask_bytes[half] = end.mask != nullptr ? end.mask[index / WIDE] : UINT32_MAX;
            }
            if (STRIDED && job.accumulate) {
                held[half].load(job.result.first, index);
            }
            if (plane + PREFETCHED_PLANES >= run.end_plane * PHASES) {
                continue;
            }
            index = locate(plane + PREFETCHED_PLANES, half) * job.plan.result_channels + channel;
            if (has_saved) {
                prefetch(end.companion + index);
            }
            if (has_saved && end.mask != nullptr) {
                prefetch(end.mask + index / WIDE);
            }
            if (job.accumulate) {
                prefetch(job.result.first + index);
            }
        }
    }

    DEVICE_INLINE P run_epilogue(P pack, int half, bool is_first) {
        const Conv3dEnd &end = job.epilogue;
        if (end.kind == END_POINTWISE) {
            Fields<1, WIDTH> bias(fields, 0, threadIdx.x % 4 * WIDTH);
            Values<WIDTH> values;
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                values.at[i] = pack[i] + bias.of[0][i];
            }
            activate_among<CONV3D_ACTIVATIONS>(end.activation, values);
            return P::narrow(values.at);
        }
        if (end.kind == END_NORM && BACKWARD) {
            Fields<FIELD_BIAS + 1, WIDTH> own(fields, RESULT_WIDTH, threadIdx.x % 4 * WIDTH);
            uint32_t bits = end.mask != nullptr ? mask_bytes[half] >> channel % WIDE : UINT32_MAX;
            Values<WIDTH> gradients = own.undo(end.activation, pack, saved[half], bits);
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                sums[i] += gradients.at[i];
                products[i] =
                    fmaf(gradients.at[i], saved[half][i] - own.of[FIELD_MEAN][i], products[i]);
            }
            return end.output != nullptr ? P::narrow(gradients.at) : pack;
        }
        if (end.kind == END_NORM) {
            pivots = is_first ? pack : pivots;
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                float distance = pack[i] - pivots[i];
                sums[i] += distance;
                products[i] = fmaf(distance, distance, products[i]);
            }
        }
        return pack;
    }

    /* The plane is at the start of `matrix`. */
    template <int COUNT>
    DEVICE_INLINE void store(const Conv3dRun &run, int plane, const float (&matrix)[COUNT]) {
        uint16_t *output = job.result.find(channel);
        uint32_t pitch = job.result.pitch(channel, job.plan.result_channels);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (!exists[half]) {
                continue;
            }
            uint32_t index = locate(plane, half) * pitch;
            float values[WIDTH];
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                values[i] = matrix[i / 2 * 4 + half * 2 + i % 2];
                if constexpr (STRIDED) {
                    values[i] += held[half][i];
                }
            }
            if (!STRIDED && job.accumulate) {
                pack_add<P>(output, index, values);
            }
            run_epilogue(P::narrow(values), half, half == 0 && plane == run.first_plane)
                .store(output, index);
        }
    }

    /* Adds the run's sums to the grid's, through a `table` that the warpgroup no longer reads. The
     * pivots return in FP64; backward they are zero. */
    DEVICE_INLINE void close(const Conv3dRun &run, uint32_t warpgroup, double *table) const {
        constexpr int WARPS = WARPGROUP_THREADS / WARP_THREADS;
        uint32_t thread = warpgroup_thread();
        double count = (exists[0] + exists[1]) * (run.end_plane - run.first_plane);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            double pivot = pivots[i];
            double sum = sums[i] + pivot * count;
            double product = products[i] + pivot * (sums[i] + sum);
#pragma unroll
            for (uint32_t gap = 4; gap < WARP_THREADS; gap *= 2) {
                sum += __shfl_xor_sync(ALL_LANES, sum, gap);
                product += __shfl_xor_sync(ALL_LANES, product, gap);
            }
            if (thread % WARP_THREADS < 4) {
                double *own =
                    table + (thread / WARP_THREADS * 2 * RESULT_WIDTH + thread % 4 * WIDTH);
                own[i] = sum;
                own[RESULT_WIDTH + i] = product;
            }
        }
        warpgroup_synchronize(warpgroup);
        uint32_t own = blockIdx.x * RESULT_WIDTH + thread % RESULT_WIDTH;
        if (thread >= 2 * RESULT_WIDTH || own >= job.plan.result_channels) {
            return;
        }
        double total = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            total += table[warp * 2 * RESULT_WIDTH + thread];
        }
        own = job.epilogue.norm.pair_index(run.sample, thread / RESULT_WIDTH, own);
        bool is_scaled = BACKWARD && thread >= RESULT_WIDTH;
        atomicAdd(&job.sums[own],
                  is_scaled ? total * job.epilogue.norm.forward.moments[own] : total);
    }
};

#endif
