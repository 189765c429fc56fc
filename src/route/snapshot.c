#include "route/snapshot.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/tls_profile.h"
#include "config/config.h"
#include "server/server.h"

/* Gives addresses their endpoint numbers while a snapshot is built. */
struct numbering {
    struct snapshot *snapshot;
    const struct snapshot *previous;
    void *old_tree; /* of the previous snapshot's endpoints, by address */
    void *new_tree;
    size_t next_free;
    const struct snapshot_plan *plan;
};

static int compare_endpoints(const void *a, const void *b)
{
    return socket_address_compare(&((const struct endpoint *)a)->server->address,
                                  &((const struct endpoint *)b)->server->address);
}

bool snapshot_has_endpoint(const struct snapshot *snapshot, size_t number)
{
    return snapshot && number < snapshot->endpoint_count && snapshot->endpoints[number].server;
}

void endpoint_occupy(struct endpoint *endpoint, struct server *server)
{
    endpoint->server = server;
    endpoint->is_out = server->is_out;
    endpoint->identity = server->identity;
    endpoint->cache = server->cache;
    endpoint->replaced_at = server->replaced_at;
}

void endpoint_take_login(struct endpoint *endpoint, const struct config_pool *pool)
{
    if (!endpoint->login)
        endpoint->login = config_pool_login(pool);
}

static char *copy_login(const struct endpoint *endpoint)
{
    return endpoint && endpoint->login ? must(strdup(endpoint->login)) : NULL;
}

static int strictness(const struct tls_profile *tls)
{
    return tls ? 1 + tls_profile_verifies(tls) : 0;
}

/* Takes `tls`. Names in pools whose settings differ may turn out to have one address, and none of
 * them may then be weakened. Returns false if the endpoint cannot serve this one. */
static bool share_tls(struct endpoint *endpoint, struct tls_profile *tls)
{
    bool agrees = tls_profile_agrees(endpoint->tls, tls);
    bool can_share = agrees || !tls_profile_verifies(endpoint->tls) || !tls_profile_verifies(tls);
    if (!agrees)
        LOG_LIMITED(LOG_ERROR,
                    "server %s is in pools whose `tls` differs; %s, so give them the same",
                    endpoint->server->name,
                    can_share ? "the stricter applies to both" : "its keys miss in the later pool");
    if (strictness(tls) > strictness(endpoint->tls)) {
        tls_profile_release(endpoint->tls);
        endpoint->tls = tls;
    } else {
        tls_profile_release(tls);
    }
    return can_share;
}

/* Takes `tls`. `known` is the previous snapshot's endpoint with the same number, or NULL. */
static void occupy(struct snapshot *snapshot, const struct snapshot_plan *plan, size_t number,
                   const struct endpoint *known, const struct socket_address *address,
                   struct tls_profile *tls)
{
    endpoint_occupy(&snapshot->endpoints[number],
                    known ? server_retain(known->server)
                          : server_new(address, plan->router_count, plan->budget));
    snapshot->endpoints[number].tls = tls;
    if (plan->describe)
        plan->describe(plan->context, &snapshot->endpoints[number]);
    if (number >= snapshot->endpoint_count)
        snapshot->endpoint_count = number + 1;
}

/* Takes `tls`. */
static int number_endpoint(struct numbering *numbering, struct server *sought,
                           struct tls_profile *tls)
{
    const struct endpoint *wanted = &(struct endpoint){.server = sought};
    struct snapshot *snapshot = numbering->snapshot;
    struct endpoint **found = tfind(wanted, &numbering->new_tree, compare_endpoints);
    if (found)
        return share_tls(*found, tls) ? (int)(*found - snapshot->endpoints)
                                      : SERVER_MAP_NO_ENDPOINT;

    size_t number;
    found = tfind(wanted, &numbering->old_tree, compare_endpoints);
    if (found) {
        number = (size_t)(*found - numbering->previous->endpoints);
    } else {
        while (snapshot_has_endpoint(numbering->previous, numbering->next_free))
            numbering->next_free++;
        number = numbering->next_free++;
    }
    occupy(snapshot, numbering->plan, number, found ? *found : NULL, &sought->address, tls);
    must(tsearch(&snapshot->endpoints[number], &numbering->new_tree, compare_endpoints));
    return (int)number;
}

