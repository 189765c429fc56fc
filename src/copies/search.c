/*   ASK --> ANSWERED -- it has the key --> return
 *    ^ |       |
 *    | |       +-- it does not: the next server
 *    +-|-------+
 *      +-- none is left --> return                  */
#include "copies/search.h"

enum state {
    ASK,
    ANSWERED,
};

int search_next_source(struct key_op *op, unsigned *other)
{
    for (; *other < op->destination.other_count; (*other)++) {
        int source = op->destination.others[*other].endpoint;
        if (!op->destination.others[*other].is_readable)
            continue;
        enum journal_verdict verdict = key_op_check(op, source);
        if (verdict == JOURNAL_CLEAN || verdict == JOURNAL_STALE_IF_OLD) {
            key_op_identify(op, source);
            return source;
        }
    }
    return SERVER_MAP_NO_ENDPOINT;
}

static int ask(struct key_op *op)
{
    struct search *search = CONTAINER_OF(op->machine, struct search, machine);
    search->source = search_next_source(op, &search->other);
    if (search->source == SERVER_MAP_NO_ENDPOINT)
        return key_op_return(op);
    struct request request;
    request_init_gets(&request, op->parent->key);
    return key_op_send(op, search->source, &request, ANSWERED);
}

static int answered(struct key_op *op)
{
    struct search *search = CONTAINER_OF(op->machine, struct search, machine);
    if (key_op_has_failed(op) || !key_op_trusts(op, search->source)) {
        if (effect_is_write(op->parent->effect))
            key_op_leave_copy(op, search->source);
    } else if (key_op_has_hit(op) && !key_op_has_read_old(op)) {
        return key_op_return(op);
    }
    search->other++;
    return ASK;
}

int search_others(struct key_op *op, struct search *search, int next)
{
    static key_op_state *const states[] = {[ASK] = ask, [ANSWERED] = answered};
    search->other = 0;
    return key_op_call(op, &search->machine, states, next);
}
