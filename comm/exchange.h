/* Collectives that run in the background, for what travels beside the steps: records and stop
 * requests.
 * Give each use a group of its own, because its order relative to others can differ between ranks.
 */
#ifndef AMPTRAIN_COMM_EXCHANGE_H
#define AMPTRAIN_COMM_EXCHANGE_H

#include "comm/group.h"

/* Starts as {0}. The buffers belong to MPI while it is active. */
typedef struct Exchange {
    double *waited_ms; /* the caller's sum of the time waited; or NULL */
    bool is_active;
    MPI_Request request;
    const char *name; /* for the watchdog */
    int ranks;
    bool is_crowded;
} Exchange;

/* `all` matters only on rank 0. */
Status exchange_start_gather(const Group *group, const void *own, size_t size, void *all,
                             Exchange *exchange);
Status exchange_start_maximum(const Group *group, int *value, Exchange *exchange);
/* Clears `is_active` once it is over. */
Status exchange_advance(Exchange *exchange, bool wait);

/* MPI moves data only inside its calls, so a rank that waits for something else calls this. */
Status exchange_serve_peers(const Group *group);

#endif
