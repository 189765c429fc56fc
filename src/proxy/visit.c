/* The rule that these steps keep: of all the servers that a key's destination names, only one has a
 * copy that no journal condemns. */
#include "proxy/visit.h"

#include <assert.h>

#include "base/buffer.h"
#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/clean.h"
#include "proxy/move.h"
#include "proxy/router.h"
#include "route/server.h"

struct visit {
    struct mover mover;
    int listener;
    bool skips_cleaning; /* it overwrites a copy that may be stale */
    bool has_looked;     /* beyond its home */
    struct block *held_reply;
    unsigned held_tag;
    struct request request;
    char bytes[]; /* the request's */
};

static void prepare(struct errand *errand);
static void peek(struct errand *errand);

bool visit_is_needed(struct router *router, const struct destination *destination,
                     const struct call *call)
{
    if (destination->other_count > 0 &&
        (call->effect != EFFECT_NONE || destination->readable_count > 0))
        return true;
    if (destination->home == VIEW_NO_ENDPOINT)
        return false;
    const struct server *server = router->current->endpoints[destination->home].server;
    if (server->has_journal &&
        journal_check(server->journal, call->key, JOURNAL_POOL(destination->pool), NULL) !=
            JOURNAL_CLEAN)
        return true;
    return errands_have(&router->errands, call);
}

static struct visit *visit_of(const struct errand *errand)
{
    return CONTAINER_OF(errand, struct visit, mover.errand);
}

static bool is_write(const struct errand *errand)
{
    return effect_is_write(errand->owner->effect);
}

static bool is_hit(const struct errand *errand, const struct reply *reply)
{
    return reply && (visit_of(errand)->request.verb->hits & REPLY_BIT(reply->kind));
}

static void condemn_others(struct errand *errand, bool has_vacated_readable)
{
    for (unsigned i = 0; i < errand->destination.other_count; i++) {
        const struct other *other = &errand->destination.others[i];
        if (!other->is_readable || !has_vacated_readable)
            errand_condemn(errand, other->endpoint);
    }
}

/* A client that could not replace or remove a value must not see it again. */
static void fail(struct errand *errand)
{
    if (errand->owner->effect == EFFECT_OVERWRITE) {
        condemn_others(errand, false);
        if (errand->destination.home != VIEW_NO_ENDPOINT)
            errand_condemn(errand, errand->destination.home);
    }
    errand_end(errand, NULL);
}

/* Takes `bytes` as a reply from the key's home. */
static void reparse(const struct errand *errand, struct reply *reply, struct slice bytes,
                    unsigned tag)
{
    const struct visit *visit = visit_of(errand);
    reply_parse(reply, bytes, visit->request.base64 ? visit->request.key : SLICE(""));
    reply->cas_offset = errand->routing->endpoints[errand->destination.home].server->cas_offset;
    if (tag != 0)
        reply_find_tag(reply, tag);
}

/* After a write, while other proxies may be moving the key */

static void mop_up(struct errand *errand);

static void on_mopped(struct errand *errand, const struct reply *reply)
{
    (void)reply;
    visit_of(errand)->mover.other++;
    mop_up(errand);
}

static void mop_up(struct errand *errand)
{
    struct visit *visit = visit_of(errand);
    int endpoint = move_next_readable(&visit->mover);
    if (endpoint != VIEW_NO_ENDPOINT) {
        errand_delete(errand, endpoint, on_mopped);
        return;
    }
    struct heap *heap = &errand->router->loop->heap;
    struct block *held = visit->held_reply;
    struct reply reply;
    reparse(errand, &reply, block_bytes(held), visit->held_tag);
    errand_end(errand, &reply);
    block_free(heap, held);
}

static void conclude_write(struct errand *errand, const struct reply *reply)
{
    struct visit *visit = visit_of(errand);
    const struct destination *destination = &errand->destination;
    if (destination->is_guest)
        journal_add_guest(errand_journal(errand, destination->home), errand->owner->key,
                          destination->pool, visit->listener);
    bool has_written = is_hit(errand, reply) || errand->owner->effect == EFFECT_OVERWRITE;
    if (reply && has_written && destination->readable_count > 0 && errand_pool(errand)->rollout > 0)
        visit->held_reply = block_new(&errand->router->loop->heap, reply->bytes, reply->bytes.size);
    if (visit->held_reply) {
        visit->held_tag = errand->call.tag;
        visit->mover.other = 0;
        mop_up(errand);
    } else {
        errand_end(errand, reply);
    }
}

/* At home */

static bool may_move_for_read(const struct errand *errand)
{
    const struct destination *destination = &errand->destination;
    return destination->home == destination->owner && !errand->routing->pauses[destination->pool];
}

