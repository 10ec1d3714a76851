/* Max and average pooling with a fixed window: a thread for each pack of the result. */
#include <type_traits>

#include "device/cuda/kernels/families.cuh"
#include "device/cuda/pooling/pool.cuh"

namespace {

/* Taps along a row that are loaded together. */
constexpr int TAPS_IN_FLIGHT = 3;

/* Calls `use(pack, tap)` for each tap of the window at `place` that is inside INPUT, in order. */
template <typename P, typename Use>
DEVICE_INLINE void window_visit(const PoolArguments &job, const Place &place, Use use) {
    const Window &window = job.parameters.window;
    const Geometry &from = job.map.from;
    auto coordinate = [&](int axis, int tap) {
        return place.at[axis] * window.stride[axis] - window.padding[axis] +
               tap * window.dilation[axis];
    };
    int columns = window.kernel[AXIS_WIDTH];
    for (int plane = 0; plane < window.kernel[AXIS_DEPTH]; plane++) {
        for (int row = 0; row < window.kernel[AXIS_HEIGHT]; row++) {
            int z = coordinate(AXIS_DEPTH, plane);
            int y = coordinate(AXIS_HEIGHT, row);
            if (!from.contains(AXIS_DEPTH, z) || !from.contains(AXIS_HEIGHT, y)) {
                continue;
            }
            for (int first = 0; first < columns; first += TAPS_IN_FLIGHT) {
                P packs[TAPS_IN_FLIGHT];
                bool inside[TAPS_IN_FLIGHT];
#pragma unroll
                for (int i = 0; i < TAPS_IN_FLIGHT; i++) {
                    int x = coordinate(AXIS_WIDTH, first + i);
                    inside[i] = first + i < columns && from.contains(AXIS_WIDTH, x);
                    /* Always loading spares the branches that would put the loads in series. */
                    packs[i].load(job.map.input, from.index(place, z, y, inside[i] ? x : 0));
                }
#pragma unroll
                for (int i = 0; i < TAPS_IN_FLIGHT; i++) {
                    if (inside[i]) {
                        use(packs[i],
                            (plane * window.kernel[AXIS_HEIGHT] + row) * columns + first + i);
                    }
                }
            }
        }
    }
}

template <typename P> __global__ void __launch_bounds__(BLOCK_THREADS) pool_max(PoolArguments job) {
    kernel_begin();
    uint32_t index = grid_thread() * P::WIDTH;
    if (index >= job.map.to.elements) {
        return;
    }
    Place place = job.map.to.locate(index);
    float best[P::WIDTH];
    float signs[P::WIDTH] = {};
    int winners[P::WIDTH] = {};
    if (job.weights.data != nullptr) {
        job.weights.add_to(place.channel, signs);
    }
#pragma unroll
    for (int i = 0; i < P::WIDTH; i++) {
        best[i] = -INFINITY;
        signs[i] = job.weights.data == nullptr || signs[i] > 0 ? 1.0F : signs[i] < 0 ? -1.0F : 0.0F;
    }
    bool is_first = true;
    window_visit<P>(job, place, [&](const P &pack, int tap) {
#pragma unroll
        for (int i = 0; i < P::WIDTH; i++) {
            float value = pack[i];
            /* Not ||, which compiles to a branch for each element. */
            bool wins = ((value - best[i]) * signs[i] > 0) | (value != value) | is_first;
            best[i] = wins ? value : best[i];
            winners[i] = wins ? tap : winners[i];
        }
        is_first = false;
    });
    pack_write<P>(job.map.output, index, best);
    if (job.winners.data != nullptr) {
        job.winners.store(index, winners);
    }
}

/* The same on pairs of 16-bit numbers, with winners that fit a byte. Element by element, the
 * comparisons of overlapping windows take longer than the memory does. */
template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) pool_max_pairs(PoolArguments job) {
    using Pair = std::conditional_t<P::TYPE == NUMBER_FP16, __half2, __nv_bfloat162>;
    kernel_begin();
    uint32_t index = grid_thread() * WIDE;
    if (index >= job.map.to.elements) {
        return;
    }
    Place place = job.map.to.locate(index);
    uint32_t flips[P::WORDS] = {}; /* the sign bit, where the weight is negative */
    uint32_t ties[P::WORDS] = {};  /* all bits, where it is zero */
    if (job.weights.data != nullptr) {
        float weights[WIDE] = {};
        job.weights.add_to(place.channel, weights);
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            flips[i / 2] |= weights[i] < 0 ? 0x8000U << i % 2 * 16 : 0;
            ties[i / 2] |= fabsf(weights[i]) > 0 ? 0 : 0xFFFFU << i % 2 * 16;
        }
    }
    P best;
    uint32_t winners[P::WORDS] = {};
#pragma unroll
    for (int i = 0; i < P::WORDS; i++) {
        best.words[i] = pair_narrow<P::TYPE>(-INFINITY, -INFINITY) ^ flips[i];
    }
    uint32_t is_first = ~0U;
    window_visit<P>(job, place, [&](const P &pack, int tap) {
#pragma unroll
        for (int i = 0; i < P::WORDS; i++) {
            uint32_t word = pack.words[i] ^ flips[i];
            Pair value = *reinterpret_cast<const Pair *>(&word);
            uint32_t exceeds = __hgt2_mask(value, *reinterpret_cast<const Pair *>(&best.words[i]));
            uint32_t wins = (exceeds & ~ties[i]) | __hneu2_mask(value, value) | is_first;
            best.words[i] = (word & wins) | (best.words[i] & ~wins);
            winners[i] = (tap * 0x10001U & wins) | (winners[i] & ~wins);
        }
        is_first = 0;
    });
#pragma unroll
    for (int i = 0; i < P::WORDS; i++) {
        best.words[i] ^= flips[i];
    }
    best.store(job.map.output, index);
    if (job.winners.data != nullptr) {
        static_cast<uint2 *>(job.winners.data)[index / WIDE] =
            make_uint2(__byte_perm(winners[0], winners[1], 0x6420),
                       __byte_perm(winners[2], winners[3], 0x6420));
    }
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) pool_average(PoolArguments job) {
    kernel_begin();
    uint32_t index = grid_thread() * P::WIDTH;
    if (index >= job.map.to.elements) {
        return;
    }
    float sums[P::WIDTH] = {};
    Place place = job.map.to.locate(index);
    float weight =
        job.weight(job.map.from, place.at[AXIS_DEPTH], place.at[AXIS_HEIGHT], place.at[AXIS_WIDTH]);
    window_visit<P>(job, place, [&](const P &pack, int) {
#pragma unroll
        for (int i = 0; i < P::WIDTH; i++) {
            sums[i] = fmaf(pack[i], weight, sums[i]);
        }
    });
    pack_write<P>(job.map.output, index, sums);
}

} // namespace

cudaError_t pool_window_forward_launch(const LaunchContext *context, const Operation *operation) {
    PoolArguments job = pool_arguments_make(operation);
    return with_pack(job.map.type, job.map.width, [&](auto pack) {
        using P = decltype(pack);
        auto kernel = pool_average<P>;
        if (job.takes_maximum) {
            kernel = pool_max<P>;
        }
        if constexpr (P::WIDTH == WIDE && P::TYPE != NUMBER_FP32) {
            if (job.takes_maximum && (job.winners.data == nullptr || job.winners.in_bytes)) {
                kernel = pool_max_pairs<P>;
            }
        }
        return launch_kernel(context, kernel, job.map.blocks(), job);
    });
}
