/* Checking MPI calls, and waiting for them without wasting a core. */
#ifndef AMPTRAIN_COMM_MPI_CALLS_H
#define AMPTRAIN_COMM_MPI_CALLS_H

#include <mpi.h>
#include <stdint.h>

#include "core/status.h"

#define MPI_CHECKED(call) mpi_check(call, #call)

Status mpi_check(int code, const char *call);

typedef enum Patience {
    PATIENCE_SPIN,  /* inside a step, on a core of its own */
    PATIENCE_BRIEF, /* between steps, on such a core: spins while peers may be about to come */
    PATIENCE_YIELD, /* inside a step, where a peer may need this core */
    PATIENCE_SLEEP  /* outside steps, where the wait may be long */
} Patience;

/* Goes between the polls of a wait in which nothing has happened since that time. */
void mpi_idle(int64_t since_ns, Patience patience);
Status mpi_wait(MPI_Request *request, Patience patience);

#endif
