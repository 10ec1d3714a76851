/* Batch norm's forward pass: the statistics, backwards from where the convolution ended, and then
 * the normalization, forwards from where the statistics ended. */
#include "device/cuda/kernels/batchnorm.cuh"
#include "device/cuda/kernels/batchnorm_tiling.cuh"
#include "device/cuda/kernels/families.cuh"

namespace {

constexpr int STATISTICS_BLOCKS = 4;
constexpr int APPLY_BLOCKS = 3;
constexpr int PAIR_BLOCKS = 2;

struct StatisticsArguments {
    Tiling tiling;
    const void *input;
    GridSums sums;
    uint32_t full_rounds; /* in which every thread of the grid has a row */
    uint32_t last_rows;   /* in the round after those */
    /* Of a CONCAT, whose `input` has the channels before `boundary`. */
    const void *second_input;
    void *output;
    uint32_t boundary;
    Divisor channels;
};

/* A pack or an element, by its index in the whole. */
template <typename P, bool CONCATENATES>
DEVICE_INLINE P load_input(const StatisticsArguments &job, uint32_t index) {
    if constexpr (CONCATENATES) {
        uint32_t channel = job.channels.split(index);
        bool is_first = channel < job.boundary;
        uint32_t pitch = is_first ? job.boundary : job.channels.value - job.boundary;
        return pack_load<P>(is_first ? job.input : job.second_input,
                            index * pitch + (is_first ? channel : channel - job.boundary));
    } else {
        return pack_load<P>(job.input, index);
    }
}

/* How many values of each channel this block reads. */
DEVICE_INLINE uint32_t block_value_count(const StatisticsArguments &job) {
    uint32_t block_rows = job.tiling.block_rows;
    uint32_t before = min(job.last_rows, blockIdx.y * block_rows);
    uint32_t rows = job.full_rounds * block_rows + min(job.last_rows - before, block_rows);
    return job.tiling.channel_step == 0 ? rows * job.tiling.width : rows;
}

/* A block sums distances from its first value of each channel, the pivot, which FP32 holds well
 * however large the mean. The pivot returns in FP64. */
template <typename P, bool CONCATENATES>
__global__ void __launch_bounds__(BLOCK_THREADS, STATISTICS_BLOCKS)
    batchnorm_statistics(StatisticsArguments job) {
    kernel_begin();
    const Tiling &tiling = job.tiling;
    uint32_t pivot_row = blockIdx.y * tiling.block_rows;
    float pivots[P::WIDTH] = {};
    float owned_pivot = 0.0F;
    float parts[2][P::WIDTH] = {};
    tiling_run<P, P>(
        tiling, [&](P &pack, uint32_t index) { pack = load_input<P, CONCATENATES>(job, index); },
        [&] {
            uint32_t owned = tiling.owns_channel() ? tiling.owned_channel() : 0;
            uint32_t first = tiling.first_channel() < tiling.channels ? tiling.first_channel() : 0;
            P pack = load_input<P, CONCATENATES>(job, tiling.index(pivot_row, first));
            owned_pivot =
                load_input<Pack<P::TYPE, 1>, CONCATENATES>(job, tiling.index(pivot_row, owned))[0];
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                pivots[i] = tiling.channel_step == 0 ? pack[0] : pack[i];
            }
        },
        [&](const P &pack, uint32_t index) {
            if constexpr (CONCATENATES) {
                pack.store(job.output, index);
            }
#pragma unroll
            for (int i = 0; i < P::WIDTH; i++) {
                float distance = pack[i] - pivots[i];
                parts[0][i] += distance;
                parts[1][i] = fmaf(distance, distance, parts[1][i]);
            }
        });

    float totals[2];
    tiling_sum(tiling, parts, totals);
    if (tiling.owns_channel()) {
        double pivot = owned_pivot;
        double sum = totals[0] + pivot * block_value_count(job);
        folded_add(tiling, job.sums, sum, totals[1] + pivot * (sum + totals[0]));
    }
}

