/* Where data sets are sought. */
#ifndef AMPTRAIN_DATA_SEARCH_H
#define AMPTRAIN_DATA_SEARCH_H

#include "data/dataset.h"

/* Whether `folder` holds files of the set. A `shared` folder was neither chosen for this set nor
 * named after it, so files there count only if they cannot belong to another. */
typedef bool SetDetector(DataFormat format, const char *folder, bool shared);

/* DataReader.find for a named set, with its usual subfolders ending in NULL. */
Status search_named_set(Dataset *dataset, const char *const *subfolders, SetDetector *holds_set,
                        bool *found, Text *missing);

/* DataReader.find for a user's own set, which is at data.path or nowhere. `expected` says what
 * `is_present` looks for. */
Status search_own_set(Dataset *dataset, bool (*is_present)(const char *path), const char *expected,
                      bool *found, Text *missing);

/* Whether FOLDER/NAMESUFFIX is a file. */
bool search_has_file(const char *folder, const char *name, const char *suffix);

#endif
