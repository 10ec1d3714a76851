#include "core/clock.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { NS_PER_S = 1000000000, LONGEST_SPIN_NS = 20000000 };

static int64_t read_ns(clockid_t clock) {
    struct timespec now = {0};
    (void)clock_gettime(clock, &now); /* fails only for an unknown clock */
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t clock_now_ns(void) {
    return read_ns(CLOCK_MONOTONIC);
}

int64_t clock_unix_ns(void) {
    return read_ns(CLOCK_REALTIME);
}

double clock_ms_since(int64_t start_ns) {
    return (double)(clock_now_ns() - start_ns) * 1e-6;
}

void clock_sleep_ns(int64_t duration_ns) {
    int64_t end_ns = clock_now_ns() + duration_ns;
    struct timespec end = {.tv_sec = end_ns / NS_PER_S, .tv_nsec = end_ns % NS_PER_S};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {
    }
}

void clock_spin_ns(int64_t duration_ns) {
    int64_t end_ns = clock_now_ns() + duration_ns;
    while (clock_now_ns() < end_ns) {
    }
}

void clock_delay_ns(int64_t duration_ns) {
    int64_t end_ns = clock_now_ns() + duration_ns;
    if (duration_ns > LONGEST_SPIN_NS) {
        clock_sleep_ns(duration_ns - LONGEST_SPIN_NS);
    }
    clock_spin_ns(end_ns - clock_now_ns());
}

double clock_read_core_wait_share(void) {
    FILE *stream = fopen("/proc/thread-self/schedstat", "r");
    if (stream == NULL) {
        return 0;
    }
    char line[96];
    char *rest = fgets(line, sizeof line, stream);
    (void)fclose(stream);
    if (rest == NULL) {
        return 0;
    }
    double running_ns = strtod(rest, &rest);
    double waiting_ns = strtod(rest, NULL);
    return running_ns > 0 ? waiting_ns / (running_ns + waiting_ns) : 0;
}
