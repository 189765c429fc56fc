#include "cluster/layout.h"

#include <stdlib.h>
#include <strings.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "config/config.h"
#include "route/ring_set.h"
#include "state/saved_value.h"

json_t *layout_pool(const json_t *layout, size_t pool)
{
    return json_array_get(json_object_get(layout, "pools"), pool);
}

size_t layout_pool_count(const json_t *layout)
{
    return json_array_size(json_object_get(layout, "pools"));
}

static json_t *servers_of(const json_t *layout, size_t pool)
{
    return json_object_get(layout_pool(layout, pool), "servers");
}

size_t layout_server_count(const json_t *layout, size_t pool)
{
    return json_array_size(servers_of(layout, pool));
}

static const char *look_up(const json_t *layout, const char *encoded)
{
    return json_string_value(json_object_get(json_object_get(layout, "addresses"), encoded));
}

const char *layout_address_at(const json_t *layout, size_t pool, size_t server)
{
    return look_up(layout, field_text(json_array_get(servers_of(layout, pool), server), "address"));
}

const char *layout_address_of(const json_t *layout, const struct address *server)
{
    char *encoded = saved_encode(slice_of(server->text));
    const char *address = look_up(layout, encoded);
    free(encoded);
    return address;
}

bool layout_parse_address(const char *text, struct socket_address *address)
{
    struct address parsed;
    if (!text || address_init(&parsed, text, NULL))
        return false;
    *address = parsed.socket;
    address_fini(&parsed);
    return address->size > 0;
}

/* Writing */

json_t *layout_write(const struct config *config, const json_t *agreed, layout_resolver *resolve,
                     void *context)
{
    json_t *layout = saved_outline_write(config, 0);
    json_t *addresses = field_object(layout, "addresses");
    for (size_t i = 0; i < config->pool_count; i++) {
        json_object_del(layout_pool(layout, i), "previous_until");
        for (size_t j = config->pools[i].server_count; j-- > 0;) {
            const struct config_server *server = &config->pools[i].servers[j];
            json_t *saved = json_array_get(servers_of(layout, i), j);
            struct socket_address address = {0};
            char text[SOCKET_ADDRESS_TEXT_SIZE];
            layout_parse_address(layout_address_of(agreed, &server->address), &address);
            json_object_del(saved, "left");
            /* Members could not agree on when a grace period ends, and a handover loses no key. */
            if (server->left_at != 0)
                json_array_remove(servers_of(layout, i), j);
            else if (resolve(context, &server->address, &address))
                field_set_text(addresses, field_text(saved, "address"),
                               socket_address_format(&address, text));
        }
    }
    /* The coordinator can sweep only the pools that its own listeners reach. */
    json_t *reached = field_object(layout, "listeners");
    for (size_t i = 0; i < config->listener_count; i++) {
        int pool = config->listeners[i].pool;
        field_set_flag(reached,
                       pool < 0 ? "" : field_text(layout_pool(layout, (size_t)pool), "name"), true);
    }
    return layout;
}

int64_t layout_digest(const json_t *layout)
{
    char *text = document_text(layout);
    uint64_t hash = XXH3_64bits(text, strlen(text));
    free(text);
    /* Any reader of JSON holds a number of this size exactly. */
    return (int64_t)(hash >> 11 | 1);
}

/* Reading */

/* The member's own pool that lists that pool's first server, or CONFIG_NO_POOL. */
static int find_by_server(const struct config *own, const struct config_pool *pool)
{
    for (size_t i = 0; pool->server_count > 0 && i < own->pool_count; i++) {
        for (size_t j = 0; j < own->pools[i].server_count; j++) {
            if (strcmp(own->pools[i].servers[j].address.text, pool->servers[0].address.text) == 0)
                return (int)i;
        }
    }
    return CONFIG_NO_POOL;
}

static void borrow_settings(struct config *config, struct config_pool *pool,
                            const struct config *own)
{
    int same = config_find_namesake(own, pool);
    int like = same != CONFIG_NO_POOL ? same : config_find_pool(own, pool->name);
    like = like != CONFIG_NO_POOL ? like : find_by_server(own, pool);
    struct config_pool agreed = *pool;
    *pool = own->pools[like != CONFIG_NO_POOL ? like : 0];
    /* A password is for its own pool's servers alone. */
    if (like == CONFIG_NO_POOL)
        pool->login = (struct config_login){0};
    pool->name = agreed.name;
    pool->title = agreed.title;
    pool->zone = agreed.zone;
    pool->zones = NULL;
    pool->zone_count = agreed.zone_count;
    pool->zone_index = agreed.zone_index;
    pool->zone_seed = agreed.zone_seed;
    pool->servers = agreed.servers;
    pool->server_count = agreed.server_count;
    pool->placement = agreed.placement;
    pool->failover = agreed.failover;
    pool->previous = agreed.previous;
    pool->rollout = 0;
    pool->own_zone = 0;
    pool->is_own_zone = pool->zone && own->zone && strcasecmp(pool->zone, own->zone) == 0;
    if (pool->is_own_zone)
        config->pools[pool - config->pools - pool->zone_index].own_zone = pool->zone_index;
    /* Until the others agree, a server that this file drains is still in use. */
    if (same == CONFIG_NO_POOL || own->pools[same].server_count != pool->server_count)
        pool->drained_count = 0;
}

struct ring_set *layout_open(const json_t *layout, const struct ring_set *own,
                             struct saved_map_reader *reader)
{
    struct config *config = saved_outline_read(layout, reader);
    if (!config)
        return NULL;
    struct config agreed = *config;
    *config = *ring_set_config(own);
    config->pools = agreed.pools;
    config->pool_count = agreed.pool_count;
    config->routes = agreed.routes;
    config->route_count = agreed.route_count;
    config->has_strip = agreed.has_strip;
    config->default_pool = agreed.default_pool;
    config->has_zones = agreed.has_zones;
    for (size_t i = 0; i < config->pool_count; i++)
        borrow_settings(config, &config->pools[i], ring_set_config(own));
    return ring_set_new_outline(config, reader->donor, own);
}
