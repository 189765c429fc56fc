#include "route/era.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "config/config.h"

/* A sweep that has done nothing for this long is making no progress. */
#define SWEEP_PATIENCE (60 * SECOND)

const char *const era_phase_names[ERA_PHASE_COUNT] = {
    [ERA_IGNORED] = "none",      [ERA_HOME] = "rollout",  [ERA_READABLE] = "moving",
    [ERA_SWEEPING] = "sweeping", [ERA_CLOSED] = "closed", [ERA_DELETING] = "deleting",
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
static int find_twin(const struct view *view, unsigned pool, const struct view *other)
{
    const struct config_pool *config = &view->config->pools[pool];
    int twin = config_find_pool(other->config, config->name);
    if (twin == CONFIG_NO_POOL || !places_alike(config, &other->config->pools[twin]))
        return CONFIG_NO_POOL;
    return twin;
}

void era_init(struct era *era, const struct view *view, const struct view *next, int64_t now)
{
    *era = (struct era){.ended = now};
    view_init_copy(&era->view, view);
    bool routes_alike = view_routes_alike(view, next);
    for (unsigned pool = 0; routes_alike && pool < view->config->pool_count; pool++) {
        int twin = find_twin(view, pool, next);
        for (size_t i = 0; twin != CONFIG_NO_POOL && i < view->config->pools[pool].server_count;
             i++) {
            if (view->endpoints[pool][i] == next->endpoints[twin][i])
                era->view.endpoints[pool][i] = VIEW_NO_ENDPOINT;
        }
    }
    view_narrow(&era->view);
}

void era_init_copy(struct era *era, const struct era *original)
{
    *era = (struct era){.ended = original->ended,
                        .inherited_at = original->inherited_at,
                        .swept_at = original->swept_at};
    view_init_copy(&era->view, &original->view);
}

void era_fini(struct era *era)
{
    view_fini(&era->view);
    free(era->phases);
    free(era->pauses);
}

struct location era_next_member(const struct era *era, struct location from)
{
    const struct config *config = era->view.config;
    for (; from.pool < config->pool_count; from.pool++, from.server = 0) {
        for (; from.server < config->pools[from.pool].server_count; from.server++) {
            if (view_endpoint(&era->view, from) != VIEW_NO_ENDPOINT)
                return from;
        }
    }
    return (struct location){0, LAYOUT_NO_SERVER};
}

bool era_is_empty(const struct era *era)
{
    return era_next_member(era, (struct location){0, 0}).server == LAYOUT_NO_SERVER;
}

bool era_has_member(const struct era *era, int endpoint)
{
    ERA_EACH_MEMBER (era, at) {
        if (view_endpoint(&era->view, at) == endpoint)
            return true;
    }
    return false;
}

bool era_concerns(const struct era *era, const struct view *view, unsigned pool)
{
    if (!view_routes_alike(&era->view, view))
        return true;
    int earlier = config_find_pool(era->view.config, view->config->pools[pool].name);
    if (earlier == CONFIG_NO_POOL)
        return false;
    struct location first = era_next_member(era, (struct location){(unsigned)earlier, 0});
    return first.server != LAYOUT_NO_SERVER && first.pool == (unsigned)earlier;
}

bool era_covers(const struct era *era, const struct era *other)
{
    if (!view_routes_alike(&era->view, &other->view))
        return false;
    unsigned pool = UINT_MAX;
    int twin = CONFIG_NO_POOL;
    ERA_EACH_MEMBER (other, at) {
        if (at.pool != pool)
            twin = find_twin(&other->view, at.pool, &era->view);
        pool = at.pool;
        if (twin == CONFIG_NO_POOL ||
            era->view.endpoints[twin][at.server] != view_endpoint(&other->view, at))
            return false;
    }
    return true;
}

/* Once the routes have changed, a pool's keys can have come from any other. */
static int64_t find_until(const struct era *era, const struct view *view, unsigned pool)
{
    const struct config *config = era->view.config;
    bool is_any = !view_routes_alike(&era->view, view);
    int same = config_find_pool(config, view->config->pools[pool].name);
    int64_t until = INT64_MAX;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_previous *previous = &config->pools[i].previous;
        if ((is_any || (int)i == same) && config_previous_holds(previous, era->inherited_at) &&
            previous->until < until)
            until = previous->until;
    }
    return until == INT64_MAX ? era->inherited_at : until;
}

struct config_pool era_terms(const struct era *era, const struct view *view, unsigned pool)
{
    struct config_pool terms = view->config->pools[pool];
    if (era->inherited_at != 0)
        terms.rollout = 0;
    if (!terms.sets_handover && era->swept_at != 0)
        terms.handover =
            MAX(terms.handover, era->swept_at + SWEEP_PATIENCE - era->ended - terms.rollout);
    if (era->inherited_at == 0)
        return terms;
    int64_t left = (find_until(era, view, pool) - era->inherited_at) * SECOND;
    if (terms.handover != CONFIG_OFF && left < terms.handover)
        terms.handover = left;
    return terms;
}

int64_t era_readable_for(const struct config_pool *pool)
{
    return pool->handover == CONFIG_OFF ? 0 : pool->rollout + pool->handover;
}

int64_t era_paused_for(const struct config_pool *pool)
{
    /* Half of a short handover is left for reads to move keys in. */
    return pool->handover == CONFIG_OFF ? 0
                                        : pool->rollout + MIN(pool->rollout, pool->handover / 2);
}

enum era_phase era_phase_at(const struct config_pool *pool, int64_t age, int64_t *lasts)
{
    *lasts = INT64_MAX;
    if (pool->handover == CONFIG_OFF && pool->sweep_after == CONFIG_OFF)
        return ERA_IGNORED;
    bool hands_over = pool->handover != CONFIG_OFF;
    int64_t start = hands_over ? pool->rollout : 0;
    int64_t end = start + (hands_over ? pool->handover : 0);
    int64_t sweep = pool->sweep_after == CONFIG_OFF ? end : start + pool->sweep_after;
    sweep = MAX(sweep, era_paused_for(pool));
    const struct {
        enum era_phase phase;
        int64_t until;
    } stages[] = {
        {ERA_HOME, start},
        {ERA_READABLE, sweep < end ? sweep : end},
        {ERA_SWEEPING, end},
        {ERA_CLOSED, hands_over ? end : sweep},
    };
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        if (age < stages[i].until) {
            *lasts = stages[i].until - age;
            return stages[i].phase;
        }
    }
    return ERA_DELETING;
}
