/* Words that stand for an enum's values, and "did you mean" for a word that is none of them. */
#ifndef AMPTRAIN_TRAINER_CONFIG_CHOICES_H
#define AMPTRAIN_TRAINER_CONFIG_CHOICES_H

#include "trainer/config/document.h"

/* The words come from an array or a function. A value whose word is NULL cannot be chosen. */
typedef struct Choices {
    int count;
    const char *const *names;
    const char *(*name)(int value);
} Choices;

extern const Choices PRECISION_CHOICES;

const char *choices_name(const Choices *choices, int value);
Status choices_read(const Choices *choices, const Node *node, int *value); /* in any case */
void choices_write_all(const Choices *choices, const char *separator, Text *text);

/* Refuses `word` as an unknown `noun`, with the nearest choice if one is near, and lists all. */
Status choices_refuse(const Choices *choices, const char *noun, const char *word);
/* The edits from `word` to `candidate` if few enough for a typing mistake, or else INT_MAX. */
int choices_measure_typo(const char *word, const char *candidate);

#endif
