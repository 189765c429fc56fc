/* An earlier placement that is being handed over: a server map whose servers may still hold keys
 * that have since got a new owner. Any thread may read one that a snapshot has. */
#pragma once

#include <stdint.h>

#include "route/server_map.h"

struct config_pool;

/* What a handover means for the keys that are now in one pool. */
enum handover_phase {
    HANDOVER_IGNORED,
    HANDOVER_HOME,     /* the rollout: they are still served where it put them */
    HANDOVER_READABLE, /* for the `handover` time: they are looked for there */
    HANDOVER_SWEEPING, /* and the sweep moves them */
    HANDOVER_CLOSED,   /* copies there are only kept from being used */
    HANDOVER_DELETING, /* and the sweep deletes them */
    HANDOVER_PHASE_COUNT,
};

extern const char *const handover_phase_names[HANDOVER_PHASE_COUNT];

static inline bool handover_phase_is_readable(enum handover_phase phase)
{
    return phase >= HANDOVER_HOME && phase <= HANDOVER_SWEEPING;
}

static inline bool handover_phase_is_closed(enum handover_phase phase)
{
    return phase >= HANDOVER_CLOSED;
}

static inline bool handover_phase_is_swept(enum handover_phase phase)
{
    return phase == HANDOVER_SWEEPING || phase == HANDOVER_DELETING;
}

struct handover {
    struct server_map map; /* a server that holds no moving keys has no endpoint here */
    int64_t began;         /* when the next map replaced it, by clock_now; no two share it */
    int64_t inherited_at;  /* for the handover of `previous`, `began` as Unix time; otherwise 0 */
    int64_t swept_at;      /* when the sweep last made progress, or 0 */
    /* A process was killed while it was closed. Only that one's journals knew which of its servers'
     * copies are out of date, so those servers are purged before any can be read again. */
    bool has_unknown_copies;
    /* In a snapshot, these are by pool of the present server map. Otherwise they are NULL. */
    enum handover_phase *phases;
    bool *pauses; /* see handover_paused_for */
};

/* Makes the handover that `map` leaves behind when `next` replaces it. Its server map is narrowed,
 * so its configuration is only an outline, and a pool whose keys all stay has no servers there. */
void handover_init(struct handover *handover, const struct server_map *map,
                   const struct server_map *next, int64_t now);
void handover_init_copy(struct handover *handover, const struct handover *original);
void handover_fini(struct handover *handover);

/* Visits each place in a handover's server map that has an endpoint. */
#define HANDOVER_EACH_MEMBER(handover, at)                                                         \
    for (struct location at = handover_next_member(handover, (struct location){0, 0});             \
         (at).server != RING_SET_NO_SERVER;                                                        \
         (at) = handover_next_member(handover, (struct location){(at).pool, (at).server + 1}))

/* The first such place from `from` on, or one with RING_SET_NO_SERVER. */
struct location handover_next_member(const struct handover *handover, struct location from);
bool handover_is_empty(const struct handover *handover);
bool handover_has_member(const struct handover *handover, int endpoint);
/* Whether keys that are now in `pool` of `map` can have been on its servers. */
bool handover_concerns(const struct handover *handover, const struct server_map *map,
                       unsigned pool);

/* A pool or a zone of a handover, whose keys concern a present one. */
struct handover_source {
    unsigned pool;
    bool is_surplus; /* a zone that no other follows, so its copies are only deleted */
};

/* Those among the zones of its pool `earlier`, which may be CONFIG_NO_POOL, for `pool` of `map`.
 * `sources` has room for CONFIG_ZONES_MAX. Returns how many there are. */
unsigned handover_sources(const struct handover *handover, int earlier,
                          const struct server_map *map, unsigned pool,
                          struct handover_source *sources);
/* Whether `handover` looks for every key wherever `other` does. */
bool handover_covers(const struct handover *handover, const struct handover *other);

/* A pool of `map`, with the settings that hold for this handover. The handover of `previous` has no
 * rollout, and its `handover` time ends by `until`. Unless the pool sets `handover`, a sweep that
 * makes progress extends it. */
struct config_pool handover_terms(const struct handover *handover, const struct server_map *map,
                                  unsigned pool);
/* For how long after a handover began a pool's keys are looked for there. */
int64_t handover_readable_for(const struct config_pool *pool);
/* For how long proxies may disagree about such a key's home: for one more `rollout` after ours has
 * ended, another's may not have. In this pause, a read does not move the key. */
int64_t handover_paused_for(const struct config_pool *pool);
/* The phase of a pool's keys `age` after the handover began. `*lasts` is how much longer that
 * holds, or INT64_MAX. */
enum handover_phase handover_phase_at(const struct config_pool *pool, int64_t age, int64_t *lasts);
