/* The slow path: a job for one key that takes several calls, to one server or more. This is the
 * machinery. clean.h, move.h and visit.h have the steps, each using those before it, and a struct
 * that starts with an errand holds what they have to remember.
 *
 * An errand keeps to the routing that it began under, which cannot settle until it ends. One
 * caller's errands for one key run one after another. The router's thread only. */
#pragma once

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
    struct call *owner;    /* finished when the errand ends; it has the key and the caller */
    journal_ticket ticket; /* of the latest errand_check */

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
    struct task task;
    struct claim claim;
    bool has_lock;
    struct errand *follower;
    struct list among_last; /* while it has a caller and no follower */
    struct list among_all;
    size_t size;

    struct destination destination;
};

#define ERRAND_BUCKETS 256

/* One router's errands. */
struct errands {
    struct list all;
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
void errand_lock(struct errand *errand, errand_step *then);
void errand_send(struct errand *errand, int endpoint, const struct request *request,
                 errand_handler *handler);
/* On a server that has left its pools, it fails unless errand_trusts. */
void errand_delete(struct errand *errand, int endpoint, errand_handler *handler);
void errand_end(struct errand *errand, const struct reply *reply);

/* Harmless without the lock. */
void errand_unlock(struct errand *errand);

/* Makes errand_trusts good for the reply to the call that is sent next. */
void errand_identify(struct errand *errand, int endpoint);
/* Whether the connection to a server leads to the process that was given its keys. */
bool errand_trusts(const struct errand *errand, int endpoint);

struct journal *errand_journal(const struct errand *errand, int endpoint);
/* What the journal of a server says of the key. It sets `ticket`. */
enum journal_verdict errand_check(struct errand *errand, int endpoint);
/* Puts the key in the journal of a server. */
void errand_condemn(const struct errand *errand, int endpoint);
/* Applies failover_ttl, if the home is a stand-in. */
void errand_limit_lifetime(const struct errand *errand, struct request *request);
const struct config_pool *errand_pool(const struct errand *errand);
struct pool_tally *errand_tally(const struct errand *errand);
