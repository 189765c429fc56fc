#include "plan/zone_changes.h"

static bool is_last(const struct flow *flow)
{
    return flow->pair_index + 1 == flow->pair_count;
}

static bool stays_in_pool(const struct plan *plan, const struct flow *flow)
{
    return plan_earlier_pool(plan, (int)flow->after_pool) == (int)flow->before_pool;
}

static void find_crossings(struct zone_changes *changes)
{
    for (int was = 0; was < (int)config_zone_span(changes->before); was++) {
        for (int is = 0; is < (int)config_zone_span(changes->after); is++) {
            if (changes->match.heirs[was] == is)
                continue;
            struct zone_crossing crossing = {.from = &changes->before[was],
                                             .to = &changes->after[is]};
            crossing.count = zone_match_shared(crossing.from, crossing.to, &crossing.first);
            if (crossing.count > 0)
                changes->crossings[changes->crossing_count++] = crossing;
        }
    }
}

bool zone_changes_find(struct zone_changes *changes, const struct plan *plan,
                       const struct flow *flow)
{
    const struct config_pool *before = &ring_set_config(plan->before)->pools[flow->before_pool];
    const struct config_pool *after = &ring_set_config(plan->after)->pools[flow->after_pool];
    if ((!before->zone && !after->zone) || !is_last(flow) || !stays_in_pool(plan, flow))
        return false;
    *changes = (struct zone_changes){
        .before = before, .after = after, .match = zone_match_find(before, after)};
    for (unsigned i = 0; i < config_zone_span(after); i++) {
        if (changes->match.origins[i] == ZONE_MATCH_NONE)
            changes->added[changes->added_count++] = &after[i];
    }
    for (unsigned i = 0; i < config_zone_span(before); i++) {
        if (changes->match.heirs[i] == ZONE_MATCH_NONE)
            changes->removed[changes->removed_count++] = &before[i];
    }
    find_crossings(changes);
    return true;
}

unsigned zone_changes_count_passed_over(const struct plan *plan, const struct flow *flow)
{
    if (!is_last(flow) || stays_in_pool(plan, flow))
        return 0;
    return config_zone_span(flow->movement.after.pool) - flow->pair_count;
}
