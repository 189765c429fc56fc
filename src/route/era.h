/* An earlier view, whose servers may still hold keys that have since got a new owner. Any thread
 * may read one that a routing has. */
#pragma once

#include <stdint.h>

#include "route/view.h"

struct config_pool;

/* What an era means for the keys that are now in one pool. */
enum era_phase {
    ERA_IGNORED,
    ERA_HOME,     /* the rollout: they are still served where it put them */
    ERA_READABLE, /* the handover: they are looked for there */
    ERA_SWEEPING, /* and the sweep moves them */
    ERA_CLOSED,   /* copies there are only kept from being used */
    ERA_DELETING, /* and the sweep deletes them */
    ERA_PHASE_COUNT,
};

extern const char *const era_phase_names[ERA_PHASE_COUNT];

static inline bool era_phase_is_readable(enum era_phase phase)
{
    return phase >= ERA_HOME && phase <= ERA_SWEEPING;
}

static inline bool era_phase_is_swept(enum era_phase phase)
{
    return phase == ERA_SWEEPING || phase == ERA_DELETING;
}

struct era {
    struct view view;     /* a server that holds no moving keys has no endpoint here */
    int64_t ended;        /* when the next view came, by clock_now; no two share it */
    int64_t inherited_at; /* for the era of `previous`, `ended` as Unix time; otherwise 0 */
    int64_t swept_at;     /* when the sweep last made progress, or 0 */
    /* In a routing, these are by pool of the present view. Otherwise they are NULL. */
    enum era_phase *phases;
    bool *pauses; /* see era_paused_for */
};

/* Makes the era that `view` leaves behind when `next` replaces it. Its view is narrowed, so its
 * configuration is only an outline, and a pool whose keys all stay has no servers there. */
void era_init(struct era *era, const struct view *view, const struct view *next, int64_t now);
void era_init_copy(struct era *era, const struct era *original);
void era_fini(struct era *era);

/* Visits each place in an era's view that has an endpoint. */
#define ERA_EACH_MEMBER(era, at)                                                                   \
    for (struct location at = era_next_member(era, (struct location){0, 0});                       \
         (at).server != LAYOUT_NO_SERVER;                                                          \
         (at) = era_next_member(era, (struct location){(at).pool, (at).server + 1}))

/* The first such place from `from` on, or one with LAYOUT_NO_SERVER. */
struct location era_next_member(const struct era *era, struct location from);
bool era_is_empty(const struct era *era);
bool era_has_member(const struct era *era, int endpoint);
/* Whether keys that are now in `pool` of `view` can have been on its servers. */
bool era_concerns(const struct era *era, const struct view *view, unsigned pool);
/* Whether `era` looks for every key wherever `other` does. */
bool era_covers(const struct era *era, const struct era *other);

/* A pool of `view`, with the settings that hold for this era. The era of `previous` has no rollout,
 * and its handover ends by `until`. Unless the pool sets `handover`, a sweep that makes progress
 * extends it. */
struct config_pool era_terms(const struct era *era, const struct view *view, unsigned pool);
/* For how long after an era has ended a pool's keys are looked for there. */
int64_t era_readable_for(const struct config_pool *pool);
/* For how long proxies may disagree about such a key's home: for one more `rollout` after ours has
 * ended, another's may not have. In this pause, a read does not move the key. */
int64_t era_paused_for(const struct config_pool *pool);
/* The phase of a pool's keys `age` after the era ended. `*lasts` is how much longer that holds, or
 * INT64_MAX. */
enum era_phase era_phase_at(const struct config_pool *pool, int64_t age, int64_t *lasts);
