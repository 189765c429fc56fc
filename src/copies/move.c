/*   FETCH -> FETCHED -> ADDED -> REMOVED --------------------> NEXT_SOURCE -> FETCH, or return
 *     ^         |         |         +-- it had changed -> UNDONE ---^  ^
 *     |         |         +-- the home has one too -> COMPARED, DISCARD -> DISCARDED
 *     |         v
 *  MAY_COPY <- LEASED --> GIVE_WAY --> return            (only beside other proxies)
 *
 * The copy is added at home before it is removed at its source, so a reader always finds one. */
#include "copies/move.h"

#include <xxhash.h>

#include "config/config.h"
#include "copies/item.h"
#include "copies/search.h"
#include "protocol/reply.h"
#include "server/server.h"

enum state {
    FETCH,
    LEASED,
    MAY_COPY,
    GIVE_WAY,
    FETCHED,
    ADDED,
    COMPARED,
    REMOVED,
    UNDONE,
    DISCARD,
    DISCARDED,
    NEXT_SOURCE,
};

static struct move *move_of(const struct key_op *op)
{
    return CONTAINER_OF(op->machine, struct move, machine);
}

static int finish(struct key_op *op, enum move_result result)
{
    lease_release(op, &move_of(op)->lease);
    move_of(op)->result = result;
    return key_op_return(op);
}

static int leave_copy(struct key_op *op)
{
    key_op_leave_copy(op, move_of(op)->source);
    move_of(op)->result = MOVE_SOURCE_FAILED;
    return NEXT_SOURCE;
}

static int delete_by_cas(struct key_op *op, int endpoint, uint64_t cas, enum state next)
{
    struct request request;
    request_init_delete_by_cas(&request, op->parent->key, cas);
    return key_op_send(op, endpoint, &request, next);
}

static bool describe_copy(struct request *add, struct key_op *op)
{
    if (!item_request_store(add, op->parent->key, op->reply,
                            key_op_server(op, move_of(op)->source)->flush_due,
                            key_op_server(op, op->destination.home)->abilities))
        return false;
    request_add_text(add, 'M', SLICE("E"));
    key_op_limit_lifetime(op, add);
    return true;
}

static uint64_t hash_item(const struct reply *item)
{
    struct slice value = reply_value(item);
    return XXH3_64bits_withSeed(value.data, value.size, reply_client_flags(item));
}

/* The states */

static int fetch(struct key_op *op)
{
    struct move *move = move_of(op);
    move->source = search_next_source(op, &move->other);
    if (move->source == SERVER_MAP_NO_ENDPOINT)
        return finish(op, move->result);
    if (!(key_op_server(op, move->source)->abilities & CAN_TELL_LIFETIME))
        return finish(op, MOVE_STAYS);
    if (move->is_expected && !move->may_copy)
        return lease_take(op, &move->lease, move->source, LEASED);
    struct request request;
    item_request_fetch(&request, op->parent->key);
    return key_op_send(op, move->source, &request, FETCHED);
}

static int leased(struct key_op *op)
{
    if (move_of(op)->lease.is_granted)
        return MAY_COPY;
    return key_op_retry(op, FETCH, op->snapshot->is_shared ? GIVE_WAY : MAY_COPY);
}

/* A read can use the key where it is. A write or a touch there could cross the other member's move.
 */
static int give_way(struct key_op *op)
{
    return finish(op, op->parent->effect == EFFECT_NONE ? MOVE_STAYS : MOVE_HOME_FAILED);
}

static int may_copy(struct key_op *op)
{
    move_of(op)->may_copy = true;
    return FETCH;
}

static int fetched(struct key_op *op)
{
    struct move *move = move_of(op);
    if (key_op_has_failed(op) || !key_op_trusts(op, move->source)) {
        /* Other members still read that copy. */
        if (op->snapshot->is_shared && effect_is_write(op->parent->effect))
            return GIVE_WAY;
        move->result = MOVE_SOURCE_FAILED;
        return effect_is_write(op->parent->effect) ? leave_copy(op) : NEXT_SOURCE;
    }
    if (op->reply->kind != REPLY_VA)
        return NEXT_SOURCE;
    if (!move->may_copy)
        return lease_take(op, &move->lease, move->source, LEASED);
    if (lease_is_old(op, &move->lease))
        return GIVE_WAY;
    struct request add;
    if (key_op_has_read_old(op) || !describe_copy(&add, op))
        return DISCARD;
    move->old_cas = reply_cas(op->reply);
    move->old_hash = move->conflict == MOVE_KEEPS_NEITHER ? hash_item(op->reply) : 0;
    return key_op_send(op, op->destination.home, &add, ADDED);
}

