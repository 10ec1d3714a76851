/* Decides which tasks the depthwise kernels take, and how to divide them. A multiprocessor holds
 * one block, so slices and bands are chosen to give all teams nearly the same number of turns. */
#include <algorithm>

#include "device/cuda/depthwise/depthwise.cuh"
#include "device/cuda/tuning/family.h"

namespace {

constexpr int STRIP_START_TURNS = 1; /* the wait for a strip's first row */

struct Variant {
    uint32_t least_lanes; /* fewer give shorter runs of memory, and more teams to add up */
    uint32_t most_lanes;
    int most_band_rows; /* short bands have more halo, but keep the grid's reads together */
    bool prologue;
};

constexpr Variant VARIANTS[] = {{16, 32, INT32_MAX, true},
                                {32, DEPTHWISE_MAX_LANES, INT32_MAX, true},
                                {16, DEPTHWISE_MAX_LANES, 14, true},
                                {16, DEPTHWISE_MAX_LANES, INT32_MAX, false}};

/* -1 if there is none. */
int find_form(const Operation *operation) {
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Window &window = operation->convolution.window;
    const Shape &input = operands.input->shape;
    if (!is_channels_last(operation) || operands.input->type == NUMBER_FP32 ||
        input.channels % WIDE != 0 || input.channels != operation->convolution.groups ||
        input.channels != operands.output->shape.channels || window.kernel[AXIS_DEPTH] != 1 ||
        window.stride[AXIS_DEPTH] != 1 || window.padding[AXIS_DEPTH] != 0 ||
        (operation->accumulate && operation->kind != OPERATION_CONVOLUTION_INPUT_GRADIENT)) {
        return -1;
    }
    for (int form = 0; form < DEPTHWISE_FORM_COUNT; form++) {
        auto suits = [&](int axis) {
            const DepthwiseForm &own = DEPTHWISE_FORMS[form];
            return window.kernel[axis] == own.kernel && window.stride[axis] == own.stride &&
                   window.padding[axis] == own.kernel / 2 && window.dilation[axis] == 1;
        };
        if (suits(AXIS_HEIGHT) && suits(AXIS_WIDTH)) {
            return form;
        }
    }
    return -1;
}

bool can_fuse(const Operation *end) {
    return (DEPTHWISE_ACTIVATIONS >> end->activation.kind & 1) != 0 &&
           !operation_has(end, OPERAND_SECOND_INPUT) && !operation_has(end, OPERAND_SECOND_OUTPUT);
}

void choose_ends(const LaunchContext *context, const Task *task, bool takes_norms, bool prologue,
                 KernelInfo *info) {
    bool ends_in_pointwise = task->epilogue != nullptr &&
                             task->epilogue->kind == OPERATION_POINTWISE &&
                             task->operation->kind == OPERATION_CONVOLUTION_FORWARD;
    bool ends_in_norm = takes_norms && offers_norm_epilogue(context, task, true);
    info->took_prologue =
        takes_norms && prologue && offers_norm_prologue(task, true) && can_fuse(task->prologue);
    info->took_epilogue = (ends_in_pointwise || ends_in_norm) && can_fuse(task->epilogue) &&
                          !task->operation->accumulate;
}

DepthwiseSide describe_side(const Tensor *tensor) {
    return {(int)tensor->shape.size[AXIS_HEIGHT], (int)tensor->shape.size[AXIS_WIDTH]};
}

/* Sets the slices and the bands. Planes of a volume count as samples. */
void divide(const Variant &variant, const Shape &output, int threads, int multiprocessors,
            DepthwisePlan *plan) {
    const DepthwiseForm &form = DEPTHWISE_FORMS[plan->form];
    int rows = (int)output.size[AXIS_HEIGHT];
    int64_t band_strips = output.batch * output.size[AXIS_DEPTH] * plan->across.value;
    double least_cost = INFINITY;
    for (uint32_t lanes = variant.most_lanes; lanes > 0; lanes -= WIDE / PAIR) {
        if (plan->pairs % lanes != 0 || (lanes < variant.least_lanes && plan->strips > 0)) {
            continue;
        }
        uint32_t teams = threads / lanes;
        uint32_t slices = plan->pairs / lanes;
        uint32_t blocks = std::max(multiprocessors / slices, 1U);
        for (int band = std::min(rows, variant.most_band_rows); band > 0; band--) {
            int64_t strips = band_strips * divide_up(rows, band);
            uint32_t rounds = divide_up(strips, blocks * teams);
            double cost = (double)divide_up(slices, multiprocessors) * rounds *
                          (band + (form.kernel - 1) / form.stride + STRIP_START_TURNS);
            if (cost < least_cost) {
                least_cost = cost;
                plan->lanes = divisor_make(lanes);
                plan->teams = teams;
                plan->slice_blocks = divide_up(strips, (int64_t)rounds * teams);
                plan->band_rows = band;
                plan->bands = divisor_make(divide_up(rows, band));
                plan->strips = (uint32_t)strips;
            }
        }
    }
}

bool make_plan(const LaunchContext *context, const Task *task, int index, FamilyPlan *family_plan) {
    const Operation *operation = task->operation;
    DepthwisePlan *plan = family_tiling<DepthwisePlan>(family_plan);
    plan->form = find_form(operation);
    if (plan->form < 0) {
        return false;
    }
    const DepthwiseForm &form = DEPTHWISE_FORMS[plan->form];
    ConvolutionOperands operands = operation_convolution_operands(operation);
    const Shape &output = operands.output->shape;
    bool backward = operation->kind == OPERATION_CONVOLUTION_INPUT_GRADIENT;
    choose_ends(context, task, form.takes_norms, VARIANTS[index].prologue, &family_plan->info);
    plan->source = describe_side(backward ? operands.output : operands.input);
    plan->result = describe_side(backward ? operands.input : operands.output);
    plan->pairs = (uint32_t)output.channels / PAIR;
    plan->across = divisor_make(divide_up(output.size[AXIS_WIDTH], form.columns));
    divide(VARIANTS[index], output, backward ? form.backward_threads : form.forward_threads,
           context->multiprocessors, plan);
    if (operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT) {
        family_plan->workspace_bytes = depthwise_weight_gradient_workspace_bytes(*plan);
    }
    TEXT_SET(family_plan->info.engine, "%dx%d, %u channels, %u blocks", plan->band_rows,
             form.columns, plan->lanes.value * PAIR, plan->grid().x * plan->grid().y);
    return true;
}

cudaError_t launch(const LaunchContext *context, const Task *task, const FamilyPlan *plan) {
    auto direction = task->operation->kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT
                         ? depthwise_weight_gradient_launch
                         : depthwise_fused_launch;
    return direction(context, task, family_tiling<DepthwisePlan>(plan));
}

} // namespace

const KernelFamily FAMILY_DEPTHWISE = {std::size(VARIANTS), make_plan, launch};
