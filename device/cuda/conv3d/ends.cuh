/* Both ends of a warpgroup's work on a plane. The source's side fetches it, and its prologue
 * rewrites the stage, halo included, and stores the positions that the run owns. Each thread
 * rewrites what it fetched itself, so no barrier lies between. The result's side takes a finished
 * plane from the sums to global memory, through the epilogue. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV3D_ENDS_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV3D_ENDS_CUH

#include "device/cuda/conv3d/conv3d.cuh"
#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/groupnorm.cuh"

enum EndKind { END_NONE, END_NORM, END_PARTS, END_POINTWISE };

/* A tensor whose channels from `boundary` on lie in a second one. */
struct Parts {
    uint16_t *first;
    uint16_t *second;
    uint32_t boundary;

    DEVICE_INLINE uint16_t *find(uint32_t channel) const {
        return channel < boundary ? first + channel : second + (channel - boundary);
    }

    DEVICE_INLINE uint32_t pitch(uint32_t channel, uint32_t channels) const {
        return channel < boundary ? boundary : channels - boundary;
    }
};

struct Conv3dEnd {
    EndKind kind;
    Activation activation;
    EitherNorm norm;
    const uint16_t *companion; /* the addend, or SAVED */
    uint8_t *mask;
    void *output;
};

struct Conv3dArguments {
    Conv3dPlan plan;
    Parts source;
    Parts result;
    const uint16_t *filter;
    bool accumulate;
    Conv3dEnd prologue;
    void *second_output; /* the prologue's */
    Conv3dEnd epilogue;
    double *sums; /* the epilogue's */
};

template <int COUNT, int WIDTH> struct Fields {
    Pack<NUMBER_FP32, WIDTH> of[COUNT];

    DEVICE_INLINE Fields(const float *table, uint32_t pitch, uint32_t channel) {
#pragma unroll
        for (int field = 0; field < COUNT; field++) {
            of[field].load(table, field * pitch + channel);
        }
    }

    DEVICE_INLINE float normalize(int i, float value) const {
        return fmaf(value - of[FIELD_MEAN][i], of[FIELD_SCALE][i], of[FIELD_BIAS][i]);
    }

    /* The gradient of the activation's argument. */
    template <typename P>
    DEVICE_INLINE Values<WIDTH> undo(Activation activation, const P &gradient, const P &saved,
                                     uint32_t mask_bits) const {
        Values<WIDTH> gradients;
        if (activation_is_none_or_relu(activation) && mask_bits != UINT32_MAX) {
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                gradients.at[i] = (mask_bits & (1U << i)) != 0 ? gradient[i] : 0.0F;
            }
            return gradients;
        }
        Values<WIDTH> arguments;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            gradients.at[i] = gradient[i];
            arguments.at[i] = normalize(i, saved[i]);
        }
        differentiate_among<CONV3D_ACTIVATIONS>(activation, arguments, gradients);
        return gradients;
    }
};

DEVICE_INLINE void put_fields(float *table, uint32_t pitch, const NormCoefficients &norm) {
    table[FIELD_MEAN * pitch] = norm.mean;
    table[FIELD_SCALE * pitch] = norm.scale;
    table[FIELD_BIAS * pitch] = norm.shift;
}

DEVICE_INLINE uint32_t warpgroup_thread() {
    return threadIdx.x % WARPGROUP_THREADS;
}

/* A stage holds the source, then its companion, then a word of the mask for each pack. A thread
 * stays with one pack of the channels, and takes a position in each of its turns. */
