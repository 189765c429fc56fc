#include "background/handover_manager.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "background/sweep.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/heap.h"
#include "base/log.h"
#include "base/plural.h"
#include "config/config.h"
#include "config/schema/values.h"
#include "copies/invalidation.h"
#include "copies/router.h"
#include "net/loop.h"
#include "server/server.h"

/* Handovers past this many are swept without waiting, to keep their number under the limit. */
#define HANDOVERS_UNHURRIED 16

struct handover_manager {
    struct router *router;
    struct sweep *sweep;
    struct handover handovers[SNAPSHOT_HANDOVERS_MAX + 1]; /* the latest first */
    size_t count;
    struct event *timer;
    int64_t next_phase;
    bool has_changed;
    bool is_under_way;
    bool has_resumed;
    int64_t lapse;
    struct handover_history history;
    uint64_t reported_keys; /* these two were given up by handovers that are complete */
    uint64_t reported_servers;
    void (*on_news)(void *context);
    void *context;
};

/* One call of handover_manager_prepare. */
struct review {
    struct handover_manager *manager;
    struct snapshot *snapshot;
    const struct snapshot *previous; /* it has every handover's servers */
    int64_t now;
    int64_t began; /* these two are for the handover that it begins */
    int64_t inherited_at;
};

static void remove_handover(struct handover_manager *manager, size_t index)
{
    handover_fini(&manager->handovers[index]);
    memmove(&manager->handovers[index], &manager->handovers[index + 1],
            (--manager->count - index) * sizeof(struct handover));
}

static void tell_news(void *context)
{
    struct handover_manager *manager = context;
    manager->has_changed = true;
    manager->on_news(manager->context);
}

/* Phases */

static void review_again_in(const struct review *review, int64_t wait)
{
    if (wait < review->manager->next_phase - review->now)
        review->manager->next_phase = review->now + wait;
}

/* The handover of `previous` has no rollout, but other proxies may be in theirs. */
static int64_t pause_left(const struct review *review, const struct handover *handover,
                          unsigned pool)
{
    return handover_paused_for(&review->snapshot->config->pools[pool]) -
           (review->now - handover->began);
}

/* The caller frees them. */
static enum handover_phase *find_phases(const struct review *review, size_t index)
{
    struct handover_manager *manager = review->manager;
    const struct handover *handover = &manager->handovers[index];
    const struct server_map *map = &review->snapshot->map;
    enum handover_phase *phases = must_calloc(map->config->pool_count, sizeof *phases);
    for (unsigned i = 0; i < map->config->pool_count; i++) {
        if (!handover_concerns(handover, map, i))
            continue;
        int64_t lasts;
        struct config_pool terms = handover_terms(handover, map, i);
        phases[i] = handover_phase_at(&terms, review->now - handover->began, &lasts);
        review_again_in(review, lasts);
        /* In the pause, another proxy may still put keys there. */
        if (index >= HANDOVERS_UNHURRIED && phases[i] == HANDOVER_READABLE &&
            pause_left(review, handover, i) <= 0)
            phases[i] = HANDOVER_SWEEPING;
        if (index >= HANDOVERS_UNHURRIED && phases[i] == HANDOVER_CLOSED)
            phases[i] = HANDOVER_DELETING;
    }
    return phases;
}

/* The phase of the pool that is least far on, or HANDOVER_IGNORED. */
static enum handover_phase earliest_phase(const struct review *review, size_t index)
{
    enum handover_phase *phases = find_phases(review, index);
    enum handover_phase earliest = HANDOVER_IGNORED;
    for (size_t i = 0; i < review->snapshot->config->pool_count; i++) {
        if (phases[i] != HANDOVER_IGNORED && (earliest == HANDOVER_IGNORED || phases[i] < earliest))
            earliest = phases[i];
    }
    free(phases);
    return earliest;
}

