/* Marks the few small functions that host code and kernels must compute identically. They live in
 * headers so that both compilers see the same source. */
#ifndef AMPTRAIN_CORE_PORTABLE_H
#define AMPTRAIN_CORE_PORTABLE_H

#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline __attribute__((unused))
#endif

#endif
