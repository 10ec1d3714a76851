/* Whole training runs, checked against each other and against finite differences. On the CPU one
 * launch runs every test. On a GPU a launch of one rank runs those that need one rank, and a larger
 * launch the others, because each launch has to load the libraries again. */
#include <stdio.h>
#include <string.h>

#include "core/log.h"
#include "tests/run/checks.h"

enum { MOST_TESTS = 64 };

typedef struct Options {
    DeviceKind device;
    const char *filter;
    Text settings;
} Options;

static Status parse_arguments(int count, char **words, Options *options) {
    bool is_valid = count > 1 && (strcmp(words[1], "cpu") == 0 || strcmp(words[1], "cuda") == 0);
    for (int i = 2; i < count && is_valid; i++) {
        if (strcmp(words[i], "--filter") == 0 && i + 1 < count) {
            options->filter = words[++i];
        } else if (strcmp(words[i], "--verbose") == 0) {
            checks_show_measurements();
        } else {
            is_valid = strchr(words[i], '=') != NULL;
            text_append(&options->settings, "%s ", words[i]);
        }
    }
    if (!is_valid) {
        return BAD_INPUT(
            "usage: test_training cpu|cuda [key=value ...] [--filter WORDS] [--verbose]");
    }
    options->device = strcmp(words[1], "cuda") == 0 ? DEVICE_CUDA : DEVICE_CPU;
    return text_check(&options->settings);
}

/* A GPU that is present but unusable is an error, and not a reason to skip. */
static Status find_back_end(DeviceKind kind, bool *is_present) {
    *is_present = strstr(device_list_back_ends(), kind == DEVICE_CUDA ? "cuda" : "cpu") != NULL &&
                  (comm_has_nccl() || !trials_are_costly());
    if (!*is_present || kind == DEVICE_CPU) {
        return STATUS_OK;
    }
    Device *device = NULL;
    Label reason;
    TRY(device_open(&(DeviceSettings){.kind = DEVICE_AUTO}, &device, &reason));
    *is_present = device->info.kind == DEVICE_CUDA;
    device_close(device);
    return STATUS_OK;
}

/* In a filter, a space stands for an underscore. */
static bool matches(const char *name, const char *filter) {
    char words[128];
    TEXT_SET(words, "%s", filter);
    for (char *space; (space = strchr(words, ' ')) != NULL;) {
        *space = '_';
    }
    return strstr(name, words) != NULL;
}

static bool is_chosen(const Test *test, const Options *options) {
    bool is_alone = trials_most_ranks() == 1;
    if (options->filter != NULL) {
        return matches(test->name, options->filter) && (test->scope == SCOPE_ONE_RANK || !is_alone);
    }
    if (test->scope == SCOPE_ONE_RANK) {
        return is_alone || options->device == DEVICE_CPU;
    }
    return !is_alone && (test->scope == SCOPE_RANKS_ESSENTIAL || !trials_are_costly());
}

static Status run_chosen(const Options *options, int *exit_status) {
    const Test *const lists[] = {gradient_tests, rank_tests,    overflow_tests,
                                 resume_tests,   setting_tests, timing_tests};
    bool is_present = false;
    TRY(find_back_end(options->device, &is_present));
    if (!is_present) {
        log_line("skipped: that back end is not available here");
        *exit_status = TEST_SKIPPED;
        return STATUS_OK;
    }
    struct CMUnitTest chosen[MOST_TESTS];
    size_t count = 0;
    for (int i = 0; i < COUNT_OF(lists); i++) {
        for (const Test *test = lists[i]; test->name != NULL; test++) {
            if (count == MOST_TESTS) {
                return FAILURE("there are more than %d tests", MOST_TESTS);
            }
            if (is_chosen(test, options)) {
                chosen[count++] = (struct CMUnitTest){.name = test->name,
                                                      .test_func = checks_run_test,
                                                      .initial_state = (void *)test};
            }
        }
    }
    if (count == 0) {
        return BAD_INPUT("no test matches");
    }
    *exit_status = _cmocka_run_group_tests("training", chosen, count, NULL, NULL) != 0;
    return STATUS_OK;
}

static Status take_role(const Group *world, const Options *options, int *exit_status) {
    TRY(trials_open(world, options->device, text_string(&options->settings)));
    Status status = world->rank == 0 ? run_chosen(options, exit_status) : STATUS_OK;
    TRY(trials_close());
    return status;
}

int main(int count, char **words) {
    Options options = {0};
    Group world;
    int exit_status = EXIT_SUCCESS;
    Status status = parse_arguments(count, words, &options);
    status = status == STATUS_OK ? group_open_world(&world) : status;
    if (status == STATUS_OK) {
        status = take_role(&world, &options, &exit_status);
        group_close_world(&world);
    }
    if (status != STATUS_OK) {
        log_line("%s", status_message());
    }
    text_free(&options.settings);
    return status != STATUS_OK ? (int)status : exit_status;
}
