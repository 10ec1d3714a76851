/* Lays one source of settings over a Config: a file, a variant or an override. */
#ifndef AMPTRAIN_TRAINER_CONFIG_APPLY_H
#define AMPTRAIN_TRAINER_CONFIG_APPLY_H

#include "trainer/config/origins.h"

/* A mapping of sections and dotted keys. `*variants` receives its `variants`, if it has any; where
 * that pointer is NULL they are refused. */
Status apply_mapping(const Source *source, const Node *mapping, Config *config,
                     const Node **variants);
Status apply_override(const char *override, Config *config); /* "key=value" */

#endif
