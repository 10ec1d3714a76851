/* What sharing cores and GPUs does to a rank's speed, so that it is not taken for a straggler. */
#ifndef AMPTRAIN_PROFILE_FINDINGS_CONTENTION_H
#define AMPTRAIN_PROFILE_FINDINGS_CONTENTION_H

#include "profile/findings/findings.h"

/* These are slownesses: 0.5 is half as long again as the other ranks take. */

double contention_measure_slowness(const Lag *lag);
/* Healthy devices differ in speed by less than this. */
double contention_find_speed_tolerance(const Diagnosis *diagnosis, int rank);
/* The same for a rank that is slower at everything alike. */
double contention_find_uniform_tolerance(const Diagnosis *diagnosis, int rank);
/* How much slower the rank's core is, by a vote of its other three phases, which a fault in one of
 * them cannot sway. 0 unless cores of one machine differ by more than healthy ones do. */
double contention_find_core_slowness(const Diagnosis *diagnosis, int rank, Phase phase);

bool contention_has_rival_process(const Diagnosis *diagnosis, int rank);
void contention_add_slow_core(Diagnosis *diagnosis, int rank, double slowness);
/* Adds that finding if the rank's delays are steps in which it kept its core and was slower at
 * everything. */
void contention_check_slow_steps(Diagnosis *diagnosis, int rank);

#endif
