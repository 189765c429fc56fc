/* What is counted for each pool and each server. Every worker writes a tally of its own, and any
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
enum handover_result {
    HANDOVER_MOVED,
    HANDOVER_DISCARDED,
    HANDOVER_COUNT,
};

extern const char *const handover_names[HANDOVER_COUNT];
extern const char *const outcome_names[OUTCOME_COUNT];
extern const char *const fault_names[FAULT_COUNT];

/* Tallies lie side by side. This much between them keeps two threads off one cache line. */
#define TALLY_GAP (64 / sizeof(counter))

struct pool_tally {
    counter gap[TALLY_GAP];
    counter keys[VERB_COUNT][OUTCOME_COUNT];
    struct latencies latencies; /* of each key that a server answered, from its being routed */
    counter failovers;          /* keys that went to a stand-in */
    counter handovers[HANDOVER_COUNT];
};

struct server_tally {
    counter gap[TALLY_GAP];
    counter reads[OUTCOME_COUNT]; /* keys of get, gets, gat, gats and mg */
    counter others[OUTCOME_COUNT];
    struct latencies latencies;
    counter bytes_sent;
    counter bytes_received;
    counter faults[FAULT_COUNT];
};

/* The tallies of the pools that routings have. */
struct tally_book {
    pthread_mutex_t lock;
    unsigned routers;
    struct list pages;
    struct pool_tally closed; /* the sum of the pools that have gone, so that totals never fall */
};

void tally_book_init(struct tally_book *book, unsigned routers);
/* Every pool must have been closed. */
void tally_book_fini(struct tally_book *book);
/* Returns the pool's tallies, by router. They last until each opening has been closed. */
struct pool_tally *tally_book_open(struct tally_book *book, const char *pool);
void tally_book_close(struct tally_book *book, struct pool_tally *tallies);
/* Adds all that every pool has ever counted to `total`. */
void tally_book_add_up(struct tally_book *book, struct pool_tally *total);
