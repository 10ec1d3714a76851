/* Reads the processor's name, its clock and the free memory from /proc and /sys. */
#include "device/cpu/host.h"

#include <string.h>
#include <sys/utsname.h>

#include "core/files.h"
#include "core/memory.h"

/* The files of one version of the memory controller. */
typedef struct ControlGroup {
    const char *marker; /* precedes the group's path in /proc/self/cgroup */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cache_keys[2]; /* in memory.stat: file pages, which the kernel gives back */
} ControlGroup;

static const ControlGroup control_groups[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", {"inactive_file ", "active_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_inactive_file ", "total_active_file "}},
};

/* The rest of the first line that starts with `key`, or holds it if it starts with a colon. */
static bool read_field(const char *folder, const char *name, const char *key,
                       char value[PATH_SIZE]) {
    char line[PATH_SIZE];
    TEXT_SET(line, "%s/%s", folder, name);
    FILE *file = fopen(line, "re");
    if (file == NULL) {
        return false;
    }
    bool found = false;
    while (!found && fgets(line, sizeof line, file) != NULL) {
        const char *match = strstr(line, key);
        found = match != NULL && (match == line || key[0] == ':');
        if (found) {
            match += strlen(key);
            match += strspn(match, " \t:");
            text_format(value, PATH_SIZE, "%.*s", (int)strcspn(match, "\n"), match);
        }
    }
    (void)fclose(file);
    return found;
}

/* -1 when it is missing or not a number, as a limit of "max" is. */
static int64_t read_number(const char *folder, const char *name, const char *key) {
    char value[PATH_SIZE];
    if (!read_field(folder, name, key, value)) {
        return -1;
    }
    char *end = NULL;
    int64_t number = strtoll(value, &end, 10);
    return end == value ? -1 : number;
}

static void apply_limit(const ControlGroup *group, const char *folder, DeviceHealth *health) {
    int64_t limit = read_number(folder, group->limit, "");
    if (limit < 0) {
        return;
    }
    int64_t used = read_number(folder, group->usage, "");
    for (int i = 0; i < COUNT_OF(group->cache_keys); i++) {
        int64_t cached = read_number(folder, "memory.stat", group->cache_keys[i]);
        used -= MAXIMUM(cached, 0);
    }
    int64_t left = limit - MAXIMUM(used, 0);
    health->total_bytes = MINIMUM(health->total_bytes, (size_t)limit);
    health->free_bytes = MINIMUM(health->free_bytes, (size_t)MAXIMUM(left, 0));
}

/* Every ancestor's limit binds too; Slurm sets it on the job, above the task's own group. */
static void apply_limits(const ControlGroup *group, DeviceHealth *health) {
    char path[PATH_SIZE];
    if (!read_field("/proc/self", "cgroup", group->marker, path)) {
        return;
    }
    for (;;) {
        char folder[PATH_SIZE];
        TEXT_SET(folder, "%s%s", group->mount, path);
        apply_limit(group, folder, health);
        char *last = strrchr(path, '/');
        if (last == NULL) {
            return;
        }
        *last = '\0';
    }
}

Label host_processor_name(void) {
    Label name = {"unknown processor"};
    char model[PATH_SIZE];
    struct utsname system;
    if (read_field("/proc", "cpuinfo", "model name", model)) {
        TEXT_SET(name.characters, "%s", model);
    } else if (uname(&system) == 0) {
        TEXT_SET(name.characters, "%s processor", system.machine);
    }
    return name;
}

void host_read_health(DeviceHealth *health) {
    int64_t total_kib = read_number("/proc", "meminfo", "MemTotal");
    int64_t free_kib = read_number("/proc", "meminfo", "MemAvailable");
    health->total_bytes = (size_t)MAXIMUM(total_kib, 0) * 1024;
    health->free_bytes = (size_t)MAXIMUM(free_kib, 0) * 1024;
    for (int i = 0; i < COUNT_OF(control_groups); i++) {
        apply_limits(&control_groups[i], health);
    }
    int64_t clock_mhz = read_number("/proc", "cpuinfo", "cpu MHz");
    int64_t max_khz = read_number("/sys/devices/system/cpu/cpu0/cpufreq", "cpuinfo_max_freq", "");
    health->clock_mhz = (int)MAXIMUM(clock_mhz, 0);
    health->max_clock_mhz = (int)(MAXIMUM(max_khz, 0) / 1000);
}
