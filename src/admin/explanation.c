#include "admin/explanation.h"

#include <stdlib.h>

#include "backend/backend.h"
#include "base/alloc.h"
#include "copies/agreement.h"
#include "protocol/reply.h"
#include "report/json.h"
#include "server/server.h"

/* The question to one server. */
struct peek {
    struct call call;
    struct explanation *explanation;
    struct key_copy copy;
    json_t *row; /* NULL for a server that has nothing to do with the pool */
};

struct explanation {
    json_t *document;
    struct peek *peeks; /* by endpoint */
    size_t peek_count;
    size_t awaited;
    struct task ending;
    void (*on_done)(void *context, const json_t *document);
    void *context;
    char key[KEY_SIZE_MAX];
};

/* Where it goes */

static const char *const phase_meanings[HANDOVER_PHASE_COUNT] = {
    [HANDOVER_HOME] = "it is still served there until `rollout` has passed",
    [HANDOVER_READABLE] = "a miss is looked for there",
    [HANDOVER_SWEEPING] = "a miss is looked for there, and the sweep is moving its keys",
    [HANDOVER_CLOSED] = "a copy there is no longer read",
    [HANDOVER_DELETING] = "a copy there is no longer read, and the sweep is deleting it",
};

static const char *const standing_meanings[STANDING_COUNT] = {
    [STANDING_INCOMPLETE] = "may lack keys until it has been refilled",
    [STANDING_OWED] = "has missed writes",
    [STANDING_STALE] = "may have an old copy",
};

__attribute__((format(printf, 3, 4))) static void
say(struct explanation *explanation, const struct config_pool *zone, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *text = must_vformat(format, values);
    va_end(values);
    char *line = zone && zone->zone ? must_format("Zone %s: %s", zone->zone, text) : NULL;
    json_array_append_new(json_object_get(explanation->document, "reasons"),
                          json_of_text(line ? line : text));
    free(line);
    free(text);
}

static json_t *row_of(struct explanation *explanation, const struct snapshot *snapshot,
                      int endpoint)
{
    struct peek *peek = &explanation->peeks[endpoint];
    if (!peek->row)
        peek->row =
            must(json_pack("{so sn sn sn sn sn sb sb}", "address",
                           json_of_text(key_view_server_name(snapshot, endpoint)), "zone", "role",
                           "holds", "size", "seconds_left", "stale", false, "readable", false));
    return peek->row;
}

/* A server keeps the first that it is given. */
static void give_role(struct explanation *explanation, const struct snapshot *snapshot,
                      int endpoint, const struct config_pool *zone, const char *role)
{
    if (endpoint == SERVER_MAP_NO_ENDPOINT)
        return;
    json_t *row = row_of(explanation, snapshot, endpoint);
    if (!json_is_null(json_object_get(row, "role")))
        return;
    json_object_set_new(row, "role", json_string(role));
    json_object_set_new(row, "zone", json_of_text(zone->zone));
    json_array_append(json_object_get(explanation->document, "servers"), row);
}

static void explain_route(struct explanation *explanation, const struct key_view *view,
                          const struct resolved_key *resolved)
{
    const struct server_map *map = &view->router->current->map;
    const char *pool = map->config->pools[resolved->pool].name;
    if (resolved->route)
        say(explanation, NULL, "The route '%s' sends it to pool %s.", resolved->route->prefix,
            pool);
    else if (server_map_listener_pool(map, view->listener) != CONFIG_NO_POOL)
        say(explanation, NULL, "Its listener serves only pool %s.", pool);
    else
        say(explanation, NULL, "No route matches it, so it goes to the default pool, %s.", pool);
}

static void explain_owner(struct explanation *explanation, const struct snapshot *snapshot,
                          const struct destination *destination, const struct config_server *owner)
{
    const struct config_pool *zone = &snapshot->config->pools[destination->pool];
    if (!owner) {
        say(explanation, zone, "Discovery has found no server for it.");
        return;
    }
    const char *name = owner->address.text;
    const struct endpoint *endpoint = destination->owner == SERVER_MAP_NO_ENDPOINT
                                          ? NULL
                                          : &snapshot->endpoints[destination->owner];
    if (!endpoint)
        say(explanation, zone, "Its owner is %s, whose name has not resolved.", name);
    else if (endpoint->is_out)
        say(explanation, zone, "Its owner is %s, which is out%s%s.", name,
            *endpoint->server->problem ? ": " : "", endpoint->server->problem);
    else if (owner->left_at != 0)
        say(explanation, zone, "Its owner is %s, which discovery no longer finds.", name);
    else
        say(explanation, zone, "Its owner is %s.", name);

    if (destination->is_guest)
        say(explanation, zone, "%s stands in for it.",
            key_view_server_name(snapshot, destination->home));
    else if (destination->home == SERVER_MAP_NO_ENDPOINT)
        say(explanation, zone, "No server stands in for it.");
}

