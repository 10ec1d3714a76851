/* Decides which tasks the 1x1 convolutions take, and lays out a block's shared memory. */
#include "device/cuda/conv1x1/forms.cuh"

#include <algorithm>
#include <utility>

#include "device/cuda/kernels/sums.cuh"
#include "device/cuda/tuning/family.h"

namespace {

constexpr int MAX_SLICES = 4; /* each slice repeats the prologue */
constexpr int MAX_STREAMED_SLICES = 2;
constexpr int MIN_STREAMED_CHANNELS = 512;
constexpr int MAX_STREAMED_CHANNELS = 2048;
constexpr int MAX_HOPPER_SLICES = 16;
constexpr int MAX_HOPPER_CHANNELS = 4096;
constexpr uint32_t MIN_STAGES = 2;
constexpr uint32_t PACK_BYTES = sizeof(uint4);

struct Variant {
    bool prologue;
    bool epilogue;
    uint32_t stages; /* or as many as fit */
    Conv1x1Mainloop mainloop;
    int slice_channels = STREAMED_SLICE_CHANNELS; /* at most */
    uint32_t stages_to_keep = 0; /* it keeps the filter if these still fit beside it; 0: never */
    bool fetches_early = false;
    bool weight_gradient = false;
};

constexpr Variant VARIANTS[] = {
    {true, true, 4, MAINLOOP_RESIDENT},
    {true, true, 3, MAINLOOP_RESIDENT},
    {true, true, CONV1X1_MAX_STAGES, MAINLOOP_RESIDENT},
    {false, true, CONV1X1_MAX_STAGES, MAINLOOP_RESIDENT},
    {true, false, 4, MAINLOOP_RESIDENT},
    {true, true, 4, MAINLOOP_STREAMED},
    {true, true, CONV1X1_MAX_STAGES, MAINLOOP_HOPPER, 256, 0, true},
    {true, true, CONV1X1_MAX_STAGES, MAINLOOP_HOPPER, 256, 0},
    {true, true, CONV1X1_MAX_STAGES, MAINLOOP_HOPPER, 256, 2},
    {false, true, CONV1X1_MAX_STAGES, MAINLOOP_HOPPER, 256, 3},
    {true, true, CONV1X1_MAX_STAGES, MAINLOOP_HOPPER, 128, 3},
    {false, true, CONV1X1_MAX_STAGES, MAINLOOP_HOPPER, 128, 3},
    {true, true, 3, MAINLOOP_RESIDENT, 0, 0, false, /* weight_gradient */ true}};

bool is_forward(const Operation *operation) {
    return operation->kind == OPERATION_CONVOLUTION_FORWARD;
}

bool operation_suits(const LaunchContext *context, const Operation *operation) {
    bool suits = operation->kind != OPERATION_CONVOLUTION_WEIGHT_GRADIENT &&
                 suits_tensor_cores(context, operation) && operation->convolution.groups == 1;
    const Window *window = &operation->convolution.window;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        suits = suits && window->kernel[axis] == 1 && window->stride[axis] == 1 &&
                window->padding[axis] == 0;
    }
    return suits;
}

bool choose_slices(const Operation *operation, const Variant &variant, Conv1x1Plan *plan) {
    int64_t source_channels = operation->operands[OPERAND_INPUT].shape.channels;
    int64_t result_channels = operation->operands[OPERAND_OUTPUT].shape.channels;
    bool is_whole = result_channels % variant.slice_channels == 0;
    plan->slice_channels = is_whole ? variant.slice_channels : STREAMED_SLICE_CHANNELS / 2;
    plan->slices = (int)(result_channels / plan->slice_channels);
    if (source_channels % STREAMED_CHUNK_CHANNELS != 0 ||
        result_channels % plan->slice_channels != 0) {
        return false;
    }
    if (plan->mainloop == MAINLOOP_HOPPER) {
        return plan->slices <= MAX_HOPPER_SLICES && source_channels <= MAX_HOPPER_CHANNELS;
    }
    return is_whole && source_channels >= MIN_STREAMED_CHANNELS &&
           source_channels <= MAX_STREAMED_CHANNELS && plan->slices <= MAX_STREAMED_SLICES;
}

