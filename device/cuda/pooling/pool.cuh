/* What the two directions of the pools with a fixed window share. */
#ifndef AMPTRAIN_DEVICE_CUDA_POOLING_POOL_CUH
#define AMPTRAIN_DEVICE_CUDA_POOLING_POOL_CUH

#include "device/cuda/kernels/geometry.cuh"

/* A max pool's MASK: for each result, which tap of its window won. */
struct Winners {
    void *data;
    bool in_bytes;

    template <int WIDTH> DEVICE_INLINE void store(uint32_t index, const int (&taps)[WIDTH]) const {
        if constexpr (WIDTH == WIDE) {
            if (in_bytes) {
                uint32_t words[2] = {};
#pragma unroll
                for (int i = 0; i < WIDE; i++) {
                    words[i / 4] |= (uint32_t)taps[i] << (i % 4 * 8);
                }
                static_cast<uint2 *>(data)[index / WIDE] = make_uint2(words[0], words[1]);
                return;
            }
        }
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            if (in_bytes) {
                static_cast<uint8_t *>(data)[index + i] = (uint8_t)taps[i];
            } else {
                static_cast<int32_t *>(data)[index + i] = taps[i];
            }
        }
    }

    DEVICE_INLINE int load(uint32_t index) const {
        return in_bytes ? static_cast<const uint8_t *>(data)[index]
                        : static_cast<const int32_t *>(data)[index];
    }
};

struct PoolArguments {
    Mapping map;
    PoolParameters parameters;
    Winners winners;
    bool takes_maximum;
    Floats weights; /* by whose signs a maximum is taken */

    /* Of each tap in the average whose window is at (z, y, x) over `source`. */
    DEVICE_INLINE float weight(const Geometry &source, int z, int y, int x) const {
        auto along = [&](int axis, int at) {
            return (float)pool_divisor(&parameters, axis, (int)source.size[axis].value, at);
        };
        return 1.0F / (along(AXIS_DEPTH, z) * along(AXIS_HEIGHT, y) * along(AXIS_WIDTH, x));
    }
};

inline PoolArguments pool_arguments_make(const Operation *operation) {
    return {mapping_make(operation),
            operation->pool,
            {operand_data(operation, OPERAND_MASK),
             operation->operands[OPERAND_MASK].type == NUMBER_UINT8},
            operation->pool.mode == POOL_MAX,
            operand_floats(operation, OPERAND_WEIGHT)};
}

#endif
