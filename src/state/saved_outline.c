#include "state/saved_outline.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/field.h"
#include "config/config.h"
#include "config/outline.h"
#include "config/zones.h"
#include "state/saved_value.h"

static const char *const discovery_names[] = {
    [DISCOVERY_ADDRESSES] = "discover",
    [DISCOVERY_SRV] = "discover_srv",
    [DISCOVERY_ELASTICACHE] = "discover_elasticache",
};

/* Writing */

static json_t *write_placement(const struct placement_options *options)
{
    json_t *saved = must(json_pack("{ss}", "scheme", placement_scheme_name(options->scheme)));
    const struct placement_option *option;
    for (size_t i = 0; (option = placement_option_at(options->scheme, i)); i++) {
        char *text = placement_options_written(options, option);
        if (text)
            json_object_set_new(saved, option->name, saved_text(text));
        free(text);
    }
    return saved;
}

/* A fraction is text, since a layout's digest must not depend on how a library prints one. */
static json_t *write_weight(double weight)
{
    return placement_weight_is_whole(weight) ? json_integer((json_int_t)weight)
                                             : json_sprintf("%.17g", weight);
}

/* json_pack reads best with a member a line. */
/* clang-format off */

static json_t *write_server(const struct config_server *server, int64_t now)
{
    json_t *saved = must(json_pack("{so so so so}",
        "address", saved_text(server->address.text),
        "name", saved_text(server->name),
        "weight", write_weight(server->weight),
        "left", saved_time(server->left_at, now)));
    if (server->found_by)
        json_object_set_new(saved, discovery_names[server->found_by->discovery],
                            saved_text(server->found_by->address.text));
    return saved;
}

static json_t *write_pool(const struct config *config, unsigned index, int64_t now)
{
    const struct config_pool *pool = &config->pools[index];
    json_t *servers = must(json_array());
    for (size_t i = 0; i < pool->server_count; i++)
        json_array_append_new(servers, write_server(&pool->servers[i], now));
    return must(json_pack("{so so si sI so so}",
        "name", saved_text(pool->name),
        "zone", saved_text(pool->zone),
        "stand_in_pool", config_stand_in_pool(config, index),
        "previous_until", (json_int_t)(pool->previous.is_set ? pool->previous.until : 0),
        "placement", write_placement(&pool->placement),
        "servers", servers));
}

json_t *saved_outline_write(const struct config *config, int64_t now)
{
    json_t *pools = must(json_array());
    json_t *routes = must(json_array());
    for (unsigned i = 0; i < config->pool_count; i++)
        json_array_append_new(pools, write_pool(config, i, now));
    for (size_t i = 0; i < config->route_count; i++)
        json_array_append_new(routes, must(json_pack("{so si so*}",
            "prefix", saved_text(config->routes[i].prefix),
            "pool", config->routes[i].pool,
            "strip", config->routes[i].strip ? json_true() : NULL)));
    return must(json_pack("{so so si}",
        "pools", pools,
        "routes", routes,
        "default_pool", config->default_pool));
}

/* clang-format on */

/* Reading. Each part is left fit for config_outline_free, whether or not it makes sense. */

static bool read_placement(struct placement_options *options, const json_t *saved)
{
    const char *name = json_string_value(json_object_get(saved, "scheme"));
    const struct placement_scheme *scheme = name ? placement_scheme_find(name) : NULL;
    placement_options_init(options, scheme);
    bool is_valid = scheme != NULL;
    const struct placement_option *option;
    for (size_t i = 0; is_valid && (option = placement_option_at(scheme, i)); i++) {
        char *text = saved_read_text(saved, option->name);
        is_valid = !text || placement_options_set(options, option, text);
        free(text);
    }
    return is_valid;
}

static bool read_address(struct address *address, const json_t *saved, const char *member)
{
    char *text = saved_read_text(saved, member);
    bool is_valid = text && !address_init(address, text, NULL);
    free(text);
    return is_valid;
}

static void read_entry(struct config_server *server, const json_t *saved,
                       struct saved_map_reader *reader)
{
    struct config_server entry = {.discovery = DISCOVERY_ADDRESSES};
    while (entry.discovery + 1 < COUNT_OF(discovery_names) &&
           !json_object_get(saved, discovery_names[entry.discovery]))
        entry.discovery++;
    if (!read_address(&entry.address, saved, discovery_names[entry.discovery]))
        return;
    for (size_t i = 0; i < reader->entry_count; i++) {
        const struct config_server *known = server->found_by = reader->entries[i];
        if (known->discovery == entry.discovery &&
            strcmp(known->address.text, entry.address.text) == 0) {
            address_fini(&entry.address);
            return;
        }
    }
    reader->entries =
        must_grow(reader->entries, reader->entry_count, sizeof(struct config_server *));
    server->found_by = reader->entries[reader->entry_count++] =
        memcpy(must(malloc(sizeof entry)), &entry, sizeof entry);
}

