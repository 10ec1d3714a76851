#include "trainer/job/plan_facts.h"

#include <string.h>

#include "core/memory.h"

static void describe_shape(const LayerGraph *graph, const Layer *layer, LayerFacts *facts) {
    Label output = shape_describe(&layer->output, layer->spatial_axes);
    if (layer->input_count == 0) {
        TEXT_SET(facts->shape, "%s", output.characters);
        return;
    }
    const Layer *input = &graph->layers[layer->inputs[0]];
    Text text = {0};
    text_append(&text, "%s -> %s", shape_describe(&input->output, input->spatial_axes).characters,
                output.characters);
    if (layer_takes_key(layer->type, "kernel")) {
        for (int axis = AXIS_COUNT - layer->spatial_axes; axis < AXIS_COUNT; axis++) {
            text_append(&text, "%s%d", axis == AXIS_COUNT - layer->spatial_axes ? ", " : "x",
                        layer->window.kernel[axis]);
        }
    }
    if (layer->groups > 1) {
        text_append(&text, ", %d groups", layer->groups);
    }
    TEXT_SET(facts->shape, "%s", text_string(&text));
    text_free(&text);
}

static void describe_layer(const LayerGraph *graph, const PlanSettings *settings, int index,
                           LayerFacts *facts) {
    const Layer *layer = &graph->layers[index];
    TEXT_SET(facts->name, "%s", layer->name);
    TEXT_SET(facts->type, "%s", layer_type_name(layer->type));
    describe_shape(graph, layer, facts);
    facts->precision = plan_layer_precision(settings, layer);
    facts->is_conv_or_gemm = layer_has_filter(layer->type);
    if (facts->is_conv_or_gemm) {
        const Shape *input = &graph->layers[layer->inputs[0]].output;
        int groups = MAXIMUM(layer->groups, 1);
        facts->input_channels =
            (layer->spatial_axes == 0 ? shape_elements(input) : input->channels) / groups;
        facts->output_channels = layer->output.channels / groups;
    }
}

static void add_fused_name(PassFacts *pass, const char *name) {
    size_t length = strlen(pass->fused);
    char listed[sizeof pass->fused + 4];
    char sought[LAYER_NAME_SIZE + 4];
    TEXT_SET(listed, ", %s,", pass->fused);
    TEXT_SET(sought, ", %s,", name);
    if (strstr(listed, sought) == NULL) {
        text_format(pass->fused + length, sizeof pass->fused - length, "%s%s",
                    length > 0 ? ", " : "", name);
    }
}

/* Folded work counts where it runs: in its convolution's time. A stamp may stand between the two.
 */
static const Instruction *find_owner(const Instruction *instruction) {
    const Instruction *owner = instruction;
    bool seeks_own_layer = instruction->slot == SLOT_WEIGHT_GRADIENT;
    while (instruction->is_folded && (owner->is_folded || operation_flops(&owner->operation) == 0 ||
                                      (seeks_own_layer && owner->layer != instruction->layer))) {
        owner += instruction->slot == SLOT_PROLOGUE ? 1 : -1;
    }
    return owner;
}

static void name_fused_layers(const LayerGraph *graph, const Program *program,
                              const Instruction *instruction, int owner, PassFacts *pass) {
    bool only_measures = instruction_access(instruction, OPERAND_SUMS) == ACCESS_READ_WRITE;
    int layer = instruction->layer;
    do {
        if (layer != owner) {
            add_fused_name(pass, graph->layers[layer].name);
        }
        layer = graph->layers[layer].sole_reader;
    } while (!only_measures && layer > 0 && program->fused_into[layer] == instruction->layer);
}

static void add_instruction(const LayerGraph *graph, const Program *program,
                            const Instruction *instruction, LayerFacts *layers) {
    const Instruction *owner = find_owner(instruction);
    PassFacts *pass = &layers[owner->layer].passes[owner->direction];
    double flops = operation_flops(&instruction->operation);
    pass->flops += flops;
    pass->bytes += operation_bytes(&instruction->operation);
    if (instruction->is_folded) { /* the tensor between the two is not read back from memory */
        const Instruction *reader = instruction->slot == SLOT_PROLOGUE ? owner : instruction;
        pass->bytes -= (double)tensor_bytes(&reader->operation.operands[OPERAND_INPUT]);
        if (instruction->slot == SLOT_WEIGHT_GRADIENT) { /* nor is it stored */
            pass->bytes -= (double)tensor_bytes(&reader->operation.operands[OPERAND_INPUT]);
        } else if (instruction->slot == SLOT_EPILOGUE &&
                   operation_has(&instruction->operation, OPERAND_OUTPUT)) {
            /* Its write takes the place of the convolution's. */
            pass->bytes -= (double)tensor_bytes(&owner->operation.operands[OPERAND_OUTPUT]);
        }
    } else if (flops > 0 || pass->engine[0] == '\0') {
        TEXT_SET(pass->engine, "%s", instruction->info.engine);
        pass->tensor_cores = instruction->info.tensor_cores;
    }
    if (owner->direction != DIRECTION_WEIGHT_GRADIENT) {
        name_fused_layers(graph, program, instruction, owner->layer, pass);
    }
}

Status plan_facts_describe_layers(const LayerGraph *graph, const PlanSettings *settings,
                                  const Program *program, LayerFacts **layers) {
    TRY(ALLOCATE(*layers, graph->layer_count));
    for (int index = 0; index < graph->layer_count; index++) {
        describe_layer(graph, settings, index, &(*layers)[index]);
    }
    for (int index = 0; index < graph->parameter_count; index++) {
        const Parameter *parameter = &graph->parameters[index];
        (*layers)[parameter->layer].parameters += shape_elements(&parameter->shape);
    }
    for (int index = 0; index < program->instructions.count; index++) {
        const Instruction *instruction = &program->instructions.items[index];
        if (instruction->kind == INSTRUCTION_OPERATION && instruction->layer >= 0) {
            add_instruction(graph, program, instruction, *layers);
        }
    }
    return STATUS_OK;
}

Status plan_facts_describe_buckets(const LayerGraph *graph, const PlanSettings *settings,
                                   const Program *program, BucketFacts **buckets) {
    TRY(ALLOCATE(*buckets, program->bucket_count));
    for (int index = 0; index < program->bucket_count; index++) {
        const Bucket *bucket = &program->buckets[index];
        (*buckets)[index] =
            (BucketFacts){bucket->elements * (int64_t)number_size(settings->wire_type),
                          graph->parameters[bucket->first_parameter].layer,
                          graph->parameters[bucket->last_parameter].layer};
    }
    return STATUS_OK;
}
