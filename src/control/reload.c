#include "control/reload.h"

#include "base/log.h"
#include "config/config.h"
#include "control/announcer.h"
#include "control/discovery.h"
#include "control/dns_cache.h"
#include "control/listeners.h"
#include "control/loader.h"
#include "control/notice.h"
#include "control/publisher.h"
#include "control/watch.h"

#define PAST_LIMITS                                                                                \
    "with the servers discovered so far, the rings are past their limits; change `points` or the " \
    "weights"

/* NULL until the start has worked. */
static struct ring_set *served(const struct reload *reload)
{
    return reload->publisher->ring_set;
}

static void give_up(struct reload *reload)
{
    reload->has_failed_start = !served(reload);
    if (reload->has_failed_start)
        return;
    if (reload->cause != CAUSE_DNS) {
        announcer_fail_reload(reload->announcer, reload->errors.text);
        dns_cache_keep_only(reload->dns_cache, served(reload));
    }
    discovery_retry(reload->discovery);
}

/* Applies all of a file but where it sends keys. Returns false, having changed nothing, if it
 * cannot. */
static bool apply_settings(struct reload *reload, const struct ring_set *ring_set)
{
    const struct config *config = ring_set_config(ring_set);
    if (!reload->listen(reload, config))
        return false;
    reload->applied_digest = watch_digest_loaded(reload->watch);
    log_set_format(config->log_format);
    announcer_note_load(reload->announcer, served(reload), ring_set);
    if (config->watch)
        watch_enable(reload->watch, reload->loop, reload_advance, reload);
    else
        watch_disable(reload->watch);
    return true;
}

static void apply_candidate(struct reload *reload)
{
    struct ring_set *ring_set = reload->candidate;
    struct ring_set *before = served(reload) ? ring_set_retain(served(reload)) : NULL;
    reload->candidate = NULL;
    reload->stage = STAGE_NONE;
    if (reload->cause == CAUSE_DNS)
        listeners_set_limits(reload->publisher->listeners, ring_set_config(ring_set));
    log_keep_warnings(&reload->errors);
    bool is_applied = reload->cause == CAUSE_DNS || apply_settings(reload, ring_set);
    log_keep_warnings(NULL);
    if (is_applied && reload->cause != CAUSE_DNS)
        announcer_note_warnings(reload->announcer, reload->errors.warnings);
    if (is_applied)
        announcer_note_change(reload->announcer, before, ring_set,
                              publisher_publish(reload->publisher, ring_set));
    else
        give_up(reload);
    ring_set_release(before);
    ring_set_release(ring_set);
}

/* Takes `ring_set`, which is NULL if the change has failed. */
static void propose(struct reload *reload, struct ring_set *ring_set, enum reload_stage stage)
{
    ring_set_release(reload->candidate);
    reload->candidate = ring_set;
    reload->stage = ring_set ? stage : STAGE_NONE;
    if (!ring_set)
        give_up(reload);
}

/* Gives `ring_set` the servers that DNS has now. */
static void discover(struct reload *reload, struct ring_set *ring_set)
{
    struct ring_set_changes changes;
    const struct config *config = publisher_config(reload->publisher);
    if (!discovery_expand(reload->discovery, ring_set, config, &changes)) {
        /* Only a load gets here: DNS alone can always keep the servers that are being served. */
        log_error(&reload->errors, PAST_LIMITS);
        propose(reload, NULL, STAGE_NONE);
    } else if (changes.count > 0) {
        reload->stage = STAGE_BUILDING;
        loader_derive(reload->loader, ring_set, changes, served(reload));
    } else {
        reload->stage = reload->cause == CAUSE_DNS ? STAGE_NONE : STAGE_READY;
        ring_set_changes_fini(&changes);
    }
}

static void load(struct reload *reload)
{
    reload->cause = reload->is_wanted ? CAUSE_ORDER : CAUSE_WATCH;
    reload->is_wanted = false;
    reload->stage = STAGE_LOADING;
    reload->errors.text[0] = reload->errors.warnings[0] = '\0';
    notice_reloading();
    watch_begin_load(reload->watch);
    loader_start(reload->loader, served(reload));
}

static bool can_apply(struct reload *reload)
{
    return reload->stage == STAGE_READY && publisher_admits(reload->publisher, reload->candidate);
}

/* Writes go on once every worker has the change, or it is not to be made. */
static void review_pause(struct reload *reload)
{
    struct publisher *publisher = reload->publisher;
    bool is_draining = reload->announcer->history.is_draining;
    bool is_done = workers_are_settled(publisher->workers) && !publisher_needs_pause(publisher);
    if (publisher->cluster ? is_done : is_draining || (reload->stage != STAGE_READY && is_done))
        write_pause_end(&publisher->pause);
}

void reload_advance(void *context)
{
    struct reload *reload = context;
    review_pause(reload);
    if (reload->announcer->history.is_draining) {
        /* The other members would wait for this one. */
        if (reload->publisher->cluster && served(reload))
            publisher_refresh(reload->publisher);
        return;
    }
    if (reload->stage == STAGE_RESOLVING && dns_cache_is_ready(reload->dns_cache))
        discover(reload, reload->candidate);
    if (can_apply(reload)) {
        apply_candidate(reload);
        review_pause(reload);
    }
    if (!served(reload))
        return;
    publisher_refresh(reload->publisher);
    if (reload->is_held)
        return;
    if ((reload->is_wanted || watch_has_change(reload->watch)) && reload->stage == STAGE_NONE &&
        !reload->announcer->load)
        load(reload);
    if (reload->stage == STAGE_NONE && discovery_is_due(reload->discovery) &&
        dns_cache_is_ready(reload->dns_cache)) {
        reload->cause = CAUSE_DNS;
        discover(reload, served(reload));
    }
}

void reload_take_ring_set(void *context, struct ring_set *ring_set)
{
    struct reload *reload = context;
    if (reload->stage == STAGE_BUILDING) {
        propose(reload, ring_set, STAGE_READY);
    } else if (!watch_end_load(reload->watch) && reload->cause == CAUSE_WATCH) {
        ring_set_release(ring_set);
        reload->stage = STAGE_NONE;
        announcer_drop_load(reload->announcer);
    } else {
        if (ring_set)
            dns_cache_request(reload->dns_cache, ring_set);
        if (ring_set && !served(reload))
            dns_cache_request_previous(reload->dns_cache, ring_set);
        propose(reload, ring_set, STAGE_RESOLVING);
    }
    reload_advance(reload);
}

enum file_state reload_check_file(const struct reload *reload)
{
    if (!served(reload) || reload->is_wanted || reload->announcer->load ||
        (reload->stage != STAGE_NONE && reload->cause != CAUSE_DNS))
        return FILE_LOADING;
    uint64_t digest = watch_digest_now(reload->watch);
    if (reload->announcer->history.last_reload_failed &&
        digest == watch_digest_loaded(reload->watch))
        return FILE_REJECTED;
    if (digest == reload->applied_digest)
        return FILE_APPLIED;
    return ring_set_config(served(reload))->watch ? FILE_AWAITS_WATCH : FILE_AWAITS_SIGNAL;
}

void reload_start(struct reload *reload, struct ring_set *ring_set)
{
    reload->cause = CAUSE_ORDER;
    reload->stage = STAGE_LOADING;
    reload_take_ring_set(reload, ring_set);
}

void reload_fini(struct reload *reload)
{
    ring_set_release(reload->candidate);
}
