#include "trainer/run/folder.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "core/memory.h"
#include "models/checkpoint.h"

enum { MOST_NAME_ATTEMPTS = 1000 };

static bool holds(const char *folder, const char *name) {
    char path[PATH_SIZE];
    return files_format_path(path, "%s/%s", folder, name) == STATUS_OK && files_is_file(path);
}

static bool is_same_file(const char *left, const char *right) {
    struct stat first;
    struct stat second;
    return stat(left, &first) == 0 && stat(right, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static Status find_checkpoint(const Config *config, bool is_automatic, char path[PATH_SIZE]) {
    const char *place = is_automatic ? config->output.dir : config->train.resume;
    if (place == NULL) {
        return BAD_INPUT("`auto` looks in output.dir, which is not set");
    }
    if (!is_automatic && files_is_file(place)) {
        return files_format_path(path, "%s", place);
    }
    bool found = false;
    TRY(checkpoint_find_newest(place, path, &found));
    if (!found) {
        path[0] = '\0';
    }
    return found || is_automatic
               ? STATUS_OK
               : BAD_INPUT("%s: %s", place,
                           files_is_folder(place) ? "the folder holds no checkpoint"
                                                  : "no such file or folder");
}

static Status check_is_free(const RunFolder *folder, bool is_automatic) {
    static const char *const results[] = {"config.yml", "summary.json", "steps.csv", "scaling.json",
                                          "sweep.csv"};
    char newest[PATH_SIZE];
    bool has_checkpoint = false;
    TRY(checkpoint_find_newest(folder->path, newest, &has_checkpoint));
    if (has_checkpoint && is_same_file(newest, folder->checkpoint)) {
        return STATUS_OK;
    }
    /* A requeued job that never reached a checkpoint starts over in its own folder. */
    bool is_taken = has_checkpoint || holds(folder->path, "model.safetensors");
    for (int i = 0; !is_automatic && i < COUNT_OF(results); i++) {
        is_taken |= holds(folder->path, results[i]);
    }
    return is_taken ? BAD_INPUT("%s already holds a run; choose another folder%s", folder->path,
                                has_checkpoint ? ", or continue it with train.resume=auto" : "")
                    : STATUS_OK;
}

Status folder_choose(const Config *config, RunFolder *folder) {
    folder->path[0] = folder->checkpoint[0] = '\0';
    bool is_automatic = config->train.resume != NULL && strcmp(config->train.resume, "auto") == 0;
    if (config->train.resume != NULL) {
        TRY(config_blame(config, "train.resume",
                         find_checkpoint(config, is_automatic, folder->checkpoint)));
    }
    if (config->output.dir == NULL) {
        return STATUS_OK;
    }
    TRY(files_format_path(folder->path, "%s", config->output.dir));
    return config_blame(config, "output.dir", check_is_free(folder, is_automatic));
}

/* mkdir() either creates the folder or fails, so two runs in one second cannot get the same. */
static Status create_default(const char *name, char path[PATH_SIZE]) {
    char stamp[32] = "";
    struct tm now;
    if (localtime_r(&(time_t){time(NULL)}, &now) == NULL ||
        strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", &now) == 0) {
        return FAILURE("cannot read the time of day");
    }
    TRY(files_make_folders("runs"));
    TRY(files_format_path(path, "runs/%s-%s", name, stamp));
    for (int attempt = 2; mkdir(path, 0777) != 0; attempt++) {
        if (errno != EEXIST || attempt > MOST_NAME_ATTEMPTS) {
            return FAILURE("%s: cannot create the folder: %s", path, strerror(errno));
        }
        TRY(files_format_path(path, "runs/%s-%s-%d", name, stamp, attempt));
    }
    return STATUS_OK;
}

Status folder_create_empty(const char *name, RunFolder *folder) {
    return folder->path[0] != '\0' ? files_make_folders(folder->path)
                                   : create_default(name, folder->path);
}

Status folder_create(const Config *config, RunFolder *folder) {
    TRY(folder_create_empty(config->name, folder));
    char path[PATH_SIZE];
    TRY(files_format_path(path, "%s/config.yml", folder->path));
    Text yaml = {0};
    Status status = config_write_yaml(config, &yaml);
    status = status == STATUS_OK ? files_write_atomic(path, yaml.characters, yaml.length) : status;
    text_free(&yaml);
    return status;
}
