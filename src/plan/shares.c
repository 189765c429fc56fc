#include "plan/shares.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

#define NEARLY_ALL 0.9
#define LOPSIDED_RATIO 1.25

double shares_fair_weight(const struct config_pool *pool, size_t server)
{
    return placement_uses_weights(&pool->placement) ? pool->servers[server].weight : 1;
}

double shares_total_weight(const struct config_pool *pool)
{
    double total = 0;
    for (size_t i = 0; i < pool->server_count; i++)
        total += shares_fair_weight(pool, i);
    return total;
}

static void count_arcs(struct shares *shares, uint64_t range)
{
    for (uint64_t first = 0; first < range;) {
        struct placement_arc arc = placement_arc_from(shares->placement, (uint32_t)first);
        uint64_t end = (uint64_t)arc.last + 1;
        shares->servers[arc.server].actual += (double)(end - first);
        first = end;
    }
}

static void count_sample(struct shares *shares)
{
    struct survey sample;
    survey_init(&sample, "", "");
    for (uint64_t i = 0; i < shares->sample_size; i++)
        shares->servers[placement_locate(shares->placement, survey_key(&sample, i))].actual++;
}

void shares_init(struct shares *shares, const struct ring_set *ring_set, unsigned pool)
{
    *shares = (struct shares){.pool = &ring_set_config(ring_set)->pools[pool],
                              .placement = ring_set_placement(ring_set, pool)};
    shares->servers = must_calloc(shares->pool->server_count, sizeof *shares->servers);
    if (!shares->placement)
        return;
    uint64_t total = placement_arc_range(shares->placement);
    if (total > 0) {
        shares->method = METHOD_EXACT;
        count_arcs(shares, total);
    } else {
        shares->method = METHOD_SAMPLED;
        total = shares->sample_size = survey_size(shares->pool);
        count_sample(shares);
    }

    double total_weight = shares_total_weight(shares->pool);
    for (unsigned i = 0; i < shares->pool->server_count; i++) {
        struct share *share = &shares->servers[i];
        share->actual /= (double)total;
        share->fair = shares_fair_weight(shares->pool, i) / total_weight;
        shares->skew = fmax(shares->skew, share->actual / share->fair);
        if (share->actual > shares->servers[shares->fullest].actual)
            shares->fullest = i;
    }
}

void shares_fini(struct shares *shares)
{
    free(shares->servers);
}

bool shares_are_lopsided(const struct shares *shares)
{
    const struct share *share = &shares->servers[shares->fullest];
    return share->actual >= NEARLY_ALL && share->actual > LOPSIDED_RATIO * share->fair;
}
