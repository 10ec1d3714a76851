/* The order of samples, their augmentation and the random numbers behind both. */
#include "core/sampling.h"

#include "core/memory.h"
#include "tests/support/support.h"

static int64_t pick(uint64_t seed, int64_t count, int64_t epoch, int64_t position) {
    Sampling sampling = {.seed = seed, .sample_count = count, .global_batch = 1, .shuffle = true};
    return sampling_pick(&sampling, (Cursor){epoch, 0}, position);
}

/* Pearson's statistic lies within five deviations of its mean. */
static void assert_uniform(const int *counts, int cells) {
    double mean = 0;
    double statistic = 0;
    for (int i = 0; i < cells; i++) {
        mean += (double)counts[i] / cells;
    }
    for (int i = 0; i < cells; i++) {
        statistic += (counts[i] - mean) * (counts[i] - mean) / mean;
    }
    assert_near(statistic, cells - 1, 5 * sqrt(2.0 * (cells - 1)));
}

static void an_epoch_visits_every_sample_once(void **state) {
    (void)state;
    const int64_t counts[] = {1, 2, 3, 4, 5, 7, 8, 9, 31, 255, 256, 257, 1025, 50000, 65537};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        bool *seen = test_calloc(counts[i], sizeof *seen);
        for (int64_t position = 0; position < counts[i]; position++) {
            int64_t sample = pick(1, counts[i], i, position);
            assert_in_range(sample, 0, counts[i] - 1);
            assert_false(seen[sample]);
            seen[sample] = true;
        }
        test_free(seen);
    }
}

static void each_epoch_and_seed_has_its_own_order(void **state) {
    (void)state;
    int same = 0;
    for (int position = 0; position < 1000; position++) {
        int64_t sample = pick(1, 1000, 0, position);
        same += (sample == pick(1, 1000, 1, position)) + (sample == pick(2, 1000, 0, position)) +
                (sample == position);
    }
    assert_in_range(same, 0, 15); /* three by chance */
}

static void any_sample_is_as_likely_at_any_position(void **state) {
    (void)state;
    enum { COUNT = 37 };
    int counts[COUNT * COUNT] = {0};
    for (int epoch = 0; epoch < 2000; epoch++) {
        for (int position = 0; position < COUNT; position++) {
            counts[position * COUNT + pick(3, COUNT, epoch, position)]++;
        }
    }
    assert_uniform(counts, COUNT_OF(counts));
}

static void a_sample_says_nothing_of_the_next(void **state) {
    (void)state;
    enum { COUNT = 50000, BINS = 20 };
    int counts[BINS * BINS] = {0};
    for (int position = 0; position < COUNT; position += 2) {
        int64_t first = pick(4, COUNT, 0, position) * BINS / COUNT;
        counts[first * BINS + pick(4, COUNT, 0, position + 1) * BINS / COUNT]++;
    }
    assert_uniform(counts, COUNT_OF(counts));
}

static int count_steps(int64_t samples, bool pad) {
    Sampling sampling = {.sample_count = samples, .global_batch = 4, .pad_last_batch = pad};
    Cursor cursor = {0};
    int steps = 0;
    for (; cursor.epoch == 0; steps++) {
        assert_int_equal(cursor.position, 4 * steps);
        cursor = sampling_advance(&sampling, cursor);
    }
    assert_int_equal(cursor.epoch, 1);
    assert_int_equal(cursor.position, 0);
    return steps;
}

static void training_drops_the_last_partial_batch_and_evaluation_pads_it(void **state) {
    (void)state;
    assert_int_equal(count_steps(11, false), 2);
    assert_int_equal(count_steps(12, false), 3);
    assert_int_equal(count_steps(12, true), 3);
    assert_int_equal(count_steps(13, true), 4);
    assert_int_equal(count_steps(3, true), 1);
    Sampling sampling = {.sample_count = 10, .global_batch = 4, .pad_last_batch = true};
    assert_int_equal(sampling_pick(&sampling, (Cursor){0, 8}, 1), 9);
    assert_int_equal(sampling_pick(&sampling, (Cursor){0, 8}, 2), -1);
}

static void every_shift_and_flip_is_as_likely(void **state) {
    (void)state;
    Sampling sampling = {.seed = 5};
    int counts[9 * 9 * 2] = {0};
    for (int i = 0; i < 20000; i++) {
        Augmentation moved = sampling_augment(&sampling, i / 100, i % 100, 4, true);
        assert_true(abs(moved.shift_y) <= 4 && abs(moved.shift_x) <= 4);
        counts[((moved.shift_y + 4) * 9 + moved.shift_x + 4) * 2 + moved.flip]++;
        Augmentation still = sampling_augment(&sampling, 0, i, 0, false);
        assert_true(still.shift_y == 0 && still.shift_x == 0 && !still.flip);
    }
    assert_uniform(counts, COUNT_OF(counts));
}

static void normal_numbers_have_the_standard_moments(void **state) {
    (void)state;
    enum { COUNT = 100000 };
    double moments[3] = {0};
    for (int i = 0; i < COUNT; i++) {
        double value = random_normal(6, i);
        moments[0] += value / COUNT;
        moments[1] += value * value / COUNT;
        moments[2] += value * value * value * value / COUNT;
    }
    assert_near(moments[0], 0, 0.016); /* five standard errors each */
    assert_near(moments[1], 1, 0.023);
    assert_near(moments[2], 3, 0.16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epoch_visits_every_sample_once),
        cmocka_unit_test(each_epoch_and_seed_has_its_own_order),
        cmocka_unit_test(any_sample_is_as_likely_at_any_position),
        cmocka_unit_test(a_sample_says_nothing_of_the_next),
        cmocka_unit_test(training_drops_the_last_partial_batch_and_evaluation_pads_it),
        cmocka_unit_test(every_shift_and_flip_is_as_likely),
        cmocka_unit_test(normal_numbers_have_the_standard_moments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
