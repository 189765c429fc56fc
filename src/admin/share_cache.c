#include "admin/share_cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/priority.h"

#define FIRST_WAIT (20 * MILLISECOND)

struct share_cache {
    struct ring_set *ring_set;
    pthread_t thread;
    bool is_running;
    atomic_bool is_unwanted;
    /* The thread's own while it runs. */
    struct cached_shares *pools;
    unsigned pools_done;
};

static void outline(struct cached_shares *pool)
{
    bool exact = pool->shares.method == METHOD_EXACT;
    struct survey sample;
    survey_init(&sample, "", "");
    for (unsigned step = 0; step < SURVEY_STEPS; step++)
        pool->owners[step] = survey_owner_at(pool->shares.placement, exact ? NULL : &sample, step);
}

static void *run(void *argument)
{
    struct share_cache *cache = argument;
    priority_lower();
    size_t count = ring_set_config(cache->ring_set)->pool_count;
    cache->pools = must_calloc(count, sizeof *cache->pools);
    for (; cache->pools_done < count && !cache->is_unwanted; cache->pools_done++) {
        struct cached_shares *pool = &cache->pools[cache->pools_done];
        shares_init(&pool->shares, cache->ring_set, cache->pools_done);
        if (pool->shares.placement)
            outline(pool);
    }
    return NULL;
}

static void forget(struct share_cache *cache)
{
    while (cache->pools_done > 0)
        shares_fini(&cache->pools[--cache->pools_done].shares);
    free(cache->pools);
    cache->pools = NULL;
    ring_set_release(cache->ring_set);
}

static void start(struct share_cache *cache, struct ring_set *ring_set)
{
    forget(cache);
    cache->is_unwanted = false;
    cache->ring_set = ring_set_retain(ring_set);
    int error = pthread_create(&cache->thread, NULL, run, cache);
    if (error != 0) {
        LOG_LIMITED(LOG_ERROR, "cannot start a thread to work out the shares: %s", strerror(error));
        return;
    }
    /* The sanitizers know of no timed join by the monotonic clock. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    int64_t end = deadline.tv_nsec / 1000 + FIRST_WAIT;
    deadline = (struct timespec){deadline.tv_sec + end / SECOND, end % SECOND * 1000};
    cache->is_running = pthread_timedjoin_np(cache->thread, NULL, &deadline) != 0;
}

struct share_cache *share_cache_new(void)
{
    return must_calloc(1, sizeof(struct share_cache));
}

void share_cache_free(struct share_cache *cache)
{
    cache->is_unwanted = true;
    if (cache->is_running)
        pthread_join(cache->thread, NULL);
    forget(cache);
    free(cache);
}

const struct cached_shares *share_cache_get(struct share_cache *cache, struct ring_set *ring_set)
{
    if (cache->ring_set != ring_set)
        cache->is_unwanted = true;
    if (cache->is_running)
        cache->is_running = pthread_tryjoin_np(cache->thread, NULL) != 0;
    if (!cache->is_running && (cache->is_unwanted || !cache->pools))
        start(cache, ring_set);
    return cache->is_running ? NULL : cache->pools;
}
