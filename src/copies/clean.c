/*   CHECK --+-- it is clean, or is left in doubt ----------------------> return
 *           +-- it is stale -----------------------+
 *           +-- it is stale if it is old --> READ -+-- delete it --> DELETED --> return
 *                                             +---- it is newer, or gone --^              */
#include "copies/clean.h"

#include "base/alloc.h"
#include "copies/invalidation.h"
#include "protocol/reply.h"

enum state {
    CHECK,
    READ,
    DELETED,
};

static struct clean *clean_of(const struct key_op *op)
{
    return CONTAINER_OF(op->machine, struct clean, machine);
}

static int check(struct key_op *op)
{
    int home = op->destination.home;
    enum journal_verdict verdict = key_op_check(op, home);
    if (verdict == JOURNAL_STALE && clean_of(op)->is_for_use &&
        !invalidation_delete_begins(key_op_server(op, home), op->parent->key))
        verdict = JOURNAL_CLEAN;
    if (verdict == JOURNAL_STALE || (verdict == JOURNAL_DOUBTFUL && clean_of(op)->takes_doubtful))
        return key_op_delete(op, home, DELETED);
    if (verdict == JOURNAL_STALE_IF_OLD) {
        struct request request;
        request_init_gets(&request, op->parent->key);
        return key_op_send(op, home, &request, READ);
    }
    clean_of(op)->is_clean = verdict == JOURNAL_CLEAN;
    return key_op_return(op);
}

static int read_item(struct key_op *op)
{
    if (!key_op_has_hit(op) || !key_op_has_read_old(op))
        return DELETED;
    struct request request;
    request_init_delete_by_cas(&request, op->parent->key, reply_cas(op->reply));
    return key_op_send(op, op->destination.home, &request, DELETED);
}

static int deleted(struct key_op *op)
{
    struct clean *clean = clean_of(op);
    clean->is_clean = !key_op_has_failed(op);
    if (clean->is_clean)
        invalidation_delete_ended(key_op_server(op, op->destination.home), op->parent->key,
                                  op->finding.ticket, clean->is_for_use);
    return key_op_return(op);
}

int clean_home(struct key_op *op, struct clean *clean, int next)
{
    static key_op_state *const states[] = {
        [CHECK] = check, [READ] = read_item, [DELETED] = deleted};
    return key_op_call(op, &clean->machine, states, next);
}

/* As an operation of its own: LOCK --> CLEAN --> END */

enum {
    LOCK,
    CLEAN,
    END,
};

struct clean_op {
    struct key_op op;
    struct machine machine;
    struct clean clean;
};

static int lock(struct key_op *op)
{
    return key_op_lock(op, CLEAN);
}

static int clean(struct key_op *op)
{
    return clean_home(op, &((struct clean_op *)op)->clean, END);
}

static int end(struct key_op *op)
{
    return key_op_end(op, ((struct clean_op *)op)->clean.is_clean ? &reply_ok : NULL);
}

void clean_start(struct router *router, struct call *parent, unsigned pool, int endpoint,
                 enum journal_role role, bool takes_doubtful)
{
    static key_op_state *const states[] = {[LOCK] = lock, [CLEAN] = clean, [END] = end};
    struct destination destination = {
        .pool = pool, .owner = endpoint, .home = endpoint, .is_guest = role == JOURNAL_AS_GUEST};
    struct clean_op *own = must(key_op_new(router, parent, &destination, sizeof *own));
    own->clean = (struct clean){.takes_doubtful = takes_doubtful};
    key_op_start(&own->op, &own->machine, states);
}
