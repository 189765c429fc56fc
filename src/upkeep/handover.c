#include "upkeep/handover.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/heap.h"
#include "base/log.h"
#include "config/config.h"
#include "config/values.h"
#include "net/loop.h"
#include "proxy/router.h"
#include "route/server.h"
#include "upkeep/sweep.h"

/* Eras past this many are swept without waiting, so that their number stays under the limit. */
#define ERAS_UNHURRIED 16

struct handover {
    struct router *router;
    struct sweep *sweep;
    struct era eras[ROUTING_ERAS_MAX + 1]; /* the latest first */
    size_t count;
    struct event *timer;
    int64_t next_phase;
    bool has_changed;
    bool is_under_way;
    struct handover_history history;
    uint64_t reported_keys; /* these two were given up by handovers that are complete */
    uint64_t reported_servers;
    void (*on_news)(void *context);
    void *context;
};

/* One call of handover_prepare. */
struct review {
    struct handover *handover;
    struct routing *routing;
    const struct routing *previous; /* it has every era's servers */
    int64_t now;
    int64_t inherited_at; /* for the era that it begins */
};

static void remove_era(struct handover *handover, size_t index)
{
    era_fini(&handover->eras[index]);
    memmove(&handover->eras[index], &handover->eras[index + 1],
            (--handover->count - index) * sizeof(struct era));
}

static void tell_news(void *context)
{
    struct handover *handover = context;
    handover->has_changed = true;
    handover->on_news(handover->context);
}

/* Phases */

static void review_again_in(const struct review *review, int64_t wait)
{
    if (wait < review->handover->next_phase - review->now)
        review->handover->next_phase = review->now + wait;
}

/* The era of `previous` has no rollout, but other proxies may be in theirs. */
static int64_t pause_left(const struct review *review, const struct era *era, unsigned pool)
{
    return era_paused_for(&review->routing->config->pools[pool]) - (review->now - era->ended);
}

/* The caller frees them. */
static enum era_phase *find_phases(const struct review *review, size_t index)
{
    struct handover *handover = review->handover;
    const struct era *era = &handover->eras[index];
    const struct view *view = &review->routing->view;
    enum era_phase *phases = must_calloc(view->config->pool_count, sizeof *phases);
    for (unsigned i = 0; i < view->config->pool_count; i++) {
        if (!era_concerns(era, view, i))
            continue;
        int64_t lasts;
        struct config_pool terms = era_terms(era, view, i);
        phases[i] = era_phase_at(&terms, review->now - era->ended, &lasts);
        review_again_in(review, lasts);
        /* In the pause, another proxy may still put keys there. */
        if (index >= ERAS_UNHURRIED && phases[i] == ERA_READABLE && pause_left(review, era, i) <= 0)
            phases[i] = ERA_SWEEPING;
        if (index >= ERAS_UNHURRIED && phases[i] == ERA_CLOSED)
            phases[i] = ERA_DELETING;
    }
    return phases;
}

/* The phase of the pool that is least far on, or ERA_IGNORED. */
static enum era_phase earliest_phase(const struct review *review, size_t index)
{
    enum era_phase *phases = find_phases(review, index);
    enum era_phase earliest = ERA_IGNORED;
    for (size_t i = 0; i < review->routing->config->pool_count; i++) {
        if (phases[i] != ERA_IGNORED && (earliest == ERA_IGNORED || phases[i] < earliest))
            earliest = phases[i];
    }
    free(phases);
    return earliest;
}

/* The caller frees them. */
static bool *find_pauses(const struct review *review, const struct era *era)
{
    size_t count = review->routing->config->pool_count;
    bool *pauses = must_calloc(count, sizeof *pauses);
    for (unsigned i = 0; i < count; i++) {
        int64_t left = pause_left(review, era, i);
        pauses[i] = left > 0 && era_concerns(era, &review->routing->view, i);
        if (pauses[i])
            review_again_in(review, left);
    }
    return pauses;
}

/* Only an era that is being swept is extended, so that one which has run out stays so. */
static void note_progress(const struct review *review)
{
    struct handover *handover = review->handover;
    const struct routing *previous = review->previous;
    for (size_t i = 0; i < previous->era_count; i++) {
        for (size_t pool = 0; pool < previous->config->pool_count; pool++) {
            if (previous->eras[i].phases[pool] == ERA_SWEEPING)
                handover->eras[i].swept_at = sweep_totals(handover->sweep)->progress_at;
        }
    }
}

