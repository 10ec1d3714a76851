/* Decides which convolutions the conv3d kernels take, and cuts them into slices and runs. */
#include <algorithm>

#include "device/cuda/conv3d/conv3d.cuh"
#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/tuning/family.h"

namespace {

constexpr int PACK_BYTES = sizeof(uint4);
constexpr uint32_t MOST_CHANNELS = 128; /* with more, the library's kernels are as fast */
constexpr int LEAST_FLAT_COLUMNS = 24;  /* with fewer, most of a tile is idle */
constexpr int RUN_OVERHEAD_PLANES = 3;  /* its halo, and filling the ring */
constexpr uint32_t BUSY_WORKERS = 3;    /* fewer leave the tensor cores idle at times */

struct Variant {
    bool prologue;
    bool epilogue;
    uint32_t most_width; /* of the result */
};

constexpr Variant VARIANTS[] = {
    {true, true, 32}, {false, true, 32}, {true, false, 32}, {true, true, 16}};

bool is_flat(const Operation *operation) {
    return operation->convolution.window.kernel[AXIS_DEPTH] == 1;
}

/* An input gradient to exactly twice its source's size. */
bool is_strided(const Operation *operation) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Window &window = operation->convolution.window;
    int taps = window.kernel[AXIS_DEPTH];
    bool fits =
        operation->kind == OPERATION_CONVOLUTION_INPUT_GRADIENT && (taps == 2 || taps == TAPS);
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        fits &= window.kernel[axis] == taps && window.stride[axis] == 2 &&
                window.padding[axis] == taps - 2 && window.dilation[axis] == 1 &&
                operands.input->shape.size[axis] == 2 * operands.output->shape.size[axis];
    }
    return fits;
}

bool suits(const LaunchContext *context, const Operation *operation) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Window &window = operation->convolution.window;
    bool fits = context->compute_capability == 90 && suits_tensor_cores(context, operation) &&
                operation->convolution.groups == 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        int taps = axis == AXIS_DEPTH && is_flat(operation) ? 1 : TAPS;
        fits &= is_strided(operation) ||
                (window.kernel[axis] == taps && window.stride[axis] == 1 &&
                 window.padding[axis] == taps / 2 && window.dilation[axis] == 1);
    }
    if (is_flat(operation)) {
        fits &= operation->kind != OPERATION_CONVOLUTION_WEIGHT_GRADIENT &&
                operands.input->shape.size[AXIS_WIDTH] >= LEAST_FLAT_COLUMNS;
    }
    auto is_packed = [](int64_t channels) {
        return channels % WIDE == 0 && channels <= MOST_CHANNELS;
    };
    int64_t inputs = operands.input->shape.channels;
    bool is_narrow =
        inputs <= NARROW_CHANNELS && operation->kind != OPERATION_CONVOLUTION_INPUT_GRADIENT;
    return fits && (is_narrow || is_packed(inputs)) && is_packed(operands.output->shape.channels);
}

/* Cuts the planes into as many ranges as let the busiest block end soonest. Its workers share the
 * tensor cores. */
void divide_runs(uint32_t most_blocks, uint32_t block_workers, Conv3dPlan *plan) {
    plan->column_tiles = divisor_make(divide_up(plan->columns, plan->tile_columns));
    plan->row_tiles = divisor_make(divide_up(plan->rows, plan->tile_rows));
    int64_t tiles = (int64_t)plan->samples * plan->row_tiles.value * plan->column_tiles.value;
    most_blocks = std::max(most_blocks / plan->slices, 1U);
    int64_t least = INT64_MAX;
    for (uint32_t planes = plan->planes; planes > 0; planes--) {
        int64_t runs = tiles * divide_up(plan->planes, planes);
        uint32_t block_runs = divide_up(runs, most_blocks);
        uint32_t last = block_runs % block_workers;
        int64_t cost =
            (int64_t)(block_runs - last + (last > 0 ? std::max(last, BUSY_WORKERS) : 0)) *
            (planes + (plan->stride > 1 ? 1 : RUN_OVERHEAD_PLANES));
        if (cost < least) {
            least = cost;
            plan->range_planes = planes;
            plan->runs = (uint32_t)runs;
        }
    }
    plan->ranges = divisor_make(divide_up(plan->planes, plan->range_planes));
    plan->blocks = std::min(most_blocks, plan->runs);
}

