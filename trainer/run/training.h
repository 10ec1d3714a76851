/* A whole training run as a user starts it: the folder, the header, progress, checkpoints,
 * evaluation and the final weights. */
#ifndef AMPTRAIN_TRAINER_RUN_TRAINING_H
#define AMPTRAIN_TRAINER_RUN_TRAINING_H

#include "trainer/run/folder.h"
#include "trainer/run/run.h"

/* Rank 0 gets the folder, and the summary of any run that reached its steps, even a failed one.
 * A signal that stops it is a failure, so that no script takes the run for finished. */
Status training_run(const Config *config, const Group *group, RunFolder *folder, Summary **summary);

#endif