/* Members */

/* With no handover, nobody expects keys to be kept. */
static bool hands_over(const struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (config->pools[i].handover != CONFIG_OFF)
            return true;
    }
    return false;
}

static bool is_still_in_pool(const struct review *review, const struct era *era, struct location at)
{
    const struct view *view = &review->routing->view;
    int pool = config_find_pool(view->config, era->view.config->pools[at.pool].name);
    for (size_t i = 0; pool != CONFIG_NO_POOL && i < view->config->pools[pool].server_count; i++) {
        if (view->endpoints[pool][i] == view_endpoint(&era->view, at))
            return true;
    }
    return false;
}

/* Whether the server's keys are given up in every era, rather than waited for. */
static bool has_run_out(const struct review *review, int endpoint)
{
    for (size_t i = 0; i < review->handover->count; i++) {
        if (!era_has_member(&review->handover->eras[i], endpoint))
            continue;
        enum era_phase phase = earliest_phase(review, i);
        if (phase != ERA_IGNORED && phase != ERA_DELETING)
            return false;
    }
    return true;
}

/* Another address of the same memcached, which a pool lists, or VIEW_NO_ENDPOINT. */
static int find_twin(const struct review *review, int endpoint)
{
    const struct routing *routing = review->routing;
    uint64_t cache = review->previous->endpoints[endpoint].server->cache;
    for (size_t i = 0; !routing->endpoints[endpoint].is_listed && i < routing->endpoint_count;
         i++) {
        if (routing->endpoints[i].is_listed && routing->endpoints[i].cache == cache)
            return (int)i;
    }
    return VIEW_NO_ENDPOINT;
}

/* The era lasts, since nothing else would keep its old copies from being used again. */
static void report_stranded(const struct review *review, const struct era *era,
                            struct server *server)
{
    if (server->given_up_at >= era->ended || !hands_over(review->routing->config))
        return;
    server->given_up_at = era->ended;
    review->handover->history.abandoned++;
    review->handover->reported_servers++;
    LOG_LIMITED(LOG_WARNING,
                "`handover` has ended, and gave up the keys that had not moved off server %s, "
                "which cannot be swept",
                server->name);
}

static void review_member(const struct review *review, struct era *era, struct location at,
                          enum era_phase phase)
{
    int endpoint = view_endpoint(&era->view, at);
    struct server *server = review->previous->endpoints[endpoint].server;
    int64_t left_at = era->view.config->pools[at.pool].servers[at.server].left_at;
    int twin = find_twin(review, endpoint);
    if (twin != VIEW_NO_ENDPOINT) {
        era->view.endpoints[at.pool][at.server] = twin;
        return;
    }
    if (server->replaced_at >= (left_at != 0 ? left_at : era->ended) &&
        !is_still_in_pool(review, era, at)) {
        review->handover->history.abandoned += era_phase_is_readable(phase) && !server->is_swept;
        LOG_LIMITED(era_phase_is_readable(phase) ? LOG_WARNING : LOG_INFO,
                    "another process now has the address of server %s, so nothing more is "
                    "handed over from it",
                    server->name);
        server->is_swept = true;
    } else if (phase == ERA_DELETING && !review->routing->endpoints[endpoint].server &&
               (server->is_out || sweep_is_refused(review->handover->sweep, endpoint)) &&
               has_run_out(review, endpoint)) {
        journal_mark_all(server->journal);
    } else {
        if (phase == ERA_DELETING && review->routing->endpoints[endpoint].is_listed &&
            sweep_is_refused(review->handover->sweep, endpoint))
            report_stranded(review, era, server);
        return;
    }
    era->view.endpoints[at.pool][at.server] = VIEW_NO_ENDPOINT;
}

static void on_swept(void *context, int endpoint, int64_t ended_before)
{
    struct handover *handover = context;
    handover->router->current->endpoints[endpoint].server->is_swept = true;
    for (size_t i = 0; i < handover->count; i++) {
        struct era *era = &handover->eras[i];
        ERA_EACH_MEMBER (era, at) {
            if (era->ended < ended_before && view_endpoint(&era->view, at) == endpoint)
                era->view.endpoints[at.pool][at.server] = VIEW_NO_ENDPOINT;
        }
    }
    tell_news(handover);
}

