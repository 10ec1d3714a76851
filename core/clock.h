/* The host's clocks. */
#ifndef AMPTRAIN_CORE_CLOCK_H
#define AMPTRAIN_CORE_CLOCK_H

#include <stdint.h>

int64_t clock_now_ns(void);  /* monotonic */
int64_t clock_unix_ns(void); /* since 1970 */
double clock_ms_since(int64_t start_ns);
void clock_sleep_ns(int64_t duration_ns);
void clock_spin_ns(int64_t duration_ns); /* keeps the core busy, as real work would */

#endif