static void resolve_pool(struct numbering *numbering, const struct config_pool *pool,
                         int *endpoints)
{
    const struct snapshot_plan *plan = numbering->plan;
    for (size_t i = 0; i < pool->server_count; i++) {
        struct server wanted;
        if (plan->resolve(plan->context, &pool->servers[i].address, &wanted.address))
            endpoints[i] =
                number_endpoint(numbering, &wanted, config_server_tls(pool, &pool->servers[i]));
        if (endpoints[i] != SERVER_MAP_NO_ENDPOINT)
            endpoint_take_login(&numbering->snapshot->endpoints[endpoints[i]], pool);
    }
}

static void leave_alone(void *node)
{
    (void)node;
}

static void build_endpoints(struct snapshot *snapshot, const struct snapshot_plan *plan)
{
    const struct config *config = snapshot->config;
    struct numbering numbering = {.snapshot = snapshot, .previous = plan->previous, .plan = plan};
    snapshot->endpoint_count = plan->previous ? plan->previous->endpoint_count : 0;
    size_t most = snapshot->endpoint_count + plan->spare_count;
    for (size_t i = 0; i < config->pool_count; i++)
        most += config->pools[i].server_count;
    snapshot->endpoints = must_calloc(most, sizeof *snapshot->endpoints);

    for (size_t i = 0; plan->previous && i < plan->previous->endpoint_count; i++) {
        atomic_init(&snapshot->endpoints[i].undrained, plan->router_count);
        if (snapshot_has_endpoint(plan->previous, i))
            must(tsearch(&plan->previous->endpoints[i], &numbering.old_tree, compare_endpoints));
    }
    for (size_t i = 0; i < config->pool_count; i++)
        resolve_pool(&numbering, &config->pools[i], snapshot->map.endpoints[i]);
    tdestroy(numbering.old_tree, leave_alone);
    tdestroy(numbering.new_tree, leave_alone);
}

/* Returns how many there are. */
static size_t find_homes(struct snapshot *snapshot, size_t pool)
{
    const struct config_pool *config = &snapshot->config->pools[pool];
    size_t count = 0;
    snapshot->homes[pool] = must_calloc(config->server_count, sizeof(int));
    for (size_t i = 0; i < config->server_count; i++) {
        int number = snapshot->map.endpoints[pool][i];
        bool is_usable = number != SERVER_MAP_NO_ENDPOINT && !snapshot->endpoints[number].is_out &&
                         config->servers[i].left_at == 0;
        snapshot->homes[pool][i] = is_usable ? number : SERVER_MAP_NO_ENDPOINT;
        count += is_usable;
    }
    return count;
}

static void describe_members(struct snapshot *snapshot, size_t pool, const size_t *home_counts)
{
    const struct config_pool *config = &snapshot->config->pools[pool];
    int spare = config_stand_in_pool(snapshot->config, (unsigned)pool);
    for (size_t i = 0; i < config->server_count; i++) {
        int number = snapshot->map.endpoints[pool][i];
        if (number == SERVER_MAP_NO_ENDPOINT)
            continue;
        struct endpoint *endpoint = &snapshot->endpoints[number];
        if (config->timeout > endpoint->timeout) {
            endpoint->timeout = config->timeout;
            endpoint->pool = (unsigned)pool;
        }
        if (config->servers[i].left_at != 0)
            continue;
        bool is_among_them = spare == (int)pool && !endpoint->is_out;
        endpoint->has_stand_in = (endpoint->has_stand_in || !endpoint->is_listed) &&
                                 spare != CONFIG_NO_POOL && home_counts[spare] > is_among_them;
        endpoint->is_listed = true;
        endpoint->is_replicated |= config->zone_count > 1;
    }
}

/* Whether two listeners have the same pool, and had in every handover. */
static bool serve_alike(const struct snapshot *snapshot, int a, int b)
{
    const struct server_map *map = &snapshot->map;
    bool are_alike = map->listener_pools[a] == map->listener_pools[b];
    for (size_t i = 0; are_alike && i < snapshot->handover_count; i++)
        are_alike = server_map_earlier_listener_pool(&snapshot->handovers[i].map, map, a) ==
                    server_map_earlier_listener_pool(&snapshot->handovers[i].map, map, b);
    return are_alike;
}

static void find_repeats(struct snapshot *snapshot)
{
    for (int listener = 0; listener < (int)snapshot->map.listener_count; listener++) {
        int first = 0;
        while (!serve_alike(snapshot, first, listener))
            first++;
        snapshot->repeats[listener] = first < listener;
    }
}

