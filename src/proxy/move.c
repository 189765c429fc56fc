#include "proxy/move.h"

#include <time.h>

#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/clean.h"
#include "proxy/router.h"
#include "route/server.h"

static void fetch(struct errand *errand);

static int source_of(const struct errand *errand)
{
    return errand->destination.others[errand->other].endpoint;
}

/* Its copy had to go, and may still be there. */
static void condemn_source(struct errand *errand)
{
    errand_condemn(errand, source_of(errand));
    errand->result = MOVE_UNSURE;
}

int move_next_readable(struct errand *errand)
{
    for (; errand->other < errand->destination.other_count; errand->other++) {
        if (errand->destination.others[errand->other].is_readable)
            return source_of(errand);
    }
    return VIEW_NO_ENDPOINT;
}

int move_next_source(struct errand *errand)
{
    int source;
    while ((source = move_next_readable(errand)) != VIEW_NO_ENDPOINT &&
           errand_check(errand, source) != JOURNAL_CLEAN)
        errand->other++;
    if (source != VIEW_NO_ENDPOINT)
        errand_identify(errand, source);
    return source;
}

bool move_trusts_source(const struct errand *errand)
{
    return errand_trusts(errand, source_of(errand));
}

static void next_source(struct errand *errand)
{
    errand->other++;
    if (errand->result == MOVE_DONE && !errand->must_vacate)
        errand->after_moving(errand);
    else
        fetch(errand);
}

/* The old copy cannot be moved */

static void on_discarded(struct errand *errand, const struct reply *reply)
{
    if (!reply || reply_is_error(reply))
        condemn_source(errand);
    else if (errand->call.verb->hits & REPLY_BIT(reply->kind))
        counter_add(&errand_tally(errand)->handovers[HANDOVER_DISCARDED], 1);
    next_source(errand);
}

static void discard(struct errand *errand)
{
    errand_delete(errand, source_of(errand), on_discarded);
}

static void on_home_emptied(struct errand *errand, const struct reply *reply)
{
    (void)reply;
    discard(errand);
}

/* It can */

/* Another proxy changed, removed or moved the old copy meanwhile. */
static void on_undone(struct errand *errand, const struct reply *reply)
{
    errand->result = MOVE_UNSURE;
    if (!reply || reply_is_error(reply)) {
        errand_condemn(errand, errand->destination.home);
        errand->is_home_clean = false;
        errand->after_moving(errand);
    } else if (errand->must_vacate) {
        discard(errand);
    } else {
        next_source(errand);
    }
}

static void on_removed(struct errand *errand, const struct reply *reply)
{
    if (reply && (reply->kind == REPLY_EX || reply->kind == REPLY_NF)) {
        struct request undo;
        request_init_meta(&undo, VERB_MD, errand->owner->key, "");
        request_add_number(&undo, 'C', errand->new_cas);
        errand_send(errand, errand->destination.home, &undo, on_undone);
        return;
    }
    counter_add(&errand_tally(errand)->handovers[HANDOVER_MOVED], 1);
    errand->result = MOVE_DONE;
    if (!reply || reply->kind != REPLY_HD)
        condemn_source(errand);
    next_source(errand);
}

static void on_added(struct errand *errand, const struct reply *reply)
{
    if (!reply) {
        errand->is_home_clean = false;
        errand->after_moving(errand);
    } else if (reply->kind == REPLY_HD) {
        struct request remove;
        errand->new_cas = reply_cas(reply);
        request_init_meta(&remove, VERB_MD, errand->owner->key, "");
        request_add_number(&remove, 'C', errand->old_cas);
        errand_send(errand, source_of(errand), &remove, on_removed);
    } else if (reply->kind == REPLY_NS && errand->distrusts_home) {
        errand_delete(errand, errand->destination.home, on_home_emptied);
    } else if (reply->kind == REPLY_NS && !errand->must_vacate) {
        errand->result = MOVE_TWICE;
        errand->after_moving(errand);
    } else {
        discard(errand);
    }
}

/* False for an item that is about to expire, or whose state no request can set: one that is marked
 * stale, or that a client has won the right to fill. */
