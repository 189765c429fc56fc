/* The servers that are handing keys over are listed first, and then all of them. A key that moves
 * meanwhile is thus seen before it leaves or after it has arrived. */
#include "admin/key_search.h"

#include <event2/buffer.h>
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "admin/control_socket.h"
#include "background/listing.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "copies/agreement.h"
#include "protocol/cas.h"
#include "protocol/metadump.h"
#include "report/json.h"
#include "server/server.h"

/* A listing cannot be slowed. Once this much waits for the command, it is cut short, and the server
 * is listed again in more parts. */
#define UNSENT_MAX (8U << 20)
#define SPLIT_BITS 2
#define RETRY_PERIOD (100 * MILLISECOND)
/* For a server's crawler, or its first probe. */
#define RETRIES_MAX 100
#define HEARTBEAT SECOND

struct key_search {
    struct list link;
    struct key_view view;
    struct ring_set *ring_set; /* the search ends if the proxy gets another */
    struct evbuffer *output;   /* NULL once it has been abandoned */
    struct listing listing;
    struct event *timer; /* for a retry or, during a listing, a heartbeat */
    bool is_listing;
    bool is_second_round;
    int endpoint;
    struct server *server; /* the one there, while it is listed */
    unsigned retries;
    unsigned part_bits; /* a key is in the part that so many top bits of its hash give */
    uint64_t part;
    bool *pools;      /* by first zone: keys with the prefix can go there */
    json_t *unlisted; /* the reason, by server */
    struct slice prefix;
    size_t hidden; /* how much of the prefix servers do not see */
    char text[KEY_SIZE_MAX];
};

static void key_search_free(struct key_search *search)
{
    list_remove(&search->link);
    listing_fini(&search->listing);
    event_free(search->timer);
    server_release(search->server);
    ring_set_release(search->ring_set);
    json_decref(search->unlisted);
    free(search->pools);
    free(search);
}

static const struct snapshot *snapshot_of(const struct key_search *search)
{
    return search->view.router->current;
}

static bool is_outdated(const struct key_search *search)
{
    const struct server_map *map = &snapshot_of(search)->map;
    return map->ring_set != search->ring_set ||
           server_map_listener_pool(map, search->view.listener) == SERVER_MAP_POOL_GONE;
}

static bool has_lost_server(const struct key_search *search)
{
    const struct snapshot *snapshot = snapshot_of(search);
    return !snapshot_has_endpoint(snapshot, (size_t)search->endpoint) ||
           snapshot->endpoints[search->endpoint].server != search->server;
}

static bool is_in_part(const struct key_search *search, struct slice key)
{
    return search->part_bits == 0 ||
           XXH3_64bits(key.data, key.size) >> (64 - search->part_bits) == search->part;
}

/* evbuffer_add_printf would make pieces so small that one write could not keep up with one read. */
static void pass_on(struct key_search *search, struct slice key)
{
    char text[sizeof CONTROL_SOCKET_KEY + NUMBER_DIGITS_MAX + KEY_SIZE_MAX];
    char *end = put_number(put_slice(text, SLICE(CONTROL_SOCKET_KEY)), key.size);
    end = put_slice(put_slice(end, SLICE("\n")), key);
    evbuffer_add(search->output, text, (size_t)(end - text));
}

static bool on_key(struct listing *listing, const struct metadump_item *item)
{
    struct key_search *search = CONTAINER_OF(listing, struct key_search, listing);
    struct slice stored = metadump_key(item);
    if (!search->output || is_outdated(search) || has_lost_server(search) ||
        evbuffer_get_length(search->output) > UNSENT_MAX)
        return false;
    if (!slice_starts_with(stored, slice_after(search->prefix, search->hidden)) ||
        search->hidden + stored.size > KEY_SIZE_MAX || !is_in_part(search, stored))
        return true;
    char text[KEY_SIZE_MAX];
    memcpy(text, search->prefix.data, search->hidden);
    struct slice key = slice_between(text, put_slice(text + search->hidden, stored));
    struct resolved_key resolved = key_view_resolve(&search->view, key);
    if (!search->pools[resolved.pool] || !slice_equal(resolved.stored, stored))
        return true;
    struct key_copy copy = key_view_judge(&search->view, &resolved, search->endpoint);
    if (copy.is_consulted && !copy.is_stale &&
        cas_for_client(item->cas, search->server->cas_offset) >= copy.cutoff)
        pass_on(search, key);
    return true;
}

static bool is_wanted(const struct key_search *search)
{
    const struct snapshot *snapshot = snapshot_of(search);
    for (unsigned pool = 0; pool < snapshot->config->pool_count; pool++) {
        if (search->pools[pool] &&
            (search->is_second_round ? key_view_is_member(snapshot, pool, search->endpoint)
                                     : key_view_is_source(snapshot, pool, search->endpoint)))
            return true;
    }
    return false;
}

static void give_up_server(struct key_search *search, const char *reason)
{
    json_set_named(search->unlisted, key_view_server_name(snapshot_of(search), search->endpoint),
                   json_of_text(reason));
}

static void pass_server(struct key_search *search)
{
    search->endpoint++;
    search->retries = search->part_bits = 0;
    search->part = 0;
}

static bool retry(struct key_search *search)
{
    if (search->retries++ >= RETRIES_MAX)
        return false;
    loop_set_timer(search->timer, RETRY_PERIOD);
    return true;
}

