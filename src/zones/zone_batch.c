/*                a set or a delete
 *   RANK -> LEAD -------------------------------------------+
 *            ^ |                                            v
 *            | +-> LOOK -> LOOKED ------------------------> CLEAR -> RUN -> RAN
 *            |               | the leader lacks it          ^                |
 *            |               v                              |                v
 *            |          CONFIRMED -> FETCHED -> RESTORED -> RECHECKED   FETCHED_RESULT <-+
 *            |                                                               v           |
 *            +-- the leader has failed, or refuses a set                    COPY      REFETCH
 *                                                                            v           ^
 *                                                                 END <-- COPIED ----> RELOOK
 *
 * Other proxies write the same key meanwhile, and tests/model/zones.py shows why each rule is here.
 *
 * A follower is written by the CAS number that it had before the leader was read, so it never goes
 * back to an older value. Only a set skips that, to save a round trip, and is checked afterwards.
 *
 * Followers lose an item before the leader does, or another proxy could restore it from them.
 *
 * In a cluster, RANK, LEAD and END may have to wait; see batch_consent.h. */
#include "zones/zone_batch.h"

#include "base/log.h"
#include "copies/item.h"
#include "server/server.h"
#include "zones/batch_calls.h"
#include "zones/batch_consent.h"

/* If a third copy finds the follower changed, whoever changed it has seen this batch's writes. */
#define ATTEMPTS_MAX 3
/* In place of the next state: the batch is waiting, or has ended. */
#define PAUSED (-1)

enum state {
    RANK,
    LEAD,
    LOOK,
    LOOKED,
    CONFIRMED,
    FETCHED,
    RESTORED,
    RECHECKED,
    CLEAR,
    RUN,
    RAN,
    FETCHED_RESULT,
    COPY,
    COPIED,
    RELOOK,
    REFETCH,
    END,
};

static int await(struct zone_batch *batch, enum state next)
{
    batch->state = next;
    return batch->pending == 0 ? (int)next : PAUSED;
}

static int ask(struct zone_batch *batch, enum batch_step_id step, enum state next)
{
    batch_ask(batch, step);
    return await(batch, next);
}

static bool has_won_refill(const struct zone_batch *batch)
{
    return item_is_won(kept_reply_get(&batch->item));
}

/* Any call to this zone deletes its copy first, so the batch owes it a new one. */
static bool is_stale(const struct zone_part *part)
{
    return part->standing == STANDING_STALE && !part->was_out;
}

static int fail(struct zone_batch *batch)
{
    LIST_EACH (link, &batch->writes)
        kept_reply_set(&write_at(link)->outcome, heap_of(batch), NULL);
    batch->has_failed = true;
    /* A client that could not replace or remove a value must not see it again. */
    batch->has_changed |= batch->kind <= WRITE_DELETE;
    return END;
}

static bool is_shared(const struct zone_batch *batch)
{
    return !batch->key.router->is_ending && batch->key.router->current->is_shared;
}

/* For a verdict that does not let it go on from `state`. */
static int heed(struct zone_batch *batch, enum agreement_verdict verdict, enum state state)
{
    batch->state = state;
    if (verdict == AGREEMENT_WAITS)
        return PAUSED;
    /* The server that it has lost may answer again. */
    bool may_repeat = batch->kind == WRITE_SET || (!batch->has_changed && !batch->has_run);
    return state != RANK && may_repeat && ++batch->restarts < ATTEMPTS_MAX ? RANK : fail(batch);
}

static enum agreement_verdict may_omit(struct zone_batch *batch)
{
    return is_shared(batch) && has_commands(batch) ? batch_may_omit(batch) : AGREEMENT_ALLOWS;
}

/* Choosing the leader, and giving it an item that only another zone has */

static int rank(struct zone_batch *batch)
{
    batch->snapshot_number = batch->key.router->current->number;
    struct zone_rank ranks[CONFIG_ZONES_MAX];
    batch->part_count = zone_key_rank(&batch->key, ranks);
    for (unsigned i = 0; i < batch->part_count; i++) {
        struct zone_part *part = &batch->parts[i];
        batch_prepare_part(part);
        part->batch = batch;
        part->place = ranks[i].place;
        part->standing = ranks[i].standing;
        part->is_lost = part->was_out = ranks[i].is_out;
        part->has_refused = part->is_current = part->has_item = false;
        part->cas = 0;
        part->is_cut_off = ranks[i].is_cut_off;
        part->is_behind = ranks[i].is_behind;
        /* A touch would take a stale copy out of its journal, and leave the zone without one. */
        if (batch->kind == WRITE_TOUCH && is_stale(part))
            batch->kind = WRITE_UPDATE;
    }
    batch->has_looked = false;
    enum agreement_verdict verdict = is_shared(batch) ? batch_may_begin(batch) : AGREEMENT_ALLOWS;
    return verdict == AGREEMENT_ALLOWS ? LEAD : heed(batch, verdict, RANK);
}

