/* The run folder, and the checkpoint to resume from. Only rank 0 touches either. */
#ifndef AMPTRAIN_TRAINER_RUN_FOLDER_H
#define AMPTRAIN_TRAINER_RUN_FOLDER_H

#include "trainer/config/config.h"

typedef struct RunFolder {
    char path[PATH_SIZE];       /* empty until created, unless output.dir names it */
    char checkpoint[PATH_SIZE]; /* empty for a fresh start */
} RunFolder;

/* Writes nothing. Refuses a folder that holds results, unless this run continues them. */
Status folder_choose(const Config *config, RunFolder *folder);
/* Creates it, as runs/NAME-TIMESTAMP by default, and writes config.yml. */
Status folder_create(const Config *config, RunFolder *folder);
Status folder_create_empty(const char *name, RunFolder *folder);

#endif
