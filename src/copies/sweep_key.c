/*   BEGIN --> CLEAN --> MOVE --> MOVED --> end
 *     |                  |
 *     +------------------+--> DISCARD --> DISCARDED --> end */
#include "copies/sweep_key.h"

#include "base/alloc.h"
#include "config/config.h"
#include "copies/clean.h"
#include "copies/move.h"
#include "protocol/reply.h"

enum state {
    BEGIN,
    CLEAN,
    MOVE,
    MOVED,
    DISCARD,
    DISCARDED,
};

struct sweep_key {
    struct key_op op;
    struct machine machine;
    struct clean clean;
    struct move move;
    enum sweep_key_action action;
    bool was_usable;
};

static struct sweep_key *sweep_key_of(struct key_op *op)
{
    return CONTAINER_OF(op, struct sweep_key, op);
}

static int source_of(const struct key_op *op)
{
    return op->destination.others[0].endpoint;
}

static bool is_marked_stale(struct key_op *op)
{
    enum journal_verdict verdict = key_op_check(op, source_of(op));
    return verdict == JOURNAL_STALE || verdict == JOURNAL_DOUBTFUL;
}

static int end_with(struct key_op *op, enum reply_kind kind)
{
    return key_op_end(op, &(struct reply){.kind = kind});
}

static int begin(struct key_op *op)
{
    return sweep_key_of(op)->action == SWEEP_KEY_DISCARD ? DISCARD : key_op_lock(op, CLEAN);
}

static int clean(struct key_op *op)
{
    return clean_home(op, &sweep_key_of(op)->clean, MOVE);
}

static int move(struct key_op *op)
{
    if (!sweep_key_of(op)->clean.is_clean)
        return key_op_end(op, NULL);
    /* A move would pass over such a copy, and the journal may not outlast the sweep. */
    return is_marked_stale(op) ? DISCARD : move_home(op, &sweep_key_of(op)->move, MOVED);
}

static int moved(struct key_op *op)
{
    switch (sweep_key_of(op)->move.result) {
    case MOVE_NOTHING:
    case MOVE_DONE:
        return end_with(op, REPLY_OK);
    case MOVE_TWICE:
        return end_with(op, REPLY_EXISTS);
    case MOVE_REFUSED:
        return end_with(op, REPLY_NOT_STORED);
    default:
        return key_op_end(op, NULL);
    }
}

static int discard(struct key_op *op)
{
    sweep_key_of(op)->was_usable = !is_marked_stale(op);
    return key_op_delete(op, source_of(op), DISCARDED);
}

static int discarded(struct key_op *op)
{
    if (key_op_has_failed(op)) {
        key_op_leave_copy(op, source_of(op));
        return key_op_end(op, NULL);
    }
    if (!key_op_has_hit(op))
        return end_with(op, REPLY_OK);
    key_op_count(op, OLD_COPY_DISCARDED);
    return end_with(op, sweep_key_of(op)->was_usable ? REPLY_DELETED : REPLY_OK);
}

void sweep_key_start(struct router *router, struct call *parent,
                     const struct destination *destination, int source,
                     enum sweep_key_action action)
{
    static key_op_state *const states[] = {
        [BEGIN] = begin, [CLEAN] = clean,     [MOVE] = move,
        [MOVED] = moved, [DISCARD] = discard, [DISCARDED] = discarded,
    };
    struct destination narrowed = {
        .pool = destination->pool,
        .owner = destination->owner,
        .home = destination->home,
        .other_count = 1,
        .readable_count = 1,
        .others = {{source, true}},
    };
    struct sweep_key *own = must(key_op_new(router, parent, &narrowed, sizeof *own));
    own->action = action;
    own->clean = (struct clean){.is_for_use = true};
    own->move.is_expected = true;
    /* Without `rollout`, a proxy that lacks the change may have written the newer of the two. */
    own->move.conflict = key_op_has_peers(&own->op) ? MOVE_KEEPS_HOME : MOVE_KEEPS_NEITHER;
    if (action != SWEEP_KEY_RESOLVE)
        own->move.conflict = MOVE_KEEPS_BOTH;
    key_op_start(&own->op, &own->machine, states);
}
