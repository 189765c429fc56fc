/* A read in a pool with zones. It asks one zone, and then the next if that one misses, fails or
 * takes longer than `hedge`. It repairs nothing, since that would race with a delete. The router's
 * thread only. */
#pragma once

#include <event2/event_struct.h>

#include "zones/zone_key.h"

/* One client, whose requests for a key run in order. */
struct zone_caller {
    struct list reads; /* that have not been answered */
    unsigned queued;   /* its requests in zones.c's queues */
    /* It is a caller of its own to each zone, so that a slow one holds up no other. */
    char identities[CONFIG_ZONES_MAX];
};

static inline void zone_caller_init(struct zone_caller *caller)
{
    list_init(&caller->reads);
    caller->queued = 0;
}

/* Counts the reads that something waits for. */
struct zone_gate {
    unsigned reads;
    void (*on_open)(struct zone_gate *gate);
};

/* All of one thread's reads that have not been answered. */
struct zone_reads {
    struct loop *loop;
    struct list all;
    struct event timer;
    int64_t timer_due; /* or INT64_MAX */
};

void zone_reads_init(struct zone_reads *reads, struct loop *loop);
/* Fails those that are left, once the router has ended. */
void zone_reads_fini(struct zone_reads *reads);

/* Finishes `parent`, perhaps before it returns. `gate` may be NULL. */
void zone_read_start(struct zone_reads *reads, struct zone_key *key, struct zone_caller *caller,
                     struct pool_request *parent, const struct request *request,
                     struct zone_gate *gate);
/* The backend that a read would usually go to first, or NULL. */
const struct backend *zone_read_backend(struct zone_key *key, const struct request *request);
/* Has `gate` wait for the caller's reads of the key. */
void zone_reads_await(struct zone_caller *caller, struct slice key, struct zone_gate *gate);
