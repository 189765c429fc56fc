/*          a set or a delete
 *   LEAD ---------------------------------------------------+
 *    ^ |                                                    v
 *    | +-> LOOK -> LOOKED --------------------------------> CLEAR -> RUN -> RAN
 *    |               | the leader lacks it                  ^                |
 *    |               +-> FETCHED -> RESTORED -> RECHECKED --+                v
 *    |                                                         +--------> FETCHED_RESULT
 *    +-- the leader has failed, or refuses the item            |             v
 *                                                          REFETCH          COPY
 *                                                              ^             v
 *                                      a copy had changed -- RELOOK <----- COPIED -> END
 *
 * Other proxies write the same key meanwhile, and tests/model/zones.py shows why each rule is here:
 * - A follower is written by the CAS number that it had before the leader was read, so it never
 * goes back to an older value. Only a set skips that, to save a round trip, and is checked
 * afterwards.
 * - Followers lose an item before the leader does, or another proxy could restore it from them. */
#include "zones/zone_batch.h"

#include <stdio.h>

#include "base/log.h"
#include "copies/item.h"
#include "server/server.h"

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

#define EACH_PART(batch, part)                                                                     \
    for (struct zone_part * (part) = (batch)->parts;                                               \
         (part) < (batch)->parts + (batch)->part_count; (part)++)

/* A call that some zones get at once. */
struct zone_step {
    /* Returns false if this zone needs none. It is asked again if the call had to wait. */
    bool (*describe)(struct zone_part *part, struct request *request);
    /* For any reply but a failure. */
    void (*hear)(struct zone_part *part, const struct reply *reply);
    bool is_counted;
};

static void run(struct zone_batch *batch);

static struct heap *heap_of(const struct zone_batch *batch)
{
    return &batch->key.router->loop->heap;
}

static bool has_commands(const struct zone_batch *batch)
{
    return batch->kind < WRITE_NONE;
}

static struct zone_write *write_at(struct list *link)
{
    return CONTAINER_OF(link, struct zone_write, link);
}

static bool is_follower(const struct zone_part *part)
{
    return part != part->batch->leader && !part->is_lost;
}

static bool has_followers(struct zone_batch *batch)
{
    bool has_one = false;
    EACH_PART (batch, part)
        has_one |= is_follower(part);
    return has_one;
}

static bool is_source(const struct zone_part *part)
{
    return is_follower(part) && zone_is_source(part->standing, part->batch->leader->standing);
}

static bool is_hit(const struct zone_call *call, const struct reply *reply)
{
    return reply && (call->request.call.verb->hits & REPLY_BIT(reply->kind));
}

/* Calls */

static void count_down(struct zone_batch *batch)
{
    if (--batch->pending == 0)
        run(batch);
}

static int await(struct zone_batch *batch, enum state next)
{
    batch->state = next;
    return batch->pending == 0 ? (int)next : PAUSED;
}

static void on_part_reply(struct pool_request *request, const struct reply *reply)
{
    struct zone_part *part = CONTAINER_OF(request, struct zone_part, call.request);
    if (reply)
        part->batch->step->hear(part, reply);
    else
        part->is_lost = true;
    count_down(part->batch);
}

static void ask_part(struct zone_part *part)
{
    struct zone_batch *batch = part->batch;
    struct request request;
    if (part->is_lost || !batch->step->describe(part, &request))
        return;
    part->call.is_counted = batch->step->is_counted;
    enum zone_sending sending = zone_key_send(&batch->key, part->lineage, &part->call, &request);
    if (sending == ZONE_UNSUPPORTED)
        batch->step->hear(part, &reply_unsupported);
    else if (sending == ZONE_UNSENT)
        part->is_lost = true;
    else
        batch->pending++;
}

static void on_part_wake(struct task *task)
{
    struct zone_part *part = CONTAINER_OF(task, struct zone_part, call.waiter);
    ask_part(part);
    count_down(part->batch);
}

static int ask(struct zone_batch *batch, const struct zone_step *step, enum state next)
{
    batch->step = step;
    EACH_PART (batch, part)
        ask_part(part);
    return await(batch, next);
}

/* The calls themselves */

static bool describe_look(struct zone_part *part, struct request *request)
{
    request_init_peek(request, part->batch->key.key);
    return true;
}

static bool describe_source_look(struct zone_part *part, struct request *request)
{
    return part == part->batch->source && describe_look(part, request);
}

static bool describe_leader_look(struct zone_part *part, struct request *request)
{
    return part == part->batch->leader && describe_look(part, request);
}

