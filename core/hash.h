/* A quick 64-bit hash for comparing things between ranks. It does not resist an adversary. */
#ifndef AMPTRAIN_CORE_HASH_H
#define AMPTRAIN_CORE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* Pass an earlier result as `hash` to continue it, or 0. */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
uint64_t hash_text(uint64_t hash, const char *text);

#endif
