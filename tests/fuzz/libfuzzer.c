/* libFuzzer's entry points. $AMPTRAIN_FUZZ_TARGET names the target, and without it the names are
 * listed. The target's seeds go into the folder $AMPTRAIN_FUZZ_CORPUS, if that is set. */
#include <stdlib.h>
#include <string.h>

#include "core/log.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerInitialize(int *word_count, char ***words);
int LLVMFuzzerTestOneInput(const unsigned char *bytes, size_t size);

static const FuzzTarget *target;

static void write_seeds(const char *folder) {
    Text seeds[FUZZ_MAX_SEEDS] = {{0}};
    target->make_seeds(seeds);
    assert_ok(files_make_folders(folder));
    for (int i = 0; seeds[i].length > 0; i++) {
        char path[PATH_SIZE];
        assert_ok(files_format_path(path, "%s/seed-%d", folder, i));
        assert_ok(files_write_atomic(path, seeds[i].characters, seeds[i].length));
        text_free(&seeds[i]);
    }
}

int LLVMFuzzerInitialize(int *word_count, char ***words) {
    (void)word_count, (void)words;
    const char *name = getenv("AMPTRAIN_FUZZ_TARGET");
    for (int i = 0; i < FUZZ_TARGET_COUNT; i++) {
        if (name == NULL) {
            puts(fuzz_targets[i]->name);
        } else if (strcmp(name, fuzz_targets[i]->name) == 0) {
            target = fuzz_targets[i];
        }
    }
    if (target == NULL) {
        if (name != NULL) {
            log_line("there is no target called %s", name);
        }
        exit(name == NULL ? STATUS_OK : STATUS_BAD_INPUT);
    }
    /* A failed assertion then is a crash, whose input libFuzzer keeps. */
    assert_int_equal(setenv("CMOCKA_TEST_ABORT", "1", 1), 0);
    (void)log_set_muted(true);
    const char *corpus = getenv("AMPTRAIN_FUZZ_CORPUS");
    if (corpus != NULL) {
        write_seeds(corpus);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const unsigned char *bytes, size_t size) {
    (void)fuzz_feed(target, bytes, size);
    return 0;
}
