/* Number formats and conversions between them on the host. */
#ifndef AMPTRAIN_CORE_NUMBER_H
#define AMPTRAIN_CORE_NUMBER_H

#include <stddef.h>
#include <stdint.h>

/* "Float type" in other headers means one of the first three. */
typedef enum NumberType {
    NUMBER_FP32,
    NUMBER_FP16,
    NUMBER_BF16,
    NUMBER_FP64,
    NUMBER_UINT8,
    NUMBER_INT32,
    NUMBER_INT64,
    NUMBER_TYPE_COUNT
} NumberType;

/* What a user chooses: a storage type, and for FP32 storage whether products may use TF32. */
typedef enum Precision {
    PRECISION_FP32,
    PRECISION_TF32,
    PRECISION_FP16,
    PRECISION_BF16,
    PRECISION_COUNT
} Precision;

size_t number_size(NumberType type);
const char *number_name(NumberType type);
const char *precision_name(Precision precision);
NumberType precision_storage(Precision precision);

/* Convert `count` values of any type; vectorized for the float types. Narrowing rounds to the
 * nearest even value, overflows to infinity and keeps NaN. */
void number_widen(NumberType type, const void *source, float *target, size_t count);
void number_narrow(NumberType type, const float *source, void *target, size_t count);

/* One element, for code that is not on a hot path. */
double number_load(NumberType type, const void *values, int64_t index);
void number_store(NumberType type, void *values, int64_t index, double value);

#endif
