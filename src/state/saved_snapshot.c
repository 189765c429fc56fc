#include "state/saved_snapshot.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/field.h"
#include "base/tls_profile.h"
#include "config/config.h"
#include "server/server.h"
#include "state/saved_value.h"

static bool is_closed(const struct snapshot *snapshot, const struct handover *handover)
{
    bool is_any = false;
    for (size_t i = 0; i < snapshot->config->pool_count; i++)
        is_any |= handover_phase_is_closed(handover->phases[i]);
    return is_any;
}

/* json_pack reads best with a member a line. */
/* clang-format off */

json_t *saved_snapshot_write(const struct snapshot *snapshot, const struct server_risk *risks)
{
    int64_t now = clock_now();
    json_t *servers = must(json_array());
    json_t *handovers = must(json_array());
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct endpoint *endpoint = &snapshot->endpoints[i];
        json_array_append_new(servers, !endpoint->server ? json_null() :
                                       saved_server_write(endpoint, risks ? &risks[i] : NULL, now));
    }
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        json_array_append_new(handovers, must(json_pack("{so so sI sb so}",
            "began", saved_time(handover->began, now),
            "swept", saved_time(handover->swept_at, now),
            "inherited_at", (json_int_t)handover->inherited_at,
            "has_unknown_copies", handover->has_unknown_copies ||
                                  (risks && is_closed(snapshot, handover)),
            "map", saved_map_write(&handover->map, now))));
    }
    return must(json_pack("{sI so so so}",
        "number", (json_int_t)snapshot->number,
        "servers", servers,
        "map", saved_map_write(&snapshot->map, now),
        "handovers", handovers));
}

/* clang-format on */

/* A state has no key or certificate. A server that the file no longer lists is reached by the
 * settings that its pool has now, or else by those of any pool that has some. */
static struct tls_profile *find_tls(const struct config *config, const struct config_pool *earlier,
                                    const struct config_server *server)
{
    int pool = config_find_pool(config, earlier->name);
    for (int i = 0; (pool == CONFIG_NO_POOL || !config->pools[pool].tls.profile) &&
                    i < (int)config->pool_count;
         i++)
        pool = i;
    return config_server_tls(&config->pools[pool], server);
}

/* Returns false if the map names a server that the state lacks, and takes that out of the map. */
static bool adopt_members(struct endpoint *endpoints, struct server_map *map, const json_t *servers,
                          const struct config *config)
{
    bool is_valid = true;
    for (size_t i = 0; i < map->config->pool_count; i++) {
        const struct config_pool *pool = &map->config->pools[i];
        int namesake = config_find_pool(config, pool->name);
        for (size_t j = 0; j < pool->server_count; j++) {
            int number = map->endpoints[i][j];
            if (number == SERVER_MAP_NO_ENDPOINT)
                continue;
            if (!endpoints[number].server) {
                map->endpoints[i][j] = SERVER_MAP_NO_ENDPOINT;
                is_valid = false;
                continue;
            }
            if (!endpoints[number].tls &&
                field_flag(json_array_get(servers, (size_t)number), "tls"))
                endpoints[number].tls = find_tls(config, pool, &pool->servers[j]);
            if (namesake != CONFIG_NO_POOL)
                endpoint_take_login(&endpoints[number], &config->pools[namesake]);
        }
    }
    return is_valid;
}

static bool read_handover(struct snapshot *snapshot, const json_t *saved, const json_t *servers,
                          const struct config *config, struct saved_map_reader *reader)
{
    struct handover handover = {.began = saved_read_time(saved, "began", reader->now),
                                .swept_at = saved_read_time(saved, "swept", reader->now),
                                .inherited_at = field_number(saved, "inherited_at"),
                                .has_unknown_copies = field_flag(saved, "has_unknown_copies")};
    size_t count = snapshot->handover_count;
    if (count == SNAPSHOT_HANDOVERS_MAX || handover.began == 0 ||
        (count > 0 && handover.began >= snapshot->handovers[count - 1].began) ||
        !saved_map_read(&handover.map, json_object_get(saved, "map"), reader))
        return false;
    bool is_valid = adopt_members(snapshot->endpoints, &handover.map, servers, config);
    size_t pools = snapshot->config->pool_count;
    if (is_valid)
        snapshot_add_handover(snapshot, snapshot, &handover,
                              must_calloc(pools, sizeof(enum handover_phase)),
                              must_calloc(pools, sizeof(bool)));
    handover_fini(&handover);
    return is_valid;
}

static bool read_servers(struct endpoint *endpoints, const json_t *servers,
                         const struct snapshot_plan *plan, int64_t now)
{
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        if (!json_is_null(server) &&
            !saved_server_read(&endpoints[i], server, plan->router_count, plan->budget, now))
            return false;
    }
    return true;
}

struct snapshot *saved_snapshot_read(const json_t *saved, const struct snapshot_plan *plan,
                                     struct saved_map_reader *reader)
{
    const struct config *config = ring_set_config(plan->ring_set);
    const json_t *servers = json_object_get(saved, "servers");
    const json_t *handovers = json_object_get(saved, "handovers");
    reader->donor = plan->ring_set;
    reader->endpoint_count = json_array_size(servers);
    struct server_map map;
    if (!saved_map_read(&map, json_object_get(saved, "map"), reader))
        return NULL;
    struct endpoint *endpoints = must_calloc(reader->endpoint_count, sizeof *endpoints);
    bool is_valid = read_servers(endpoints, servers, plan, reader->now);
    is_valid &= adopt_members(endpoints, &map, servers, config);
    struct snapshot *snapshot =
        snapshot_assemble(&map, endpoints, reader->endpoint_count, plan->book);
    snapshot->number = (uint64_t)field_number(saved, "number") % (UINT64_C(1) << 40);
    for (size_t i = 0; is_valid && i < json_array_size(handovers); i++)
        is_valid = read_handover(snapshot, json_array_get(handovers, i), servers, config, reader);
    if (is_valid)
        return snapshot;
    snapshot_free(snapshot);
    return NULL;
}
