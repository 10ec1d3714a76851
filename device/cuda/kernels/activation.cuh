/* An activation of any kind on the elements of a pack. All but the cheapest are real calls: with
 * every kind inlined into each unrolled row of each kernel, the code would grow a hundredfold. */
#ifndef AMPTRAIN_DEVICE_CUDA_KERNELS_ACTIVATION_CUH
#define AMPTRAIN_DEVICE_CUDA_KERNELS_ACTIVATION_CUH

#include "device/cuda/kernels/numbers.cuh"

/* Passed by value, so that it stays in registers. */
template <int WIDTH> struct Values { float at[WIDTH]; };

constexpr uint32_t ALL_ACTIVATIONS = (1U << ACTIVATION_KIND_COUNT) - 1;
constexpr uint32_t INLINED_ACTIVATIONS =
    1U << ACTIVATION_RELU6 | 1U << ACTIVATION_LEAKY_RELU | 1U << ACTIVATION_SILU;

/* Calls `use` with the kind as a constant, so that the choice is made once for many values. False
 * if the kind has no bit in KINDS. */
template <uint32_t KINDS, int KIND = 0, typename Use>
DEVICE_INLINE bool with_kind_among(Activation activation, Use use) {
    if constexpr ((KINDS >> KIND & 1) != 0) {
        if (activation.kind == KIND) {
            use(Activation{(ActivationKind)KIND, activation.alpha});
            return true;
        }
    }
    if constexpr (KINDS >> KIND > 1) {
        return with_kind_among<KINDS, KIND + 1>(activation, use);
    } else {
        return false;
    }
}

template <uint32_t KINDS, int WIDTH>
DEVICE_INLINE bool activate_among(Activation activation, Values<WIDTH> &values) {
    return with_kind_among<KINDS>(activation, [&](Activation known) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            values.at[i] = activation_value(known, values.at[i]);
        }
    });
}

template <uint32_t KINDS, int WIDTH>
DEVICE_INLINE bool differentiate_among(Activation activation, const Values<WIDTH> &arguments,
                                       Values<WIDTH> &gradients) {
    return with_kind_among<KINDS>(activation, [&](Activation known) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            gradients.at[i] = activation_gradient(known, arguments.at[i], gradients.at[i]);
        }
    });
}

template <int WIDTH>
static __device__ __noinline__ Values<WIDTH> activate_any(Activation activation,
                                                          Values<WIDTH> values) {
    activate_among<ALL_ACTIVATIONS>(activation, values);
    return values;
}

template <int WIDTH>
static __device__ __noinline__ Values<WIDTH>
differentiate_any(Activation activation, Values<WIDTH> arguments, Values<WIDTH> gradients) {
    differentiate_among<ALL_ACTIVATIONS>(activation, arguments, gradients);
    return gradients;
}

template <int WIDTH>
DEVICE_INLINE Values<WIDTH> activate(Activation activation, Values<WIDTH> values) {
    return activate_among<INLINED_ACTIVATIONS>(activation, values)
               ? values
               : activate_any(activation, values);
}

template <int WIDTH>
DEVICE_INLINE Values<WIDTH> differentiate(Activation activation, Values<WIDTH> arguments,
                                          Values<WIDTH> gradients) {
    return differentiate_among<INLINED_ACTIVATIONS>(activation, arguments, gradients)
               ? gradients
               : differentiate_any(activation, arguments, gradients);
}

#endif
