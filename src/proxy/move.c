/*   fetch --> add at home --> remove at the source --> the next source
 *     ^          |                  |
 *     +-- wait --+ (it is there)    +--> undo the add (the source's copy has changed or gone)   */
#include "proxy/move.h"

#include <time.h>

#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/clean.h"
#include "route/server.h"

static errand_step fetch, discard;
static errand_handler on_fetched, on_added, on_removed, on_undone, on_home_emptied, on_discarded;

static struct mover *mover_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct mover, looker.errand);
}

static int source_of(struct errand *errand)
{
    return look_source(&mover_of(errand)->looker);
}

static void finish(struct errand *errand, enum move_result result)
{
    mover_of(errand)->result = result;
    mover_of(errand)->then(errand);
}

static void fail_at_home(struct errand *errand)
{
    errand->is_home_clean = false;
    finish(errand, MOVE_UNSURE);
}

/* Its copy had to go, and may still be there. */
static void condemn_source(struct errand *errand)
{
    errand_condemn(errand, source_of(errand));
    mover_of(errand)->result = MOVE_UNSURE;
}

static void next_source(struct errand *errand)
{
    struct mover *mover = mover_of(errand);
    mover->looker.other++;
    if (mover->result == MOVE_DONE && !mover->looker.is_for_write)
        mover->then(errand);
    else
        fetch(errand);
}

static void delete_by_cas(struct errand *errand, int endpoint, uint64_t cas,
                          errand_handler *handler)
{
    struct request request;
    request_init_delete_by_cas(&request, errand->owner->key, cas);
    errand_send(errand, endpoint, &request, handler);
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
    request_add_text(add, 'M', SLICE("E"));
    request_add_number(add, 'F', flags);
    request_add_lifetime(add, 'T', left < INT32_MAX ? (int32_t)left : INT32_MAX);
    return true;
}

/* The steps */

static void fetch(struct errand *errand)
{
    int source = look_next_source(&mover_of(errand)->looker);
    struct request request;
    request_init_meta(&request, VERB_MG, errand->owner->key, "vftcuk");
    if (source == VIEW_NO_ENDPOINT)
        mover_of(errand)->then(errand);
    else if (!(errand->routing->endpoints[source].server->abilities & CAN_TELL_LIFETIME))
        finish(errand, MOVE_STAYS);
    else
        errand_send(errand, source, &request, on_fetched);
}

static void on_fetched(struct errand *errand, const struct reply *reply)
{
    struct mover *mover = mover_of(errand);
    const struct endpoint *endpoints = errand->routing->endpoints;
    if (!reply || reply_is_error(reply) || !errand_trusts(errand, source_of(errand))) {
        if (mover->looker.is_for_write)
            condemn_source(errand);
        mover->result = MOVE_UNSURE;
        next_source(errand);
        return;
    }
    if (reply->kind != REPLY_VA) {
        next_source(errand);
        return;
    }
    struct request add;
    request_init_meta(&add, VERB_MS, errand->owner->key, "c");
    if (errand_finds_old(errand, reply) || !describe_copy(&add, reply)) {
        discard(errand);
        return;
    }
    /* An item remembers that it was stored under base64, and names itself that way in replies. */
    add.base64 |= reply_flag(reply, 'b').data && add.key.size <= BINARY_KEY_SIZE_MAX &&
                  (endpoints[errand->destination.home].server->abilities & CAN_META);
    errand_limit_lifetime(errand, &add);
    /* Its new home may not have been there for a delayed flush_all. */
    int64_t reprieve = endpoints[source_of(errand)].server->flush_due - time(NULL);
    if (reprieve > 0 && reprieve <= LIFETIME_RELATIVE_MAX)
        effect_limit_lifetime(&add, (int32_t)reprieve);
    mover->old_cas = reply_cas(reply);
    errand_send(errand, errand->destination.home, &add, on_added);
}

static void on_added(struct errand *errand, const struct reply *reply)
{
    struct mover *mover = mover_of(errand);
    if (!reply) {
        fail_at_home(errand);
    } else if (errand_is_hit(errand, reply)) {
        mover->new_cas = reply_cas(reply);
        delete_by_cas(errand, source_of(errand), mover->old_cas, on_removed);
    } else if (reply_is_error(reply)) {
        mover->was_refused = true;
        finish(errand, MOVE_STAYS);
    } else if (mover->conflict == MOVE_KEEPS_BOTH) {
        finish(errand, MOVE_TWICE);
    } else if (mover->conflict == MOVE_KEEPS_NEITHER) {
        errand_delete(errand, errand->destination.home, on_home_emptied);
    } else if (mover->conflict == MOVE_KEEPS_HOME || !errand_retry(errand, fetch)) {
        discard(errand);
    }
}

