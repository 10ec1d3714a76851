/* Combines the ranks' rows of one step. */
#include "profile/step_row.h"

#include <math.h>

StepRow step_row_combine(const StepRow *rows, int rank_count) {
    StepRow all = {.step = rows[0].step,
                   .epoch = rows[0].epoch,
                   .weight = rows[0].weight,
                   .loss_scale = rows[0].loss_scale,
                   .learning_rate = rows[0].learning_rate,
                   .nonfinite_layer = -1};
    double loss_sum = 0;
    for (const StepRow *row = rows; row < rows + rank_count; row++) {
        for (int time = 0; time < TIME_COUNT; time++) {
            all.ms[time] += row->ms[time] / rank_count;
        }
        loss_sum += row->counted > 0 ? row->loss * (double)row->counted : 0;
        all.correct += row->correct;
        all.counted += row->counted;
        all.skipped |= row->skipped;
        all.nonfinite_layer = all.nonfinite_layer < 0 ? row->nonfinite_layer : all.nonfinite_layer;
    }
    all.loss = all.counted > 0 ? loss_sum / (double)all.counted : NAN;
    return all;
}
