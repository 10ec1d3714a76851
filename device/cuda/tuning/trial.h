/* Runs a plan outside the step, on the task's own operands and stream: to check it, and to time it.
 * The workspace is the tuner's scratch memory. */
#ifndef AMPTRAIN_DEVICE_CUDA_TUNING_TRIAL_H
#define AMPTRAIN_DEVICE_CUDA_TUNING_TRIAL_H

#include "device/cuda/tuning/provider.h"

typedef struct Trial {
    CudaDevice *cuda;
    const Task *task;
    const Plan *plan;                 /* what runs; or if NULL, */
    const Operation *slot;            /* this, as a kernel of its own */
    const Plan *weight_gradient_plan; /* for the task's weight gradient on its own */
} Trial;

/* Gives every operand of the task random values, the same each time, and waits. */
Status trial_fill_operands(CudaDevice *cuda, const Task *task);

/* That of the task's weight gradient on its own; `task` is room for it. */
Trial trial_of_weight_gradient(const Trial *trial, Task *task);

/* Runs once and waits. Libraries load and allocate on a first run, which a capture forbids. */
Status trial_run(const Trial *trial);
/* A first run that also checks what libraries do not promise about NaN and OUTPUT. */
Status trial_check(const Trial *trial);
/* One eager run, so with the cost of launching it. */
Status trial_time_once(const Trial *trial, double *time_us);
/* The time of one run among repeats in a graph. Fails if the plan cannot be captured. */
Status trial_time_in_graph(const Trial *trial, double *time_us);

#endif