/* Keys that a spare pool stands in for count as its own. */
static void open_parts(struct snapshot *snapshot, const bool *is_shared)
{
    const struct config *config = snapshot->config;
    snapshot->part_count = snapshot->endpoint_count;
    snapshot->parts = must_calloc(snapshot->part_count, sizeof *snapshot->parts);
    for (unsigned pool = 0; pool < config->pool_count; pool++) {
        const int listers[] = {config_stand_in_pool(config, pool), (int)pool};
        for (const int *lister = listers; lister < listers + COUNT_OF(listers); lister++) {
            for (size_t i = 0; *lister >= 0 && i < config->pools[*lister].server_count; i++) {
                int number = snapshot->map.endpoints[*lister][i];
                if (number == SERVER_MAP_NO_ENDPOINT || !is_shared[number])
                    continue;
                if (!snapshot->parts[number])
                    snapshot->parts[number] =
                        must_calloc(config->pool_count, sizeof(struct server_stats *));
                snapshot->parts[number][pool] =
                    server_stats_for(snapshot->endpoints[number].server,
                                     config->pools[*lister].name, snapshot->book->routers);
            }
        }
    }
}

static void find_shared_servers(struct snapshot *snapshot)
{
    const struct config *config = snapshot->config;
    bool *is_shared = must_calloc(snapshot->endpoint_count, sizeof *is_shared);
    bool has_shared = false;
    for (unsigned pool = 0; pool < config->pool_count; pool++) {
        for (size_t i = 0; i < config->pools[pool].server_count; i++) {
            int number = snapshot->map.endpoints[pool][i];
            if (number != SERVER_MAP_NO_ENDPOINT && snapshot->endpoints[number].pool != pool)
                has_shared = is_shared[number] = true;
        }
    }
    if (has_shared)
        open_parts(snapshot, is_shared);
    free(is_shared);
}

/* Once it has its server map and its endpoints. */
static struct snapshot *complete(struct snapshot *snapshot, struct stats_book *book)
{
    const struct config *config = snapshot->config;
    snapshot->book = book;
    snapshot->homes = must_calloc(config->pool_count, sizeof(int *));
    snapshot->pool_stats = must_calloc(config->pool_count, sizeof(struct pool_stats *));
    size_t *home_counts = must_calloc(config->pool_count, sizeof *home_counts);
    for (size_t i = 0; i < config->pool_count; i++) {
        home_counts[i] = find_homes(snapshot, i);
        snapshot->pool_stats[i] = stats_book_open(book, config->pools[i].name);
    }
    for (size_t i = 0; i < config->pool_count; i++)
        describe_members(snapshot, i, home_counts);
    free(home_counts);
    find_shared_servers(snapshot);
    snapshot->repeats = must_calloc(snapshot->map.listener_count, sizeof *snapshot->repeats);
    find_repeats(snapshot);
    return snapshot;
}

static void find_listener_users(struct snapshot *snapshot, const struct snapshot_plan *plan)
{
    if (!plan->listener_users)
        return;
    snapshot->listener_users = must_calloc(plan->listener_count, sizeof(struct config_user *));
    for (size_t i = 0; i < plan->listener_count; i++) {
        if (plan->listener_users[i])
            snapshot->listener_users[i] =
                config_find_user(snapshot->config, plan->listener_users[i]);
    }
}

const struct config_user *snapshot_listener_user(const struct snapshot *snapshot, int listener)
{
    bool is_known = snapshot->listener_users && (size_t)listener < snapshot->map.listener_count;
    return is_known ? snapshot->listener_users[listener] : NULL;
}

struct snapshot *snapshot_new(const struct snapshot_plan *plan)
{
    struct snapshot *snapshot = must_calloc(1, sizeof *snapshot);
    server_map_init(&snapshot->map, plan->ring_set, plan->listener_pools, plan->listener_count);
    snapshot->config = snapshot->map.config;
    snapshot->number = plan->previous ? plan->previous->number + 1 : 0;
    find_listener_users(snapshot, plan);
    build_endpoints(snapshot, plan);
    server_map_trace_lineages(&snapshot->map, plan->previous ? &plan->previous->map : NULL,
                              snapshot->number);
    return complete(snapshot, plan->book);
}

int snapshot_find(const struct snapshot *snapshot, const struct socket_address *address)
{
    for (size_t i = 0; snapshot && i < snapshot->endpoint_count; i++) {
        const struct server *server = snapshot->endpoints[i].server;
        if (server && socket_address_compare(&server->address, address) == 0)
            return (int)i;
    }
    return SERVER_MAP_NO_ENDPOINT;
}