static void on_removed(struct errand *errand, const struct reply *reply)
{
    struct mover *mover = mover_of(errand);
    if (reply && !reply_is_error(reply) && !errand_is_hit(errand, reply)) {
        mover->result = errand_is_miss(errand, reply) ? MOVE_UNSURE : MOVE_STAYS;
        delete_by_cas(errand, errand->destination.home, mover->new_cas, on_undone);
        return;
    }
    counter_add(&errand_tally(errand)->handovers[HANDOVER_MOVED], 1);
    mover->result = MOVE_DONE;
    if (!errand_is_hit(errand, reply))
        condemn_source(errand);
    next_source(errand);
}

static void on_undone(struct errand *errand, const struct reply *reply)
{
    if (!reply || reply_is_error(reply)) {
        errand_condemn(errand, errand->destination.home);
        fail_at_home(errand);
    } else if (mover_of(errand)->result == MOVE_STAYS) {
        finish(errand, MOVE_STAYS);
    } else {
        next_source(errand);
    }
}

static void on_home_emptied(struct errand *errand, const struct reply *reply)
{
    (void)reply;
    discard(errand);
}

static void discard(struct errand *errand)
{
    errand_delete(errand, source_of(errand), on_discarded);
}

static void on_discarded(struct errand *errand, const struct reply *reply)
{
    if (!reply || reply_is_error(reply)) {
        condemn_source(errand);
    } else if (errand_is_hit(errand, reply)) {
        counter_add(&errand_tally(errand)->handovers[HANDOVER_DISCARDED], 1);
        mover_of(errand)->has_discarded = true;
    }
    next_source(errand);
}

static void begin(struct mover *mover, errand_step *then)
{
    mover->looker.other = 0;
    mover->then = then;
    mover->result = MOVE_NOTHING;
    mover->was_refused = mover->has_discarded = false;
}

void move_home(struct mover *mover, errand_step *then)
{
    begin(mover, then);
    fetch(&mover->looker.errand);
}

/* As an errand of its own */

static void end_with(struct errand *errand, enum reply_kind kind)
{
    errand_end(errand, &(struct reply){.kind = kind});
}

static void conclude(struct errand *errand)
{
    const struct mover *mover = mover_of(errand);
    if (mover->was_refused)
        end_with(errand, REPLY_NOT_STORED);
    else if (mover->result == MOVE_UNSURE || mover->result == MOVE_STAYS)
        errand_end(errand, NULL);
    else
        end_with(errand, mover->result == MOVE_TWICE ? REPLY_EXISTS : REPLY_OK);
}

static void conclude_loss(struct errand *errand)
{
    if (mover_of(errand)->has_discarded)
        end_with(errand, REPLY_DELETED);
    else
        conclude(errand);
}

static bool is_condemned(struct errand *errand)
{
    enum journal_verdict verdict = errand_check(errand, source_of(errand));
    return verdict == JOURNAL_STALE || verdict == JOURNAL_DOUBTFUL;
}

static void only_discard(struct errand *errand)
{
    begin(mover_of(errand), is_condemned(errand) ? conclude : conclude_loss);
    discard(errand);
}

/* A move would pass over a condemned copy, and the journal may not outlast the sweep. */
static void after_cleaning(struct errand *errand)
{
    if (!errand->is_home_clean)
        errand_end(errand, NULL);
    else if (is_condemned(errand))
        only_discard(errand);
    else
        move_home(mover_of(errand), conclude);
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
    struct mover *mover = mover_of(errand);
    errand->keeps_key = true;
    mover->looker.other = 0;
    mover->looker.is_for_write = false;
    /* Without `rollout`, a proxy that lacks the change may have written the newer of the two. */
    mover->conflict = errand_pool(errand)->rollout > 0 ? MOVE_KEEPS_HOME : MOVE_KEEPS_NEITHER;
    if (job != MOVE_JOB_SETTLE)
        mover->conflict = MOVE_KEEPS_BOTH;
    return true;
}
