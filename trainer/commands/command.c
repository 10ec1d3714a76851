#include "trainer/commands/command.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "comm/watchdog.h"

static void remove_words(Arguments *arguments, int first, int count) {
    arguments->count -= count;
    memmove(&arguments->words[first], &arguments->words[first + count],
            (size_t)(arguments->count - first) * sizeof *arguments->words);
}

bool arguments_take_flag(Arguments *arguments, const char *flag) {
    for (int i = 0; i < arguments->count; i++) {
        if (strcmp(arguments->words[i], flag) == 0) {
            remove_words(arguments, i, 1);
            return true;
        }
    }
    return false;
}

Status arguments_take_option(Arguments *arguments, const char *name, const char **value) {
    size_t length = strlen(name);
    for (int i = 0; i < arguments->count; i++) {
        const char *word = arguments->words[i];
        if (strncmp(word, name, length) != 0 || (word[length] != '=' && word[length] != '\0')) {
            continue;
        }
        bool is_joined = word[length] == '=';
        if (!is_joined && i + 1 == arguments->count) {
            return BAD_INPUT("%s needs a value", name);
        }
        *value = is_joined ? word + length + 1 : arguments->words[i + 1];
        remove_words(arguments, i, is_joined ? 1 : 2);
        break;
    }
    return STATUS_OK;
}

Status arguments_take_integer(Arguments *arguments, const char *name, int lowest, int highest,
                              int *value) {
    const char *word = NULL;
    TRY(arguments_take_option(arguments, name, &word));
    if (word == NULL) {
        return STATUS_OK;
    }
    char *end = NULL;
    long number = strtol(word, &end, 10);
    if (end == word || *end != '\0' || number < lowest || number > highest) {
        return BAD_INPUT("%s %s: expected a whole number from %d to %d", name, word, lowest,
                         highest);
    }
    *value = (int)number;
    return STATUS_OK;
}

Status arguments_check_rest(const Arguments *arguments, int fewest, int most, const char *usage) {
    for (int i = 0; i < arguments->count; i++) {
        if (arguments->words[i][0] == '-') {
            return BAD_INPUT("%s has no option %s; see `amptrain --help`", arguments->command,
                             arguments->words[i]);
        }
    }
    if (arguments->count < fewest || arguments->count > most) {
        return BAD_INPUT("usage: amptrain %s %s", arguments->command, usage);
    }
    return STATUS_OK;
}

Status command_load_config(const Arguments *arguments, Config *config) {
    *config = (Config){0};
    TRY(arguments_check_rest(arguments, 1, INT_MAX, "CONFIG [key=value ...]"));
    TRY(config_load(arguments->words[0], arguments->words + 1, arguments->count - 1, config));
    watchdog_set_timeout(config->comm.timeout_s);
    return STATUS_OK;
}

Status command_load_overrides(const char *name, const char *const *overrides, int count,
                              Config *config) {
    static const char base[] = "model: {name: resnet20}\ndata: {name: synthetic}\n";
    return config_parse(name, base, sizeof base - 1, overrides, count, config);
}

Status command_print(const Group *world, Text *text) {
    Status status = text_check(text);
    if (status == STATUS_OK && world->rank == 0 &&
        (fputs(text_string(text), stdout) == EOF || fflush(stdout) != 0)) {
        status = FAILURE("cannot write to standard output: %s", strerror(errno));
    }
    text_free(text);
    return status;
}
