/* Compares results with the reference's. An element may be off by its slack and one rounding to
 * its type. Slack is a worst case that errors do not all reach at once, so in the norm only a
 * quarter of it is allowed, or more where there are too few elements to average. */
#include "tests/device/harness/compare.h"

#include <float.h>
#include <inttypes.h>

static const double variance_tolerance = 1e-3;

typedef struct Errors {
    int64_t bad_count;
    int64_t first_bad;
    /* Sums of squares over the finite elements. */
    double error;
    double expected;
    double rounding;
    double slack;
} Errors;

static Errors measure_errors(const Buffer *buffer, const double *actual) {
    bool half = buffer->tensor.type == NUMBER_FP16;
    double roundoff = buffer_roundoff(buffer->tensor.type);
    double underflow = half ? 0x1p-25 : FLT_MIN;
    double overflow = half ? 65520 : INFINITY;
    Errors errors = {0};
    for (int64_t i = 0; i < buffer->count; i++) {
        double expected = buffer->expected[i];
        double slack = buffer->slack[i];
        bool good = true;
        if (buffer->form == FORM_BITS) {
            good = (((int)actual[i] ^ (int)expected) & ~(int)slack) == 0;
        } else if (isnan(expected)) {
            good = isnan(actual[i]);
        } else if (fabs(expected) >= overflow) {
            good = actual[i] == copysign(INFINITY, expected);
        } else if (!isinf(slack)) {
            double rounding = roundoff * fabs(expected) + underflow;
            double error = fabs(actual[i] - expected);
            good = error <= rounding + slack * (1 + roundoff);
            errors.error += error * error;
            errors.expected += expected * expected;
            errors.rounding += rounding * rounding;
            errors.slack += slack * slack;
        }
        if (!good && errors.bad_count++ == 0) {
            errors.first_bad = i;
        }
    }
    return errors;
}

static void describe_element(const Buffer *buffer, int64_t index, Text *faults) {
    const Shape *shape = &buffer->tensor.shape;
    text_append(faults, "index %" PRId64, buffer_memory_index(buffer, index));
    if (buffer->form == FORM_STATE || buffer->form == FORM_RING) {
        text_append(faults, " (%s)", buffer_field_name(buffer, index));
    } else if (buffer->count > shape->channels) {
        int64_t row = index / shape->channels;
        int64_t width = shape->size[AXIS_WIDTH];
        int64_t height = shape->size[AXIS_HEIGHT];
        text_append(
            faults, " (n %" PRId64 " c %" PRId64 " z %" PRId64 " y %" PRId64 " x %" PRId64 ")",
            row / shape_positions(shape), index % shape->channels,
            row / width / height % shape->size[AXIS_DEPTH], row / width % height, row % width);
    }
}

static double find_variance(const Buffer *buffer, const double *sums, int64_t channel) {
    double mean = sums[channel] / buffer->variance_count;
    return sums[buffer->count / 2 + channel] / buffer->variance_count - mean * mean;
}

static void compare_variances(const Buffer *buffer, const double *actual, const char *name,
                              Text *faults) {
    for (int64_t channel = 0; channel < buffer->count / 2; channel++) {
        double expected = find_variance(buffer, buffer->expected, channel);
        double variance = find_variance(buffer, actual, channel);
        if (!(fabs(variance - expected) <= variance_tolerance * expected)) {
            text_append(faults, " | %s: the variance of channel %" PRId64 " is %.7g, not %.7g",
                        name, channel, variance, expected);
            return;
        }
    }
}

void compare_values(const Buffer *buffer, const double *actual, const char *name, Text *faults) {
    Errors errors = measure_errors(buffer, actual);
    bool record = buffer->form != FORM_NUMBERS;
    double share = record ? 1 : fmin(1, 0.25 + 1 / sqrt((double)buffer->count));
    double limit = sqrt(errors.rounding) + share * sqrt(errors.slack);
    if (errors.bad_count > 0 || !(sqrt(errors.error) <= limit)) {
        double norm = fmax(sqrt(errors.expected), DBL_MIN);
        text_append(faults, " | %s: norm error %.2g (limit %.2g), %" PRId64 " of %" PRId64 " bad",
                    name, sqrt(errors.error) / norm, limit / norm, errors.bad_count, buffer->count);
    }
    if (errors.bad_count > 0) {
        text_append(faults, ", first at ");
        describe_element(buffer, errors.first_bad, faults);
        text_append(faults, ": %.9g, not %.9g", actual[errors.first_bad],
                    buffer->expected[errors.first_bad]);
    }
    if (buffer->variance_count > 0) {
        compare_variances(buffer, actual, name, faults);
    }
}
