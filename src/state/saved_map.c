#include "state/saved_map.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/field.h"
#include "config/config.h"
#include "state/saved_value.h"

static json_t *pool_at(const json_t *saved, size_t pool)
{
    return json_array_get(json_object_get(saved, "pools"), pool);
}

static json_t *server_at(const json_t *saved, size_t pool, size_t server)
{
    return json_array_get(json_object_get(pool_at(saved, pool), "servers"), server);
}

json_t *saved_map_write(const struct server_map *map, int64_t now)
{
    json_t *saved = saved_outline_write(map->config, now);
    json_t *listeners = must(json_array());
    for (size_t i = 0; i < map->config->pool_count; i++) {
        json_object_set_new(pool_at(saved, i), "lineage",
                            json_integer((json_int_t)map->lineages[i]));
        for (size_t j = 0; j < map->config->pools[i].server_count; j++)
            json_object_set_new(server_at(saved, i, j), "server",
                                json_integer(map->endpoints[i][j]));
    }
    for (size_t i = 0; i < map->listener_count; i++)
        json_array_append_new(listeners, json_integer(map->listener_pools[i]));
    json_object_set_new(saved, "listener_pools", listeners);
    return saved;
}

static bool read_endpoints(struct server_map *map, const json_t *saved, size_t endpoint_count)
{
    bool is_valid = true;
    for (size_t i = 0; i < map->config->pool_count; i++) {
        map->lineages[i] = field_bits(pool_at(saved, i), "lineage");
        for (size_t j = 0; j < map->config->pools[i].server_count; j++) {
            int64_t endpoint = field_number(server_at(saved, i, j), "server");
            is_valid &= endpoint >= SERVER_MAP_NO_ENDPOINT && endpoint < (int64_t)endpoint_count;
            map->endpoints[i][j] = (int)endpoint;
        }
    }
    return is_valid;
}

bool saved_map_read(struct server_map *map, const json_t *saved, struct saved_map_reader *reader)
{
    struct config *config = saved_outline_read(saved, reader);
    struct ring_set *ring_set = config ? ring_set_new_outline(config, reader->donor, NULL) : NULL;
    if (!ring_set)
        return false;
    const json_t *listeners = json_object_get(saved, "listener_pools");
    int *listener_pools = must_calloc(json_array_size(listeners), sizeof *listener_pools);
    bool is_valid = true;
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        int64_t pool = json_integer_value(json_array_get(listeners, i));
        is_valid &= saved_outline_has_pool(config, pool, SERVER_MAP_POOL_GONE) &&
                    (pool != CONFIG_NO_POOL || config->default_pool != CONFIG_NO_POOL);
        listener_pools[i] = (int)pool;
    }
    server_map_init(map, ring_set, listener_pools, json_array_size(listeners));
    ring_set_release(ring_set);
    free(listener_pools);
    if (is_valid && read_endpoints(map, saved, reader->endpoint_count))
        return true;
    server_map_fini(map);
    return false;
}
