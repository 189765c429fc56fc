#include "background/replay.h"

#include <stdlib.h>

#include "backend/backend.h"
#include "background/job.h"
#include "background/listing.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "copies/agreement.h"
#include "copies/clean.h"
#include "copies/invalidation.h"
#include "protocol/cas.h"
#include "protocol/metadump.h"
#include "protocol/reply.h"
#include "server/server.h"
#include "zones/zones.h"

#define BATCH_KEYS 1024
#define PURGE_RETRY SECOND
#define PURGE_RETRY_REFUSED (30 * SECOND)

struct replay {
    struct router *router;
    struct server *server;
    int endpoint;

    struct job deletes;
    bool is_deleting;
    int64_t batch_at; /* when its keys were chosen */
    int64_t caught_up_at;

    struct listing listing;
    struct job purge;
    struct call flush;
    bool is_purging;
    bool has_listed_all;
    bool has_announced; /* the purge that is needed */
    bool has_complained;
    journal_ticket ticket; /* from before the listing */
    int64_t purge_due;
};

/* NULL once the server has gone from the snapshot. */
static const struct endpoint *endpoint_of(const struct replay *replay)
{
    const struct endpoint *endpoint = &replay->router->current->endpoints[replay->endpoint];
    return endpoint->server ? endpoint : NULL;
}

static enum job_start start_clean(struct replay *replay, struct call *call, unsigned pool,
                                  enum journal_role role)
{
    clean_start(replay->router, call, pool, replay->endpoint, role,
                replay->router->current->is_shared);
    return JOB_STARTED;
}

/* The keys that the journal has exactly */

/* In a cluster, a server that is behind is not read, not even for a key that no other zone can
 * give. So it must not wait for one. */
static bool has_source(const struct replay *replay, struct reach reach, struct slice key)
{
    const struct snapshot *snapshot = replay->router->current;
    unsigned first = config_first_zone(snapshot->config, reach.pool);
    bool has_one = !snapshot->is_shared;
    for (unsigned i = 0; !has_one && i < snapshot->config->pools[first].zone_count; i++) {
        struct destination other;
        destination_find(&other, snapshot, reach.listener, (int)(first + i), key);
        has_one = first + i != reach.pool && other.home != SERVER_MAP_NO_ENDPOINT &&
                  !snapshot_is_behind(snapshot, other.home) &&
                  !snapshot->endpoints[other.home].is_down;
    }
    return has_one;
}

static enum job_start start_delete(struct job *job, struct call *call)
{
    struct replay *replay = CONTAINER_OF(job, struct replay, deletes);
    const struct endpoint *endpoint = endpoint_of(replay);
    if (!endpoint)
        return JOB_FAILED;
    /* No copy would be trusted yet, but other members must not find the old value. */
    if (journal_check(replay->server->journal, call->key, JOURNAL_AS_OWN, JOURNAL_NO_POOL, NULL) ==
        JOURNAL_DOUBTFUL)
        return start_clean(replay, call, endpoint->pool, JOURNAL_AS_OWN);
    /* In a zone, the key is not only deleted but copied again. */
    const struct snapshot *snapshot = replay->router->current;
    SNAPSHOT_EACH_REACH (snapshot, call->key, reach) {
        struct destination destination;
        if (snapshot->config->pools[reach.pool].zone_count < 2)
            continue;
        destination_find(&destination, snapshot, reach.listener, (int)reach.pool, call->key);
        if (destination.home == replay->endpoint && has_source(replay, reach, call->key)) {
            if (agreement_permits(replay->router) && !agreement_is_awaited(replay->router)) {
                zones_fill(replay->router->zones, reach.listener, call);
                return JOB_STARTED;
            }
            /* A copy would wait for the commit, which waits for this unless the server is behind.
             */
            if (snapshot_is_behind(snapshot, replay->endpoint))
                return JOB_FAILED;
        }
        if (destination.home == SERVER_MAP_NO_ENDPOINT && destination.owner == replay->endpoint)
            return JOB_FAILED;
    }
    return start_clean(replay, call, endpoint->pool, JOURNAL_AS_OWN);
}

static void add_key(void *context, struct slice key)
{
    key_batch_add(context, key, (struct key_use){0});
}

static void note_caught_up(struct replay *replay)
{
    replay->caught_up_at = loop_now(replay->router->loop);
    replay->server->share.paid_at = replay->batch_at;
}