template <NumberType TYPE, bool BACKWARD> struct SourceSide {
    using P = Pack<TYPE, WIDE>;

    const Conv3dArguments &job;
    float *fields;
    uint32_t channel;
    uint32_t first_slot;
    uint32_t origin; /* the first turn's position in plane 0 */
    /* A bit for each turn. */
    uint32_t turns = 0;
    uint32_t present = 0; /* no padding */
    uint32_t owned = 0;   /* nor halo */
    uint32_t wraps = 0;   /* the next is a row further down */
    NarrowPack narrow;

    DEVICE_INLINE SourceSide(const Conv3dArguments &arguments, const Conv3dRun &run, float *table)
        : job(arguments), fields(table) {
        const Conv3dPlan &plan = job.plan;
        /* In each warpgroup another warp, and so another scheduler, has the last, short turn. */
        uint32_t place =
            (threadIdx.x + threadIdx.x / WARPGROUP_THREADS * WARP_THREADS) % WARPGROUP_THREADS;
        uint32_t pack = plan.packs.split(place);
        channel = pack * WIDE;
        first_slot = pack * plan.pack_pitch + place;
        origin = 0;
        place = place < plan.turn_places ? place : plan.places;
        int last_across = -1;
#pragma unroll 1
        for (uint32_t bit = 1; place < plan.places; place += plan.turn_places, bit *= 2) {
            uint32_t row = place;
            int across = (int)plan.extent.split(row) - 1;
            int down = (int)(row - plan.row_taps / 2);
            bool is_inner = (uint32_t)down < plan.tile_rows && (uint32_t)across < plan.tile_columns;
            origin = bit == 1 ? run.locate(plan, 0, down, across) : origin;
            turns |= bit;
            present |= channel < plan.source_channels && run.holds(plan, down, across) ? bit : 0;
            owned |= blockIdx.x == 0 && is_inner ? bit : 0;
            wraps |= across < last_across ? bit / 2 : 0;
            last_across = across;
        }
    }

    /* Calls `use(slot, index, bit)` for the `wanted` turns, in a tensor with `pitch` channels. */
    template <typename Use>
    DEVICE_INLINE void visit(uint32_t wanted, int plane, uint32_t pitch, Use use) const {
        const Conv3dPlan &plan = job.plan;
        uint32_t slot = first_slot;
        uint32_t index = (origin + plane * plan.plane_positions) * pitch;
        uint32_t advance = plan.turn_advance * pitch;
        uint32_t wrapping_advance = advance + (plan.columns - plan.extent.value) * pitch;
#pragma unroll 1
        for (uint32_t bit = 1; bit <= wanted; bit *= 2) {
            if ((wanted & bit) != 0) {
                use(slot, index, bit);
            }
            slot += plan.turn_places;
            index += (wraps & bit) != 0 ? wrapping_advance : advance;
        }
    }

    DEVICE_INLINE void prepare(const Conv3dRun &run) const {
        uint32_t channel = warpgroup_thread();
        uint32_t pitch = job.plan.source_width;
        if (job.prologue.kind != END_NORM || channel >= job.plan.source_channels) {
            return;
        }
        bool opens = blockIdx.x == 0 && run.opens_sample;
        if constexpr (BACKWARD) {
            BackwardCoefficients own =
                job.prologue.norm.settle_backward(run.sample, channel, opens);
            put_fields(fields + channel, pitch, own);
            fields[FIELD_SLOPE * pitch + channel] = own.slope;
            fields[FIELD_OFFSET * pitch + channel] = own.offset;
        } else {
            put_fields(fields + channel, pitch,
                       job.prologue.norm.settle(run.sample, channel, opens));
        }
    }

    /* A narrow source takes one turn. */
    DEVICE_INLINE void load_narrow(int plane) {
        narrow.load(job.plan, job.source.first, plane, origin + plane * job.plan.plane_positions,
                    present != 0 && plane < (int)job.plan.planes);
    }

    DEVICE_INLINE void store_narrow(uint4 *stage) const {
        if (turns != 0) {
            stage[first_slot] = narrow.pad();
        }
    }

    DEVICE_INLINE void fetch(int plane, uint4 *stage) const {
        const Conv3dEnd &end = job.prologue;
        uint32_t channels = job.plan.source_channels;
        uint32_t copied = plane < (int)job.plan.planes ? present : 0;
        const uint16_t *values = job.source.find(present != 0 ? channel : 0);
        visit(turns, plane, job.source.pitch(channel, channels),
              [&](uint32_t slot, uint32_t index, uint32_t bit) {
                  bool exists = (copied & bit) != 0;
                  async_copy_pack(stage + slot,
                                  reinterpret_cast<const uint4 *>(values + (exists ? index : 0)),
                                  exists);
              });
        if (end.companion == nullptr) {
            return;
        }
        auto *words = reinterpret_cast<uint32_t *>(stage + 2 * job.plan.tensor_packs);
        visit(copied, plane, channels, [&](uint32_t slot, uint32_t index, uint32_t) {
            async_copy_pack(stage + job.plan.tensor_packs + slot,
                            reinterpret_cast<const uint4 *>(end.companion + (index + channel)));
            if (BACKWARD && end.mask != nullptr) {
                async_copy_word(words + slot,
                                reinterpret_cast<uint32_t *>(end.mask) + (index + channel) / 32);
            }
        });
    }

    /* Calls `use(slot, index, stores)` for each pack that is no padding. */
    template <typename Use>
    DEVICE_INLINE void visit_present(const Conv3dRun &run, int plane, Use use) const {
        uint32_t stored = plane >= run.first_plane && plane < run.end_plane ? owned : 0;
        visit(plane < (int)job.plan.planes ? present : 0, plane, job.plan.source_channels,
              [&](uint32_t slot, uint32_t index, uint32_t bit) {
                  use(slot, index + channel, (stored & bit) != 0);
              });
    }

    DEVICE_INLINE void normalize(const Conv3dRun &run, int plane, uint4 *stage) const {
        const Conv3dEnd &end = job.prologue;
        Fields<FIELD_BIAS + 1, WIDE> own(fields, job.plan.source_width, channel);
        visit_present(run, plane, [&](uint32_t slot, uint32_t index, bool stores) {
            P input = pack_load<P>(stage + slot, 0);
            Values<WIDE> values;
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                values.at[i] = own.normalize(i, input[i]);
            }
            if (end.companion != nullptr) {
                pack_add<P>(stage + job.plan.tensor_packs + slot, 0, values.at);
            }
            if (end.mask != nullptr) {
                uint32_t bits = norm_activate(values.at, end.activation.kind == ACTIVATION_RELU);
                if (stores) {
                    end.mask[index / WIDE] = (uint8_t)bits;
                }
            } else {
                activate_among<CONV3D_ACTIVATIONS>(end.activation, values);
            }
            P output = P::narrow(values.at);
            output.store(stage + slot, 0);
            if (stores) {
                output.store(end.output, index);
            }
        });
    }

    DEVICE_INLINE void normalize_backward(const Conv3dRun &run, int plane, uint4 *stage) const {
        const Conv3dEnd &end = job.prologue;
        Fields<FIELD_COUNT, WIDE> own(fields, job.plan.source_width, channel);
        const auto *bytes = reinterpret_cast<const uint8_t *>(stage + 2 * job.plan.tensor_packs);
        visit_present(run, plane, [&](uint32_t slot, uint32_t index, bool stores) {
            P saved = pack_load<P>(stage + job.plan.tensor_packs + slot, 0);
            uint32_t bits = end.mask != nullptr ? bytes[4 * slot + index / WIDE % 4] : UINT32_MAX;
            Values<WIDE> values =
                own.undo(end.activation, pack_load<P>(stage + slot, 0), saved, bits);
            if (stores && job.second_output != nullptr) {
                P::narrow(values.at).store(job.second_output, index);
            }
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                NormGradientCoefficients norm = {own.of[FIELD_MEAN][i], own.of[FIELD_SCALE][i],
                                                 own.of[FIELD_SLOPE][i], own.of[FIELD_OFFSET][i]};
                values.at[i] = norm.apply(values.at[i], saved[i]);
            }
            P output = P::narrow(values.at);
            output.store(stage + slot, 0);
            if (stores) {
                output.store(end.output, index);
            }
        });
    }

    DEVICE_INLINE void run_prologue(const Conv3dRun &run, int plane, uint4 *stage) const {
        if (job.prologue.kind == END_NORM) {
            BACKWARD ? normalize_backward(run, plane, stage) : normalize(run, plane, stage);
        } else if (!BACKWARD && job.prologue.kind == END_PARTS) {
            visit_present(run, plane, [&](uint32_t slot, uint32_t index, bool stores) {
                if (stores) {
                    pack_load<P>(stage + slot, 0).store(job.prologue.output, index);
                }
            });
        }
    }
};

