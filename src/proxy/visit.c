/* The rule that these steps keep: of all the servers that a key's destination names, only one has a
 * copy that no journal condemns.
 *
 *   begin --> clean --> decide --+--> move ----------------------+--> send at home --> conclude
 *                         ^      |     ^  |                      |
 *                         |      |     |  v (it stays)           |
 *                         |      +--> look --> lease (to create) +
 *                         |      |     |
 *                         |      v     v
 *                         +---- try where the key seems to be (a miss) ---------------> conclude
 *
 * A request that is only tried creates nothing, so it does no harm if the key has just left. */
#include "proxy/visit.h"

#include <assert.h>

#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/clean.h"
#include "proxy/lease.h"
#include "proxy/move.h"
#include "proxy/router.h"
#include "route/server.h"
#include "route/vacated.h"

/* A key moves only one way, so it takes a change of that way to miss it more often. */
#define MISSES_MAX 4

struct visit {
    struct mover mover;
    struct lease lease;
    int listener;
    int server; /* to which the request was sent */
    unsigned misses;
    bool may_move;
    bool may_create;     /* it has the lease, or has waited for it long enough */
    bool skips_cleaning; /* it overwrites a copy that may be stale */
    struct request request;
    char bytes[]; /* the request's */
};

static errand_step after_cleaning, decide, move, move_if_clean, after_moving, look, after_looking,
    send_home;
static errand_handler on_home_read, on_evicted, on_tried, on_home_reply;
static void try_at(struct errand *errand, int server);
static void after_leasing(struct errand *errand, bool is_granted);

static struct visit *visit_of(const struct errand *errand)
{
    return CONTAINER_OF(errand, struct visit, mover.looker.errand);
}

static bool is_write(const struct errand *errand)
{
    return effect_is_write(errand->owner->effect);
}

/* A disputed key is noted after any attempt to move it, which only spares others the attempt. */
static bool is_noted(struct router *router, const struct routing *routing,
                     const struct destination *destination, struct slice key)
{
    return destination->readable_count > 0 &&
           vacated_has(routing->vacated, destination, key, loop_now(router->loop));
}

static bool was_just_moved(const struct errand *errand)
{
    return is_noted(errand->router, errand->routing, &errand->destination, errand->owner->key);
}

static void note_move(const struct errand *errand)
{
    const struct destination *destination = &errand->destination;
    /* Only a write condemns the copies that cannot be read. */
    if (is_write(errand) || destination->readable_count == destination->other_count)
        vacated_add(errand->routing->vacated, destination, errand->owner->key,
                    loop_now(errand->router->loop));
}

bool visit_is_needed(struct router *router, const struct destination *destination,
                     const struct call *call)
{
    if (destination->other_count > 0 &&
        (call->effect != EFFECT_NONE || destination->readable_count > 0) &&
        (destination->is_guest || destination->is_disputed ||
         !is_noted(router, router->current, destination, call->key)))
        return true;
    if (destination->home == VIEW_NO_ENDPOINT)
        return false;
    const struct server *server = router->current->endpoints[destination->home].server;
    enum journal_role role = destination_role(destination, destination->home);
    if ((server->journal_roles & role) &&
        journal_check(server->journal, call->key, role, JOURNAL_POOL(destination->pool), NULL) !=
            JOURNAL_CLEAN)
        return true;
    return errands_have(&router->errands, call);
}

/* Ending */

static void condemn_others(struct errand *errand, bool spares_readable)
{
    for (unsigned i = 0; i < errand->destination.other_count; i++) {
        const struct other *other = &errand->destination.others[i];
        if (!other->is_readable || !spares_readable)
            errand_condemn(errand, other->endpoint);
    }
}

static void end(struct errand *errand, const struct reply *reply)
{
    lease_release(&visit_of(errand)->lease);
    errand_end(errand, reply);
}

/* A client that could not replace or remove a value must not see it again. */
static void fail(struct errand *errand, const struct reply *error)
{
    if (errand->owner->effect == EFFECT_OVERWRITE) {
        condemn_others(errand, false);
        if (errand->destination.home != VIEW_NO_ENDPOINT)
            errand_condemn(errand, errand->destination.home);
    }
    end(errand, error);
}

static void conclude(struct errand *errand, const struct reply *reply)
{
    const struct visit *visit = visit_of(errand);
    const struct destination *destination = &errand->destination;
    if (is_write(errand) && destination->is_guest && visit->server == destination->home)
        journal_add_guest(errand_journal(errand, destination->home), errand->owner->key,
                          destination->pool, visit->listener);
    end(errand, reply);
}

