/* Places the temporaries in one arena, so that those never alive together share memory. A buffer
 * lives through the whole of any chain that uses it, and a use on another stream lasts until the
 * compute stream has waited for it. The largest go first, each into the lowest gap that is free for
 * its whole life. A segment tree over the instructions finds that gap without a visit to every live
 * buffer: each node keeps the bytes in use as sorted ranges, and neighbouring ranges merge. */
#include <string.h>

#include "core/memory.h"
#include "trainer/plan/planner.h"

enum { ARENA_ALIGNMENT = 256 };

typedef struct Lifetime {
    int buffer;
    int first;
    int last;
    size_t bytes;
} Lifetime;

typedef struct ByteRange {
    size_t begin;
    size_t end;
} ByteRange;

typedef struct RangeSet {
    ByteRange *ranges;
    int count;
    int capacity;
} RangeSet;

typedef struct TreeNode {
    RangeSet throughout; /* of the buffers that were entered here: alive in all of its span */
    RangeSet within;     /* of those entered here or below */
} TreeNode;

/* A life meets at most four nodes on each of 32 levels. */
typedef struct NodeList {
    TreeNode *nodes[128];
    bool is_covered[128];
    int count;
} NodeList;

/* `release` is that of the stream's previous instruction, which cannot be later. */
static int find_release(const InstructionList *list, const Ordering *orderings, int index,
                        int release) {
    Stream stream = list->items[index].stream;
    release = MAXIMUM(release, program_find_chain_end(list, index));
    while (orderings != NULL && stream != STREAM_COMPUTE && release + 1 < list->count &&
           (list->items[release].stream != STREAM_COMPUTE ||
            orderings[release].after[stream] < index)) {
        release++;
    }
    return release;
}

/* A list that is all on the compute stream needs no orderings. */
static void find_lifetimes(const Program *program, const InstructionList *list,
                           const Ordering *orderings, Lifetime *lifetimes) {
    int releases[STREAM_COUNT] = {0};
    for (int index = 0; index < list->count; index++) {
        const Instruction *instruction = &list->items[index];
        int *release = &releases[instruction->stream];
        *release = find_release(list, orderings, index, *release);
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
            lifetime->last = MAXIMUM(lifetime->last, *release);
        }
    }
}

Status arena_count_live_bytes(const Program *program, const InstructionList *list, double **bytes) {
    int count = program->buffer_count - BUFFER_FIXED_COUNT;
    Lifetime *lifetimes = NULL;
    TRY(ALLOCATE(*bytes, list->count + 1));
    TRY(ALLOCATE(lifetimes, count));
    find_lifetimes(program, list, NULL, lifetimes);
    for (const Lifetime *life = lifetimes; life < lifetimes + count; life++) {
        (*bytes)[life->first] += (double)life->bytes;
        (*bytes)[life->last + 1] -= (double)life->bytes;
    }
    for (int index = 1; index < list->count; index++) {
        (*bytes)[index] += (*bytes)[index - 1];
    }
    free(lifetimes);
    return STATUS_OK;
}

static int compare_larger_first(const void *left_pointer, const void *right_pointer) {
    const Lifetime *left = left_pointer;
    const Lifetime *right = right_pointer;
    if (left->bytes != right->bytes) {
        return left->bytes > right->bytes ? -1 : 1;
    }
    return left->buffer - right->buffer;
}

/* The first range that ends at `offset` or later. */
static int find_range(const RangeSet *set, size_t offset) {
    int low = 0;
    for (int high = set->count; low < high;) {
        int middle = (low + high) / 2;
        if (set->ranges[middle].end < offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static Status add_range(RangeSet *set, ByteRange range) {
    TRY(RESERVE(set->ranges, set->capacity, set->count + 1));
    int first = find_range(set, range.begin);
    int end = first;
    for (; end < set->count && set->ranges[end].begin <= range.end; end++) {
        range.begin = MINIMUM(range.begin, set->ranges[end].begin);
        range.end = MAXIMUM(range.end, set->ranges[end].end);
    }
    memmove(&set->ranges[first + 1], &set->ranges[end], (size_t)(set->count - end) * sizeof range);
    set->ranges[first] = range;
    set->count += first + 1 - end;
    return STATUS_OK;
}

/* `node` spans the instructions [begin, end), and its subtree follows it in memory. */
static void list_nodes(TreeNode *node, int begin, int end, const Lifetime *life, NodeList *list) {
    if (life->last < begin || end <= life->first) {
        return;
    }
    bool is_covered = life->first <= begin && end <= life->last + 1;
    list->nodes[list->count] = node;
    list->is_covered[list->count++] = is_covered;
    if (!is_covered) {
        int middle = (begin + end) / 2;
        list_nodes(node + 1, begin, middle, life, list);
        list_nodes(node + 2 * (ptrdiff_t)(middle - begin), middle, end, life, list);
    }
}

static size_t find_gap(const NodeList *list, size_t bytes) {
    size_t offset = 0;
    for (int i = 0, clear = 0; clear < list->count; i = (i + 1) % list->count, clear++) {
        const TreeNode *node = list->nodes[i];
        const RangeSet *set = list->is_covered[i] ? &node->within : &node->throughout;
        for (int next = find_range(set, offset + 1);
             next < set->count && set->ranges[next].begin < offset + bytes; next++) {
            offset = set->ranges[next].end;
            clear = 0;
        }
    }
    return offset;
}

static Status place(Program *program, TreeNode *tree, const Lifetime *life, bool separate) {
    NodeList list = {.count = 0};
    list_nodes(tree, 0, program->instructions.count, life, &list);
    size_t offset = separate ? program->arena_bytes : find_gap(&list, life->bytes);
    ByteRange range = {offset, offset + life->bytes};
    program->buffers[life->buffer].arena_offset = offset;
    program->arena_bytes = MAXIMUM(program->arena_bytes, range.end);
    for (int i = 0; i < list.count; i++) {
        TRY(add_range(&list.nodes[i]->within, range));
        TRY(list.is_covered[i] ? add_range(&list.nodes[i]->throughout, range) : STATUS_OK);
    }
    return STATUS_OK;
}

Status arena_place(Program *program, const Ordering *orderings, bool separate) {
    int count = program->buffer_count - BUFFER_FIXED_COUNT;
    int node_count = 2 * program->instructions.count;
    Lifetime *lifetimes = NULL;
    TreeNode *tree = NULL;
    TRY(ALLOCATE(lifetimes, count));
    find_lifetimes(program, &program->instructions, orderings, lifetimes);
    qsort(lifetimes, (size_t)count, sizeof *lifetimes, compare_larger_first);
    Status status = ALLOCATE(tree, node_count);
    for (int index = 0; status == STATUS_OK && index < count && lifetimes[index].bytes > 0;
         index++) {
        status = place(program, tree, &lifetimes[index], separate);
    }
    for (int node = 0; tree != NULL && node < node_count; node++) {
        free(tree[node].throughout.ranges);
        free(tree[node].within.ranges);
    }
    free(tree);
    free(lifetimes);
    return status;
}