int snapshot_add_removed(struct snapshot *snapshot, const struct snapshot_plan *plan,
                         const struct socket_address *address, struct tls_profile *tls,
                         int64_t timeout)
{
    int number = snapshot_find(snapshot, address);
    if (number != SERVER_MAP_NO_ENDPOINT) {
        tls_profile_release(tls);
        return number;
    }
    number = snapshot_find(plan->previous, address);
    const struct endpoint *known = NULL;
    if (number != SERVER_MAP_NO_ENDPOINT) {
        known = &plan->previous->endpoints[number];
        tls_profile_release(tls);
        tls = tls_profile_retain(known->tls);
    } else {
        number = 0;
        while (snapshot_has_endpoint(plan->previous, (size_t)number) ||
               ((size_t)number < snapshot->endpoint_count && snapshot->endpoints[number].server))
            number++;
    }
    occupy(snapshot, plan, (size_t)number, known, address, tls);
    snapshot->endpoints[number].is_removed = true;
    snapshot->endpoints[number].timeout = timeout;
    snapshot->endpoints[number].login = copy_login(known);
    return number;
}

struct snapshot *snapshot_assemble(const struct server_map *map, struct endpoint *endpoints,
                                   size_t endpoint_count, struct stats_book *book)
{
    struct snapshot *snapshot = must_calloc(1, sizeof *snapshot);
    *snapshot = (struct snapshot){.map = *map,
                                  .config = map->config,
                                  .endpoints = endpoints,
                                  .endpoint_count = endpoint_count};
    return complete(snapshot, book);
}

void snapshot_add_handover(struct snapshot *snapshot, const struct snapshot *previous,
                           const struct handover *handover, enum handover_phase *phases,
                           bool *pauses)
{
    snapshot->handovers =
        must_grow(snapshot->handovers, snapshot->handover_count, sizeof *snapshot->handovers);
    handover_init_copy(&snapshot->handovers[snapshot->handover_count], handover);
    snapshot->handovers[snapshot->handover_count].pauses = pauses;
    snapshot->handovers[snapshot->handover_count++].phases = phases;
    find_repeats(snapshot);
    HANDOVER_EACH_MEMBER (handover, at) {
        int number = server_map_endpoint(&handover->map, at);
        if (snapshot->endpoints[number].server)
            continue;
        endpoint_occupy(&snapshot->endpoints[number],
                        server_retain(previous->endpoints[number].server));
        snapshot->endpoints[number].is_removed = true;
        snapshot->endpoints[number].timeout = previous->endpoints[number].timeout;
        snapshot->endpoints[number].tls = tls_profile_retain(previous->endpoints[number].tls);
        snapshot->endpoints[number].login = copy_login(&previous->endpoints[number]);
    }
}

bool snapshot_next_reach(const struct snapshot *snapshot, struct slice key, struct reach *reach)
{
    const struct config_pool *pools = snapshot->config->pools;
    if (reach->listener >= 0 && pools[reach->pool].zone_index + 1 < pools[reach->pool].zone_count) {
        reach->pool++;
        return true;
    }
    while (++reach->listener < (int)snapshot->map.listener_count) {
        int pool = snapshot->map.listener_pools[reach->listener];
        if (pool == SERVER_MAP_POOL_GONE || snapshot->repeats[reach->listener])
            continue;
        reach->pool =
            (unsigned)(pool == CONFIG_NO_POOL ? ring_set_route(snapshot->map.ring_set, key) : pool);
        return true;
    }
    return false;
}

void snapshot_hold_agreed(struct snapshot *snapshot, struct snapshot *agreed)
{
    snapshot->agreed = agreed;
    snapshot->has_conditions = true;
    agreed->holders++;
}

static void release(struct snapshot *snapshot)
{
    if (!snapshot || snapshot->holders-- > 0)
        return;
    for (size_t i = 0; i < snapshot->handover_count; i++)
        handover_fini(&snapshot->handovers[i]);
    for (size_t i = 0; i < snapshot->config->pool_count; i++) {
        free(snapshot->homes[i]);
        stats_book_close(snapshot->book, snapshot->pool_stats[i]);
    }
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        server_release(snapshot->endpoints[i].server);
        tls_profile_release(snapshot->endpoints[i].tls);
        free(snapshot->endpoints[i].login);
    }
    for (size_t i = 0; i < snapshot->part_count; i++)
        free(snapshot->parts[i]);
    free(snapshot->parts);
    server_map_fini(&snapshot->map);
    free(snapshot->handovers);
    free(snapshot->homes);
    free(snapshot->repeats);
    free(snapshot->listener_users);
    free(snapshot->pool_stats);
    free(snapshot->endpoints);
    free(snapshot);
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    release(snapshot->agreed);
    snapshot->agreed = NULL;
    release(snapshot);
}
