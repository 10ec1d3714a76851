/* Paths as people write them in a config, and as a resolved config holds them. */
#include "trainer/config/paths.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/text.h"

static const char *find_home(const char *user) {
    const char *home = getenv("HOME");
    if (user[0] == '\0' && home != NULL && home[0] != '\0') {
        return home;
    }
    const struct passwd *account = user[0] == '\0' ? getpwuid(getuid()) : getpwnam(user);
    return account != NULL ? account->pw_dir : NULL;
}

Status paths_expand_home(const char *written, char path[PATH_SIZE]) {
    if (written[0] == '\0') {
        return BAD_INPUT("the path is empty");
    }
    if (written[0] != '~') {
        return files_format_path(path, "%s", written);
    }
    int length = (int)strcspn(written, "/");
    Label user;
    TEXT_SET(user.characters, "%.*s", length - 1, written + 1);
    const char *home = find_home(user.characters);
    if (home == NULL) {
        return BAD_INPUT("there is no home folder for ~%s", user.characters);
    }
    return files_format_path(path, "%s%s", home, written + length);
}

Status paths_make_absolute(const char *path, char absolute[PATH_SIZE]) {
    if (path[0] == '/') {
        return files_format_path(absolute, "%s", path);
    }
    char folder[PATH_SIZE];
    if (getcwd(folder, sizeof folder) == NULL) {
        return FAILURE("cannot find the working folder: %s", strerror(errno));
    }
    return files_format_path(absolute, "%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path);
}
