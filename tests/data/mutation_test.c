/* Seeded damage to valid files. A parser must refuse the result or describe it consistently; the
 * sanitizers catch any access outside the exactly sized copy. */
#include "core/random.h"
#include "data/cifar.h"
#include "data/idx.h"
#include "data/npy.h"
#include "tests/data/fixtures.h"

enum { ROUNDS = 4000 };

typedef Status Parser(const unsigned char *bytes, size_t size);

static Status parse_idx(const unsigned char *bytes, size_t size) {
    IdxArray array;
    unsigned char *values = NULL;
    Status status = idx_parse(bytes, size, &array, &values);
    assert_true(status != STATUS_OK || array.count <= (int64_t)size * DEFLATE_MAX_RATIO);
    free(values);
    return status;
}

static Status parse_cifar(const unsigned char *bytes, size_t size) {
    unsigned char samples[2 * CIFAR_SAMPLE_BYTES];
    int32_t labels[2] = {0};
    int64_t count = 0;
    TRY(cifar_count_records(DATA_CIFAR100, size, &count));
    assert_in_range(count, 1, 2);
    TRY(cifar_parse(DATA_CIFAR100, bytes, count, 100, samples, labels));
    assert_in_range(labels[0], 0, 99);
    return STATUS_OK;
}

static Status parse_npy(const unsigned char *bytes, size_t size) {
    NpyArray array;
    TRY(npy_parse(bytes, size, size, &array));
    assert_int_equal(array.header_bytes + array.value_bytes, size);
    if (array.rank > 1 && array.value_bytes > 0) {
        unsigned char sample[256];
        NpyView view = npy_view(&array, 1);
        npy_gather(&array, &view, array.shape[0] - 1, sample);
    }
    return STATUS_OK;
}

static void mutate(Text original, Parser *parse) {
    static const char syntax[] = "0129(),' -{}:\0\xFF";
    assert_ok(parse((const unsigned char *)original.characters, original.length));
    int refused = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t key = random_bits(original.length, round);
        size_t size = round % 4 == 0 ? 1 + random_below(key, 0, original.length) : original.length;
        unsigned char *bytes = malloc(size);
        memcpy(bytes, original.characters, size);
        for (uint64_t edit = 0; edit <= round % 3; edit++) {
            uint64_t bits = random_bits(key, 10 + edit);
            bytes[random_below(key, 1 + edit, MINIMUM(size, 96))] =
                round % 2 ? (unsigned char)bits : (unsigned char)syntax[bits % sizeof syntax];
        }
        Status status = parse(bytes, size);
        assert_int_not_equal(status, STATUS_FAILURE);
        refused += status == STATUS_BAD_INPUT;
        free(bytes);
    }
    assert_in_range(refused, ROUNDS / 5, ROUNDS - 1);
    text_free(&original);
}

static void damaged_files_are_refused_or_read_within_bounds(void **state) {
    (void)state;
    mutate(fixture_idx(3, (uint32_t[]){2, 3, 4}, 251), parse_idx);
    mutate(fixture_gzip(fixture_idx(3, (uint32_t[]){2, 3, 4}, 251)), parse_idx);
    mutate(fixture_cifar(2, 2), parse_cifar);
    mutate(fixture_npy(">f4", true, SHAPE(2, 3, 2, 4), 251), parse_npy);
}

static void a_declared_size_must_be_plausible(void **state) {
    (void)state;
    Text header = {0};
    text_append_bytes(&header, "\0\0\x08\x01\x20\0\0\0", 8);
    header = fixture_gzip(header);
    assert_refused(parse_idx((unsigned char *)header.characters, header.length), "cannot hold");
    text_free(&header);
    const char huge[] = "\x93NUMPY\1\0\x48\0{'descr':'<f8','fortran_order':False,"
                        "'shape':(0,4294967296,4294967296)} ";
    assert_refused(parse_npy((const unsigned char *)huge, sizeof huge - 1), "too large");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_files_are_refused_or_read_within_bounds),
        cmocka_unit_test(a_declared_size_must_be_plausible),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
