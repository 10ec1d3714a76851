/* The operations that a back end computes. This file is their specification.
 *
 * Unless an operation says otherwise:
 * - Its activations share one float type and one layout, either of the two. Arithmetic is FP32 or
 *   better, rounded once on the way out. Any size and channel count is valid.
 * - Per-channel vectors (WEIGHT and BIAS of a norm, a BIAS, and their gradients) may each have any
 *   float type. A norm without WEIGHT or BIAS takes 1 or 0, and has no such gradient.
 * - Operands start on 16-byte boundaries and do not overlap. One in [brackets] may be absent.
 * - With `accumulate`, where it is offered, the result is added to what OUTPUT holds.
 * - NaN and infinity pass through max pooling, so that an overflow reaches the check.
 */
#ifndef AMPTRAIN_CORE_OPERATION_H
#define AMPTRAIN_CORE_OPERATION_H

#include "core/activation.h"
#include "core/step_state.h"
#include "core/tensor.h"

typedef enum OperandRole {
    OPERAND_INPUT, /* in a backward operation: the gradient of the forward result */
    OPERAND_OUTPUT,
    OPERAND_SECOND_INPUT,
    OPERAND_SECOND_OUTPUT,
    OPERAND_SAVED, /* a tensor from the forward pass */
    OPERAND_WEIGHT,
    OPERAND_BIAS,
    OPERAND_WEIGHT_GRADIENT,
    OPERAND_BIAS_GRADIENT,
    OPERAND_MASK,
    OPERAND_SUMS,         /* FP64: C sums, then C more */
    OPERAND_MOMENTS,      /* FP32: C means, then C inverse deviations */
    OPERAND_RUNNING,      /* FP32: C means, then C variances */
    OPERAND_FIRST_MOMENT, /* FP32: the optimizer's */
    OPERAND_SECOND_MOMENT,
    OPERAND_STATE,        /* a StepState, as a UINT8 vector */
    OPERAND_COEFFICIENTS, /* FP32, of a batch norm: C means, scales, shifts and, backward, slopes */
    OPERAND_ADDEND,       /* like OUTPUT, but with further channels, which are ignored */
    OPERAND_COUNT
} OperandRole;