/* The caller frees them. */
static bool *find_pauses(const struct review *review, const struct handover *handover)
{
    size_t count = review->snapshot->config->pool_count;
    bool *pauses = must_calloc(count, sizeof *pauses);
    for (unsigned i = 0; i < count; i++) {
        int64_t left = pause_left(review, handover, i);
        pauses[i] = left > 0 && handover_concerns(handover, &review->snapshot->map, i);
        if (pauses[i])
            review_again_in(review, left);
    }
    return pauses;
}

/* Only a handover that is being swept is extended, so that one which has run out stays so. */
static void note_progress(const struct review *review)
{
    struct handover_manager *manager = review->manager;
    const struct snapshot *previous = review->previous;
    for (size_t i = 0; i < previous->handover_count; i++) {
        for (size_t pool = 0; pool < previous->config->pool_count; pool++) {
            if (previous->handovers[i].phases[pool] == HANDOVER_SWEEPING)
                manager->handovers[i].swept_at =
                    MAX(manager->handovers[i].swept_at, sweep_totals(manager->sweep)->progress_at);
        }
    }
}

/* Members */

/* With `handover` off, nobody expects keys to be kept. */
static bool hands_over(const struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (config->pools[i].handover != CONFIG_OFF)
            return true;
    }
    return false;
}

static bool is_still_in_pool(const struct review *review, const struct handover *handover,
                             struct location at)
{
    const struct server_map *map = &review->snapshot->map;
    int pool = server_map_namesake(&handover->map, at.pool, map);
    return pool != CONFIG_NO_POOL &&
           server_map_lists(map, (unsigned)pool, server_map_endpoint(&handover->map, at));
}

/* Whether no pool lists the server. */
static bool is_removed(const struct review *review, int endpoint)
{
    return !review->snapshot->endpoints[endpoint].server ||
           review->snapshot->endpoints[endpoint].is_removed;
}

/* Whether the other zones of its pool have the keys of that place, and will refill its heirs. */
static bool has_other_copies(const struct review *review, const struct handover *handover,
                             struct location at)
{
    const struct server_map *map = &review->snapshot->map;
    int pool = server_map_namesake(&handover->map, at.pool, map);
    return handover->map.config->pools[at.pool].zone_count > 1 && pool != CONFIG_NO_POOL &&
           map->config->pools[pool].zone_count > 1;
}

static bool is_zone_removed(const struct review *review, const struct handover *handover,
                            struct location at)
{
    const struct server_map *map = &review->snapshot->map;
    return handover->map.config->pools[at.pool].zone &&
           server_map_routes_alike(&handover->map, map) &&
           server_map_namesake(&handover->map, at.pool, map) == CONFIG_NO_POOL;
}

/* Whether the server's keys are given up in every handover, rather than waited for. */
static bool has_run_out(const struct review *review, int endpoint)
{
    for (size_t i = 0; i < review->manager->count; i++) {
        if (!handover_has_member(&review->manager->handovers[i], endpoint))
            continue;
        enum handover_phase phase = earliest_phase(review, i);
        if (phase != HANDOVER_IGNORED && phase != HANDOVER_DELETING)
            return false;
    }
    return true;
}

/* Another address of the same memcached, which a pool lists, or SERVER_MAP_NO_ENDPOINT. */
static int find_alias(const struct review *review, int endpoint)
{
    const struct snapshot *snapshot = review->snapshot;
    uint64_t cache = review->previous->endpoints[endpoint].server->cache;
    for (size_t i = 0; !snapshot->endpoints[endpoint].is_listed && i < snapshot->endpoint_count;
         i++) {
        if (snapshot->endpoints[i].is_listed && snapshot->endpoints[i].cache == cache)
            return (int)i;
    }
    return SERVER_MAP_NO_ENDPOINT;
}

/* The handover lasts, since nothing else would keep its old copies from being used again. */
static void report_stranded(const struct review *review, const struct handover *handover,
                            struct server *server)
{
    if (server->given_up_at >= handover->began || !hands_over(review->snapshot->config))
        return;
    server->given_up_at = handover->began;
    review->manager->history.abandoned++;
    review->manager->reported_servers++;
    LOG_LIMITED(LOG_WARNING,
                "`handover` has ended, and gave up the keys that had not moved off server %s, "
                "which cannot be swept",
                server->name);
}

