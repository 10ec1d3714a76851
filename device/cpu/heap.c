/* Aligned blocks on top of calloc(), which takes large ones from the kernel already zeroed. */
#include "device/cpu/heap.h"

#include <sys/mman.h>

#include "core/memory.h"
#include "core/text.h"

enum { ALIGNMENT = 256, HUGE_PAGE_BYTES = 2 << 20 };

/* Sits at the start of its own block. */
struct Allocation {
    Allocation *older;
    void *memory;
    size_t bytes;
};

static char *align_up(char *address, size_t alignment) {
    return address + (alignment - (uintptr_t)address % alignment) % alignment;
}

/* Activations are streamed, and small pages would cost a TLB miss every 4 KiB. */
static void suggest_huge_pages(char *memory, size_t bytes) {
    if (bytes >= (size_t)2 * HUGE_PAGE_BYTES) {
        char *start = align_up(memory, HUGE_PAGE_BYTES);
        size_t length = (bytes - (size_t)(start - memory)) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        (void)madvise(start, length, MADV_HUGEPAGE); /* only advice: a refusal changes nothing */
    }
}

Status heap_allocate(Heap *heap, size_t bytes, void **memory) {
    size_t overhead = sizeof(Allocation) + ALIGNMENT;
    Allocation *allocation = bytes < PTRDIFF_MAX - overhead ? calloc(1, bytes + overhead) : NULL;
    if (allocation == NULL) {
        *memory = NULL;
        return FAILURE("out of memory: cannot allocate %s", text_bytes((double)bytes).characters);
    }
    *memory = align_up((char *)(allocation + 1), ALIGNMENT);
    *allocation = (Allocation){heap->newest, *memory, bytes};
    suggest_huge_pages(*memory, bytes);
    heap->newest = allocation;
    heap->held_bytes += bytes;
    heap->peak_bytes = MAXIMUM(heap->peak_bytes, heap->held_bytes);
    return STATUS_OK;
}

void heap_release(Heap *heap, void *memory) {
    for (Allocation **link = &heap->newest; *link != NULL; link = &(*link)->older) {
        Allocation *allocation = *link;
        if (allocation->memory == memory) {
            *link = allocation->older;
            heap->held_bytes -= allocation->bytes;
            free(allocation);
            return;
        }
    }
}

void heap_release_all(Heap *heap) {
    for (Allocation *allocation = heap->newest; allocation != NULL;) {
        Allocation *older = allocation->older;
        free(allocation);
        allocation = older;
    }
    heap->newest = NULL;
    heap->held_bytes = 0;
}
