/* The slow path: a job for one key that takes several calls, to one server or more. This is the
 * machinery. clean.h, look.h, lease.h, move.h and visit.h have the steps, each using those before
 * it, and a struct that starts with an errand holds what they have to remember.
 *
 * An errand keeps to the routing that it began under, which cannot settle until it ends. One
 * caller's errands for one key form a line, and take turns. The router's thread only. */
#pragma once

#include <event2/event_struct.h>

#include "net/loop.h"
#include "protocol/request.h"
#include "proxy/call.h"
#include "proxy/key_locks.h"
#include "route/destination.h"
#include "route/journal.h"

struct errand;
struct reply;
struct router;

typedef void errand_step(struct errand *errand);
/* `reply` is NULL if the call failed. */
typedef void errand_handler(struct errand *errand, const struct reply *reply);

struct errand {
    struct router *router;
    const struct routing *routing;
    struct call *owner; /* finished when the errand ends; it has the key and the caller */
    struct journal_finding finding; /* of the latest errand_check */
    int64_t began;
    struct errand *follower; /* the next in its line, or NULL */
    bool awaits_turn;

    /* See clean.h. */
    bool keeps_key; /* it is about to be used at its home */
    bool is_home_clean;
    errand_step *after_cleaning;

    /* The machinery's own. */
    struct call call;
    errand_handler *handler;
    int deleting_at; /* these two are of a delete that waits to learn whose the address is */
    errand_handler *on_deleted;
    errand_step *next_step;
    struct list among_ready;
    struct claim claim;
    bool has_lock;
    struct errand *leader;
    struct event timer;
    unsigned retries;
    int64_t first_retry;
    struct list among_last; /* while it has a caller and no follower */
    struct list among_all;
    size_t size;

    struct destination destination;
};

#define ERRAND_BUCKETS 256

/* One router's errands. */
struct errands {
    struct list all;
    struct list ready; /* those whose turn has come */
    struct task task;
    struct list last[ERRAND_BUCKETS];
};

void errands_init(struct errands *errands);
/* Fails them all. None may have a call in flight. */
void errands_fini(struct errands *errands);
/* Whether the caller of `call` has one for its key. */
bool errands_have(struct errands *errands, const struct call *call);

/* It starts a block of `size` bytes, whose rest is the caller's to fill. `first` runs later, never
 * inside this function. Returns NULL, and leaves `owner` alone, when out of memory. */
struct errand *errand_new(struct router *router, struct call *owner,
                          const struct destination *destination, size_t size, errand_step *first);

/* Each of these must be the last thing that a step does, since it may run the next one. */
void errand_await_turn(struct errand *errand, errand_step *then);
/* It may hold the lock already. */
void errand_lock(struct errand *errand, errand_step *then);
void errand_send(struct errand *errand, int endpoint, const struct request *request,
                 errand_handler *handler);
/* On a server that has left its pools, it fails unless errand_trusts. */
void errand_delete(struct errand *errand, int endpoint, errand_handler *handler);
void errand_end(struct errand *errand, const struct reply *reply);

/* Harmless without the lock. */
void errand_unlock(struct errand *errand);
/* Gives the next in line its turn, once nothing that it sends can overtake this one's requests. */
void errand_leave_line(struct errand *errand);
/* Whether it has waited so long for other errands that it should fail, and not add to the wait. */
bool errand_is_late(const struct errand *errand);
/* Runs `then` after a pause in which another proxy may finish with the key. Returns false instead
 * if the pool has no `rollout`, or that proxy has had long enough. */
bool errand_retry(struct errand *errand, errand_step *then);

/* Makes errand_trusts good for the reply to the call that is sent next. */
void errand_identify(struct errand *errand, int endpoint);
/* Whether the connection to a server leads to the process that was given its keys. */
bool errand_trusts(const struct errand *errand, int endpoint);

struct journal *errand_journal(const struct errand *errand, int endpoint);
/* What the journal of a server says of the key. It sets `finding`. */
enum journal_verdict errand_check(struct errand *errand, int endpoint);
/* Whether that check said JOURNAL_STALE_IF_OLD, and this copy of the key is old. */
bool errand_finds_old(const struct errand *errand, const struct reply *item);
/* Puts the key in the journal of a server. */
void errand_condemn(const struct errand *errand, int endpoint);
/* Applies failover_ttl, if the home is a stand-in. */
void errand_limit_lifetime(const struct errand *errand, struct request *request);
/* These judge a reply to its latest call, which may be NULL. */
bool errand_is_hit(const struct errand *errand, const struct reply *reply);
bool errand_is_miss(const struct errand *errand, const struct reply *reply);
const struct config_pool *errand_pool(const struct errand *errand);
struct pool_tally *errand_tally(const struct errand *errand);