static void release(struct handover *handover, const struct server *server,
                    const struct config_server *written, bool is_loss)
{
    struct handover_history *history = &handover->history;
    /* One that has never answered, as at a mistyped address, has no keys that we know of. */
    bool has_answered = server->confirmed_at != 0;
    bool is_swept =
        !has_answered || (server->is_swept && !journal_summarise(server->journal).needs_purge);
    history->release_count += history->release_count < HANDOVER_RELEASES_MAX;
    memmove(&history->releases[1], &history->releases[0],
            (history->release_count - 1) * sizeof *history->releases);
    history->releases[0] = (struct handover_release){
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

/* As the latest era that has the endpoint lists it, or NULL. */
static const struct config_server *find_member(const struct routing *routing, int endpoint)
{
    for (const struct era *era = routing->eras; era < routing->eras + routing->era_count; era++) {
        ERA_EACH_MEMBER (era, at) {
            if (view_endpoint(&era->view, at) == endpoint)
                return &era->view.config->pools[at.pool].servers[at.server];
        }
    }
    return NULL;
}

static void review_servers(const struct review *review)
{
    const struct routing *previous = review->previous;
    for (size_t i = 0; i < previous->endpoint_count; i++) {
        if (review->routing->endpoints[i].is_listed) {
            review->routing->endpoints[i].server->is_swept = false;
            review->routing->endpoints[i].server->keys_given_up = 0;
        }
        if (!previous->endpoints[i].server || review->routing->endpoints[i].server)
            continue;
        const struct config_server *member = find_member(previous, (int)i);
        int twin = find_twin(review, (int)i);
        if (twin != VIEW_NO_ENDPOINT)
            log_line(LOG_INFO, "address %s is no longer used, but its memcached is, as server %s",
                     previous->endpoints[i].server->name,
                     review->routing->endpoints[twin].server->name);
        else if (member)
            release(review->handover, previous->endpoints[i].server, member,
                    hands_over(review->routing->config));
    }
}

/* Eras */

/* Returns false if the change moves no key that anybody cares for. */
static bool begin_era(const struct review *review)
{
    struct handover *handover = review->handover;
    memmove(&handover->eras[1], &handover->eras[0], handover->count++ * sizeof(struct era));
    era_init(&handover->eras[0], &review->previous->view, &review->routing->view, review->now);
    handover->eras[0].inherited_at = review->inherited_at;
    if (era_is_empty(&handover->eras[0]) || earliest_phase(review, 0) == ERA_IGNORED) {
        remove_era(handover, 0);
        return false;
    }
    for (size_t i = handover->count - 1; i > 0; i--) {
        if (earliest_phase(review, i) != ERA_HOME &&
            era_covers(&handover->eras[0], &handover->eras[i]))
            remove_era(handover, i);
    }
    handover->history.begun++;
    return true;
}

/* Nothing would say any more which of its servers' keys are old copies. */
static void abandon_oldest(const struct review *review)
{
    struct handover *handover = review->handover;
    const struct era *era = &handover->eras[handover->count - 1];
    log_line(LOG_WARNING,
             "more than %d changes are being handed over at once, so the servers of the oldest are "
             "purged",
             ROUTING_ERAS_MAX);
    ERA_EACH_MEMBER (era, at) {
        struct server *server = review->previous->endpoints[view_endpoint(&era->view, at)].server;
        server->purge_cause = "its handover was cut short";
        journal_mark_all(server->journal);
    }
    remove_era(handover, handover->count - 1);
}

static void review_eras(const struct review *review)
{
    struct handover *handover = review->handover;
    for (size_t i = handover->count; i-- > 0;) {
        struct era *era = &handover->eras[i];
        enum era_phase phase = earliest_phase(review, i);
        ERA_EACH_MEMBER (era, at)
            review_member(review, era, at, phase);
        if (phase == ERA_IGNORED || era_is_empty(era))
            remove_era(handover, i);
    }
    if (handover->count > ROUTING_ERAS_MAX)
        abandon_oldest(review);
}

static char *describe_beginning(const struct routing *routing)
{
    int64_t rollout = 0;
    int64_t longest = 0;
    for (unsigned i = 0; i < routing->config->pool_count; i++) {
        if (!era_phase_is_readable(routing->eras[0].phases[i]))
            continue;
        struct config_pool terms = era_terms(&routing->eras[0], &routing->view, i);
        rollout = terms.rollout > rollout ? terms.rollout : rollout;
        longest = terms.handover > longest ? terms.handover : longest;
    }
    if (longest == 0)
        return NULL;
    char clock[16];
    time_t then = time(NULL) + (rollout + SECOND / 2) / SECOND;
    (void)strftime(clock, sizeof clock, "%H:%M:%S", gmtime_r(&then, &(struct tm){0}));
    char *wait = value_duration.describe(&rollout, NULL);
    char *length = value_duration.describe(&longest, NULL);
    char *text = rollout > 0 ? must_format("the new routing takes over in %s, at %s UTC, and keys "
                                           "are then handed over for up to %s",
                                           wait, clock, length)
                             : must_format("keys are handed over for up to %s", length);
    free(wait);
    free(length);
    return text;
}

static void report_completion(struct handover *handover)
{
    const struct sweep_totals *totals = sweep_totals(handover->sweep);
    uint64_t keys =
        totals->losses[SWEEP_LOSS_TIME] + totals->losses[SWEEP_LOSS_ROOM] - handover->reported_keys;
    uint64_t servers = handover->history.abandoned - handover->reported_servers;
    handover->reported_keys += keys;
    handover->reported_servers += servers;
    char *some = keys > 0 ? must_format("%" PRIu64 " keys, and ", keys) : NULL;
    if (servers > 0)
        log_line(LOG_WARNING,
                 "the handover is complete, but it gave up %sthe keys that were left on %" PRIu64
                 " server%s that could not be swept",
                 some ? some : "", servers, servers == 1 ? "" : "s");
    else if (keys > 0)
        log_line(LOG_WARNING, "the handover is complete, but it gave up %" PRIu64 " keys", keys);
    else
        log_line(LOG_INFO, "the handover is complete");
    free(some);
}

char *handover_prepare(struct handover *handover, struct routing *routing,
                       const struct routing *previous)
{
    if (!previous)
        return NULL;
    struct review review = {handover, routing, previous, clock_now(), 0};
    /* Rounded up, so that nothing is looked for after `until`. */
    if (!handover->router->current)
        review.inherited_at = time(NULL) + 1;
    handover->has_changed = false;
    note_progress(&review);
    bool has_begun = begin_era(&review);
    review_eras(&review);

    handover->next_phase = INT64_MAX;
    for (size_t i = 0; i < handover->count; i++) {
        routing_add_era(routing, previous, &handover->eras[i], find_phases(&review, i),
                        find_pauses(&review, &handover->eras[i]));
    }
    if (handover->next_phase == INT64_MAX)
        evtimer_del(handover->timer);
    else
        loop_set_timer(handover->timer, handover->next_phase - review.now);

    review_servers(&review);
    if (handover->is_under_way && handover->count == 0) {
        /* This thread has no other use for the buffers in which the sweep moved values. */
        heap_trim(&handover->router->loop->heap);
        report_completion(handover);
    }
    handover->is_under_way = handover->count > 0;
    has_begun &= handover->count > 0 && handover->eras[0].ended == review.now;
    return has_begun ? describe_beginning(routing) : NULL;
}

void handover_settle(struct handover *handover)
{
    sweep_review(handover->sweep);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    tell_news(argument);
}

bool handover_has_change(const struct handover *handover)
{
    return handover->has_changed;
}

const struct handover_history *handover_history(const struct handover *handover)
{
    return &handover->history;
}

const struct sweep *handover_sweep(const struct handover *handover)
{
    return handover->sweep;
}

struct handover *handover_new(struct router *router, void (*on_news)(void *context), void *context)
{
    struct handover *handover = must_calloc(1, sizeof *handover);
    handover->router = router;
    handover->sweep = sweep_new(router, &(struct sweep_owner){on_swept, tell_news, handover});
    handover->timer = must(evtimer_new(router->loop->base, on_timer, handover));
    handover->on_news = on_news;
    handover->context = context;
    return handover;
}

void handover_free(struct handover *handover)
{
    while (handover->count > 0)
        remove_era(handover, 0);
    sweep_free(handover->sweep);
    event_free(handover->timer);
    free(handover);
}
