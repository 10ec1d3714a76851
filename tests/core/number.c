/* Conversions between number formats. A whole array takes the vector path and a single value the
 * scalar one, so each check runs both. */
#include "core/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "tests/support/support.h"

enum { PATTERNS = 1 << 16, SIGN = 0x8000 };

typedef struct Format {
    NumberType type;
    int fraction_bits;
    int bias;
    int infinity;
} Format;

static const Format formats[] = {{NUMBER_FP16, 10, 15, 0x7C00}, {NUMBER_BF16, 7, 127, 0x7F80}};

/* From the format's definition. Infinity's pattern gives the power of two that it replaces. */
static double find_magnitude(const Format *format, int bits) {
    int exponent = bits >> format->fraction_bits;
    int one = 1 << format->fraction_bits;
    return ldexp(bits % one + (exponent > 0 ? one : 0),
                 MAXIMUM(exponent, 1) - format->bias - format->fraction_bits);
}

static int narrow(const Format *format, float value) {
    float values[17];
    uint16_t results[17];
    for (int i = 0; i < COUNT_OF(values); i++) {
        values[i] = value;
    }
    number_narrow(format->type, values, results, 17);
    number_store(format->type, results, 1, value);
    if (!isnan(value)) {
        assert_int_equal(results[0], results[1]);
        assert_int_equal(results[0], results[16]);
    } else {
        assert_true((results[1] & ~SIGN) > format->infinity);
    }
    return results[0];
}

static void every_16_bit_value_widens_exactly(void **state) {
    (void)state;
    static uint16_t patterns[PATTERNS];
    static float widened[PATTERNS];
    for (int i = 0; i < PATTERNS; i++) {
        patterns[i] = (uint16_t)i;
    }
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++) {
        number_widen(format->type, patterns, widened, PATTERNS);
        for (int i = 0; i < PATTERNS; i++) {
            int bits = i & ~SIGN;
            double loaded = number_load(format->type, patterns, i);
            if (bits > format->infinity) {
                assert_true(isnan(widened[i]) && isnan(loaded));
                continue;
            }
            double size = bits == format->infinity ? INFINITY : find_magnitude(format, bits);
            assert_true(widened[i] == (i & SIGN ? -size : size) && loaded == widened[i]);
            assert_int_equal(narrow(format, widened[i]), i);
        }
    }
}

static void narrowing_takes_the_nearest_value_and_the_even_one_at_a_tie(void **state) {
    (void)state;
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++) {
        for (int bits = 0; bits < format->infinity; bits++) {
            float middle =
                (float)((find_magnitude(format, bits) + find_magnitude(format, bits + 1)) / 2);
            assert_int_equal(narrow(format, nextafterf(middle, 0)), bits);
            assert_int_equal(narrow(format, middle), bits + bits % 2);
            assert_int_equal(narrow(format, -middle), SIGN + bits + bits % 2);
            assert_int_equal(narrow(format, nextafterf(middle, INFINITY)), bits + 1);
        }
    }
}

static void too_large_a_value_becomes_infinite(void **state) {
    (void)state;
    assert_int_equal(narrow(&formats[0], 65519), 0x7BFF);
    assert_int_equal(narrow(&formats[0], 65520), 0x7C00);
    assert_int_equal(narrow(&formats[0], -1e10F), 0xFC00);
    assert_int_equal(narrow(&formats[1], FLT_MAX), 0x7F80);
}

static void nan_stays_nan_wherever_its_payload_is(void **state) {
    (void)state;
    const uint32_t patterns[] = {0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF};
    for (int i = 0; i < COUNT_OF(patterns); i++) {
        float value = 0;
        memcpy(&value, &patterns[i], sizeof value);
        assert_true((narrow(&formats[0], value) & ~SIGN) > formats[0].infinity);
        assert_true((narrow(&formats[1], value) & ~SIGN) > formats[1].infinity);
    }
}

static void any_count_of_any_type_is_converted_and_nothing_more(void **state) {
    (void)state;
    enum { LONGEST = 40 };
    float values[LONGEST];
    for (int i = 0; i < LONGEST; i++) {
        values[i] = (float)(3 * i + 1);
    }
    for (NumberType type = 0; type < NUMBER_TYPE_COUNT; type++) {
        for (int count = 0; count < LONGEST; count++) {
            char *stored = test_calloc(LONGEST + 1, number_size(type));
            char *unaligned = stored + number_size(type);
            float widened[LONGEST] = {0};
            number_narrow(type, values, unaligned, count);
            assert_true(number_load(type, unaligned, count) == 0);
            number_store(type, unaligned, count, 7);
            number_widen(type, unaligned, widened, count);
            for (int i = 0; i < LONGEST; i++) {
                assert_true(widened[i] == (i < count ? values[i] : 0));
            }
            test_free(stored);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_value_widens_exactly),
        cmocka_unit_test(narrowing_takes_the_nearest_value_and_the_even_one_at_a_tie),
        cmocka_unit_test(too_large_a_value_becomes_infinite),
        cmocka_unit_test(nan_stays_nan_wherever_its_payload_is),
        cmocka_unit_test(any_count_of_any_type_is_converted_and_nothing_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
