/* Adaptive average pooling, which includes global pooling and upsampling. A position and a window
 * overlap by the same rule in both directions, so the gradient is the same sum with other weights.
 */
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/geometry.cuh"
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/kernels/tiling.cuh"

namespace {

constexpr int SUM_BLOCKS = 4; /* on a multiprocessor */
/* From here on a warp is too few threads for a channel. */
constexpr int64_t MANY_POSITIONS = 256;
constexpr int64_t MAX_GRID_SAMPLES = 65535;

struct Arguments {
    Mapping map;
    bool backward;
    float scale;        /* when either side has one position, all weights are this */
    uint32_t team_bits; /* log2 of the threads that share a result in sum_positions() */
};

struct Span {
    int begin;
    int end;
};

DEVICE_INLINE int long_quotient(uint64_t number, const Divisor &divisor) {
    return (int)(number <= INT32_MAX ? divisor.quotient((uint32_t)number) : number / divisor.value);
}

/* The coordinates of `other` that overlap `coordinate` of `own`. */
DEVICE_INLINE Span overlap(const Geometry &own, const Geometry &other, int axis, int coordinate) {
    const Divisor &size = own.size[axis];
    uint64_t start = (uint64_t)coordinate * other.size[axis].value;
    return {long_quotient(start, size),
            long_quotient(start + other.size[axis].value + size.value - 1, size)};
}

/* Calls `use(coordinate, length of the pooling window)` for INPUT's coordinates along one axis. */
template <typename Use>
DEVICE_INLINE void overlap_visit(const Arguments &job, const Place &place, int axis, Use use) {
    Span span = overlap(job.map.to, job.map.from, axis, place.at[axis]);
#pragma unroll 1
    for (int at = span.begin; at < span.end; at++) {
        Span window = job.backward ? overlap(job.map.from, job.map.to, axis, at) : span;
        use(at, window.end - window.begin);
    }
}

template <typename P>
DEVICE_INLINE void add_scaled(const P &pack, float scale, float (&sums)[P::WIDTH]) {
#pragma unroll
    for (int i = 0; i < P::WIDTH; i++) {
        sums[i] = fmaf(pack[i], scale, sums[i]);
    }
}

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) pool_adaptive(Arguments job) {
    kernel_begin();
    const Mapping &map = job.map;
    uint32_t index = grid_thread() * P::WIDTH;
    if (index >= map.to.elements) {
        return;
    }
    Place place = map.to.locate(index);
    float sums[P::WIDTH] = {};
    if (map.from.positions == 1) {
        add_scaled(pack_load<P>(map.input, map.from.index(place, 0)), job.scale, sums);
    } else {
        overlap_visit(job, place, AXIS_DEPTH, [&](int z, int planes) {
            overlap_visit(job, place, AXIS_HEIGHT, [&](int y, int rows) {
                overlap_visit(job, place, AXIS_WIDTH, [&](int x, int columns) {
                    add_scaled(pack_load<P>(map.input, map.from.index(place, z, y, x)),
                               1.0F / (float)(planes * rows * columns), sums);
                });
            });
        });
    }
    pack_write<P>(map.output, index, sums, map.accumulate);
}

/* For an OUTPUT of one position: a team of threads shares the positions of each pack. */
template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, SUM_BLOCKS) sum_positions(Arguments job) {
    constexpr uint32_t IN_FLIGHT = 4;
    kernel_begin();
    const Mapping &map = job.map;
    uint32_t team = 1U << job.team_bits;
    uint32_t member = threadIdx.x & (team - 1);
    uint32_t index =
        (blockIdx.x * (BLOCK_THREADS >> job.team_bits) + (threadIdx.x >> job.team_bits)) * P::WIDTH;
    uint32_t positions = index < map.to.elements ? map.from.positions : 0;
    Place place = map.to.locate(index);
    float sums[P::WIDTH] = {};
    for (uint32_t first = member; first < positions; first += IN_FLIGHT * team) {
        P packs[IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t k = 0; k < IN_FLIGHT; k++) {
            if (first + k * team < positions) {
                packs[k].load(map.input, map.from.index(place, first + k * team));
            }
        }
#pragma unroll
        for (uint32_t k = 0; k < IN_FLIGHT; k++) {
            add_scaled(packs[k], job.scale, sums);
        }
    }
    for (uint32_t gap = team / 2; gap > 0; gap /= 2) {
#pragma unroll
        for (int i = 0; i < P::WIDTH; i++) {
            sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], gap);
        }
    }
    if (member == 0 && positions > 0) {
        pack_write<P>(map.output, index, sums, map.accumulate);
    }
}

