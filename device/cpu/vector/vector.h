/* FP32 vectors of the instruction set being compiled, and their loads and stores in every float
 * type. The only intrinsics of the back end are here. A `count` is the number of elements that
 * remain: lanes past it load as zero and are not stored. */
#ifndef AMPTRAIN_DEVICE_CPU_VECTOR_VECTOR_H
#define AMPTRAIN_DEVICE_CPU_VECTOR_VECTOR_H

#include <string.h>

#include "device/cpu/routine.h"

/* Each build of a function with external linkage gets its own name. */
#define JOIN_NAMES(name, suffix) name##_##suffix
#define WITH_SUFFIX(name, suffix) JOIN_NAMES(name, suffix)
#define VARIANT(name) WITH_SUFFIX(name, INSTRUCTION_SET)

/* Inlining is what turns a type or a tile size into a constant. */
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED _Pragma("GCC unroll 16")

/* Steps a pointer or an index where the compiler cannot follow. It would otherwise work out every
 * address of an unrolled tile beforehand, and keep them on the stack. */
#define ADVANCE(place, step)                                                                       \
    do {                                                                                           \
        (place) += (step);                                                                         \
        __asm__ volatile("" : "+r"(place));                                                        \
    } while (0)

#if defined(__AVX512F__)
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif

typedef float Vector __attribute__((vector_size(LANES * 4)));
typedef int32_t Integers __attribute__((vector_size(LANES * 4))); /* comparisons give 0 or -1 */
typedef uint32_t Words __attribute__((vector_size(LANES * 4)));
typedef uint16_t Halves __attribute__((vector_size(LANES * 2)));

#if defined(__AVX512F__)
#include <immintrin.h>

INLINE Vector widen_fp16(Halves halves) {
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE Halves narrow_fp16(Vector vector) {
    return (Halves)_mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT);
}

INLINE Words extend_halves(Halves halves) {
    return (Words)_mm512_cvtepu16_epi32((__m256i)halves);
}

INLINE Halves truncate_words(Words words) {
    return (Halves)_mm512_cvtepi32_epi16((__m512i)words);
}

INLINE unsigned condition_bits(Integers condition) {
    return _mm512_test_epi32_mask((__m512i)condition, (__m512i)condition);
}
#elif defined(__AVX2__) && defined(__F16C__)
#include <immintrin.h>

INLINE Vector widen_fp16(Halves halves) {
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE Halves narrow_fp16(Vector vector) {
    return (Halves)_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT);
}

INLINE Words extend_halves(Halves halves) {
    return (Words)_mm256_cvtepu16_epi32((__m128i)halves);
}

INLINE Halves truncate_words(Words words) {
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)words),
                                    _mm256_extracti128_si256((__m256i)words, 1));
}

INLINE unsigned condition_bits(Integers condition) {
    return (unsigned)_mm256_movemask_ps((__m256)condition);
}
#else
INLINE Vector widen_fp16(Halves halves) {
    Vector vector;
    number_widen(NUMBER_FP16, &halves, (float *)&vector, LANES);
    return vector;
}

INLINE Halves narrow_fp16(Vector vector) {
    Halves halves;
    number_narrow(NUMBER_FP16, (const float *)&vector, &halves, LANES);
    return halves;
}

INLINE Words extend_halves(Halves halves) {
    return __builtin_convertvector(halves, Words);
}

INLINE Halves truncate_words(Words words) {
    return __builtin_convertvector(words, Halves);
}

INLINE unsigned condition_bits(Integers condition) {
    unsigned bits = 0;
    for (int lane = 0; lane < LANES; lane++) {
        bits |= (unsigned)condition[lane] & (1U << lane);
    }
    return bits;
}
#endif

INLINE Integers condition_from_bits(unsigned bits) {
    static const int32_t lane_bits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                        256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    Integers selectors;
    memcpy(&selectors, lane_bits, sizeof selectors);
    return (selectors & (int32_t)bits) == selectors;
}

INLINE Vector vector_broadcast(float value) {
    return value - (Vector){0}; /* subtracting zero is exact even for -0, so it compiles away */
}

INLINE Vector vector_keep(Integers condition, Vector vector) {
    return (Vector)(condition & (Integers)vector);
}

INLINE Integers integers_select(Integers condition, Integers chosen, Integers otherwise) {
    return (condition & chosen) | (~condition & otherwise);
}

INLINE Integers vector_is_nan(Vector vector) {
    return ((Integers)vector & INT32_MAX) > 0x7F800000;
}

/* True for NaN, which a ReLU lets through. */
INLINE Integers vector_passes_relu(Vector vector) {
    return ~(vector <= 0);
}

INLINE Halves narrow_bf16(Vector vector) {
    Words bits = (Words)vector;
    Words rounded = bits + 0x7FFF + ((bits >> 16) & 1);
    Integers kept =
        integers_select(vector_is_nan(vector), (Integers)(bits | 0x400000), (Integers)rounded);
    return truncate_words((Words)kept >> 16);
}

INLINE Vector vector_read(const float *values) {
    Vector vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

INLINE void vector_write(float *values, Vector vector) {
    memcpy(values, &vector, sizeof vector);
}

Vector VARIANT(vector_load_partial)(NumberType type, const void *values, int64_t index, int count);
void VARIANT(vector_store_partial)(NumberType type, void *values, int64_t index, int count,
                                   Vector vector);

INLINE Vector vector_load(NumberType type, const void *values, int64_t index, int64_t count) {
    if (__builtin_expect(count < LANES, 0)) {
        return VARIANT(vector_load_partial)(type, values, index, (int)count);
    }
    if (type == NUMBER_FP32) {
        return vector_read((const float *)values + index);
    }
    Halves halves;
    memcpy(&halves, (const uint16_t *)values + index, sizeof halves);
    return type == NUMBER_FP16 ? widen_fp16(halves) : (Vector)(extend_halves(halves) << 16);
}

INLINE void vector_store(NumberType type, void *values, int64_t index, int64_t count,
                         Vector vector) {
    if (__builtin_expect(count < LANES, 0)) {
        VARIANT(vector_store_partial)(type, values, index, (int)count, vector);
    } else if (type == NUMBER_FP32) {
        vector_write((float *)values + index, vector);
    } else {
        Halves halves = type == NUMBER_FP16 ? narrow_fp16(vector) : narrow_bf16(vector);
        memcpy((uint16_t *)values + index, &halves, sizeof halves);
    }
}

INLINE void vector_deliver(NumberType type, void *values, int64_t index, int64_t count,
                           Vector vector, bool accumulate) {
    if (accumulate) {
        vector += vector_load(type, values, index, count);
    }
    vector_store(type, values, index, count, vector);
}

/* Calls an INLINE function with its first argument, a float type, as a constant. */
#define FOR_TYPE(function, type, ...)                                                              \
    ((type) == NUMBER_FP32   ? function(NUMBER_FP32, __VA_ARGS__)                                  \
     : (type) == NUMBER_FP16 ? function(NUMBER_FP16, __VA_ARGS__)                                  \
                             : function(NUMBER_BF16, __VA_ARGS__))

void VARIANT(convert_span)(const Conversion *conversion);
void VARIANT(convert_in_parallel)(const Conversion *conversion, int threads);

#endif