static void delete_some(struct replay *replay)
{
    replay->batch_at = clock_now();
    size_t count = journal_each_stale(replay->server->journal, BATCH_KEYS,
                                      server_share_owes(&replay->server->share), add_key,
                                      &replay->deletes.keys);
    const struct endpoint *endpoint = endpoint_of(replay);
    bool is_paced = endpoint && endpoint->is_replicated;
    replay->deletes.rate = is_paced ? replay->router->current->config->limits.sweep_rate : 0;
    replay->is_deleting = count > 0;
    if (replay->is_deleting)
        job_run(&replay->deletes);
    else
        note_caught_up(replay);
}

static void on_deletes_end(struct job *job)
{
    struct replay *replay = CONTAINER_OF(job, struct replay, deletes);
    replay->is_deleting = false;
    if (job->failures == 0 && job->started == BATCH_KEYS)
        delete_some(replay);
    else if (job->failures == 0)
        note_caught_up(replay);
}

/* Those that it has only as a bitmap */

/* A server does not say which listener's client stored a key, so it is its own if any says so. */
static enum journal_role role_of(const struct replay *replay, struct slice key)
{
    const struct snapshot *snapshot = replay->router->current;
    SNAPSHOT_EACH_REACH (snapshot, key, reach) {
        struct destination destination;
        destination_find(&destination, snapshot, reach.listener, (int)reach.pool, key);
        bool is_own = !destination.is_guest &&
                      snapshot_is_same_cache(snapshot, destination.home, replay->endpoint);
        for (unsigned i = 0; i < destination.other_count; i++)
            is_own |=
                snapshot_is_same_cache(snapshot, destination.others[i].endpoint, replay->endpoint);
        if (is_own)
            return JOURNAL_AS_OWN;
    }
    return JOURNAL_AS_GUEST;
}

struct suspicion {
    unsigned pool;
    enum journal_role role;
    struct journal_finding finding;
};

/* Returns false if the key is clean in every pool that it may belong to. */
static bool suspect(const struct replay *replay, struct slice key, struct suspicion *suspicion)
{
    suspicion->role = role_of(replay, key);
    SNAPSHOT_EACH_REACH (replay->router->current, key, reach) {
        suspicion->pool = reach.pool;
        enum journal_verdict verdict = journal_check(replay->server->journal, key, suspicion->role,
                                                     JOURNAL_POOL(reach.pool), &suspicion->finding);
        if (verdict == JOURNAL_STALE || verdict == JOURNAL_STALE_IF_OLD)
            return true;
    }
    return false;
}

static bool on_listed_key(struct listing *listing, const struct metadump_item *item)
{
    struct replay *replay = CONTAINER_OF(listing, struct replay, listing);
    struct suspicion suspicion;
    if (!suspect(replay, metadump_key(item), &suspicion))
        return true;
    uint64_t cutoff = suspicion.finding.cutoff;
    bool is_newer = cutoff != 0 && cas_for_client(item->cas, replay->server->cas_offset) >= cutoff;
    return is_newer || key_batch_add(&replay->purge.keys, metadump_key(item), (struct key_use){0});
}

static enum job_start start_purging_key(struct job *job, struct call *call)
{
    struct replay *replay = CONTAINER_OF(job, struct replay, purge);
    const struct endpoint *endpoint = endpoint_of(replay);
    struct suspicion suspicion;
    if (!endpoint || !endpoint->is_listed || !replay->router->group->agreement.leads)
        return JOB_FAILED;
    return suspect(replay, call->key, &suspicion)
               ? start_clean(replay, call, suspicion.pool, suspicion.role)
               : JOB_SKIPPED;
}

static void on_flushed(struct call *call, const struct reply *reply)
{
    struct replay *replay = CONTAINER_OF(call, struct replay, flush);
    replay->is_purging = false;
    if (!reply)
        replay->server->owes_flush = true;
    else if (reply->kind == REPLY_OK)
        invalidation_server_is_clean(replay->server, replay->ticket);
}

/* A purge that lists keys is gentler, as it spares what has been stored since. */
static bool has_to_flush(struct server *server)
{
    return !dialect_has(&server->dialect, CAN_LIST) && dialect_has(&server->dialect, IS_CACHE) &&
           atomic_exchange(&server->owes_flush, false);
}

