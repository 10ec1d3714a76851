#include "core/clock.h"

#include <errno.h>
#include <time.h>

enum { NS_PER_S = 1000000000 };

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
