#include "background/membership.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "route/snapshot.h"
#include "server/journal.h"
#include "server/server.h"

#define DEPARTURES_MAX 1024

struct departure {
    struct socket_address address;
    struct witness self;
    int64_t arrived_at;
    int64_t time;
    int64_t unix_time;
    bool had_stale_keys;
};

struct membership {
    struct departure *departures; /* a ring, or NULL */
    size_t departure_count;
    int64_t remembers_since; /* by clock_unix */
    char **awaited; /* the names that were listed at the start, and have had no answer yet */
    size_t awaited_count;
    bool has_any_answered;
};

static struct witness as_witness(const struct server *server)
{
    return (struct witness){server->cas_offset, server->identity};
}

/* Those that have left */

static void note_departure(struct membership *membership, const struct server *server)
{
    struct journal_summary journal = journal_summarise(server->journal);
    if (!membership->departures)
        membership->departures = must_calloc(DEPARTURES_MAX, sizeof *membership->departures);
    struct departure *slot =
        &membership->departures[membership->departure_count++ % DEPARTURES_MAX];
    membership->remembers_since = MAX(membership->remembers_since, slot->unix_time);
    *slot = (struct departure){
        .address = server->address,
        .self = as_witness(server),
        .arrived_at = server->arrived_at,
        .time = clock_now(),
        /* The clock of the proxy that made its marker may be ahead. */
        .unix_time = MAX(clock_unix(), server->marked_at),
        .had_stale_keys = server->has_joined || !journal.is_empty,
    };
}

/* The latest is number 0. NULL past the oldest. */
static const struct departure *departure_at(const struct membership *membership, size_t number)
{
    if (number >= membership->departure_count || number >= DEPARTURES_MAX)
        return NULL;
    return &membership->departures[(membership->departure_count - 1 - number) % DEPARTURES_MAX];
}

bool membership_has_replaced(const struct membership *membership, const struct server *server)
{
    const struct departure *departure;
    for (size_t i = 0; (departure = departure_at(membership, i)); i++) {
        if (departure->self.identity == server->identity && departure->time >= server->arrived_at)
            return !departure->had_stale_keys;
    }
    return false;
}

/* Proxies may know a server by different addresses, and its process may have restarted. */
static bool is_same_server(struct witness a, struct witness b)
{
    return a.address == b.address || (a.identity != 0 && a.identity == b.identity);
}

int64_t membership_absent_since(const struct membership *membership, const struct server *server)
{
    int64_t since = membership->remembers_since;
    const struct departure *departure;
    for (size_t i = 0; (departure = departure_at(membership, i)); i++) {
        if (is_same_server(departure->self, as_witness(server)))
            since = MAX(since, departure->unix_time);
    }
    return since;
}

int64_t membership_known_since(const struct membership *membership)
{
    int64_t since = membership->remembers_since;
    const struct departure *departure;
    for (size_t i = 0; (departure = departure_at(membership, i)); i++)
        since = MAX(since, departure->unix_time);
    return since;
}

void membership_know_since(struct membership *membership, int64_t time)
{
    membership->remembers_since = time;
}

bool membership_had_witness(const struct membership *membership, const struct snapshot *snapshot,
                            const struct server *server, const struct witness *witness)
{
    bool had_it = is_same_server(server->witness, *witness);
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct server *other = snapshot->endpoints[i].server;
        had_it |= other && other->arrived_at < server->arrived_at &&
                  is_same_server(as_witness(other), *witness);
    }
    const struct departure *departure;
    for (size_t i = 0; (departure = departure_at(membership, i)); i++)
        had_it |= departure->arrived_at < server->arrived_at &&
                  departure->time >= server->arrived_at &&
                  is_same_server(departure->self, *witness);
    return had_it;
}

/* Those that were there at the start */

static const char *name_of(const struct config_server *server)
{
    return (server->found_by ? server->found_by : server)->address.text;
}

static bool has_answer(const struct server_map *map, const char *name)
{
    for (size_t i = 0; i < map->config->pool_count; i++) {
        for (size_t j = 0; j < map->config->pools[i].server_count; j++) {
            if (map->endpoints[i][j] != SERVER_MAP_NO_ENDPOINT &&
                strcmp(name_of(&map->config->pools[i].servers[j]), name) == 0)
                return true;
        }
    }
    return false;
}

static void await_names(struct membership *membership, const struct config *written)
{
    for (size_t i = 0; i < written->pool_count; i++) {
        for (size_t j = 0; j < written->pools[i].server_count; j++) {
            const struct address *address = &written->pools[i].servers[j].address;
            if (address->kind != ADDRESS_NAME)
                continue;
            membership->awaited =
                must_grow(membership->awaited, membership->awaited_count, sizeof(char *));
            membership->awaited[membership->awaited_count++] = must(strdup(address->text));
        }
    }
}

