/* Interpolation and padding, and the channel shuffle. A thread gathers one pack of OUTPUT in either
 * direction, so there are no atomics and the order of additions is fixed. */
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/geometry.cuh"

namespace {

struct Arguments {
    Mapping map;
    ResampleParameters resample;
};

/* Calls `use(coordinate, weight)` for INPUT's linked coordinates along one axis. */
template <bool BACKWARD, typename Use>
DEVICE_INLINE void links_visit(const Arguments &job, const Place &place, int axis, Interval links,
                               Use use) {
    int own = place.at[axis];
#pragma unroll 1
    for (int at = links.begin; at < links.end; at++) {
        float weight =
            BACKWARD
                ? resample_weight(&job.resample, axis, (int)job.map.to.size[axis].value, own, at)
                : resample_weight(&job.resample, axis, (int)job.map.from.size[axis].value, at, own);
        if (weight > 0.0F) {
            use(at, weight);
        }
    }
}

template <typename P, bool BACKWARD>
__global__ void __launch_bounds__(BLOCK_THREADS) resample(Arguments job) {
    kernel_begin();
    const Mapping &map = job.map;
    uint32_t index = grid_thread() * P::WIDTH;
    if (index >= map.to.elements) {
        return;
    }
    Place place = map.to.locate(index);
    Interval links[AXIS_COUNT];
#pragma unroll
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        links[axis] = resample_find_links(&job.resample, BACKWARD, axis,
                                          (int)map.from.size[axis].value, place.at[axis]);
    }
    float sums[P::WIDTH] = {};
    links_visit<BACKWARD>(job, place, AXIS_DEPTH, links[AXIS_DEPTH], [&](int z, float plane) {
        links_visit<BACKWARD>(job, place, AXIS_HEIGHT, links[AXIS_HEIGHT], [&](int y, float row) {
            links_visit<BACKWARD>(
                job, place, AXIS_WIDTH, links[AXIS_WIDTH], [&](int x, float column) {
                    P pack = pack_load<P>(map.input, map.from.index(place, z, y, x));
#pragma unroll
                    for (int i = 0; i < P::WIDTH; i++) {
                        sums[i] = fmaf(pack[i], plane * row * column, sums[i]);
                    }
                });
        });
    });
    pack_write<P>(map.output, index, sums, map.accumulate);
}

struct ShuffleArguments {
    Mapping map;
    Divisor channel_run; /* elements before the channel changes */
    Divisor groups;
    uint32_t group_channels;
};

template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) shuffle(ShuffleArguments job) {
    kernel_begin();
    uint32_t first = grid_thread() * P::WIDTH;
    if (first >= job.map.to.elements) {
        return;
    }
    float values[P::WIDTH];
#pragma unroll
    for (uint32_t i = 0; i < P::WIDTH; i++) {
        uint32_t rest = job.channel_run.quotient(first + i);
        uint32_t channel = job.map.to.channels.split(rest);
        uint32_t member = channel;
        uint32_t group = job.groups.split(member);
        uint32_t shift = (group * job.group_channels + member - channel) * job.channel_run.value;
        values[i] = element_load<P>(job.map.input, first + i + shift);
    }
    pack_write<P>(job.map.output, first, values);
}

} // namespace

cudaError_t resample_launch(const LaunchContext *context, const Operation *operation) {
    Arguments job = {mapping_make(operation), operation->resample};
    return with_pack(job.map.type, job.map.width, [&](auto pack) {
        using P = decltype(pack);
        auto kernel =
            operation->kind == OPERATION_RESAMPLE_BACKWARD ? resample<P, true> : resample<P, false>;
        return launch_kernel(context, kernel, job.map.blocks(), job);
    });
}

cudaError_t shuffle_launch(const LaunchContext *context, const Operation *operation) {
    Mapping map = mapping_make(operation);
    map.width = map.to.elements % WIDE == 0 ? WIDE : 1;
    ShuffleArguments job = {map, divisor_make(map.to.channel_stride),
                            divisor_make(operation->shuffle_groups),
                            map.to.channels.value / operation->shuffle_groups};
    return with_pack(map.type, map.width, [&](auto pack) {
        return launch_kernel(context, shuffle<decltype(pack)>, map.blocks(), job);
    });
}
