/* The gradient of max and average pooling with a fixed window. Threads gather from the windows
 * that cover them, so there are no atomics and the order of additions is fixed. A max pool may
 * finish the backward pass of the batch norm before it. */
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/pooling/pool.cuh"

namespace {

struct NormOperands {
    const void *saved;
    const float *coefficients; /* NULL: no norm */
};

/* The coefficients of one pack's channels. */
template <typename P> struct PackNorm {
    Pack<NUMBER_FP32, P::WIDTH> runs[BACKWARD_COEFFICIENTS];

    DEVICE_INLINE void load(const NormOperands &norm, const Geometry &geometry, uint32_t channel) {
#pragma unroll
        for (int kind = 0; kind < BACKWARD_COEFFICIENTS; kind++) {
            runs[kind].load(norm.coefficients, kind * geometry.channels.value + channel);
        }
    }

    DEVICE_INLINE void apply(const P &saved, float (&gradients)[P::WIDTH]) const {
#pragma unroll
        for (int i = 0; i < P::WIDTH; i++) {
            float rest = fmaf(saved[i] - runs[COEFFICIENT_MEAN][i], runs[COEFFICIENT_SLOPE][i],
                              runs[COEFFICIENT_SHIFT][i]);
            gradients[i] = fmaf(gradients[i], runs[COEFFICIENT_SCALE][i], rest);
        }
    }
};

struct GatherArguments {
    PoolArguments pool;
    NormOperands norm;
    Divisor stride[AXIS_COUNT];
    Divisor dilation[AXIS_COUNT];
};

/* Calls `use(window, tap)` for each window that has a tap on `coordinate`, along one axis. */
template <typename Use>
DEVICE_INLINE void covering_visit(const GatherArguments &job, int axis, int coordinate, Use use) {
    const Window &window = job.pool.parameters.window;
    int padded = coordinate + window.padding[axis];
    int reach = (window.kernel[axis] - 1) * window.dilation[axis];
    int last = (int)min(job.stride[axis].quotient(padded), job.pool.map.from.size[axis].value - 1);
    for (int at = last; at >= 0 && padded - at * window.stride[axis] <= reach; at--) {
        uint32_t tap = padded - at * window.stride[axis];
        if (job.dilation[axis].split(tap) == 0) {
            use(at, (int)tap);
        }
    }
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, 3) pool_backward(GatherArguments job) {
    kernel_begin();
    const PoolArguments &pool = job.pool;
    uint32_t index = grid_thread() * P::WIDTH;
    if (index >= pool.map.to.elements) {
        return;
    }
    Place place = pool.map.to.locate(index);
    const int *kernel = pool.parameters.window.kernel;
    bool has_norm = job.norm.coefficients != nullptr;
    P saved = has_norm ? pack_load<P>(job.norm.saved, index) : P{};
    float sums[P::WIDTH] = {};
    covering_visit(job, AXIS_DEPTH, place.at[AXIS_DEPTH], [&](int z, int plane) {
        covering_visit(job, AXIS_HEIGHT, place.at[AXIS_HEIGHT], [&](int y, int row) {
            covering_visit(job, AXIS_WIDTH, place.at[AXIS_WIDTH], [&](int x, int column) {
                int tap = (plane * kernel[AXIS_HEIGHT] + row) * kernel[AXIS_WIDTH] + column;
                uint32_t source = pool.map.from.index(place, z, y, x);
                P pack = pack_load<P>(pool.map.input, source);
                float weight = pool.takes_maximum ? 1.0F : pool.weight(pool.map.to, z, y, x);
#pragma unroll
                for (int i = 0; i < P::WIDTH; i++) {
                    if (pool.takes_maximum) {
                        sums[i] += pool.winners.load(source + i) == tap ? pack[i] : 0.0F;
                    } else {
                        sums[i] = fmaf(pack[i], weight, sums[i]);
                    }
                }
            });
        });
    });
    if (has_norm) {
        PackNorm<P> norm;
        norm.load(job.norm, pool.map.to, place.channel);
        norm.apply(saved, sums);
    }
    pack_write<P>(pool.map.output, index, sums, pool.map.accumulate);
}

/* The usual max pools are flat, with stride 2 and at most 3x3 taps. There a 2x2 patch of the padded
 * input is covered by the window that starts on it and by the three before, so a thread loads those
 * once and writes the whole patch. */
struct PatchArguments {
    PoolArguments pool;
    NormOperands norm;
    Geometry patches;
};

template <typename P> struct CoveringWindow {
    P gradient;
    uint2 winners;

    DEVICE_INLINE void add_where_won(int tap, float (&sums)[WIDE]) const {
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            uint32_t differences = (i < 4 ? winners.x : winners.y) ^ (tap * 0x01010101U);
            if ((differences & (0xFFU << (i % 4 * 8))) == 0) {
                sums[i] += gradient[i];
            }
        }
    }
};

