/* Chooses a plan for each convolution and linear task, and remembers the choices.
 *
 * AMPTRAIN_TUNING_LOG=1 prints each search. AMPTRAIN_PROVIDER=NAME[:VARIANT] prefers that provider
 * wherever it applies, and AMPTRAIN_EXCLUDE=REGEX never runs the engines whose names match. Both
 * leave the cache alone. */
#ifndef AMPTRAIN_DEVICE_CUDA_TUNING_TUNER_H
#define AMPTRAIN_DEVICE_CUDA_TUNING_TUNER_H

#include "device/cuda/tuning/provider.h"

Status tuner_open(CudaDevice *cuda, const char *cache_folder);
void tuner_close(CudaDevice *cuda);

/* The plan has run on the task's stream, and lives as long as the device. */
Status tuner_choose(CudaDevice *cuda, const Task *task, const Plan **plan);
/* Frees the scratch memory and saves the cache. */
void tuner_finish(CudaDevice *cuda);

Status tuner_export(Device *device, Text *choices);
Status tuner_import(Device *device, const char *choices);

#endif