/* Concludes with another first word, for a classic reply or for a meta one. */
static void conclude_as(struct errand *errand, const struct reply *reply, struct slice classic,
                        struct slice meta)
{
    const struct request *request = &visit_of(errand)->request;
    char text[REPLY_LINE_MAX];
    struct slice line = classic;
    if (errand->call.verb->syntax == SYNTAX_META) {
        assert(reply->bytes.size <= sizeof text);
        line = slice_between(
            text, put_slice(put_slice(text, meta), slice_after(reply->bytes, meta.size)));
    }
    struct reply reworded;
    reply_parse(&reworded, line, request->base64 ? request->key : SLICE(""));
    reworded.cas_offset = reply->cas_offset;
    conclude(errand, &reworded);
}

/* The steps */

static void clean(struct errand *errand)
{
    clean_home(errand, after_cleaning);
}

static void begin(struct errand *errand)
{
    int home = errand->destination.home;
    if (home == VIEW_NO_ENDPOINT || errand_is_late(errand))
        fail(errand, NULL);
    else if (errand_check(errand, home) != JOURNAL_CLEAN)
        errand_lock(errand, clean);
    else
        decide(errand);
}

static void after_cleaning(struct errand *errand)
{
    if (errand->is_home_clean) {
        decide(errand);
    } else if (errand->owner->effect == EFFECT_OVERWRITE) {
        /* It needs nothing that is there, and the key stays in the journal. */
        visit_of(errand)->skips_cleaning = true;
        condemn_others(errand, false);
        send_home(errand);
    } else {
        fail(errand, NULL);
    }
}

static void decide(struct errand *errand)
{
    const struct visit *visit = visit_of(errand);
    const struct destination *destination = &errand->destination;
    if (destination->readable_count == 0 || (!destination->is_disputed && was_just_moved(errand)))
        send_home(errand);
    else if (!is_write(errand) && visit->misses == 0)
        try_at(errand, destination->home);
    else if (visit->may_move && !destination->is_disputed)
        errand_lock(errand, move);
    else
        look(errand);
}

/* It has the lock, for which it may have waited behind another mover of the key. */
static void move(struct errand *errand)
{
    if (was_just_moved(errand)) {
        visit_of(errand)->may_move = false;
        decide(errand);
    } else if (errand_is_late(errand)) {
        fail(errand, NULL);
    } else {
        clean_home(errand, move_if_clean);
    }
}

static void move_if_clean(struct errand *errand)
{
    if (errand->is_home_clean)
        move_home(&visit_of(errand)->mover, after_moving);
    else
        after_cleaning(errand);
}

static void after_moving(struct errand *errand)
{
    struct visit *visit = visit_of(errand);
    enum move_result result = visit->mover.result;
    bool is_disputed = errand->destination.is_disputed;
    visit->may_move = false;
    if (!errand->is_home_clean) {
        fail(errand, NULL);
        return;
    }
    if (is_write(errand))
        condemn_others(errand, true);
    if (is_disputed || (is_write(errand) ? result != MOVE_STAYS : result <= MOVE_DONE))
        note_move(errand);
    if (result == MOVE_STAYS)
        look(errand);
    else if (is_disputed)
        try_at(errand, errand->destination.home);
    else
        send_home(errand);
}

static void look(struct errand *errand)
{
    errand_unlock(errand);
    look_elsewhere(&visit_of(errand)->mover.looker, after_looking);
}

static void after_looking(struct errand *errand)
{
    struct visit *visit = visit_of(errand);
    const struct destination *destination = &errand->destination;
    int source = look_source(&visit->mover.looker);
    if (source == VIEW_NO_ENDPOINT) {
        if (destination->is_disputed && visit->misses == 0)
            try_at(errand, destination->home);
        else if (destination->is_disputed && effect_creates(&visit->request) && !visit->may_create)
            lease_take(&visit->lease, errand, after_leasing);
        else
            send_home(errand);
    } else if (!is_write(errand)) {
        try_at(errand, source);
    } else if (visit->may_move) {
        errand_lock(errand, move);
    } else if (!destination->is_disputed && !visit->mover.was_refused &&
               errand->owner->effect == EFFECT_OVERWRITE && effect_creates(&visit->request)) {
        /* It cannot be copied, but a set needs no copy. */
        errand_delete(errand, source, on_evicted);
    } else {
        struct request request;
        request_init_gets(&request, errand->owner->key);
        errand_send(errand, destination->home, &request, on_home_read);
    }
}

/* Either way it starts again, as another proxy may have created the key, or be about to. */
static void after_leasing(struct errand *errand, bool is_granted)
{
    visit_of(errand)->misses = 0;
    if (!is_granted && errand_retry(errand, look))
        return;
    visit_of(errand)->may_create = true;
    look(errand);
}

/* A key that is in two places is in the middle of another proxy's move, and either copy may be the
 * one that goes. */
static void on_home_read(struct errand *errand, const struct reply *reply)
{
    int source = look_source(&visit_of(errand)->mover.looker);
    if (errand_is_miss(errand, reply))
        try_at(errand, source);
    else if (!errand_is_hit(errand, reply))
        fail(errand, NULL);
    else if (!errand_retry(errand, look))
        errand_delete(errand, source, on_evicted);
}

