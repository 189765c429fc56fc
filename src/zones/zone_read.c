#include "zones/zone_read.h"

#include <event2/event.h>

#include "backend/backend.h"
#include "protocol/reply.h"
#include "protocol/request_write.h"
#include "route/zone_order.h"
#include "server/server.h"

/* One zone's part in a read. */
struct attempt {
    struct zone_call call;
    struct zone_read *read;
    uint64_t lineage;
    enum standing standing;
    bool may_lack; /* see struct zone_rank for these two */
    bool is_cut_off;
    bool is_waiting; /* to be sent */
    bool is_awaited; /* it has had no reply, and has not outlasted `hedge` */
};

/* It outlives its answer while an attempt that was hedged is still with its server. */
struct zone_read {
    struct zone_key key;
    struct zone_reads *reads;
    struct pool_request *parent; /* NULL once it has been answered */
    struct zone_caller *caller;
    struct zone_gate *gate;
    struct list among_all;
    struct list of_caller;
    const struct verb *verb;
    struct request *request; /* NULL if the verb and the key are all of it */
    size_t size;
    int64_t hedge_at;
    bool wants_leader;
    bool is_speculative;
    bool has_missed;
    bool is_miss_firm; /* a zone that should have every key has missed */
    bool is_unsupported;
    enum standing missed_in; /* the best zone that has */
    unsigned unanswered;     /* attempts */
    unsigned count;
    unsigned capacity;
    struct attempt attempts[];
};

static void go_on(struct zone_read *read, enum detour reason, const struct reply *miss);

static const struct request *request_of(const struct zone_read *read, struct request *room)
{
    if (read->request)
        return read->request;
    request_init(room, read->verb, read->key.key);
    room->is_speculative = read->is_speculative;
    return room;
}

/* Ending */

static void free_if_done(struct zone_read *read)
{
    if (!read->parent && read->unanswered == 0)
        heap_put(&read->reads->loop->heap, read, read->size);
}

static void answer(struct zone_read *read, const struct reply *reply)
{
    struct pool_request *parent = read->parent;
    struct zone_gate *gate = read->gate;
    read->parent = NULL;
    list_remove(&read->among_all);
    list_remove(&read->of_caller);
    for (unsigned i = 0; read->unanswered > 0 && i < read->count; i++) {
        if (read->attempts[i].is_waiting) {
            task_cancel(&read->attempts[i].call.waiter);
            read->unanswered--;
        }
    }
    zone_key_answer(&read->key, parent, reply);
    free_if_done(read);
    if (gate && --gate->reads == 0)
        gate->on_open(gate);
}

/* No zone has the key, as far as can be told. */
static void give_up(struct zone_read *read)
{
    struct request room;
    char text[REQUEST_WRITE_MAX];
    if (!read->has_missed) {
        answer(read, read->is_unsupported ? &reply_unsupported : NULL);
        return;
    }
    struct slice line = SLICE("END\r\n");
    if (read->verb->syntax != SYNTAX_KEYS)
        line = slice_between(text, request_write_miss(text, request_of(read, &room)));
    struct reply reply = {0};
    reply_parse(&reply, line, SLICE(""));
    answer(read, &reply);
}

/* Choosing a zone */

static bool was_asked(const struct zone_read *read, uint64_t lineage)
{
    for (unsigned i = 0; i < read->count; i++) {
        if (read->attempts[i].lineage == lineage)
            return true;
    }
    return false;
}

static bool may_ask(const struct zone_read *read, const struct zone_rank *rank, enum standing best)
{
    if (rank->is_out || rank->is_behind || was_asked(read, rank->place.lineage) ||
        (rank->standing == STANDING_STALE && best != STANDING_STALE))
        return false;
    if (read->is_miss_firm && rank->is_lagging)
        return false;
    if (read->has_missed)
        return zone_is_source(rank->standing, read->missed_in);
    /* A zone that is only slow is not passed over for a worse one. */
    return read->unanswered == 0 || rank->standing <= read->attempts[read->count - 1].standing;
}

