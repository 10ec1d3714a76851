/* A 1x1 convolution to a few classes, as ends a segmentation network. Its cost is in moving its
 * input, so these are a norm's passes with a few multiplications more. A thread stays with one pack
 * of the input's channels, and neighbouring `lanes` share a position. blockIdx.y is the sample. */
#include <algorithm>

#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/groupnorm.cuh"
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/tuning/family.h"

namespace {

constexpr int MOST_CLASSES = 8;
constexpr uint32_t MOST_CHANNELS = WARP_THREADS * WIDE;
constexpr int RESIDENT_BLOCKS = 2;
constexpr uint32_t HEAD_ACTIVATIONS =
    1U << ACTIVATION_NONE | 1U << ACTIVATION_RELU | INLINED_ACTIVATIONS;
constexpr int64_t LEAST_POSITIONS = 64; /* of a sample, or most of its block idles */
constexpr int64_t MOST_SAMPLES = 65535; /* of a grid's y */

struct HeadPlan {
    uint32_t samples;
    uint32_t positions; /* of a sample */
    uint32_t channels;
    uint32_t classes;
    uint32_t lane_bits; /* the lanes are a power of two */
    uint32_t blocks;    /* for each sample */
};

struct Arguments {
    HeadPlan plan;
    void *features; /* the side with the channels, */
    void *scores;   /* and that with the classes, whichever way they flow */
    const void *filter;
    Floats bias;

    /* The forward prologue, or the backward epilogue. */
    bool has_norm;
    Activation activation;
    EitherNorm norm;
    const void *saved;
    void *norm_output;
    uint8_t *mask;
    GridSums sums; /* or the filter's gradient */
};

template <NumberType TYPE, int CLASSES> struct Worker {
    using P = Pack<TYPE, WIDE>;
    using Element = Pack<TYPE, 1>;
    static constexpr int IN_FLIGHT = CLASSES > 4 ? 2 : 4;

    struct Item {
        P features;
        Element scores[CLASSES];
        uint32_t mask_bits;
    };

    const Arguments &job;
    uint32_t lanes;
    uint32_t channel;

    DEVICE_INLINE explicit Worker(const Arguments &arguments)
        : job(arguments), lanes(1U << job.plan.lane_bits),
          channel((threadIdx.x & (lanes - 1)) * WIDE) {
    }

    DEVICE_INLINE bool has_channels() const {
        return channel < job.plan.channels;
    }

    DEVICE_INLINE uint32_t index(uint32_t position) const {
        return position * job.plan.channels + channel;
    }

    DEVICE_INLINE void load_filter(float (&filter)[CLASSES][WIDE]) const {
#pragma unroll
        for (uint32_t k = 0; k < CLASSES; k++) {
            P pack =
                has_channels() && k < job.plan.classes ? pack_load<P>(job.filter, index(k)) : P{};
#pragma unroll
            for (int i = 0; i < WIDE; i++) {
                filter[k][i] = pack[i];
            }
        }
    }

    DEVICE_INLINE void load_scores(Item &item, uint32_t position) const {
#pragma unroll
        for (uint32_t k = 0; k < CLASSES; k++) {
            if (k < job.plan.classes) {
                item.scores[k].load(job.scores, position * job.plan.classes + k);
            }
        }
    }

    /* The block's first threads each call `make(channel)`, for those whose packs hold it. */
    template <typename Make>
    DEVICE_INLINE void share(NormCoefficients (&own)[WIDE], Make make) const {
        __shared__ NormCoefficients table[MOST_CHANNELS];
        table[threadIdx.x] = job.has_norm && threadIdx.x < job.plan.channels ? make(threadIdx.x)
                                                                             : NormCoefficients{};
        __syncthreads();
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            own[i] = table[channel + i];
        }
    }

    /* Calls `load(item, position)` where the thread has a pack. Whole warps then call
     * `use(item, position, exists)`, with zeros where they have none. */
    template <typename Load, typename Use> DEVICE_INLINE void run(Load load, Use use) const {
        uint32_t rows = BLOCK_THREADS >> job.plan.lane_bits;
        uint32_t end = (blockIdx.y + 1) * job.plan.positions;
#pragma unroll 1
        for (uint32_t start = blockIdx.y * job.plan.positions + blockIdx.x * IN_FLIGHT * rows;
             start < end; start += gridDim.x * IN_FLIGHT * rows) {
            uint32_t first = start + (threadIdx.x >> job.plan.lane_bits);
            Item items[IN_FLIGHT] = {};
#pragma unroll
            for (int turn = 0; turn < IN_FLIGHT; turn++) {
                if (first + turn * rows < end && has_channels()) {
                    load(items[turn], first + turn * rows);
                }
            }
#pragma unroll
            for (int turn = 0; turn < IN_FLIGHT; turn++) {
                use(items[turn], first + turn * rows, first + turn * rows < end);
            }
        }
    }

