/* Takes a chunk from the sums to global memory, through the epilogue. */
#ifndef AMPTRAIN_DEVICE_CUDA_LINE_RESULT_CUH
#define AMPTRAIN_DEVICE_CUDA_LINE_RESULT_CUH

#include "device/cuda/line/source.cuh"

namespace line {

/* A thread's sums are two packs of channels, four packs apart, at two places, eight apart. */
template <typename Direction> struct ResultSide {
    static constexpr int OWN = 2;
    using P = Pack<Direction::TYPE, WIDE>;

    const Arguments<typename Direction::Operands> &job;
    typename Direction::Sums sums[OWN];
    float biases[OWN][WIDE];
    PackOperands<Direction::TYPE> items[OWN][OWN];
    uint32_t positions[OWN];

    static DEVICE_INLINE uint32_t own_pack(int pack) {
        return blockIdx.x * PACKS + 4 * pack + threadIdx.x % 4;
    }

    DEVICE_INLINE bool has_pack(int pack) const {
        return own_pack(pack) < job.plan.result_packs;
    }

    DEVICE_INLINE uint32_t find_index(int half, int pack) const {
        return positions[half] * job.plan.result_packs + own_pack(pack);
    }

    DEVICE_INLINE void open() {
#pragma unroll
        for (int pack = 0; pack < OWN && has_pack(pack); pack++) {
            sums[pack].begin(job.operands, own_pack(pack) * WIDE);
#pragma unroll
            for (int i = 0; !Direction::TRANSPOSED && i < WIDE; i++) {
                biases[pack][i] = job.bias.load_or(own_pack(pack) * WIDE + i, 0);
            }
        }
    }

    DEVICE_INLINE void load(uint32_t chunk) {
        const Plan &plan = job.plan;
        GemmSide side =
            Direction::TRANSPOSED ? job.result : GemmSide{job.result.values, nullptr, nullptr};
        uint32_t offset =
            chunk * FUSED_CHUNK + threadIdx.x / WARP_THREADS * 16 + threadIdx.x % WARP_THREADS / 4;
#pragma unroll
        for (int half = 0; half < OWN; half++) {
            Place place(plan, offset + 8 * half, chunk < plan.block_chunks);
            positions[half] = place.find_position(plan, place.plane);
#pragma unroll
            for (int pack = 0; pack < OWN; pack++) {
                items[half][pack] = {{}, {}, UINT8_MAX};
                if (positions[half] != ABSENT && has_pack(pack)) {
                    load_item<Direction>(side, find_index(half, pack), items[half][pack]);
                }
            }
        }
    }

    DEVICE_INLINE P run_epilogue(const PackOperands<Direction::TYPE> &item, int pack) {
        if (job.sums != nullptr) {
            sums[pack].add(item, true);
        }
        if (!Direction::TRANSPOSED && job.adds_bias) {
            float values[WIDE];
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                values[i] = item.values[i] + biases[pack][i];
                values[i] = job.relu ? relu(values[i]) : values[i];
            }
            return P::narrow(values);
        }
        return Direction::TRANSPOSED && job.masks_result ? item.values.masked(item.mask_bits)
                                                         : item.values;
    }

    DEVICE_INLINE void store(const float (&matrix)[CHANNELS / 2]) {
#pragma unroll
        for (int half = 0; half < OWN; half++) {
            if (positions[half] == ABSENT) {
                continue;
            }
#pragma unroll
            for (int pack = 0; pack < OWN && has_pack(pack); pack++) {
                auto item = items[half][pack];
                float values[WIDE];
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    values[i] = matrix[(4 * pack + i / 2) * 4 + half * 2 + i % 2];
                }
                if (job.result.values != nullptr) {
#pragma unroll
                    for (int i = 0; i < WIDE; i++) {
                        values[i] += item.values[i];
                    }
                }
                item.values = P::narrow(values);
                run_epilogue(item, pack).store(job.output + find_index(half, pack), 0);
            }
        }
    }

    /* Adds the block's sums to the grid's. */
    DEVICE_INLINE void close() const {
        constexpr uint32_t ROWS = FUSED_ROLE_THREADS / 4;
        auto *table = reinterpret_cast<double *>(shared_packs());
        threads_meet<2, FUSED_ROLE_THREADS>();
#pragma unroll
        for (int k = 0; k < OWN * WIDE && has_pack(k / WIDE); k++) {
            uint32_t first_channel = own_pack(k / WIDE) * WIDE;
            double2 own = sums[k / WIDE].total(job.operands, first_channel, k % WIDE);
            double *place =
                table + threadIdx.x / 4 * FUSED_TABLE_PITCH + first_channel % CHANNELS + k % WIDE;
            place[0] = own.x;
            place[CHANNELS] = own.y;
        }
        threads_meet<2, FUSED_ROLE_THREADS>();
        uint32_t channels = job.plan.result_packs * WIDE;
        uint32_t channel = blockIdx.x * CHANNELS + threadIdx.x % CHANNELS;
        if (threadIdx.x < 2 * CHANNELS && channel < channels) {
            double total = 0;
#pragma unroll 16
            for (uint32_t row = 0; row < ROWS; row++) {
                total += table[row * FUSED_TABLE_PITCH + threadIdx.x];
            }
            atomicAdd(&job.sums[threadIdx.x / CHANNELS * channels + channel], total);
        }
    }
};

} // namespace line

#endif