static bool is_better(const struct zone_read *read, const struct zone_rank *a,
                      const struct zone_rank *b)
{
    if (a->standing != b->standing)
        return a->standing < b->standing;
    if (a->is_lagging != b->is_lagging)
        return b->is_lagging;
    return a->is_own && !read->wants_leader;
}

/* Returns false if there is none left. */
static bool choose(struct zone_read *read, struct zone_rank *choice)
{
    const struct config_pool *pool = zone_key_pool(&read->key);
    if (!pool || read->count == read->capacity || (read->is_miss_firm && !pool->ask_other_zones))
        return false;
    struct zone_rank ranks[CONFIG_ZONES_MAX];
    unsigned count = zone_key_rank(&read->key, ranks);
    const struct zone_rank *best = NULL;
    for (unsigned i = 0; i < count; i++) {
        if (may_ask(read, &ranks[i], ranks[0].standing) &&
            (!best || is_better(read, &ranks[i], best)))
            best = &ranks[i];
    }
    if (best)
        *choice = *best;
    return best != NULL;
}

/* Attempts */

static void on_reply(struct pool_request *request, const struct reply *reply)
{
    struct attempt *attempt = CONTAINER_OF(request, struct attempt, call.request);
    struct zone_read *read = attempt->read;
    read->unanswered--;
    attempt->is_awaited = false;
    read->key.router->links[attempt->call.home].lags_until = 0;
    if (!read->parent) {
        free_if_done(read);
    } else if (!reply || reply->kind == REPLY_SERVER_ERROR) {
        go_on(read, DETOUR_UNREADABLE, NULL);
    } else if (read->verb->misses & REPLY_BIT(reply->kind)) {
        enum standing standing = zone_standing_of_miss(attempt->standing, attempt->is_cut_off);
        if (!read->has_missed || standing < read->missed_in)
            read->missed_in = standing;
        read->has_missed = true;
        read->is_miss_firm |= attempt->standing == STANDING_COMPLETE && !attempt->may_lack;
        go_on(read, DETOUR_MISS, reply);
    } else {
        answer(read, reply);
    }
}

/* Returns false if the attempt has failed. */
static bool note_sending(struct attempt *attempt, enum zone_sending sending)
{
    attempt->is_waiting = sending == ZONE_WAITS;
    attempt->is_awaited = sending == ZONE_SENT || sending == ZONE_WAITS;
    attempt->read->is_unsupported |= sending == ZONE_UNSUPPORTED;
    attempt->read->unanswered += attempt->is_awaited;
    return attempt->is_awaited;
}

static bool send_attempt(struct attempt *attempt)
{
    struct request room;
    const struct request *request = request_of(attempt->read, &room);
    struct zone_place place = {.lineage = attempt->lineage, .snapshot_number = UINT64_MAX};
    return note_sending(attempt,
                        zone_key_send(&attempt->read->key, &place, &attempt->call, request));
}

static void on_wake(struct task *task)
{
    struct attempt *attempt = CONTAINER_OF(task, struct attempt, call.waiter);
    attempt->read->unanswered--;
    if (!send_attempt(attempt))
        go_on(attempt->read, DETOUR_UNREADABLE, NULL);
}

static inline void set_timer(struct zone_reads *reads, int64_t due)
{
    if (due >= reads->timer_due)
        return;
    reads->timer_due = due;
    loop_set_timer(&reads->timer, due - loop_now(reads->loop));
}

static inline struct attempt *add_attempt(struct zone_read *read, const struct config_pool *zone)
{
    struct attempt *attempt = &read->attempts[read->count];
    attempt->call.request.on_reply = on_reply;
    attempt->call.caller = &read->caller->identities[zone->zone_index];
    attempt->call.is_counted = true;
    attempt->call.home = SERVER_MAP_NO_ENDPOINT;
    task_init(&attempt->call.waiter, on_wake);
    attempt->read = read;
    attempt->lineage = zone_key_lineage(&read->key, zone);
    read->hedge_at =
        zone->hedge == CONFIG_OFF ? INT64_MAX : loop_now(read->reads->loop) + zone->hedge;
    set_timer(read->reads, read->hedge_at);
    return attempt;
}

