#include "route/stray.h"

#include "config/config.h"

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

/* Returns false if the server is the key's owner in that pool. */
static bool judge_in(struct stray *stray, const struct snapshot *snapshot, int endpoint,
                     struct reach reach, struct slice key)
{
    struct destination destination;
    destination_find(&destination, snapshot, reach.listener, (int)reach.pool, key);
    if (snapshot_is_same_cache(snapshot, destination.owner, endpoint))
        return false;
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        struct earlier_place places[CONFIG_ZONES_MAX];
        unsigned count =
            destination_in_handover(snapshot, handover, reach.listener, reach.pool, key, places);
        for (const struct earlier_place *place = places; place < places + count; place++) {
            enum handover_phase phase = handover->phases[reach.pool];
            if (place->is_surplus && phase == HANDOVER_SWEEPING)
                phase = HANDOVER_DELETING;
            if (place->endpoint == endpoint)
                consider(stray, handover, &destination,
                         fate_in(snapshot, phase, &destination, endpoint));
        }
    }
    return true;
}

void stray_judge(struct stray *stray, const struct snapshot *snapshot, int endpoint,
                 struct slice key)
{
    stray->fate = STRAY_NOT;
    SNAPSHOT_EACH_REACH (snapshot, key, reach) {
        if (!judge_in(stray, snapshot, endpoint, reach, key)) {
            stray->fate = STRAY_NOT;
            return;
        }
    }
}