static void on_evicted(struct errand *errand, const struct reply *reply)
{
    if (!reply || reply_is_error(reply))
        errand_condemn(errand, look_source(&visit_of(errand)->mover.looker));
    else if (errand_is_hit(errand, reply))
        counter_add(&errand_tally(errand)->handovers[HANDOVER_DISCARDED], 1);
    if (errand_is_late(errand))
        fail(errand, NULL);
    else
        look(errand);
}

/* Sending */

/* Whether the follower would take the same steps, and could take them again in another order. */
static bool can_accompany(const struct errand *errand, int server, bool is_try)
{
    struct errand *follower = errand->follower;
    /* Only a follower that was there before the key was looked for can take it to be nowhere. */
    if (!follower || !follower->awaits_turn || follower->routing != errand->routing ||
        (!is_try && visit_of(follower)->misses == 0) ||
        errand_check(follower, server) != JOURNAL_CLEAN)
        return false;
    const struct request *first = &visit_of(errand)->request;
    const struct request *second = &visit_of(follower)->request;
    if (!is_write(errand))
        return !is_write(follower);
    return first->verb == second->verb && effect_creates(first) == effect_creates(second) &&
           (first->verb->syntax == SYNTAX_DELTA || first->verb->id == VERB_MA);
}

static void send_one(struct errand *errand, int server, errand_handler *handler)
{
    struct visit *visit = visit_of(errand);
    struct request request = visit->request;
    visit->server = server;
    errand->awaits_turn = false;
    if (handler == on_tried)
        effect_forbid_creation(&request);
    else
        errand_leave_line(errand);
    if (server == errand->destination.home)
        errand_limit_lifetime(errand, &request);
    errand_send(errand, server, &request, handler);
}

/* A caller's busy key would otherwise get one request through in each round trip. */
static void send_with_followers(struct errand *errand, int server, errand_handler *handler)
{
    errand_unlock(errand);
    if (is_write(errand))
        condemn_others(errand, true);
    while (errand) {
        struct errand *next =
            can_accompany(errand, server, handler == on_tried) ? errand->follower : NULL;
        if (next)
            next->awaits_turn = false;
        send_one(errand, server, handler);
        errand = next;
    }
}

static void try_at(struct errand *errand, int server)
{
    send_with_followers(errand, server, on_tried);
}

static bool has_found_no_item(const struct errand *errand, const struct reply *reply)
{
    return errand_is_miss(errand, reply) ||
           (reply && errand->call.verb->sends_value &&
            (reply->kind == REPLY_NOT_STORED || reply->kind == REPLY_NS));
}

static void on_tried(struct errand *errand, const struct reply *reply)
{
    struct visit *visit = visit_of(errand);
    bool is_away = visit->server != errand->destination.home;
    bool has_failed = !reply || reply_is_error(reply);
    if (has_found_no_item(errand, reply) ||
        (is_away && !is_write(errand) && (has_failed || !errand_trusts(errand, visit->server)))) {
        if (++visit->misses < MISSES_MAX)
            errand_await_turn(errand, begin);
        else if (!is_write(errand) || effect_creates(&visit->request))
            fail(errand, NULL);
        else
            conclude(errand, reply);
    } else if (!reply || reply->kind == REPLY_SERVER_ERROR) {
        fail(errand, reply);
    } else if (!has_failed && effect_is_add(&visit->request)) {
        conclude_as(errand, reply, SLICE("NOT_STORED\r\n"), SLICE("NS"));
    } else {
        conclude(errand, reply);
    }
}

static void send_home(struct errand *errand)
{
    send_with_followers(errand, errand->destination.home, on_home_reply);
}

static void on_home_reply(struct errand *errand, const struct reply *reply)
{
    const struct visit *visit = visit_of(errand);
    enum verb_id verb = visit->request.verb->id;
    /* Reads miss a stale copy, so a delete must too, or one item could be claimed by two deletes.
     */
    if (visit->skips_cleaning && (verb == VERB_DELETE || verb == VERB_MD) &&
        errand_is_hit(errand, reply))
        conclude_as(errand, reply, SLICE("NOT_FOUND\r\n"), SLICE("NF"));
    else
        conclude(errand, reply);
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
    bool writes = effect_is_write(call->effect);
    visit->mover.looker.is_for_write = writes;
    visit->mover.conflict = writes ? MOVE_WAITS : MOVE_KEEPS_BOTH;
    visit->mover.was_refused = false;
    visit->lease.reached = 0;
    visit->listener = listener;
    visit->misses = 0;
    visit->may_move = writes ? !destination->stays
                             : destination->home == destination->owner && !destination->is_disputed;
    visit->may_create = visit->skips_cleaning = false;
    request_copy(&visit->request, visit->bytes, request);
    return size;
}
