#include "config/outline.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"

static void outline_pool(struct config_pool *outline, const struct config_pool *pool, bool is_kept)
{
    *outline = *pool;
    outline->name = must(strdup(pool->name));
    outline->title = must(strdup(pool->title));
    outline->zone = pool->zone ? must(strdup(pool->zone)) : NULL;
    outline->zones = NULL;
    outline->drained = NULL;
    outline->drained_count = 0;
    outline->failover.spare = NULL;
    outline->tls = (struct config_tls){0};
    outline->login = (struct config_login){0};
    outline->previous =
        (struct config_previous){.is_set = pool->previous.is_set, .until = pool->previous.until};
    outline->server_count = is_kept ? pool->server_count : 0;
    outline->servers = is_kept ? must_calloc(pool->server_count, sizeof *pool->servers) : NULL;
    for (size_t i = 0; i < outline->server_count; i++) {
        outline->servers[i] = config_server_copy(&pool->servers[i]);
        outline->servers[i].found_by = NULL;
    }
}

struct config *config_outline_new(const struct config *config, const bool *is_kept)
{
    struct config *outline = must_calloc(1, sizeof *outline);
    *outline = *config;
    outline->zone = outline->state_dir = NULL;
    outline->cluster = (struct config_cluster){0};
    outline->listed_pools = NULL;
    outline->listeners = NULL;
    outline->listener_count = 0;
    outline->users = NULL;
    outline->user_count = 0;
    outline->routes = must_calloc(config->route_count, sizeof *config->routes);
    for (size_t i = 0; i < config->route_count; i++)
        outline->routes[i] = (struct config_route){must(strdup(config->routes[i].prefix)),
                                                   config->routes[i].pool, config->routes[i].strip};
    outline->pools = must_calloc(config->pool_count, sizeof *config->pools);
    for (size_t i = 0; i < config->pool_count; i++)
        outline_pool(&outline->pools[i], &config->pools[i], is_kept[i]);
    return outline;
}

void config_outline_free(struct config *outline)
{
    for (size_t i = 0; i < outline->route_count; i++)
        free(outline->routes[i].prefix);
    for (size_t i = 0; i < outline->pool_count; i++) {
        free(outline->pools[i].name);
        free(outline->pools[i].title);
        free(outline->pools[i].zone);
        config_servers_free(outline->pools[i].servers, outline->pools[i].server_count);
    }
    free(outline->routes);
    free(outline->pools);
    free(outline);
}
