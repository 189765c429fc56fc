#include "route/handover.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "config/config.h"

/* A sweep that has done nothing for this long is making no progress. */
#define SWEEP_PATIENCE (60 * SECOND)

const char *const handover_phase_names[HANDOVER_PHASE_COUNT] = {
    [HANDOVER_IGNORED] = "none",    [HANDOVER_HOME] = "rollout",
    [HANDOVER_READABLE] = "moving", [HANDOVER_SWEEPING] = "sweeping",
    [HANDOVER_CLOSED] = "closed",   [HANDOVER_DELETING] = "deleting",
};

static bool is_same_server(const struct placement_options *options, const struct config_server *a,
                           const struct config_server *b)
{
    char *first = placement_label(options, &(struct placement_server){&a->address, a->name, 1});
    char *second = placement_label(options, &(struct placement_server){&b->address, b->name, 1});
    bool is_same = a->weight == b->weight && strcmp(first, second) == 0;
    free(first);
    free(second);
    return is_same;
}

/* Whether each key gets the server with the same index. */
static bool places_alike(const struct config_pool *a, const struct config_pool *b)
{
    if (a->server_count != b->server_count ||
        !placement_options_equal(&a->placement, &b->placement))
        return false;
    for (size_t i = 0; a->servers != b->servers && i < a->server_count; i++) {
        if (!is_same_server(&a->placement, &a->servers[i], &b->servers[i]))
            return false;
    }
    return true;
}

/* The pool of `other` that has the same name and placement, or CONFIG_NO_POOL. */
static int find_counterpart(const struct server_map *map, unsigned pool,
                            const struct server_map *other)
{
    const struct config_pool *config = &map->config->pools[pool];
    int counterpart = server_map_namesake(map, pool, other);
    if (counterpart == CONFIG_NO_POOL || !places_alike(config, &other->config->pools[counterpart]))
        return CONFIG_NO_POOL;
    return counterpart;
}

/* The other zones have its keys. Only a server that stays in use has to be swept of them. */
static void drop_removed_zone(struct handover *handover, unsigned pool,
                              const struct server_map *next)
{
    int *endpoints = handover->map.endpoints[pool];
    for (size_t i = 0; i < handover->map.config->pools[pool].server_count; i++) {
        bool stays = false;
        for (unsigned other = 0; other < next->config->pool_count; other++)
            stays |= server_map_lists(next, other, endpoints[i]);
        if (!stays)
            endpoints[i] = SERVER_MAP_NO_ENDPOINT;
    }
}

void handover_init(struct handover *handover, const struct server_map *map,
                   const struct server_map *next, int64_t now)
{
    *handover = (struct handover){.began = now};
    server_map_init_copy(&handover->map, map);
    bool routes_alike = server_map_routes_alike(map, next);
    for (unsigned pool = 0; routes_alike && pool < map->config->pool_count; pool++) {
        if (map->config->pools[pool].zone && server_map_namesake(map, pool, next) == CONFIG_NO_POOL)
            drop_removed_zone(handover, pool, next);
        int counterpart = find_counterpart(map, pool, next);
        for (size_t i = 0;
             counterpart != CONFIG_NO_POOL && i < map->config->pools[pool].server_count; i++) {
            if (map->endpoints[pool][i] == next->endpoints[counterpart][i])
                handover->map.endpoints[pool][i] = SERVER_MAP_NO_ENDPOINT;
        }
    }
    server_map_narrow(&handover->map);
}

void handover_init_copy(struct handover *handover, const struct handover *original)
{
    *handover = (struct handover){.began = original->began,
                                  .inherited_at = original->inherited_at,
                                  .swept_at = original->swept_at,
                                  .has_unknown_copies = original->has_unknown_copies};
    server_map_init_copy(&handover->map, &original->map);
}

void handover_fini(struct handover *handover)
{
    server_map_fini(&handover->map);
    free(handover->phases);
    free(handover->pauses);
}

struct location handover_next_member(const struct handover *handover, struct location from)
{
    const struct config *config = handover->map.config;
    for (; from.pool < config->pool_count; from.pool++, from.server = 0) {
        for (; from.server < config->pools[from.pool].server_count; from.server++) {
            if (server_map_endpoint(&handover->map, from) != SERVER_MAP_NO_ENDPOINT)
                return from;
        }
    }
    return (struct location){0, RING_SET_NO_SERVER};
}

bool handover_is_empty(const struct handover *handover)
{
    return handover_next_member(handover, (struct location){0, 0}).server == RING_SET_NO_SERVER;
}

bool handover_has_member(const struct handover *handover, int endpoint)
{
    HANDOVER_EACH_MEMBER (handover, at) {
        if (server_map_endpoint(&handover->map, at) == endpoint)
            return true;
    }
    return false;
}

