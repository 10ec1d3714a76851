/* Activation functions, with one formula for the host and for kernels. To add one, give it a kind,
 * a value and a derivative here and a row in activation.c: that makes it a layer type too. */
#ifndef AMPTRAIN_CORE_ACTIVATION_H
#define AMPTRAIN_CORE_ACTIVATION_H

#include <math.h>
#include <stdbool.h>

#include "core/portable.h"

typedef enum ActivationKind {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_RELU6,
    ACTIVATION_LEAKY_RELU,
    ACTIVATION_ELU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_TANH,
    ACTIVATION_HARDSIGMOID,
    ACTIVATION_HARDSWISH,
    ACTIVATION_MISH,
    ACTIVATION_SILU,
    ACTIVATION_KIND_COUNT
} ActivationKind;

typedef struct Activation {
    ActivationKind kind;
    float alpha; /* for the kinds that have a parameter */
} Activation;

typedef struct ActivationTraits {
    const char *name;
    /* The derivative is the same at the result as at the argument, so the function can run in
     * place and backward can read its result. */
    bool in_place;
    const char *alpha_key; /* in a config; NULL: it has no parameter */
    float default_alpha;
} ActivationTraits;

extern const ActivationTraits ACTIVATIONS[ACTIVATION_KIND_COUNT];

/* What libraries and the fused convolutions can apply, and what a mask of bits can undo. */
PORTABLE bool activation_is_none_or_relu(Activation activation) {
    return activation.kind <= ACTIVATION_RELU;
}

PORTABLE float activation_sigmoid(float x) {
#ifdef __CUDA_ARCH__ /* four instructions, within a few roundings */
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * -1.44269504F));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + x));
    return x;
#else
    return 1 / (1 + expf(-x));
#endif
}

/* The derivative of x * sigmoid(u), given x times the derivative of u. It starts from the smaller
 * of the sigmoid and its complement, which has all its digits. */
PORTABLE float activation_gate_slope(float u, float stretch) {
    float tail = activation_sigmoid(-fabsf(u));
    return (u > 0 ? 1 - tail : tail) + stretch * tail * (1 - tail);
}

/* NaN stays NaN, so that an overflow reaches the check: fminf() and fmaxf() would drop it. */
PORTABLE float activation_relu6(float x) {
    return x <= 0 ? 0 : x >= 6 ? 6 : x;
}

PORTABLE float activation_normal_cdf(float x) {
    return 0.5F + 0.5F * erff(0.70710678F * x);
}

/* The sigmoid of this is the tanh approximation of the same. */
PORTABLE float activation_gelu_logit(float x) {
    return x * (1.59576912F + 0.07135482F * x * x);
}

/* With this n, tanh(softplus(x)) = n / (n + 2). */
PORTABLE float activation_mish_term(float x) {
    float power = expf(x < 20 ? x : 20);
    return power * (power + 2);
}

PORTABLE float activation_value(Activation activation, float x) {
    switch (activation.kind) {
    case ACTIVATION_RELU:
        return x <= 0 ? 0 : x;
    case ACTIVATION_RELU6:
        return activation_relu6(x);
    case ACTIVATION_LEAKY_RELU:
        return x <= 0 ? activation.alpha * x : x;
    case ACTIVATION_ELU:
        return x <= 0 ? activation.alpha * expm1f(x) : x;
    case ACTIVATION_GELU:
        return x * activation_normal_cdf(x);
    case ACTIVATION_GELU_TANH:
        return x * activation_sigmoid(activation_gelu_logit(x));
    case ACTIVATION_SIGMOID:
        return activation_sigmoid(x);
    case ACTIVATION_TANH:
        return tanhf(x);
    case ACTIVATION_HARDSIGMOID:
        return activation_relu6(x + 3) * (1.0F / 6);
    case ACTIVATION_HARDSWISH:
        return x * activation_relu6(x + 3) * (1.0F / 6);
    case ACTIVATION_MISH:
        return x * (activation_mish_term(x) / (activation_mish_term(x) + 2));
    case ACTIVATION_SILU:
        return x * activation_sigmoid(x);
    default:
        return x;
    }
}

/* `gradient` times the derivative at `x`. At a kink it is PyTorch's. */
PORTABLE float activation_gradient(Activation activation, float x, float gradient) {
    float y = 0;
    switch (activation.kind) {
    case ACTIVATION_RELU:
        return x <= 0 ? 0 : gradient;
    case ACTIVATION_RELU6:
        return x <= 0 || x >= 6 ? 0 : gradient;
    case ACTIVATION_LEAKY_RELU:
        return x <= 0 ? activation.alpha * gradient : gradient;
    case ACTIVATION_ELU:
        return x <= 0 ? activation.alpha * expf(x) * gradient : gradient;
    case ACTIVATION_GELU:
        return gradient * (activation_normal_cdf(x) + 0.39894228F * x * expf(-0.5F * x * x));
    case ACTIVATION_GELU_TANH:
        return gradient * activation_gate_slope(activation_gelu_logit(x),
                                                x * (1.59576912F + 0.21406445F * x * x));
    case ACTIVATION_SIGMOID:
        y = activation_sigmoid(x);
        return gradient * y * (1 - y);
    case ACTIVATION_TANH:
        y = tanhf(x);
        return gradient * (1 - y * y);
    case ACTIVATION_HARDSIGMOID:
        return x <= -3 || x >= 3 ? 0 : gradient * (1.0F / 6);
    case ACTIVATION_HARDSWISH:
        return x <= -3 ? 0 : x >= 3 ? gradient : gradient * (x * (1.0F / 3) + 0.5F);
    case ACTIVATION_MISH:
        y = 2 / (activation_mish_term(x) + 2); /* 1 - tanh */
        return gradient * y * (activation_mish_term(x) / 2 + x * activation_sigmoid(x) * (2 - y));
    case ACTIVATION_SILU:
        return gradient * activation_gate_slope(x, x);
    default:
        return gradient;
    }
}

#endif