    /* The block's sum for channel threadIdx.x, in a fixed order. */
    DEVICE_INLINE float sum(const float (&parts)[WIDE]) const {
        constexpr uint32_t WARPS = BLOCK_THREADS / WARP_THREADS;
        __shared__ float table[WARPS][MOST_CHANNELS];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < WIDE; i++) {
            float part = parts[i];
            for (uint32_t gap = lanes; gap < WARP_THREADS; gap *= 2) {
                part += __shfl_xor_sync(ALL_LANES, part, gap);
            }
            if (threadIdx.x % WARP_THREADS < lanes) {
                table[threadIdx.x / WARP_THREADS][channel + i] = part;
            }
        }
        __syncthreads();
        float total = 0;
        for (uint32_t warp = 0; threadIdx.x < job.plan.channels && warp < WARPS; warp++) {
            total += table[warp][threadIdx.x];
        }
        return total;
    }
};

template <NumberType TYPE, int CLASSES>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    head_forward(const __grid_constant__ Arguments job) {
    using W = Worker<TYPE, CLASSES>;
    W worker(job);
    float filter[CLASSES][WIDE];
    float biases[CLASSES]; /* in the first lane */
    NormCoefficients norm[WIDE];
    kernel_begin();
    worker.load_filter(filter);
#pragma unroll
    for (uint32_t k = 0; k < CLASSES; k++) {
        biases[k] = worker.channel == 0 && k < job.plan.classes ? job.bias.load_or(k, 0) : 0;
    }
    worker.share(norm, [&](uint32_t channel) {
        return job.norm.settle(blockIdx.y, channel, blockIdx.x == 0);
    });
    worker.run([&](typename W::Item &item,
                   uint32_t position) { item.features.load(job.features, worker.index(position)); },
               [&](typename W::Item &item, uint32_t position, bool exists) {
                   if (job.has_norm && exists && worker.has_channels()) {
                       Values<WIDE> values;
#pragma unroll
                       for (int i = 0; i < WIDE; i++) {
                           values.at[i] = norm[i].apply(item.features[i]);
                       }
                       if (activation_is_none_or_relu(job.activation)) {
                           uint32_t bits =
                               norm_activate(values.at, job.activation.kind == ACTIVATION_RELU);
                           if (job.mask != nullptr) {
                               job.mask[worker.index(position) / WIDE] = (uint8_t)bits;
                           }
                       } else {
                           activate_among<INLINED_ACTIVATIONS>(job.activation, values);
                       }
                       item.features = W::P::narrow(values.at);
                       item.features.store(job.norm_output, worker.index(position));
                   }
                   float scores[CLASSES];
#pragma unroll
                   for (int k = 0; k < CLASSES; k++) {
                       scores[k] = biases[k];
#pragma unroll
                       for (int i = 0; i < WIDE; i++) {
                           scores[k] = fmaf(item.features[i], filter[k][i], scores[k]);
                       }
                   }
#pragma unroll 1
                   for (uint32_t gap = worker.lanes / 2; gap > 0; gap /= 2) {
#pragma unroll
                       for (int k = 0; k < CLASSES; k++) {
                           scores[k] += __shfl_xor_sync(ALL_LANES, scores[k], gap);
                       }
                   }
#pragma unroll
                   for (uint32_t k = 0; k < CLASSES; k++) {
                       float score[] = {scores[k]};
                       if (exists && worker.channel == 0 && k < job.plan.classes) {
                           pack_write<typename W::Element>(job.scores,
                                                           position * job.plan.classes + k, score);
                       }
                   }
               });
}