static bool read_server(struct config_server *server, const json_t *saved,
                        struct saved_map_reader *reader)
{
    const char *fraction = json_string_value(json_object_get(saved, "weight"));
    server->name = saved_read_text(saved, "name");
    server->weight = fraction ? strtod(fraction, NULL) : (double)field_number(saved, "weight");
    server->left_at = saved_read_time(saved, "left", reader->now);
    read_entry(server, saved, reader);
    return read_address(&server->address, saved, "address");
}

static bool read_pool(struct config_pool *pool, const json_t *saved,
                      struct saved_map_reader *reader)
{
    const json_t *servers = json_object_get(saved, "servers");
    pool->name = saved_read_text(saved, "name");
    pool->zone = saved_read_text(saved, "zone");
    pool->title = config_title(pool->name ? pool->name : "", pool->zone);
    pool->previous.until = field_number(saved, "previous_until");
    pool->previous.is_set = pool->previous.until != 0;
    pool->failover.spare_pool = (int)field_number(saved, "stand_in_pool");
    pool->failover.kind = FAILOVER_SPARE;
    bool is_valid = read_placement(&pool->placement, json_object_get(saved, "placement")) &&
                    pool->name && json_array_size(servers) <= PLACEMENT_SERVERS_MAX;
    pool->server_count = is_valid ? json_array_size(servers) : 0;
    pool->servers = must_calloc(pool->server_count, sizeof *pool->servers);
    for (size_t i = 0; i < pool->server_count; i++)
        is_valid &= read_server(&pool->servers[i], json_array_get(servers, i), reader) &&
                    placement_takes_weight(&pool->placement, pool->servers[i].weight);
    return is_valid;
}

/* A pool's zones follow one another. */
static bool count_zones(struct config *config)
{
    struct config_pool *pools = config->pools;
    for (size_t first = 0, end; first < config->pool_count; first = end) {
        end = first + 1;
        while (end < config->pool_count && pools[first].zone && pools[end].zone &&
               strcmp(pools[end].name, pools[first].name) == 0)
            end++;
        for (size_t i = first; pools[first].zone && i < end; i++) {
            pools[i].zone_index = (unsigned)(i - first);
            pools[i].zone_count = end - first;
            pools[i].zone_seed = config_zone_seed(pools[i].zone);
            config->has_zones = true;
        }
        if (end - first > CONFIG_ZONES_MAX)
            return false;
    }
    return true;
}

bool saved_outline_has_pool(const struct config *config, int64_t pool, int least)
{
    return pool >= least && pool < (int64_t)config->pool_count &&
           (pool < 0 || config->pools[pool].zone_index == 0);
}

static bool has_fitting_rings(const struct config *config)
{
    uint64_t total = 0;
    for (const struct config_pool *pool = config->pools; pool < config->pools + config->pool_count;
         pool++) {
        uint64_t points =
            config_servers_points(pool->servers, pool->server_count, &pool->placement);
        total += points;
        if ((points == 0 && pool->server_count > 0 && placement_has_ring(&pool->placement)) ||
            total > PLACEMENT_POINTS_MAX ||
            !saved_outline_has_pool(config, pool->failover.spare_pool, CONFIG_NO_POOL))
            return false;
    }
    return true;
}

static bool read_config(struct config *config, const json_t *saved, struct saved_map_reader *reader)
{
    const json_t *pools = json_object_get(saved, "pools");
    const json_t *routes = json_object_get(saved, "routes");
    config->pool_count = json_array_size(pools);
    config->pools = must_calloc(config->pool_count, sizeof *config->pools);
    bool is_valid = config->pool_count > 0;
    for (size_t i = 0; i < config->pool_count; i++)
        is_valid &= read_pool(&config->pools[i], json_array_get(pools, i), reader);
    is_valid = is_valid && count_zones(config) && has_fitting_rings(config) &&
               saved_outline_has_pool(config, field_number(saved, "default_pool"), CONFIG_NO_POOL);
    config->default_pool = (int)field_number(saved, "default_pool");
    config->route_count = json_array_size(routes);
    config->routes = must_calloc(config->route_count, sizeof *config->routes);
    for (size_t i = 0; i < config->route_count; i++) {
        const json_t *route = json_array_get(routes, i);
        int64_t pool = field_number(route, "pool");
        config->routes[i] = (struct config_route){saved_read_text(route, "prefix"), (int)pool,
                                                  field_flag(route, "strip")};
        config->has_strip |= config->routes[i].strip;
        is_valid = is_valid && config->routes[i].prefix && saved_outline_has_pool(config, pool, 0);
    }
    return is_valid;
}

struct config *saved_outline_read(const json_t *saved, struct saved_map_reader *reader)
{
    struct config *config = must_calloc(1, sizeof *config);
    if (read_config(config, saved, reader))
        return config;
    config_outline_free(config);
    return NULL;
}

void saved_map_reader_fini(struct saved_map_reader *reader)
{
    for (size_t i = 0; i < reader->entry_count; i++)
        config_servers_free(reader->entries[i], 1);
    free(reader->entries);
}