typedef enum OperationKind {
    /* Builds a batch. INPUT: stored samples, channels-last, UINT8, FP16 or FP32, with OUTPUT's
     * sample shape. SECOND_INPUT: their INT32 labels, {rows, 1, label size}. Sample i of OUTPUT is
     * sampling_pick(cursor, batch_offset + i), moved by sampling_augment(); it is read from that
     * row, or with a ring from row (step % ring_slots) * ring_rows + ring_offset + i.
     * OUTPUT = stored * WEIGHT[c] + BIAS[c] (both FP32), where a position outside the sample counts
     * as a stored 0. SECOND_OUTPUT: INT32 labels. Labels with more than one position move with the
     * sample (they have its size if crop_padding > 0) and are -1 outside it. A padding sample is
     * all stored 0 with labels -1. Adds the number of labels other than -1 to [SUMS][0].
     * Without [OUTPUT] it builds only the labels. Reads STATE. */
    OPERATION_INPUT,

    /* WEIGHT is a filter in the activations' type and layout; `product` has the window and groups.
     * A transposed convolution is planned as these three with the roles exchanged. */
    OPERATION_CONVOLUTION_FORWARD,         /* OUTPUT = INPUT * WEIGHT; offers `accumulate` */
    OPERATION_CONVOLUTION_INPUT_GRADIENT,  /* OUTPUT from INPUT, WEIGHT; offers `accumulate` */
    OPERATION_CONVOLUTION_WEIGHT_GRADIENT, /* OUTPUT, a filter, from INPUT and SAVED (its input) */

    /* The same for tensors of one position: rows of features, and WEIGHT as {out, in}. */
    OPERATION_LINEAR_FORWARD,
    OPERATION_LINEAR_INPUT_GRADIENT,
    OPERATION_LINEAR_WEIGHT_GRADIENT,

    /* OUTPUT = `activation` of INPUT + [BIAS] + [SECOND_INPUT]. OUTPUT may be INPUT. */
    OPERATION_POINTWISE,
    /* g = INPUT times the derivative of `activation` at [SAVED], which only an activation has.
     * [OUTPUT] = g, and may be INPUT. [BIAS_GRADIENT] = the sum of g per channel. */
    OPERATION_POINTWISE_BACKWARD,

    /* OUTPUT = INPUT * WEIGHT, which is like INPUT, or else has one position, any float type and
     * either one sample or INPUT's batch. With `is_prelu` it has one sample, and counts as 1 where
     * INPUT > 0. Offers `accumulate`. */
    OPERATION_MULTIPLY,
    /* For a WEIGHT of one position: [OUTPUT] = INPUT * WEIGHT, which offers `accumulate`;
     * [WEIGHT_GRADIENT] = the sums of INPUT * SAVED. `is_prelu` looks at SAVED. */
    OPERATION_MULTIPLY_BACKWARD,

    /* Adds the sums of x and x^2 over INPUT to SUMS. The variance that follows from them must stay
     * accurate when the mean is thousands of deviations: shift before summing in FP32. */
    OPERATION_BATCHNORM_STATISTICS,
    /* OUTPUT = `activation` of (INPUT - mean) * inverse deviation * WEIGHT + BIAS +
     * [SECOND_INPUT]. With SUMS (over `count` values), the mean and the biased variance, clamped at
     * 0, come from them; MOMENTS is written; and RUNNING moves by `momentum` towards the mean and
     * the unbiased variance. Without SUMS they come from RUNNING. [MASK]: UINT8, where bit i % 8 of
     * byte i / 8 is set unless element i, in memory order, was <= 0 before the activation, which is
     * then none or ReLU; spare bits are 0. With [COEFFICIENTS] the activation is none or ReLU too,
     * and SECOND_INPUT counts as (SECOND_INPUT - mean) * scale + shift. */
    OPERATION_BATCHNORM_APPLY,
    /* n = SAVED normalized by MOMENTS. g = INPUT, but 0 where the [MASK] bit is clear; or with an
     * `activation` other than ReLU, times its derivative at n * WEIGHT + BIAS + [SECOND_INPUT].
     * Adds the sums of g and g * n to SUMS. [OUTPUT] = g; it must be INPUT, and is not offered with
     * an `activation`. */
    OPERATION_BATCHNORM_GRADIENT_SUMS,
    /* With the same g and n: [OUTPUT] = WEIGHT * inverse deviation * (g - sum g / count - n * sum
     * gn / count), which offers `accumulate`; [SECOND_OUTPUT] = g; WEIGHT_GRADIENT = gradient_share
     * * sum gn; BIAS_GRADIENT = gradient_share * sum g. An [ADDEND] is added to OUTPUT in place of
     * `accumulate`; it needs multiples of 8 channels and no `activation`, and is not in a chain. */
    OPERATION_BATCHNORM_BACKWARD,
    /* What BATCHNORM_APPLY and BATCHNORM_BACKWARD do for each channel, without their activations.
     * OUTPUT: the COEFFICIENTS with which another operation does the rest on its way. */
    OPERATION_BATCHNORM_COEFFICIENTS,
    OPERATION_BATCHNORM_GRADIENT_COEFFICIENTS,

    /* Group norm, in batch norm's four steps. SUMS and MOMENTS hold one sample after the other.
     * FORWARD takes the statistics of each sample's `groups` runs of channels from SUMS, and writes
     * a group's MOMENTS for each of its channels. There is no MASK: every `activation` is undone
     * from n * WEIGHT + BIAS + [SECOND_INPUT]. GRADIENT_SUMS has no OUTPUT. BACKWARD writes
     * [OUTPUT], WEIGHT_GRADIENT, BIAS_GRADIENT, and [SECOND_OUTPUT] = g. */
    OPERATION_GROUPNORM_STATISTICS,
    OPERATION_GROUPNORM_FORWARD,
    OPERATION_GROUPNORM_GRADIENT_SUMS,
    OPERATION_GROUPNORM_BACKWARD,
    /* The same over the channels of each position, channels-last only, in one step each way and
     * without SUMS or SECOND_INPUT. MOMENTS has a mean and an inverse deviation for one position
     * after the other. */
    OPERATION_LAYERNORM_FORWARD,
    OPERATION_LAYERNORM_BACKWARD,

    /* PyTorch's pools. For POOL_MAX, [MASK] has OUTPUT's shape and layout and holds the winner's
     * index in its window (depth-major; the first of equals): UINT8, or INT32 past 256 positions.
     * With a [WEIGHT] per channel, the winner has the largest product with that weight's sign. */
    OPERATION_POOL_FORWARD,
    /* Offers `accumulate`. POOL_MAX reads MASK, and with [COEFFICIENTS] turns each result g into
     * g * scale + (SAVED - mean) * slope + shift. */
    OPERATION_POOL_BACKWARD,

    /* Interpolates, pads and crops: each position of OUTPUT is the sum of INPUT's, each times the
     * product of its resample_weight() along the three axes. */
    OPERATION_RESAMPLE_FORWARD,
    OPERATION_RESAMPLE_BACKWARD, /* offers `accumulate` */

    /* Channel i * groups + g of OUTPUT = channel g * (C / groups) + i of INPUT. Its backward pass
     * is the same with C / groups groups. */
    OPERATION_SHUFFLE,

    /* He et al.'s shortcut without parameters: every `stride`th position of INPUT, placed at
     * channel `channel_offset` of an OUTPUT that is otherwise zero. */
    OPERATION_SHORTCUT_FORWARD,
    OPERATION_SHORTCUT_BACKWARD, /* offers `accumulate` */

    /* Its own backward pass. OUTPUT = INPUT / (1 - probability) where dropout_keeps(), else 0.
     * Reads STATE. */
    OPERATION_DROPOUT,

    /* A loss on the softmax over the channels of INPUT at each position. SECOND_INPUT: INT32
     * labels; -1 is ignored. [SUMS] has the global batch's count of labels for each of the model's
     * outputs, and n is the one for `output`, at least 1. The total is the sum of the positions'
     * cross-entropies, of the samples' Dice losses, or both. A Dice loss is MONAI's, over all
     * classes and the labelled positions. It counts once for each of these, or with SUMS n /
     * `samples` times. Adds total * sum_factor * [output 0's n / n] to STATE's loss_sum. Output 0
     * also counts `counted` and `correct` (the first of equal maxima is the prediction). [OUTPUT] =
     * the total's gradient * loss_scale * gradient_factor / [n]. Adds to [SECOND_OUTPUT], three
     * FP64 for each class: how many labelled positions are of it, are predicted as it, and both. */
    OPERATION_LOSS,
    /* OUTPUT = INPUT, both INT32 labels, at the nearest position as F.interpolate() takes it. Adds
     * the number of labels other than -1 in OUTPUT to [SUMS][loss.output]. */
    OPERATION_RESIZE_LABELS,

    /* `copy.channels` channels of OUTPUT = scale * those of INPUT. Float types and layouts may
     * differ. It casts, packs, concatenates, slices and flattens. Offers `accumulate`. */
    OPERATION_COPY,
    /* OUTPUT = the channels of INPUT, then those of SECOND_INPUT. Channels-last, with multiples of
     * 8 and not in a chain, it may add the BATCHNORM_STATISTICS of OUTPUT to [SUMS]. */
    OPERATION_CONCAT,
    OPERATION_SPLIT, /* OUTPUT = the first channels of INPUT, and SECOND_OUTPUT the rest */
    OPERATION_ZERO,  /* every byte of OUTPUT */

    /* INPUT is a vector of gradients. Raises STATE's bad_gradient_end to first_element + i + 1 for
     * each non-finite element i. With measure_norm, adds the squares to gradient_square_sum.
     * Sets checked_step to step + 1. [SECOND_INPUT], one INT32 that the host may set at any time,
     * raises bad_gradient_end to itself. */
    OPERATION_CHECK,
    /* One pass over vectors, and nothing at all if STATE has a bad gradient. g = INPUT (any float
     * type) / loss_scale, times min(1, clip_norm / (norm + 1e-6)) if clip_norm > 0, where norm =
     * sqrt(gradient_square_sum) / loss_scale. Updates WEIGHT (any float type), FIRST_MOMENT (absent
     * for SGD without momentum) and for AdamW SECOND_MOMENT, as PyTorch does at step `updates` + 1
     * with STATE's learning_rate. [OUTPUT] = the new WEIGHT in a 16-bit type.
     * [SECOND_INPUT]: Segments, as INT32, that cover WEIGHT in order; LARS needs them. LARS is SGD
     * with g + weight_decay * WEIGHT multiplied by lars_trust_ratio() of its segment. */
    OPERATION_UPDATE,
    /* Ends a step. Copies [RUNNING] to [SECOND_OUTPUT] (FP32 vectors), or back on a bad gradient;
     * then it also sets bad_sum_end from [SUMS]. Fills slot step % ring_slots of OUTPUT, a ring in
     * shared memory of equal slots: a StepResult, then the INT64 stamps of [INPUT]. Last, it calls
     * step_state_advance() on STATE. With STEP_ABANDONED it does nothing. */
    OPERATION_FINISH,

    OPERATION_STAMP,  /* OUTPUT and [SECOND_OUTPUT], one INT64 each = the device's clock in ns */
    OPERATION_DELAY,  /* holds the stream for `delay_ns` */
    OPERATION_POISON, /* OUTPUT's first element = infinity if STATE's step + 1 is `poison_step` */
    OPERATION_KIND_COUNT
} OperationKind;

