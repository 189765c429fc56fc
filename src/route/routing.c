#include "route/routing.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "route/layout.h"
#include "route/server.h"

/* Gives addresses their endpoint numbers while a routing is built. */
struct numbering {
    struct routing *routing;
    const struct routing *previous;
    void *old_tree; /* of the previous routing's endpoints, by address */
    void *new_tree;
    size_t next_free;
    unsigned workers;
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

static int number_endpoint(struct numbering *numbering, struct server *sought)
{
    const struct endpoint *wanted = &(struct endpoint){.server = sought};
    struct routing *routing = numbering->routing;
    struct endpoint **found = tfind(wanted, &numbering->new_tree, compare_endpoints);
    if (found)
        return (int)(*found - routing->endpoints);

    size_t number;
    found = tfind(wanted, &numbering->old_tree, compare_endpoints);
    if (found) {
        number = (size_t)(*found - numbering->previous->endpoints);
    } else {
        while (was_used(numbering->previous, numbering->next_free))
            numbering->next_free++;
        number = numbering->next_free++;
    }
    routing->endpoints[number].server =
        found ? server_retain((*found)->server) : server_new(&sought->address, numbering->workers);
    must(tsearch(&routing->endpoints[number], &numbering->new_tree, compare_endpoints));
    if (number >= routing->endpoint_count)
        routing->endpoint_count = number + 1;
    return (int)number;
}

static int *resolve_pool(struct numbering *numbering, const struct routing_plan *plan,
                         const struct config_pool *pool)
{
    int *endpoints = must_calloc(pool->server_count, sizeof *endpoints);
    for (size_t i = 0; i < pool->server_count; i++) {
        struct server wanted;
        bool is_known = plan->resolve(plan->context, &pool->servers[i].address, &wanted.address);
        endpoints[i] = is_known ? number_endpoint(numbering, &wanted) : ROUTING_NO_ENDPOINT;
    }
    return endpoints;
}

static void leave_alone(void *node)
{
    (void)node;
}

static void build_endpoints(struct routing *routing, const struct routing_plan *plan)
{
    const struct config *config = routing->config;
    struct numbering numbering = {
        .routing = routing, .previous = plan->previous, .workers = plan->worker_count};
    routing->endpoint_count = plan->previous ? plan->previous->endpoint_count : 0;
    size_t most = routing->endpoint_count;
    for (size_t i = 0; i < config->pool_count; i++)
        most += config->pools[i].server_count;
    routing->endpoints = must_calloc(most, sizeof *routing->endpoints);

    for (size_t i = 0; plan->previous && i < plan->previous->endpoint_count; i++) {
        atomic_init(&routing->endpoints[i].undrained, plan->worker_count);
        if (was_used(plan->previous, i))
            must(tsearch(&plan->previous->endpoints[i], &numbering.old_tree, compare_endpoints));
    }
    routing->server_endpoints = must_calloc(config->pool_count, sizeof(int *));
    for (size_t i = 0; i < config->pool_count; i++)
        routing->server_endpoints[i] = resolve_pool(&numbering, plan, &config->pools[i]);
    tdestroy(numbering.old_tree, leave_alone);
    tdestroy(numbering.new_tree, leave_alone);
}

struct routing *routing_new(const struct routing_plan *plan)
{
    struct routing *routing = must_calloc(1, sizeof *routing);
    routing->layout = layout_retain(plan->layout);
    routing->config = layout_config(plan->layout);
    routing->listener_pools = plan->listener_pools;
    routing->listener_count = plan->listener_count;
    build_endpoints(routing, plan);
    const struct config *config = routing->config;
    routing->pool_tallies = must_calloc(config->pool_count, sizeof(struct pool_tally *));
    for (size_t i = 0; i < config->pool_count; i++)
        routing->pool_tallies[i] =
            tally_book_open(plan->book, config->pools[i].name, plan->worker_count);
    return routing;
}

void routing_free(struct routing *routing)
{
    if (!routing)
        return;
    for (size_t i = 0; i < routing->config->pool_count; i++)
        free(routing->server_endpoints[i]);
    free(routing->server_endpoints);
    for (size_t i = 0; i < routing->endpoint_count; i++)
        server_release(routing->endpoints[i].server);
    free(routing->pool_tallies);
    free(routing->endpoints);
    free(routing->listener_pools);
    layout_release(routing->layout);
    free(routing);
}

int routing_listener_pool(const struct routing *routing, int listener)
{
    return (size_t)listener < routing->listener_count ? routing->listener_pools[listener]
                                                      : ROUTING_POOL_GONE;
}

struct destination routing_locate(const struct routing *routing, int pool, struct slice key)
{
    struct location location = layout_locate(routing->layout, pool, key);
    return (struct destination){location.pool,
                                routing->server_endpoints[location.pool][location.server]};
}

bool routing_reaches(const struct routing *routing, int listener_pool, unsigned pool)
{
    const struct config *config = routing->config;
    if (listener_pool != CONFIG_NO_POOL)
        return listener_pool == (int)pool;
    for (size_t i = 0; i < config->route_count; i++) {
        if (config->routes[i].pool == (int)pool)
            return true;
    }
    return config->default_pool == (int)pool;
}
