/* Decides which tasks the thin 1x1 kernel takes, and lays out its shared memory. */
#include <algorithm>

#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/thin1x1/thin1x1.cuh"
#include "device/cuda/tuning/family.h"

namespace {

constexpr uint32_t PACK_BYTES = sizeof(uint4);
constexpr uint32_t MAX_TILE_ROWS = 1024;

struct Variant {
    uint32_t tile_bytes; /* of a stage and the result, at most */
    bool prologue;
    bool weight_gradient;
};

constexpr Variant VARIANTS[] = {{48 << 10, true, false},
                                {24 << 10, true, false},
                                {48 << 10, false, false},
                                {56 << 10, true, true},
                                {32 << 10, true, true}};

bool suits(const LaunchContext *context, const Operation *operation) {
    const Shape &source = operation->operands[OPERAND_INPUT].shape;
    const Shape &result = operation->operands[OPERAND_OUTPUT].shape;
    const Window &window = operation->convolution.window;
    bool is_pointwise = operation->convolution.groups == 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        is_pointwise &=
            window.kernel[axis] == 1 && window.stride[axis] == 1 && window.padding[axis] == 0;
    }
    return is_pointwise && operation->kind != OPERATION_CONVOLUTION_WEIGHT_GRADIENT &&
           suits_tensor_cores(context, operation) && !operation->accumulate &&
           source.channels % WIDE == 0 && result.channels % WIDE == 0 &&
           std::max(source.channels, result.channels) <= THIN_THREADS * WIDE &&
           source.batch * shape_positions(&source) % THIN_WARP_ROWS == 0;
}

/* There is one companion, and one output. */
bool can_fuse(const Operation *norm) {
    return !operation_has(norm, OPERAND_SECOND_OUTPUT) &&
           !(operation_has(norm, OPERAND_SAVED) && operation_has(norm, OPERAND_SECOND_INPUT));
}

ThinSide describe_side(const Tensor &tensor) {
    uint32_t packs = (uint32_t)tensor.shape.channels / WIDE;
    return {divisor_make(packs), THIN_THREADS / packs, packs | 1, 0, 0};
}

/* Appends to the stage what `end` reads beside the values. */
void place_side(const Operation *end, ThinSide *side, ThinPlan *plan) {
    bool reads_saved = end != nullptr && operation_has(end, OPERAND_SAVED);
    bool reads_addend = end != nullptr && operation_has(end, OPERAND_SECOND_INPUT);
    bool reads_mask = reads_saved && operation_has(end, OPERAND_MASK);
    uint32_t packs = plan->tile_rows * side->packs.value;
    side->companion_start = plan->stage_packs;
    side->mask_start = side->companion_start + (reads_saved || reads_addend ? packs : 0);
    plan->stage_packs = side->mask_start + (reads_mask ? packs / PACK_BYTES : 0);
}

/* Returns the bytes of a stage and the result. */
uint32_t lay_out(const Task &task, uint32_t tile_rows, ThinPlan *plan) {
    plan->tile_rows = tile_rows;
    plan->tiles = divide_up(plan->rows, tile_rows);
    plan->stage_packs = tile_rows * plan->source.pitch;
    place_side(task.prologue, &plan->source, plan);
    place_side(task.epilogue, &plan->result, plan);
    uint32_t result_packs = tile_rows * plan->result.pitch;
    plan->input_start = plan->stage_packs;
    plan->stage_packs += plan->parts > 0 ? result_packs : 0;
    plan->result_start = THIN_STAGES * plan->stage_packs;
    plan->filter_start = plan->result_start + result_packs;
    /* At the end, each thread's sums pass through the same memory. */
    uint32_t end = plan->filter_start + plan->filter_rows * plan->filter_pitch.value;
    plan->shared_bytes = std::max(end, THIN_THREADS * WIDE) * PACK_BYTES;
    return (plan->stage_packs + result_packs) * PACK_BYTES;
}

bool make_plan(const LaunchContext *context, const Task *task, int index, FamilyPlan *family_plan) {
    const Operation *operation = task->operation;
    if (!suits(context, operation)) {
        return false;
    }
    KernelInfo *info = &family_plan->info;
    info->tensor_cores = true;
    info->took_prologue =
        VARIANTS[index].prologue && offers_norm_prologue(task, true) && can_fuse(task->prologue);
    info->took_epilogue = offers_norm_epilogue(context, task, true) && can_fuse(task->epilogue);
    Task taken = {info->took_prologue ? task->prologue : nullptr, operation,
                  info->took_epilogue ? task->epilogue : nullptr, task->stream, nullptr};

    ThinPlan *plan = family_tiling<ThinPlan>(family_plan);
    const Tensor &source = operation->operands[OPERAND_INPUT];
    plan->source = describe_side(source);
    plan->result = describe_side(operation->operands[OPERAND_OUTPUT]);
    plan->rows = (uint32_t)(source.shape.batch * shape_positions(&source.shape));
    plan->steps = divide_up(plan->source.packs.value, 2);
    plan->columns = divisor_make(divide_up(plan->result.packs.value, THIN_WARP_PACKS));
    uint32_t source_packs = 2 * plan->steps;
    uint32_t result_packs = THIN_WARP_PACKS * plan->columns.value;
    bool forward = operation->kind == OPERATION_CONVOLUTION_FORWARD;
    plan->result.pitch = result_packs + 1;
    plan->filter_rows = (forward ? result_packs : source_packs) * WIDE;
    plan->filter_pitch = divisor_make((forward ? source_packs : result_packs) + 1);
    /* One that narrows starts at the end, which the cache still holds of the layer before. */
    plan->descends = plan->source.packs.value > plan->result.packs.value;

    if (VARIANTS[index].weight_gradient) {
        plan->parts = plan->steps * plan->result.packs.value;
        info->took_weight_gradient = true;
        if (!info->took_prologue || !offers_weight_gradient(task) ||
            plan->parts > THIN_WARP_PARTS * THIN_THREADS / WARP_THREADS) {
            return false;
        }
    }

    /* A small tensor still gives each block a ring's worth of tiles. */
    uint32_t share = divide_up(plan->rows, THIN_WARP_ROWS * THIN_STAGES * context->multiprocessors);
    for (uint32_t rows = std::min(share * THIN_WARP_ROWS, MAX_TILE_ROWS); rows > 0;
         rows -= THIN_WARP_ROWS) {
        bool is_small = lay_out(taken, rows, plan) <= VARIANTS[index].tile_bytes;
        if ((is_small || rows == THIN_WARP_ROWS) &&
            plan->shared_bytes <= (uint32_t)context->shared_limit_bytes) {
            plan->blocks = std::min(plan->tiles, (uint32_t)context->multiprocessors);
            family_plan->workspace_bytes =
                plan->parts > 0 ? filter_sums_workspace_bytes(task->weight_gradient, plan->blocks)
                                : 0;
            TEXT_SET(info->engine, "%u rows%s", rows, plan->parts > 0 ? ", both gradients" : "");
            return true;
        }
    }
    return false;
}

cudaError_t launch(const LaunchContext *context, const Task *task, const FamilyPlan *plan) {
    return thin1x1_launch(context, task, family_tiling<ThinPlan>(plan));
}

} // namespace

const KernelFamily FAMILY_THIN1X1 = {std::size(VARIANTS), make_plan, launch};
