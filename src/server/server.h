/* One address of a memcached, however many pools or names lead to it. It outlives the snapshots
 * that hold it, and only the control thread retains and releases it. */
#pragma once

#include <stdbool.h>

#include "base/address.h"
#include "protocol/dialect.h"
#include "server/journal.h"
#include "server/standing.h"
#include "server/stats.h"
#include "server/usage.h"

/* What workers have to tell the control thread about a server. */
enum complaint {
    COMPLAINT_LOCAL = 1,         /* a connection to it was lost, by no fault of its own */
    COMPLAINT_FAILED = 2,        /* one failed */
    COMPLAINT_KEEPS_FAILING = 4, /* several did, with no reply between them */
};

/* The oldest server of the pool that another has joined, by which proxies tell that they mean the
 * same pool. All 0 if there was none. */
struct witness {
    uint64_t address; /* its `cas_offset` */
    uint64_t identity;
};

/* Which of a server's items a cluster's order to purge it concerns. Each includes those before. */
enum purge_scope {
    PURGE_NONE,
    PURGE_GUESTS,
    PURGE_JOINED, /* all, unless it turns out to be empty, or a known memcached at a new address */
    PURGE_ALL,
};

/* What a member of a cluster keeps about a server. The control thread only. */
struct server_share {
    uint64_t order;       /* the number of the purge that the state orders, or 0 */
    bool is_marked;       /* the order's marker has been looked for; see background/marker.h */
    uint64_t folds;       /* of its journal, that have been dealt with */
    int64_t owed_since;   /* the keys marked stale before this hold up a commit; or 0 */
    int64_t paid_at;      /* those marked before this are deleted or handed over */
    int64_t settled_at;   /* keys marked after this stand behind no write, unless it is unread */
    int64_t suspects;     /* members that see it fail, as the state last had it */
    int64_t doubts_since; /* when writes first were in doubt with the server in, or 0 */
};

static inline bool server_share_owes(const struct server_share *share)
{
    return share->paid_at < share->owed_since;
}

struct server {
    /* Any thread. */
    _Atomic unsigned journal_roles; /* of the keys that `journal` has anything to say about */
    _Atomic unsigned abilities;     /* those of `dialect` */
    struct journal *journal;
    uint64_t cas_offset; /* see protocol/cas.h */
    struct socket_address address;
    char name[SOCKET_ADDRESS_TEXT_SIZE];
    _Atomic unsigned complaints;   /* that the control thread has not read */
    _Atomic bool is_failing;       /* from a worker's failure until a probe is answered */
    _Atomic int64_t failing_since; /* when that last began, or a probe first failed */
    _Atomic int64_t confirmed_at;  /* when the last probe that it answered was sent */
    _Atomic int64_t
        identified_at; /* the same for a whole probe, or 0 once its connection has ended */
    _Atomic uint64_t identified_as;  /* `identity`, as of then */
    _Atomic int64_t answering_since; /* or 0 after a failed probe */
    _Atomic int64_t flush_due; /* the Unix time of the last delayed flush_all that it agreed to */
    _Atomic(const char *) refusal;     /* why it has refused a worker's connection, or NULL */
    _Atomic(const char *) purge_cause; /* NULL stands for a journal that has overflowed */
    _Atomic enum standing standing;    /* by refill/roster.c; it counts only in a zone */
    _Atomic bool awaits_keys;          /* the same: it is read, but a refill is to bring it more */
    _Atomic uint64_t missed_writes;    /* that another zone has taken */
    _Atomic bool owes_flush;           /* it has missed a client's flush_all */
    _Atomic bool wants_purge;          /* for a cause that a cluster has yet to act on */
    struct usage usage;

    /* The control thread only. */
    unsigned references;
    struct dialect dialect;
    int64_t arrived_at;
    bool is_pending; /* until its first probe has ended */
    bool has_joined; /* and the journal has yet to hear of its old items; see background/marker.h */
    struct witness witness;
    int64_t marked_at; /* the time in the marker of its join, or 0 */
    bool is_down;      /* by this proxy's probes */
    bool is_out;       /* the same or, in a cluster, as its state says */
    char problem[256]; /* why it last went out */
    uint64_t outages;
    int64_t out_since; /* by clock_now, or 0 if that is not known */
    struct pool_part *parts;
    uint64_t purges;        /* that have begun */
    bool was_empty;         /* when it was last identified */
    uint64_t identity;      /* of its process, or 0 while that is unknown */
    uint64_t cache;         /* addresses that lead to one memcached share this number */
    int64_t clock_offset;   /* the seconds by which its clock is ahead */
    int64_t replaced_at;    /* when another process was last found there, or 0 */
    int64_t given_up_at;    /* `began` of the latest handover whose keys had to be left on it */
    uint64_t keys_given_up; /* by the sweep, since it was last listed */
    uint64_t keys_ever_given_up;
    const struct server *heir_of; /* the alias whose journal it last copied, or NULL */
    uint64_t inherited_until;     /* a ticket of that journal */
    bool is_swept; /* it has left its pools, and holds none of their keys; by handover_manager.c */

    struct server_share share;

    /* Between one process and the next. */
    journal_ticket
        remembered; /* its journal up to here is from a state, and its process unchecked; or 0 */
    bool has_remembered_doubts;
    bool is_long_remembered; /* from a state so old that it may have changed hands */
    bool is_suspect;         /* a kill would lose stale keys of its own; by control/recorder.c */
    uint64_t recorded_misses;
    journal_ticket stopped_at; /* when the workers were about to stop */

    struct server_stats stats[]; /* by router */
};

struct server *server_new(const struct socket_address *address, unsigned routers,
                          struct journal_budget *budget);
/* Where the requests of one pool are counted apart, by router. They last as long as the server. */
struct server_stats *server_stats_for(struct server *server, const char *pool, unsigned routers);
/* Its keys could be listed, or that was refused. */
void server_note_listing(struct server *server, bool is_refused);
/* Gives it a `cache` that no other server has. */
void server_renumber(struct server *server);
struct server *server_retain(struct server *server);
/* Releasing NULL does nothing. */
void server_release(struct server *server);