static void flush(struct replay *replay, const struct endpoint *endpoint)
{
    LOG_LIMITED(LOG_INFO, "sending server %s the flush_all that it missed", replay->server->name);
    struct request request;
    request_init(&request, &verbs[VERB_FLUSH_ALL], SLICE(""));
    replay->flush = (struct call){.finish = on_flushed, .key = SLICE("")};
    if (!backend_submit(router_backend(replay->router, replay->endpoint), &replay->flush, &request,
                        endpoint->timeout))
        on_flushed(&replay->flush, NULL);
}

static void purge(struct replay *replay)
{
    struct server *server = replay->server;
    bool owed_flush = server->owes_flush;
    struct journal_summary summary = journal_summarise(server->journal);
    const struct endpoint *endpoint = endpoint_of(replay);
    if (!summary.needs_purge && replay->has_announced)
        LOG_LIMITED(LOG_INFO, "server %s is purged", server->name);
    if (!summary.needs_purge)
        replay->has_announced = replay->has_complained = false;
    if (!summary.needs_purge && owed_flush)
        server->owes_flush = false;
    if (!summary.needs_purge || !endpoint || !endpoint->is_listed || server->is_pending)
        return;
    /* Without the order's marker, a purge would delete what other members have just stored. */
    if (replay->router->current->is_shared &&
        !(agreement_lets_lead(replay->router) && server->share.order != 0 &&
          server->share.is_marked))
        return;
    bool flushes = has_to_flush(server);
    if (!flushes && loop_now(replay->router->loop) < replay->purge_due)
        return;
    const char *cause = atomic_exchange(&server->purge_cause, NULL);
    if (!replay->has_announced)
        LOG_LIMITED(LOG_WARNING, "purging server %s of keys that may be stale: %s", server->name,
                    cause ? cause : "its journal overflowed");
    replay->has_announced = true;
    replay->is_purging = true;
    server->purges++;
    replay->ticket = summary.ticket;
    if (flushes)
        flush(replay, endpoint);
    else
        listing_start(&replay->listing, endpoint);
}

static void on_listing_end(struct listing *listing, enum listing_result result)
{
    struct replay *replay = CONTAINER_OF(listing, struct replay, listing);
    replay->has_listed_all = result == LISTING_COMPLETE;
    if (result != LISTING_BUSY && result != LISTING_FAILED)
        server_note_listing(replay->server, result == LISTING_REFUSED);
    if (result != LISTING_CUT_SHORT)
        replay->purge_due = loop_now(replay->router->loop) +
                            (result == LISTING_REFUSED ? PURGE_RETRY_REFUSED : PURGE_RETRY);
    if (result >= LISTING_BUSY && !replay->has_complained) {
        LOG_LIMITED(
            LOG_WARNING,
            "cannot list the keys of server %s to purge it: %s; until it can, each key that "
            "may be stale is deleted at its first use",
            replay->server->name, listing->reason);
        replay->has_complained = true;
    }
    job_run(&replay->purge);
}

static void on_purge_end(struct job *job)
{
    struct replay *replay = CONTAINER_OF(job, struct replay, purge);
    replay->is_purging = false;
    if (job->failures > 0)
        return;
    if (replay->has_listed_all)
        invalidation_server_is_clean(replay->server, replay->ticket);
    purge(replay);
}

void replay_nudge(struct replay *replay)
{
    /* A reload applies to the batch under way. */
    if (replay->deletes.rate != 0)
        replay->deletes.rate = replay->router->current->config->limits.sweep_rate;
    if (!replay->is_deleting)
        delete_some(replay);
    if (!replay->is_purging)
        purge(replay);
}

bool replay_has_caught_up(const struct replay *replay, int64_t time)
{
    return replay->caught_up_at >= time && !replay->is_purging;
}

struct replay *replay_new(struct router *router, struct server *server, int endpoint)
{
    struct replay *replay = must_calloc(1, sizeof *replay);
    *replay = (struct replay){
        .router = router,
        .server = server,
        .endpoint = endpoint,
        .deletes = {.start = start_delete, .on_end = on_deletes_end},
        .listing = {.on_key = on_listed_key, .on_end = on_listing_end},
        .purge = {.start = start_purging_key, .on_end = on_purge_end},
    };
    job_init(&replay->deletes, router);
    job_init(&replay->purge, router);
    listing_init(&replay->listing, router->loop);
    return replay;
}

void replay_free(struct replay *replay)
{
    job_fini(&replay->deletes);
    job_fini(&replay->purge);
    listing_fini(&replay->listing);
    free(replay);
}
