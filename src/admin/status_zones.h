/* What the status says of pools with zones. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct roster;
struct snapshot;
struct status;

enum refill_stage {
    REFILL_NONE,
    REFILL_WAITING,
    REFILL_RUNNING,
    REFILL_STAGE_COUNT,
};

extern const char *const refill_stage_names[REFILL_STAGE_COUNT];

/* A server of a zone. */
struct status_member {
    bool is_readable;
    const char *why_unread; /* NULL if it is readable */
    enum refill_stage refill;
    double progress;       /* of that, from 0 to 1; and 1 if it needs none */
    uint64_t rollout_left; /* the seconds for which its refill is held back, as it is new */
    bool has_gap;          /* its last refill could not list every source */
    bool lacked_room;      /* in a refill of the last hour */
    bool is_busy;          /* its mark is about to change */
    int64_t read_at;       /* its mark and its notices are at least this fresh, by clock_now */
};

/* Of a pool's keys, by a sample. */
struct status_copies {
    double single; /* the share that only one zone can be read for */
    double none;
};

void status_zones_gather(struct status *status, const struct snapshot *snapshot,
                         const struct roster *roster);
