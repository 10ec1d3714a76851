#ifndef AMPTRAIN_TRAINER_VERSION_H
#define AMPTRAIN_TRAINER_VERSION_H

const char *amptrain_version(void);

#endif
