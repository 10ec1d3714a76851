/* The ends of arrays, and conversion of whole arrays between float types. */
#include "device/cpu/vector/vector.h"

Vector VARIANT(vector_load_partial)(NumberType type, const void *values, int64_t index, int count) {
    float padded[LANES] = {0};
    size_t size = type == NUMBER_FP32 ? 4 : 2;
    memcpy(padded, (const char *)values + (size_t)index * size, (size_t)count * size);
    return vector_load(type, padded, 0, LANES);
}

void VARIANT(vector_store_partial)(NumberType type, void *values, int64_t index, int count,
                                   Vector vector) {
    float padded[LANES];
    size_t size = type == NUMBER_FP32 ? 4 : 2;
    vector_store(type, padded, 0, LANES, vector);
    memcpy((char *)values + (size_t)index * size, padded, (size_t)count * size);
}

INLINE void convert_range(NumberType target_type, Conversion conversion, int64_t begin,
                          int64_t end) {
    for (int64_t i = begin; i < end; i += LANES) {
        Vector value = vector_load(conversion.source_type, conversion.source, i, end - i);
        vector_deliver(target_type, conversion.target, i, end - i, value * conversion.scale,
                       conversion.accumulate);
    }
}

static void convert_part(const void *context, Part part) {
    const Conversion *conversion = context;
    FOR_TYPE(convert_range, conversion->target_type, *conversion, part.begin * LANES,
             MINIMUM(part.end * LANES, conversion->count));
}

void VARIANT(convert_span)(const Conversion *conversion) {
    convert_part(conversion, (Part){0, 0, DIVIDE_UP(conversion->count, LANES)});
}

void VARIANT(convert_in_parallel)(const Conversion *conversion, int threads) {
    parallel_run(threads, DIVIDE_UP(conversion->count, LANES), LANES, convert_part, conversion);
}
