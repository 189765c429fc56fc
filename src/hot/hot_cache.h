/* One worker's copies of hot keys, for `hot_key_ttl`. It fetches them with requests of its own,
 * which also tell how long each item has left, and does so again before a busy copy runs out. A
 * copy is used only while no write of its key has begun since before it was fetched. The router's
 * thread only. */
#pragma once

#include "copies/router.h"

struct reply;
struct write_marks;

/* A client's read in a pool with that setting. */
struct hot_read {
    int listener;
    int pool;
    const struct request *request; /* with the key as servers store it */

    /* hot_cache_find sets these. */
    uint64_t hash;
    struct hot_key *entry;
    bool is_held;
};

struct hot_cache *hot_cache_new(struct router *router, const struct write_marks *marks);
/* After its router and the router's zones have ended. Freeing NULL does nothing. */
void hot_cache_free(struct hot_cache *cache);

/* Whether a copy can answer such a request. */
bool hot_cache_suits(const struct request *request);
/* Returns `is_held`, and changes nothing. */
bool hot_cache_find(struct hot_cache *cache, struct hot_read *read);
/* For a read that is held: what its server would say. It lasts until the cache is next used. */
void hot_cache_answer(const struct hot_read *read, struct reply *reply);
/* Counts a read that has been answered or sent, and fetches its key if that is due. */
void hot_cache_count(struct hot_cache *cache, const struct hot_read *read);
