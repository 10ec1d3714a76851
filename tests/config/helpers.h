/* Parsing configs from strings, for the config tests. */
#ifndef AMPTRAIN_TESTS_CONFIG_HELPERS_H
#define AMPTRAIN_TESTS_CONFIG_HELPERS_H

#include <string.h>

#include "core/memory.h"
#include "tests/support/support.h"
#include "trainer/config/config.h"

#define MODEL "model: {name: resnet20}\n"

/* Overrides as the pointer and the count that the config functions take. */
#define OVERRIDES(...)                                                                             \
    (const char *const[]){__VA_ARGS__}, COUNT_OF(((const char *const[]){__VA_ARGS__}))
#define NO_OVERRIDES NULL, 0

/* The file is called job.yml. */
Config helpers_parse(const char *text, const char *const *overrides, int override_count);
Status helpers_try(const char *text, const char *const *overrides, int override_count);

/* Both free the configs. */
void helpers_assert_same(Config left, Config right);
void helpers_assert_round_trip(Config config);

#endif
