/* Monotonic time in microseconds. Any thread. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define MILLISECOND INT64_C(1000)
#define SECOND INT64_C(1000000)

/* It is added to the system's time, so that a time from before a reboot is still above 0. */
#define CLOCK_ORIGIN (SECOND * 86400 * 200)

static inline int64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return CLOCK_ORIGIN + now.tv_sec * SECOND + now.tv_nsec / 1000;
}

/* Microseconds since 1970. This one can step back. */
static inline int64_t clock_unix(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

static inline struct timeval clock_timeval(int64_t duration)
{
    return (struct timeval){.tv_sec = duration / SECOND, .tv_usec = duration % SECOND};
}