static struct zone_part *find_leader(struct zone_batch *batch)
{
    EACH_PART (batch, part) {
        if (batch->kind == WRITE_RECOPY && !part->is_lost && !part->is_behind &&
            part->standing == batch->parts[0].standing &&
            part->place.lineage == write_at(batch->writes.next)->leader)
            return part;
    }
    EACH_PART (batch, part) {
        if (!part->is_lost && !part->has_refused &&
            (!part->is_behind || batch->kind <= WRITE_DELETE))
            return part;
    }
    return NULL;
}

static int lead(struct zone_batch *batch)
{
    enum agreement_verdict verdict = may_omit(batch);
    if (verdict != AGREEMENT_ALLOWS)
        return heed(batch, verdict, LEAD);
    batch->leader = find_leader(batch);
    batch->source = NULL;
    batch->has_run = false;
    if (!batch->leader)
        return batch->key.router->current->number != batch->snapshot_number && !batch->has_changed
                   ? RANK
                   : fail(batch);
    /* A journalled key keeps its place in the journal until it can be copied. */
    if (batch->kind == WRITE_FILL && batch->part_count > 1 && !has_followers(batch))
        return fail(batch);
    if (batch->kind <= WRITE_DELETE || (has_commands(batch) && !has_followers(batch)))
        return CLEAR;
    return batch->has_looked ? LOOKED : LOOK;
}

static int look(struct zone_batch *batch)
{
    batch->has_looked = true;
    return ask(batch, STEP_LOOK, LOOKED);
}

static int looked(struct zone_batch *batch)
{
    if (batch->leader->is_lost)
        return LEAD;
    batch->source = NULL;
    /* After a check, a leader lacks the key because of a delete, or else of a resize. */
    bool may_restore = batch->kind != WRITE_RECOPY || batch->leader->is_cut_off;
    EACH_PART (batch, part) {
        if (!batch->leader->has_item && may_restore && is_source(part) && part->has_item) {
            batch->source = part;
            return ask(batch, STEP_LOOK_AT_LEADER, CONFIRMED);
        }
    }
    return CLEAR;
}

/* The item may only have been created between the two looks. */
static int confirmed(struct zone_batch *batch)
{
    if (batch->leader->is_lost || batch->leader->has_item)
        return LOOKED;
    return ask(batch, STEP_FETCH, FETCHED);
}

/* The item stays where it is, and is used there. */
static int follow_source(struct zone_batch *batch)
{
    batch->leader = batch->source;
    return CLEAR;
}

static int fetched(struct zone_batch *batch)
{
    const struct reply *item = kept_reply_get(&batch->item);
    if (batch->source->is_lost || item->kind == REPLY_EN) {
        batch->source->has_item = false;
        return LOOKED;
    }
    /* Servers' clocks tick apart, so the leader's copy may just have expired. */
    if (item_is_expiring(item, batch->flush_due))
        return CLEAR;
    struct request request;
    if (!batch_describe_item(batch->leader, &request)) {
        follow_source(batch);
        return has_won_refill(batch) ? ask(batch, STEP_GIVE_BACK, CLEAR) : CLEAR;
    }
    batch->restored_from = reply_cas(item);
    return ask(batch, STEP_RESTORE, RESTORED);
}

static int restored(struct zone_batch *batch)
{
    if (batch->leader->is_lost)
        return LEAD;
    if (batch->leader->has_refused)
        return follow_source(batch);
    return batch->leader->has_item ? ask(batch, STEP_LOOK_AT_SOURCE, RECHECKED) : CLEAR;
}

static int rechecked(struct zone_batch *batch)
{
    struct zone_part *source = batch->source;
    batch->has_restored = true;
    batch->needs_recopy =
        !source->is_lost && (!source->has_item || source->cas != batch->restored_from);
    if (batch->needs_recopy) {
        batch->leader->has_item = false;
        /* A handover gives an item a new CAS number too, and then it is fetched again. */
        bool may_have_moved = source->has_item && batch->key.router->current->handover_count > 0 &&
                              ++batch->restarts < ATTEMPTS_MAX;
        return ask(batch, STEP_UNDO, may_have_moved ? LOOK : CLEAR);
    }
    source->is_current = !has_commands(batch);
    LIST_EACH (link, &batch->writes) {
        if (has_commands(batch))
            zone_write_renumber(write_at(link), batch->restored_from, batch->leader->cas);
    }
    return CLEAR;
}

/* Running the writes */

static int clear(struct zone_batch *batch)
{
    bool may_remove = false;
    batch->source = NULL;
    LIST_EACH (link, &batch->writes)
        may_remove |=
            has_commands(batch) && zone_write_may_remove(write_at(link), batch->leader->cas);
    batch->has_cleared |= may_remove;
    return may_remove ? ask(batch, STEP_CLEAR, RUN) : RUN;
}

