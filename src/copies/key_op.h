/* A key operation: work on one key that takes several calls, to one server or more. This module
 * runs them, and each kind has a state machine in a file of its own.
 *
 * A machine is a table with a function for each state. The function returns the next state, or else
 * what one of the actions below returns: each of those names the state in which to go on once it
 * has ended. A machine can call another, as a function would.
 *
 * An operation keeps to the snapshot that it began under, which cannot settle until it ends. The
 * router's thread only. */
#pragma once

#include <event2/event_struct.h>

#include "copies/key_locks.h"
#include "copies/router.h"
#include "server/stats.h"

struct key_op;

typedef int key_op_state(struct key_op *op);

/* A machine's own struct embeds this. It starts in state 0. */
struct machine {
    key_op_state *const *states;
    int state;
    struct machine *caller;
};

struct key_op {
    struct router *router;
    const struct snapshot *snapshot;
    struct call *parent;     /* finished when the operation ends; it has the key and the caller */
    struct machine *machine; /* the one that is running */
    /* Of the latest call, or NULL if that failed. It lasts until the next action. */
    const struct reply *reply;
    struct journal_finding finding; /* of the latest key_op_check */
    struct key_turn turn;
    int64_t began;

    /* This module's own. */
    struct call call;
    struct machine deletion;
    int deleting_at;
    struct claim claim;
    bool has_lock;
    struct event timer;
    unsigned retries;
    key_op_state *waiting_in; /* the state that has been retrying, and since when */
    int64_t first_retry;
    struct router_work work;
    size_t size;

    struct destination destination;
};

/* Makes an operation at the start of a block of `size` bytes, whose rest is the caller's to fill.
 * The caller then calls key_op_start. Returns NULL, and leaves `parent` alone, if there is no
 * memory for a large one. */
struct key_op *key_op_new(struct router *router, struct call *parent,
                          const struct destination *destination, size_t size);
/* The machine runs later, once the caller's earlier operations on the key let it. */
void key_op_start(struct key_op *op, struct machine *machine, key_op_state *const *states);

/* Actions */

int key_op_send(struct key_op *op, int endpoint, const struct request *request, int next);
/* On a server that has left its pools, it fails unless key_op_trusts. */
int key_op_delete(struct key_op *op, int endpoint, int next);
/* Takes the key's lock, which all threads share. It may hold it already. */
int key_op_lock(struct key_op *op, int next);
/* Waits until it is first in its queue. */
int key_op_await_turn(struct key_op *op, int next);
/* Pauses, so that another proxy may finish with the key. It goes to `too_late` instead unless
 * key_op_has_peers, or if that proxy has had long enough. */
int key_op_retry(struct key_op *op, int next, int too_late);
int key_op_call(struct key_op *op, struct machine *machine, key_op_state *const *states, int next);
int key_op_return(struct key_op *op);
/* Finishes `parent` with `reply`, and frees the operation. */
int key_op_end(struct key_op *op, const struct reply *reply);

/* Harmless without the lock. */
void key_op_unlock(struct key_op *op);
/* Makes key_op_trusts good for the reply to the call that is sent next. */
void key_op_identify(struct key_op *op, int endpoint);
/* Has the copy on that server marked stale, since it could not be removed. */
void key_op_leave_copy(const struct key_op *op, int endpoint);
/* Applies failover_ttl, if the home is a stand-in. */
void key_op_limit_lifetime(const struct key_op *op, struct request *request);
void key_op_count(const struct key_op *op, enum old_copy_result result);

/* Questions */

/* These judge `reply`. A failure is an error or no reply. */
bool key_op_has_hit(const struct key_op *op);
bool key_op_has_missed(const struct key_op *op);
bool key_op_has_failed(const struct key_op *op);
/* What the journal of a server says of the key. It sets `finding`. */
enum journal_verdict key_op_check(struct key_op *op, int endpoint);
/* Whether that check said JOURNAL_STALE_IF_OLD, and the item in `reply` is old. */
bool key_op_has_read_old(const struct key_op *op);
/* Whether the connection to a server leads to the process that was given its keys. */
bool key_op_trusts(const struct key_op *op, int endpoint);
/* Whether other proxies are known to move the pool's keys too. */
bool key_op_has_peers(const struct key_op *op);
/* Whether it has waited so long for other operations that it should fail, and not add to the wait.
 */
bool key_op_is_late(const struct key_op *op);

struct server *key_op_server(const struct key_op *op, int endpoint);
const struct config_pool *key_op_pool(const struct key_op *op);
