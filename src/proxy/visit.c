/* The rule that these steps keep: of all the servers that a key's destination names, only one has a
 * copy that no journal condemns. */
#include "proxy/visit.h"

#include "base/buffer.h"
#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/clean.h"
#include "proxy/move.h"
#include "proxy/router.h"
#include "route/server.h"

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

static bool is_write(const struct errand *errand)
{
    return effect_is_write(errand->owner->effect);
}

static bool is_hit(const struct errand *errand, const struct reply *reply)
{
    return reply && (errand->request.verb->hits & REPLY_BIT(reply->kind));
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
    reply_parse(reply, bytes, errand->request.base64 ? errand->request.key : SLICE(""));
    reply->cas_offset = errand->routing->endpoints[errand->destination.home].server->cas_offset;
    if (tag != 0)
        reply_find_tag(reply, tag);
}

/* After a write, while other proxies may be moving the key */

static void mop_up(struct errand *errand);

static void on_mopped(struct errand *errand, const struct reply *reply)
{
    (void)reply;
    errand->other++;
    mop_up(errand);
}

static void mop_up(struct errand *errand)
{
    int endpoint = move_next_readable(errand);
    if (endpoint != VIEW_NO_ENDPOINT) {
        errand_delete(errand, endpoint, on_mopped);
        return;
    }
    struct reply reply;
    reparse(errand, &reply, block_bytes(errand->held_reply), errand->held_tag);
    errand_end(errand, &reply);
}

static void conclude_write(struct errand *errand, const struct reply *reply)
{
    const struct destination *destination = &errand->destination;
    if (destination->is_guest)
        journal_add_guest(errand_journal(errand, destination->home), errand->owner->key,
                          destination->pool, errand->listener);
    bool has_written = is_hit(errand, reply) || errand->owner->effect == EFFECT_OVERWRITE;
    if (reply && has_written && destination->readable_count > 0 && errand_pool(errand)->rollout > 0)
        errand->held_reply =
            block_new(&errand->router->loop->heap, reply->bytes, reply->bytes.size);
    if (errand->held_reply) {
        errand->held_tag = errand->call.tag;
        errand->other = 0;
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
    enum verb_id verb = errand->request.verb->id;
    return errand->skips_cleaning && (verb == VERB_DELETE || verb == VERB_MD) &&
           is_hit(errand, reply);
}

/* Reads miss such a copy, so a delete must too, or one item could be claimed by two deletes. */
static void conclude_as_miss(struct errand *errand, const struct reply *reply)
{
    char text[REPLY_LINE_MAX];
    struct slice line = SLICE("NOT_FOUND\r\n");
    if (reply->bytes.size > sizeof text) {
        conclude_write(errand, NULL);
        return;
    }
    if (reply->kind == REPLY_HD) {
        put_slice(put_slice(text, SLICE("NF")), slice_after(reply->bytes, strlen("HD")));
        line = (struct slice){text, reply->bytes.size};
    }
    struct reply miss;
    reparse(errand, &miss, line, errand->call.tag);
    conclude_write(errand, &miss);
}

static void on_home_reply(struct errand *errand, const struct reply *reply)
{
    const struct destination *destination = &errand->destination;
    bool is_miss = reply && (errand->request.verb->misses & REPLY_BIT(reply->kind));
    if (has_deleted_stale_copy(errand, reply)) {
        conclude_as_miss(errand, reply);
    } else if (is_write(errand)) {
        conclude_write(errand, reply);
    } else if (!is_miss || destination->readable_count == 0 || errand->has_looked) {
        errand_end(errand, reply);
    } else {
        errand->has_looked = true;
        if (may_move_for_read(errand))
            errand_lock(errand, prepare);
        else
            peek(errand);
    }
}

static void ask_home(struct errand *errand)
{
    const struct request *request = &errand->request;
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
    if (is_hit(errand, reply) && move_trusts_source(errand)) {
        errand_end(errand, reply);
    } else {
        errand->other++;
        peek(errand);
    }
}

static void peek(struct errand *errand)
{
    int endpoint = move_next_source(errand);
    if (endpoint == VIEW_NO_ENDPOINT)
        ask_home(errand);
    else
        errand_send(errand, endpoint, &errand->request, on_peeked);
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
    if (errand->is_home_clean && (is_write(errand) || errand->has_looked)) {
        errand->must_vacate = is_write(errand);
        move_home(errand, after_moving);
    } else if (errand->is_home_clean) {
        ask_home(errand);
    } else if (errand->owner->effect == EFFECT_OVERWRITE) {
        /* It needs nothing that is there, and the key stays in the journal. */
        errand->skips_cleaning = true;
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
    struct errand *errand = errand_new(router, call, destination, request, begin);
    if (!errand)
        return 0;
    errand->listener = listener;
    errand->keeps_key = true;
    return errand->size;
}