static int run_writes(struct zone_batch *batch)
{
    batch_send_writes(batch);
    return await(batch, RAN);
}

static bool has_changed_item(struct zone_batch *batch)
{
    const struct reply *item = kept_reply_get(&batch->item);
    bool keeps_cas = item && batch->leader->has_item && batch->leader->cas != 0 &&
                     reply_cas(item) == batch->leader->cas;
    bool has_changed = batch->kind <= WRITE_DELETE;
    LIST_EACH (link, &batch->writes) {
        const struct zone_write *write = write_at(link);
        const struct reply *outcome = kept_reply_get(&write->outcome);
        int32_t lifetime;
        if (!outcome || (!is_hit(&write->call, outcome) && outcome->kind != REPLY_SERVER_ERROR))
            continue;
        /* An mg may have only read. Any other command can give a new item the old number, by E. */
        bool has_only_read = keeps_cas && write->request.verb->id == VERB_MG &&
                             !zone_write_touches(write, &lifetime);
        has_changed |= !has_only_read;
    }
    return has_changed;
}

/* Whatever it has done is on no other server, and is given up. */
static int lose_leader(struct zone_batch *batch)
{
    if (batch->has_run)
        zone_key_mark(&batch->key, batch->leader->place.lineage);
    /* Another proxy may have copied the result, so only what does no harm twice runs again. */
    return batch->has_run && write_at(batch->writes.next)->kind == WRITE_UPDATE ? fail(batch)
                                                                                : LEAD;
}

/* The leader has lost the item since it was seen there, so no write has done anything. */
static bool was_evicted(struct zone_batch *batch)
{
    const struct reply *item = kept_reply_get(&batch->item);
    bool is_gone = batch->kind == WRITE_TOUCH || (item && item->kind == REPLY_EN);
    return has_commands(batch) && is_gone && batch_trusts_look(batch) && !batch->has_changed;
}

static int ran(struct zone_batch *batch)
{
    if (batch->leader->is_lost)
        return lose_leader(batch);
    const struct zone_write *write = batch_last_write(batch);
    const struct reply *last = write ? kept_reply_get(&write->outcome) : NULL;
    if (batch->kind == WRITE_SET && last && last->kind == REPLY_SERVER_ERROR) {
        batch_note_refusal(batch->leader, last);
        if (find_leader(batch))
            return LEAD;
    }
    batch->has_changed = has_changed_item(batch);
    if (was_evicted(batch) && ++batch->restarts < ATTEMPTS_MAX) {
        batch->has_looked = false;
        return LEAD;
    }
    if (batch->kind == WRITE_SET && last)
        batch->leader->cas = reply_cas(last);
    return FETCHED_RESULT;
}

/* Giving the followers the result */

static int fetched_result(struct zone_batch *batch)
{
    const struct reply *item = kept_reply_get(&batch->item);
    if (batch->leader->is_lost)
        return lose_leader(batch);
    /* To copy after a command that was refused could make another proxy take a restore back. */
    bool is_quiet = batch->kind == WRITE_UPDATE && !batch->has_changed && !batch->has_restored &&
                    !batch->has_cleared;
    EACH_PART (batch, part)
        is_quiet &= !is_stale(part);
    enum state next = is_quiet || (!item && batch->kind >= WRITE_UPDATE) ? END : COPY;
    if (item)
        batch->leader->cas = reply_cas(item);
    return has_won_refill(batch) ? ask(batch, STEP_GIVE_BACK, next) : (int)next;
}

static int copy(struct zone_batch *batch)
{
    return ask(batch, STEP_COPY, COPIED);
}

static int copied(struct zone_batch *batch)
{
    bool is_contended = false;
    EACH_PART (batch, part) {
        if (!is_follower(part) || part->is_current)
            continue;
        /* What it could not take, it must not keep an older value of. */
        if (part->has_refused)
            return COPY;
        is_contended = true;
    }
    if (!is_contended || ++batch->attempts == ATTEMPTS_MAX)
        return END;
    return batch->kind >= WRITE_UPDATE ? RELOOK : COPY;
}

static int relook(struct zone_batch *batch)
{
    return ask(batch, STEP_LOOK_AT_FOLLOWERS, REFETCH);
}

static int refetch(struct zone_batch *batch)
{
    return ask(batch, STEP_FETCH, FETCHED_RESULT);
}

/* The end */

static bool took_part(struct zone_batch *batch, uint64_t lineage)
{
    EACH_PART (batch, part) {
        if (part->place.lineage == lineage)
            return true;
    }
    return false;
}