static void review_member(const struct review *review, struct handover *handover,
                          struct location at, enum handover_phase phase)
{
    int endpoint = server_map_endpoint(&handover->map, at);
    struct server *server = review->previous->endpoints[endpoint].server;
    int64_t left_at = handover->map.config->pools[at.pool].servers[at.server].left_at;
    int alias = find_alias(review, endpoint);
    if (alias != SERVER_MAP_NO_ENDPOINT) {
        handover->map.endpoints[at.pool][at.server] = alias;
        return;
    }
    if (server->replaced_at >= (left_at != 0 ? left_at : handover->began) &&
        !is_still_in_pool(review, handover, at)) {
        review->manager->history.abandoned +=
            handover_phase_is_readable(phase) && !server->is_swept;
        LOG_LIMITED(handover_phase_is_readable(phase) ? LOG_WARNING : LOG_INFO,
                    "another process now has the address of server %s, so nothing more is "
                    "handed over from it",
                    server->name);
        server->is_swept = true;
    } else if (is_removed(review, endpoint) &&
               ((server->is_out && has_other_copies(review, handover, at)) ||
                is_zone_removed(review, handover, at))) {
        server->is_swept = true;
    } else if (phase == HANDOVER_DELETING && is_removed(review, endpoint) &&
               (server->is_out || sweep_is_refused(review->manager->sweep, endpoint)) &&
               has_run_out(review, endpoint)) {
        invalidation_server_is_unknown(server, "its handover ran out");
    } else {
        if (phase == HANDOVER_DELETING && review->snapshot->endpoints[endpoint].is_listed &&
            sweep_is_refused(review->manager->sweep, endpoint))
            report_stranded(review, handover, server);
        return;
    }
    handover->map.endpoints[at.pool][at.server] = SERVER_MAP_NO_ENDPOINT;
}

static void on_swept(void *context, int endpoint, int64_t began_before)
{
    struct handover_manager *manager = context;
    manager->router->current->endpoints[endpoint].server->is_swept = true;
    for (size_t i = 0; i < manager->count; i++) {
        struct handover *handover = &manager->handovers[i];
        HANDOVER_EACH_MEMBER (handover, at) {
            if (handover->began < began_before &&
                server_map_endpoint(&handover->map, at) == endpoint)
                handover->map.endpoints[at.pool][at.server] = SERVER_MAP_NO_ENDPOINT;
        }
    }
    tell_news(manager);
}

static void release(struct handover_manager *manager, const struct server *server,
                    const struct config_server *written, bool is_loss)
{
    struct handover_history *history = &manager->history;
    /* One that has never answered, as at a mistyped address, has no keys that we know of. */
    bool has_answered = server->confirmed_at != 0;
    bool is_swept =
        !has_answered || (server->is_swept && !journal_summarise(server->journal).needs_purge);
    history->release_count += history->release_count < HANDOVER_RELEASES_MAX;
    memmove(&history->releases[1], &history->releases[0],
            (history->release_count - 1) * sizeof *history->releases);
    history->releases[0] = (struct released_server){
        .time = time(NULL), .is_swept = is_swept, .given_up = server->keys_given_up};
    memcpy(history->releases[0].name, server->name, sizeof server->name);
    (void)snprintf(history->releases[0].address, HANDOVER_ADDRESS_SIZE, "%s",
                   written->address.text);
    history->abandoned += is_loss && !is_swept;
    const char *why =
        is_swept ? "it holds no more keys" : "the keys that it still has are given up";
    log_line(is_loss && !is_swept ? LOG_WARNING : LOG_INFO, "server %s can be switched off: %s",
             server->name, has_answered ? why : "it has never answered");
}

/* As the latest handover that has the endpoint lists it, or NULL. */
static const struct config_server *find_member(const struct snapshot *snapshot, int endpoint)
{
    for (const struct handover *handover = snapshot->handovers;
         handover < snapshot->handovers + snapshot->handover_count; handover++) {
        HANDOVER_EACH_MEMBER (handover, at) {
            if (server_map_endpoint(&handover->map, at) == endpoint)
                return &handover->map.config->pools[at.pool].servers[at.server];
        }
    }
    return NULL;
}

