#include "core/hash.h"

#include <string.h>

#include "core/memory.h"
#include "core/random.h"

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + done, MINIMUM(sizeof word, size - done));
        hash = random_bits(hash, word);
    }
    return random_bits(hash, size);
}

uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, strlen(text));
}
