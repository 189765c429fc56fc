/* One memcached, however many pools or names lead to it. It outlives the routings that hold it, and
 * only the control thread retains and releases it. */
#pragma once

#include <stdbool.h>

#include "base/address.h"
#include "route/tally.h"

struct journal_budget;

/* What workers have to tell the control thread about a server. */
enum complaint {
    COMPLAINT_LOCAL = 1,         /* a connection to it was lost, by no fault of its own */
    COMPLAINT_FAILED = 2,        /* one failed */
    COMPLAINT_KEEPS_FAILING = 4, /* several did, with no reply between them */
};

struct server {
    /* Any thread. */
    _Atomic bool has_journal; /* false while `journal` is empty */
    struct journal *journal;
    uint64_t cas_offset; /* see protocol/cas.h */
    struct socket_address address;
    char name[SOCKET_ADDRESS_TEXT_SIZE];
    _Atomic unsigned complaints;     /* that the control thread has not read */
    _Atomic bool is_failing;         /* from a worker's failure until a probe is answered */
    _Atomic int64_t confirmed_at;    /* when the last probe that it answered was sent */
    _Atomic int64_t answering_since; /* or 0 after a failed probe */
    _Atomic int64_t flush_due; /* the Unix time of the last delayed flush_all that it agreed to */

    /* The control thread only. */
    unsigned references;
    bool is_out;
    uint64_t outages;
    uint64_t identity;   /* of its process, or 0 while that is unknown */
    int64_t replaced_at; /* when another process was last found there, or 0 */
    bool is_swept;       /* it has left its pools, and holds none of their keys; by handover.c */

    struct server_tally tallies[]; /* by router */
};

struct server *server_new(const struct socket_address *address, unsigned routers,
                          struct journal_budget *budget);
struct server *server_retain(struct server *server);
/* Releasing NULL does nothing. */
void server_release(struct server *server);
