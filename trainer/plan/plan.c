/* The order of the passes. Gradient accumulation is unrolled, so a step is always one flat list. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

Status plan_check_sizes(const LayerGraph *graph, int batch) {
    const Layer *largest = graph->layers;
    for (const Layer *layer = largest; layer < graph->layers + graph->layer_count; layer++) {
        largest =
            shape_elements(&layer->output) > shape_elements(&largest->output) ? layer : largest;
    }
    int64_t most = TENSOR_MAX_ELEMENTS / shape_elements(&largest->output);
    if (batch > most) {
        return BAD_INPUT("layer %s: a batch of %d x %s has 2^31 elements or more; the largest "
                         "batch per rank below that is %d",
                         largest->name, batch,
                         shape_describe(&largest->output, largest->spatial_axes).characters,
                         (int)most);
    }
    return STATUS_OK;
}

static Status check_batch_norms(const LayerGraph *graph, const PlanSettings *settings) {
    for (int index = 0; index < graph->layer_count; index++) {
        const Layer *layer = &graph->layers[index];
        bool has_one_value = settings->batch == 1 && settings->sync_bn_ranks == 1 &&
                             shape_positions(&layer->output) == 1;
        if (layer_has_running(layer->type) && settings->training && has_one_value) {
            return BAD_INPUT("layer %s: batch norm needs more than one value per channel; use a "
                             "larger batch or a larger input",
                             layer->name);
        }
    }
    return STATUS_OK;
}

static void choose_types(Planner *planner) {
    const PlanSettings *settings = planner->settings;
    NumberType storage = precision_storage(settings->precision);
    planner->program->master_type =
        settings->weight_storage == WEIGHTS_16_BIT ? storage : NUMBER_FP32;
    planner->gradient_type = settings->weight_storage == WEIGHTS_FP32 ? NUMBER_FP32 : storage;
    /* Dividing by the rank count in the loss saves a copy. */
    NumberType local_type = settings->accumulate > 1 ? NUMBER_FP32 : planner->gradient_type;
    bool can_fold = local_type == settings->wire_type && !settings->shares_may_underflow;
    planner->packs = settings->reduce_gradients && !can_fold;
}

static void prepare_layers(Planner *planner) {
    for (int index = 0; index < planner->graph->layer_count; index++) {
        const Layer *layer = &planner->graph->layers[index];
        LayerState *state = &planner->layers[index];
        *state = (LayerState){.last = index,
                              .addend = -1,
                              .pool = -1,
                              .centred_by = -1,
                              .activation = layer->activation,
                              .needs_gradient = index > 0 && layer->weight >= 0};
        for (int input = 0; input < layer->input_count; input++) {
            state->needs_gradient |= planner->layers[layer->inputs[input]].needs_gradient;
        }
        planner->program->fused_into[index] = index;
    }
    if (planner->settings->fuse) {
        fusion_group_layers(planner);
    }
}

static View view_data(Planner *planner, FixedBuffer buffer, const Tensor *tensor) {
    planner->program->buffers[buffer].bytes = tensor_bytes(tensor);
    return (View){*tensor, {(int)buffer, 0}};
}

static int64_t find_batch_offset(const PlanSettings *settings, int microbatch) {
    return ((int64_t)microbatch * settings->ranks + settings->rank) * settings->batch;
}

/* `images` and `labelled` may be absent. */
static void emit_batch(Planner *planner, int microbatch, View images, View labelled) {
    const PlanSettings *settings = planner->settings;
    int64_t channels = settings->samples.shape.channels;
    Shape label_shape = settings->labels.shape;
    label_shape.batch = settings->batch;
    View labels = view_create(planner, label_shape, NUMBER_INT32);
    Operation input = {.kind = OPERATION_INPUT, .input = settings->input};
    input.input.batch_offset = find_batch_offset(settings, microbatch);
    input.input.ring_offset = (int64_t)microbatch * settings->batch;
    emit_operation(
        planner, input,
        (Operands){{[OPERAND_INPUT] = view_data(planner, BUFFER_SAMPLES, &settings->samples),
                    [OPERAND_SECOND_INPUT] = view_data(planner, BUFFER_LABELS, &settings->labels),
                    [OPERAND_WEIGHT] = view_fixed(planner, BUFFER_SCALE, NUMBER_FP32, 0, channels),
                    [OPERAND_BIAS] = view_fixed(planner, BUFFER_SHIFT, NUMBER_FP32, 0, channels),
                    [OPERAND_STATE] = view_state(planner),
                    [OPERAND_SUMS] = labelled,
                    [OPERAND_OUTPUT] = images,
                    [OPERAND_SECOND_OUTPUT] = labels}});
    loss_resize_labels(planner, labels, labelled);
}

/* The first microbatch, with a count of the labels in the whole global batch: the first gradient
 * is already divided by it. */
