/* Seeded configs with random layer lists: every layer type, in 2D and 3D, with branches and with
 * layers that are read several times. */
#ifndef AMPTRAIN_TESTS_PLAN_RANDOM_NETWORK_H
#define AMPTRAIN_TESTS_PLAN_RANDOM_NETWORK_H

#include "trainer/config/config.h"

typedef enum Ingredient {
    WITH_KINKS = 1,     /* ReLUs and max pools */
    WITH_PRECISIONS = 2 /* layers with a precision of their own */
} Ingredient;

/* One FP32 step without decay. `overrides` ends with NULL. */
Config random_network_configure(int seed, unsigned ingredients, const char *const *overrides);
void random_network_print(int seed, unsigned ingredients);

/* Random networks have too few channels for what a dense block's norms take over. */
#define DENSE_BLOCK_WITH_NORMS                                                                     \
    "model.layers=[{type: conv, name: a, out: 16, kernel: 1}, {type: conv, name: b, out: 8,"       \
    " kernel: 1}, {type: concat, input: [a, b]}, batchnorm, relu, {type: conv, name: c, out: 8,"   \
    " kernel: 1}, {type: concat, input: [a, b, c]}, batchnorm, relu, {type: conv, name: d,"        \
    " out: 8, kernel: 1}, {type: concat, input: [a, b, c, d]}, batchnorm, linear]"

#endif
