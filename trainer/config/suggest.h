/* The message for a key that the table does not have. */
#ifndef AMPTRAIN_TRAINER_CONFIG_SUGGEST_H
#define AMPTRAIN_TRAINER_CONFIG_SUGGEST_H

#include "core/status.h"

/* Refuses the dotted name, and offers the key or section that was most likely meant. */
Status suggest_key(const char *name);

#endif
