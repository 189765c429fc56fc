/* What is counted for each pool and each server. Every worker writes stats of its own, and any
 * thread may add them up. */
#pragma once

#include <pthread.h>

#include "base/counter.h"
#include "base/list.h"
#include "protocol/verb.h"

/* What became of one key of a request. */
enum outcome {
    OUTCOME_HIT,    /* it was there, or was stored */
    OUTCOME_MISS,   /* it was not */
    OUTCOME_OTHER,  /* NOT_STORED, EXISTS and the like */
    OUTCOME_ERROR,  /* the server answered with an error */
    OUTCOME_FAILED, /* the server gave no reply */
    OUTCOME_COUNT,
};

/* Why a connection to a server was given up. */
enum fault {
    FAULT_TIMEOUT,
    FAULT_REFUSED,
    FAULT_BROKEN,
    FAULT_BAD_REPLY,
    FAULT_LOCAL, /* the proxy was short of memory or descriptors */
    FAULT_COUNT,
};

/* What became of a key's copy on an earlier owner. */
enum old_copy_result {
    OLD_COPY_MOVED,
    OLD_COPY_DISCARDED,
    OLD_COPY_COUNT,
};

/* Why a read was sent to another zone than the proxy's own, or than the first that it asked. */
enum detour {
    DETOUR_MISS,
    DETOUR_UNREADABLE,
    DETOUR_HEDGE,
    DETOUR_CAS,
    DETOUR_COUNT,
};

extern const char *const detour_names[DETOUR_COUNT];
extern const char *const old_copy_names[OLD_COPY_COUNT];
extern const char *const outcome_names[OUTCOME_COUNT];
extern const char *const fault_names[FAULT_COUNT];

/* Stats lie side by side. This much between them keeps two threads off one cache line. */
#define STATS_GAP (64 / sizeof(counter))

struct pool_stats {
    counter gap[STATS_GAP];
    counter keys[VERB_COUNT][OUTCOME_COUNT];
    struct latencies latencies; /* of each key that a server answered, from its being routed */
    counter failovers;          /* keys that went to a stand-in */
    counter old_copies[OLD_COPY_COUNT];
    counter detours[DETOUR_COUNT];
    counter refusals; /* values that one zone took and another did not */
    counter hot_hits; /* reads that the proxy answered from a copy of its own */
    counter miss_waits;
    counter miss_timeouts;
    counter value_size; /* a moving average, or 0; its sum means nothing */
};

struct server_stats {
    counter gap[STATS_GAP];
    counter reads[OUTCOME_COUNT]; /* keys of get, gets, gat, gats and mg */
    counter others[OUTCOME_COUNT];
    struct latencies latencies;
    counter shared_gets; /* keys that were answered by another's request */
    counter bytes_sent;
    counter bytes_received;
    counter faults[FAULT_COUNT];
};

/* The stats of the pools that snapshots have. */
struct stats_book {
    pthread_mutex_t lock;
    unsigned routers;
    struct list pages;
    struct pool_stats closed; /* the sum of the pools that have gone, so that totals never fall */
};

void stats_book_init(struct stats_book *book, unsigned routers);
/* Every pool must have been closed. */
void stats_book_fini(struct stats_book *book);
/* Returns the pool's stats, by router. They last until each opening has been closed. */
struct pool_stats *stats_book_open(struct stats_book *book, const char *pool);
void stats_book_close(struct stats_book *book, struct pool_stats *stats);
/* Adds all that every pool has ever counted to `total`. */
void stats_book_add_up(struct stats_book *book, struct pool_stats *total);
