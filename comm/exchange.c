#include "comm/exchange.h"

#include "comm/mpi_calls.h"
#include "comm/watchdog/watchdog.h"
#include "core/clock.h"

static MPI_Request *begin(Exchange *exchange, const char *name, const Group *group) {
    *exchange = (Exchange){exchange->waited_ms, true,
                           MPI_REQUEST_NULL,    name,
                           group->size,         placement_is_crowded(&group->placement, 1)};
    return &exchange->request;
}

Status exchange_start_gather(const Group *group, const void *own, size_t size, void *all,
                             Exchange *exchange) {
    return MPI_CHECKED(MPI_Igather(own, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, 0,
                                   group->communicator,
                                   begin(exchange, "the gather of records", group)));
}

Status exchange_start_maximum(const Group *group, int *value, Exchange *exchange) {
    return MPI_CHECKED(MPI_Iallreduce(MPI_IN_PLACE, value, 1, MPI_INT, MPI_MAX, group->communicator,
                                      begin(exchange, "the all-reduce of stop requests", group)));
}

static Status wait_for(Exchange *exchange) {
    Note previous = watchdog_note((Note){ACTIVITY_WAITING, exchange->name, exchange->ranks});
    int64_t start_ns = clock_now_ns();
    Status status =
        mpi_wait(&exchange->request, exchange->is_crowded ? PATIENCE_YIELD : PATIENCE_BRIEF);
    if (exchange->waited_ms != NULL) {
        *exchange->waited_ms += clock_ms_since(start_ns);
    }
    (void)watchdog_note(previous);
    return status;
}

Status exchange_advance(Exchange *exchange, bool wait) {
    int done = wait;
    if (exchange->is_active) {
        TRY(wait ? wait_for(exchange)
                 : MPI_CHECKED(MPI_Test(&exchange->request, &done, MPI_STATUS_IGNORE)));
        exchange->is_active = !done;
    }
    return STATUS_OK;
}

Status exchange_serve_peers(const Group *group) {
    int found = 0;
    return MPI_CHECKED(
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, group->communicator, &found, MPI_STATUS_IGNORE));
}
