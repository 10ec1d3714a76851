/* What a Config remembers beside its values: where each came from, and the file's variants. */
#ifndef AMPTRAIN_TRAINER_CONFIG_ORIGINS_H
#define AMPTRAIN_TRAINER_CONFIG_ORIGINS_H

#include "trainer/config/keys.h"

typedef struct ConfigOrigins {
    ConfigArena arena; /* holds everything below */
    const char *path;
    const char *places[KEYS_MAX]; /* "FILE:LINE" or the override; NULL for a default */
    Variant *variants;
    int variant_count;
} ConfigOrigins;

#endif