static void explain_handovers(struct explanation *explanation, const struct key_view *view,
                              const struct destination *destination, struct slice key)
{
    const struct snapshot *snapshot = view->router->current;
    const struct config_pool *zone = &snapshot->config->pools[destination->pool];
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        struct earlier_place places[CONFIG_ZONES_MAX];
        unsigned count = destination_in_handover(snapshot, handover, view->listener,
                                                 destination->pool, key, places);
        for (const struct earlier_place *place = places; place < places + count; place++) {
            if (snapshot_is_same_cache(snapshot, place->endpoint, destination->owner))
                continue;
            bool is_unread = place->is_surplus || snapshot->endpoints[place->endpoint].is_out;
            give_role(explanation, snapshot, place->endpoint, zone, "earlier owner");
            say(explanation, zone, "A handover is taking it from %s, and %s.",
                key_view_server_name(snapshot, place->endpoint),
                is_unread ? "a copy there cannot be read"
                          : phase_meanings[handover->phases[destination->pool]]);
        }
    }
}

static void explain_zone(struct explanation *explanation, const struct key_view *view,
                         const struct zone_rank *rank, bool is_leader, struct slice key)
{
    const struct snapshot *snapshot = view->router->current;
    const struct config_pool *zone = &snapshot->config->pools[rank->place.pool];
    struct location location = ring_set_locate(snapshot->map.ring_set, (int)rank->place.pool, key);
    const struct config_server *owner =
        location.server == RING_SET_NO_SERVER ? NULL : &zone->servers[location.server];
    struct destination destination;
    destination_find(&destination, snapshot, view->listener, (int)rank->place.pool, key);
    const char *home = rank->is_out ? NULL : key_view_server_name(snapshot, destination.home);
    json_array_append_new(
        json_object_get(explanation->document, "destinations"),
        must(json_pack("{so sb so so}", "zone", json_of_text(zone->zone), "leader", is_leader,
                       "owner", json_of_text(owner ? owner->address.text : NULL), "server",
                       json_of_text(home))));

    give_role(explanation, snapshot, destination.owner, zone, "owner");
    if (destination.is_guest)
        give_role(explanation, snapshot, destination.home, zone, "stand-in");
    explain_owner(explanation, snapshot, &destination, owner);
    explain_handovers(explanation, view, &destination, key);
    if (zone->zone && is_leader)
        say(explanation, zone, "This zone leads, so a write runs here first.");
    if (zone->zone && rank->is_own)
        say(explanation, zone, "This proxy runs here, so it prefers this zone for reads.");
    if (zone->zone && home && rank->standing != STANDING_COMPLETE)
        say(explanation, zone, "%s %s, so a better zone is read in its place, if there is one.",
            home, standing_meanings[rank->standing]);
    if (agreement_is_awaited(view->router) &&
        agreement_holds(view->router, view->listener, key, &destination))
        say(explanation, zone, "Its requests wait until the cluster has agreed on a change.");
}

/* What the servers have */

/* What follows `name` in a word of the reply to `me`, after its key. */
static struct slice field_of(const struct reply *reply, struct slice name)
{
    struct slice rest = slice_trim(reply->bytes);
    slice_next_word(&rest);
    slice_next_word(&rest);
    for (struct slice word; (word = slice_next_word(&rest)).size > 0;) {
        if (slice_starts_with(word, name))
            return slice_after(word, name.size);
    }
    return SLICE("");
}

static void describe_item(json_t *row, const struct reply *reply)
{
    uint64_t number = reply->value_size;
    if (reply->kind != REPLY_ME) {
        json_object_set_new(row, "size", json_integer((json_int_t)number));
        return;
    }
    if (slice_to_number(field_of(reply, SLICE("size=")), INT64_MAX, &number))
        json_object_set_new(row, "size", json_integer((json_int_t)number));
    /* Older servers put a minus sign before the seconds that are left. */
    struct slice left = field_of(reply, SLICE("exp="));
    if (slice_equal(left, SLICE("-1")))
        json_object_set_new(row, "seconds_left", json_integer(-1));
    else if (slice_to_number(slice_after(left, slice_starts_with(left, SLICE("-"))), INT64_MAX,
                             &number))
        json_object_set_new(row, "seconds_left", json_integer((json_int_t)number));
}

