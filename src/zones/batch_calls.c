#include "zones/batch_calls.h"

#include <stdio.h>

#include "copies/item.h"
#include "server/server.h"

struct batch_step {
    /* Returns false if this zone needs no call. It is asked again if the call had to wait. */
    bool (*describe)(struct zone_part *part, struct request *request);
    /* For any reply but a failure. */
    void (*hear)(struct zone_part *part, const struct reply *reply);
    bool is_counted;
};

static void count_down(struct zone_batch *batch)
{
    if (--batch->pending == 0)
        batch->resume(batch);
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
    part->call.is_counted = batch->step->is_counted && has_commands(batch);
    enum zone_sending sending = zone_key_send(&batch->key, &part->place, &part->call, &request);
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

void batch_prepare_part(struct zone_part *part)
{
    part->call.request.on_reply = on_part_reply;
    part->call.caller = part;
    part->call.home = SERVER_MAP_NO_ENDPOINT;
    task_init(&part->call.waiter, on_part_wake);
}

/* Each step */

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
    const struct snapshot *snapshot = part->batch->key.router->current;
    const struct server *server = part->call.home == SERVER_MAP_NO_ENDPOINT
                                      ? NULL
                                      : snapshot->endpoints[part->call.home].server;
    part->batch->flush_due = server ? server->flush_due : 0;
    kept_reply_set(&part->batch->item, heap_of(part->batch), reply);
    part->is_lost |= !kept_reply_get(&part->batch->item);
}

static bool describe_giving_back(struct zone_part *part, struct request *request)
{
    item_request_give_back(request, part->batch->key.key, kept_reply_get(&part->batch->item));
    return part == (part->batch->source ? part->batch->source : part->batch->leader);
}

static void hear_nothing(struct zone_part *part, const struct reply *reply)
{
    (void)part, (void)reply;
}

bool batch_describe_item(const struct zone_part *to, struct request *request)
{
    struct zone_batch *batch = to->batch;
    const struct reply *item = kept_reply_get(&batch->item);
    const struct server *target = zone_key_server(&batch->key, to->place.lineage);
    return item && item->kind == REPLY_VA &&
           item_request_store(request, batch->key.key, item, batch->flush_due,
                              target ? target->abilities : 0);
}

static bool describe_restore(struct zone_part *part, struct request *request)
{
    if (part != part->batch->leader || !batch_describe_item(part, request))
        return false;
    request_add_text(request, 'M', SLICE("E"));
    return true;
}

void batch_note_refusal(struct zone_part *part, const struct reply *reply)
{
    struct slice line = slice_trim(reply->bytes);
    part->has_refused = true;
    (void)snprintf(part->refusal, sizeof part->refusal, "%.*s", (int)line.size, line.data);
}

