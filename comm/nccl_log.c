#include "comm/nccl_log.h"

#include <string.h>
#include <strings.h>
#include <sys/mman.h>

#include "core/files.h"
#include "core/memory.h"
#include "core/text.h"

enum { LOG_LIMIT = 64 << 20 };

static char log_path[64];

void nccl_log_start(void) {
    const char *level = getenv("NCCL_DEBUG");
    bool user_reads_log = level != NULL && strcasecmp(level, "VERSION") != 0;
    if (log_path[0] != '\0' || user_reads_log || getenv("NCCL_DEBUG_FILE") != NULL) {
        return;
    }
    int descriptor = memfd_create("nccl-log", MFD_CLOEXEC); /* NCCL writes to it until the end */
    if (descriptor >= 0) {
        TEXT_SET(log_path, "/proc/self/fd/%d", descriptor);
        if (setenv("NCCL_DEBUG_FILE", log_path, 1) == 0) {
            (void)setenv("NCCL_DEBUG", "INFO", 1);
        }
    }
}

void nccl_log_parse_transport(const char *log, char *name, size_t size) {
    const char *network = strstr(log, " via NET/");
    if (network != NULL) {
        const char *plugin = network + strlen(" via NET/");
        text_format(name, size, "NCCL NET/%.*s", (int)strcspn(plugin, "/ \n"), plugin);
    } else if (strstr(log, " via SHM") != NULL) {
        text_format(name, size, "NCCL SHM");
    } else {
        text_format(name, size, "NCCL%s", strstr(log, " via P2P") != NULL ? " P2P" : "");
    }
}

void nccl_log_name_transport(char *name, size_t size) {
    char *log = NULL;
    size_t length = 0;
    bool has_log =
        log_path[0] != '\0' && files_read(log_path, LOG_LIMIT, &log, &length) == STATUS_OK;
    nccl_log_parse_transport(has_log ? log : "", name, size);
    free(log);
}