static int added(struct key_op *op)
{
    struct move *move = move_of(op);
    /* The add may still run, so in a cluster the lease is left to run out. */
    if (!op->reply && op->snapshot->is_shared)
        move->lease.reached = 0;
    if (key_op_has_failed(op))
        return finish(op, op->reply ? MOVE_REFUSED : MOVE_HOME_FAILED);
    if (key_op_has_hit(op)) {
        move->new_cas = reply_cas(op->reply);
        return delete_by_cas(op, move->source, move->old_cas, REMOVED);
    }
    if (move->conflict == MOVE_KEEPS_BOTH)
        return finish(op, MOVE_TWICE);
    if (move->conflict == MOVE_WAITS && !op->snapshot->is_shared)
        return key_op_retry(op, FETCH, DISCARD);
    if (move->conflict != MOVE_KEEPS_NEITHER)
        return DISCARD;
    struct request request;
    item_request_fetch(&request, op->parent->key);
    return key_op_send(op, op->destination.home, &request, COMPARED);
}

static int compared(struct key_op *op)
{
    bool is_same = key_op_has_hit(op) && hash_item(op->reply) == move_of(op)->old_hash;
    return is_same ? DISCARD : key_op_delete(op, op->destination.home, DISCARD);
}

static int removed(struct key_op *op)
{
    struct move *move = move_of(op);
    if (!key_op_has_failed(op) && !key_op_has_hit(op)) {
        move->result = key_op_has_missed(op) ? MOVE_SOURCE_FAILED : MOVE_STAYS;
        return delete_by_cas(op, op->destination.home, move->new_cas, UNDONE);
    }
    key_op_count(op, OLD_COPY_MOVED);
    move->result = MOVE_DONE;
    return key_op_has_hit(op) ? NEXT_SOURCE : leave_copy(op);
}

static int undone(struct key_op *op)
{
    if (key_op_has_failed(op)) {
        key_op_leave_copy(op, op->destination.home);
        return finish(op, MOVE_HOME_FAILED);
    }
    if (move_of(op)->result == MOVE_STAYS)
        return finish(op, MOVE_STAYS);
    /* A deleted key may have been brought back, and added to since. A miss is the lesser harm. */
    if (key_op_has_peers(op) && !key_op_has_hit(op) && !key_op_has_missed(op))
        return key_op_delete(op, op->destination.home, UNDONE);
    return NEXT_SOURCE;
}

static int discard(struct key_op *op)
{
    return key_op_delete(op, move_of(op)->source, DISCARDED);
}

static int discarded(struct key_op *op)
{
    if (key_op_has_hit(op))
        key_op_count(op, OLD_COPY_DISCARDED);
    return key_op_has_failed(op) ? leave_copy(op) : NEXT_SOURCE;
}

/* One copy is enough for a read. A write must leave none behind. */
static int next_source(struct key_op *op)
{
    struct move *move = move_of(op);
    lease_release(op, &move->lease);
    move->may_copy = !key_op_has_peers(op);
    move->other++;
    return move->result == MOVE_DONE && !effect_is_write(op->parent->effect) ? key_op_return(op)
                                                                             : FETCH;
}

int move_home(struct key_op *op, struct move *move, int next)
{
    static key_op_state *const states[] = {
        [FETCH] = fetch,       [LEASED] = leased,       [MAY_COPY] = may_copy,
        [GIVE_WAY] = give_way, [FETCHED] = fetched,     [ADDED] = added,
        [COMPARED] = compared, [REMOVED] = removed,     [UNDONE] = undone,
        [DISCARD] = discard,   [DISCARDED] = discarded, [NEXT_SOURCE] = next_source,
    };
    move->other = 0;
    move->lease.reached = 0;
    move->may_copy = !key_op_has_peers(op);
    move->result = MOVE_NOTHING;
    return key_op_call(op, &move->machine, states, next);
}
