/* Brings a block's slice of a channels-last filter into shared memory, as the right matrices of
 * products.cuh. Their columns are so ordered that a thread's sums are runs of WIDTH channels. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_FILTER_SLICE_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_FILTER_SLICE_CUH

#include "device/cuda/kernels/products.cuh"

/* The slice is number blockIdx.x, of COLUMNS result channels. Channels that the filter lacks are
 * zeros. `place(source pack, tap)` gives the pack of the first column. */
template <int COLUMNS, int WIDTH> struct FilterSlice {
    static constexpr uint32_t ROUND = 4 * WIDTH; /* columns that give four threads a run each */

    const uint16_t *filter;
    uint32_t taps;
    uint32_t source_channels;
    uint32_t result_channels;
    uint32_t source_packs; /* an even number */

    static DEVICE_INLINE uint32_t find_column(uint32_t result) {
        return result / ROUND * ROUND + result % ROUND / WIDTH * 2 + result % WIDTH / 2 * 8 +
               result % 2;
    }

    /* `copy(target, start, exists)` moves a pack. Two lanes read a sector. */
    template <typename Place, typename Copy>
    DEVICE_INLINE void load_forward(Place place, Copy copy) const {
        uint32_t column = threadIdx.x / 2 % COLUMNS;
        uint32_t result = blockIdx.x * COLUMNS + column / ROUND * ROUND + column % 8 / 2 * WIDTH +
                          column % ROUND / 8 * 2 + column % 2;
#pragma unroll 2
        for (uint32_t item = threadIdx.x / (2 * COLUMNS) * 2 + threadIdx.x % 2;
             item < taps * source_packs; item += blockDim.x / COLUMNS) {
            uint32_t tap = item / source_packs;
            uint32_t pack = item - tap * source_packs;
            bool exists = result < result_channels && pack * WIDE < source_channels;
            copy(place(pack, tap) + column,
                 filter + (exists ? (result * taps + tap) * source_channels + pack * WIDE : 0),
                 exists);
        }
    }

    /* Mirrors and transposes. Eight lanes fill a pack. */
    template <typename Place> DEVICE_INLINE void load_backward(Place place) const {
        constexpr uint32_t IN_FLIGHT = 7;
        uint32_t own = threadIdx.x % COLUMNS / WIDE * WIDE;
        uint32_t result = blockIdx.x * COLUMNS + own;
        uint32_t count = taps * source_packs;
        uint32_t stride = blockDim.x / COLUMNS;
#pragma unroll 1
        for (uint32_t first = threadIdx.x / COLUMNS; first < count; first += IN_FLIGHT * stride) {
            Pack<NUMBER_FP16, WIDE> packs[IN_FLIGHT] = {};
            uint4 *targets[IN_FLIGHT];
#pragma unroll
            for (uint32_t k = 0; k < IN_FLIGHT; k++) {
                uint32_t pack = (first + k * stride) / taps;
                uint32_t tap = first + k * stride - pack * taps;
                uint32_t source = pack * WIDE + threadIdx.x % WIDE;
                targets[k] = place(pack, taps - 1 - tap);
                if (source < source_channels && result < result_channels) {
                    packs[k].load(filter, (source * taps + tap) * result_channels + result);
                }
            }
#pragma unroll
            for (uint32_t k = 0; k < IN_FLIGHT; k++) {
#pragma unroll
                for (uint32_t i = 0; i < WIDE && first + k * stride < count; i++) {
                    reinterpret_cast<uint16_t *>(targets[k] +
                                                 find_column(own + i))[threadIdx.x % WIDE] =
                        (uint16_t)(packs[k].words[i / 2] >> i % 2 * 16);
                }
            }
        }
    }

    /* Forward, it only starts the copies. */
    template <bool BACKWARD, typename Place> DEVICE_INLINE void load(Place place) const {
        if constexpr (BACKWARD) {
            load_backward(place);
        } else {
            load_forward(place, [](uint4 *target, const uint16_t *start, bool exists) {
                async_copy_pack(target, reinterpret_cast<const uint4 *>(start), exists);
            });
        }
    }
};

/* Follows the loads, before the first product. The whole block calls it. */
DEVICE_INLINE void filter_slice_await() {
    async_close_group();
    async_await_groups<0>();
    warpgroup_publish();
    __syncthreads();
}

#endif
