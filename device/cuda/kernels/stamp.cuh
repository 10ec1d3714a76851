/* The device's clock, and a time stamp as a kernel's argument. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_STAMP_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_STAMP_CUH

#include "device/cuda/kernels/launcher.cuh"

DEVICE_INLINE int64_t clock_read_ns() {
    int64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
    return now;
}

struct Stamp {
    int64_t *time_ns;       /* NULL: there is none to take */
    volatile int64_t *copy; /* for the host to watch; or NULL */

    /* Any thread may call it, once the kernel's predecessor has ended. */
    DEVICE_INLINE void take() const {
        if (time_ns == nullptr || (threadIdx.x | blockIdx.x | blockIdx.y) != 0) {
            return;
        }
        int64_t now_ns = clock_read_ns();
        *time_ns = now_ns;
        if (copy != nullptr) {
            *copy = now_ns;
        }
    }
};

inline Stamp stamp_make(const Operation *stamp) {
    return stamp == nullptr ? Stamp{}
                            : Stamp{operand_data<int64_t>(stamp, OPERAND_OUTPUT),
                                    operand_data<int64_t>(stamp, OPERAND_SECOND_OUTPUT)};
}

#endif