static bool describe_copy(struct request *add, const struct reply *reply)
{
    uint64_t flags = 0;
    uint64_t left = 0;
    struct slice lifetime = reply_flag(reply, 't');
    if (reply_flag(reply, 'X').data || reply_flag(reply, 'Z').data ||
        !slice_to_number(reply_flag(reply, 'f'), UINT32_MAX, &flags))
        return false;
    if (!slice_equal(lifetime, SLICE("-1")) &&
        (!slice_to_number(lifetime, INT32_MAX, &left) || left == 0))
        return false;
    if (left > LIFETIME_RELATIVE_MAX)
        left += (uint64_t)time(NULL);
    add->value = (struct slice){reply->bytes.data + reply->line_size, reply->value_size};
    /* An item remembers that it was stored under base64, and names itself that way in replies. */
    add->base64 |= reply_flag(reply, 'b').data && add->key.size <= BINARY_KEY_SIZE_MAX;
    request_add_text(add, 'M', SLICE("E"));
    request_add_number(add, 'F', flags);
    request_add_lifetime(add, 'T', left < INT32_MAX ? (int32_t)left : INT32_MAX);
    return true;
}

static void on_fetched(struct errand *errand, const struct reply *reply)
{
    if (!reply || reply_is_error(reply) || !move_trusts_source(errand)) {
        if (errand->must_vacate)
            condemn_source(errand);
        errand->result = MOVE_UNSURE;
        next_source(errand);
        return;
    }
    if (reply->kind != REPLY_VA) {
        next_source(errand);
        return;
    }
    struct request add;
    request_init_meta(&add, VERB_MS, errand->owner->key, "c");
    if (!describe_copy(&add, reply)) {
        discard(errand);
        return;
    }
    errand_limit_lifetime(errand, &add);
    /* Its new home may not have been there for a delayed flush_all. */
    int64_t reprieve = errand->routing->endpoints[source_of(errand)].server->flush_due - time(NULL);
    if (reprieve > 0 && reprieve <= LIFETIME_RELATIVE_MAX)
        effect_limit_lifetime(&add, (int32_t)reprieve);
    errand->old_cas = reply_cas(reply);
    errand_send(errand, errand->destination.home, &add, on_added);
}

static void fetch(struct errand *errand)
{
    int source = move_next_source(errand);
    if (source == VIEW_NO_ENDPOINT) {
        errand->after_moving(errand);
        return;
    }
    struct request request;
    request_init_meta(&request, VERB_MG, errand->owner->key, "vftcuk");
    errand_send(errand, source, &request, on_fetched);
}

void move_home(struct errand *errand, errand_step *then)
{
    errand->after_moving = then;
    errand->result = MOVE_NOTHING;
    errand->other = 0;
    fetch(errand);
}

/* As an errand of its own */

static void conclude(struct errand *errand)
{
    static const struct reply twice = {.kind = REPLY_EXISTS};
    if (!errand->is_home_clean || errand->result == MOVE_UNSURE)
        errand_end(errand, NULL);
    else
        errand_end(errand, errand->result == MOVE_TWICE ? &twice : &reply_ok);
}

static void only_discard(struct errand *errand)
{
    errand->is_home_clean = true;
    errand->after_moving = conclude;
    discard(errand);
}

/* A move would pass over a condemned copy, and the journal may not outlast the sweep. */
static void after_cleaning(struct errand *errand)
{
    if (!errand->is_home_clean)
        conclude(errand);
    else if (errand_check(errand, source_of(errand)) != JOURNAL_CLEAN)
        only_discard(errand);
    else
        move_home(errand, conclude);
}

static void clean(struct errand *errand)
{
    clean_home(errand, after_cleaning);
}

static void bring(struct errand *errand)
{
    errand_lock(errand, clean);
}

bool move_start(struct router *router, struct call *owner, const struct destination *destination,
                int source, enum move_job job)
{
    struct destination narrowed = {
        .pool = destination->pool,
        .owner = destination->owner,
        .home = destination->home,
        .other_count = 1,
        .readable_count = 1,
        .others = {{source, true}},
    };
    struct errand *errand =
        errand_new(router, owner, &narrowed, NULL, job == MOVE_JOB_DISCARD ? only_discard : bring);
    if (!errand)
        return false;
    errand->keeps_key = true;
    errand->distrusts_home = job == MOVE_JOB_SETTLE;
    return true;
}
