/* Takes the place of the NCCL back end in a build without it. */
#include "comm/back_ends.h"

bool comm_has_nccl(void) {
    return false;
}

Status nccl_open(const Group *group, Device *device, const CommSettings *settings, Comm **comm) {
    (void)device, (void)settings, (void)comm;
    return group_agree(group, BAD_INPUT("this build has no NCCL; install it and build again"));
}
