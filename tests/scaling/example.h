/* A made-up run whose round figures let a test work out the right answers by hand. */
#ifndef AMPTRAIN_TESTS_SCALING_EXAMPLE_H
#define AMPTRAIN_TESTS_SCALING_EXAMPLE_H

#include "profile/summary.h"

enum { EXAMPLE_MAX_RANKS = 8 };
enum { SETTING_SYNC_BN, SETTING_SYNC_BN_RANKS, SETTING_ACCUMULATE, SETTING_BUCKET, SETTING_COUNT };

/* Layers: conv (10 MB of gradients, three quarters of backward), norm, linear (30 MB, one quarter).
 * Buckets: the linear layer, then the rest. Batch norm is not synchronized. */
typedef struct Example {
    Summary summary;
    RankFacts ranks[EXAMPLE_MAX_RANKS];
    LayerFacts layers[3];
    LayerSummary layer_times[3];
    BucketFacts buckets[2];
    Setting settings[SETTING_COUNT];
} Example;

/* A GPU step of 32 samples a rank in 65 ms: forward 20, backward 40, optimizer 5. */
void example_make(Example *example, int ranks);
/* Lengthens the phase and the step. */
void example_add_time(Example *example, Phase phase, double ms);

#endif
