#include "refill/pass.h"

#include <sys/param.h>
#include <xxhash.h>

#include "background/room.h"
#include "protocol/metadump.h"
#include "protocol/reply.h"
#include "server/server.h"
#include "zones/zones.h"

#define HASH_END (UINT64_C(1) << 32)

static uint64_t hash_of(struct slice key)
{
    return XXH3_64bits(key.data, key.size) >> 32;
}

/* The member under refill that the key belongs on, or NULL. */
static const struct member *find_target(const struct pass *pass, struct slice key, int *listener)
{
    const struct snapshot *snapshot = pass->router->current;
    SNAPSHOT_EACH_REACH (snapshot, key, reach) {
        struct location at = ring_set_locate(snapshot->map.ring_set, (int)reach.pool, key);
        struct member **place =
            members_find(pass->members, reach.pool, server_map_endpoint(&snapshot->map, at));
        *listener = reach.listener;
        if (place && member_is_claimed(*place, pass->claim))
            return *place;
    }
    return NULL;
}

/* Listing a range */

static void list_range(struct pass *pass)
{
    pass->outages = pass->source->outages;
    pass->job.started = 0;
    listing_start(&pass->listing, &pass->router->current->endpoints[pass->endpoint]);
}

static bool is_in_range(void *context, struct slice key)
{
    const struct pass *pass = context;
    uint64_t hash = hash_of(key);
    return hash >= pass->low && hash < pass->high;
}

static bool on_listed_key(struct listing *listing, const struct metadump_item *item)
{
    struct pass *pass = CONTAINER_OF(listing, struct pass, listing);
    struct slice key = metadump_key(item);
    int listener;
    if (!is_in_range(pass, key) || !find_target(pass, key, &listener))
        return true;
    struct key_use use = listing_key_use(item, pass->source);
    while (is_in_range(pass, key) && !key_batch_add(&pass->job.keys, key, use) &&
           pass->high - pass->low > 1) {
        pass->high = pass->low + (pass->high - pass->low) * 3 / 4;
        key_batch_filter(&pass->job.keys, is_in_range, pass);
    }
    return true;
}

static void on_listing_end(struct listing *listing, enum listing_result result)
{
    struct pass *pass = CONTAINER_OF(listing, struct pass, listing);
    pass->listed = result;
    if (result == LISTING_COMPLETE || result == LISTING_REFUSED)
        server_note_listing(pass->source, result == LISTING_REFUSED);
    if (result != LISTING_COMPLETE)
        key_batch_clear(&pass->job.keys);
    job_run(&pass->job);
}

/* Filling its keys */

static enum job_start start_key(struct job *job, struct call *call)
{
    struct pass *pass = CONTAINER_OF(job, struct pass, job);
    int listener;
    const struct member *target = find_target(pass, call->key, &listener);
    if (!target)
        return JOB_SKIPPED;
    struct key_use use = key_batch_use(call->key);
    bool is_there = target->endpoint == pass->endpoint;
    enum room_verdict verdict =
        is_there ? ROOM_ENOUGH : rooms_judge(pass->rooms, target->endpoint, use);
    if (verdict == ROOM_UNKNOWN)
        return JOB_WAITS;
    if (verdict != ROOM_ENOUGH) {
        pass->without_room++;
        return JOB_SKIPPED;
    }
    if (!is_there)
        rooms_take(pass->rooms, target->endpoint, use);
    zones_fill(pass->router->zones, listener, call);
    return JOB_STARTED;
}

static void on_key_done(struct job *job, struct slice key, const struct reply *reply)
{
    (void)key;
    struct pass *pass = CONTAINER_OF(job, struct pass, job);
    pass->filled += reply && reply->kind == REPLY_STORED;
    pass->without_room += reply && reply->kind == REPLY_NOT_STORED;
}

static void on_job_end(struct job *job)
{
    struct pass *pass = CONTAINER_OF(job, struct pass, job);
    const struct endpoint *endpoint = &pass->router->current->endpoints[pass->endpoint];
    /* While the source was out, its keys were taken for gone. */
    if (pass->listed != LISTING_COMPLETE || job->failures > 0 || endpoint->server != pass->source ||
        pass->source->outages != pass->outages) {
        pass->on_end(pass, pass->listed == LISTING_BUSY ? PASS_BUSY : PASS_FAILED);
        return;
    }
    uint64_t width = pass->high - pass->low;
    pass->progress_at = loop_now(pass->router->loop);
    pass->low = pass->high;
    pass->high = MIN(pass->low + width, HASH_END);
    pass->on_end(pass, pass->low == HASH_END ? PASS_DONE : PASS_GOES_ON);
}

void pass_start(struct pass *pass, int endpoint, bool is_afresh)
{
    struct server *source = server_retain(pass->router->current->endpoints[endpoint].server);
    if (is_afresh || source != pass->source || pass->low == HASH_END) {
        pass->low = 0;
        pass->high = HASH_END;
    }
    server_release(pass->source);
    pass->source = source;
    pass->endpoint = endpoint;
    list_range(pass);
}

void pass_review(struct pass *pass)
{
    pass->job.rate = pass->router->current->config->limits.sweep_rate;
    rooms_review(pass->rooms);
}

double pass_progress(const struct pass *pass)
{
    const struct job *job = &pass->job;
    double part = job->keys.count > 0 ? (double)job->started / (double)job->keys.count : 0;
    return ((double)(pass->low % HASH_END) + part * (double)(pass->high - pass->low)) /
           (double)HASH_END;
}

void pass_init(struct pass *pass, struct router *router)
{
    pass->router = router;
    pass->rooms = rooms_new(router);
    pass->listing = (struct listing){.on_key = on_listed_key, .on_end = on_listing_end};
    pass->job = (struct job){.start = start_key, .on_reply = on_key_done, .on_end = on_job_end};
    listing_init(&pass->listing, router->loop);
    job_init(&pass->job, router);
}

void pass_fini(struct pass *pass)
{
    listing_fini(&pass->listing);
    job_fini(&pass->job);
    rooms_free(pass->rooms);
    server_release(pass->source);
}