static void count_detour(struct zone_read *read, enum detour reason)
{
    counter_add(&zone_key_stats(&read->key)->detours[reason], 1);
}

/* A miss of a complete zone is the answer, once no other zone can be expected to reply soon. */
static bool is_worth_waiting(const struct zone_read *read)
{
    bool is_awaited = false;
    for (unsigned i = 0; i < read->count; i++)
        is_awaited |= read->attempts[i].is_awaited;
    return is_awaited || (read->unanswered > 0 && !read->is_miss_firm);
}

/* `miss` is the reply that has just come, if that was one. */
static void go_on(struct zone_read *read, enum detour reason, const struct reply *miss)
{
    for (struct zone_rank rank; choose(read, &rank);) {
        struct attempt *attempt = add_attempt(read, zone_key_pool(&read->key) + rank.index);
        attempt->standing = rank.standing;
        attempt->may_lack = rank.may_lack;
        attempt->is_cut_off = rank.is_cut_off;
        read->count++;
        if (!send_attempt(attempt))
            continue;
        if (reason != DETOUR_COUNT)
            count_detour(read, reason);
        return;
    }
    if (is_worth_waiting(read))
        return;
    if (miss)
        answer(read, miss);
    else
        give_up(read);
}

/* Hedging */

static void hedge(struct zone_read *read, int64_t now)
{
    struct attempt *attempt = &read->attempts[read->count - 1];
    const struct config_pool *pool = zone_key_pool(&read->key);
    read->hedge_at = INT64_MAX;
    if (attempt->is_awaited && attempt->call.home != SERVER_MAP_NO_ENDPOINT && pool)
        read->key.router->links[attempt->call.home].lags_until = now + pool->timeout;
    for (unsigned i = 0; i < read->count; i++)
        read->attempts[i].is_awaited = false;
    go_on(read, DETOUR_HEDGE, NULL);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct zone_reads *reads = argument;
    int64_t now = loop_now(reads->loop);
    reads->timer_due = INT64_MAX;
    struct list unseen;
    list_init(&unseen);
    list_take_all(&unseen, &reads->all);
    while (!list_is_empty(&unseen)) {
        struct zone_read *read = CONTAINER_OF(unseen.next, struct zone_read, among_all);
        list_remove(&read->among_all);
        list_append(&reads->all, &read->among_all);
        if (read->hedge_at <= now)
            hedge(read, now);
        else
            set_timer(reads, read->hedge_at);
    }
}

/* Starting */

/* Only the leader's CAS number is of use, and only one server may give the right to refill. */
static bool wants_leader(const struct request *request)
{
    return request->verb->shows_cas || request_flag(request, 'c') || request_flag(request, 'R');
}

static struct zone_read *read_new(struct zone_reads *reads, struct zone_key *key,
                                  const struct request *request, unsigned zones)
{
    bool is_bare = request->verb->syntax == SYNTAX_KEYS;
    size_t head = sizeof(struct zone_read) + zones * sizeof(struct attempt);
    size_t size =
        head + (is_bare ? key->key.size : sizeof *request + request_borrowed_size(request));
    struct zone_read *read = heap_get(&reads->loop->heap, size);
    char *rest = (char *)read + head;
    read->key = *key;
    read->reads = reads;
    read->verb = request->verb;
    read->request = is_bare ? NULL : (struct request *)rest;
    read->size = size;
    read->wants_leader = wants_leader(request);
    read->is_speculative = request->is_speculative;
    read->has_missed = read->is_miss_firm = read->is_unsupported = false;
    read->unanswered = read->count = 0;
    read->capacity = zones;
    if (is_bare) {
        read->key.key = slice_between(rest, put_slice(rest, key->key));
    } else {
        request_copy(read->request, rest + sizeof *request, request);
        read->key.key = read->request->key;
    }
    return read;
}

