/* The table of layer types. A field that a type does not have is refused, because ignoring it would
 * train another model than the one that was written down. */
#include "models/layer_types.h"

#include "core/memory.h"

enum {
    FIELD_OUT = 1 << 0,
    FIELD_GROUPS = 1 << 1,
    FIELD_BIAS = 1 << 2,
    FIELD_KERNEL = 1 << 3,
    FIELD_STRIDE = 1 << 4,
    FIELD_PADDING = 1 << 5,
    FIELD_DILATION = 1 << 6,
    FIELD_OUTPUT_PADDING = 1 << 7,
    FIELD_SIZE = 1 << 8,
    FIELD_SCALE = 1 << 9,
    FIELD_PROBABILITY = 1 << 10,

    FIELDS_OF_WINDOW = FIELD_KERNEL | FIELD_STRIDE | FIELD_PADDING,
    FIELDS_OF_CONV = FIELDS_OF_WINDOW | FIELD_DILATION | FIELD_OUT | FIELD_GROUPS | FIELD_BIAS
};

static const struct {
    const char *name;
    int fields;
    bool joins; /* takes two or more inputs */
} TYPES[LAYER_TYPE_COUNT] = {
    [LAYER_INPUT] = {"input", 0, false},
    [LAYER_CONV] = {"conv", FIELDS_OF_CONV, false},
    [LAYER_CONV_TRANSPOSE] = {"conv_transpose", FIELDS_OF_CONV | FIELD_OUTPUT_PADDING, false},
    [LAYER_LINEAR] = {"linear", FIELD_OUT | FIELD_BIAS, false},
    [LAYER_BATCHNORM] = {"batchnorm", 0, false},
    [LAYER_RELU] = {"relu", 0, false},
    [LAYER_ADD] = {"add", 0, true},
    [LAYER_CONCAT] = {"concat", 0, true},
    [LAYER_MAXPOOL] = {"maxpool", FIELDS_OF_WINDOW | FIELD_DILATION, false},
    [LAYER_AVGPOOL] = {"avgpool", FIELDS_OF_WINDOW, false},
    [LAYER_ADAPTIVE_AVGPOOL] = {"adaptive_avgpool", FIELD_SIZE, false},
    [LAYER_GLOBAL_AVGPOOL] = {"global_avgpool", 0, false},
    [LAYER_UPSAMPLE] = {"upsample", FIELD_SCALE, false},
    [LAYER_DROPOUT] = {"dropout", FIELD_PROBABILITY, false},
    [LAYER_FLATTEN] = {"flatten", 0, false},
    [LAYER_SHORTCUT] = {"shortcut", FIELD_OUT | FIELD_STRIDE, false},
};

const char *layer_type_name(LayerType type) {
    return (unsigned)type < LAYER_TYPE_COUNT ? TYPES[type].name : "unknown";
}

bool layer_has_filter(LayerType type) {
    return type == LAYER_CONV || type == LAYER_CONV_TRANSPOSE || type == LAYER_LINEAR;
}

static Status check_input_count(const LayerSpec *spec) {
    const char *type = TYPES[spec->type].name;
    if (spec->input_count < 0 || spec->input_count > LAYER_MAX_INPUTS) {
        return BAD_INPUT("a layer takes at most %d inputs", LAYER_MAX_INPUTS);
    }
    if (TYPES[spec->type].joins && spec->input_count < 2) {
        return BAD_INPUT("%s needs two or more layers in `input`", type);
    }
    if (!TYPES[spec->type].joins && spec->input_count > 1) {
        return BAD_INPUT("%s takes one input, not %d; join them with add or concat", type,
                         spec->input_count);
    }
    return STATUS_OK;
}

Status layer_check_fields(const LayerSpec *spec) {
    if (spec->type == LAYER_INPUT || (unsigned)spec->type >= LAYER_TYPE_COUNT) {
        return BAD_INPUT("a model cannot list a layer of type %s", layer_type_name(spec->type));
    }
    const struct {
        const char *name;
        int field;
        bool given;
    } fields[] = {
        {"out", FIELD_OUT, spec->out != 0},
        {"groups", FIELD_GROUPS, spec->groups != 0},
        {"bias", FIELD_BIAS, spec->bias != CHOICE_DEFAULT},
        {"kernel", FIELD_KERNEL, spec->kernel.count != 0},
        {"stride", FIELD_STRIDE, spec->stride.count != 0},
        {"padding", FIELD_PADDING, spec->padding.count != 0},
        {"dilation", FIELD_DILATION, spec->dilation.count != 0},
        {"output_padding", FIELD_OUTPUT_PADDING, spec->output_padding.count != 0},
        {"size", FIELD_SIZE, spec->size.count != 0},
        {"scale", FIELD_SCALE, spec->scale.count != 0},
        {"probability", FIELD_PROBABILITY, spec->has_probability},
    };
    for (int i = 0; i < COUNT_OF(fields); i++) {
        if (fields[i].given && (TYPES[spec->type].fields & fields[i].field) == 0) {
            return BAD_INPUT("`%s` does not apply to %s", fields[i].name, TYPES[spec->type].name);
        }
    }
    return check_input_count(spec);
}
