/* What the sweep should do with a key that it has found on a server. Any thread. */
#pragma once

#include "route/destination.h"

enum stray_fate {
    STRAY_NOT, /* it belongs there, or no earlier placement put it there */
    STRAY_WAITS,
    STRAY_MOVES,
    STRAY_IS_DELETED,
};

struct stray {
    enum stray_fate fate;
    /* Unless it is STRAY_NOT. */
    int64_t handover_began; /* of the oldest handover that put it there */
    struct destination destination;
};

/* A server does not say which listener's client stored a key, so all are considered. */
void stray_judge(struct stray *stray, const struct snapshot *snapshot, int endpoint,
                 struct slice key);
