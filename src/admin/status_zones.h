/* What the status says of pools with zones. The control thread only. */
#pragma once

#include "refill/fill_mark.h"
#include "server/standing.h"

struct roster;
struct snapshot;
struct status;

/* A server of a zone. It stays zeroed for one with no address. */
struct status_member {
    bool is_readable;
    const char *why_unread; /* or NULL */
    struct fill_mark mark;
    bool is_busy;    /* its mark is about to change */
    int64_t read_at; /* its mark and its notices are at least this fresh, by clock_now */
};

/* Of a pool's keys, by a sample. */
struct status_copies {
    double single; /* the share that only one zone can be read for */
    double none;
};

void status_zones_gather(struct status *status, const struct snapshot *snapshot,
                         const struct roster *roster);
