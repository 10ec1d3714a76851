/* Takes the place of the CUDA back end in a build without CUDA. */
#include "device/back_ends.h"

bool cuda_is_built(void) {
    return false;
}

bool cuda_is_present(Label *reason) {
    TEXT_SET(reason->characters, "this build has no CUDA back end");
    return false;
}

Status cuda_open(const DeviceSettings *settings, Device **device) {
    (void)settings, (void)device;
    return BAD_INPUT("this build has no CUDA back end; install CUDA and cuDNN 9 and build again");
}
