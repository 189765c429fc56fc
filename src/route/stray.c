#include "route/stray.h"

static enum stray_fate fate_in(const struct snapshot *snapshot, enum handover_phase phase,
                               const struct destination *destination, int endpoint)
{
    /* A change of snapshot waits for a key operation by its home. */
    if (destination->home == SERVER_MAP_NO_ENDPOINT)
        return STRAY_WAITS;
    if (phase == HANDOVER_DELETING &&
        !snapshot_is_same_cache(snapshot, destination->home, endpoint))
        return STRAY_IS_DELETED;
    bool can_move = destination->home == destination->owner && !destination->stays;
    return phase == HANDOVER_SWEEPING && can_move ? STRAY_MOVES : STRAY_WAITS;
}

/* Where handovers or listeners disagree, the milder fate wins. */
static void consider(struct stray *stray, const struct handover *handover,
                     const struct destination *destination, enum stray_fate fate)
{
    if (stray->fate == STRAY_NOT || handover->began < stray->handover_began)
        stray->handover_began = handover->began;
    /* The key could belong to either of two pools. */
    if (stray->fate == STRAY_MOVES && fate == STRAY_MOVES &&
        stray->destination.home != destination->home)
        fate = STRAY_WAITS;
    if (stray->fate == STRAY_NOT || fate < stray->fate) {
        stray->fate = fate;
        stray->destination = *destination;
    }
}

void stray_judge(struct stray *stray, const struct snapshot *snapshot, int endpoint,
                 struct slice key)
{
    const struct server_map *map = &snapshot->map;
    stray->fate = STRAY_NOT;
    for (int listener = 0; listener < (int)map->listener_count; listener++) {
        int pool = map->listener_pools[listener];
        if (pool == SERVER_MAP_POOL_GONE || snapshot->repeats[listener])
            continue;
        struct destination destination;
        destination_find(&destination, snapshot, listener, pool, key);
        if (snapshot_is_same_cache(snapshot, destination.owner, endpoint)) {
            stray->fate = STRAY_NOT;
            return;
        }
        for (size_t i = 0; i < snapshot->handover_count; i++) {
            const struct handover *handover = &snapshot->handovers[i];
            enum handover_phase phase = handover->phases[destination.pool];
            if (phase != HANDOVER_IGNORED &&
                server_map_endpoint(&handover->map,
                                    destination_in_handover(snapshot, handover, listener, key)) ==
                    endpoint)
                consider(stray, handover, &destination,
                         fate_in(snapshot, phase, &destination, endpoint));
        }
    }
}
