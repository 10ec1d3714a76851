/* Decides which convolutions the line kernels take, and shares out their places. */
#include <algorithm>

#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/line/line.cuh"
#include "device/cuda/tuning/family.h"

namespace line {

/* Of the channels. Each fetches its source again, so with more the libraries are as fast. */
constexpr uint32_t MOST_SLICES = 4;
constexpr int64_t MOST_PLACES = 1 << 30; /* so that the chunks past them can be counted too */
constexpr uint32_t PREFETCH_DISTANCES[] = {0, FUSED_CHUNK}; /* one for each variant */
/* After the ring, for the prologue's coefficients. compute-sanitizer needs it too, because it
 * checks a stem's overlapping matrices as if they lay side by side. */
constexpr uint32_t MARGIN_PACKS = 2 * MATRIX_PLACES;

static bool has_square_window(const Window &window) {
    return window.kernel[AXIS_DEPTH] <= MOST_DEPTH_TAPS &&
           window.kernel[AXIS_HEIGHT] == window.kernel[AXIS_WIDTH] &&
           window.stride[AXIS_HEIGHT] == window.stride[AXIS_WIDTH] &&
           window.dilation[AXIS_DEPTH] == 1 && window.dilation[AXIS_HEIGHT] == 1 &&
           window.dilation[AXIS_WIDTH] == 1;
}

static bool suits_stem(const Operation *operation, const Plan &plan) {
    return operation->kind != OPERATION_CONVOLUTION_INPUT_GRADIENT &&
           (plan.side == 3 || plan.side == 7) && plan.stride <= STEM_PLACE_SIDE;
}

/* Only the weight gradient has room for taps along the depth, or for more of the source. */
static bool suits_3x3(const Operation *operation, const Plan &plan) {
    bool is_flat = plan.depth_taps == 1 && plan.depth_stride == 1 && plan.padding[AXIS_DEPTH] == 0;
    return plan.side == SIDE && plan.stride == 1 && plan.padding[AXIS_HEIGHT] == 1 &&
           plan.padding[AXIS_WIDTH] == 1 && plan.source_channels % CHANNELS == 0 &&
           (operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT ||
            (is_flat && plan.source_channels == CHANNELS));
}

static bool describe(const Operation *operation, Plan *plan) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Window &window = operation->convolution.window;
    bool backward = operation->kind == OPERATION_CONVOLUTION_INPUT_GRADIENT;
    const Shape &source = (backward ? operands.output : operands.input)->shape;
    const Shape &result = (backward ? operands.input : operands.output)->shape;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        plan->source_size[axis] = (uint32_t)source.size[axis];
        plan->padding[axis] = window.padding[axis];
    }
    plan->source_channels = (uint32_t)source.channels;
    plan->result_packs = (uint32_t)result.channels / WIDE;
    plan->side = window.kernel[AXIS_WIDTH];
    plan->stride = window.stride[AXIS_WIDTH];
    plan->depth_stride = window.stride[AXIS_DEPTH];
    plan->depth_taps = window.kernel[AXIS_DEPTH];
    plan->is_stem = plan->source_channels <= STEM_CHANNELS;
    int64_t slices =
        (int64_t)divide_up(source.channels, CHANNELS) * divide_up(result.channels, CHANNELS);
    if (slices > MOST_SLICES || result.channels % WIDE != 0 || !has_square_window(window) ||
        !(plan->is_stem ? suits_stem : suits_3x3)(operation, *plan)) {
        return false;
    }
    plan->positions = (uint32_t)(result.batch * shape_positions(&result));
    plan->depth = divisor_make(result.size[AXIS_DEPTH]);
    plan->height = (uint32_t)result.size[AXIS_HEIGHT];
    plan->width = (uint32_t)result.size[AXIS_WIDTH];
    plan->slices = (uint32_t)slices;
    plan->tap_distance = plan->is_stem ? STEM_PLACE_SIDE / plan->stride : 1;
    uint32_t gap = plan->side / 2 * plan->tap_distance;
    plan->row_places = divisor_make(plan->width + gap);
    plan->plane_rows = divisor_make(plan->height + gap);
    int64_t places =
        result.batch * plan->depth.value * plan->plane_rows.value * plan->row_places.value;
    plan->places = (uint32_t)places;
    plan->lag = gap * (plan->row_places.value + 1);
    plan->lead = plan->is_stem ? 0 : plan->lag;
    return places <= MOST_PLACES;
}

