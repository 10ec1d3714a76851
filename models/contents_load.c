/* Matches a file's tensors to a model's, as strictly as PyTorch's load_state_dict, and copies them
 * only once all of them fit. */
#include "models/contents.h"

#include <inttypes.h>
#include <string.h>

#include "core/memory.h"

/* What DistributedDataParallel and torch.compile put before every name. */
static const char *const PREFIXES[] = {"", "module.", "_orig_mod.", "module._orig_mod.",
                                       "_orig_mod.module."};

static const StoredTensor *find_tensor(const Safetensors *file, const char *prefix,
                                       const NamedTensor *wanted) {
    char name[2 * sizeof wanted->name];
    TEXT_SET(name, "%s%s", prefix, wanted->name);
    return safetensors_find(file, name);
}

/* The prefix under which the file has the most of the model. */
static const char *choose_prefix(const Contents *contents, const Safetensors *file) {
    const char *best = PREFIXES[0];
    int most = 0;
    for (int prefix = 0; prefix < COUNT_OF(PREFIXES); prefix++) {
        int found = 0;
        for (int i = 0; i < contents->count; i++) {
            found += find_tensor(file, PREFIXES[prefix], &contents->tensors[i]) != NULL;
        }
        if (found > most) {
            most = found;
            best = PREFIXES[prefix];
        }
    }
    return best;
}

static Label describe(const Dimensions *dimensions) {
    Label label = {""};
    for (int i = 0; i < dimensions->count; i++) {
        size_t used = strlen(label.characters);
        text_format(label.characters + used, sizeof label.characters - used, "%s%" PRId64,
                    i > 0 ? ", " : "", dimensions->sizes[i]);
    }
    return label;
}

static bool is_float(NumberType type) {
    return type == NUMBER_FP64 || type == NUMBER_FP32 || type == NUMBER_FP16 || type == NUMBER_BF16;
}

static Status check_tensor(const NamedTensor *wanted, const StoredTensor *stored) {
    const Dimensions *expected = &wanted->dimensions;
    if (stored->dimensions.count != expected->count ||
        memcmp(stored->dimensions.sizes, expected->sizes,
               (size_t)expected->count * sizeof(int64_t)) != 0) {
        return BAD_INPUT("tensor \"%s\" has shape [%s] but the model needs [%s]", stored->name,
                         describe(&stored->dimensions).characters, describe(expected).characters);
    }
    /* Casting a whole state_dict turns its optional counters into floats; those are passed over. */
    bool fits = is_float(wanted->type) ? is_float(stored->type)
                                       : stored->type == wanted->type || wanted->optional;
    if (!fits) {
        return BAD_INPUT("tensor \"%s\" is %s but the model needs %s", stored->name,
                         safetensors_type_name(stored->type),
                         is_float(wanted->type) ? "F64, F32, F16 or BF16" : "I64");
    }
    return STATUS_OK;
}

static Status check_match(const Contents *contents, const Safetensors *file, const char *prefix,
                          bool *claimed) {
    int unclaimed = file->tensor_count;
    for (int i = 0; i < contents->count; i++) {
        const NamedTensor *wanted = &contents->tensors[i];
        const StoredTensor *stored = find_tensor(file, prefix, wanted);
        if (stored != NULL) {
            TRY(wanted->values != NULL ? check_tensor(wanted, stored) : STATUS_OK);
            claimed[stored - file->tensors] = true;
            unclaimed--;
        } else if (!wanted->optional) {
            return BAD_INPUT("tensor \"%s%s\" is missing; is the file for another model?", prefix,
                             wanted->name);
        }
    }
    for (int i = 0; i < file->tensor_count; i++) {
        if (!claimed[i]) {
            return BAD_INPUT("unexpected tensor \"%.200s\" (%d in all); is the file for another "
                             "model?",
                             file->tensors[i].name, unclaimed);
        }
    }
    return STATUS_OK;
}

static void copy_tensors(const Contents *contents, const Safetensors *file, const char *prefix) {
    for (int i = 0; i < contents->count; i++) {
        const NamedTensor *wanted = &contents->tensors[i];
        const StoredTensor *stored = find_tensor(file, prefix, wanted);
        if (wanted->values == NULL) {
            continue;
        }
        if (stored != NULL && is_float(wanted->type)) {
            safetensors_read_floats(stored, wanted->values);
        } else if (stored != NULL && stored->type == wanted->type) {
            memcpy(wanted->values, stored->bytes, wanted->size);
        } else {
            memset(wanted->values, 0, wanted->size);
        }
    }
}

Status contents_load(const Contents *contents, const Safetensors *file) {
    const char *prefix = choose_prefix(contents, file);
    bool *claimed = NULL;
    TRY(ALLOCATE(claimed, file->tensor_count));
    Status status = check_match(contents, file, prefix, claimed);
    free(claimed);
    if (status == STATUS_OK) {
        copy_tensors(contents, file, prefix);
    }
    return status;
}
