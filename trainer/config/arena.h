/* Many small allocations that are freed together. */
#ifndef AMPTRAIN_TRAINER_CONFIG_ARENA_H
#define AMPTRAIN_TRAINER_CONFIG_ARENA_H

#include "core/memory.h"

/* Starts as {0}. */
typedef struct ConfigArena {
    void **blocks;
    int count;
    int capacity;
} ConfigArena;

/* Points `pointer` at `count` zeroed elements that live as long as the arena. */
#define CONFIG_ALLOCATE(arena, pointer, count)                                                     \
    (((pointer) = config_arena_allocate(arena, (size_t)(count), sizeof *(pointer))) != NULL        \
         ? STATUS_OK                                                                               \
         : FAILURE("out of memory for the config"))

void *config_arena_allocate(ConfigArena *arena, size_t count,
                            size_t element_size); /* NULL without memory */
Status config_arena_copy_string(ConfigArena *arena, const char *string, const char **copy);
void config_arena_free(ConfigArena *arena);

#endif
