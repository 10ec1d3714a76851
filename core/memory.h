/* Checked host allocation and size arithmetic. */
#ifndef AMPTRAIN_CORE_MEMORY_H
#define AMPTRAIN_CORE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "core/status.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MINIMUM(a, b) ((a) < (b) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(value, divisor) (((value) + (divisor)-1) / (divisor))
#define ROUND_UP(value, multiple) (DIVIDE_UP(value, multiple) * (multiple))

/* Points `pointer` at `count` zeroed elements (at least one); release them with free(). */
#define ALLOCATE(pointer, count)                                                                   \
    (((pointer) = calloc((count) > 0 ? (size_t)(count) : 1, sizeof *(pointer))) != NULL            \
         ? STATUS_OK                                                                               \
         : FAILURE("out of memory for %zu items of %zu bytes", (size_t)(count),                    \
                   sizeof *(pointer)))

/* Makes room for `count` elements in a growing array whose capacity is the int `capacity`. New
 * elements are zero. On failure the array is unchanged. */
#define RESERVE(pointer, capacity, count)                                                          \
    memory_reserve(&(pointer), &(capacity), (count), sizeof *(pointer))

Status memory_reserve(void *address_of_pointer, int *capacity, int count, size_t element_size);

/* False when the product does not fit. */
bool memory_multiply(int64_t left, int64_t right, int64_t *product);

#endif
