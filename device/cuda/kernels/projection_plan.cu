/* Decides which tasks the projections take, and lays out a block's shared memory. */
#include "device/cuda/kernels/projection_forms.cuh"

#include <algorithm>

namespace {

constexpr int MAX_SLICES = 4; /* each slice repeats the prologue */
constexpr uint32_t MIN_STAGES = 2;
constexpr uint32_t PACK_BYTES = sizeof(uint4);

struct Variant {
    bool prologue;
    bool epilogue;
    uint32_t stages; /* or as many as fit */
};

constexpr Variant VARIANTS[PROJECTION_VARIANT_COUNT] = {{true, true, 4},
                                                        {true, true, 3},
                                                        {true, true, PROJECTION_MAX_STAGES},
                                                        {false, true, PROJECTION_MAX_STAGES},
                                                        {true, false, 4}};

bool is_forward(const Operation *operation) {
    return operation->kind == OPERATION_CONVOLUTION_FORWARD;
}

bool operation_suits(const Operation *operation) {
    if (!is_forward(operation) && operation->kind != OPERATION_CONVOLUTION_INPUT_GRADIENT) {
        return false;
    }
    NumberType type = operation->operands[OPERAND_INPUT].type;
    bool suits = (type == NUMBER_FP16 || type == NUMBER_BF16) && operation->product.groups == 1;
    for (OperandRole role : {OPERAND_INPUT, OPERAND_WEIGHT, OPERAND_OUTPUT}) {
        const Tensor *tensor = &operation->operands[role];
        int64_t elements = shape_elements(&tensor->shape);
        suits = suits && tensor->type == type && tensor->layout == LAYOUT_CHANNELS_LAST &&
                elements > 0 && elements <= INT32_MAX;
    }
    const Window *window = &operation->product.window;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        suits = suits && window->kernel[axis] == 1 && window->stride[axis] == 1 &&
                window->padding[axis] == 0;
    }
    return suits;
}

bool choose_form(const Operation *operation, ProjectionPlan *plan) {
    int64_t source_channels = operation->operands[OPERAND_INPUT].shape.channels;
    int64_t result_channels = operation->operands[OPERAND_OUTPUT].shape.channels;
    for (plan->form = 0; plan->form < PROJECTION_FORM_COUNT; plan->form++) {
        const ProjectionForm &form = PROJECTION_FORMS[plan->form];
        for (plan->slices = 1; plan->slices <= MAX_SLICES; plan->slices *= 2) {
            if (form.source_channels == source_channels &&
                form.slice_channels * plan->slices == result_channels) {
                return true;
            }
        }
    }
    return false;
}

void choose_slots(const LaunchContext *context, const Task *task, const Variant &variant,
                  ProjectionPlan *plan) {
    bool forward = is_forward(task->operation);
    OperationKind before = forward ? OPERATION_BATCHNORM_APPLY : OPERATION_BATCHNORM_BACKWARD;
    OperationKind after =
        forward ? OPERATION_BATCHNORM_STATISTICS : OPERATION_BATCHNORM_GRADIENT_SUMS;
    plan->takes_prologue =
        variant.prologue && task->prologue != nullptr && task->prologue->kind == before;
    /* Blocks add their sums in any order. */
    plan->takes_epilogue = variant.epilogue && task->epilogue != nullptr &&
                           task->epilogue->kind == after && !context->deterministic;
}

Task trim_task(const Task *task, const ProjectionPlan &plan) {
    return {plan.takes_prologue ? task->prologue : nullptr, task->operation,
            plan.takes_epilogue ? task->epilogue : nullptr, task->stream};
}

/* Appends one side's tiles to the stage. */
ProjectionPlaces place_side(const Operation *slot, bool reads_values, uint32_t tile_packs,
                            ProjectionRing *ring) {
    bool reads_saved = slot != nullptr && operation_has(slot, OPERAND_SAVED);
    bool reads_addend = slot != nullptr && operation_has(slot, OPERAND_SECOND_INPUT);
    bool reads_mask = reads_saved && operation_has(slot, OPERAND_MASK);
    ProjectionPlaces places;
    places.values = ring->stage_packs;
    places.companion = places.values + (reads_values ? tile_packs : 0);
    places.mask = places.companion + (reads_saved || reads_addend ? tile_packs : 0);
    ring->stage_packs = places.mask + (reads_mask ? tile_packs / PACK_BYTES : 0);
    return places;
}

bool lay_out(const Task &task, uint32_t wanted_stages, ProjectionPlan *plan) {
    const ProjectionForm &form = PROJECTION_FORMS[plan->form];
    bool accumulate = task.operation->accumulate;
    int rows = is_forward(task.operation) ? form.forward_rows : form.backward_rows;
    uint32_t source_packs = rows * form.source_channels / WIDE;
    uint32_t result_packs = rows * form.slice_channels / WIDE;
    uint32_t spare_packs = accumulate ? 0 : result_packs;
    ProjectionRing *ring = &plan->ring;
    ring->source = place_side(task.prologue, true, source_packs, ring);
    ring->result = place_side(task.epilogue, accumulate, result_packs, ring);

    /* The same memory first holds the filter and the coefficients, and last each thread's sums. */
    uint32_t opening_packs = form.source_channels * (form.slice_channels / WIDE + 1);
    uint32_t closing_packs = BLOCK_THREADS * WIDE;
    uint32_t packs = 0;
    for (ring->stages = wanted_stages; ring->stages >= MIN_STAGES; ring->stages--) {
        packs = std::max(
            {ring->stages * ring->stage_packs + spare_packs, opening_packs, closing_packs});
        if ((int)(packs * PACK_BYTES) <= plan->shared_limit_bytes) {
            break;
        }
    }
    if (!accumulate) {
        ring->result.values = ring->stages * ring->stage_packs;
    }
    plan->shared_bytes = (int)(packs * PACK_BYTES);
    return ring->stages >= MIN_STAGES;
}

} // namespace

bool projection_plan(const LaunchContext *context, const Task *task, int variant,
                     int shared_limit_bytes, ProjectionPlan *plan) {
    *plan = {};
    plan->shared_limit_bytes = shared_limit_bytes;
    if (variant < 0 || variant >= PROJECTION_VARIANT_COUNT || context->compute_capability < 80 ||
        !operation_suits(task->operation) || !choose_form(task->operation, plan)) {
        return false;
    }
    choose_slots(context, task, VARIANTS[variant], plan);
    bool offered = task->prologue != nullptr || task->epilogue != nullptr;
    return offered == (plan->takes_prologue || plan->takes_epilogue) &&
           lay_out(trim_task(task, *plan), VARIANTS[variant].stages, plan);
}

cudaError_t projection_launch(const LaunchContext *context, const Task *task,
                              const ProjectionPlan *plan) {
    Task taken = trim_task(task, *plan);
    return is_forward(task->operation) ? projection_forward_launch(context, taken, *plan)
                                       : projection_input_gradient_launch(context, taken, *plan);
}
