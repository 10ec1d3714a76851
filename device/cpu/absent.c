/* Takes the place of the CPU back end in a build without oneDNN. */
#include "device/back_ends.h"

bool cpu_is_built(void) {
    return false;
}

Status cpu_open(const DeviceSettings *settings, Device **device) {
    (void)settings, (void)device;
    return BAD_INPUT("this build has no CPU back end; install oneDNN and build again");
}
