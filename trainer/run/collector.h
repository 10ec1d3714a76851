/* Carries step records to rank 0 in batches, where a thread hands them to the recorder. Neither the
 * transfer nor the writing is on a step's path. */
#ifndef AMPTRAIN_TRAINER_RUN_COLLECTOR_H
#define AMPTRAIN_TRAINER_RUN_COLLECTOR_H

#include "comm/group.h"
#include "profile/recorder.h"

typedef struct Collector Collector;

/* `recorder` is rank 0's, and NULL elsewhere. */
Status collector_open(const Group *group, Recorder *recorder, int stamp_count, int batch_steps,
                      Collector **opened);
/* On rank 0, from any thread: marks the records so far as those of a failed run. */
void collector_abandon(Collector *collector, const char *reason);
void collector_close(Collector *collector); /* accepts NULL */

Status collector_add(Collector *collector, const StepRecord *record);
/* All ranks call it at the same step. After it the recorder has every record, and is free to use.
 */
Status collector_flush(Collector *collector);

#endif