/* The window `up` rows and `left` columns before the patch's own; zeros if it does not reach. */
template <typename P>
DEVICE_INLINE CoveringWindow<P> covering_load(const PoolArguments &pool, const Place &patch, int up,
                                              int left) {
    const Geometry &from = pool.map.from;
    int y = patch.at[AXIS_HEIGHT] - up;
    int x = patch.at[AXIS_WIDTH] - left;
    CoveringWindow<P> window = {};
    if (from.contains(AXIS_HEIGHT, y) && from.contains(AXIS_WIDTH, x) &&
        2 * up < pool.parameters.window.kernel[AXIS_HEIGHT] &&
        2 * left < pool.parameters.window.kernel[AXIS_WIDTH]) {
        uint32_t index = from.index(patch, patch.at[AXIS_DEPTH], y, x);
        window.gradient.load(pool.map.input, index);
        window.winners = static_cast<const uint2 *>(pool.winners.data)[index / WIDE];
    }
    return window;
}

/* Where a corner of the patch lies in OUTPUT; false in the padding. */
DEVICE_INLINE bool corner_locate(const PoolArguments &pool, const Place &patch, int corner,
                                 uint32_t *index) {
    const int *padding = pool.parameters.window.padding;
    int y = 2 * patch.at[AXIS_HEIGHT] + corner / 2 - padding[AXIS_HEIGHT];
    int x = 2 * patch.at[AXIS_WIDTH] + corner % 2 - padding[AXIS_WIDTH];
    *index = pool.map.to.index(patch, patch.at[AXIS_DEPTH], y, x);
    return pool.map.to.contains(AXIS_HEIGHT, y) && pool.map.to.contains(AXIS_WIDTH, x);
}

template <typename P, bool HAS_NORM>
__global__ void __launch_bounds__(BLOCK_THREADS, P::BYTES > 16 ? 2 : 3)
    pool_max_backward_patches(PatchArguments job) {
    kernel_begin();
    const PoolArguments &pool = job.pool;
    if (grid_thread() * WIDE >= job.patches.elements) {
        return;
    }
    Place patch = job.patches.locate(grid_thread() * WIDE);
    CoveringWindow<P> windows[4];
    P saved[4] = {};
    PackNorm<P> norm;
    uint32_t index;
#pragma unroll
    for (int k = 0; k < 4; k++) {
        windows[k] = covering_load<P>(pool, patch, k / 2, k % 2);
        if (HAS_NORM && corner_locate(pool, patch, k, &index)) {
            saved[k].load(job.norm.saved, index);
        }
    }
#pragma unroll
    for (int corner = 0; corner < 4; corner++) {
        float sums[WIDE] = {};
#pragma unroll
        for (int k = 0; k < 4; k++) {
            int row = corner / 2 + k / 2 * 2;
            int column = corner % 2 + k % 2 * 2;
            int columns = pool.parameters.window.kernel[AXIS_WIDTH];
            if (row < 3 && column < 3 && column < columns) {
                windows[k].add_where_won(row * columns + column, sums);
            }
        }
        if constexpr (HAS_NORM) {
            if (corner == 0) { /* only now, when three windows' registers are almost free */
                norm.load(job.norm, pool.map.to, patch.channel);
            }
            norm.apply(saved[corner], sums);
        }
        if (corner_locate(pool, patch, corner, &index)) {
            pack_write<P>(pool.map.output, index, sums, pool.map.accumulate);
        }
    }
}

bool suits_patches(const PoolArguments &pool) {
    const Window &window = pool.parameters.window;
    bool suits = pool.takes_maximum && pool.map.width == WIDE && pool.winners.in_bytes &&
                 window.kernel[AXIS_DEPTH] == 1 && window.stride[AXIS_DEPTH] == 1 &&
                 window.padding[AXIS_DEPTH] == 0;
    for (int axis = AXIS_HEIGHT; axis < AXIS_COUNT; axis++) {
        suits = suits && window.kernel[axis] <= 3 && window.stride[axis] == 2 &&
                window.dilation[axis] == 1 && window.padding[axis] <= 1;
    }
    return suits;
}

} // namespace

cudaError_t pool_window_backward_launch(const LaunchContext *context, const Operation *operation) {
    PoolArguments pool = pool_arguments_make(operation);
    NormOperands norm = {operand_data(operation, OPERAND_SAVED),
                         operand_data<float>(operation, OPERAND_COEFFICIENTS)};
    if (suits_patches(pool)) {
        Tensor patches = operation->operands[OPERAND_OUTPUT];
        for (int axis = AXIS_HEIGHT; axis < AXIS_COUNT; axis++) {
            int64_t *size = &patches.shape.size[axis];
            *size = divide_up(*size + pool.parameters.window.padding[axis], 2);
        }
        PatchArguments job = {pool, norm, geometry_make(&patches)};
        return with_pack<WIDE>(pool.map.type, [&](auto pack) {
            using P = decltype(pack);
            auto kernel = norm.coefficients != nullptr ? pool_max_backward_patches<P, true>
                                                       : pool_max_backward_patches<P, false>;
            return launch_kernel(context, kernel,
                                 divide_up(job.patches.elements / WIDE, BLOCK_THREADS), job);
        });
    }
    GatherArguments job = {pool, norm, {}, {}};
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        job.stride[axis] = divisor_make(pool.parameters.window.stride[axis]);
        job.dilation[axis] = divisor_make(pool.parameters.window.dilation[axis]);
    }
    return with_pack(pool.map.type, pool.map.width, [&](auto pack) {
        return launch_kernel(context, pool_backward<decltype(pack)>, pool.map.blocks(), job);
    });
}
