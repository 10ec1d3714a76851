/* Decides which tasks the 1x1 convolutions take, and lays out a block's shared memory. */
#include "device/cuda/conv1x1/forms.cuh"

#include <algorithm>
#include <utility>

#include "device/cuda/tuning/family.h"

namespace {

constexpr int MAX_SLICES = 4; /* each slice repeats the prologue */
constexpr int MAX_STREAMED_SLICES = 2;
constexpr int MIN_STREAMED_CHANNELS = 512;
constexpr int MAX_STREAMED_CHANNELS = 2048;
constexpr uint32_t MIN_STAGES = 2;
constexpr uint32_t PACK_BYTES = sizeof(uint4);

struct Variant {
    bool prologue;
    bool epilogue;
    uint32_t stages; /* or as many as fit */
    bool streams_filter;
};

constexpr Variant VARIANTS[] = {{true, true, 4, false},
                                {true, true, 3, false},
                                {true, true, CONV1X1_MAX_STAGES, false},
                                {false, true, CONV1X1_MAX_STAGES, false},
                                {true, false, 4, false},
                                {true, true, 4, true}};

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

bool choose_form(const Operation *operation, Conv1x1Plan *plan) {
    int64_t source_channels = operation->operands[OPERAND_INPUT].shape.channels;
    int64_t result_channels = operation->operands[OPERAND_OUTPUT].shape.channels;
    if (plan->streams_filter) {
        plan->slices = (int)(result_channels / STREAMED_SLICE_CHANNELS);
        return source_channels >= MIN_STREAMED_CHANNELS &&
               source_channels <= MAX_STREAMED_CHANNELS &&
               source_channels % STREAMED_CHUNK_CHANNELS == 0 &&
               result_channels % STREAMED_SLICE_CHANNELS == 0 &&
               plan->slices <= MAX_STREAMED_SLICES;
    }
    for (plan->form = 0; plan->form < CONV1X1_FORM_COUNT; plan->form++) {
        const Conv1x1Form &form = CONV1X1_FORMS[plan->form];
        for (plan->slices = 1; plan->slices <= MAX_SLICES; plan->slices *= 2) {
            if (form.source_channels == source_channels &&
                form.slice_channels * plan->slices == result_channels) {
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

    /* The filter and the coefficients direction through on their way to the registers. */
    uint32_t opening_packs = form.source_channels * (form.slice_channels / WIDE + 1);
    bool fits =
        fit_ring(context, wanted_stages, accumulate ? 0 : result_packs, opening_packs, plan);
    if (!accumulate) { /* nothing is fetched into the result, so one after the ring will do */
        ring->result.values = ring->stages * ring->stage_packs;
    }
    return fits;
}

/* A stage holds either a chunk with its filter or a subtile, which has as many packs. */
bool lay_out_streamed(const LaunchContext *context, const Task &task, uint32_t wanted_stages,
                      Conv1x1Plan *plan) {
    constexpr uint32_t TILE_PACKS = STREAMED_ROWS * STREAMED_CHUNK_CHANNELS / WIDE;
    constexpr uint32_t FILTER_PACKS = STREAMED_SLICE_CHANNELS * STREAMED_CHUNK_CHANNELS / WIDE;
    Conv1x1Ring *ring = &plan->ring;
    plan->tile_rows = STREAMED_ROWS;
    ring->result = place_side(task.epilogue, true, TILE_PACKS, ring);
    uint32_t subtile_packs = std::exchange(ring->stage_packs, 0);
    ring->source = place_side(task.prologue, true, TILE_PACKS, ring);
    ring->filter = ring->stage_packs;
    ring->stage_packs = std::max(subtile_packs, ring->filter + FILTER_PACKS);
    uint32_t coefficient_packs = (uint32_t)task.operation->operands[OPERAND_INPUT].shape.channels;
    return fit_ring(context, wanted_stages, coefficient_packs, 0, plan);
}

bool make_plan(const LaunchContext *context, const Task *task, int index, FamilyPlan *family_plan) {
    const Variant &variant = VARIANTS[index];
    Conv1x1Plan *plan = family_tiling<Conv1x1Plan>(family_plan);
    plan->streams_filter = variant.streams_filter;
    if (!operation_suits(context, task->operation) || !choose_form(task->operation, plan)) {
        return false;
    }
    KernelInfo *info = &family_plan->info;
    info->tensor_cores = true;
    info->took_prologue = variant.prologue && offers_norm_prologue(task, false, true);
    info->took_epilogue = variant.epilogue && offers_norm_epilogue(context, task);
    Task taken = {info->took_prologue ? task->prologue : nullptr, task->operation,
                  info->took_epilogue ? task->epilogue : nullptr, task->stream};
    auto lay_out = plan->streams_filter ? lay_out_streamed : lay_out_resident;
    bool fits = lay_out(context, taken, variant.stages, plan);
    TEXT_SET(info->engine, "%s, %u stages", plan->streams_filter ? "streamed" : "resident",
             plan->ring.stages);
    return fits;
}

cudaError_t launch(const LaunchContext *context, const Task *task, const FamilyPlan *plan) {
    auto direction =
        is_forward(task->operation) ? conv1x1_forward_launch : conv1x1_input_gradient_launch;
    return direction(context, *task, family_tiling<Conv1x1Plan>(plan));
}

} // namespace

const KernelFamily FAMILY_CONV1X1 = {std::size(VARIANTS), make_plan, launch};
