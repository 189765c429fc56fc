#include "route/routing.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/tls_profile.h"
#include "config/config.h"
#include "route/server.h"
#include "route/vacated.h"

/* Gives addresses their endpoint numbers while a routing is built. */
struct numbering {
    struct routing *routing;
    const struct routing *previous;
    void *old_tree; /* of the previous routing's endpoints, by address */
    void *new_tree;
    size_t next_free;
    const struct routing_plan *plan;
};

static int compare_endpoints(const void *a, const void *b)
{
    return socket_address_compare(&((const struct endpoint *)a)->server->address,
                                  &((const struct endpoint *)b)->server->address);
}

static bool was_used(const struct routing *previous, size_t number)
{
    return previous && number < previous->endpoint_count && previous->endpoints[number].server;
}

/* Takes `server`. */
static void occupy(struct endpoint *endpoint, struct server *server)
{
    endpoint->server = server;
    endpoint->is_out = server->is_out;
    endpoint->identity = server->identity;
    endpoint->cache = server->cache;
    endpoint->replaced_at = server->replaced_at;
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

/* Takes `tls`. */
static int number_endpoint(struct numbering *numbering, struct server *sought,
                           struct tls_profile *tls)
{
    const struct endpoint *wanted = &(struct endpoint){.server = sought};
    struct routing *routing = numbering->routing;
    struct endpoint **found = tfind(wanted, &numbering->new_tree, compare_endpoints);
    if (found)
        return share_tls(*found, tls) ? (int)(*found - routing->endpoints) : VIEW_NO_ENDPOINT;

    size_t number;
    found = tfind(wanted, &numbering->old_tree, compare_endpoints);
    if (found) {
        number = (size_t)(*found - numbering->previous->endpoints);
    } else {
        while (was_used(numbering->previous, numbering->next_free))
            numbering->next_free++;
        number = numbering->next_free++;
    }
    const struct routing_plan *plan = numbering->plan;
    occupy(&routing->endpoints[number],
           found ? server_retain((*found)->server)
                 : server_new(&sought->address, plan->router_count, plan->budget));
    routing->endpoints[number].tls = tls;
    must(tsearch(&routing->endpoints[number], &numbering->new_tree, compare_endpoints));
    if (number >= routing->endpoint_count)
        routing->endpoint_count = number + 1;
    return (int)number;
}

static void resolve_pool(struct numbering *numbering, const struct config_pool *pool,
                         int *endpoints)
{
    const struct routing_plan *plan = numbering->plan;
    for (size_t i = 0; i < pool->server_count; i++) {
        struct server wanted;
        if (plan->resolve(plan->context, &pool->servers[i].address, &wanted.address))
            endpoints[i] =
                number_endpoint(numbering, &wanted, config_server_tls(pool, &pool->servers[i]));
    }
}

static void leave_alone(void *node)
{
    (void)node;
}

static void build_endpoints(struct routing *routing, const struct routing_plan *plan)
{
    const struct config *config = routing->config;
    struct numbering numbering = {.routing = routing, .previous = plan->previous, .plan = plan};
    routing->endpoint_count = plan->previous ? plan->previous->endpoint_count : 0;
    size_t most = routing->endpoint_count;
    for (size_t i = 0; i < config->pool_count; i++)
        most += config->pools[i].server_count;
    routing->endpoints = must_calloc(most, sizeof *routing->endpoints);

    for (size_t i = 0; plan->previous && i < plan->previous->endpoint_count; i++) {
        atomic_init(&routing->endpoints[i].undrained, plan->router_count);
        if (was_used(plan->previous, i))
            must(tsearch(&plan->previous->endpoints[i], &numbering.old_tree, compare_endpoints));
    }
    for (size_t i = 0; i < config->pool_count; i++)
        resolve_pool(&numbering, &config->pools[i], routing->view.endpoints[i]);
    tdestroy(numbering.old_tree, leave_alone);
    tdestroy(numbering.new_tree, leave_alone);
}

/* Returns how many there are. */
static size_t find_homes(struct routing *routing, size_t pool)
{
    const struct config_pool *config = &routing->config->pools[pool];
    size_t count = 0;
    routing->homes[pool] = must_calloc(config->server_count, sizeof(int));
    for (size_t i = 0; i < config->server_count; i++) {
        int number = routing->view.endpoints[pool][i];
        bool is_usable = number != VIEW_NO_ENDPOINT && !routing->endpoints[number].is_out &&
                         config->servers[i].left_at == 0;
        routing->homes[pool][i] = is_usable ? number : VIEW_NO_ENDPOINT;
        count += is_usable;
    }
    return count;
}

static void describe_members(struct routing *routing, size_t pool, const size_t *home_counts)
{
    const struct config_pool *config = &routing->config->pools[pool];
    int spare = config_stand_in_pool(routing->config, (unsigned)pool);
    for (size_t i = 0; i < config->server_count; i++) {
        int number = routing->view.endpoints[pool][i];
        if (number == VIEW_NO_ENDPOINT)
            continue;
        struct endpoint *endpoint = &routing->endpoints[number];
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
    }
}

/* Whether two listeners have the same pool, and had in every era. */
static bool serve_alike(const struct routing *routing, int a, int b)
{
    const struct view *view = &routing->view;
    bool are_alike = view->listener_pools[a] == view->listener_pools[b];
    for (size_t i = 0; are_alike && i < routing->era_count; i++)
        are_alike = view_earlier_listener_pool(&routing->eras[i].view, view, a) ==
                    view_earlier_listener_pool(&routing->eras[i].view, view, b);
    return are_alike;
}

static void find_repeats(struct routing *routing)
{
    for (int listener = 0; listener < (int)routing->view.listener_count; listener++) {
        int first = 0;
        while (!serve_alike(routing, first, listener))
            first++;
        routing->repeats[listener] = first < listener;
    }
}

struct routing *routing_new(const struct routing_plan *plan)
{
    struct routing *routing = must_calloc(1, sizeof *routing);
    view_init(&routing->view, plan->layout, plan->listener_pools, plan->listener_count);
    const struct config *config = routing->view.config;
    routing->config = config;
    routing->book = plan->book;
    routing->vacated = vacated_new();
    build_endpoints(routing, plan);

    routing->homes = must_calloc(config->pool_count, sizeof(int *));
    routing->pool_tallies = must_calloc(config->pool_count, sizeof(struct pool_tally *));
    size_t *home_counts = must_calloc(config->pool_count, sizeof *home_counts);
    for (size_t i = 0; i < config->pool_count; i++) {
        home_counts[i] = find_homes(routing, i);
        routing->pool_tallies[i] = tally_book_open(plan->book, config->pools[i].name);
    }
    for (size_t i = 0; i < config->pool_count; i++)
        describe_members(routing, i, home_counts);
    free(home_counts);
    routing->repeats = must_calloc(plan->listener_count, sizeof *routing->repeats);
    find_repeats(routing);
    return routing;
}

void routing_add_era(struct routing *routing, const struct routing *previous, const struct era *era,
                     enum era_phase *phases, bool *pauses)
{
    routing->eras = must_grow(routing->eras, routing->era_count, sizeof *routing->eras);
    era_init_copy(&routing->eras[routing->era_count], era);
    routing->eras[routing->era_count].pauses = pauses;
    routing->eras[routing->era_count++].phases = phases;
    find_repeats(routing);
    ERA_EACH_MEMBER (era, at) {
        int number = view_endpoint(&era->view, at);
        if (routing->endpoints[number].server)
            continue;
        occupy(&routing->endpoints[number], server_retain(previous->endpoints[number].server));
        routing->endpoints[number].is_removed = true;
        routing->endpoints[number].timeout = previous->endpoints[number].timeout;
        routing->endpoints[number].tls = tls_profile_retain(previous->endpoints[number].tls);
    }
}

void routing_free(struct routing *routing)
{
    if (!routing)
        return;
    for (size_t i = 0; i < routing->era_count; i++)
        era_fini(&routing->eras[i]);
    for (size_t i = 0; i < routing->config->pool_count; i++) {
        free(routing->homes[i]);
        tally_book_close(routing->book, routing->pool_tallies[i]);
    }
    for (size_t i = 0; i < routing->endpoint_count; i++) {
        server_release(routing->endpoints[i].server);
        tls_profile_release(routing->endpoints[i].tls);
    }
    view_fini(&routing->view);
    free(routing->eras);
    free(routing->homes);
    free(routing->vacated);
    free(routing->repeats);
    free(routing->pool_tallies);
    free(routing->endpoints);
    free(routing);
}