struct ApplyArguments {
    Tiling tiling;
    NormChannels norm;
    const void *input;
    const void *residual;
    const float *residual_coefficients;
    void *output;
    uint8_t *mask;
    bool relu;
    Divisor channels;
    /* For batchnorm_apply_flat(). */
    uint32_t elements;
    Divisor channel_run; /* elements before the channel changes */
};

struct PairCoefficients {
    NormCoefficients own; /* with both shifts */
    float residual_mean;
    float residual_scale;
};

DEVICE_INLINE PairCoefficients pair_coefficients(const ApplyArguments &job, uint32_t channel,
                                                 bool publishes) {
    NormCoefficients residual =
        norm_addend_coefficients(job.residual_coefficients, job.norm.channels, channel);
    NormCoefficients own = norm_coefficients(job.norm, channel, publishes);
    return {{own.mean, own.scale, own.shift + residual.shift}, residual.mean, residual.scale};
}

template <bool HAS_PAIR>
DEVICE_INLINE float pair_apply(const PairCoefficients &pair, float input, float residual) {
    float own = pair.own.apply(input);
    return HAS_PAIR ? fmaf(residual - pair.residual_mean, pair.residual_scale, own)
                    : own + residual;
}

template <typename P, bool HAS_PAIR>
__global__ void __launch_bounds__(BLOCK_THREADS, HAS_PAIR ? PAIR_BLOCKS : APPLY_BLOCKS)
    batchnorm_apply(ApplyArguments job) {
    struct Item {
        P input, residual;
    };
    kernel_begin();
    PairCoefficients coefficients[WIDE] = {};
    tiling_run<P, Item>(
        job.tiling,
        [&](Item &item, uint32_t index) {
            item.input.load(job.input, index);
            if (job.residual != nullptr) {
                item.residual.load(job.residual, index);
            }
        },
        [&] {
            tiling_share(job.tiling, coefficients, [&](uint32_t column) {
                uint32_t channel = job.channels.split(column);
                return pair_coefficients(job, channel, blockIdx.y + column == 0);
            });
        },
        [&](const Item &item, uint32_t index) {
            float values[WIDE];
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                values[i] = pair_apply<HAS_PAIR>(coefficients[i], item.input[i], item.residual[i]);
            }
            uint32_t bits = norm_activate(values, job.relu);
            pack_write<P>(job.output, index, values);
            if (job.mask != nullptr) {
                job.mask[index / WIDE] = (uint8_t)bits;
            }
        });
}

/* For shapes without wide packs: a thread for each element, so that a warp has whole mask bytes. */
template <typename P>
__global__ void __launch_bounds__(BLOCK_THREADS) batchnorm_apply_flat(ApplyArguments job) {
    kernel_begin();
    uint32_t index = grid_thread();
    uint32_t bit = 0;
    if (index < job.elements) {
        P input = pack_load<P>(job.input, index);
        P residual = job.residual != nullptr ? pack_load<P>(job.residual, index) : P{};
        uint32_t rest = job.channel_run.quotient(index);
        uint32_t channel = job.channels.split(rest);
        bool is_first = index == channel * job.channel_run.value;
        float values[1] = {
            pair_apply<true>(pair_coefficients(job, channel, is_first), input[0], residual[0])};
        bit = norm_activate(values, job.relu);
        pack_write<P>(job.output, index, values);
    }
    if (job.mask != nullptr) {
        uint32_t bits = __ballot_sync(ALL_LANES, bit != 0);
        if (index % WIDE == 0 && index < job.elements) {
            job.mask[index / WIDE] = (uint8_t)(bits >> (index % WARP_THREADS));
        }
    }
}

struct CoefficientArguments {
    NormChannels norm;
    float *output;
};

__global__ void __launch_bounds__(BLOCK_THREADS) batchnorm_coefficients(CoefficientArguments job) {
    kernel_begin();
    uint32_t channel = grid_thread();
    uint32_t channels = job.norm.channels;
    if (channel < channels) {
        NormCoefficients own = norm_coefficients(job.norm, channel, true);
        job.output[COEFFICIENT_MEAN * channels + channel] = own.mean;
        job.output[COEFFICIENT_SCALE * channels + channel] = own.scale;
        job.output[COEFFICIENT_SHIFT * channels + channel] = own.shift;
    }
}

