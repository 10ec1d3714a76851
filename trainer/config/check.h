/* The rules that tie keys to each other. */
#ifndef AMPTRAIN_TRAINER_CONFIG_CHECK_H
#define AMPTRAIN_TRAINER_CONFIG_CHECK_H

#include "trainer/config/config.h"

Status check_config(const Config *config);

#endif