bool choose_form(const Operation *operation, Conv1x1Plan *plan) {
    int64_t source_channels = operation->operands[OPERAND_INPUT].shape.channels;
    int64_t result_channels = operation->operands[OPERAND_OUTPUT].shape.channels;
    for (plan->form = 0; plan->form < CONV1X1_FORM_COUNT; plan->form++) {
        const Conv1x1Form &form = CONV1X1_FORMS[plan->form];
        for (plan->slices = 1; plan->slices <= MAX_SLICES; plan->slices *= 2) {
            if (form.source_channels == source_channels &&
                form.slice_channels * plan->slices == result_channels &&
                (!plan->sums_weights || form.can_sum_weights())) {
                return true;
            }
        }
    }
    return false;
}

/* Appends one side's tiles to the stage. */
Conv1x1Places place_side(const Operation *slot, bool reads_values, uint32_t tile_packs,
                         Conv1x1Ring *ring) {
    bool reads_saved = slot != nullptr && operation_has(slot, OPERAND_SAVED);
    bool reads_addend = slot != nullptr && operation_has(slot, OPERAND_SECOND_INPUT);
    bool reads_mask = reads_saved && operation_has(slot, OPERAND_MASK);
    Conv1x1Places places;
    places.values = ring->stage_packs;
    places.companion = places.values + (reads_values ? tile_packs : 0);
    places.mask = places.companion + (reads_saved || reads_addend ? tile_packs : 0);
    ring->stage_packs = places.mask + (reads_mask ? tile_packs / PACK_BYTES : 0);
    return places;
}

/* Takes as many of the wanted stages as fit. At the end the same memory holds each thread's sums.
 */
bool fit_ring(const LaunchContext *context, uint32_t wanted_stages, uint32_t packs_after,
              uint32_t opening_packs, Conv1x1Plan *plan) {
    Conv1x1Ring *ring = &plan->ring;
    for (ring->stages = wanted_stages; ring->stages >= MIN_STAGES; ring->stages--) {
        uint32_t packs = std::max(
            {ring->stages * ring->stage_packs + packs_after, opening_packs, BLOCK_THREADS * WIDE});
        plan->shared_bytes = (int)(packs * PACK_BYTES);
        if (plan->shared_bytes <= context->shared_limit_bytes) {
            return true;
        }
    }
    return false;
}

bool lay_out_resident(const LaunchContext *context, const Task &task, uint32_t wanted_stages,
                      Conv1x1Plan *plan) {
    const Conv1x1Form &form = CONV1X1_FORMS[plan->form];
    bool accumulate = task.operation->accumulate;
    plan->tile_rows = is_forward(task.operation) ? form.forward_rows : form.backward_rows;
    uint32_t source_packs = plan->tile_rows * form.source_channels / WIDE;
    uint32_t result_packs = plan->tile_rows * form.slice_channels / WIDE;
    Conv1x1Ring *ring = &plan->ring;
    ring->source = place_side(task.prologue, true, source_packs, ring);
    ring->result = place_side(task.epilogue, accumulate, result_packs, ring);
    ring->input = ring->stage_packs;
    ring->stage_packs += plan->sums_weights ? result_packs : 0;

    /* The filter and the coefficients pass through on their way to the registers. */
    uint32_t opening_packs = form.source_channels * (form.slice_channels / WIDE + 1);
    bool fits =
        fit_ring(context, wanted_stages, accumulate ? 0 : result_packs, opening_packs, plan);
    if (!accumulate) { /* nothing is fetched into the result, so one after the ring will do */
        ring->result.values = ring->stages * ring->stage_packs;
    }
    return fits;
}

/* A stage holds either a chunk with its filter or a subtile, which has as many packs. Everything
 * but the coefficients starts on a multiple of 1 KiB. */
