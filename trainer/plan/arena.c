/* Places the temporaries in one arena, so that those never alive together share memory. A buffer
 * lives through the whole of any chain that uses it, and a use on another stream lasts until the
 * compute stream has waited for it. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

enum { ARENA_ALIGNMENT = 256 };

typedef struct Lifetime {
    int buffer;
    int first;
    int last;
    size_t bytes;
    size_t offset;
} Lifetime;

static int find_release(const Program *program, const Ordering *orderings, int index) {
    const InstructionList *list = &program->instructions;
    Stream stream = list->items[index].stream;
    int release = program_find_chain_end(list, index);
    while (stream != STREAM_COMPUTE && release + 1 < list->count &&
           (list->items[release].stream != STREAM_COMPUTE ||
            orderings[release].after[stream] < index)) {
        release++;
    }
    return release;
}

static void find_lifetimes(const Program *program, const Ordering *orderings, Lifetime *lifetimes) {
    const InstructionList *list = &program->instructions;
    for (int index = 0; index < list->count; index++) {
        const Instruction *instruction = &list->items[index];
        int release = find_release(program, orderings, index);
        for (int role = 0; role < OPERAND_COUNT; role++) {
            int buffer = instruction->references[role].buffer;
            if (buffer < BUFFER_FIXED_COUNT) {
                continue;
            }
            Lifetime *lifetime = &lifetimes[buffer - BUFFER_FIXED_COUNT];
            if (lifetime->bytes == 0) {
                *lifetime = (Lifetime){
                    .buffer = buffer,
                    .first = program_find_chain_start(list, index),
                    .bytes = ROUND_UP(program->buffers[buffer].bytes, (size_t)ARENA_ALIGNMENT)};
            }
            lifetime->last = MAXIMUM(lifetime->last, release);
        }
    }
}

static int compare_larger_first(const void *left_pointer, const void *right_pointer) {
    const Lifetime *left = left_pointer;
    const Lifetime *right = right_pointer;
    if (left->bytes != right->bytes) {
        return left->bytes > right->bytes ? -1 : 1;
    }
    return left->buffer - right->buffer;
}

static int compare_offsets(const void *left_pointer, const void *right_pointer) {
    size_t left = ((const Lifetime *)left_pointer)->offset;
    size_t right = ((const Lifetime *)right_pointer)->offset;
    return (left > right) - (left < right);
}

/* The lowest gap among the placed buffers that are alive with this one. */
static size_t find_gap(const Lifetime *lifetimes, int index, bool separate, Lifetime *neighbours) {
    const Lifetime *placed = &lifetimes[index];
    int count = 0;
    for (int other = 0; other < index; other++) {
        if (separate ||
            (lifetimes[other].first <= placed->last && placed->first <= lifetimes[other].last)) {
            neighbours[count++] = lifetimes[other];
        }
    }
    qsort(neighbours, (size_t)count, sizeof *neighbours, compare_offsets);
    size_t offset = 0;
    for (int next = 0; next < count && neighbours[next].offset < offset + placed->bytes; next++) {
        offset = MAXIMUM(offset, neighbours[next].offset + neighbours[next].bytes);
    }
    return offset;
}

Status arena_place(Program *program, bool separate) {
    int count = program->buffer_count - BUFFER_FIXED_COUNT;
    Lifetime *lifetimes = NULL; /* followed by as many again for find_gap() */
    Ordering *orderings = NULL;
    TRY(ALLOCATE(lifetimes, 2 * count));
    Status status = ordering_compute(program, &orderings);
    if (status == STATUS_OK) {
        find_lifetimes(program, orderings, lifetimes);
        qsort(lifetimes, (size_t)count, sizeof *lifetimes, compare_larger_first);
        for (int index = 0; index < count && lifetimes[index].bytes > 0; index++) {
            Lifetime *lifetime = &lifetimes[index];
            lifetime->offset = find_gap(lifetimes, index, separate, lifetimes + count);
            program->buffers[lifetime->buffer].arena_offset = lifetime->offset;
            program->arena_bytes =
                MAXIMUM(program->arena_bytes, lifetime->offset + lifetime->bytes);
        }
    }
    free(orderings);
    free(lifetimes);
    return status;
}