/* Channels-last, small teams read longer runs; they grow only to fill the card. */
uint32_t team_bits_choose(const LaunchContext *context, const Mapping &map) {
    int64_t filling = (int64_t)context->multiprocessors * SUM_BLOCKS * BLOCK_THREADS;
    int64_t packs = map.to.elements / map.width;
    uint32_t bits = 0;
    while ((1U << bits) < WARP_THREADS && (4U << bits) < map.from.positions &&
           (!map.from.channels_last || (packs << bits) < filling)) {
        bits++;
    }
    return bits;
}

struct TiledArguments {
    Tiling tiling;
    const void *input;
    float scale;
    GridSums sums; /* a column for each element of OUTPUT */
};

/* The same for many positions, which several blocks may share. */
template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS, SUM_BLOCKS) sum_tiles(TiledArguments job) {
    kernel_begin();
    const Tiling &tiling = job.tiling;
    float parts[1][P::WIDTH] = {};
    tiling_run<P, P>(
        tiling, [&](P &pack, uint32_t index) { pack.load(job.input, index); }, [] {},
        [&](const P &pack, uint32_t) { add_scaled(pack, job.scale, parts[0]); });
    float totals[1];
    tiling_sum(tiling, parts, totals);
    if (tiling.owns_channel()) {
        job.sums.add(blockIdx.y, blockIdx.z * tiling.channels + tiling.owned_channel(), totals[0]);
    }
}

bool suits_tiles(const Operation *operation) {
    const Shape *input = &operation->operands[OPERAND_INPUT].shape;
    return operation->kind == OPERATION_POOL_FORWARD && input->batch <= MAX_GRID_SAMPLES &&
           shape_positions(input) >= MANY_POSITIONS &&
           shape_positions(&operation->operands[OPERAND_OUTPUT].shape) == 1;
}

TiledArguments describe_tiles(const LaunchContext *context, const Operation *operation) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    Tiling tiling = tiling_plan(context, input, TILING_SUMMING, SUM_BLOCKS, true);
    TiledArguments job = {tiling, input->data, 1.0F / (float)shape_positions(&input->shape),
                          grid_sums_make(context, nullptr, true, tiling.blocks_per_tile,
                                         tiling.samples * tiling.channels)};
    job.sums.rounded = operand_floats(operation, OPERAND_OUTPUT);
    return job;
}

cudaError_t launch_tiles(const LaunchContext *context, const Operation *operation) {
    TiledArguments job = describe_tiles(context, operation);
    cudaError_t launched = with_pack(job.sums.rounded.type, job.tiling.width, [&](auto pack) {
        return launch_kernel(context, sum_tiles<decltype(pack)>, job.tiling.grid(), job);
    });
    return grid_sums_finish(context, job.sums, launched);
}

} // namespace

size_t pool_adaptive_workspace_bytes(const LaunchContext *context, const Operation *operation) {
    if (!suits_tiles(operation)) {
        return 0;
    }
    GridSums sums = describe_tiles(context, operation).sums;
    return grid_sums_workspace_bytes(true, sums.rows, sums.columns);
}

cudaError_t pool_adaptive_launch(const LaunchContext *context, const Operation *operation) {
    if (suits_tiles(operation)) {
        return launch_tiles(context, operation);
    }
    Arguments job = {mapping_make(operation), operation->kind == OPERATION_POOL_BACKWARD, 0.0F, 0};
    const Mapping &map = job.map;
    job.scale = 1.0F / (float)(job.backward ? map.to.positions : map.from.positions);
    job.team_bits = team_bits_choose(context, map);
    return with_pack(map.type, map.width, [&](auto pack) {
        using P = decltype(pack);
        if (map.to.positions == 1) {
            uint32_t blocks = divide_up(map.to.elements / P::WIDTH, BLOCK_THREADS >> job.team_bits);
            return launch_kernel(context, sum_positions<P>, blocks, job);
        }
        return launch_kernel(context, pool_adaptive<P>, map.blocks(), job);
    });
}
