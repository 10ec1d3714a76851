/* Group norm and layer norm. Each takes its statistics over sets of elements: a sample's group of
 * channels, whose sums pass through SUMS, or a position. */
#include "tests/device/reference/reference.h"

typedef struct Set {
    const Operation *operation;
    int64_t channels; /* of the tensor */
    int64_t first;
    int64_t run; /* channels */
    int64_t count;
    int64_t mean_at; /* in MOMENTS and SUMS */
    int64_t inverse_at;
} Set;

static int64_t find_member(const Set *set, int64_t k) {
    return set->first + k / set->run * set->channels + k % set->run;
}

/* `*slack` is the normalized value's, and becomes the argument's. */
static double find_argument(const Set *set, int64_t i, double normalized, double *slack) {
    double weight = reference_read_or(set->operation, OPERAND_WEIGHT, i % set->channels, 1);
    double bias = reference_read_or(set->operation, OPERAND_BIAS, i % set->channels, 0);
    double second = reference_read_or(set->operation, OPERAND_SECOND_INPUT, i, 0);
    *slack = *slack * fabs(weight) + FORMULA_ERROR * (fabs(bias) + fabs(second));
    return normalized * weight + bias + second;
}

/* Where SUMS has sum 0 or 1 of the channel of member `k`. */
static int64_t find_sum(const Set *set, int which, int64_t k) {
    return (which == 0 ? set->mean_at : set->inverse_at) + k % set->run;
}

static void measure(const Set *set) {
    const Buffer *input = case_operand(set->operation, OPERAND_INPUT);
    Buffer *sums = reference_write(set->operation, OPERAND_SUMS);
    for (int64_t k = 0; k < set->count; k++) {
        double value = input->values[find_member(set, k)];
        reference_add(sums, find_sum(set, 0, k), value, SUM_ERROR);
        reference_add(sums, find_sum(set, 1, k), value * value, SUM_ERROR);
    }
}

static void normalize(const Set *set) {
    const Operation *operation = set->operation;
    const double *input = reference_read(operation, OPERAND_INPUT);
    const double *sums = reference_read(operation, OPERAND_SUMS);
    double mean = 0;
    double variance = 0;
    if (sums != NULL) {
        for (int64_t k = 0; k < set->run; k++) {
            mean += sums[find_sum(set, 0, k)] / (double)set->count;
            variance += sums[find_sum(set, 1, k)] / (double)set->count;
        }
        variance = fmax(variance - mean * mean, 0);
    } else {
        for (int64_t k = 0; k < set->count; k++) {
            mean += input[find_member(set, k)] / (double)set->count;
        }
        for (int64_t k = 0; k < set->count; k++) {
            variance += pow(input[find_member(set, k)] - mean, 2) / (double)set->count;
        }
    }
    double inverse = 1 / sqrt(variance + operation->norm.epsilon);
    double mean_slack = FORMULA_ERROR * fabs(mean) + SUM_ERROR / inverse;
    Buffer *moments = reference_write(operation, OPERAND_MOMENTS);
    for (int64_t c = 0; c < (operation->kind == OPERATION_GROUPNORM_FORWARD ? set->run : 1); c++) {
        reference_put(moments, set->mean_at + c, mean, mean_slack);
        reference_put(moments, set->inverse_at + c, inverse, SUM_ERROR * inverse);
    }
    for (int64_t k = 0; k < set->count; k++) {
        int64_t i = find_member(set, k);
        double normalized = (input[i] - mean) * inverse;
        double slack = mean_slack * inverse + SUM_ERROR * fabs(normalized);
        double argument = find_argument(set, i, normalized, &slack);
        double value = reference_activate(operation->activation, argument, &slack);
        reference_put(reference_write(operation, OPERAND_OUTPUT), i, value, slack);
    }
}

typedef struct Terms {
    double normalized;
    double gradient;
    double slack;
    double weight;
} Terms;

static Terms find_terms(const Set *set, int64_t i) {
    const Operation *operation = set->operation;
    const double *moments = reference_read(operation, OPERAND_MOMENTS);
    Terms terms = {.weight = reference_read_or(operation, OPERAND_WEIGHT, i % set->channels, 1)};
    terms.normalized = (reference_read(operation, OPERAND_SAVED)[i] - moments[set->mean_at]) *
                       moments[set->inverse_at];
    terms.slack = FORMULA_ERROR * fabs(terms.normalized);
    double argument = find_argument(set, i, terms.normalized, &terms.slack);
    terms.gradient = reference_differentiate(
        operation->activation, argument, reference_read(operation, OPERAND_INPUT)[i], &terms.slack);
    return terms;
}

