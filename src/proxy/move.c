#include "proxy/move.h"

#include <time.h>

#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/clean.h"
#include "route/server.h"

static void fetch(struct mover *mover);

static struct mover *mover_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct mover, errand);
}

static int source_of(const struct mover *mover)
{
    return mover->errand.destination.others[mover->other].endpoint;
}

/* Its copy had to go, and may still be there. */
static void condemn_source(struct mover *mover)
{
    errand_condemn(&mover->errand, source_of(mover));
    mover->result = MOVE_UNSURE;
}

int move_next_readable(struct mover *mover)
{
    const struct destination *destination = &mover->errand.destination;
    for (; mover->other < destination->other_count; mover->other++) {
        if (destination->others[mover->other].is_readable)
            return source_of(mover);
    }
    return VIEW_NO_ENDPOINT;
}

int move_next_source(struct mover *mover)
{
    int source;
    while ((source = move_next_readable(mover)) != VIEW_NO_ENDPOINT &&
           errand_check(&mover->errand, source) != JOURNAL_CLEAN)
        mover->other++;
    if (source != VIEW_NO_ENDPOINT)
        errand_identify(&mover->errand, source);
    return source;
}

bool move_trusts_source(const struct mover *mover)
{
    return errand_trusts(&mover->errand, source_of(mover));
}

static void next_source(struct mover *mover)
{
    mover->other++;
    if (mover->result == MOVE_DONE && !mover->must_vacate)
        mover->then(&mover->errand);
    else
        fetch(mover);
}

/* The old copy cannot be moved */

static void on_discarded(struct errand *errand, const struct reply *reply)
{
    struct mover *mover = mover_of(errand);
    if (!reply || reply_is_error(reply))
        condemn_source(mover);
    else if (errand->call.verb->hits & REPLY_BIT(reply->kind))
        counter_add(&errand_tally(errand)->handovers[HANDOVER_DISCARDED], 1);
    next_source(mover);
}

static void discard(struct mover *mover)
{
    errand_delete(&mover->errand, source_of(mover), on_discarded);
}

static void on_home_emptied(struct errand *errand, const struct reply *reply)
{
    (void)reply;
    discard(mover_of(errand));
}

/* It can */

static void delete_by_cas(struct errand *errand, int endpoint, uint64_t cas,
                          errand_handler *handler)
{
    struct request request;
    request_init_meta(&request, VERB_MD, errand->owner->key, "");
    request_add_number(&request, 'C', cas);
    errand_send(errand, endpoint, &request, handler);
}

/* Another proxy changed, removed or moved the old copy meanwhile. */
static void on_undone(struct errand *errand, const struct reply *reply)
{
    struct mover *mover = mover_of(errand);
    mover->result = MOVE_UNSURE;
    if (!reply || reply_is_error(reply)) {
        errand_condemn(errand, errand->destination.home);
        errand->is_home_clean = false;
        mover->then(errand);
    } else if (mover->must_vacate) {
        discard(mover);
    } else {
        next_source(mover);
    }
}

static void on_removed(struct errand *errand, const struct reply *reply)
{
    struct mover *mover = mover_of(errand);
    if (reply && (reply->kind == REPLY_EX || reply->kind == REPLY_NF)) {
        delete_by_cas(errand, errand->destination.home, mover->new_cas, on_undone);
        return;
    }
    counter_add(&errand_tally(errand)->handovers[HANDOVER_MOVED], 1);
    mover->result = MOVE_DONE;
    if (!reply || reply->kind != REPLY_HD)
        condemn_source(mover);
    next_source(mover);
}

static void on_added(struct errand *errand, const struct reply *reply)
{
    struct mover *mover = mover_of(errand);
    if (!reply) {
        errand->is_home_clean = false;
        mover->then(errand);
    } else if (reply->kind == REPLY_HD) {
        mover->new_cas = reply_cas(reply);
        delete_by_cas(errand, source_of(mover), mover->old_cas, on_removed);
    } else if (reply->kind == REPLY_NS && mover->distrusts_home) {
        errand_delete(errand, errand->destination.home, on_home_emptied);
    } else if (reply->kind == REPLY_NS && !mover->must_vacate) {
        mover->result = MOVE_TWICE;
        mover->then(errand);
    } else {
        discard(mover);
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
    struct mover *mover = mover_of(errand);
    if (!reply || reply_is_error(reply) || !move_trusts_source(mover)) {
        if (mover->must_vacate)
            condemn_source(mover);
        mover->result = MOVE_UNSURE;
        next_source(mover);
        return;
    }
    if (reply->kind != REPLY_VA) {
        next_source(mover);
        return;
    }
    struct request add;
    request_init_meta(&add, VERB_MS, errand->owner->key, "c");
    if (!describe_copy(&add, reply)) {
        discard(mover);
        return;
    }
    errand_limit_lifetime(errand, &add);
    /* Its new home may not have been there for a delayed flush_all. */
    int64_t reprieve = errand->routing->endpoints[source_of(mover)].server->flush_due - time(NULL);
    if (reprieve > 0 && reprieve <= LIFETIME_RELATIVE_MAX)
        effect_limit_lifetime(&add, (int32_t)reprieve);
    mover->old_cas = reply_cas(reply);
    errand_send(errand, errand->destination.home, &add, on_added);
}

static void fetch(struct mover *mover)
{
    struct errand *errand = &mover->errand;
    int source = move_next_source(mover);
    if (source == VIEW_NO_ENDPOINT) {
        mover->then(errand);
        return;
    }
    struct request request;
    request_init_meta(&request, VERB_MG, errand->owner->key, "vftcuk");
    errand_send(errand, source, &request, on_fetched);
}

static void begin(struct mover *mover, bool must_vacate, errand_step *then)
{
    mover->other = 0;
    mover->then = then;
    mover->must_vacate = must_vacate;
    mover->result = MOVE_NOTHING;
}

void move_home(struct mover *mover, bool must_vacate, errand_step *then)
{
    begin(mover, must_vacate, then);
    fetch(mover);
}

/* As an errand of its own */

static void conclude(struct errand *errand)
{
    static const struct reply twice = {.kind = REPLY_EXISTS};
    const struct mover *mover = mover_of(errand);
    if (!errand->is_home_clean || mover->result == MOVE_UNSURE)
        errand_end(errand, NULL);
    else
        errand_end(errand, mover->result == MOVE_TWICE ? &twice : &reply_ok);
}

static void only_discard(struct errand *errand)
{
    errand->is_home_clean = true;
    begin(mover_of(errand), false, conclude);
    discard(mover_of(errand));
}

/* A move would pass over a condemned copy, and the journal may not outlast the sweep. */
static void after_cleaning(struct errand *errand)
{
    struct mover *mover = mover_of(errand);
    if (!errand->is_home_clean)
        errand_end(errand, NULL);
    else if (errand_check(errand, source_of(mover)) != JOURNAL_CLEAN)
        only_discard(errand);
    else
        move_home(mover, false, conclude);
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
    struct errand *errand = errand_new(router, owner, &narrowed, sizeof(struct mover),
                                       job == MOVE_JOB_DISCARD ? only_discard : bring);
    if (!errand)
        return false;
    errand->keeps_key = true;
    mover_of(errand)->other = 0;
    mover_of(errand)->distrusts_home = job == MOVE_JOB_SETTLE;
    return true;
}
