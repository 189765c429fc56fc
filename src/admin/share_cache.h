/* The shares of the current ring set, worked out once, when first asked for, and on a thread of
 * their own, so that a large ring does not hold up new connections. The control thread only. */
#pragma once

#include "plan/shares.h"

struct share_cache;

struct cached_shares {
    struct shares shares;
    unsigned owners[SURVEY_STEPS]; /* of sample keys, where the scheme has no ring */
};

struct share_cache *share_cache_new(void);
/* Waits for the pool that is being worked on. */
void share_cache_free(struct share_cache *cache);

/* One for each pool, borrowed until the next call, or NULL if they are not ready yet. The call that
 * starts the work waits up to 20 ms for it. The ring set is retained until another is asked for. */
const struct cached_shares *share_cache_get(struct share_cache *cache, struct ring_set *ring_set);