static bool has_deleted_stale_copy(const struct errand *errand, const struct reply *reply)
{
    const struct visit *visit = visit_of(errand);
    enum verb_id verb = visit->request.verb->id;
    return visit->skips_cleaning && (verb == VERB_DELETE || verb == VERB_MD) &&
           is_hit(errand, reply);
}

/* Reads miss such a copy, so a delete must too, or one item could be claimed by two deletes. */
static void conclude_as_miss(struct errand *errand, const struct reply *reply)
{
    char text[REPLY_LINE_MAX];
    struct slice line = SLICE("NOT_FOUND\r\n");
    if (reply->kind == REPLY_HD) {
        assert(reply->bytes.size <= sizeof text);
        put_slice(put_slice(text, SLICE("NF")), slice_after(reply->bytes, strlen("HD")));
        line = (struct slice){text, reply->bytes.size};
    }
    struct reply miss;
    reparse(errand, &miss, line, errand->call.tag);
    conclude_write(errand, &miss);
}

static void on_home_reply(struct errand *errand, const struct reply *reply)
{
    struct visit *visit = visit_of(errand);
    const struct destination *destination = &errand->destination;
    bool is_miss = reply && (visit->request.verb->misses & REPLY_BIT(reply->kind));
    if (has_deleted_stale_copy(errand, reply)) {
        conclude_as_miss(errand, reply);
    } else if (is_write(errand)) {
        conclude_write(errand, reply);
    } else if (!is_miss || destination->readable_count == 0 || visit->has_looked) {
        errand_end(errand, reply);
    } else {
        visit->has_looked = true;
        if (may_move_for_read(errand))
            errand_lock(errand, prepare);
        else
            peek(errand);
    }
}

static void ask_home(struct errand *errand)
{
    const struct request *request = &visit_of(errand)->request;
    struct request limited;
    if (errand->destination.is_guest) {
        limited = *request;
        errand_limit_lifetime(errand, &limited);
        request = &limited;
    }
    errand_unlock(errand);
    errand_send(errand, errand->destination.home, request, on_home_reply);
}

/* A key that may not be moved is read where it is, and then at home once more, in case a write has
 * brought it there meanwhile. */

static void on_peeked(struct errand *errand, const struct reply *reply)
{
    struct visit *visit = visit_of(errand);
    if (is_hit(errand, reply) && move_trusts_source(&visit->mover)) {
        errand_end(errand, reply);
    } else {
        visit->mover.other++;
        peek(errand);
    }
}

static void peek(struct errand *errand)
{
    struct visit *visit = visit_of(errand);
    int endpoint = move_next_source(&visit->mover);
    if (endpoint == VIEW_NO_ENDPOINT)
        ask_home(errand);
    else
        errand_send(errand, endpoint, &visit->request, on_peeked);
}

/* Before that */

static void after_moving(struct errand *errand)
{
    if (!errand->is_home_clean) {
        fail(errand);
        return;
    }
    if (is_write(errand))
        condemn_others(errand, true);
    ask_home(errand);
}

static void after_cleaning(struct errand *errand)
{
    struct visit *visit = visit_of(errand);
    if (errand->is_home_clean && (is_write(errand) || visit->has_looked)) {
        move_home(&visit->mover, is_write(errand), after_moving);
    } else if (errand->is_home_clean) {
        ask_home(errand);
    } else if (errand->owner->effect == EFFECT_OVERWRITE) {
        /* It needs nothing that is there, and the key stays in the journal. */
        visit->skips_cleaning = true;
        condemn_others(errand, false);
        ask_home(errand);
    } else {
        fail(errand);
    }
}

static void prepare(struct errand *errand)
{
    clean_home(errand, after_cleaning);
}

static void begin(struct errand *errand)
{
    const struct destination *destination = &errand->destination;
    if (destination->home == VIEW_NO_ENDPOINT) {
        fail(errand);
    } else if (errand_check(errand, destination->home) != JOURNAL_CLEAN ||
               (is_write(errand) && destination->readable_count > 0)) {
        errand_lock(errand, prepare);
    } else {
        if (is_write(errand))
            condemn_others(errand, false);
        ask_home(errand);
    }
}

size_t visit_start(struct router *router, int listener, const struct destination *destination,
                   struct call *call, const struct request *request)
{
    size_t size = sizeof(struct visit) + request_borrowed_size(request);
    struct errand *errand = errand_new(router, call, destination, size, begin);
    if (!errand)
        return 0;
    errand->keeps_key = true;
    struct visit *visit = visit_of(errand);
    visit->mover.other = 0;
    visit->mover.distrusts_home = false;
    visit->listener = listener;
    visit->skips_cleaning = visit->has_looked = false;
    visit->held_reply = NULL;
    request_copy(&visit->request, visit->bytes, request);
    return size;
}
