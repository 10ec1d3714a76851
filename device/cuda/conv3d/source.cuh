/* Fetches a plane of the source. The prologue rewrites its stage, halo included, and stores the
 * positions that the run owns. Each thread rewrites what it fetched, so no barrier lies between. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV3D_SOURCE_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV3D_SOURCE_CUH

#include "device/cuda/conv3d/ends.cuh"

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
            int across = (int)(plan.extent.split(row) - plan.columns_before);
            int down = (int)(row - plan.rows_before);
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

#endif