typedef struct InputParameters {
    Sampling sampling;
    int64_t batch_offset; /* of OUTPUT's first sample in the global batch */
    int crop_padding;
    bool flip;
    int ring_slots; /* 0: INPUT is the whole set */
    int64_t ring_rows;
    int64_t ring_offset;
} InputParameters;

typedef struct ConvolutionParameters {
    Window window;
    int groups;
    bool allow_tf32; /* for FP32 operands; otherwise they are multiplied exactly */
    /* The operation before this task does not write WEIGHT, so a kernel may fetch it early. */
    bool weight_is_settled;
} ConvolutionParameters;

typedef struct NormParameters {
    int groups; /* of group norm */
    float epsilon;
} NormParameters;

/* The runs of C values in COEFFICIENTS. */
enum {
    COEFFICIENT_MEAN,
    COEFFICIENT_SCALE,
    COEFFICIENT_SHIFT,
    COEFFICIENT_SLOPE,
    FORWARD_COEFFICIENTS = COEFFICIENT_SLOPE,
    BACKWARD_COEFFICIENTS
};

typedef struct BatchnormParameters {
    double count; /* values per channel, over every rank that shares the statistics */
    float epsilon;
    float momentum;
    float gradient_share;
} BatchnormParameters;

/* A last window may reach past the padding, as with ceil_mode. The adaptive average takes its
 * windows from the two shapes; with a whole multiple of the input's size it is nearest-neighbour
 * upsampling. */