static void end(struct explanation *explanation)
{
    if (explanation->on_done)
        explanation->on_done(explanation->context, explanation->document);
    for (size_t i = 0; i < explanation->peek_count; i++)
        json_decref(explanation->peeks[i].row);
    json_decref(explanation->document);
    free(explanation->peeks);
    free(explanation);
}

static void on_ending(struct task *task)
{
    end(CONTAINER_OF(task, struct explanation, ending));
}

static void on_reply(struct call *call, const struct reply *reply)
{
    struct peek *peek = CONTAINER_OF(call, struct peek, call);
    struct explanation *explanation = peek->explanation;
    bool holds = reply && (reply->kind == REPLY_ME || reply->kind == REPLY_VALUE);
    if (reply && !reply_is_error(reply))
        json_object_set_new(peek->row, "holds", json_boolean(holds));
    if (holds) {
        bool is_stale = peek->copy.is_stale || reply_cas(reply) < peek->copy.cutoff;
        describe_item(peek->row, reply);
        json_object_set_new(peek->row, "stale", json_boolean(is_stale));
        if (peek->copy.is_consulted && !is_stale) {
            json_object_set_new(peek->row, "readable", json_true());
            json_object_set_new(explanation->document, "readable", json_true());
        }
        if (json_is_null(json_object_get(peek->row, "role")))
            json_array_append(json_object_get(explanation->document, "servers"), peek->row);
    }
    if (--explanation->awaited == 0)
        end(explanation);
}

static void ask(struct explanation *explanation, const struct key_view *view,
                const struct resolved_key *resolved, int endpoint)
{
    const struct snapshot *snapshot = view->router->current;
    struct peek *peek = &explanation->peeks[endpoint];
    peek->explanation = explanation;
    peek->copy = key_view_judge(view, resolved, endpoint);
    peek->call = (struct call){.finish = on_reply, .key = resolved->stored, .pool = resolved->pool};
    json_object_set_new(row_of(explanation, snapshot, endpoint), "stale",
                        json_boolean(peek->copy.is_stale));
    struct request request;
    request_init_peek(&request, resolved->stored);
    struct backend *backend = router_backend(view->router, endpoint);
    if (backend && !snapshot->endpoints[endpoint].is_out)
        explanation->awaited += backend_submit(backend, &peek->call, &request,
                                               snapshot->config->pools[resolved->pool].timeout);
}

struct explanation *explanation_start(const struct key_view *view, struct slice key,
                                      void (*on_done)(void *context, const json_t *document),
                                      void *context)
{
    const struct snapshot *snapshot = view->router->current;
    struct explanation *explanation = must_calloc(1, sizeof *explanation);
    key = slice_between(explanation->key, put_slice(explanation->key, key));
    struct resolved_key resolved = key_view_resolve(view, key);
    explanation->on_done = on_done;
    explanation->context = context;
    explanation->peek_count = snapshot->endpoint_count;
    explanation->peeks = must_calloc(snapshot->endpoint_count, sizeof(struct peek));
    explanation->document =
        must(json_pack("{so so so so sb s[] s[] s[]}", "key", json_of_key(key), "stored_key",
                       json_of_key(resolved.stored), "pool",
                       json_of_text(snapshot->config->pools[resolved.pool].name), "route",
                       json_of_text(resolved.route ? resolved.route->prefix : NULL), "readable",
                       false, "reasons", "destinations", "servers"));
    task_init(&explanation->ending, on_ending);

    explain_route(explanation, view, &resolved);
    if (!agreement_permits(view->router))
        say(explanation, NULL, "This proxy is out of touch with its cluster, and serves no key.");
    struct zone_rank ranks[CONFIG_ZONES_MAX];
    unsigned count = key_view_rank(view, &resolved, ranks);
    bool has_leader = false;
    for (const struct zone_rank *rank = ranks; rank < ranks + count; rank++) {
        explain_zone(explanation, view, rank, !has_leader && !rank->is_out, resolved.stored);
        has_leader |= !rank->is_out;
    }

    for (int i = 0; i < (int)snapshot->endpoint_count; i++) {
        if (key_view_is_member(snapshot, resolved.pool, i) ||
            key_view_is_source(snapshot, resolved.pool, i))
            ask(explanation, view, &resolved, i);
    }
    if (explanation->awaited == 0)
        loop_defer(view->router->loop, PHASE_CLIENTS, &explanation->ending);
    return explanation;
}

void explanation_abandon(struct explanation *explanation)
{
    if (!explanation)
        return;
    explanation->on_done = NULL;
    if (explanation->awaited == 0) {
        task_cancel(&explanation->ending);
        end(explanation);
    }
}
