/* NCCL has no call that names the transport it chose, but its log does. */
#ifndef AMPTRAIN_COMM_NCCL_LOG_H
#define AMPTRAIN_COMM_NCCL_LOG_H

#include <stddef.h>

/* Before NCCL's first call: sends its log to a private file, unless the user asked for the log. */
void nccl_log_start(void);
void nccl_log_name_transport(char *name, size_t size);

/* The slowest transport in a log: "NCCL NET/Socket", "NCCL SHM", "NCCL P2P", or just "NCCL". */
void nccl_log_parse_transport(const char *log, char *name, size_t size);

#endif
