/* What the operating system says about this machine. Whatever it does not say is left unknown. */
#ifndef AMPTRAIN_DEVICE_CPU_HOST_H
#define AMPTRAIN_DEVICE_CPU_HOST_H

#include "device/device.h"

Label host_processor_name(void);

/* Fills in the memory, within the limits of the process's control groups, and the clocks. */
void host_read_health(DeviceHealth *health);

#endif
