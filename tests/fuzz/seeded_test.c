/* A quick, repeatable pass over every target: its valid inputs, and seeded damage to each. */
#include <ctype.h>
#include <string.h>

#include "core/memory.h"
#include "core/random.h"
#include "tests/fuzz/target.h"

/* Changing a digit gets past the syntax to the checks behind it. */
static void change_byte(unsigned char *bytes, size_t size, uint64_t key) {
    static const char syntax[] = "\n\t \"'\\#&*!<:,.-_()[]{}~|019e\xC3\xFF";
    size_t place = random_below(key, 0, size);
    switch (random_below(key, 1, 4)) {
    case 0:
        bytes[place] = random_below(key, 2, 256);
        break;
    case 1:
        bytes[place] = syntax[random_below(key, 2, sizeof syntax)];
        break;
    default:
        while (place + 1 < size && !isdigit(bytes[place])) {
            place++;
        }
        bytes[place] = "01234567899-e"[random_below(key, 2, 13)];
    }
}

/* The copy has the exact size, so that a sanitizer sees any read past its end. */
static bool feed_mutant(const FuzzTarget *target, const Text *seed, uint64_t round) {
    uint64_t key = random_bits(seed->length, round);
    size_t size = round % 8 == 0 ? 1 + random_below(key, 0, seed->length) : seed->length;
    size_t head = target->head_bytes > 0 ? MINIMUM(size, target->head_bytes) : size;
    unsigned char *bytes = NULL;
    assert_ok(ALLOCATE(bytes, size));
    memcpy(bytes, seed->characters, size);
    for (uint64_t edit = 0; edit <= round % 3; edit++) {
        change_byte(bytes, head, random_bits(key, 1 + edit));
    }
    bool accepted = fuzz_feed(target, bytes, size);
    free(bytes);
    return accepted;
}

static void damaged_input_is_refused_or_read_soundly(void **state) {
    const FuzzTarget *target = *state;
    Text seeds[FUZZ_MAX_SEEDS] = {{0}};
    target->make_seeds(seeds);
    int rounds = 0;
    int accepted = 0;
    for (Text *seed = seeds; seed->length > 0; seed++) {
        assert_ok(target->feed((const unsigned char *)seed->characters, seed->length));
        for (int round = 0; round < target->rounds; round++, rounds++) {
            accepted += feed_mutant(target, seed, round);
        }
        text_free(seed);
    }
    assert_in_range(accepted, 1 + rounds / 100, rounds - rounds / 10); /* both sides were tried */
}

int main(void) {
    struct CMUnitTest tests[FUZZ_TARGET_COUNT];
    for (int i = 0; i < FUZZ_TARGET_COUNT; i++) {
        tests[i] = (struct CMUnitTest){.name = fuzz_targets[i]->name,
                                       .test_func = damaged_input_is_refused_or_read_soundly,
                                       .initial_state = (void *)fuzz_targets[i]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