static void emit_counted_batch(Planner *planner, View images) {
    const PlanSettings *settings = planner->settings;
    planner->labelled =
        view_create(planner, shape_vector(planner->graph->output_count), NUMBER_FP64);
    emit_operation(planner, (Operation){.kind = OPERATION_ZERO},
                   (Operands){{[OPERAND_OUTPUT] = planner->labelled}});
    for (int microbatch = 1; microbatch < settings->accumulate; microbatch++) {
        emit_batch(planner, microbatch, (View){0}, planner->labelled);
    }
    emit_batch(planner, 0, images, planner->labelled);
}

static void emit_input(Planner *planner, int microbatch) {
    const PlanSettings *settings = planner->settings;
    View images =
        view_create(planner, planner_layer_shape(planner, 0), planner_layer_type(planner, 1));
    planner_label(planner, PHASE_DATA, -1, DIRECTION_FORWARD);
    bool counts = microbatch == 0 && settings->training && settings->labels_may_be_missing;
    if (counts) {
        emit_counted_batch(planner, images);
    } else {
        emit_batch(planner, microbatch, images, (View){0});
    }
    if (settings->poison_step > 0) {
        emit_operation(
            planner, (Operation){.kind = OPERATION_POISON, .poison_step = settings->poison_step},
            (Operands){{[OPERAND_OUTPUT] = images, [OPERAND_STATE] = view_state(planner)}});
    }
    if (counts && settings->reduce_gradients) {
        planner->phase = PHASE_ALLREDUCE;
        emit_instruction(planner, (Instruction){.kind = INSTRUCTION_REDUCE_COUNT},
                         &(Operands){{[OPERAND_OUTPUT] = planner->labelled}});
    }
    planner->layers[0].output = images;
}

static void emit_microbatch(Planner *planner, int microbatch) {
    const LayerGraph *graph = planner->graph;
    const PlanSettings *settings = planner->settings;
    const int *fused_into = planner->program->fused_into;
    planner->batch_offset = find_batch_offset(settings, microbatch);
    prepare_layers(planner);
    emit_input(planner, microbatch);
    planner_label(planner, PHASE_FORWARD, -1, DIRECTION_FORWARD);
    if (settings->training && graph->running_count > 0) {
        View sums = view_fixed(planner, BUFFER_SUMS, NUMBER_FP64, 0, 2 * graph->running_count);
        emit_operation(planner, (Operation){.kind = OPERATION_ZERO},
                       (Operands){{[OPERAND_OUTPUT] = sums}});
    }
    groupnorm_clear_sums(planner);
    if (microbatch == 0) {
        emit_delay(planner, PHASE_FORWARD);
    }
    for (int index = 1; index < graph->layer_count; index++) {
        if (fused_into[index] == index) {
            layer_forward(planner, index);
        }
    }
    loss_emit(planner);
    if (microbatch == 0) {
        emit_delay(planner, PHASE_BACKWARD);
    }
    for (int index = graph->layer_count - 1; settings->training && index > 0; index--) {
        if (fused_into[index] == index && planner->layers[index].needs_gradient) {
            layer_backward(planner, index);
        }
    }
}

static void emit_step(Planner *planner) {
    const PlanSettings *settings = planner->settings;
    InstructionList list = {0};
    for (int index = 0; index < settings->accumulate && planner->status == STATUS_OK; index++) {
        list.count = 0;
        planner->target = &list;
        emit_microbatch(planner, index);
        if (settings->fuse) {
            fusion_chain_operations(&list);
            concat_merge_with_norms(&list);
        }
        recompute_cheap_outputs(planner, &list);
        planner->target = &planner->program->instructions;
        schedule_microbatch(planner, &list, index);
    }
    free(list.items);
    planner->target = &planner->program->instructions;
    if (settings->training) {
        emit_optimizer(planner);
    }
    emit_finish(planner);
}

Status plan_build(const LayerGraph *graph, const PlanSettings *settings, Program *program) {
    *program = (Program){.buffer_count = BUFFER_FIXED_COUNT};
    TRY(plan_check_sizes(graph, settings->batch));
    TRY(check_batch_norms(graph, settings));
    TRY(RESERVE(program->buffers, program->buffer_capacity, BUFFER_FIXED_COUNT));
    TRY(ALLOCATE(program->parameter_offsets, graph->parameter_count));
    TRY(ALLOCATE(program->buckets, graph->parameter_count));
    TRY(ALLOCATE(program->fused_into, graph->layer_count));
    Planner planner = {.graph = graph, .settings = settings, .program = program};
    TRY(ALLOCATE(planner.layers, graph->layer_count));
    choose_types(&planner);
    buckets_assign(&planner);
    emit_step(&planner);
    free(planner.layers);
    TRY(planner.status);
    if (program->flat_elements > TENSOR_MAX_ELEMENTS) {
        return BAD_INPUT("the model's parameters, with their alignment, reach 2^31 elements");
    }
    Ordering *orderings = NULL;
    TRY(program_find_orderings(program, &orderings));
    Status placed = arena_place(program, orderings, settings->separate_memory);
    free(orderings);
    return placed == STATUS_OK ? plan_verify(program) : placed;
}