StatisticsArguments statistics_arguments(const LaunchContext *context, const Operation *operation) {
    Operation whole = *operation;
    if (operation->kind == OPERATION_CONCAT) {
        whole.operands[OPERAND_INPUT] = operation->operands[OPERAND_OUTPUT];
    }
    Tiling tiling = folded_tiling(context, &whole, TILING_SUMMING, STATISTICS_BLOCKS);
    uint32_t round_rows = tiling.blocks_per_tile * tiling.block_rows;
    return {tiling,
            operand_data(operation, OPERAND_INPUT),
            folded_sums(context, &whole, tiling),
            tiling.rows / round_rows,
            tiling.rows % round_rows,
            operand_data(operation, OPERAND_SECOND_INPUT),
            operand_data(operation, OPERAND_OUTPUT),
            (uint32_t)operation->operands[OPERAND_INPUT].shape.channels,
            divisor_make(tiling.channels)};
}

} // namespace

size_t batchnorm_statistics_workspace_bytes(const LaunchContext *context,
                                            const Operation *operation) {
    GridSums sums = statistics_arguments(context, operation).sums;
    return grid_sums_workspace_bytes(context->deterministic, sums.rows, sums.columns);
}

cudaError_t batchnorm_statistics_launch(const LaunchContext *context, const Operation *operation) {
    StatisticsArguments job = statistics_arguments(context, operation);
    NumberType type = operation->operands[OPERAND_INPUT].type;
    cudaError_t launched = with_pack(type, job.tiling.width, [&](auto pack) {
        using P = decltype(pack);
        auto kernel = job.output != nullptr ? batchnorm_statistics<P, P::WIDTH == WIDE>
                                            : batchnorm_statistics<P, false>;
        return launch_kernel(context, kernel, job.tiling.grid(), job);
    });
    return grid_sums_finish(context, job.sums, launched);
}

cudaError_t batchnorm_apply_launch(const LaunchContext *context, const Operation *operation) {
    const Tensor *input = &operation->operands[OPERAND_INPUT];
    ApplyArguments job;
    job.residual_coefficients = operand_data<float>(operation, OPERAND_COEFFICIENTS);
    bool has_pair = job.residual_coefficients != nullptr;
    job.tiling =
        folded_tiling(context, operation, TILING_MAPPING, has_pair ? PAIR_BLOCKS : APPLY_BLOCKS);
    job.norm = norm_channels_make(operation);
    job.input = input->data;
    job.residual = operand_data(operation, OPERAND_SECOND_INPUT);
    job.output = operand_data(operation, OPERAND_OUTPUT);
    job.mask = operand_data<uint8_t>(operation, OPERAND_MASK);
    job.relu = operation->activation.kind == ACTIVATION_RELU;
    job.elements = (uint32_t)shape_elements(&input->shape);
    job.channel_run = divisor_make(job.tiling.channel_stride);
    job.channels = divisor_make(job.norm.channels);
    if (job.tiling.width == WIDE) {
        return with_pack<WIDE>(input->type, [&](auto pack) {
            using P = decltype(pack);
            auto kernel = has_pair ? batchnorm_apply<P, true> : batchnorm_apply<P, false>;
            return launch_kernel(context, kernel, job.tiling.grid(), job);
        });
    }
    return with_pack<1>(input->type, [&](auto pack) {
        return launch_kernel(context, batchnorm_apply_flat<decltype(pack)>,
                             divide_up(job.elements, BLOCK_THREADS), job);
    });
}

cudaError_t batchnorm_coefficients_launch(const LaunchContext *context,
                                          const Operation *operation) {
    CoefficientArguments job = {norm_channels_make(operation),
                                operand_data<float>(operation, OPERAND_OUTPUT)};
    return launch_kernel(context, batchnorm_coefficients,
                         divide_up(job.norm.channels, BLOCK_THREADS), job);
}
