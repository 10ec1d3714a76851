/* Keeps two live jobs out of one run folder. The lock is the kernel's, so it ends with the process
 * however that ends. On a file system without locks, taking it does nothing. */
#ifndef AMPTRAIN_TRAINER_RUN_FOLDER_LOCK_H
#define AMPTRAIN_TRAINER_RUN_FOLDER_LOCK_H

#include <stdbool.h>

#include "core/status.h"

/* Starts as {0}. */
typedef struct FolderLock {
    bool is_held;
    int descriptor;
} FolderLock;

/* Also removes the half-written files that a killed job left. */
Status folder_lock_take(const char *folder, FolderLock *lock);
void folder_lock_release(FolderLock *lock);

#endif