/* Returns false if the search can go straight on to the next. */
static bool start_server(struct key_search *search)
{
    const struct endpoint *endpoint = &snapshot_of(search)->endpoints[search->endpoint];
    if (evbuffer_get_length(search->output) > UNSENT_MAX / 2) {
        loop_set_timer(search->timer, RETRY_PERIOD);
        return true;
    }
    if (endpoint->is_pending && retry(search))
        return true;
    if (endpoint->is_pending || endpoint->is_out) {
        give_up_server(search, endpoint->is_out ? "it is out" : "it has yet to answer a probe");
        return false;
    }
    search->server = server_retain(endpoint->server);
    search->is_listing = true;
    loop_set_timer(search->timer, HEARTBEAT);
    listing_start(&search->listing, endpoint);
    return true;
}

static void note_unresolved(struct key_search *search)
{
    const struct server_map *map = &snapshot_of(search)->map;
    for (unsigned i = 0; i < map->config->pool_count; i++) {
        const struct config_pool *pool = &map->config->pools[i];
        if (!search->pools[config_first_zone(map->config, i)])
            continue;
        if (pool->server_count == 0)
            json_set_named(search->unlisted, pool->title,
                           json_string("discovery has found no server"));
        for (size_t j = 0; j < pool->server_count; j++) {
            if (map->endpoints[i][j] == SERVER_MAP_NO_ENDPOINT)
                json_set_named(search->unlisted, pool->servers[j].address.text,
                               json_string("its name has not resolved"));
        }
    }
}

static void refuse(struct key_search *search, const char *reason)
{
    evbuffer_add_printf(search->output, CONTROL_SOCKET_REFUSAL "%s\n", reason);
}

static void go_on(struct key_search *search)
{
    if (is_outdated(search)) {
        refuse(search, "its configuration changed during the listing; run this again");
        return;
    }
    if (!agreement_permits(search->view.router)) {
        refuse(search, "it is out of touch with its cluster; run this on another member");
        return;
    }
    for (;; search->is_second_round = true, search->endpoint = 0) {
        for (; search->endpoint < (int)snapshot_of(search)->endpoint_count; pass_server(search)) {
            if (is_wanted(search) && start_server(search))
                return;
        }
        if (search->is_second_round)
            break;
    }
    note_unresolved(search);
    char *text = must(json_dumps(search->unlisted, JSON_COMPACT));
    evbuffer_add_printf(search->output, CONTROL_SOCKET_LISTED "\n%s\n", text);
    free(text);
}

/* Returns false if the server has no part left to list. */
static bool choose_part(struct key_search *search, enum listing_result result)
{
    if (result == LISTING_CUT_SHORT) {
        search->part_bits += SPLIT_BITS;
        search->part <<= SPLIT_BITS;
    } else if (result != LISTING_COMPLETE || ++search->part >> search->part_bits != 0) {
        return false;
    }
    search->retries = 0;
    loop_set_timer(search->timer, 0);
    return true;
}

static void on_end(struct listing *listing, enum listing_result result)
{
    struct key_search *search = CONTAINER_OF(listing, struct key_search, listing);
    bool is_moot = !search->output || is_outdated(search) || has_lost_server(search);
    server_release(search->server);
    search->server = NULL;
    search->is_listing = false;
    if (!is_moot) {
        if (result == LISTING_BUSY ? retry(search) : choose_part(search, result))
            return;
        if (snapshot_of(search)->endpoints[search->endpoint].is_out)
            give_up_server(search, "it is out");
        else if (result == LISTING_BUSY)
            give_up_server(search, "its crawler is busy with another job");
        else if (result != LISTING_COMPLETE)
            give_up_server(search, listing->reason);
    }
    pass_server(search);
    loop_set_timer(search->timer, 0);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct key_search *search = argument;
    if (search->output && evbuffer_get_length(search->output) == 0)
        evbuffer_add(search->output, "\n", 1);
    if (search->is_listing)
        loop_set_timer(search->timer, HEARTBEAT);
    else if (search->output)
        go_on(search);
    else
        key_search_free(search);
}

/* Longer routes take some of the prefix's keys to other pools. */
static void find_pools(struct key_search *search)
{
    const struct config *config = snapshot_of(search)->config;
    struct resolved_key own = key_view_resolve(&search->view, search->prefix);
    search->hidden = search->prefix.size - own.stored.size;
    search->pools = must_calloc(config->pool_count, sizeof *search->pools);
    search->pools[own.pool] = key_view_covers(&search->view, own.pool);
    for (size_t i = 0; i < config->route_count; i++) {
        struct slice longer = slice_of(config->routes[i].prefix);
        int pool = key_view_resolve(&search->view, longer).pool;
        if (slice_starts_with(longer, own.stored))
            search->pools[pool] = key_view_covers(&search->view, pool);
    }
}

struct key_search *key_search_start(struct list *searches, const struct key_view *view,
                                    struct slice prefix, struct evbuffer *output)
{
    struct key_search *search = must_calloc(1, sizeof *search);
    list_append(searches, &search->link);
    search->view = *view;
    search->ring_set = ring_set_retain(snapshot_of(search)->map.ring_set);
    search->output = output;
    search->prefix = slice_between(search->text, put_slice(search->text, prefix));
    search->unlisted = must(json_object());
    search->timer = must(evtimer_new(view->router->loop->base, on_timer, search));
    search->listing.on_key = on_key;
    search->listing.on_end = on_end;
    listing_init(&search->listing, view->router->loop);
    find_pools(search);
    evbuffer_add_printf(output, CONTROL_SOCKET_LISTING "\n%" PRIu64 "\n", key_view_digest(view));
    go_on(search);
    return search;
}

void key_search_abandon(struct key_search *search)
{
    if (search && search->is_listing)
        search->output = NULL;
    else if (search)
        key_search_free(search);
}

void key_searches_free(struct list *searches)
{
    LIST_EACH (link, searches)
        key_search_free(CONTAINER_OF(link, struct key_search, link));
}
