/* One rank's step after attribution: a row of steps.csv. */
#ifndef AMPTRAIN_PROFILE_STEP_ROW_H
#define AMPTRAIN_PROFILE_STEP_ROW_H

#include "profile/records.h"

/* A row's times are the phases and then these. */
enum {
    TIME_STEP = PHASE_COUNT,
    TIME_ALLREDUCE_TOTAL,
    TIME_ALLREDUCE_WAIT,
    TIME_ENQUEUE,
    TIME_LOADER_WAIT,
    TIME_HOST_SYNC,
    TIME_COUNT
};

typedef struct StepRow {
    int64_t step;
    int64_t epoch;
    int64_t weight; /* the steps it stands for: more than one in a thinned file */
    double ms[TIME_COUNT];
    double loss; /* the mean over what was counted */
    int64_t correct;
    int64_t counted;
    double loss_scale;
    double learning_rate;
    bool skipped;
    int nonfinite_layer;
} StepRow;

/* A step over all ranks: mean times, total counts, and the loss over everything counted. */
StepRow step_row_combine(const StepRow *rows, int rank_count);

#endif
