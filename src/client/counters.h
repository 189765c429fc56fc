/* What one worker has done that belongs to no pool or server. Any thread may read it. */
#pragma once

#include "server/stats.h"

/* Why the proxy itself refused a request or closed a client. */
enum refusal {
    REFUSAL_MALFORMED,
    REFUSAL_VALUE_TOO_LARGE,
    REFUSAL_LINE_TOO_LONG,
    REFUSAL_WRONG_PROTOCOL,
    REFUSAL_MEMORY,
    REFUSAL_TLS,
    REFUSAL_LOGIN_FAILED,
    REFUSAL_NO_LOGIN,
    REFUSAL_DENIED,
    REFUSAL_COUNT,
};

extern const char *const refusal_names[REFUSAL_COUNT];

struct counters {
    struct pool_stats poolless; /* flush_all, and the keys of a pool that has gone */
    counter bytes_read;
    counter bytes_written;
    counter wrong_guesses; /* times that a client's speculative reads were taken back */
    counter refusals[REFUSAL_COUNT];
};