static void add_term(Buffer *sums, int64_t channel, double term, double slack) {
    if (sums != NULL) {
        reference_put(sums, channel, sums->values[channel] + term, sums->slack[channel] + slack);
    }
}

/* Member k's term in the sum of g, or of g * n. */
static double find_term(const Set *set, int which, int64_t k, double *slack) {
    Terms terms = find_terms(set, find_member(set, k));
    double factor = which == 0 ? 1 : terms.normalized;
    *slack = fabs(factor) * (terms.slack + SUM_ERROR * fabs(terms.gradient));
    return terms.gradient * factor;
}

static void sum_gradients(const Set *set) {
    for (int64_t k = 0; k < set->count; k++) {
        for (int j = 0; j < 2; j++) {
            double slack = 0;
            double term = find_term(set, j, k, &slack);
            add_term(reference_write(set->operation, OPERAND_SUMS), find_sum(set, j, k), term,
                     slack);
        }
    }
}

static void propagate(const Set *set) {
    const Operation *operation = set->operation;
    const double *sums = reference_read(operation, OPERAND_SUMS);
    double inverse = reference_read(operation, OPERAND_MOMENTS)[set->inverse_at];
    double means[2] = {0};
    double slacks[2] = {0};
    for (int64_t k = 0; k < (sums != NULL ? set->run : set->count); k++) {
        int64_t channel = find_member(set, k) % set->channels;
        double weight = reference_read_or(operation, OPERAND_WEIGHT, channel, 1);
        for (int j = 0; j < 2; j++) {
            double term = sums != NULL ? sums[find_sum(set, j, k)] : 0;
            double slack = FORMULA_ERROR * fabs(term);
            term = sums != NULL ? term : find_term(set, j, k, &slack);
            add_term(reference_write(operation,
                                     j == 0 ? OPERAND_BIAS_GRADIENT : OPERAND_WEIGHT_GRADIENT),
                     channel, term, slack);
            means[j] += weight * term / (double)set->count;
            slacks[j] += fabs(weight) * slack / (double)set->count;
        }
    }
    for (int64_t k = 0; k < set->count; k++) {
        int64_t i = find_member(set, k);
        Terms terms = find_terms(set, i);
        double slack = fabs(terms.weight) * (terms.slack + FORMULA_ERROR * fabs(terms.gradient)) +
                       slacks[0] + fabs(terms.normalized) * slacks[1];
        reference_put(reference_write(operation, OPERAND_OUTPUT), i,
                      inverse *
                          (terms.weight * terms.gradient - means[0] - terms.normalized * means[1]),
                      inverse * slack);
        reference_put(reference_write(operation, OPERAND_SECOND_OUTPUT), i, terms.gradient,
                      terms.slack);
    }
}

void reference_sample_norm(const Operation *operation) {
    const Shape *shape = &operation->operands[OPERAND_INPUT].shape;
    int64_t channels = shape->channels;
    int64_t positions = shape_positions(shape);
    bool has_groups = operation_is_groupnorm(operation->kind);
    int64_t sets = has_groups ? operation->norm.groups : positions; /* in a sample */
    int64_t run = has_groups ? channels / sets : channels;
    for (int64_t c = 0; c < channels; c++) {
        reference_put(reference_write(operation, OPERAND_WEIGHT_GRADIENT), c, 0, 0);
        reference_put(reference_write(operation, OPERAND_BIAS_GRADIENT), c, 0, 0);
    }
    for (int64_t i = 0; i < shape->batch * sets; i++) {
        int64_t mean_at = has_groups ? i / sets * 2 * channels + i % sets * run : 2 * i;
        Set set = {operation,
                   channels,
                   i / sets * positions * channels + i % sets * run,
                   run,
                   positions * channels / sets,
                   mean_at,
                   mean_at + (has_groups ? channels : 1)};
        bool backward = operation_has(operation, OPERAND_SAVED);
        if (operation_access(operation, OPERAND_SUMS) == ACCESS_READ_WRITE) {
            (backward ? sum_gradients : measure)(&set);
        } else {
            (backward ? propagate : normalize)(&set);
        }
    }
}