typedef enum PoolMode { POOL_MAX, POOL_AVERAGE, POOL_ADAPTIVE_AVERAGE } PoolMode;

typedef struct PoolParameters {
    PoolMode mode;
    Window window;
    bool excludes_padding; /* from an average's divisor */
} PoolParameters;

/* Along one axis of that `size`, for the average whose window is number `at`. */
PORTABLE int pool_divisor(const PoolParameters *pool, int axis, int size, int at) {
    int margin = pool->excludes_padding ? 0 : pool->window.padding[axis];
    int start = at * pool->window.stride[axis] - pool->window.padding[axis];
    int end = start + pool->window.kernel[axis];
    return (end < size + margin ? end : size + margin) - (start > -margin ? start : -margin);
}

/* Coordinate `at` of the forward result lies at at * scale + offset in the source. They are FP32,
 * so that the nearest position is PyTorch's. */
typedef struct ResampleParameters {
    float scale[AXIS_COUNT];
    float offset[AXIS_COUNT];
    bool is_linear; /* and the edge repeats; otherwise it rounds down, and outside is 0 */
    bool reflects;  /* outside is mirrored at the edge */
    int margin;     /* the widest padding that repeats or mirrors */
} ResampleParameters;

typedef struct Interval {
    int begin;
    int end;
} Interval;

PORTABLE float resample_locate(const ResampleParameters *resample, int axis, int source_size,
                               int at) {
    float place = (float)at * resample->scale[axis] + resample->offset[axis];
    float last = (float)(source_size - 1);
    place = resample->reflects ? last - fabsf(last - fabsf(place)) : place;
    return !resample->is_linear ? floorf(place) : place < 0 ? 0 : place > last ? last : place;
}

/* 0 or less: the two are not linked. */
PORTABLE float resample_weight(const ResampleParameters *resample, int axis, int source_size,
                               int source, int at) {
    return 1 - fabsf(resample_locate(resample, axis, source_size, at) - (float)source);
}

/* The coordinates of the operation's INPUT, which has that `size`, that may be linked with one of
 * its OUTPUT. */
PORTABLE Interval resample_find_links(const ResampleParameters *resample, bool backward, int axis,
                                      int size, int at) {
    float first = 0;
    float end = (float)size;
    if (!backward) {
        first = resample_locate(resample, axis, size, at);
        end = ceilf(first) + 1;
    } else if (resample->scale[axis] > 0) {
        float reach = 1 / resample->scale[axis];
        float centre = ((float)at - resample->offset[axis]) * reach;
        first = centre - (resample->is_linear ? reach : 0) - 0.5F;
        end = centre + reach + 1.5F;
        float near_edge = 2 * (float)resample->margin;
        first = centre < near_edge + 1 && near_edge > 0 ? 0 : first;
        end = centre > (float)size - near_edge - 2 && near_edge > 0 ? (float)size : end;
    }
    Interval links = {(int)(first > 0 ? first : 0), end < (float)size ? (int)end : size};
    return links;
}

typedef struct ShortcutParameters {
    int stride[AXIS_COUNT];
    int channel_offset;
} ShortcutParameters;

