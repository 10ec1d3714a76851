/* The buffer is cut into a chunk per rank, and each chunk into as many segments as the others. In
 * round r a rank sends chunk (rank - r) to the next rank. In the first size - 1 rounds the receiver
 * adds it to its own; in the other size - 1 it is a finished sum and replaces it. Messages are
 * numbered by round and segment, and each segment travels on as soon as it has arrived. */
#include "comm/ring.h"

#include "comm/mpi_calls.h"
#include "core/memory.h"

enum { BLOCK_ELEMENTS = 2048 };

typedef struct Segment {
    char *values;
    int count;
} Segment;

static void add_floats(const float *restrict source, float *restrict target, size_t count) {
    for (size_t i = 0; i < count; i++) {
        target[i] += source[i];
    }
}

static void add_16_bit(NumberType type, const uint16_t *source, uint16_t *target, size_t count) {
    float left[BLOCK_ELEMENTS];
    float right[BLOCK_ELEMENTS];
    for (size_t done = 0; done < count; done += BLOCK_ELEMENTS) {
        size_t block = MINIMUM(count - done, (size_t)BLOCK_ELEMENTS);
        number_widen(type, source + done, left, block);
        number_widen(type, target + done, right, block);
        add_floats(left, right, block);
        number_narrow(type, right, target + done, block);
    }
}

void ring_add(NumberType type, const void *source, void *target, size_t count) {
    if (type == NUMBER_FP32) {
        add_floats(source, target, count);
    } else if (type == NUMBER_FP64) {
        for (size_t i = 0; i < count; i++) {
            ((double *)target)[i] += ((const double *)source)[i];
        }
    } else {
        add_16_bit(type, source, target, count);
    }
}

static int64_t count_round_messages(const Ring *ring) {
    int64_t chunk_bytes =
        DIVIDE_UP(ring->count, ring->group->size) * (int64_t)number_size(ring->type);
    return MAXIMUM(DIVIDE_UP(chunk_bytes, RING_SEGMENT_BYTES), 1);
}

/* Those of the rounds that add; as many follow that copy. */
static int64_t count_adding_messages(const Ring *ring) {
    return count_round_messages(ring) * (ring->group->size - 1);
}

static Segment find_segment(const Ring *ring, int sender, int64_t message) {
    int64_t size = ring->group->size;
    int64_t per_round = count_round_messages(ring);
    int64_t chunk = (sender + 2 * size - message / per_round) % size;
    int64_t index = chunk * per_round + message % per_round;
    int64_t first = ring->count * index / (size * per_round);
    int64_t end = ring->count * (index + 1) / (size * per_round);
    return (Segment){ring->values + (size_t)first * number_size(ring->type), (int)(end - first)};
}

static int find_previous(const Ring *ring) {
    return (ring->group->rank + ring->group->size - 1) % ring->group->size;
}

static char *find_scratch(const Ring *ring, int64_t message) {
    return ring->scratch + message % RING_WINDOW * RING_SEGMENT_BYTES;
}

static Status post_receives(Ring *ring) {
    RingQueue *queue = &ring->receives;
    int64_t adding = count_adding_messages(ring);
    /* A finished sum may only overwrite a segment whose partial sum has left. */
    int64_t end = MINIMUM(adding + MINIMUM(ring->sends.done, adding), queue->done + RING_WINDOW);
    for (; queue->posted < end; queue->posted++) {
        Segment segment = find_segment(ring, find_previous(ring), queue->posted);
        char *target = queue->posted < adding ? find_scratch(ring, queue->posted) : segment.values;
        TRY(MPI_CHECKED(MPI_Irecv(target, segment.count * (int)number_size(ring->type), MPI_BYTE,
                                  find_previous(ring), ring->tag, ring->group->communicator,
                                  &queue->requests[queue->posted % RING_WINDOW])));
    }
    return STATUS_OK;
}

static Status post_sends(Ring *ring) {
    const Group *group = ring->group;
    RingQueue *queue = &ring->sends;
    int64_t ready =
        MINIMUM(ring->receives.done + count_round_messages(ring), 2 * count_adding_messages(ring));
    for (; queue->posted < MINIMUM(ready, queue->done + RING_WINDOW); queue->posted++) {
        Segment segment = find_segment(ring, group->rank, queue->posted);
        TRY(MPI_CHECKED(MPI_Isend(segment.values, segment.count * (int)number_size(ring->type),
                                  MPI_BYTE, (group->rank + 1) % group->size, ring->tag,
                                  group->communicator,
                                  &queue->requests[queue->posted % RING_WINDOW])));
    }
    return STATUS_OK;
}

static Status collect(RingQueue *queue, bool *moved) {
    int is_complete = 1;
    while (is_complete && queue->done < queue->posted) {
        TRY(MPI_CHECKED(MPI_Test(&queue->requests[queue->done % RING_WINDOW], &is_complete,
                                 MPI_STATUS_IGNORE)));
        queue->done += is_complete != 0;
        *moved |= is_complete != 0;
    }
    return STATUS_OK;
}

Status ring_poll(Ring *ring, bool *moved) {
    TRY(collect(&ring->sends, moved));
    TRY(post_receives(ring));
    int64_t message = ring->receives.done;
    TRY(collect(&ring->receives, moved));
    for (; message < MINIMUM(ring->receives.done, count_adding_messages(ring)); message++) {
        Segment segment = find_segment(ring, find_previous(ring), message);
        ring_add(ring->type, find_scratch(ring, message), segment.values, (size_t)segment.count);
    }
    return post_sends(ring);
}

bool ring_is_done(const Ring *ring) {
    int64_t total = 2 * count_adding_messages(ring);
    return ring->sends.done == total && ring->receives.done == total;
}
