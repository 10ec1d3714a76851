/* Paths as people write them in a config, and as a resolved config holds them. */
#ifndef AMPTRAIN_TRAINER_CONFIG_PATHS_H
#define AMPTRAIN_TRAINER_CONFIG_PATHS_H

#include "core/files.h"

/* Replaces a leading ~ or ~USER, as a shell does. */
Status paths_expand_home(const char *written, char path[PATH_SIZE]);
/* Puts the working folder before a relative path, which need not exist. */
Status paths_make_absolute(const char *path, char absolute[PATH_SIZE]);

#endif