static void review_servers(const struct review *review)
{
    const struct snapshot *previous = review->previous;
    for (size_t i = 0; i < previous->endpoint_count; i++) {
        if (review->snapshot->endpoints[i].is_listed) {
            review->snapshot->endpoints[i].server->is_swept = false;
            review->snapshot->endpoints[i].server->keys_given_up = 0;
        }
        if (!previous->endpoints[i].server || review->snapshot->endpoints[i].server)
            continue;
        const struct config_server *member = find_member(previous, (int)i);
        int alias = find_alias(review, (int)i);
        if (alias != SERVER_MAP_NO_ENDPOINT)
            log_line(LOG_INFO, "address %s is no longer used, but its memcached is, as server %s",
                     previous->endpoints[i].server->name,
                     review->snapshot->endpoints[alias].server->name);
        else if (member)
            release(review->manager, previous->endpoints[i].server, member,
                    hands_over(review->snapshot->config));
    }
}

/* Handovers */

/* Before a change, or a longer `handover`, lets them be read again. */
static void purge_unknown_copies(const struct review *review, struct handover *handover)
{
    if (!handover->has_unknown_copies)
        return;
    handover->has_unknown_copies = false;
    HANDOVER_EACH_MEMBER (handover, at) {
        struct server *server =
            review->previous->endpoints[server_map_endpoint(&handover->map, at)].server;
        invalidation_server_is_unknown(server, "mcring was killed after its handover had run out");
    }
}

/* Returns false if the change moves no key that anybody cares for. */
static bool begin_handover(const struct review *review)
{
    struct handover_manager *manager = review->manager;
    memmove(&manager->handovers[1], &manager->handovers[0],
            manager->count++ * sizeof(struct handover));
    handover_init(&manager->handovers[0], &review->previous->map, &review->snapshot->map,
                  review->began);
    manager->handovers[0].inherited_at = review->inherited_at;
    if (handover_is_empty(&manager->handovers[0]) ||
        earliest_phase(review, 0) == HANDOVER_IGNORED) {
        remove_handover(manager, 0);
        return false;
    }
    for (size_t i = manager->count - 1; i > 0; i--) {
        purge_unknown_copies(review, &manager->handovers[i]);
        if (earliest_phase(review, i) != HANDOVER_HOME &&
            handover_covers(&manager->handovers[0], &manager->handovers[i]))
            remove_handover(manager, i);
    }
    manager->history.begun++;
    return true;
}

/* Nothing would say any more which of its servers' keys are old copies. */
static void abandon_oldest(const struct review *review)
{
    struct handover_manager *manager = review->manager;
    const struct handover *handover = &manager->handovers[manager->count - 1];
    log_line(LOG_WARNING,
             "more than %d changes are being handed over at once, so the servers of the oldest are "
             "purged",
             SNAPSHOT_HANDOVERS_MAX);
    HANDOVER_EACH_MEMBER (handover, at) {
        struct server *server =
            review->previous->endpoints[server_map_endpoint(&handover->map, at)].server;
        invalidation_server_is_unknown(server, "its handover was cut short");
    }
    remove_handover(manager, manager->count - 1);
}

static void review_handovers(const struct review *review)
{
    struct handover_manager *manager = review->manager;
    for (size_t i = manager->count; i-- > 0;) {
        struct handover *handover = &manager->handovers[i];
        enum handover_phase phase = earliest_phase(review, i);
        if (handover_phase_is_readable(phase))
            purge_unknown_copies(review, handover);
        HANDOVER_EACH_MEMBER (handover, at)
            review_member(review, handover, at, phase);
        if (phase == HANDOVER_IGNORED || handover_is_empty(handover))
            remove_handover(manager, i);
    }
    if (manager->count > SNAPSHOT_HANDOVERS_MAX)
        abandon_oldest(review);
}