/* The usual case, which needs no ranking. Returns false if that zone will not do. */
static bool ask_preferred(struct zone_read *read, const struct config_pool *zone,
                          const struct request *request)
{
    struct router *router = read->key.router;
    struct attempt *attempt = add_attempt(read, zone);
    struct pool_target target;
    if (pool_target_find(&target, router, read->key.listener,
                         read->key.first + (int)zone->zone_index, request,
                         &attempt->call.waiter) != POOL_READY) {
        task_cancel(&attempt->call.waiter);
        return false;
    }
    const struct server *server = target.backend ? target.backend->server : NULL;
    if (!server || zone_standing(router->current, target.destination.home) != STANDING_COMPLETE ||
        server->journal_roles != 0 || router->links[target.destination.home].lags_until != 0)
        return false;
    attempt->standing = STANDING_COMPLETE;
    attempt->may_lack = zone_may_lack(server, &target.destination);
    attempt->is_cut_off = zone_is_cut_off(server, &target.destination);
    read->count++;
    return note_sending(attempt, zone_key_send_to(&read->key, &target, &attempt->call, request));
}

static const struct config_pool *preferred_zone(const struct config_pool *first,
                                                const struct request *request)
{
    if (first[first->own_zone].is_own_zone && !wants_leader(request))
        return first + first->own_zone;
    uint8_t order[CONFIG_ZONES_MAX];
    zone_order(first, request->key, order);
    return first + order[0];
}

const struct backend *zone_read_backend(struct zone_key *key, const struct request *request)
{
    const struct config_pool *zone = preferred_zone(zone_key_pool(key), request);
    struct destination destination;
    destination_find(&destination, key->router->current, key->listener,
                     key->first + (int)zone->zone_index, key->key);
    return router_backend(key->router, destination.home);
}

static void ask_first(struct zone_read *read, const struct config_pool *first,
                      const struct request *request)
{
    const struct config_pool *zone = preferred_zone(first, request);
    if (ask_preferred(read, zone, request)) {
        if (first[first->own_zone].is_own_zone && !zone->is_own_zone)
            count_detour(read, DETOUR_CAS);
        return;
    }
    struct zone_rank rank;
    bool stays = choose(read, &rank) && rank.index == zone->zone_index;
    go_on(read, stays ? DETOUR_COUNT : DETOUR_UNREADABLE, NULL);
}

void zone_read_start(struct zone_reads *reads, struct zone_key *key, struct zone_caller *caller,
                     struct pool_request *parent, const struct request *request,
                     struct zone_gate *gate)
{
    const struct config_pool *first = zone_key_pool(key);
    if (!first) {
        pool_request_finish(parent, NULL);
        return;
    }
    struct zone_read *read = read_new(reads, key, request, config_zone_span(first));
    read->parent = parent;
    read->caller = caller;
    read->gate = gate;
    if (gate)
        gate->reads++;
    list_append(&reads->all, &read->among_all);
    list_append(&caller->reads, &read->of_caller);
    ask_first(read, first, request);
}

void zone_reads_await(struct zone_caller *caller, struct slice key, struct zone_gate *gate)
{
    LIST_EACH (link, &caller->reads) {
        struct zone_read *read = CONTAINER_OF(link, struct zone_read, of_caller);
        if (!read->gate && slice_equal(read->key.key, key)) {
            read->gate = gate;
            gate->reads++;
        }
    }
}

void zone_reads_init(struct zone_reads *reads, struct loop *loop)
{
    reads->loop = loop;
    reads->timer_due = INT64_MAX;
    list_init(&reads->all);
    evtimer_assign(&reads->timer, loop->base, on_timer, reads);
}

void zone_reads_fini(struct zone_reads *reads)
{
    while (!list_is_empty(&reads->all))
        answer(CONTAINER_OF(reads->all.next, struct zone_read, among_all), NULL);
    evtimer_del(&reads->timer);
}