bool plan_weight_gradient(const LaunchContext *context, Conv3dPlan *plan) {
    plan->source_width = plan->source_channels <= NARROW_CHANNELS ? WIDE
                         : plan->source_channels <= 16            ? 16
                                                                  : 32;
    plan->slices *= divide_up(plan->source_channels, plan->source_width);
    plan->shared_bytes =
        PACK_BYTES * ((1 + WEIGHT_AHEAD) * weight_source_stage(plan->source_width / WIDE) +
                      (TAPS + WEIGHT_AHEAD) * weight_result_stage(plan->result_width / WIDE));
    plan->tile_rows = plan->tile_columns = WEIGHT_TILE;
    divide_runs(context->multiprocessors * weight_blocks(plan->source_width, plan->result_width), 1,
                plan);
    return (int)plan->shared_bytes <= context->shared_limit_bytes;
}

void lay_out_stage(Conv3dPlan *plan) {
    plan->tile_rows = plan->row_taps == 1 ? 1 : FUSED_TILE;
    plan->tile_columns = FUSED_TILE * FUSED_TILE / plan->tile_rows;
    plan->half_advance = plan->row_taps == 1 ? FUSED_TILE : plan->columns;
    plan->source_width = divide_up(plan->source_channels, STEP_CHANNELS) * STEP_CHANNELS;
    uint32_t packs = plan->source_channels <= WIDE ? 1 : plan->source_width / WIDE;
    uint32_t column_halo = plan->stride > 1 ? plan->row_taps - 2 : TAPS - 1;
    uint32_t row_halo = plan->row_taps == 1 ? 0 : column_halo;
    uint32_t extent = plan->tile_columns + column_halo;
    plan->columns_before = column_halo / 2;
    plan->rows_before = row_halo / 2;
    plan->packs = divisor_make(packs);
    plan->extent = divisor_make(extent);
    plan->places = extent * (plan->tile_rows + row_halo);
    plan->turn_places = WARPGROUP_THREADS / packs;
    plan->turn_advance = plan->turn_places / extent * plan->columns + plan->turn_places % extent;
    plan->pack_pitch = packs == 1 ? 0 : pack_pitch(plan->places, packs);
    plan->tensor_packs = packs == 1 ? plan->places : packs * plan->pack_pitch;
    plan->filter_packs = plan->taps * plan->source_width / WIDE * plan->result_width;
}

/* `prologue` is NULL unless it is taken. Two stages also hold the table of ResultSide::close(). */
bool plan_fused(const LaunchContext *context, const Operation *prologue, Conv3dPlan *plan) {
    lay_out_stage(plan);
    uint32_t tensor = plan->tensor_packs;
    plan->stage_packs = tensor;
    if (prologue != nullptr && operation_has(prologue, OPERAND_SAVED)) {
        plan->stage_packs +=
            tensor + (operation_has(prologue, OPERAND_MASK) ? divide_up(tensor, 4) : 0);
    } else if (prologue != nullptr && prologue->kind != OPERATION_CONCAT &&
               operation_has(prologue, OPERAND_SECOND_INPUT)) {
        plan->stage_packs += tensor;
    }
    uint32_t fields = (FIELD_BIAS + 1) * plan->result_width + FIELD_COUNT * plan->source_width;
    /* A matrix of 8 channels repeats its packs, and compute-sanitizer checks it as if it did not.
     */
    uint32_t margin = plan->source_channels <= WIDE ? 2 * FUSED_TILE * FUSED_TILE : 0;
    divide_runs(context->multiprocessors, FUSED_WARPGROUPS, plan);
    plan->stages =
        plan->source_channels <= NARROW_CHANNELS || plan->stride > 1 ? 2 : FUSED_MOST_STAGES;
    for (; plan->stages >= 2; plan->stages--) {
        plan->worker_packs = plan->stages * plan->stage_packs + fields * sizeof(float) / PACK_BYTES;
        plan->shared_bytes =
            PACK_BYTES * (plan->filter_packs + FUSED_WARPGROUPS * plan->worker_packs + margin);
        if ((int)plan->shared_bytes <= context->shared_limit_bytes) {
            return true;
        }
    }
    return false;
}