static bool describe_follower_look(struct zone_part *part, struct request *request)
{
    return is_follower(part) && !part->is_current && describe_look(part, request);
}

static void hear_look(struct zone_part *part, const struct reply *reply)
{
    part->is_lost |= reply_is_error(reply);
    part->has_item = is_hit(&part->call, reply);
    part->cas = reply_cas(reply);
}

static bool describe_fetch(struct zone_part *part, struct request *request)
{
    struct zone_batch *batch = part->batch;
    item_request_fetch(request, batch->key.key);
    return part == (batch->source ? batch->source : batch->leader);
}

static void hear_fetch(struct zone_part *part, const struct reply *reply)
{
    kept_reply_set(&part->batch->item, heap_of(part->batch), reply);
    part->is_lost |= !kept_reply_get(&part->batch->item);
}

/* Our fetch has won the right to refill a stale item, which belongs to a client. */
static bool describe_giving_back(struct zone_part *part, struct request *request)
{
    const struct reply *item = kept_reply_get(&part->batch->item);
    request_init_meta(request, VERB_MD, part->batch->key.key, "I");
    request_add_number(request, 'C', reply_cas(item));
    return part == (part->batch->source ? part->batch->source : part->batch->leader);
}

static void hear_nothing(struct zone_part *part, const struct reply *reply)
{
    (void)part, (void)reply;
}

/* Returns false if the item that was fetched cannot be copied. */
static bool describe_item(const struct zone_part *to, const struct zone_part *from,
                          struct request *request)
{
    const struct zone_batch *batch = to->batch;
    const struct reply *item = kept_reply_get(&batch->item);
    const struct server *source = zone_key_server(&batch->key, from->lineage);
    const struct server *target = zone_key_server(&batch->key, to->lineage);
    return item && item->kind == REPLY_VA && source && target &&
           item_request_store(request, batch->key.key, item, source, target);
}

static bool describe_restore(struct zone_part *part, struct request *request)
{
    if (part != part->batch->leader || !describe_item(part, part->batch->source, request))
        return false;
    request_add_text(request, 'M', SLICE("E"));
    return true;
}

static void note_refusal(struct zone_part *part, const struct reply *reply)
{
    struct slice line = slice_trim(reply->bytes);
    part->has_refused = true;
    (void)snprintf(part->refusal, sizeof part->refusal, "%.*s", (int)line.size, line.data);
}

static void hear_restore(struct zone_part *part, const struct reply *reply)
{
    if (reply_is_error(reply))
        note_refusal(part, reply);
    part->has_item = is_hit(&part->call, reply);
    part->cas = reply_cas(reply);
}

static bool describe_undo(struct zone_part *part, struct request *request)
{
    request_init_delete_by_cas(request, part->batch->key.key, part->cas);
    return part == part->batch->leader;
}

static bool describe_clear(struct zone_part *part, struct request *request)
{
    request_init_delete(request, part->batch->key.key);
    return is_follower(part);
}

static void hear_clear(struct zone_part *part, const struct reply *reply)
{
    part->batch->was_elsewhere |= is_source(part) && is_hit(&part->call, reply);
    part->is_lost |= reply_is_error(reply);
    part->is_current = part->batch->kind == WRITE_DELETE;
    part->has_item = false;
}

static bool describe_removal(struct zone_part *part, struct request *request)
{
    if (part->has_refused || part->batch->kind == WRITE_SET)
        request_init_delete(request, part->batch->key.key);
    else
        request_init_delete_by_cas(request, part->batch->key.key, part->cas);
    part->is_current = !part->has_item && !part->has_refused && part->batch->kind != WRITE_SET;
    return !part->is_current;
}

static bool describe_set(struct zone_part *part, struct request *request)
{
    const struct zone_write *last = write_at(part->batch->writes.previous);
    if (!is_hit(&last->call, kept_reply_get(&last->outcome)))
        return describe_removal(part, request);
    zone_write_as_copy(last, request);
    return true;
}

static bool describe_touch(struct zone_part *part, struct request *request)
{
    const struct zone_write *last = write_at(part->batch->writes.previous);
    int32_t lifetime = 0;
    if (!is_hit(&last->call, kept_reply_get(&last->outcome)))
        return describe_removal(part, request);
    zone_write_touches(last, &lifetime);
    request_init_meta(request, request_needs_base64(part->batch->key.key) ? VERB_MG : VERB_TOUCH,
                      part->batch->key.key, "");
    request->exptime = lifetime;
    if (request->base64)
        request_add_lifetime(request, 'T', lifetime);
    return true;
}

