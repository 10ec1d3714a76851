/* Progress on standard error: a bar that redraws itself on a terminal, plain lines in a log. */
#ifndef AMPTRAIN_TRAINER_RUN_PROGRESS_H
#define AMPTRAIN_TRAINER_RUN_PROGRESS_H

#include "trainer/run/run.h"

typedef struct ProgressMeter {
    int columns; /* of the terminal; 0 for a log */
    bool is_drawn;
    int64_t shown_ns;
    int64_t shown_step;
    double steps_per_s;
} ProgressMeter;

ProgressMeter progress_start(const Run *run);
/* Shows nothing unless it is time to, or the run has reached its last step. */
void progress_update(ProgressMeter *meter, const Run *run);
/* Before any other message, so that it gets a line of its own. */
void progress_interrupt(ProgressMeter *meter);

#endif
