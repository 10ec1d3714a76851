/* The options of `amptrain scale`. */
#include "core/memory.h"
#include "trainer/commands/scale.h"

enum { MOST_REPEATS = 100, MOST_RANKS = 1 << 20, LINKS_FILE_BYTES = 1 << 26 };

static Status insert_size(ScaleOptions *options, int size) {
    int place = options->size_count;
    if (place == SCALING_MAX_RUNS) {
        return BAD_INPUT("a study holds at most %d rank counts", SCALING_MAX_RUNS);
    }
    for (; place > 0 && options->sizes[place - 1] >= size; place--) {
        if (options->sizes[place - 1] == size) {
            return BAD_INPUT("%d is there twice; use --repeats for that", size);
        }
        options->sizes[place] = options->sizes[place - 1];
    }
    options->sizes[place] = size;
    options->size_count++;
    return STATUS_OK;
}

static Status parse_sizes(const char *list, ScaleOptions *options) {
    for (;;) {
        char *end = NULL;
        long size = strtol(list, &end, 10);
        if (end == list || (*end != ',' && *end != '\0') || size < 1 || size > MOST_RANKS) {
            return BAD_INPUT("expected rank counts such as 1,3,8");
        }
        TRY(insert_size(options, (int)size));
        if (*end == '\0') {
            return STATUS_OK;
        }
        list = end + 1;
    }
}

static Status parse_link(const char *words, LinkCost *link) {
    char *comma = NULL;
    char *end = NULL;
    link->latency_us = strtod(words, &comma);
    if (comma != words && *comma == ',') {
        link->gigabytes_per_s = strtod(comma + 1, &end);
    }
    if (end == NULL || end == comma + 1 || *end != '\0') {
        return BAD_INPUT("expected a hop's latency in us and a bandwidth in GB/s, such as 5,12.5");
    }
    return scaling_check_link(link);
}

static Status take_link(Arguments *arguments, const char *name, LinkCost *link) {
    const char *words = NULL;
    TRY(arguments_take_option(arguments, name, &words));
    return words != NULL ? status_add_context(parse_link(words, link), "%s %s", name, words)
                         : STATUS_OK;
}

Status scale_take_options(Arguments *arguments, ScaleOptions *options) {
    const char *sizes = NULL;
    /* Within a node, CPU ranks do the copying themselves. */
    *options = (ScaleOptions){.is_strong = arguments_take_flag(arguments, "--strong"),
                              .given.within.host_share = 1};
    TRY(arguments_take_integer(arguments, "--repeats", 1, MOST_REPEATS, &options->repeats));
    TRY(arguments_take_integer(arguments, "--ranks-per-node", 1, PROJECTION_MAX_RANKS,
                               &options->given.ranks_per_node));
    TRY(arguments_take_option(arguments, "--links", &options->links_path));
    TRY(take_link(arguments, "--within", &options->given.within));
    TRY(take_link(arguments, "--between", &options->given.between));
    TRY(arguments_take_option(arguments, "--ranks", &sizes));
    return sizes != NULL ? status_add_context(parse_sizes(sizes, options), "--ranks %s", sizes)
                         : STATUS_OK;
}

static Status read_links(const char *path, Network *network) {
    char *text = NULL;
    size_t size = 0;
    TRY(files_read(path, LINKS_FILE_BYTES, &text, &size));
    Status status = scaling_parse_network(path, text, size, network);
    free(text);
    return status;
}

Status scale_apply_links(const ScaleOptions *options, Network *network) {
    const Network *given = &options->given;
    if (options->links_path != NULL) {
        TRY(status_add_context(read_links(options->links_path, network), "--links"));
    }
    bool has_within = given->within.gigabytes_per_s > 0;
    bool has_between = given->between.gigabytes_per_s > 0;
    bool keeps_one = (!has_within && network->within.gigabytes_per_s > 0) ||
                     (!has_between && network->between.gigabytes_per_s > 0);
    network->within = has_within ? given->within : network->within;
    network->between = has_between ? given->between : network->between;
    if (given->ranks_per_node > 0) {
        network->ranks_per_node = given->ranks_per_node;
    }
    if (has_within || has_between) {
        TEXT_SET(network->source, "%s",
                 !keeps_one   ? "given"
                 : has_within ? "given within a node, measured between nodes"
                              : "measured within a node, given between nodes");
    }
    return STATUS_OK;
}