static bool describe_state(struct zone_part *part, struct request *request)
{
    struct zone_batch *batch = part->batch;
    const struct reply *item = kept_reply_get(&batch->item);
    bool is_gone = item->kind == REPLY_EN;
    bool is_due = batch->has_changed || batch->kind == WRITE_RECOPY;
    if (is_gone && (has_commands(batch) || is_due || !is_source(part)))
        return describe_removal(part, request);
    if (!is_gone && (is_due || !part->has_item || part->standing != STANDING_COMPLETE)) {
        if (describe_item(part, batch->leader, request)) {
            if (!part->has_item)
                request_add_text(request, 'M', SLICE("E"));
            else if (part->cas != 0)
                request_add_number(request, 'C', part->cas);
            return true;
        }
        if (is_due)
            return describe_removal(part, request);
    }
    part->is_current = true;
    return false;
}

static bool describe_copy(struct zone_part *part, struct request *request)
{
    if (!is_follower(part) || part->is_current)
        return false;
    if (part->has_refused)
        return describe_removal(part, request);
    if (part->batch->kind == WRITE_SET)
        return describe_set(part, request);
    return part->batch->kind == WRITE_TOUCH ? describe_touch(part, request)
                                            : describe_state(part, request);
}

static void hear_copy(struct zone_part *part, const struct reply *reply)
{
    struct zone_batch *batch = part->batch;
    if (reply_is_error(reply) && !part->has_refused) {
        note_refusal(part, reply);
    } else if (reply_is_error(reply)) {
        part->is_lost = true;
    } else if (is_hit(&part->call, reply)) {
        part->is_current = true;
        /* The key may have been deleted everywhere since the follower was seen to lack it. */
        batch->needs_check |= !part->has_item || batch->kind == WRITE_TOUCH;
    } else {
        /* To delete or touch what is not there is no conflict. */
        part->is_current = !part->call.request.call.verb->sends_value && reply->kind != REPLY_EX;
    }
}

static const struct zone_step look_step = {describe_look, hear_look, false};
static const struct zone_step leader_look_step = {describe_leader_look, hear_look, false};
static const struct zone_step source_look_step = {describe_source_look, hear_look, false};
static const struct zone_step follower_look_step = {describe_follower_look, hear_look, false};
static const struct zone_step fetch_step = {describe_fetch, hear_fetch, false};
static const struct zone_step giving_back_step = {describe_giving_back, hear_nothing, false};
static const struct zone_step restore_step = {describe_restore, hear_restore, true};
static const struct zone_step undo_step = {describe_undo, hear_nothing, true};
static const struct zone_step clear_step = {describe_clear, hear_clear, true};
static const struct zone_step copy_step = {describe_copy, hear_copy, true};

static bool has_won_refill(const struct zone_batch *batch)
{
    const struct reply *item = kept_reply_get(&batch->item);
    return item && item->kind == REPLY_VA && reply_flag(item, 'W').data;
}

/* Choosing the leader, and giving it an item that only another zone has */