/* The filter's columns are so ordered that a thread's sums are a quarter of the block's channels,
 * in a row, at two positions that are eight apart in the tile. */
template <NumberType TYPE, bool BACKWARD, int RESULT_WIDTH> struct ResultSide {
    static constexpr int WIDTH = RESULT_WIDTH / 4;
    static constexpr int PREFETCHED_PLANES = 2;
    using P = Pack<TYPE, WIDTH>;

    const Conv3dArguments &job;
    float *fields;
    uint32_t channel;
    uint32_t origin; /* the thread's first position in plane 0 */
    bool exists[2];
    P saved[2];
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
        origin = run.locate(plan, 0, down, across);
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
        return origin + plane * job.plan.plane_positions + half * job.plan.half_advance;
    }

    /* Sends for what accompanies the plane, before the products that finish it. */
    DEVICE_INLINE void load(const Conv3dRun &run, int plane) {
        const Conv3dEnd &end = job.epilogue;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            saved[half] = {};
            mask_bytes[half] = UINT32_MAX;
            if (!BACKWARD || end.kind != END_NORM || !exists[half]) {
                continue;
            }
            uint32_t index = locate(plane, half) * job.plan.result_channels + channel;
            if (plane >= run.first_plane) {
                saved[half].load(end.companion, index);
                mask_bytes[half] = end.mask != nullptr ? end.mask[index / WIDE] : UINT32_MAX;
            }
            index = locate(plane + PREFETCHED_PLANES, half) * job.plan.result_channels + channel;
            if (plane + PREFETCHED_PLANES < run.end_plane) {
                prefetch(end.companion + index);
                if (end.mask != nullptr) {
                    prefetch(end.mask + index / WIDE);
                }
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

    /* The plane is in the first third of `matrix`. */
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
            }
            if (job.accumulate) {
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