static void forget_answered_names(struct membership *membership, const struct server_map *map)
{
    for (size_t i = membership->awaited_count; i-- > 0;) {
        if (has_answer(map, membership->awaited[i])) {
            free(membership->awaited[i]);
            membership->awaited[i] = membership->awaited[--membership->awaited_count];
        }
    }
}

static bool is_awaited(const struct membership *membership, const struct config_server *server)
{
    for (size_t i = 0; i < membership->awaited_count; i++) {
        if (strcmp(membership->awaited[i], name_of(server)) == 0)
            return true;
    }
    return false;
}

bool membership_awaits_names(const struct membership *membership)
{
    return membership->awaited_count > 0;
}

/* Those that come */

/* No key of a new pool that only new listeners reach can have been written anywhere else. */
static bool is_adopted(const struct server_map *map, const struct server_map *before, unsigned pool)
{
    bool is_reached = false;
    for (int listener = 0; listener < (int)map->listener_count; listener++) {
        int own = map->listener_pools[listener];
        if (own == SERVER_MAP_POOL_GONE || !server_map_reaches(map, own, pool))
            continue;
        if (server_map_listener_pool(before, listener) != SERVER_MAP_POOL_GONE)
            return false;
        is_reached = true;
    }
    return is_reached &&
           config_find_pool(before->config, map->config->pools[pool].name) == CONFIG_NO_POOL;
}

/* Until one has, a reload is as good as a start, as when it corrects a mistyped address. */
static void note_answers(struct membership *membership, const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->endpoint_count; i++)
        membership->has_any_answered |=
            snapshot->endpoints[i].server && snapshot->endpoints[i].server->confirmed_at != 0;
}

/* A pool that is new takes its keys from any other. */
static struct witness find_witness(const struct snapshot *previous, const char *pool_name)
{
    const struct config *config = previous->config;
    int same = config_find_pool(config, pool_name);
    const struct server *oldest = NULL;
    for (size_t i = 0; i < config->pool_count; i++) {
        if (same != CONFIG_NO_POOL && (int)config_first_zone(config, (unsigned)i) != same)
            continue;
        for (size_t j = 0; j < config->pools[i].server_count; j++) {
            int endpoint = previous->map.endpoints[i][j];
            const struct server *server =
                endpoint == SERVER_MAP_NO_ENDPOINT ? NULL : previous->endpoints[endpoint].server;
            if (server && (!oldest || server->arrived_at < oldest->arrived_at))
                oldest = server;
        }
    }
    return oldest ? as_witness(oldest) : (struct witness){0};
}

static void note_arrival(const struct membership *membership, struct server *server,
                         bool is_expected)
{
    const struct departure *departure;
    size_t i = 0;
    while ((departure = departure_at(membership, i)) &&
           socket_address_compare(&departure->address, &server->address) != 0)
        i++;
    server->has_joined |= !is_expected || (departure && departure->had_stale_keys);
}

void membership_review(struct membership *membership, const struct snapshot *snapshot,
                       const struct snapshot *previous)
{
    const struct server_map *map = &snapshot->map;
    if (!previous)
        await_names(membership, ring_set_written(map->ring_set));
    else
        note_answers(membership, previous);
    int64_t now = clock_now();
    for (unsigned i = 0; previous && i < map->config->pool_count; i++) {
        struct witness witness = find_witness(previous, map->config->pools[i].name);
        for (size_t j = 0; j < map->config->pools[i].server_count; j++) {
            int endpoint = map->endpoints[i][j];
            if (endpoint == SERVER_MAP_NO_ENDPOINT ||
                snapshot_has_endpoint(previous, (size_t)endpoint))
                continue;
            struct server *server = snapshot->endpoints[endpoint].server;
            /* Of those that come together, none is a witness for another. */
            server->arrived_at = now;
            server->witness = witness;
            /* While a name has no answer, the other zones take writes that its server misses. */
            const struct config_pool *pool = &map->config->pools[i];
            note_arrival(membership, server,
                         !membership->has_any_answered ||
                             (!pool->zone && is_awaited(membership, &pool->servers[j])) ||
                             is_adopted(map, &previous->map, i));
        }
    }
    for (size_t i = 0; previous && i < previous->endpoint_count; i++) {
        if (snapshot_has_endpoint(previous, i) && !snapshot_has_endpoint(snapshot, i))
            note_departure(membership, previous->endpoints[i].server);
    }
    forget_answered_names(membership, map);
}

struct membership *membership_new(void)
{
    struct membership *membership = must_calloc(1, sizeof *membership);
    membership->remembers_since = clock_unix();
    return membership;
}

void membership_free(struct membership *membership)
{
    for (size_t i = 0; i < membership->awaited_count; i++)
        free(membership->awaited[i]);
    free(membership->awaited);
    free(membership->departures);
    free(membership);
}