static void hear_restore(struct zone_part *part, const struct reply *reply)
{
    if (reply_is_error(reply))
        batch_note_refusal(part, reply);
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

static void word_touch(const struct zone_write *write, struct request *request)
{
    struct slice key = write->request.key;
    int32_t lifetime = 0;
    zone_write_touches(write, &lifetime);
    request_init_meta(request, request_needs_base64(key) ? VERB_MG : VERB_TOUCH, key, "");
    request->exptime = lifetime;
    if (request->base64)
        request_add_lifetime(request, 'T', lifetime);
}

/* A set or a touch is repeated, where other writes have their result copied. */
static bool describe_repeat(struct zone_part *part, struct request *request)
{
    const struct zone_write *last = batch_last_write(part->batch);
    part->is_current = !last;
    if (!last)
        return false;
    if (!is_hit(&last->call, kept_reply_get(&last->outcome)))
        return describe_removal(part, request);
    if (part->batch->kind == WRITE_SET)
        zone_write_as_copy(last, request);
    else
        word_touch(last, request);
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
        if (batch_describe_item(part, request)) {
            if (!part->has_item)
                request_add_text(request, 'M', SLICE("E"));
            else if (part->cas != 0)
                request_add_number(request, 'C', part->cas);
            return true;
        }
        if (is_due || !is_source(part))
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
    return part->batch->kind == WRITE_SET || part->batch->kind == WRITE_TOUCH
               ? describe_repeat(part, request)
               : describe_state(part, request);
}

static void hear_copy(struct zone_part *part, const struct reply *reply)
{
    struct zone_batch *batch = part->batch;
    if (reply_is_error(reply) && !part->has_refused) {
        batch_note_refusal(part, reply);
    } else if (reply_is_error(reply)) {
        part->is_lost = true;
    } else if (is_hit(&part->call, reply)) {
        part->is_current = true;
        batch->has_copied |= part->call.request.call.verb->sends_value;
        /* The key may have been deleted everywhere since the follower was seen to lack it. */
        batch->needs_check |= !part->has_item || batch->kind == WRITE_TOUCH;
    } else {
        /* To delete or touch what is not there is no conflict. */
        part->is_current = !part->call.request.call.verb->sends_value && reply->kind != REPLY_EX;
    }
}

static const struct batch_step steps[] = {
    [STEP_LOOK] = {describe_look, hear_look, false},
    [STEP_LOOK_AT_LEADER] = {describe_leader_look, hear_look, false},
    [STEP_LOOK_AT_SOURCE] = {describe_source_look, hear_look, false},
    [STEP_LOOK_AT_FOLLOWERS] = {describe_follower_look, hear_look, false},
    [STEP_FETCH] = {describe_fetch, hear_fetch, false},
    [STEP_GIVE_BACK] = {describe_giving_back, hear_nothing, false},
    [STEP_RESTORE] = {describe_restore, hear_restore, true},
    [STEP_UNDO] = {describe_undo, hear_nothing, true},
    [STEP_CLEAR] = {describe_clear, hear_clear, true},
    [STEP_COPY] = {describe_copy, hear_copy, true},
};

void batch_ask(struct zone_batch *batch, enum batch_step_id step)
{
    batch->step = &steps[step];
    EACH_PART (batch, part)
        ask_part(part);
}

/* The writes themselves */

static bool fetches_result(struct zone_batch *batch)
{
    bool is_wanted = false;
    EACH_PART (batch, part)
        is_wanted |= is_follower(part) && !part->is_current &&
                     (batch->kind != WRITE_FILL || !part->has_item || !batch->leader->has_item ||
                      part->standing != STANDING_COMPLETE);
    return is_wanted && batch->kind >= WRITE_UPDATE;
}

/* It is sent in a form that stores nothing, in case the leader has evicted the item since. */
static bool is_doomed_add(const struct zone_batch *batch, const struct zone_write *write)
{
    return batch_trusts_look(batch) && effect_is_add(&write->request);
}

static void on_write_reply(struct pool_request *request, const struct reply *reply)
{
    struct zone_write *write = CONTAINER_OF(request, struct zone_write, call.request);
    struct zone_batch *batch = write->batch;
    kept_reply_set(&write->outcome, heap_of(batch), reply);
    if (is_doomed_add(batch, write))
        zone_write_reword_add(write);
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
    const struct request *request = zone_write_for_leader(write, &room);
    if (is_doomed_add(batch, write)) {
        room = write->request;
        effect_forbid_creation(&room, true);
        request = &room;
    }
    return zone_key_send(&batch->key, &batch->leader->place, &write->call, request);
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
    batch->step = &steps[STEP_FETCH];
    if (fetches_result(batch))
        ask_part(batch->leader);
}

void batch_send_writes(struct zone_batch *batch)
{
    kept_reply_set(&batch->item, heap_of(batch), NULL);
    batch->unsent = has_commands(batch) ? batch->writes.next : &batch->writes;
    send_writes(batch);
}

void batch_stop_waiting(struct zone_batch *batch)
{
    EACH_PART (batch, part)
        task_cancel(&part->call.waiter);
    if (batch->unsent && batch->unsent != &batch->writes)
        task_cancel(&write_at(batch->unsent)->call.waiter);
}
