/* One thread's routing, with its backends and errands. Each worker has one, and so has the control
 * thread, for the requests that it makes itself.
 *
 * A change of routing is process-wide. A key whose destination changes is not used under the new
 * routing until every router's requests to its old home have finished, so that requests for one key
 * never overtake each other. Other keys do not wait. That thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "base/slice.h"
#include "proxy/errand.h"

struct backend;
struct crew;

struct router {
    struct loop *loop;
    unsigned number; /* for tallies */
    struct routing *current;
    struct routing *previous; /* until the change has settled */
    struct router_link {
        struct backend *backend;  /* NULL while no routing has the server */
        unsigned errands;         /* whose home it is, under the current routing */
        unsigned earlier_errands; /* and under the previous */
    } * links;                    /* by endpoint */
    size_t link_count;
    struct router_link homeless; /* counts the errands that have no home */
    int *draining; /* the endpoints that still owe this router requests of the previous routing */
    size_t draining_count;
    bool owes_drained; /* the crew has yet to hear that they are all done */
    struct list waiters;

    struct crew *crew;
    struct mailbox *mailbox; /* its thread's */
    struct key_locks *locks;
    struct errands errands;
    struct list flushes; /* that wait for the locks */
};

void router_init(struct router *router, struct loop *loop, struct mailbox *mailbox,
                 struct crew *crew, unsigned number);
/* Fails every call. The locks must have been closed. */
void router_fini(struct router *router);

/* Any earlier change must have settled. It reports CREW_INSTALLED, and later CREW_DRAINED. */
void router_install(struct router *router, struct routing *routing);
/* Run after each turn while `owes_drained` is set. */
void router_review(struct router *router);
void router_wake(struct router *router);
/* Every router has finished with the previous routing. It reports CREW_SETTLED. */
void router_settle(struct router *router);

enum router_answer {
    ROUTER_FOUND,
    ROUTER_POOL_GONE,
    ROUTER_WAIT, /* `waiter` is run when the caller may try again */
};

enum router_answer router_find(struct router *router, int listener, const struct request *request,
                               struct task *waiter, struct destination *destination);
/* Whether no change is under way and no server pending. If not, `waiter` is run later. */
bool router_is_settled(struct router *router, struct task *waiter);

/* NULL for VIEW_NO_ENDPOINT. */
struct backend *router_backend(struct router *router, int endpoint);
/* For errand.c. */
void router_count_errand(struct router *router, const struct routing *routing, int home,
                         int change);
