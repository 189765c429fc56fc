#include "route/stray.h"

static enum stray_fate fate_in(const struct routing *routing, enum era_phase phase,
                               const struct destination *destination, int endpoint)
{
    /* A change of routing waits for an errand by its home. */
    if (destination->home == VIEW_NO_ENDPOINT)
        return STRAY_WAITS;
    if (phase == ERA_DELETING && !routing_is_same_cache(routing, destination->home, endpoint))
        return STRAY_IS_DELETED;
    bool can_move = destination->home == destination->owner && !destination->stays;
    return phase == ERA_SWEEPING && can_move ? STRAY_MOVES : STRAY_WAITS;
}

/* Where eras or listeners disagree, the milder fate wins. */
static void consider(struct stray *stray, const struct era *era,
                     const struct destination *destination, enum stray_fate fate)
{
    if (stray->fate == STRAY_NOT || era->ended < stray->era_ended)
        stray->era_ended = era->ended;
    /* The key could belong to either of two pools. */
    if (stray->fate == STRAY_MOVES && fate == STRAY_MOVES &&
        stray->destination.home != destination->home)
        fate = STRAY_WAITS;
    if (stray->fate == STRAY_NOT || fate < stray->fate) {
        stray->fate = fate;
        stray->destination = *destination;
    }
}

void stray_judge(struct stray *stray, const struct routing *routing, int endpoint, struct slice key)
{
    const struct view *view = &routing->view;
    stray->fate = STRAY_NOT;
    for (int listener = 0; listener < (int)view->listener_count; listener++) {
        int pool = view->listener_pools[listener];
        if (pool == VIEW_POOL_GONE || routing->repeats[listener])
            continue;
        struct destination destination;
        destination_find(&destination, routing, listener, pool, key);
        if (routing_is_same_cache(routing, destination.owner, endpoint)) {
            stray->fate = STRAY_NOT;
            return;
        }
        for (size_t i = 0; i < routing->era_count; i++) {
            const struct era *era = &routing->eras[i];
            enum era_phase phase = era->phases[destination.pool];
            if (phase != ERA_IGNORED &&
                view_endpoint(&era->view, destination_in_era(routing, era, listener, key)) ==
                    endpoint)
                consider(stray, era, &destination, fate_in(routing, phase, &destination, endpoint));
        }
    }
}