template <NumberType TYPE, int CLASSES>
__global__ void __launch_bounds__(BLOCK_THREADS, CLASSES > 4 ? 1 : RESIDENT_BLOCKS)
    head_input_gradient(const __grid_constant__ Arguments job) {
    using W = Worker<TYPE, CLASSES>;
    W worker(job);
    float filter[CLASSES][WIDE];
    NormCoefficients norm[WIDE];
    float sums[WIDE] = {};
    float products[WIDE] = {};
    kernel_begin();
    worker.load_filter(filter);
    worker.share(norm, [&](uint32_t channel) { return job.norm.recall(blockIdx.y, channel); });
    worker.run(
        [&](typename W::Item &item, uint32_t position) {
            worker.load_scores(item, position);
            if (job.has_norm) {
                item.features.load(job.saved, worker.index(position));
            }
            if (job.mask != nullptr) {
                item.mask_bits = job.mask[worker.index(position) / WIDE];
            }
        },
        [&](const typename W::Item &item, uint32_t position, bool exists) {
            if (!exists || !worker.has_channels()) {
                return;
            }
            Values<WIDE> gradients = {};
#pragma unroll
            for (int k = 0; k < CLASSES; k++) {
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    gradients.at[i] = fmaf(item.scores[k][0], filter[k][i], gradients.at[i]);
                }
            }
            typename W::P pack = W::P::narrow(gradients.at);
            if (job.has_norm) {
                Values<WIDE> arguments;
                uint32_t bits = job.mask != nullptr ? item.mask_bits : UINT8_MAX;
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    gradients.at[i] = (bits & (1U << i)) != 0 ? pack[i] : 0.0F;
                    arguments.at[i] = norm[i].apply(item.features[i]);
                }
                differentiate_among<HEAD_ACTIVATIONS>(job.activation, arguments, gradients);
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    sums[i] += gradients.at[i];
                    products[i] =
                        fmaf(gradients.at[i], item.features[i] - norm[i].mean, products[i]);
                }
                pack = job.norm_output != nullptr ? W::P::narrow(gradients.at) : pack;
            }
            pack.store(job.features, worker.index(position));
        });
    if (!job.has_norm) {
        return;
    }
    float sum = worker.sum(sums);
    float product = worker.sum(products);
    if (threadIdx.x < job.plan.channels) {
        uint32_t second = job.norm.pair_index(blockIdx.y, 1, threadIdx.x);
        job.sums.deliver(second - job.plan.channels, sum);
        job.sums.deliver(second, (double)product * job.norm.forward.moments[second]);
    }
}

template <NumberType TYPE, int CLASSES>
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    head_weight_gradient(const __grid_constant__ Arguments job) {
    using W = Worker<TYPE, CLASSES>;
    W worker(job);
    float sums[CLASSES][WIDE] = {};
    kernel_begin();
    worker.run(
        [&](typename W::Item &item, uint32_t position) {
            item.features.load(job.features, worker.index(position));
            worker.load_scores(item, position);
        },
        [&](const typename W::Item &item, uint32_t, bool) {
#pragma unroll
            for (int k = 0; k < CLASSES; k++) {
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    sums[k][i] = fmaf(item.scores[k][0], item.features[i], sums[k][i]);
                }
            }
        });
#pragma unroll
    for (uint32_t k = 0; k < CLASSES; k++) {
        float total = worker.sum(sums[k]);
        if (k < job.plan.classes && threadIdx.x < job.plan.channels) {
            job.sums.add(blockIdx.y * gridDim.x + blockIdx.x, k * job.plan.channels + threadIdx.x,
                         total);
        }
    }
}

bool suits(const Operation *operation) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Window &window = operation->convolution.window;
    const Shape &input = operands.input->shape;
    bool fits = is_channels_last(operation) && operands.input->type != NUMBER_FP32 &&
                operation->convolution.groups == 1 && !operation->accumulate;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        fits &= window.kernel[axis] == 1 && window.stride[axis] == 1 && window.padding[axis] == 0;
    }
    return fits && operands.output->shape.channels <= MOST_CLASSES && input.channels % WIDE == 0 &&
           input.channels <= MOST_CHANNELS && shape_positions(&input) >= LEAST_POSITIONS &&
           input.batch <= MOST_SAMPLES;
}

bool can_fuse(const Operation *norm, bool is_batchnorm) {
    return norm != nullptr && (is_batchnorm || operation_is_groupnorm(norm->kind)) &&
           (HEAD_ACTIVATIONS >> norm->activation.kind & 1) != 0 &&
           !operation_has(norm, OPERAND_SECOND_INPUT);
}