static int rank(struct zone_batch *batch)
{
    batch->snapshot_number = batch->key.router->current->number;
    struct zone_rank ranks[CONFIG_ZONES_MAX];
    batch->part_count = zone_key_rank(&batch->key, ranks);
    for (unsigned i = 0; i < batch->part_count; i++) {
        struct zone_part *part = &batch->parts[i];
        part->call.request.on_reply = on_part_reply;
        part->call.caller = part;
        task_init(&part->call.waiter, on_part_wake);
        part->batch = batch;
        part->lineage = ranks[i].lineage;
        part->standing = ranks[i].standing;
        part->is_lost = part->was_out = ranks[i].is_out;
        part->has_refused = part->is_current = part->has_item = false;
        part->cas = 0;
    }
    batch->has_looked = false;
    return LEAD;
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

static struct zone_part *find_leader(struct zone_batch *batch)
{
    EACH_PART (batch, part) {
        if (batch->kind == WRITE_RECOPY && !part->is_lost &&
            part->standing == batch->parts[0].standing &&
            part->lineage == write_at(batch->writes.next)->leader)
            return part;
    }
    EACH_PART (batch, part) {
        if (!part->is_lost && !part->has_refused)
            return part;
    }
    return NULL;
}

static int lead(struct zone_batch *batch)
{
    batch->leader = find_leader(batch);
    batch->source = NULL;
    batch->has_run = false;
    if (!batch->leader)
        return batch->key.router->current->number != batch->snapshot_number && !batch->has_changed
                   ? RANK
                   : fail(batch);
    if (batch->kind <= WRITE_DELETE || (has_commands(batch) && !has_followers(batch)))
        return CLEAR;
    return batch->has_looked ? LOOKED : LOOK;
}

static int look(struct zone_batch *batch)
{
    batch->has_looked = true;
    return ask(batch, &look_step, LOOKED);
}

static int looked(struct zone_batch *batch)
{
    if (batch->leader->is_lost)
        return LEAD;
    batch->source = NULL;
    EACH_PART (batch, part) {
        if (!batch->leader->has_item && batch->kind != WRITE_RECOPY && is_source(part) &&
            part->has_item) {
            batch->source = part;
            return ask(batch, &leader_look_step, CONFIRMED);
        }
    }
    return CLEAR;
}

/* The item may only have been created between the two looks. */
static int confirmed(struct zone_batch *batch)
{
    if (batch->leader->is_lost || batch->leader->has_item)
        return LOOKED;
    return ask(batch, &fetch_step, FETCHED);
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
    if (item_is_expiring(item, zone_key_server(&batch->key, batch->source->lineage)))
        return CLEAR;
    struct request request;
    if (!describe_item(batch->leader, batch->source, &request)) {
        follow_source(batch);
        return has_won_refill(batch) ? ask(batch, &giving_back_step, CLEAR) : CLEAR;
    }
    batch->restored_from = reply_cas(item);
    return ask(batch, &restore_step, RESTORED);
}

static int restored(struct zone_batch *batch)
{
    if (batch->leader->is_lost)
        return LEAD;
    if (batch->leader->has_refused)
        return follow_source(batch);
    return batch->leader->has_item ? ask(batch, &source_look_step, RECHECKED) : CLEAR;
}

static int rechecked(struct zone_batch *batch)
{
    struct zone_part *source = batch->source;
    batch->has_restored = true;
    batch->needs_recopy =
        !source->is_lost && (!source->has_item || source->cas != batch->restored_from);
    if (batch->needs_recopy)
        return ask(batch, &undo_step, CLEAR);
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
    return may_remove ? ask(batch, &clear_step, RUN) : RUN;
}

static bool fetches_result(struct zone_batch *batch)
{
    bool is_wanted = false;
    EACH_PART (batch, part)
        is_wanted |= is_follower(part) && !part->is_current &&
                     (batch->kind != WRITE_FILL || !part->has_item || !batch->leader->has_item ||
                      part->standing != STANDING_COMPLETE);
    return is_wanted && batch->kind >= WRITE_UPDATE;
}

static void on_write_reply(struct pool_request *request, const struct reply *reply)
{
    struct zone_write *write = CONTAINER_OF(request, struct zone_write, call.request);
    struct zone_batch *batch = write->batch;
    kept_reply_set(&write->outcome, heap_of(batch), reply);
    batch->leader->is_lost |= !kept_reply_get(&write->outcome);
    count_down(batch);
}

static void send_writes(struct zone_batch *batch);

static void on_write_wake(struct task *task)
{
    struct zone_batch *batch = CONTAINER_OF(task, struct zone_write, call.waiter)->batch;
    send_writes(batch);
    count_down(batch);
}

static enum zone_sending send_write(struct zone_batch *batch, struct zone_write *write)
{
    struct request room;
    write->batch = batch;
    write->call.request.on_reply = on_write_reply;
    write->call.request.call.verb = write->request.verb;
    write->call.caller = batch->leader;
    write->call.is_counted = true;
    task_init(&write->call.waiter, on_write_wake);
    return zone_key_send(&batch->key, batch->leader->lineage, &write->call,
                         zone_write_for_leader(write, &room));
}

/* They go one after another, and the fetch of their result behind them. */
static void send_writes(struct zone_batch *batch)
{
    for (; batch->unsent != &batch->writes && !batch->leader->is_lost;
         batch->unsent = batch->unsent->next) {
        struct zone_write *write = write_at(batch->unsent);
        enum zone_sending sending = send_write(batch, write);
        batch->pending += sending == ZONE_SENT || sending == ZONE_WAITS;
        batch->has_run |= sending == ZONE_SENT;
        batch->leader->is_lost |= sending == ZONE_UNSENT;
        if (sending == ZONE_WAITS)
            return;
        if (sending == ZONE_UNSUPPORTED)
            zone_write_refuse(write, heap_of(batch));
    }
    batch->step = &fetch_step;
    if (fetches_result(batch))
        ask_part(batch->leader);
}

static int run_writes(struct zone_batch *batch)
{
    kept_reply_set(&batch->item, heap_of(batch), NULL);
    batch->unsent = has_commands(batch) ? batch->writes.next : &batch->writes;
    send_writes(batch);
    return await(batch, RAN);
}

static bool has_changed_item(struct zone_batch *batch)
{
    const struct reply *item = kept_reply_get(&batch->item);
    bool is_same = item && batch->leader->has_item && batch->leader->cas != 0 &&
                   reply_cas(item) == batch->leader->cas;
    bool has_changed = batch->kind <= WRITE_DELETE;
    LIST_EACH (link, &batch->writes) {
        const struct zone_write *write = write_at(link);
        const struct reply *outcome = kept_reply_get(&write->outcome);
        int32_t lifetime;
        if (outcome && (is_hit(&write->call, outcome) || outcome->kind == REPLY_SERVER_ERROR))
            has_changed |= !is_same || zone_write_touches(write, &lifetime);
    }
    return has_changed;
}

/* Whatever it has done is on no other server, and is given up. */
static int lose_leader(struct zone_batch *batch)
{
    if (batch->has_run)
        zone_key_mark(&batch->key, batch->leader->lineage);
    /* Another proxy may have copied the result, so only what does no harm twice runs again. */
    return batch->has_run && batch->kind == WRITE_UPDATE ? fail(batch) : LEAD;
}

static int ran(struct zone_batch *batch)
{
    if (batch->leader->is_lost)
        return lose_leader(batch);
    const struct reply *last = kept_reply_get(&write_at(batch->writes.previous)->outcome);
    if (batch->kind == WRITE_SET && last->kind == REPLY_SERVER_ERROR) {
        note_refusal(batch->leader, last);
        if (find_leader(batch))
            return LEAD;
    }
    batch->has_changed = has_changed_item(batch);
    if (batch->kind == WRITE_SET)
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
    enum state next = is_quiet || (!item && batch->kind >= WRITE_UPDATE) ? END : COPY;
    if (item)
        batch->leader->cas = reply_cas(item);
    return has_won_refill(batch) ? ask(batch, &giving_back_step, next) : (int)next;
}

static int copy(struct zone_batch *batch)
{
    return ask(batch, &copy_step, COPIED);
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
    return ask(batch, &follower_look_step, REFETCH);
}

static int refetch(struct zone_batch *batch)
{
    return ask(batch, &fetch_step, FETCHED_RESULT);
}

/* The end */

static bool took_part(struct zone_batch *batch, uint64_t lineage)
{
    EACH_PART (batch, part) {
        if (part->lineage == lineage)
            return true;
    }
    return false;
}

static void mark_those_behind(struct zone_batch *batch)
{
    EACH_PART (batch, part) {
        if (part->is_lost || (batch->has_failed && batch->kind <= WRITE_DELETE))
            zone_key_mark(&batch->key, part->lineage);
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
    struct zone_check_plan plan = {leader->lineage, leader->cas, leader->lineage,
                                   batch->on_check_failed, batch->context};
    if (batch->needs_recopy)
        plan.on_failure(plan.context, &batch->key, plan.leader);
    else if (batch->needs_check && plan.cas != 0)
        zone_check_start(&batch->key, plan);
    EACH_PART (batch, part) {
        plan.lineage = part->lineage;
        if (batch->has_cleared && plan.cas == 0 && is_follower(part))
            zone_check_start(&batch->key, plan);
    }
}

/* If the leader has refused it too, the client has been told. */
static void report_refusals(struct zone_batch *batch)
{
    EACH_PART (batch, part) {
        const struct server *server = part->has_refused && !batch->leader->has_refused
                                          ? zone_key_server(&batch->key, part->lineage)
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
    const struct reply *result = batch->has_failed ? NULL : &reply_ok;
    EACH_PART (batch, part) {
        if (part->is_lost && !part->was_out)
            return NULL;
        if (part->has_refused && result)
            result = &refused;
    }
    return result;
}

static int end(struct zone_batch *batch)
{
    if (batch->has_changed || batch->kind == WRITE_RECOPY)
        mark_those_behind(batch);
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

void zone_batch_start(struct zone_batch *batch)
{
    memset(&batch->kind, 0, offsetof(struct zone_batch, parts) - offsetof(struct zone_batch, kind));
    batch->kind = write_at(batch->writes.next)->kind;
    run(batch);
}

void zone_batch_abandon(struct zone_batch *batch)
{
    EACH_PART (batch, part)
        task_cancel(&part->call.waiter);
    if (batch->unsent && batch->unsent != &batch->writes)
        task_cancel(&write_at(batch->unsent)->call.waiter);
    fail(batch);
    end(batch);
}
