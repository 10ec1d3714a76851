/* The tuner's side of a search for one task's best plan. */
#ifndef AMPTRAIN_DEVICE_CUDA_SEARCH_H
#define AMPTRAIN_DEVICE_CUDA_SEARCH_H

#include "device/cuda/provider.h"

/* Overwrites the task's operands. */
Status search_begin(CudaDevice *cuda, const Task *task, Search *search);
/* Enters a plan that stays its owner's: that of the bare operation. */
void search_enter(Search *search, const Plan *plan);
/* Tries all that the provider offers. */
void search_ask(Search *search, const Provider *provider, bool preferred);

void plan_destroy_state(Plan *plan);

#endif
