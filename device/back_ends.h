/* What each back end exports. A back end left out of the build is replaced by its `absent.c`. */
#ifndef AMPTRAIN_DEVICE_BACK_ENDS_H
#define AMPTRAIN_DEVICE_BACK_ENDS_H

#include "device/device.h"

bool cpu_is_built(void);
Status cpu_open(const DeviceSettings *settings, Device **device);

bool cuda_is_built(void);
/* False, with the reason, when this machine has no driver or no card. Any other trouble is left for
 * cuda_open() to report. */
bool cuda_is_present(Label *reason);
Status cuda_open(const DeviceSettings *settings, Device **device);

#endif
