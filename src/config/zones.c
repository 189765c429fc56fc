#include "config/zones.h"

#include <ctype.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "config/config.h"

/* Proxies of every release have to find the same leader for a key, so this is a stored format. */
uint64_t config_zone_seed(const char *zone)
{
    char *lower = must(strdup(zone));
    for (char *letter = lower; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    uint64_t seed = XXH3_64bits(lower, strlen(lower));
    free(lower);
    return seed;
}

char *config_title(const char *name, const char *zone)
{
    return zone ? must_format("%s (zone %s)", name, zone) : must(strdup(name));
}

static void add_pool(struct config *config, size_t position, unsigned zone_index)
{
    config->pools = must_grow(config->pools, config->pool_count, sizeof *config->pools);
    struct config_pool *pool = &config->pools[config->pool_count++];
    *pool = config->listed_pools[position];
    pool->position = position;
    const char *name = pool->name ? pool->name : "";
    if (pool->zone_count > 0) {
        const struct config_zone *zone = &pool->zones[zone_index];
        pool->zone = must(strdup(zone->name ? zone->name : ""));
        pool->zone_index = zone_index;
        pool->zone_seed = config_zone_seed(pool->zone);
        pool->servers = zone->servers;
        pool->server_count = zone->server_count;
        config->has_zones = true;
    }
    pool->title = config_title(name, pool->zone);
    const struct config_server *servers = pool->servers;
    pool->servers = must_calloc(pool->server_count, sizeof *servers);
    for (size_t i = 0; i < pool->server_count; i++)
        pool->servers[i] = servers[i];
}

void config_expand_zones(struct config *config)
{
    for (size_t i = 0; i < config->listed_pool_count; i++) {
        for (unsigned zone = 0; zone < config_zone_span(&config->listed_pools[i]); zone++)
            add_pool(config, i, zone);
    }
}

void config_set_drained_apart(struct config *config)
{
    for (struct config_pool *pool = config->pools; pool < config->pools + config->pool_count;
         pool++) {
        size_t total = pool->server_count;
        for (size_t i = 0; i < pool->server_count;) {
            struct config_server server = pool->servers[i];
            if (!server.drain) {
                i++;
                continue;
            }
            memmove(&pool->servers[i], &pool->servers[i + 1], (total - i - 1) * sizeof server);
            pool->servers[total - 1] = server;
            pool->server_count--;
        }
        pool->drained = pool->servers + pool->server_count;
        pool->drained_count = total - pool->server_count;
    }
}

void config_free_expanded(struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        free(config->pools[i].servers);
        free(config->pools[i].title);
        free(config->pools[i].zone);
    }
    free(config->pools);
}