/* The activation's argument is computed again in backward, without an addend. */
bool can_fuse(const Operation *end) {
    return (CONV3D_ACTIVATIONS >> end->activation.kind & 1) != 0 &&
           !(operation_has(end, OPERAND_SAVED) && operation_has(end, OPERAND_SECOND_INPUT));
}

/* Its parts must be whole packs. */
bool offers_parts(const Operation *end, OperationKind kind) {
    return end != nullptr && end->kind == kind &&
           operation_copy_part(end, 0).copy.channels % WIDE == 0;
}

/* A flat filter makes each plane of a volume a sample. */
bool offers_groupnorm(const Task *task, const Operation *end) {
    return end != nullptr && operation_is_groupnorm(end->kind) &&
           (!is_flat(task->operation) || end->operands[OPERAND_INPUT].shape.size[AXIS_DEPTH] == 1);
}

bool takes_prologue(const Task *task) {
    if (offers_parts(task->prologue, OPERATION_CONCAT)) {
        return true;
    }
    return (offers_groupnorm(task, task->prologue) || offers_norm_prologue(task, true)) &&
           can_fuse(task->prologue);
}

bool takes_epilogue(const LaunchContext *context, const Task *task) {
    if (offers_parts(task->epilogue, OPERATION_SPLIT)) {
        return !task->operation->accumulate;
    }
    return task->epilogue != nullptr && can_fuse(task->epilogue) &&
           (task->epilogue->kind == OPERATION_POINTWISE ||
            offers_norm_epilogue(context, task, true) ||
            (offers_groupnorm(task, task->epilogue) && !context->deterministic));
}

bool make_plan(const LaunchContext *context, const Task *task, int index, FamilyPlan *family_plan) {
    const Operation *operation = task->operation;
    if (!suits(context, operation)) {
        return false;
    }
    const Variant &variant = VARIANTS[index];
    ConvolutionOperands operands = operation_convolution_operands(operation);
    bool backward = operation->kind == OPERATION_CONVOLUTION_INPUT_GRADIENT;
    const Shape &source = (backward ? operands.output : operands.input)->shape;
    Conv3dPlan *plan = family_tiling<Conv3dPlan>(family_plan);
    bool flat = is_flat(operation);
    plan->row_taps = operation->convolution.window.kernel[AXIS_DEPTH];
    plan->taps = (uint32_t)shape_positions(&operands.filter->shape);
    plan->stride = operation->convolution.window.stride[AXIS_DEPTH];
    plan->samples = (uint32_t)(source.batch * (flat ? source.size[AXIS_DEPTH] : 1));
    plan->planes = (uint32_t)source.size[flat ? AXIS_HEIGHT : AXIS_DEPTH];
    plan->rows = flat ? 1 : (uint32_t)source.size[AXIS_HEIGHT];
    plan->columns = (uint32_t)source.size[AXIS_WIDTH];
    plan->plane_positions = plan->rows * plan->columns;
    plan->source_channels = (uint32_t)source.channels;
    plan->result_channels = (uint32_t)(backward ? operands.input : operands.output)->shape.channels;
    plan->result_width = plan->result_channels <= 16 ? 16 : variant.most_width;
    plan->slices = divide_up(plan->result_channels, plan->result_width);

    KernelInfo *info = &family_plan->info;
    info->tensor_cores = true;
    bool fits = false;
    if (operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT) {
        fits = plan_weight_gradient(context, plan);
        family_plan->workspace_bytes = filter_sums_workspace_bytes(operation, plan->blocks);
    } else {
        info->took_epilogue = variant.epilogue && takes_epilogue(context, task);
        info->took_prologue = variant.prologue && plan->stride == 1 &&
                              plan->source_channels > NARROW_CHANNELS && takes_prologue(task) &&
                              plan_fused(context, task->prologue, plan);
        fits = info->took_prologue || plan_fused(context, nullptr, plan);
    }
    TEXT_SET(info->engine, "%u to %u, %u planes, %u stages", plan->source_width, plan->result_width,
             plan->range_planes, plan->stages);
    return fits;
}

cudaError_t launch(const LaunchContext *context, const Task *task, const FamilyPlan *plan) {
    auto direction = task->operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT
                         ? conv3d_weight_gradient_launch
                         : conv3d_fused_launch;
    return direction(context, task, family_tiling<Conv3dPlan>(plan));
}

} // namespace

const KernelFamily FAMILY_CONV3D = {std::size(VARIANTS), make_plan, launch};
