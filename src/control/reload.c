#include "control/reload.h"

#include "base/log.h"
#include "config/config.h"
#include "control/announcer.h"
#include "control/discovery.h"
#include "control/listeners.h"
#include "control/loader.h"
#include "control/names.h"
#include "control/notice.h"
#include "control/publisher.h"
#include "control/watch.h"

#define PAST_LIMITS                                                                                \
    "with the servers discovered so far, the rings are past their limits; change `points` or the " \
    "weights"

/* NULL until the start has worked. */
static struct layout *served(const struct reload *reload)
{
    const struct routing *routing = reload->publisher->routing;
    return routing ? routing->view.layout : NULL;
}

static void give_up(struct reload *reload)
{
    reload->has_failed_start = !served(reload);
    if (reload->has_failed_start)
        return;
    if (reload->cause != CAUSE_DNS) {
        announcer_fail_reload(reload->announcer, reload->errors.text);
        names_keep_only(reload->names, served(reload));
    }
    discovery_retry(reload->discovery);
}

/* Applies all of a file but its routing. Returns false, having changed nothing, if it cannot. */
static bool apply_settings(struct reload *reload, const struct layout *layout)
{
    const struct config *config = layout_config(layout);
    if (!reload->listen(reload, config))
        return false;
    log_set_format(config->log_format);
    announcer_note_load(reload->announcer, served(reload), layout);
    if (config->watch)
        watch_enable(reload->watch, reload->loop, reload_advance, reload);
    else
        watch_disable(reload->watch);
    return true;
}

static void apply_candidate(struct reload *reload)
{
    struct layout *layout = reload->candidate;
    const struct layout *before = served(reload);
    reload->candidate = NULL;
    reload->stage = STAGE_NONE;
    if (reload->cause == CAUSE_DNS)
        listeners_set_limits(reload->publisher->listeners, layout_config(layout));
    if (reload->cause == CAUSE_DNS || apply_settings(reload, layout))
        announcer_note_change(reload->announcer, before, layout,
                              publisher_publish(reload->publisher, layout));
    else
        give_up(reload);
    layout_release(layout);
}

/* Takes `layout`, which is NULL if the change has failed. */
static void propose(struct reload *reload, struct layout *layout, enum reload_stage stage)
{
    layout_release(reload->candidate);
    reload->candidate = layout;
    reload->stage = layout ? stage : STAGE_NONE;
    if (!layout)
        give_up(reload);
}

/* Gives `layout` the servers that DNS has now. */
static void discover(struct reload *reload, struct layout *layout)
{
    struct layout_changes changes;
    const struct config *config = served(reload) ? layout_config(served(reload)) : NULL;
    if (!discovery_expand(reload->discovery, layout, config, &changes)) {
        /* Only a load gets here: DNS alone can always keep the servers that are being served. */
        log_error(&reload->errors, PAST_LIMITS);
        propose(reload, NULL, STAGE_NONE);
    } else if (changes.count > 0) {
        reload->stage = STAGE_BUILDING;
        loader_derive(reload->loader, layout, changes, served(reload));
    } else {
        reload->stage = reload->cause == CAUSE_DNS ? STAGE_NONE : STAGE_READY;
        layout_changes_fini(&changes);
    }
}

static void load(struct reload *reload)
{
    reload->cause = reload->is_wanted ? CAUSE_ORDER : CAUSE_WATCH;
    reload->is_wanted = false;
    reload->stage = STAGE_LOADING;
    reload->errors.text[0] = '\0';
    notice_reloading();
    watch_begin_load(reload->watch);
    loader_start(reload->loader, served(reload));
}

void reload_advance(void *context)
{
    struct reload *reload = context;
    if (reload->announcer->history.is_draining)
        return;
    if (reload->stage == STAGE_RESOLVING && names_are_ready(reload->names))
        discover(reload, reload->candidate);
    if (reload->stage == STAGE_READY && crew_is_settled(reload->publisher->crew))
        apply_candidate(reload);
    if (!served(reload))
        return;
    publisher_refresh(reload->publisher);
    if ((reload->is_wanted || watch_has_change(reload->watch)) && reload->stage == STAGE_NONE &&
        !reload->announcer->load)
        load(reload);
    if (reload->stage == STAGE_NONE && discovery_is_due(reload->discovery) &&
        names_are_ready(reload->names)) {
        reload->cause = CAUSE_DNS;
        discover(reload, served(reload));
    }
}

void reload_take_layout(void *context, struct layout *layout)
{
    struct reload *reload = context;
    if (reload->stage == STAGE_BUILDING) {
        propose(reload, layout, STAGE_READY);
    } else if (!watch_end_load(reload->watch) && reload->cause == CAUSE_WATCH) {
        layout_release(layout);
        reload->stage = STAGE_NONE;
        announcer_drop_load(reload->announcer);
    } else {
        if (layout)
            names_request(reload->names, layout);
        if (layout && !served(reload))
            names_request_previous(reload->names, layout);
        propose(reload, layout, STAGE_RESOLVING);
    }
    reload_advance(reload);
}

void reload_start(struct reload *reload, struct layout *layout)
{
    reload->cause = CAUSE_ORDER;
    reload->stage = STAGE_LOADING;
    reload_take_layout(reload, layout);
}

void reload_fini(struct reload *reload)
{
    layout_release(reload->candidate);
}
