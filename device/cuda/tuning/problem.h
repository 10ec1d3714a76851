/* What makes two convolution or linear tasks the same problem. Nothing here needs CUDA. */
#ifndef AMPTRAIN_DEVICE_CUDA_TUNING_PROBLEM_H
#define AMPTRAIN_DEVICE_CUDA_TUNING_PROBLEM_H

#include "device/device.h"

/* Appends one line with all that a plan may depend on: no address and no stream. */
void problem_describe(const Task *task, Text *text);

/* The window and groups; a linear layer's are those of a 1x1 convolution. */
ConvolutionParameters problem_parameters(const Operation *operation);

/* How many terms an element of the result sums, if no tap falls on padding or between strides. */
double problem_count_terms(const Operation *operation);

/* Whether the task is a forward pass whose epilogue is a bias, a ReLU or both. */
bool problem_ends_in_pointwise(const Task *task);
bool problem_ends_in_split(const Task *task);

#endif
