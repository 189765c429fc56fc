#include "zones/zone_write.h"

#include <time.h>

#include "zones/zone_read.h"

void kept_reply_set(struct kept_reply *kept, struct heap *heap, const struct reply *reply)
{
    if (kept->room && kept->room != kept->own_room)
        heap_put(heap, kept->room, kept->size);
    kept->room = NULL;
    if (!reply)
        return;
    kept->size = reply->bytes.size;
    kept->room =
        kept->size <= sizeof kept->own_room ? kept->own_room : heap_try_get(heap, kept->size);
    if (kept->room)
        reply_copy(&kept->reply, kept->room, reply);
}

struct zone_write *zone_write_new(struct heap *heap, enum write_kind kind,
                                  const struct request *request)
{
    size_t size = request ? sizeof(struct zone_write) + request_borrowed_size(request)
                          : sizeof(struct zone_write);
    struct zone_write *write = heap_try_get(heap, size);
    if (!write)
        return NULL;
    write->kind = kind;
    write->parent = NULL;
    write->caller = NULL;
    write->report = NULL;
    write->size = size;
    write->outcome.room = NULL;
    task_init(&write->call.waiter, NULL);
    if (request)
        request_copy(&write->request, write->bytes, request);
    return write;
}

/* What it does */

static bool has_only(const struct request *request, const char *letters)
{
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (!strchr(letters, request->flags[i].letter))
            return false;
    }
    return true;
}

enum write_kind zone_write_kind_of(const struct request *request)
{
    enum effect effect = effect_of(request);
    if (effect == EFFECT_NONE)
        return WRITE_NONE;
    if (effect == EFFECT_TOUCH)
        return request_flag(request, 'R') ? WRITE_UPDATE : WRITE_TOUCH;
    if (effect == EFFECT_OVERWRITE && request->verb->sends_value)
        return has_only(request, "FMOTcks") ? WRITE_SET : WRITE_UPDATE;
    return effect == EFFECT_OVERWRITE && has_only(request, "Ok") ? WRITE_DELETE : WRITE_UPDATE;
}

static int32_t lifetime_of(const struct request *request)
{
    const struct meta_flag *flag = request_flag(request, 'T');
    return flag ? flag->lifetime : request->exptime;
}

static uint64_t *token_of(struct request *request)
{
    const struct meta_flag *flag = request_flag(request, 'C');
    if (flag)
        return &request->flags[flag - request->flags].number;
    return request->verb->id == VERB_CAS ? &request->number : NULL;
}

bool zone_write_may_remove(const struct zone_write *write, uint64_t cas)
{
    const struct request *request = &write->request;
    const struct meta_flag *flag = request_flag(request, 'C');
    if ((flag && flag->number != cas) ||
        (request->verb->id == VERB_CAS && request->number != cas) || effect_is_add(request))
        return false;
    int32_t lifetime = lifetime_of(request);
    return request->verb->id == VERB_DELETE || request->verb->id == VERB_MD || lifetime < 0 ||
           (lifetime > LIFETIME_RELATIVE_MAX && lifetime <= time(NULL));
}

bool zone_write_touches(const struct zone_write *write, int32_t *lifetime)
{
    const struct request *request = &write->request;
    if (request->verb->effect != EFFECT_TOUCH &&
        (request->verb->id != VERB_MG || !request_flag(request, 'T')))
        return false;
    *lifetime = lifetime_of(request);
    return true;
}

void zone_write_renumber(struct zone_write *write, uint64_t from, uint64_t to)
{
    uint64_t *token = token_of(&write->request);
    if (token && *token == from)
        *token = to;
}

/* Wording */

void zone_write_as_copy(const struct zone_write *write, struct request *copy)
{
    const struct request *request = &write->request;
    const struct meta_flag *flags = request_flag(request, 'F');
    uint64_t client_flags = flags ? flags->number : request->client_flags;
    int32_t lifetime = lifetime_of(request);
    request_init(copy, &verbs[VERB_MS], request->key);
    copy->base64 = request->base64;
    copy->is_own_wording = true;
    copy->value = request->value;
    copy->flags[copy->flag_count++] = (struct meta_flag){.letter = 'c'};
    if (client_flags != 0)
        request_add_number(copy, 'F', client_flags);
    if (lifetime != 0)
        request_add_lifetime(copy, 'T', lifetime);
}