bool handover_concerns(const struct handover *handover, const struct server_map *map, unsigned pool)
{
    if (!server_map_routes_alike(&handover->map, map))
        return true;
    int earlier = config_find_pool(handover->map.config, map->config->pools[pool].name);
    struct handover_source sources[CONFIG_ZONES_MAX];
    for (unsigned i = handover_sources(handover, earlier, map, pool, sources); i-- > 0;) {
        struct location first =
            handover_next_member(handover, (struct location){sources[i].pool, 0});
        if (first.server != RING_SET_NO_SERVER && first.pool == sources[i].pool)
            return true;
    }
    return false;
}

unsigned handover_sources(const struct handover *handover, int earlier,
                          const struct server_map *map, unsigned pool,
                          struct handover_source *sources)
{
    if (earlier == CONFIG_NO_POOL)
        return 0;
    unsigned count = 0;
    int first = (int)config_first_zone(map->config, pool);
    for (unsigned i = 0; i < config_zone_span(&handover->map.config->pools[earlier]); i++) {
        int heir = server_map_counterpart(&handover->map, (unsigned)earlier + i, map, first);
        if ((heir == CONFIG_NO_POOL ? first : heir) == (int)pool)
            sources[count++] =
                (struct handover_source){(unsigned)earlier + i, heir == CONFIG_NO_POOL};
    }
    return count;
}

bool handover_covers(const struct handover *handover, const struct handover *other)
{
    if (!server_map_routes_alike(&handover->map, &other->map))
        return false;
    unsigned pool = UINT_MAX;
    int counterpart = CONFIG_NO_POOL;
    HANDOVER_EACH_MEMBER (other, at) {
        if (at.pool != pool)
            counterpart = find_counterpart(&other->map, at.pool, &handover->map);
        pool = at.pool;
        if (counterpart == CONFIG_NO_POOL ||
            handover->map.endpoints[counterpart][at.server] != server_map_endpoint(&other->map, at))
            return false;
    }
    return true;
}

/* Once the routes have changed, a pool's keys can have come from any other. */
static int64_t find_until(const struct handover *handover, const struct server_map *map,
                          unsigned pool)
{
    const struct config *config = handover->map.config;
    bool is_any = !server_map_routes_alike(&handover->map, map);
    int same = config_find_pool(config, map->config->pools[pool].name);
    int64_t until = INT64_MAX;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_previous *previous = &config->pools[i].previous;
        if ((is_any || (int)config_first_zone(config, (unsigned)i) == same) &&
            config_previous_holds(previous, handover->inherited_at) && previous->until < until)
            until = previous->until;
    }
    return until == INT64_MAX ? handover->inherited_at : until;
}

struct config_pool handover_terms(const struct handover *handover, const struct server_map *map,
                                  unsigned pool)
{
    struct config_pool terms = map->config->pools[pool];
    if (handover->inherited_at != 0)
        terms.rollout = 0;
    if (!terms.sets_handover && handover->swept_at != 0)
        terms.handover = MAX(terms.handover,
                             handover->swept_at + SWEEP_PATIENCE - handover->began - terms.rollout);
    if (handover->inherited_at == 0)
        return terms;
    int64_t left = (find_until(handover, map, pool) - handover->inherited_at) * SECOND;
    if (terms.handover != CONFIG_OFF && left < terms.handover)
        terms.handover = left;
    return terms;
}

int64_t handover_readable_for(const struct config_pool *pool)
{
    return pool->handover == CONFIG_OFF ? 0 : pool->rollout + pool->handover;
}

int64_t handover_paused_for(const struct config_pool *pool)
{
    /* Half of a short `handover` time is left for reads to move keys in. */
    return pool->handover == CONFIG_OFF ? 0
                                        : pool->rollout + MIN(pool->rollout, pool->handover / 2);
}

enum handover_phase handover_phase_at(const struct config_pool *pool, int64_t age, int64_t *lasts)
{
    *lasts = INT64_MAX;
    if (pool->handover == CONFIG_OFF && pool->sweep_after == CONFIG_OFF)
        return HANDOVER_IGNORED;
    bool hands_over = pool->handover != CONFIG_OFF;
    int64_t start = hands_over ? pool->rollout : 0;
    int64_t end = start + (hands_over ? pool->handover : 0);
    int64_t sweep = pool->sweep_after == CONFIG_OFF ? end : start + pool->sweep_after;
    sweep = MAX(sweep, handover_paused_for(pool));
    const struct {
        enum handover_phase phase;
        int64_t until;
    } stages[] = {
        {HANDOVER_HOME, start},
        {HANDOVER_READABLE, sweep < end ? sweep : end},
        {HANDOVER_SWEEPING, end},
        {HANDOVER_CLOSED, hands_over ? end : sweep},
    };
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        if (age < stages[i].until) {
            *lasts = stages[i].until - age;
            return stages[i].phase;
        }
    }
    return HANDOVER_DELETING;
}
