/* Many small allocations that are freed together. */
#ifndef AMPTRAIN_TRAINER_CONFIG_ARENA_H
#define AMPTRAIN_TRAINER_CONFIG_ARENA_H

#include "core/memory.h"

/* Starts as {0}. */
typedef struct Arena {
    void **blocks;
    int count;
    int capacity;
} Arena;

/* Points `pointer` at `count` zeroed elements that live as long as the arena. */
#define ARENA_ALLOCATE(arena, pointer, count)                                                      \
    (((pointer) = arena_allocate(arena, (size_t)(count), sizeof *(pointer))) != NULL               \
         ? STATUS_OK                                                                               \
         : FAILURE("out of memory for the config"))

void *arena_allocate(Arena *arena, size_t count, size_t element_size); /* NULL without memory */
Status arena_copy_string(Arena *arena, const char *string, const char **copy);
void arena_free(Arena *arena);

#endif