const struct request *zone_write_for_leader(const struct zone_write *write, struct request *room)
{
    const struct request *request = &write->request;
    if (write->kind != WRITE_SET || request_flag(request, 'c'))
        return request;
    if (request->verb->id == VERB_SET) {
        zone_write_as_copy(write, room);
    } else {
        *room = *request;
        room->flags[room->flag_count++] = (struct meta_flag){.letter = 'c'};
    }
    return room;
}

/* Ending */

static void replace_line(struct reply *reply, enum reply_kind kind, struct slice line)
{
    *reply = (struct reply){.kind = kind, .bytes = line, .line_size = line.size};
}

/* Takes back what zone_write_for_leader added. */
static void reword_set(struct zone_write *write)
{
    struct reply *reply = &write->outcome.reply;
    if (write->request.verb->id == VERB_SET) {
        if (reply->kind == REPLY_HD)
            replace_line(reply, REPLY_STORED, SLICE("STORED\r\n"));
        else if (reply->kind == REPLY_NS)
            replace_line(reply, REPLY_NOT_STORED, SLICE("NOT_STORED\r\n"));
        return;
    }
    /* The flag was the last, and replies keep the order of the request. */
    const char *flag = memrchr(reply->bytes.data, ' ', reply->bytes.size);
    if (request_flag(&write->request, 'c') || reply_is_error(reply) || !flag || flag[1] != 'c')
        return;
    char *room = write->outcome.room;
    char *end = put_slice(room + (flag - reply->bytes.data), SLICE("\r\n"));
    replace_line(reply, reply->kind, slice_between(room, end));
}

static void reword_delete(struct zone_write *write)
{
    struct reply *reply = &write->outcome.reply;
    if (reply->kind == REPLY_NOT_FOUND) {
        replace_line(reply, REPLY_DELETED, SLICE("DELETED\r\n"));
    } else if (reply->kind == REPLY_NF) {
        put_slice(write->outcome.room, SLICE("HD"));
        reply->kind = REPLY_HD;
    }
}

void zone_write_reword_add(struct zone_write *write)
{
    struct reply *reply = &write->outcome.reply;
    if (write->call.request.call.verb->id == VERB_CAS)
        write->call.request.call.verb = &verbs[VERB_ADD];
    if (!write->outcome.room || reply_is_error(reply))
        return;
    if (reply->kind == REPLY_EX || reply->kind == REPLY_NF) {
        put_slice(write->outcome.room, SLICE("NS"));
        reply->kind = REPLY_NS;
    } else {
        replace_line(reply, REPLY_NOT_STORED, SLICE("NOT_STORED\r\n"));
    }
}

/* An error has no place among the values of a get. */
void zone_write_refuse(struct zone_write *write, struct heap *heap)
{
    static const struct reply miss = {.kind = REPLY_END};
    bool is_in_get = write->request.verb->syntax == SYNTAX_KEYS;
    kept_reply_set(&write->outcome, heap, is_in_get ? &miss : &reply_unsupported);
}

void zone_write_finish(struct zone_write *write, struct zone_key *key, const struct reply *result,
                       bool was_elsewhere)
{
    struct heap *heap = &key->router->loop->heap;
    if (write->outcome.room && write->kind == WRITE_SET)
        reword_set(write);
    if (write->outcome.room && write->kind == WRITE_DELETE && was_elsewhere)
        reword_delete(write);
    list_remove(&write->link);
    if (write->caller)
        write->caller->queued--;
    /* A binary request may have been put in classic words, and is counted by those. */
    if (write->parent && write->outcome.room && write->request.is_own_wording)
        write->parent->call.verb = write->call.request.call.verb;
    if (write->parent)
        zone_key_answer(key, write->parent, kept_reply_get(&write->outcome));
    if (write->report)
        write->report->finish(write->report, result);
    kept_reply_set(&write->outcome, heap, NULL);
    heap_put(heap, write, write->size);
}
