/* Splits work among threads. The split depends only on its arguments, never on which threads the
 * OpenMP runtime grants, so sums that are combined part by part repeat bit for bit. */
#ifndef AMPTRAIN_DEVICE_CPU_PARALLEL_H
#define AMPTRAIN_DEVICE_CPU_PARALLEL_H

#include <stdint.h>

/* About this many elements of light work repay waking a thread. */
enum { PARALLEL_GRAIN = 16384 };

typedef struct Part {
    int index; /* below the thread count */
    int64_t begin;
    int64_t end;
} Part;

typedef void (*PartFunction)(const void *context, Part part);

/* Covers `count` items of about `item_cost` elements each, and returns the number of parts: at
 * least one. FP32 subnormals, which cost some processors a hundred cycles each, count as zero
 * meanwhile. FP16 subnormals are normal in FP32, so they are kept. */
int parallel_run(int threads, int64_t count, int64_t item_cost, PartFunction function,
                 const void *context);

/* The caller's own settings, to be put back. */
typedef struct ThreadSettings {
    int threads;
    uint64_t float_mode;
} ThreadSettings;

/* Gives a library's parallel regions the same thread count and treatment of subnormals. */
ThreadSettings parallel_enter_library(int threads);
void parallel_leave_library(int threads, ThreadSettings previous);

#endif
