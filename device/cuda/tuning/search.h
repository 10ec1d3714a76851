/* The tuner's side of a search for one task's best plan. */
#ifndef AMPTRAIN_DEVICE_CUDA_TUNING_SEARCH_H
#define AMPTRAIN_DEVICE_CUDA_TUNING_SEARCH_H

#include "device/cuda/tuning/provider.h"

/* Overwrites the task's operands. `unfused` is NULL for a bare operation. */
Status search_begin(CudaDevice *cuda, const Task *task, const Plan *unfused,
                    const Plan *weight_gradient_plan, Search *search);
/* Enters the plan of the bare operation, which stays its owner's. */
void search_enter_unfused(Search *search);
/* Tries all that the provider offers. */
void search_ask(Search *search, const Provider *provider, bool preferred);

void plan_destroy_state(Plan *plan);

#endif
