/* Picks a back end. */
#include "device/device.h"

#include "device/back_ends.h"

Status device_open(const DeviceSettings *settings, Device **device, Label *fallback_reason) {
    *device = NULL;
    *fallback_reason = (Label){0};
    if (settings->kind == DEVICE_CPU) {
        return cpu_open(settings, device);
    }
    Label reason = {0};
    if (cuda_is_present(&reason)) {
        return cuda_open(settings, device);
    }
    if (settings->kind == DEVICE_CUDA) {
        return BAD_INPUT("no GPU can be used: %s", reason.characters);
    }
    *fallback_reason = reason;
    return status_add_context(cpu_open(settings, device), "%s", reason.characters);
}

void device_close(Device *device) {
    if (device != NULL) {
        device->functions->close(device);
    }
}

Status device_copy_now(Device *device, void *target, const void *source, size_t bytes) {
    if (bytes > 0) {
        TRY(device->functions->copy(device, STREAM_COMPUTE, target, source, bytes));
    }
    return device->functions->synchronize(device, STREAM_COMPUTE);
}

const char *device_list_back_ends(void) {
    if (cuda_is_built()) {
        return cpu_is_built() ? "cuda, cpu" : "cuda";
    }
    return "cpu";
}