/* A block's stretch is whole `units`. The ring also holds the chunks that are `ahead`. */
static void divide_line(const LaunchContext *context, uint32_t chunk, uint32_t unit, uint32_t ahead,
                        Plan *plan) {
    uint32_t most_blocks = std::max(context->multiprocessors / plan->slices, 1U);
    plan->block_places = divide_up(plan->places, most_blocks * unit) * unit;
    plan->block_chunks = divide_up(plan->block_places, chunk);
    plan->blocks = divide_up(plan->places, plan->block_places);
    plan->reach = divide_up(plan->lead + plan->lag, chunk);
    plan->ring_places = (plan->reach + 1 + ahead) * chunk;
    plan->strip_pitch = plan->ring_places + REPEATED_PLACES + 1;
}

/* Returns the bytes. At the end, the same memory holds a table of the sums. */
static size_t lay_out(size_t ring_start, size_t strips, size_t margin, size_t table_bytes,
                      Plan *plan) {
    size_t ring_end = ring_start + strips * plan->strip_pitch;
    plan->ring_start = (uint32_t)ring_start;
    plan->ring_end = (uint32_t)ring_end;
    return std::max((ring_end + margin) * sizeof(uint4), table_bytes);
}

static size_t plan_fused(const LaunchContext *context, Plan *plan) {
    divide_line(context, FUSED_CHUNK, FUSED_CHUNK, 1, plan);
    if (!plan->is_stem) {
        return lay_out(FILTER_PACKS, PACKS, MARGIN_PACKS, FUSED_TABLE_BYTES, plan);
    }
    return lay_out(plan->depth_taps * plan->side * stem_row_packs(plan->side) * STEM_FILTER_PITCH,
                   STEM_PLACE_SIDE * plan->depth_taps, MARGIN_PACKS, FUSED_TABLE_BYTES, plan);
}

static size_t plan_weight_gradient(const LaunchContext *context, Plan *plan) {
    plan->slices *= plan->depth_taps;
    divide_line(context, WEIGHT_CHUNK, MATRIX_PLACES, WEIGHT_AHEAD, plan);
    if (!plan->is_stem) {
        return lay_out(GRADIENT_PACKS, PACKS, 0, 0, plan);
    }
    return lay_out(GRADIENT_PACKS, STEM_PLACE_SIDE, MARGIN_PACKS,
                   sizeof(float) * WEIGHT_WARPGROUPS * CHANNELS * stem_table_pitch(plan->side),
                   plan);
}

static bool offers_bias(const Task *task) {
    return task->epilogue != nullptr && task->epilogue->kind == OPERATION_POINTWISE &&
           task->operation->kind == OPERATION_CONVOLUTION_FORWARD &&
           activation_is_none_or_relu(task->epilogue->activation);
}

static bool make_plan(const LaunchContext *context, const Task *task, int variant,
                      FamilyPlan *family_plan) {
    const Operation *operation = task->operation;
    Plan *plan = family_tiling<Plan>(family_plan);
    if (context->compute_capability != 90 || !suits_tensor_cores(context, operation) ||
        operation->convolution.groups != 1 || !describe(operation, plan)) {
        return false;
    }
    KernelInfo *info = &family_plan->info;
    info->tensor_cores = true;
    size_t bytes = 0;
    if (operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT) {
        bytes = plan_weight_gradient(context, plan);
        family_plan->workspace_bytes = filter_sums_workspace_bytes(operation, plan->blocks);
    } else {
        bytes = plan_fused(context, plan);
        plan->prefetch_distance = plan->is_stem ? 0 : PREFETCH_DISTANCES[variant];
        info->took_prologue = !plan->is_stem && offers_norm_prologue(task, false, true);
        info->took_epilogue = offers_norm_epilogue(context, task) || offers_bias(task);
    }
    plan->shared_bytes = (uint32_t)bytes;
    TEXT_SET(info->engine, "%u slices, %u places", plan->slices, plan->block_places);
    return bytes <= (size_t)context->shared_limit_bytes;
}

static cudaError_t launch(const LaunchContext *context, const Task *task, const FamilyPlan *plan) {
    auto direction = task->operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT
                         ? launch_weight_gradient
                         : launch_fused;
    return direction(context, *task, family_tiling<Plan>(plan));
}

} // namespace line

const KernelFamily FAMILY_LINE = {std::size(line::PREFETCH_DISTANCES), line::make_plan,
                                  line::launch};
