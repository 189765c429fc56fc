/* One thread's snapshot, with its backends and key operations. Each worker has one, and so has the
 * control thread, for the requests that it makes itself.
 *
 * A change of snapshot is process-wide. A key whose destination changes is not used under the new
 * snapshot until every router's requests to its old home have finished, so that requests for one
 * key never overtake each other. Other keys do not wait. That thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "base/slice.h"
#include "copies/key_locks.h"
#include "copies/key_notes.h"
#include "copies/key_queue.h"
#include "protocol/request.h"

struct backend;
struct router;
struct zones;

enum router_report {
    ROUTER_INSTALLED,
    ROUTER_DRAINED, /* it has no request left under the previous snapshot */
    ROUTER_SETTLED,
    ROUTER_COMPLAINT, /* it has added to a server's `complaints` */
};

/* See agreement.h. The control thread changes it, and then wakes the routers. */
struct agreement {
    _Atomic int64_t permit; /* by clock_now: when it runs out; INT64_MAX outside a cluster */
    _Atomic uint64_t agreed_number; /* of the latest snapshot that is known to be agreed */
    /* Requests have waited long enough for these, and now fail at once. */
    _Atomic bool permit_is_overdue;
    _Atomic bool commit_is_overdue;
    _Atomic int64_t permit_length; /* the longest that any member's lasts */
    bool leads; /* it is the coordinator, or in no cluster; the control thread only */
};

/* What the routers of one process share. Any thread. */
struct router_group {
    struct key_locks *locks;
    struct key_locks *zone_locks; /* for the writes of pools with zones; these are taken first */
    struct key_notes *notes;
    void (*report)(const struct router *router, enum router_report report);
    void (*wake_all)(struct router_group *group); /* has each thread call router_wake */
    _Atomic bool awaits_standings; /* at the start, until it is known which zones can be read */
    struct agreement agreement;
};

/* Work that may be waiting for a lock or a timer when the router ends. */
struct router_work {
    struct list link;
    void (*abandon)(struct router_work *work); /* fails it, and takes it off the list */
};

struct router {
    struct loop *loop;
    unsigned number; /* for stats */
    struct snapshot *current;
    struct snapshot *previous; /* until the change has settled */
    struct router_link {
        struct backend *backend; /* NULL while no snapshot has the server */
        unsigned ops;            /* the key operations whose home it is */
        int64_t lags_until;      /* see struct zone_rank */
        unsigned earlier_ops;    /* those of the previous snapshot */
    } * links;                   /* by endpoint */
    size_t link_count;
    struct router_link homeless; /* counts the operations that have no home */
    int *draining; /* the endpoints that still owe this router requests of the previous snapshot */
    size_t draining_count;
    bool owes_drained; /* the group has yet to hear that they are all done */
    struct list waiters;

    struct router_group *group;
    struct mailbox *mailbox; /* its thread's */
    struct key_queues queues;
    struct list work;
    struct zones *zones; /* its thread's */
    bool serves_clients;
    bool is_ending;
    bool holds_jobs;   /* background jobs start no key */
    unsigned job_keys; /* that they have under way */
};

void router_init(struct router *router, struct loop *loop, struct mailbox *mailbox,
                 struct router_group *group, unsigned number);
/* Fails every call. The locks must have been closed. */
void router_fini(struct router *router);

/* Any earlier change must have settled. It reports ROUTER_INSTALLED, and later ROUTER_DRAINED. */
void router_install(struct router *router, struct snapshot *snapshot);
/* Run after each turn while `owes_drained` is set. */
void router_review(struct router *router);
void router_wake(struct router *router);
/* Every router has finished with the previous snapshot. It reports ROUTER_SETTLED. */
void router_settle(struct router *router);

/* `pool` is the listener's. If the key has to wait, this returns false, and `waiter` is run when
 * the caller may try again. */
bool router_find(struct router *router, int listener, int pool, const struct request *request,
                 struct task *waiter, struct destination *destination);
/* Whether no change is under way and no server pending. If not, `waiter` is run later. */
bool router_is_settled(struct router *router, struct task *waiter);

/* NULL for SERVER_MAP_NO_ENDPOINT. */
struct backend *router_backend(struct router *router, int endpoint);
/* For key_op.c. */
void router_count_op(struct router *router, const struct snapshot *snapshot, int home, int change);