static char *describe_beginning(const struct snapshot *snapshot)
{
    int64_t rollout = 0;
    int64_t longest = 0;
    for (unsigned i = 0; i < snapshot->config->pool_count; i++) {
        if (!handover_phase_is_readable(snapshot->handovers[0].phases[i]))
            continue;
        struct config_pool terms = handover_terms(&snapshot->handovers[0], &snapshot->map, i);
        rollout = terms.rollout > rollout ? terms.rollout : rollout;
        longest = terms.handover > longest ? terms.handover : longest;
    }
    if (longest == 0)
        return NULL;
    char clock[16];
    time_t then = time(NULL) + (rollout + SECOND / 2) / SECOND;
    (void)strftime(clock, sizeof clock, "%H:%M:%S", gmtime_r(&then, &(struct tm){0}));
    char *wait = value_duration.describe(&rollout);
    char *length = value_duration.describe(&longest);
    char *text = rollout > 0 ? must_format("the new routing takes over in %s, at %s UTC, and keys "
                                           "are then handed over for up to %s",
                                           wait, clock, length)
                             : must_format("keys are handed over for up to %s", length);
    free(wait);
    free(length);
    return text;
}

static void report_completion(struct handover_manager *manager)
{
    const struct sweep_totals *totals = sweep_totals(manager->sweep);
    uint64_t keys =
        totals->losses[SWEEP_LOSS_TIME] + totals->losses[SWEEP_LOSS_ROOM] - manager->reported_keys;
    uint64_t servers = manager->history.abandoned - manager->reported_servers;
    manager->reported_keys += keys;
    manager->reported_servers += servers;
    char *some = keys > 0 ? must_format("%" PRIu64 " keys, and ", keys) : NULL;
    if (servers > 0)
        log_line(LOG_WARNING,
                 "the handover is complete, but it gave up %sthe keys that were left on %" PRIu64
                 " server%s that could not be swept",
                 some ? some : "", servers, plural(servers));
    else if (keys > 0)
        log_line(LOG_WARNING, "the handover is complete, but it gave up %" PRIu64 " keys", keys);
    else
        log_line(LOG_INFO, "the handover is complete");
    free(some);
}

static void conclude(const struct review *review)
{
    struct handover_manager *manager = review->manager;
    review_servers(review);
    if (manager->is_under_way && review->snapshot->handover_count == 0) {
        /* This thread has no other use for the buffers in which the sweep moved values. */
        heap_trim(&manager->router->loop->heap);
        report_completion(manager);
    }
    manager->is_under_way = review->snapshot->handover_count > 0;
}

char *handover_manager_prepare(struct handover_manager *manager, struct snapshot *snapshot,
                               const struct snapshot *previous)
{
    if (!previous)
        return NULL;
    int64_t now = clock_now();
    struct review review = {manager, snapshot, previous, now, now - manager->lapse, 0};
    manager->lapse = 0;
    /* Rounded up, so that nothing is looked for after `until`. */
    if (!manager->router->current && !manager->has_resumed)
        review.inherited_at = time(NULL) + 1;
    manager->has_changed = false;
    note_progress(&review);
    bool has_begun = begin_handover(&review);
    review_handovers(&review);

    manager->next_phase = INT64_MAX;
    for (size_t i = 0; i < manager->count; i++) {
        snapshot_add_handover(snapshot, previous, &manager->handovers[i], find_phases(&review, i),
                              find_pauses(&review, &manager->handovers[i]));
    }
    if (manager->next_phase == INT64_MAX)
        evtimer_del(manager->timer);
    else
        loop_set_timer(manager->timer, manager->next_phase - review.now);

    conclude(&review);
    handover_tally_follow(&manager->history.tally, snapshot);
    has_begun &= manager->count > 0 && manager->handovers[0].began == review.began;
    return has_begun ? describe_beginning(snapshot) : NULL;
}

/* In a cluster */

static struct handover *find_handover(struct handover *handovers, size_t count, int64_t began)
{
    for (size_t i = 0; i < count; i++) {
        if (handovers[i].began == began)
            return &handovers[i];
    }
    return NULL;
}

