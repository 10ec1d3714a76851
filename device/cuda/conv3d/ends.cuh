/* What the two ends of the fused kernels share: their arguments, and the norms' coefficients. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV3D_ENDS_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV3D_ENDS_CUH

#include "device/cuda/conv3d/conv3d.cuh"
#include "device/cuda/kernels/activation.cuh"
#include "device/cuda/kernels/groupnorm.cuh"

enum EndKind { END_NONE, END_NORM, END_PARTS, END_POINTWISE };

/* A tensor whose channels from `boundary` on lie in a second one. */
struct Parts {
    uint16_t *first;
    uint16_t *second;
    uint32_t boundary;

    DEVICE_INLINE uint16_t *find(uint32_t channel) const {
        return channel < boundary ? first + channel : second + (channel - boundary);
    }

    DEVICE_INLINE uint32_t pitch(uint32_t channel, uint32_t channels) const {
        return channel < boundary ? boundary : channels - boundary;
    }
};

struct Conv3dEnd {
    EndKind kind;
    Activation activation;
    EitherNorm norm;
    const uint16_t *companion; /* the addend, or SAVED */
    uint8_t *mask;
    void *output;
};

struct Conv3dArguments {
    Conv3dPlan plan;
    Parts source;
    Parts result;
    const uint16_t *filter;
    bool filter_is_settled;
    bool accumulate;
    Conv3dEnd prologue;
    void *second_output; /* the prologue's */
    Conv3dEnd epilogue;
    double *sums; /* the epilogue's */
};

template <int COUNT, int WIDTH> struct Fields {
    Pack<NUMBER_FP32, WIDTH> of[COUNT];

    DEVICE_INLINE Fields(const float *table, uint32_t pitch, uint32_t channel) {
#pragma unroll
        for (int field = 0; field < COUNT; field++) {
            of[field].load(table, field * pitch + channel);
        }
    }

    DEVICE_INLINE float normalize(int i, float value) const {
        return fmaf(value - of[FIELD_MEAN][i], of[FIELD_SCALE][i], of[FIELD_BIAS][i]);
    }

    /* The gradient of the activation's argument. */
    template <typename P>
    DEVICE_INLINE Values<WIDTH> undo(Activation activation, const P &gradient, const P &saved,
                                     uint32_t mask_bits) const {
        Values<WIDTH> gradients;
        if (activation_is_none_or_relu(activation) && mask_bits != UINT32_MAX) {
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                gradients.at[i] = (mask_bits & (1U << i)) != 0 ? gradient[i] : 0.0F;
            }
            return gradients;
        }
        Values<WIDTH> arguments;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            gradients.at[i] = gradient[i];
            arguments.at[i] = normalize(i, saved[i]);
        }
        differentiate_among<CONV3D_ACTIVATIONS>(activation, arguments, gradients);
        return gradients;
    }
};

DEVICE_INLINE void put_fields(float *table, uint32_t pitch, const NormCoefficients &norm) {
    table[FIELD_MEAN * pitch] = norm.mean;
    table[FIELD_SCALE * pitch] = norm.scale;
    table[FIELD_BIAS * pitch] = norm.shift;
}

DEVICE_INLINE uint32_t warpgroup_thread() {
    return threadIdx.x % WARPGROUP_THREADS;
}

#endif
