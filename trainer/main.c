/* The program: starts MPI, runs the command, and turns its status into one message and an exit
 * status. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "comm/watchdog/watchdog.h"
#include "core/log.h"
#include "trainer/commands/table.h"

/* The build asks for these, and a build machine may be unable to start MPI. */
static bool is_installed_text(int word_count, char **words) {
    return word_count == 3 && strcmp(words[1], "help") == 0 &&
           (strcmp(words[2], "man") == 0 || strcmp(words[2], "bash") == 0 ||
            strcmp(words[2], "zsh") == 0);
}

/* SIGUSR1 asks for a checkpoint, and must not kill a rank that has nothing to save yet. This runs
 * before the libraries' initializers, which take a good while in a CUDA build. */
static void ignore_early_signals(void) {
    (void)signal(SIGUSR1, SIG_IGN);
}
__attribute__((used, section(".preinit_array"))) static void (*const earliest)(void) =
    ignore_early_signals;

int main(int word_count, char **words) {
    (void)signal(SIGXFSZ, SIG_IGN); /* a quota is then a write error with a message, not a crash */
    if (is_installed_text(word_count, words)) {
        Text text = {0};
        return (int)command_print_made(&(Group){0}, help_write_topic(words[2], &text), &text);
    }
    /* nvJPEG has many streams, and those that share a hardware queue with the step wait for it.
     * This comes before MPI, which may start CUDA and threads. */
    (void)setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    Group world;
    int rank = group_find_launched_rank();
    Status status =
        rank < 0 ? STATUS_OK
                 : watchdog_guard_start(
                       rank, command_peek_timeout((const char *const *)words + 1, word_count - 1));
    status = status == STATUS_OK ? group_open_world(&world) : status;
    status = status == STATUS_OK ? watchdog_start(&world) : status;
    if (status != STATUS_OK) {
        log_line("amptrain: %s", status_message());
        return (int)status;
    }
    log_set_muted(world.rank != 0);
    status =
        commands_dispatch(&world, &(Arguments){"train", (const char **)words + 1, word_count - 1});
    if (status != STATUS_OK && !group_error_is_shared(&world)) {
        watchdog_end_job(status); /* the others are waiting for this rank */
    }
    if (status != STATUS_OK) {
        log_line("amptrain: %s", status_message());
    }
    watchdog_leave_peers(&world);
    group_close_world(&world);
    watchdog_stop();
    return (int)status;
}