typedef struct DropoutParameters {
    uint64_t seed; /* differs by layer */
    int64_t batch_offset;
    float probability; /* below 1 */
    uint32_t shared;   /* if not 0: so many consecutive elements are kept or dropped together */
} DropoutParameters;

typedef enum LossKind { LOSS_CROSS_ENTROPY, LOSS_DICE, LOSS_DICE_CROSS_ENTROPY } LossKind;

#define DICE_SMOOTHING 1e-5

typedef struct LossParameters {
    float label_smoothing;
    float gradient_factor;
    float sum_factor;
    LossKind kind;
    int output;
    int64_t samples; /* of the global batch */
} LossParameters;

typedef struct CopyParameters {
    float scale;
    int64_t input_channel;
    int64_t output_channel;
    int64_t channels;
} CopyParameters;

typedef struct CheckParameters {
    int64_t first_element;
    bool measure_norm;
} CheckParameters;

typedef enum OptimizerKind { OPTIMIZER_SGD, OPTIMIZER_ADAMW, OPTIMIZER_LARS } OptimizerKind;

/* One parameter in the optimizer's flat vectors, with the zeros that pad it. */
typedef struct Segment {
    int32_t end;       /* a multiple of 8, but for the last */
    int32_t is_exempt; /* from weight decay and from LARS's trust ratio */
} Segment;

typedef struct UpdateParameters {
    OptimizerKind optimizer;
    bool nesterov;
    float momentum;
    float weight_decay;
    float epsilon;
    float clip_norm;
    double beta1; /* double, because 1 - 0.999F is off by 1e-5 of itself */
    double beta2;
    float trust_coefficient;
} UpdateParameters;

PORTABLE float lars_trust_ratio(const UpdateParameters *update, double weight_norm,
                                double gradient_norm) {
    double divisor = gradient_norm + update->weight_decay * weight_norm + update->epsilon;
    return weight_norm > 0 && gradient_norm > 0
               ? (float)(update->trust_coefficient * weight_norm / divisor)
               : 1.0F;
}

typedef struct FinishParameters {
    Sampling sampling;
    Schedule schedule;
    ScalerRule scaler;
    int ring_slots;
} FinishParameters;

typedef struct Operation {
    OperationKind kind;
    bool accumulate;
    Activation activation;
    Tensor operands[OPERAND_COUNT];
    union {
        InputParameters input;
        ConvolutionParameters convolution;
        BatchnormParameters batchnorm;
        NormParameters norm;
        ResampleParameters resample;
        PoolParameters pool;
        ShortcutParameters shortcut;
        DropoutParameters dropout;
        LossParameters loss;
        CopyParameters copy;
        CheckParameters check;
        UpdateParameters update;
        FinishParameters finish;
        bool is_prelu;
        int shuffle_groups;
        int64_t delay_ns;
        int64_t poison_step;
    };
} Operation;

/* The key for sample `sample` of this rank's batch. */
PORTABLE uint64_t dropout_key(const DropoutParameters *dropout, int64_t step, int64_t sample) {
    return random_key(dropout->seed, RANDOM_DROPOUT, (uint64_t)step,
                      (uint64_t)(dropout->batch_offset + sample));
}

/* `element` is channel * positions + position in both layouts. */
PORTABLE bool dropout_keeps(const DropoutParameters *dropout, uint64_t key, int64_t element) {
    uint32_t draw = dropout->shared > 0 ? (uint32_t)element / dropout->shared : (uint32_t)element;
    return random_uniform(key, draw) >= dropout->probability;
}

typedef enum Access { ACCESS_NONE, ACCESS_READ, ACCESS_WRITE, ACCESS_READ_WRITE } Access;

const char *operation_name(OperationKind kind);
bool operation_has(const Operation *operation, OperandRole role);
/* How the operation uses that operand; ACCESS_NONE when it is absent. */
Access operation_access(const Operation *operation, OperandRole role);
bool operation_is_convolution(OperationKind kind);
bool operation_is_linear(OperationKind kind);
bool operation_is_groupnorm(OperationKind kind);
/* Multiplications and additions of a convolution or a linear layer; 0 for the others. */
double operation_flops(const Operation *operation);
/* The least it must move through memory. */
double operation_bytes(const Operation *operation);

/* The COPY that moves part 0 or 1 of a CONCAT or a SPLIT. */
Operation operation_copy_part(const Operation *operation, int part);

/* The three tensors of a convolution or linear operation, named as in its forward pass. */
typedef struct ConvolutionOperands {
    const Tensor *input;
    const Tensor *filter;
    const Tensor *output;
} ConvolutionOperands;

ConvolutionOperands operation_convolution_operands(const Operation *operation);

#endif
