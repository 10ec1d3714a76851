#include "core/memory.h"

#include <limits.h>
#include <string.h>

Status memory_reserve(void *address_of_pointer, int *capacity, int count, size_t element_size) {
    if (count <= *capacity) {
        return STATUS_OK;
    }
    int grown = count < INT_MAX / 2 ? MAXIMUM(2 * count, 8) : count;
    char *elements = NULL;
    memcpy(&elements, address_of_pointer, sizeof elements);
    elements = reallocarray(elements, (size_t)grown, element_size);
    if (elements == NULL) {
        return FAILURE("out of memory for %d items of %zu bytes", grown, element_size);
    }
    memset(elements + (size_t)*capacity * element_size, 0,
           (size_t)(grown - *capacity) * element_size);
    memcpy(address_of_pointer, &elements, sizeof elements);
    *capacity = grown;
    return STATUS_OK;
}

bool memory_multiply(int64_t left, int64_t right, int64_t *product) {
    return !__builtin_mul_overflow(left, right, product);
}
