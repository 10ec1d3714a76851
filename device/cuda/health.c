/* Memory, clocks and throttling. NVML comes with the driver, so it is loaded at run time, and what
 * it cannot tell stays zero. */
#include <dlfcn.h>
#include <string.h>

#include "core/memory.h"
#include "device/cuda/context.h"

/* From NVML's interface, whose header is not part of every toolkit. */
enum { NVML_SUCCESS = 0, NVML_CLOCK_SM = 1, NVML_CLOCK_MEMORY = 2, NVML_TEMPERATURE_GPU = 0 };
typedef int (*NvmlAction)(void);
typedef int (*NvmlFindCard)(const char *bus, void **card);
typedef int (*NvmlReadNumber)(void *card, int which, unsigned *value);
typedef int (*NvmlReadReasons)(void *card, unsigned long long *reasons);

static const struct {
    unsigned bit;
    const char *name;
} THROTTLE_REASONS[] = {
    {0x2, "clock setting"}, {0x4, "power cap"},         {0x8, "hardware slowdown"},
    {0x10, "sync boost"},   {0x20, "software thermal"}, {0x40, "hardware thermal"},
    {0x80, "power brake"},  {0x100, "display clock"},
};

struct Monitor {
    void *library;
    bool initialized;
    void *card; /* NULL: NVML is not available */
};

static void connect_monitor(Monitor *monitor, int index) {
    monitor->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (monitor->library == NULL) {
        return;
    }
    NvmlAction initialize = (NvmlAction)dlsym(monitor->library, "nvmlInit_v2");
    NvmlFindCard find = (NvmlFindCard)dlsym(monitor->library, "nvmlDeviceGetHandleByPciBusId_v2");
    monitor->initialized = initialize != NULL && find != NULL && initialize() == NVML_SUCCESS;
    char bus[32] = "";
    if (!monitor->initialized ||
        CUDA_CALL(cudaDeviceGetPCIBusId, bus, sizeof bus, index) != STATUS_OK ||
        find(bus, &monitor->card) != NVML_SUCCESS) {
        monitor->card = NULL;
    }
}

static int read_number(const Monitor *monitor, const char *function, int which) {
    NvmlReadNumber read = (NvmlReadNumber)dlsym(monitor->library, function);
    unsigned value = 0;
    return read != NULL && read(monitor->card, which, &value) == NVML_SUCCESS ? (int)value : 0;
}

static void read_throttle_reasons(const Monitor *monitor, DeviceHealth *health) {
    void *function = dlsym(monitor->library, "nvmlDeviceGetCurrentClocksEventReasons");
    if (function == NULL) {
        function = dlsym(monitor->library, "nvmlDeviceGetCurrentClocksThrottleReasons");
    }
    unsigned long long reasons = 0;
    if (function == NULL || ((NvmlReadReasons)function)(monitor->card, &reasons) != NVML_SUCCESS) {
        return;
    }
    for (int i = 0; i < COUNT_OF(THROTTLE_REASONS); i++) {
        if ((reasons & THROTTLE_REASONS[i].bit) != 0) {
            size_t used = strlen(health->throttle_reasons);
            text_format(health->throttle_reasons + used, sizeof health->throttle_reasons - used,
                        "%s%s", used > 0 ? ", " : "", THROTTLE_REASONS[i].name);
        }
    }
}

Status cuda_read_health(Device *device, DeviceHealth *health) {
    CudaDevice *cuda = (CudaDevice *)device;
    *health = (DeviceHealth){.peak_bytes = cuda->peak_bytes};
    TRY(cuda_enter(device));
    TRY(CUDA_CALL(cudaMemGetInfo, &health->free_bytes, &health->total_bytes));
    if (cuda->monitor == NULL) {
        TRY(ALLOCATE(cuda->monitor, 1));
        connect_monitor(cuda->monitor, device->info.index);
    }
    const Monitor *monitor = cuda->monitor;
    if (monitor->card != NULL) {
        health->clock_mhz = read_number(monitor, "nvmlDeviceGetClockInfo", NVML_CLOCK_SM);
        health->max_clock_mhz = read_number(monitor, "nvmlDeviceGetMaxClockInfo", NVML_CLOCK_SM);
        health->memory_clock_mhz =
            read_number(monitor, "nvmlDeviceGetClockInfo", NVML_CLOCK_MEMORY);
        health->temperature_celsius =
            read_number(monitor, "nvmlDeviceGetTemperature", NVML_TEMPERATURE_GPU);
        read_throttle_reasons(monitor, health);
    }
    return STATUS_OK;
}

void cuda_close_monitor(CudaDevice *cuda) {
    Monitor *monitor = cuda->monitor;
    if (monitor != NULL && monitor->library != NULL) {
        NvmlAction shut_down = (NvmlAction)dlsym(monitor->library, "nvmlShutdown");
        if (monitor->initialized && shut_down != NULL) {
            (void)shut_down();
        }
        (void)dlclose(monitor->library);
    }
    free(monitor);
}
