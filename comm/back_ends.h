/* What each back end exports. Without NCCL, `nccl_absent.c` takes its place. */
#ifndef AMPTRAIN_COMM_BACK_ENDS_H
#define AMPTRAIN_COMM_BACK_ENDS_H

#include "comm/comm.h"

/* On an error, `*comm` is NULL or still has to be closed. */
Status mpi_open(const Group *group, Device *device, const CommSettings *settings, Comm **comm);
Status nccl_open(const Group *group, Device *device, const CommSettings *settings, Comm **comm);

#endif
