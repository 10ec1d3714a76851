#include "core/number.h"

#include <math.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

size_t number_size(NumberType type) {
    static const size_t sizes[NUMBER_TYPE_COUNT] = {4, 2, 2, 8, 1, 4, 8};
    return sizes[type];
}

const char *number_name(NumberType type) {
    static const char *const names[NUMBER_TYPE_COUNT] = {"fp32",  "fp16",  "bf16", "fp64",
                                                         "uint8", "int32", "int64"};
    return names[type];
}

const char *precision_name(Precision precision) {
    static const char *const names[PRECISION_COUNT] = {"fp32", "tf32", "fp16", "bf16"};
    return names[precision];
}

NumberType precision_storage(Precision precision) {
    static const NumberType types[PRECISION_COUNT] = {NUMBER_FP32, NUMBER_FP32, NUMBER_FP16,
                                                      NUMBER_BF16};
    return types[precision];
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float widen_fp16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7FFFU;
    if (magnitude < 0x0400) {
        return float_from_bits(sign | float_to_bits((float)magnitude * 0x1p-24F));
    }
    uint32_t exponent_shift = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
    return float_from_bits(sign | ((magnitude << 13) + (exponent_shift << 23)));
}

static inline uint16_t narrow_fp16(float value) {
    uint32_t sign = (float_to_bits(value) >> 16) & 0x8000;
    uint32_t magnitude = float_to_bits(value) & 0x7FFFFFFF;
    if (magnitude >= 0x47800000) { /* 65536 */
        return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    }
    if (magnitude < 0x38800000) {
        /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds. */
        return (uint16_t)(sign | (float_to_bits(fabsf(value) + 0.5F) - float_to_bits(0.5F)));
    }
    uint32_t rounded = magnitude + 0x0FFF + ((magnitude >> 13) & 1);
    return (uint16_t)(sign | ((rounded >> 13) - ((127 - 15) << 10)));
}

static inline uint16_t narrow_bf16(float value) {
    uint32_t bits = float_to_bits(value);
    uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
    return (uint16_t)((isnan(value) ? bits | 0x00400000 : rounded) >> 16);
}

/* The *_blocks functions convert as many values as they can quickly, and return how many. */
#ifdef __x86_64__
#define WIDE_VECTORS __attribute__((target("avx2,f16c")))

static int has_wide_vectors(void) {
    return __builtin_cpu_supports("avx2"); /* every such processor has F16C too */
}

WIDE_VECTORS static size_t widen_fp16_blocks(const uint16_t *source, float *target, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        _mm256_storeu_ps(target + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(source + i))));
    }
    return i;
}

WIDE_VECTORS static size_t narrow_fp16_blocks(const float *source, uint16_t *target, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        _mm_storeu_si128((void *)(target + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(source + i), _MM_FROUND_TO_NEAREST_INT));
    }
    return i;
}
#else
#define WIDE_VECTORS

static int has_wide_vectors(void) {
    return 1;
}

static size_t widen_fp16_blocks(const uint16_t *source, float *target, size_t count) {
    for (size_t i = 0; i < count; i++) {
        target[i] = widen_fp16(source[i]);
    }
    return count;
}

static size_t narrow_fp16_blocks(const float *source, uint16_t *target, size_t count) {
    for (size_t i = 0; i < count; i++) {
        target[i] = narrow_fp16(source[i]);
    }
    return count;
}
#endif

WIDE_VECTORS static size_t widen_bf16_blocks(const uint16_t *source, float *target, size_t count) {
    for (size_t i = 0; i < count; i++) {
        target[i] = float_from_bits((uint32_t)source[i] << 16);
    }
    return count;
}

WIDE_VECTORS static size_t narrow_bf16_blocks(const float *source, uint16_t *target, size_t count) {
    for (size_t i = 0; i < count; i++) {
        target[i] = narrow_bf16(source[i]);
    }
    return count;
}

void number_widen(NumberType type, const void *source, float *target, size_t count) {
    size_t done = 0;
    if (type == NUMBER_FP32 && count > 0) {
        memmove(target, source, count * sizeof(float));
        done = count;
    } else if (type == NUMBER_FP16 && has_wide_vectors()) {
        done = widen_fp16_blocks(source, target, count);
    } else if (type == NUMBER_BF16 && has_wide_vectors()) {
        done = widen_bf16_blocks(source, target, count);
    }
    for (; done < count; done++) {
        target[done] = (float)number_load(type, source, (int64_t)done);
    }
}

void number_narrow(NumberType type, const float *source, void *target, size_t count) {
    size_t done = 0;
    if (type == NUMBER_FP32 && count > 0) {
        memmove(target, source, count * sizeof(float));
        done = count;
    } else if (type == NUMBER_FP16 && has_wide_vectors()) {
        done = narrow_fp16_blocks(source, target, count);
    } else if (type == NUMBER_BF16 && has_wide_vectors()) {
        done = narrow_bf16_blocks(source, target, count);
    }
    for (; done < count; done++) {
        number_store(type, target, (int64_t)done, source[done]);
    }
}

double number_load(NumberType type, const void *values, int64_t index) {
    switch (type) {
    case NUMBER_FP32:
        return ((const float *)values)[index];
    case NUMBER_FP16:
        return widen_fp16(((const uint16_t *)values)[index]);
    case NUMBER_BF16:
        return float_from_bits((uint32_t)((const uint16_t *)values)[index] << 16);
    case NUMBER_FP64:
        return ((const double *)values)[index];
    case NUMBER_UINT8:
        return ((const uint8_t *)values)[index];
    case NUMBER_INT32:
        return ((const int32_t *)values)[index];
    default:
        return (double)((const int64_t *)values)[index];
    }
}

void number_store(NumberType type, void *values, int64_t index, double value) {
    switch (type) {
    case NUMBER_FP32:
        ((float *)values)[index] = (float)value;
        break;
    case NUMBER_FP16:
        ((uint16_t *)values)[index] = narrow_fp16((float)value);
        break;
    case NUMBER_BF16:
        ((uint16_t *)values)[index] = narrow_bf16((float)value);
        break;
    case NUMBER_FP64:
        ((double *)values)[index] = value;
        break;
    case NUMBER_UINT8:
        ((uint8_t *)values)[index] = (uint8_t)value;
        break;
    case NUMBER_INT32:
        ((int32_t *)values)[index] = (int32_t)value;
        break;
    default:
        ((int64_t *)values)[index] = (int64_t)value;
    }
}
