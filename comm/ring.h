/* A ring all-reduce from MPI's point-to-point calls. Open MPI's own nonblocking all-reduce sends a
 * large in-place buffer whole up a tree and down again, which takes at least twice as long, and
 * stalls at a handshake whenever the caller computes. Here the pieces are small enough to be sent
 * without one, so the kernel moves them between polls. Each element is summed along one path and
 * then copied, so all ranks get the same bits. */
#ifndef AMPTRAIN_COMM_RING_H
#define AMPTRAIN_COMM_RING_H

#include "comm/group.h"
#include "core/number.h"

enum {
    RING_SEGMENT_BYTES = 60 * 1024, /* under Open MPI's eager limit for TCP */
    RING_WINDOW = 32,               /* segments in flight in each direction */
    RING_SCRATCH_BYTES = RING_WINDOW * RING_SEGMENT_BYTES,
    RING_LEAST_CHUNK_BYTES = 8 * 1024 /* per rank; a smaller sum is quicker through a tree */
};

/* Messages [done, posted) are in flight. */
typedef struct RingQueue {
    int64_t posted;
    int64_t done;
    MPI_Request requests[RING_WINDOW];
} RingQueue;

/* The caller sets the members down to `scratch` and zeroes the rest. */
typedef struct Ring {
    const Group *group;
    int tag; /* tells apart the sums that are in flight together */
    NumberType type;
    char *values;
    int64_t count;
    char *scratch; /* RING_SCRATCH_BYTES */
    RingQueue sends;
    RingQueue receives;
} Ring;

/* Does what needs no waiting, and sets `*moved` if that was anything. */
Status ring_poll(Ring *ring, bool *moved);
bool ring_is_done(const Ring *ring);

/* target += source. 16-bit values are added in FP32 and rounded, as in NCCL's ring. */
void ring_add(NumberType type, const void *source, void *target, size_t count);

#endif
