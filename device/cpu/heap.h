/* The memory that a CPU device hands out, kept in a list so that closing frees what is left. */
#ifndef AMPTRAIN_DEVICE_CPU_HEAP_H
#define AMPTRAIN_DEVICE_CPU_HEAP_H

#include <stddef.h>

#include "core/status.h"

typedef struct Allocation Allocation;

/* Starts as {0}. */
typedef struct Heap {
    Allocation *newest;
    size_t held_bytes;
    size_t peak_bytes;
} Heap;

/* Zeroed, on a 256-byte boundary. The pages of a large block are not touched. */
Status heap_allocate(Heap *heap, size_t bytes, void **memory);
void heap_release(Heap *heap, void *memory); /* accepts NULL */
void heap_release_all(Heap *heap);

#endif