/* What this member has found out as the coordinator may not be in the state yet. */
static void keep_findings(struct handover *handover, const struct handover *own,
                          const struct snapshot *snapshot)
{
    handover->swept_at = own->swept_at;
    HANDOVER_EACH_MEMBER (handover, at) {
        int endpoint = server_map_endpoint(&own->map, at);
        if (endpoint == SERVER_MAP_NO_ENDPOINT || snapshot_has_endpoint(snapshot, (size_t)endpoint))
            handover->map.endpoints[at.pool][at.server] = endpoint;
    }
}

char *handover_manager_follow(struct handover_manager *manager, struct snapshot *snapshot,
                              const struct snapshot *previous)
{
    size_t count = snapshot->handover_count;
    struct handover *copies = must_calloc(count, sizeof *copies);
    size_t begun = 0;
    for (size_t i = 0; i < count; i++) {
        const struct handover *own =
            find_handover(manager->handovers, manager->count, snapshot->handovers[i].began);
        handover_init_copy(&copies[i], &snapshot->handovers[i]);
        if (own)
            keep_findings(&copies[i], own, snapshot);
        snapshot->handovers[i].swept_at = copies[i].swept_at;
        begun += !own;
    }
    while (manager->count > 0)
        remove_handover(manager, manager->count - 1);
    memcpy(manager->handovers, copies, count * sizeof *copies);
    free(copies);
    manager->count = count;
    manager->history.begun += begun;
    manager->has_changed = false;
    if (previous)
        conclude(&(struct review){manager, snapshot, previous, clock_now(), 0, 0});
    manager->is_under_way = count > 0;
    handover_tally_follow(&manager->history.tally, snapshot);
    return begun > 0 ? describe_beginning(snapshot) : NULL;
}

const struct handover *handover_manager_remainder(struct handover_manager *manager, int64_t began)
{
    struct snapshot *snapshot = manager->router->current;
    struct review review = {manager, snapshot, snapshot, clock_now(), 0, 0};
    struct handover *handover = find_handover(manager->handovers, manager->count, began);
    if (!handover)
        return NULL;
    note_progress(&review);
    enum handover_phase phase = earliest_phase(&review, (size_t)(handover - manager->handovers));
    HANDOVER_EACH_MEMBER (handover, at)
        review_member(&review, handover, at, phase);
    return phase == HANDOVER_IGNORED || handover_is_empty(handover) ? NULL : handover;
}

void handover_manager_resume(struct handover_manager *manager, const struct snapshot *saved,
                             int64_t lapse)
{
    for (; manager->count < saved->handover_count; manager->count++)
        handover_init_copy(&manager->handovers[manager->count], &saved->handovers[manager->count]);
    manager->history.begun = manager->count;
    manager->is_under_way = manager->count > 0;
    manager->has_resumed = true;
    manager->lapse = lapse;
}

void handover_manager_settle(struct handover_manager *manager)
{
    sweep_review(manager->sweep);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    tell_news(argument);
}

bool handover_manager_has_change(const struct handover_manager *manager)
{
    return manager->has_changed;
}

const struct handover_history *handover_manager_history(const struct handover_manager *manager)
{
    return &manager->history;
}

const struct sweep *handover_manager_sweep(const struct handover_manager *manager)
{
    return manager->sweep;
}

struct handover_manager *handover_manager_new(struct router *router, void (*on_news)(void *context),
                                              void *context)
{
    struct handover_manager *manager = must_calloc(1, sizeof *manager);
    manager->router = router;
    manager->sweep = sweep_new(router, &(struct sweep_callbacks){on_swept, tell_news, manager});
    manager->timer = must(evtimer_new(router->loop->base, on_timer, manager));
    manager->on_news = on_news;
    manager->context = context;
    return manager;
}

void handover_manager_free(struct handover_manager *manager)
{
    while (manager->count > 0)
        remove_handover(manager, 0);
    sweep_free(manager->sweep);
    event_free(manager->timer);
    free(manager);
}
