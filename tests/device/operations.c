/* Runs the table of operation cases on one back end. The cases run in a child process, so that a
 * crash, a hang or a lost GPU context costs one row and not the rest of the table. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/clock.h"
#include "device/back_ends.h"
#include "tests/device/cases/cases.h"
#include "tests/support/support.h"

enum { MAX_RESTARTS = 30 };

static const char usage[] = "usage: test_operations cpu|cuda [WORDS...] [OPTIONS]\n"
                            "  WORDS         run the cases whose names contain all of these\n"
                            "  --not WORD    and not this\n"
                            "  --engine WORD fail unless some case runs an engine of that name\n"
                            "  --quick       a subset that reaches every kernel, for a sanitizer\n"
                            "  --autotune    tune every case\n"
                            "  --shard I/N   part I of N, from 1\n"
                            "  --verbose     a line for each case, with its engine and time\n"
                            "  --in-process  no child process, for a debugger\n";

static bool parse_shard(const char *text, SuiteOptions *options) {
    char *end = NULL;
    long shard = strtol(text, &end, 10);
    long count = *end == '/' ? strtol(end + 1, &end, 10) : 0;
    if (*end != '\0' || shard < 1 || shard > count || count > INT16_MAX) {
        return false;
    }
    options->shard = (int)shard - 1;
    options->shard_count = (int)count;
    return true;
}

static bool parse_arguments(int count, char **arguments, SuiteOptions *options, bool *in_process) {
    if (count < 2 || (strcmp(arguments[1], "cpu") != 0 && strcmp(arguments[1], "cuda") != 0)) {
        return false;
    }
    options->kind = strcmp(arguments[1], "cpu") == 0 ? DEVICE_CPU : DEVICE_CUDA;
    for (int i = 2; i < count; i++) {
        const char *argument = arguments[i];
        if (strcmp(argument, "--quick") == 0) {
            options->quick = true;
        } else if (strcmp(argument, "--autotune") == 0) {
            options->autotune = true;
        } else if (strcmp(argument, "--verbose") == 0) {
            options->verbose = true;
        } else if (strcmp(argument, "--in-process") == 0) {
            *in_process = true;
        } else if (strcmp(argument, "--shard") == 0) {
            if (++i == count || !parse_shard(arguments[i], options)) {
                return false;
            }
        } else if (strcmp(argument, "--engine") == 0 && i + 1 < count) {
            options->engine = arguments[++i];
        } else if (strcmp(argument, "--not") == 0 && i + 1 < count &&
                   options->exclusion_count < SUITE_MAX_FILTERS) {
            options->exclusions[options->exclusion_count++] = arguments[++i];
        } else if (argument[0] != '-' && options->filter_count < SUITE_MAX_FILTERS) {
            options->filters[options->filter_count++] = argument;
        } else {
            return false;
        }
    }
    return true;
}

static int run_table(const SuiteOptions *options, Progress *progress, int first_row) {
    Label reason = {"this back end is not built"};
    if (options->kind == DEVICE_CPU ? !cpu_is_built()
                                    : !cuda_is_built() || !cuda_is_present(&reason)) {
        printf("skipped: %s\n", reason.characters);
        return TEST_SKIPPED;
    }
    Suite suite = {.options = options, .progress = progress, .first_row = first_row};
    cases_run_step(&suite);
    cases_run_input(&suite);
    cases_run_elementwise(&suite);
    cases_run_batchnorm(&suite);
    cases_run_sample_norms(&suite);
    cases_run_spatial(&suite);
    cases_run_loss(&suite);
    cases_run_optimizer(&suite);
    cases_run_convolutions(&suite);
    cases_run_conv3x3(&suite);
    cases_run_conv1x1(&suite);
    cases_run_conv3d(&suite);
    cases_run_depthwise(&suite);
    cases_run_halo(&suite);
    cases_run_head(&suite);
    cases_run_line(&suite);
    cases_run_thin1x1(&suite);
    progress->finished |= !suite.stopped;
    suite_close(&suite);
    return EXIT_SUCCESS;
}

static void report_death(Progress *progress, int status) {
    printf("FAIL %s | ", progress->in_case ? progress->name : "outside a case");
    if (WIFSIGNALED(status)) {
        printf("%s\n", WTERMSIG(status) == SIGALRM ? "hangs" : strsignal(WTERMSIG(status)));
    } else {
        printf("exit status %d\n", WEXITSTATUS(status));
    }
    progress->failed++;
    progress->finished |= !progress->in_case;
    progress->in_case = false;
}

/* Returns in the children too, with `*is_child` set. */
static int supervise(const SuiteOptions *options, Progress *progress, bool *is_child) {
    for (int start = 0; start <= MAX_RESTARTS && !progress->finished; start++) {
        int status = 0;
        pid_t child = fork();
        if (child == 0) {
            *is_child = true;
            return run_table(options, progress, start == 0 ? 0 : progress->row + 1);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0) {
            perror("running the table");
            return EXIT_FAILURE;
        }
        if (WIFEXITED(status) && WEXITSTATUS(status) == TEST_SKIPPED) {
            return TEST_SKIPPED;
        }
        if (status != 0) {
            report_death(progress, status);
        }
    }
    return EXIT_SUCCESS;
}

int main(int count, char **arguments) {
    SuiteOptions options = {.shard_count = 1};
    bool in_process = false;
    if (!parse_arguments(count, arguments, &options, &in_process)) {
        fputs(usage, stderr);
        return STATUS_BAD_INPUT;
    }
    Progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (progress == MAP_FAILED || setvbuf(stdout, NULL, _IOLBF, 0) != 0) {
        perror("starting");
        return EXIT_FAILURE;
    }
    int64_t start_ns = clock_now_ns();
    bool is_child = false;
    int status =
        in_process ? run_table(&options, progress, 0) : supervise(&options, progress, &is_child);
    if (is_child || status != EXIT_SUCCESS) {
        return status;
    }
    printf("%d passed, %d failed, %d fused, in %.1f s%s\n", progress->passed, progress->failed,
           progress->fused, clock_ms_since(start_ns) / 1000,
           progress->finished ? "" : "; stopped before the end of the table");
    const char *provider = options.kind == DEVICE_CUDA ? getenv("AMPTRAIN_PROVIDER") : NULL;
    const char *forced = options.engine != NULL ? options.engine : provider;
    if (forced != NULL && forced[0] != '\0') {
        printf("%s ran in %d cases\n", forced, progress->forced);
        progress->failed += progress->forced == 0;
    }
    return progress->finished && progress->failed == 0 && progress->passed > 0 ? EXIT_SUCCESS
                                                                               : EXIT_FAILURE;
}