static void mark_those_behind(struct zone_batch *batch)
{
    EACH_PART (batch, part) {
        if (part->is_lost || (batch->has_failed && batch->kind <= WRITE_DELETE))
            zone_key_mark(&batch->key, part->place.lineage);
    }
    if (batch->key.router->current->number == batch->snapshot_number)
        return;
    const struct config_pool *first = zone_key_pool(&batch->key);
    for (unsigned i = 0; first && i < config_zone_span(first); i++) {
        uint64_t lineage = zone_key_lineage(&batch->key, &first[i]);
        if (!took_part(batch, lineage))
            zone_key_mark(&batch->key, lineage);
    }
}

static void start_checks(struct zone_batch *batch)
{
    const struct zone_part *leader = batch->leader;
    struct zone_check_plan plan = {leader->place, leader->cas, leader->place.lineage,
                                   batch->on_check_failed};
    if (batch->needs_recopy)
        plan.on_failure(&batch->key, plan.leader);
    else if (batch->needs_check && plan.cas != 0)
        zone_check_start(&batch->key, plan);
    EACH_PART (batch, part) {
        plan.place = part->place;
        if (batch->has_cleared && plan.cas == 0 && is_follower(part))
            zone_check_start(&batch->key, plan);
    }
}

/* If the leader has refused it too, the client has been told. */
static void report_refusals(struct zone_batch *batch)
{
    EACH_PART (batch, part) {
        const struct server *server = part->has_refused && !batch->leader->has_refused
                                          ? zone_key_server(&batch->key, part->place.lineage)
                                          : NULL;
        if (!server)
            continue;
        counter_add(&zone_key_stats(&batch->key)->refusals, 1);
        LOG_LIMITED(LOG_WARNING,
                    "pool %s: server %s refuses a value that another zone has taken, so it has one "
                    "copy fewer: %s; give every zone the same -I, and enough memory",
                    zone_key_pool(&batch->key)->name, server->name, part->refusal);
    }
}

static const struct reply *result_of(struct zone_batch *batch)
{
    static const struct reply refused = {.kind = REPLY_NOT_STORED};
    static const struct reply stored = {.kind = REPLY_STORED};
    const struct reply *result = batch->has_copied || batch->has_restored ? &stored : &reply_ok;
    if (batch->has_failed)
        return NULL;
    EACH_PART (batch, part) {
        if (part->is_lost && !part->was_out)
            return NULL;
        if (part->has_refused)
            result = &refused;
    }
    return result;
}

static int end(struct zone_batch *batch)
{
    enum agreement_verdict verdict =
        batch->has_changed && !batch->has_failed ? may_omit(batch) : AGREEMENT_ALLOWS;
    if (verdict != AGREEMENT_ALLOWS)
        return heed(batch, verdict, END);
    if (batch->has_changed || batch->kind == WRITE_RECOPY)
        mark_those_behind(batch);
    EACH_PART (batch, part) {
        if (is_stale(part) && part != batch->leader && !part->is_current)
            zone_key_mark(&batch->key, part->place.lineage);
    }
    if (!batch->has_failed) {
        start_checks(batch);
        report_refusals(batch);
    }
    const struct reply *result = has_commands(batch) ? NULL : result_of(batch);
    kept_reply_set(&batch->item, heap_of(batch), NULL);
    for (bool is_first = true; !list_is_empty(&batch->writes); is_first = false)
        zone_write_finish(write_at(batch->writes.next), &batch->key, result,
                          is_first && batch->was_elsewhere);
    batch->on_end(batch);
    return PAUSED;
}

static void run(struct zone_batch *batch)
{
    static int (*const states[])(struct zone_batch * batch) = {
        [RANK] = rank,
        [LEAD] = lead,
        [LOOK] = look,
        [LOOKED] = looked,
        [CONFIRMED] = confirmed,
        [FETCHED] = fetched,
        [RESTORED] = restored,
        [RECHECKED] = rechecked,
        [CLEAR] = clear,
        [RUN] = run_writes,
        [RAN] = ran,
        [FETCHED_RESULT] = fetched_result,
        [COPY] = copy,
        [COPIED] = copied,
        [RELOOK] = relook,
        [REFETCH] = refetch,
        [END] = end,
    };
    for (int next = batch->state; next != PAUSED;)
        next = states[next](batch);
}

static void on_wake(struct task *task)
{
    run(CONTAINER_OF(task, struct zone_batch, waiter));
}

void zone_batch_start(struct zone_batch *batch)
{
    memset(&batch->kind, 0, offsetof(struct zone_batch, parts) - offsetof(struct zone_batch, kind));
    batch->kind = write_at(batch->writes.next)->kind;
    batch->resume = run;
    task_init(&batch->waiter, on_wake);
    run(batch);
}

void zone_batch_abandon(struct zone_batch *batch)
{
    batch_stop_waiting(batch);
    task_cancel(&batch->waiter);
    fail(batch);
    end(batch);
}