bool make_plan(const LaunchContext *context, const Task *task, int, FamilyPlan *family_plan) {
    const Operation *operation = task->operation;
    if (!suits(operation)) {
        return false;
    }
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Shape &input = operands.input->shape;
    HeadPlan *plan = family_tiling<HeadPlan>(family_plan);
    *plan = {(uint32_t)input.batch, (uint32_t)shape_positions(&input), (uint32_t)input.channels,
             (uint32_t)operands.output->shape.channels};
    while ((uint32_t)WIDE << plan->lane_bits < plan->channels) {
        plan->lane_bits++;
    }
    plan->blocks = std::clamp(context->multiprocessors * RESIDENT_BLOCKS / plan->samples, 1U,
                              divide_up(plan->positions, 4 * BLOCK_THREADS >> plan->lane_bits));
    KernelInfo *info = &family_plan->info;
    const Operation *epilogue = task->epilogue;
    if (operation->kind == OPERATION_CONVOLUTION_FORWARD) {
        info->took_prologue = can_fuse(task->prologue, offers_norm_prologue(task, true));
        info->took_epilogue = epilogue != nullptr && epilogue->kind == OPERATION_POINTWISE &&
                              epilogue->activation.kind == ACTIVATION_NONE;
    } else if (operation->kind == OPERATION_CONVOLUTION_INPUT_GRADIENT) {
        info->took_epilogue = !context->deterministic &&
                              can_fuse(epilogue, offers_norm_epilogue(context, task, true));
    } else {
        family_plan->workspace_bytes = grid_sums_workspace_bytes(true, plan->samples * plan->blocks,
                                                                 plan->classes * plan->channels);
    }
    TEXT_SET(info->engine, "%u lanes", 1U << plan->lane_bits);
    return true;
}

template <NumberType TYPE, int CLASSES> auto choose_direction(OperationKind kind) {
    return kind == OPERATION_CONVOLUTION_FORWARD          ? head_forward<TYPE, CLASSES>
           : kind == OPERATION_CONVOLUTION_INPUT_GRADIENT ? head_input_gradient<TYPE, CLASSES>
                                                          : head_weight_gradient<TYPE, CLASSES>;
}

template <NumberType TYPE> auto choose_kernel(const HeadPlan &plan, OperationKind kind) {
    return plan.classes <= 4 ? choose_direction<TYPE, 4>(kind)
                             : choose_direction<TYPE, MOST_CLASSES>(kind);
}

cudaError_t launch(const LaunchContext *context, const Task *task, const FamilyPlan *family_plan) {
    const Operation *operation = task->operation;
    const HeadPlan &plan = family_tiling<HeadPlan>(family_plan);
    ConvolutionOperands operands = operation_convolution_operands(operation);
    bool forward = operation->kind == OPERATION_CONVOLUTION_FORWARD;
    Arguments job = {plan, operands.input->data, operands.output->data, operands.filter->data};
    const Operation *norm = forward ? task->prologue : task->epilogue;
    if (norm != nullptr) {
        job.features = operand_data(norm, OPERAND_INPUT);
        job.has_norm = true;
        job.activation = norm->activation;
        job.norm = either_norm_make(norm);
        job.saved = operand_data(norm, OPERAND_SAVED);
        job.norm_output = operand_data(norm, OPERAND_OUTPUT);
        job.mask = operand_data<uint8_t>(norm, OPERAND_MASK);
        job.sums.totals = operand_data<double>(norm, OPERAND_SUMS);
    }
    if (forward && task->epilogue != nullptr) {
        job.bias = operand_floats(task->epilogue, OPERAND_BIAS);
    }
    if (operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT) {
        job.sums = grid_sums_make(context, nullptr, true, plan.samples * plan.blocks,
                                  plan.classes * plan.channels);
        job.sums.rounded = operand_floats(operation, OPERAND_OUTPUT);
    }
    auto kernel = operands.input->type == NUMBER_FP16
                      ? choose_kernel<NUMBER_FP16>(plan, operation->kind)
                      : choose_kernel<NUMBER_BF16>(plan, operation->kind);
    return grid_sums_finish(context, job.sums,
                            launch_kernel(context, kernel, dim3(plan.blocks, plan.samples), job));
}

} // namespace

const KernelFamily FAMILY_HEAD = {1, make_plan, launch};
