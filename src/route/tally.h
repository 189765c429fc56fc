/* What is counted for each pool and each server. Every worker writes a tally of its own, and any
 * thread may add them up. */
#pragma once

#include "base/counter.h"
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

struct pool_tally {
    counter keys[VERB_COUNT][OUTCOME_COUNT];
    struct latencies latencies; /* of each key that a server answered, from its being routed */
    counter failovers;          /* keys that went to a stand-in */
    counter handovers[HANDOVER_COUNT];
};

struct server_tally {
    counter reads[OUTCOME_COUNT]; /* keys of get, gets, gat, gats and mg */
    counter others[OUTCOME_COUNT];
    struct latencies latencies;
    counter bytes_sent;
    counter bytes_received;
    counter faults[FAULT_COUNT];
};

/* The tallies of every pool that there has been, so that totals never fall. Starts zeroed. */
struct tally_book {
    _Atomic(struct tally_page *) first;
};

struct tally_page {
    struct tally_page *next;
    char *pool;
    struct pool_tally by_worker[];
};

/* The control thread only. Adds the pool if it is new. */
struct pool_tally *tally_book_open(struct tally_book *book, const char *pool, unsigned workers);
void tally_book_fini(struct tally_book *book);
