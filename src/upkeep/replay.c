#include "upkeep/replay.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "proxy/clean.h"
#include "proxy/router.h"
#include "route/server.h"
#include "upkeep/chore.h"
#include "upkeep/listing.h"

#define BATCH_KEYS 1024
#define PURGE_RETRY SECOND
#define PURGE_RETRY_REFUSED (30 * SECOND)

struct replay {
    struct router *router;
    struct server *server;
    int endpoint;

    struct chore deletes;
    bool is_deleting;
    int64_t caught_up_at;

    struct listing listing;
    struct chore purge;
    bool is_purging;
    bool has_listed_all;
    bool has_announced; /* the purge that is needed */
    bool has_complained;
    journal_ticket ticket; /* from before the listing */
    int64_t purge_due;
};

/* NULL once the server has gone from the routing. */
static const struct endpoint *endpoint_of(const struct replay *replay)
{
    const struct endpoint *endpoint = &replay->router->current->endpoints[replay->endpoint];
    return endpoint->server ? endpoint : NULL;
}

static enum chore_start start_clean(struct replay *replay, struct call *call, unsigned pool)
{
    return clean_start(replay->router, call, pool, replay->endpoint) ? CHORE_STARTED : CHORE_FAILED;
}

/* The keys that the journal has exactly */

static enum chore_start start_delete(struct chore *chore, struct call *call)
{
    struct replay *replay = CONTAINER_OF(chore, struct replay, deletes);
    const struct endpoint *endpoint = endpoint_of(replay);
    return endpoint ? start_clean(replay, call, endpoint->pool) : CHORE_FAILED;
}

static void add_key(void *context, struct slice key)
{
    key_batch_add(context, key);
}

static void delete_some(struct replay *replay)
{
    size_t count =
        journal_each_stale(replay->server->journal, BATCH_KEYS, add_key, &replay->deletes.keys);
    replay->is_deleting = count > 0;
    if (replay->is_deleting)
        chore_run(&replay->deletes);
    else
        replay->caught_up_at = loop_now(replay->router->loop);
}

static void on_deletes_end(struct chore *chore)
{
    struct replay *replay = CONTAINER_OF(chore, struct replay, deletes);
    replay->is_deleting = false;
    if (chore->failures == 0 && chore->started == BATCH_KEYS)
        delete_some(replay);
    else if (chore->failures == 0)
        replay->caught_up_at = loop_now(replay->router->loop);
}

/* Those that it has only as a bitmap */

static bool is_suspect_in(const struct replay *replay, struct slice key, int pool)
{
    return pool >= 0 &&
           journal_check(replay->server->journal, key, JOURNAL_POOL(pool), NULL) == JOURNAL_STALE;
}

/* The pool in which the key may be stale, or CONFIG_NO_POOL. */
static int suspecting_pool(const struct replay *replay, struct slice key)
{
    const struct view *view = &replay->router->current->view;
    for (size_t i = 0; i < view->listener_count; i++) {
        int pool = view->listener_pools[i];
        if (pool == CONFIG_NO_POOL)
            pool = layout_route(view->layout, key);
        if (is_suspect_in(replay, key, pool))
            return pool;
    }
    return CONFIG_NO_POOL;
}

static bool on_listed_key(struct listing *listing, struct slice key)
{
    struct replay *replay = CONTAINER_OF(listing, struct replay, listing);
    return suspecting_pool(replay, key) == CONFIG_NO_POOL ||
           key_batch_add(&replay->purge.keys, key);
}

static enum chore_start start_purging_key(struct chore *chore, struct call *call)
{
    struct replay *replay = CONTAINER_OF(chore, struct replay, purge);
    const struct endpoint *endpoint = endpoint_of(replay);
    if (!endpoint || !endpoint->is_listed)
        return CHORE_FAILED;
    int pool = suspecting_pool(replay, call->key);
    return pool == CONFIG_NO_POOL ? CHORE_SKIPPED : start_clean(replay, call, (unsigned)pool);
}

static void purge(struct replay *replay)
{
    struct journal_summary summary = journal_summarise(replay->server->journal);
    const struct endpoint *endpoint = endpoint_of(replay);
    if (!summary.needs_purge && replay->has_announced)
        LOG_LIMITED(LOG_INFO, "server %s is purged", replay->server->name);
    if (!summary.needs_purge)
        replay->has_announced = replay->has_complained = false;
    if (!summary.needs_purge || !endpoint || !endpoint->is_listed ||
        loop_now(replay->router->loop) < replay->purge_due)
        return;
    if (!replay->has_announced)
        LOG_LIMITED(LOG_WARNING,
                    "purging server %s of keys that may be stale: its journal overflowed, or it "
                    "missed a flush_all or a handover",
                    replay->server->name);
    replay->has_announced = true;
    replay->is_purging = true;
    replay->ticket = summary.ticket;
    listing_start(&replay->listing, endpoint);
}

static void on_listing_end(struct listing *listing, enum listing_result result)
{
    struct replay *replay = CONTAINER_OF(listing, struct replay, listing);
    replay->has_listed_all = result == LISTING_COMPLETE;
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
    chore_run(&replay->purge);
}

static void on_purge_end(struct chore *chore)
{
    struct replay *replay = CONTAINER_OF(chore, struct replay, purge);
    replay->is_purging = false;
    if (chore->failures > 0)
        return;
    if (replay->has_listed_all)
        journal_note_purged(replay->server->journal, replay->ticket);
    purge(replay);
}

void replay_nudge(struct replay *replay)
{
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
    chore_init(&replay->deletes, router);
    chore_init(&replay->purge, router);
    listing_init(&replay->listing, router->loop);
    return replay;
}

void replay_free(struct replay *replay)
{
    chore_fini(&replay->deletes);
    chore_fini(&replay->purge);
    listing_fini(&replay->listing);
    free(replay);
}
