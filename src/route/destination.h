/* Where a snapshot sends one key, and which other servers may have a copy of it. Any thread. */
#pragma once

#include "base/slice.h"
#include "route/snapshot.h"
#include "server/journal.h"

struct destination {
    unsigned pool;
    int owner;        /* by the present server map, whatever its health */
    int home;         /* where requests go, or SERVER_MAP_NO_ENDPOINT */
    bool is_guest;    /* its home is a stand-in */
    bool is_disputed; /* another proxy may have another home for it; see handover_paused_for */
    bool stays;       /* another proxy may not yet look for it anywhere else, so it is not moved */
    /* Its owner if that is not its home, and its earlier owners. A write must leave no copy there.
     */
    unsigned other_count;
    unsigned readable_count;
    struct other {
        int endpoint : 31;
        bool is_readable : 1; /* a key that is not at home is looked for there */
    } others[SNAPSHOT_HANDOVERS_MAX + 1];
};

/* For a key that is only at `home`. */
static inline void destination_init(struct destination *destination, unsigned pool, int home)
{
    destination->pool = pool;
    destination->owner = destination->home = home;
    destination->is_guest = destination->is_disputed = destination->stays = false;
    destination->other_count = 0;
    destination->readable_count = 0;
}

/* `listener_pool` is not SERVER_MAP_POOL_GONE. To ask about one zone, give that in its place. Takes
 * no lock and allocates nothing. */
void destination_find(struct destination *destination, const struct snapshot *snapshot,
                      int listener, int listener_pool, struct slice key);
/* Where an earlier snapshot sent a key that is in `pool` of `snapshot`. Returns false if it had no
 * such pool or zone. */
bool destination_find_earlier(struct destination *destination, const struct snapshot *earlier,
                              const struct snapshot *snapshot, int listener, unsigned pool,
                              struct slice key);
/* Whether a key is handled in the same way under both. */
bool destination_equal(const struct destination *a, const struct destination *b);

/* What the key is to one of its destination's servers. */
static inline enum journal_role destination_role(const struct destination *destination,
                                                 int endpoint)
{
    return destination->is_guest && endpoint == destination->home ? JOURNAL_AS_GUEST
                                                                  : JOURNAL_AS_OWN;
}

/* A key's place in a handover's server map. */
struct earlier_place {
    struct location location;
    int endpoint;
    bool is_surplus; /* see struct handover_source */
};

/* For a key that is now in `pool`. `places` has room for CONFIG_ZONES_MAX. Returns how many there
 * are, each with an endpoint. */
unsigned destination_in_handover(const struct snapshot *snapshot, const struct handover *handover,
                                 int listener, unsigned pool, struct slice key,
                                 struct earlier_place *places);
