#include "trainer/run/folder_lock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/files.h"

static void remove_leftovers(const char *folder) {
    static const char pattern[] = "@(config.yml|model.safetensors|positions.txt|report.html|"
                                  "steps.csv|summary.json).+([0-9]).tmp";
    DIR *stream = opendir(folder);
    if (stream == NULL) {
        return;
    }
    for (const struct dirent *item; (item = readdir(stream)) != NULL;) {
        if (fnmatch(pattern, item->d_name, FNM_EXTMATCH) == 0) {
            (void)unlinkat(dirfd(stream), item->d_name, 0);
        }
    }
    (void)closedir(stream);
}

/* NFS locks only files that are open for writing, so the folder itself will not do. */
Status folder_lock_take(const char *folder, FolderLock *lock) {
    char path[PATH_SIZE];
    TRY(files_format_path(path, "%s/.lock", folder));
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        return FAILURE("%s: cannot write to the folder: %s", folder, strerror(errno));
    }
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        (void)close(descriptor);
        return BAD_INPUT("%s is in use by a job that is still running; wait for it, or choose "
                         "another folder",
                         folder);
    }
    *lock = (FolderLock){true, descriptor};
    remove_leftovers(folder);
    return STATUS_OK;
}

void folder_lock_release(FolderLock *lock) {
    if (lock->is_held) {
        (void)close(lock->descriptor);
    }
    *lock = (FolderLock){0};
}