bool lay_out_chunks(const LaunchContext *context, const Task &task, uint32_t wanted_stages,
                    bool keeps_filter, Conv1x1Plan *plan) {
    constexpr uint32_t TILE_PACKS = STREAMED_ROWS * STREAMED_CHUNK_CHANNELS / WIDE;
    uint32_t channels = (uint32_t)task.operation->operands[OPERAND_INPUT].shape.channels;
    uint32_t column_packs = plan->slice_channels / WIDE;
    Conv1x1Ring *ring = &plan->ring;
    plan->tile_rows = STREAMED_ROWS;
    ring->keeps_filter = keeps_filter;
    ring->stage_packs = 0;
    ring->result = place_side(task.epilogue, true, TILE_PACKS, ring);
    uint32_t subtile_packs = std::exchange(ring->stage_packs, 0);
    ring->source = place_side(task.prologue, true, TILE_PACKS, ring);
    ring->filter = ring->stage_packs;
    uint32_t streamed_packs = keeps_filter ? 0 : STREAMED_CHUNK_CHANNELS * column_packs;
    uint32_t kept_packs = keeps_filter ? channels * column_packs : 0;
    ring->stage_packs = std::max(subtile_packs, ring->filter + streamed_packs);
    uint32_t coefficient_packs = task.prologue != nullptr ? channels : 0;
    bool fits = fit_ring(context, wanted_stages, kept_packs + coefficient_packs, 0, plan);
    ring->filter = keeps_filter ? ring->stages * ring->stage_packs : ring->filter;
    ring->coefficients = ring->stages * ring->stage_packs + kept_packs;
    return fits;
}

bool lay_out(const LaunchContext *context, const Task &task, const Variant &variant,
             Conv1x1Plan *plan) {
    if (plan->mainloop == MAINLOOP_RESIDENT) {
        return choose_form(task.operation, plan) &&
               lay_out_resident(context, task, variant.stages, plan);
    }
    if (!choose_slices(task.operation, variant, plan)) {
        return false;
    }
    plan->ring.fetches_early = variant.fetches_early && task.prologue != nullptr;
    bool keeps = variant.stages_to_keep > 0 &&
                 lay_out_chunks(context, task, variant.stages, true, plan) &&
                 plan->ring.stages >= variant.stages_to_keep;
    return keeps || lay_out_chunks(context, task, variant.stages, false, plan);
}

bool make_plan(const LaunchContext *context, const Task *task, int index, FamilyPlan *family_plan) {
    static const char *const names[] = {"resident", "streamed", "hopper"};
    /* On other cards Hopper's variants repeat the first, so that each can still be forced. */
    bool is_foreign =
        VARIANTS[index].mainloop == MAINLOOP_HOPPER && context->compute_capability != 90;
    const Variant &variant = VARIANTS[is_foreign ? 0 : index];
    Conv1x1Plan *plan = family_tiling<Conv1x1Plan>(family_plan);
    plan->mainloop = variant.mainloop;
    KernelInfo *info = &family_plan->info;
    info->tensor_cores = true;
    info->took_prologue = variant.prologue && offers_norm_prologue(task, false, true);
    info->took_epilogue = variant.epilogue && offers_norm_epilogue(context, task);
    info->took_weight_gradient = plan->sums_weights = variant.weight_gradient;
    if (plan->sums_weights && !(info->took_prologue && offers_weight_gradient(task))) {
        return false;
    }
    Task taken = {info->took_prologue ? task->prologue : nullptr, task->operation,
                  info->took_epilogue ? task->epilogue : nullptr, task->stream, nullptr};
    if (!operation_suits(context, task->operation) || !lay_out(context, taken, variant, plan)) {
        return false;
    }
    const Shape &source = task->operation->operands[OPERAND_INPUT].shape;
    int tiles = (int)divide_up(source.batch * shape_positions(&source), plan->tile_rows);
    plan->teams = std::clamp(context->multiprocessors / plan->slices, 1, tiles);
    if (plan->sums_weights) {
        family_plan->workspace_bytes =
            filter_sums_workspace_bytes(task->weight_gradient, plan->teams);
    }
    TEXT_SET(info->engine, "%s, %d slices, %u stages%s", names[plan->mainloop], plan->slices,
             plan->ring.stages,
             plan->sums_weights        ? ", both"
             : plan->ring.keeps_filter ? ", kept"
                                       : "");
    return true;
}

cudaError_t launch(const LaunchContext *context, const Task *task, const FamilyPlan *plan) {
    auto direction =
        is_forward(task->operation) ? conv1x1_forward_launch : conv1x1_input_gradient_launch;
    return direction(context, *task, family_tiling<Conv1x1Plan>(plan));
}

} // namespace

const KernelFamily FAMILY_CONV1X1 = {std::size(VARIANTS), make_plan, launch};
