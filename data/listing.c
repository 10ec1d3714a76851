/* Walks class folders. Only names are read, never contents, so that a million images are listed in
 * seconds. The order is that of the names' bytes, the same in any locale and on any file system. */
#include "data/listing.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "core/files.h"
#include "core/memory.h"

static const char *const image_extensions[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", NULL};
static const char *const other_extensions[] = {".bmp", ".gif",  ".pgm",  ".ppm",
                                               ".tif", ".tiff", ".webp", NULL};

typedef struct Ancestor {
    struct stat identity;
    const struct Ancestor *parent;
} Ancestor;

static Status add_name(Names *names, const char *folder, const char *name) {
    char path[PATH_SIZE];
    TRY(files_format_path(path, "%s%s%s", folder, folder[0] != '\0' ? "/" : "", name));
    TRY(RESERVE(names->items, names->capacity, names->count + 1));
    names->items[names->count] = strdup(path);
    if (names->items[names->count] == NULL) {
        return FAILURE("out of memory for the names of %d files", names->count);
    }
    names->count++;
    return STATUS_OK;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void sort_names(Names *names, int first, int (*compare)(const void *, const void *)) {
    if (names->count > first) {
        qsort(names->items + first, (size_t)(names->count - first), sizeof *names->items, compare);
    }
}

/* By folder, and then by name. */
static int compare_paths(const void *left, const void *right) {
    const char *left_path = *(char *const *)left;
    const char *right_path = *(char *const *)right;
    size_t left_length = (size_t)(strrchr(left_path, '/') - left_path);
    size_t right_length = (size_t)(strrchr(right_path, '/') - right_path);
    if (left_length == right_length) {
        return strcmp(left_path, right_path);
    }
    int order = memcmp(left_path, right_path, MINIMUM(left_length, right_length));
    return order != 0 ? order : (left_length < right_length ? -1 : 1);
}

static bool is_hidden(const char *name) {
    return name[0] == '.' || strcmp(name, "__MACOSX") == 0 || strcmp(name, "__pycache__") == 0 ||
           strcmp(name, "lost+found") == 0;
}

static bool is_folder(DIR *stream, const struct dirent *entry) {
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) {
        return entry->d_type == DT_DIR;
    }
    struct stat details;
    return fstatat(dirfd(stream), entry->d_name, &details, 0) == 0 && S_ISDIR(details.st_mode);
}

/* `files` may be NULL. */
static Status read_folder(const char *folder, Names *folders, Names *files) {
    DIR *stream = opendir(folder);
    if (stream == NULL) {
        return BAD_INPUT("%s: cannot list: %s", folder, strerror(errno));
    }
    Status status = STATUS_OK;
    while (status == STATUS_OK) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (entry == NULL) {
            status =
                errno == 0 ? status : BAD_INPUT("%s: cannot list: %s", folder, strerror(errno));
            break;
        }
        Names *names = is_folder(stream, entry) ? folders : files;
        if (names != NULL && !is_hidden(entry->d_name)) {
            status = add_name(names, "", entry->d_name);
        }
    }
    (void)closedir(stream);
    return status;
}

Status listing_find_folders(const char *folder, Names *names) {
    TRY(read_folder(folder, names, NULL));
    sort_names(names, 0, compare_names);
    return STATUS_OK;
}

static bool has_extension(const char *name, const char *const *extensions) {
    const char *dot = strrchr(name, '.');
    for (; dot != NULL && *extensions != NULL; extensions++) {
        if (strcasecmp(dot, *extensions) == 0) {
            return true;
        }
    }
    return false;
}

static Status enter_folder(const char *path, Ancestor *self) {
    if (stat(path, &self->identity) != 0) {
        return BAD_INPUT("%s: cannot list: %s", path, strerror(errno));
    }
    for (const Ancestor *other = self->parent; other != NULL; other = other->parent) {
        if (other->identity.st_dev == self->identity.st_dev &&
            other->identity.st_ino == self->identity.st_ino) {
            return BAD_INPUT("%s is a link to a folder that contains it", path);
        }
    }
    return STATUS_OK;
}

static Status walk(const char *root, const char *folder, const Ancestor *parent, Names *paths,
                   int *unsupported) {
    char path[PATH_SIZE];
    Ancestor self = {.parent = parent};
    TRY(files_format_path(path, "%s/%s", root, folder));
    TRY(enter_folder(path, &self));
    Names folders = {0};
    Names files = {0};
    Status status = read_folder(path, &folders, &files);
    for (int i = 0; status == STATUS_OK && i < files.count; i++) {
        if (has_extension(files.items[i], image_extensions)) {
            status = add_name(paths, folder, files.items[i]);
        }
        *unsupported += has_extension(files.items[i], other_extensions);
    }
    for (int i = 0; status == STATUS_OK && i < folders.count; i++) {
        status = files_format_path(path, "%s/%s", folder, folders.items[i]);
        status = status == STATUS_OK ? walk(root, path, &self, paths, unsupported) : status;
    }
    listing_free(&files);
    listing_free(&folders);
    return status;
}

Status listing_add_images(const char *root, const char *folder, Names *paths, int *unsupported) {
    int first = paths->count;
    TRY(walk(root, folder, NULL, paths, unsupported));
    sort_names(paths, first, compare_paths);
    return STATUS_OK;
}

int listing_find_name(const Names *sorted, const char *name) {
    char **match = sorted->count == 0 ? NULL
                                      : bsearch(&name, sorted->items, (size_t)sorted->count,
                                                sizeof *sorted->items, compare_names);
    return match != NULL ? (int)(match - sorted->items) : -1;
}

void listing_free(Names *names) {
    for (int i = 0; i < names->count; i++) {
        free(names->items[i]);
    }
    free(names->items);
    *names = (Names){0};
}
