/* Synthetic data: bounded, repeatable, normalized, and with labels that the input gives away. */
#include <math.h>

#include "tests/data/fixtures.h"

static DataSettings small_settings(void) {
    return (DataSettings){
        .formats = {DATA_SYNTHETIC}, .format_count = 1, .train_samples = 200, .test_samples = 20};
}

/* The normalized mean of each of three channels over a box of `edge` positions a side. */
static void measure_colour(const Dataset *dataset, const unsigned char *corner, int depth, int edge,
                           double colour[3]) {
    const int64_t *size = dataset->sample.size;
    int count = depth * edge * edge;
    colour[0] = colour[1] = colour[2] = 0;
    for (int i = 0; i < 3 * count; i++) {
        int x = i / 3 % edge;
        int y = i / 3 / edge % edge;
        int z = i / 3 / edge / edge;
        int value = corner[((z * size[AXIS_HEIGHT] + y) * size[AXIS_WIDTH] + x) * 3 + i % 3];
        colour[i % 3] += (value * dataset->scale[i % 3] + dataset->shift[i % 3]) / (double)count;
    }
}

/* Boxes of one class have nearly the same colour, and boxes of different classes do not. */
static void check_colour_tells_class(const Dataset *dataset, int64_t position, int64_t label_index,
                                     int depth) {
    const DataSplit *train = &dataset->splits[SPLIT_TRAIN];
    int64_t labels = shape_positions(&dataset->label);
    double colours[200][3];
    for (int i = 0; i < 200; i++) {
        const unsigned char *sample = train->samples;
        sample += i * dataset_sample_bytes(dataset) + 3 * position;
        measure_colour(dataset, sample, depth, 8, colours[i]);
        for (int j = 0; j < i; j++) {
            double distance = 0;
            for (int c = 0; c < 3; c++) {
                distance = fmax(distance, fabs(colours[i][c] - colours[j][c]));
            }
            assert_int_equal(distance < 0.5, train->labels[i * labels + label_index] ==
                                                 train->labels[j * labels + label_index]);
        }
    }
}

static void any_crop_tells_the_class(void **state) {
    (void)state;
    DataSettings settings = small_settings();
    Dataset dataset;
    assert_ok(fixture_load(&settings, &dataset));
    check_colour_tells_class(&dataset, 0, 0, 1);
    check_colour_tells_class(&dataset, 13 * 32 + 21, 0, 1);
    dataset_close(&dataset);
}

static void labels_per_position_follow_the_local_input(void **state) {
    (void)state;
    DataSettings settings = small_settings();
    settings.shape_count = 4;
    memcpy(settings.shape, (int64_t[]){3, 4, 16, 16}, sizeof settings.shape);
    Dataset dataset;
    assert_ok(dataset_open(&settings, &dataset));
    assert_ok(dataset_load(&dataset, &(Shape){1, 1, {4, 16, 16}}));
    check_colour_tells_class(&dataset, (2 * 16 + 8) * 16, (3 * 16 + 15) * 16 + 7, 2);
    assert_ok(dataset_load(&dataset, &(Shape){1, 1, {2, 4, 4}}));
    check_colour_tells_class(&dataset, 8, 4 + 2, 2);
    dataset_close(&dataset);
}

static void values_are_non_zero_with_about_unit_variance(void **state) {
    (void)state;
    const int cases[][2] = {{1, 2}, {1, 10}, {3, 10}, {3, 1000}, {5, 100}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        DataSettings settings = small_settings();
        settings.shape_count = 3;
        memcpy(settings.shape, (int64_t[]){cases[i][0], 7, 9, 0}, sizeof settings.shape);
        settings.classes = cases[i][1];
        Dataset dataset;
        assert_ok(fixture_load(&settings, &dataset));
        const unsigned char *values = dataset.splits[SPLIT_TRAIN].samples;
        size_t count = 200 * dataset_sample_bytes(&dataset);
        double squares = 0;
        for (size_t j = 0; j < count; j++) {
            assert_int_not_equal(values[j], 0);
            squares += pow(values[j] * dataset.scale[0] + dataset.shift[0], 2);
        }
        assert_near(squares / (double)count, 1, 0.2);
        dataset_close(&dataset);
    }
}

static void a_sample_depends_on_the_seed_but_not_on_the_count(void **state) {
    (void)state;
    unsigned char samples[3][3072];
    uint64_t fingerprints[3];
    for (int i = 0; i < 3; i++) {
        DataSettings settings = small_settings();
        settings.train_samples = i == 1 ? INT64_C(1) << 40 : 200;
        settings.seed = i == 2;
        Dataset dataset;
        int32_t label = 0;
        assert_ok(fixture_load(&settings, &dataset));
        assert_int_equal(dataset.splits[SPLIT_TRAIN].samples == NULL, i == 1);
        assert_ok(dataset_read(&dataset, SPLIT_TRAIN, 150, i, samples[i], &label));
        fingerprints[i] = dataset.fingerprint;
        dataset_close(&dataset);
    }
    assert_memory_equal(samples[0], samples[1], 3072);
    assert_memory_not_equal(samples[0], samples[2], 3072);
    assert_int_not_equal(fingerprints[0], fingerprints[2]);
}

static void default_counts_are_bounded_but_fill_a_batch(void **state) {
    (void)state;
    const int64_t cases[][3] = {{32, 128, 8192}, {224, 128, 780}, {224, 2048, 2048}};
    DataSettings settings = {.formats = {DATA_SYNTHETIC}, .format_count = 1, .shape_count = 3};
    settings.shape[0] = 3;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        settings.shape[1] = settings.shape[2] = cases[i][0];
        settings.global_batch = cases[i][1];
        Dataset dataset;
        assert_ok(dataset_open(&settings, &dataset));
        assert_int_equal(dataset.splits[SPLIT_TRAIN].count, cases[i][2]);
        dataset_close(&dataset);
    }
    settings.mean_count = 2;
    assert_refused(fixture_read_all(&settings), "data.mean has 2 values");
    settings.shape[1] = settings.shape[2] = INT64_C(1) << 40;
    assert_refused(fixture_read_all(&settings), "the limit for one sample");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_crop_tells_the_class),
        cmocka_unit_test(labels_per_position_follow_the_local_input),
        cmocka_unit_test(values_are_non_zero_with_about_unit_variance),
        cmocka_unit_test(a_sample_depends_on_the_seed_but_not_on_the_count),
        cmocka_unit_test(default_counts_are_bounded_but_fill_a_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
