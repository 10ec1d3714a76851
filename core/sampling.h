/* Which sample goes where, and how it is augmented. The order of an epoch is a keyed permutation
 * that is computed and never stored, so the device, the loader and a resumed run all agree. */
#ifndef AMPTRAIN_CORE_SAMPLING_H
#define AMPTRAIN_CORE_SAMPLING_H

#include <stdbool.h>

#include "core/random.h"

typedef struct Sampling {
    uint64_t seed;
    int64_t sample_count;
    int64_t global_batch; /* samples in one optimizer step, over all ranks and accumulation */
    bool shuffle;
    bool pad_last_batch; /* evaluation pads the last partial batch; training drops it */
} Sampling;

/* Where the next global batch starts. */
typedef struct Cursor {
    int64_t epoch;
    int64_t position; /* in samples */
} Cursor;

/* Output position (y, x) reads the sample at (y + shift_y, X + shift_x), where X is x, mirrored
 * when `flip` is set. */
typedef struct Augmentation {
    int shift_y;
    int shift_x;
    bool flip;
} Augmentation;

PORTABLE Cursor sampling_advance(const Sampling *sampling, Cursor cursor) {
    int64_t needed = sampling->pad_last_batch ? 1 : sampling->global_batch;
    cursor.position += sampling->global_batch;
    if (cursor.position + needed > sampling->sample_count) {
        cursor.epoch++;
        cursor.position = 0;
    }
    return cursor;
}

/* A Feistel network over the next power of two, repeated until the result is in range. The halves
 * may differ by a bit, so that fewer than two passes are needed on average. */
PORTABLE int64_t sampling_permute(uint64_t key, int64_t count, int64_t position) {
    int bits = 2;
    while (((int64_t)1 << bits) < count) {
        bits++;
    }
    int low_bits = bits / 2;
    uint64_t low_mask = (1ULL << low_bits) - 1;
    uint64_t high_mask = (1ULL << (bits - low_bits)) - 1;
    uint64_t value = (uint64_t)position;
    do {
        uint64_t low = value & low_mask;
        uint64_t high = value >> low_bits;
        for (uint64_t pass = 0; pass < 3; pass++) {
            high ^= random_bits(key, low * 8 + 2 * pass) & high_mask;
            low ^= random_bits(key, high * 8 + 2 * pass + 1) & low_mask;
        }
        value = (high << low_bits) | low;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

/* The sample at `offset` in the global batch at `cursor`, or -1 for padding. */
PORTABLE int64_t sampling_pick(const Sampling *sampling, Cursor cursor, int64_t offset) {
    int64_t position = cursor.position + offset;
    if (position >= sampling->sample_count) {
        return -1;
    }
    if (!sampling->shuffle) {
        return position;
    }
    uint64_t key = random_key(sampling->seed, RANDOM_SHUFFLE, (uint64_t)cursor.epoch, 0);
    return sampling_permute(key, sampling->sample_count, position);
}

PORTABLE Augmentation sampling_augment(const Sampling *sampling, int64_t epoch, int64_t sample,
                                       int crop_padding, bool flip) {
    uint64_t key = random_key(sampling->seed, RANDOM_AUGMENT, (uint64_t)epoch, (uint64_t)sample);
    uint32_t shifts = 2 * (uint32_t)crop_padding + 1;
    Augmentation augmentation;
    augmentation.shift_y = (int)random_below(key, 0, shifts) - crop_padding;
    augmentation.shift_x = (int)random_below(key, 1, shifts) - crop_padding;
    augmentation.flip = flip && random_below(key, 2, 2) == 1;
    return augmentation;
}

#endif
