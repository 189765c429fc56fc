#include "base/lasting.h"
#include "cluster/parts.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "background/handover_manager.h"
#include "background/health.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "cluster/debts.h"
#include "cluster/resize.h"
#include "config/config.h"
#include "copies/agreement.h"
#include "refill/roster.h"

#define TICK (100 * MILLISECOND)
#define TICK_BUSY (20 * MILLISECOND)
/* At the start it waits this long for etcd, before it listens without a state. */
#define START_PATIENCE SECOND
#define LOOK_LENGTH (10 * SECOND)
#define LEAVE_PATIENCE (4 * SECOND)

static struct snapshot *snapshot_of(const struct cluster *cluster)
{
    return cluster->host.router->current;
}

static struct agreement *agreement_of(const struct cluster *cluster)
{
    return &cluster->host.router->group->agreement;
}

void cluster_nudge(struct cluster *cluster)
{
    loop_defer(cluster->host.router->loop, PHASE_CLIENTS, &cluster->review);
}

/* Its own file */

static void write_layout(struct cluster *cluster)
{
    const struct admission *admission = &cluster->admission;
    const json_t *state = admission->is_provisional ? NULL : admission->state;
    json_decref(cluster->layout);
    json_decref(cluster->founding);
    cluster->founding = NULL;
    cluster->layout =
        layout_write(ring_set_config(cluster->follower.own), json_object_get(state, "layout"),
                     cluster->host.resolve, cluster->host.context);
    cluster->digest = layout_digest(cluster->layout);
    cluster->offered_under = field_number(state, "digest");
    cluster->presence.own_layout = state ? NULL : cluster->layout;
}

static const json_t *founding_of(struct cluster *cluster)
{
    if (!cluster->founding)
        cluster->founding = resize_found(&cluster->follower, cluster->layout, cluster->previous);
    return cluster->founding;
}

/* In another etcd, it would put the state back, and lead a second cluster on the same servers. */
static void follow_etcd_settings(struct cluster *cluster, const struct config *config)
{
    struct presence *presence = &cluster->presence;
    if (presence->is_online && config->cluster.name &&
        !etcd_shares_endpoint(presence->etcd, config))
        LOG_LIMITED(LOG_WARNING,
                    "`cluster.etcd` has none of the endpoints in use, so it may be another etcd; "
                    "this proxy stays with %s until it restarts",
                    etcd_endpoint(presence->etcd));
    else
        etcd_configure(presence->etcd, config);
}

void cluster_offer(struct cluster *cluster, struct ring_set *own, const struct ring_set *previous)
{
    const struct config *config = ring_set_config(own);
    follow_etcd_settings(cluster, config);
    follower_set_own(&cluster->follower, own);
    if (previous)
        cluster->previous = layout_write(ring_set_config(previous), NULL, cluster->host.resolve,
                                         cluster->host.context);
    write_layout(cluster);
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    free(cluster->name);
    cluster->name = must_format("%s/%s", host, config->listeners[0].address.text);
    cluster_nudge(cluster);
}

/* Until etcd gives it a state, its own file's is all that it has to reach the witnesses by. */
static void review_state(struct cluster *cluster)
{
    struct admission *admission = &cluster->admission;
    const struct presence *presence = &cluster->presence;
    bool has_waited = presence->is_online || clock_now() - cluster->started_at > START_PATIENCE;
    if (admission->state ? admission->is_provisional && !admission->is_admitted &&
                               field_number(admission->state, "digest") != cluster->digest
                         : has_waited)
        admission_assume(admission, founding_of(cluster));
    if (!admission->state || admission->is_provisional)
        return;
    json_decref(cluster->previous);
    cluster->previous = NULL;
    if (cluster->offered_under != field_number(admission->state, "digest"))
        write_layout(cluster);
}

/* Snapshots */

bool cluster_can_build(const struct cluster *cluster)
{
    return cluster->admission.state != NULL;
}

bool cluster_wants_snapshot(const struct cluster *cluster)
{
    static const char *const fields[] = {"epoch", "moved", "digest"};
    const json_t *state = cluster->admission.state;
    bool is_wanted =
        snapshot_of(cluster)->agreed && field_number(state, "base") == field_number(state, "moved");
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        is_wanted |=
            field_number(state, fields[i]) != field_number(cluster->follower.installed, fields[i]);
    return is_wanted;
}

/* Writes that wait for a server to go out, or for a commit, would keep the pause from beginning. */
bool cluster_wants_pause(const struct cluster *cluster)
{
    const json_t *state = cluster->admission.state;
    const json_t *installed = cluster->follower.installed;
    if (!installed || !snapshot_of(cluster)->config->has_zones ||
        field_number(state, "moved") == field_number(installed, "moved") ||
        agreement_is_awaited(cluster->host.router))
        return false;
    json_t *server;
    SERVERS_EACH (state, address, server) {
        if (json_object_get(server, "out") &&
            !json_object_get(document_server(installed, address), "out"))
            return false;
    }
    return true;
}

struct ring_set *cluster_ring_set(struct cluster *cluster)
{
    struct follower *follower = &cluster->follower;
    return follower_open(follower, cluster->admission.state) ? follower->ring_set : NULL;
}

struct snapshot *cluster_build(struct cluster *cluster, struct snapshot_plan plan,
                               struct snapshot *previous)
{
    json_t *state = cluster->admission.state;
    struct snapshot *snapshot = follower_build(&cluster->follower, state, plan, previous);
    /* After an upgrade, its record may have acknowledged an epoch whose debts are still unpaid. */
    if (!previous)
        debts_count(snapshot);
    if (!follower_is_in_step(&cluster->follower, snapshot, state))
        admission_withdraw(&cluster->admission);
    follower_share_doubts(&cluster->follower, snapshot, state, cluster->presence.id);
    cluster->unsettled_since = clock_now();
    cluster_nudge(cluster);
    return snapshot;
}

void cluster_settle(struct cluster *cluster)
{
    const struct snapshot *snapshot = snapshot_of(cluster);
    int64_t epoch = field_number(cluster->follower.installed, "epoch");
    cluster->unsettled_since = 0;
    debts_note_change(snapshot);
    /* A first probe may find that a server has the debts of another address. */
    if (!snapshot->has_pending &&
        (epoch != cluster->admission.acknowledged || !cluster->has_served)) {
        debts_count(snapshot);
        cluster->admission.acknowledged = epoch;
    }
    cluster_nudge(cluster);
}

static bool is_settled(const struct cluster *cluster)
{
    return cluster->unsettled_since == 0 && !snapshot_of(cluster)->has_pending;
}

/* What requests go by */

/* Whether a condition has held for longer than a request may wait. */
static bool is_overdue(const struct cluster *cluster, int64_t *since, bool holds)
{
    const struct config *config = snapshot_of(cluster)->config;
    int64_t patience = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        patience = MAX(patience, config->pools[i].timeout);
    return has_lasted(since, holds, MIN(patience, cluster->admission.lease));
}

static void report_permit(struct cluster *cluster, bool is_refusing)
{
    bool was_refusing = agreement_of(cluster)->permit_is_overdue;
    if (cluster->leaves_by != 0 || is_refusing == was_refusing)
        return;
    cluster->permits_lost += is_refusing && cluster->has_served;
    if (is_refusing)
        LOG_LIMITED(LOG_ERROR, "not serving: this proxy cannot tell that it is in step with the "
                               "cluster, so reads miss and writes fail");
    else
        LOG_LIMITED(LOG_INFO, "serving, in step with the cluster");
}

/* Doubts go first, since a commit may rest on them. */
static void publish(struct cluster *cluster)
{
    struct router *router = cluster->host.router;
    struct agreement *agreement = agreement_of(cluster);
    const json_t *state = cluster->admission.state;
    int64_t now = clock_now();
    bool was_waiting = now > agreement->permit || agreement_is_awaited(router);
    follower_share_doubts(&cluster->follower, router->current, state, cluster->presence.id);
    if (field_number(state, "base") == field_number(cluster->follower.installed, "moved"))
        agreement->agreed_number = router->current->number;
    agreement->permit = cluster->has_stopped ? 0 : admission_permit(&cluster->admission);
    bool is_refusing = is_overdue(cluster, &cluster->unpermitted_since, now > agreement->permit);
    report_permit(cluster, is_refusing);
    agreement->permit_is_overdue = is_refusing || cluster->leaves_by != 0;
    agreement->commit_is_overdue =
        is_overdue(cluster, &cluster->held_since, agreement_is_awaited(router));
    is_overdue(cluster, &cluster->uncommitted_since, !state_is_committed(state));
    cluster->has_served |= now <= agreement->permit;
    /* A worker may have found the permit run out, an instant before it was renewed. */
    if (was_waiting || presence_is_in_doubt(&cluster->presence)) {
        router_wake(router);
        router->group->wake_all(router->group);
    }
}

/* Its servers */

/* Another member has seen a server fail, so this one need not wait for its next probe. Returns
 * whether any write may be waiting for a server to go out. */
static bool hear_suspicions(struct cluster *cluster)
{
    const struct snapshot *snapshot = snapshot_of(cluster);
    bool is_any_failing = false;
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (!server)
            continue;
        int64_t count =
            field_number(document_server(cluster->admission.state, server->name), "suspects");
        if (count > server->share.suspects && !server->is_down)
            server->complaints |= COMPLAINT_FAILED;
        server->share.suspects = count;
        is_any_failing |=
            clock_now() - server->failing_since < 2 * snapshot->endpoints[i].timeout + SECOND;
    }
    health_hear_complaints(cluster->host.health);
    return is_any_failing;
}

static json_t *write_record(const struct cluster *cluster)
{
    const struct admission *admission = &cluster->admission;
    json_t *record = must(json_pack("{si ss si}", "format", CLUSTER_FORMAT, "version",
                                    MCRING_VERSION, "pid", (int)getpid()));
    field_set_text(record, "name", cluster->name);
    field_set_text(record, "zone", ring_set_config(cluster->follower.own)->zone);
    field_set_number(record, "validity", cluster->presence.validity);
    field_set_number(record, "epoch", admission->is_provisional ? 0 : admission->acknowledged);
    field_set_number(record, "digest", cluster->digest);
    if (admission->state && cluster->digest != field_number(admission->state, "digest"))
        json_object_set(record, "layout", cluster->layout);
    field_set_number(record, "permitted", admission->permitted);
    field_set_number(record, "vouches", cluster->vouches);
    const struct presence *presence = &cluster->presence;
    field_set_flag(record, "is_flapping",
                   presence->rejoined_after < admission->lease &&
                       clock_now() - presence->joined_at < admission->lease);
    field_set_flag(record, "is_leaving", cluster->leaves_by != 0);
    field_set_flag(record, "has_left", cluster->has_handed_all);
    if (snapshot_of(cluster) && !admission->is_provisional)
        debts_report(record, snapshot_of(cluster), admission->state, cluster->has_handed_all);
    return record;
}

/* The rest of the cluster */

static void on_farewell(struct presence_call *call, bool has_succeeded)
{
    (void)has_succeeded;
    CONTAINER_OF(call, struct cluster, farewell)->has_left = true;
}

static void attend_leaving(struct cluster *cluster)
{
    struct presence *presence = &cluster->presence;
    if (cluster->has_left || cluster->farewell.is_pending)
        return;
    if (clock_now() > cluster->leaves_by) {
        log_line(LOG_WARNING,
                 "cannot take leave of the cluster in time, so it will treat this as a crash");
        cluster->has_left = true;
    } else if (presence->joins == 0 && !cluster->has_served) {
        cluster->has_left = true;
    } else if (!presence->is_online) {
        return;
    } else if (!cluster->has_handed_all) {
        cluster->has_handed_all =
            !snapshot_of(cluster) ||
            handoff_send_all(&cluster->handoff, presence, snapshot_of(cluster));
    } else if (presence_has_reported(presence)) {
        presence_revoke(presence, &cluster->farewell, presence->lease);
    }
}

static void note_leading(struct cluster *cluster, bool leads)
{
    struct agreement *agreement = agreement_of(cluster);
    if (leads != agreement->leads && cluster->leaves_by == 0)
        LOG_LIMITED(LOG_INFO, "this proxy is %s the coordinator", leads ? "now" : "no longer");
    agreement->leads = leads;
    bool is_leading = agreement_lets_lead(cluster->host.router) && is_settled(cluster);
    if (is_leading && !cluster->was_leading) {
        handover_manager_settle(cluster->host.manager);
        roster_settle(cluster->host.roster);
    }
    cluster->was_leading = is_leading;
}

static void attend_others(struct cluster *cluster)
{
    struct presence *presence = &cluster->presence;
    const struct admission *admission = &cluster->admission;
    const struct snapshot *snapshot = snapshot_of(cluster);
    bool is_current =
        presence->is_online && admission->state == presence->directory.state && snapshot;
    bool is_applied = is_current && is_settled(cluster) &&
                      admission->acknowledged == field_number(admission->state, "epoch");
    bool leads = is_current && agreement_of(cluster)->leads;
    if (is_current && cluster->leaves_by == 0 && leads && is_applied)
        handoff_take(&cluster->handoff, presence, snapshot);
    else if (is_current && cluster->leaves_by == 0 && !leads)
        handoff_send(&cluster->handoff, presence, snapshot, admission->state);
    presence->wants_whole = leads || clock_now() < cluster->looked_at + LOOK_LENGTH;
    /* Its old record stands until it can say what it owes. */
    if (snapshot || !admission->state || admission->acknowledged == 0)
        presence_report(presence, write_record(cluster));
    if (snapshot)
        note_leading(cluster,
                     is_current && !cluster->has_handed_all &&
                         coordinator_attend_election(&cluster->coordinator, presence->record));
    if (!leads || !agreement_of(cluster)->leads || !admission_trusts_etcd(admission))
        return;
    if (is_applied && cluster->leaves_by == 0)
        handoff_confirm(&cluster->handoff, presence);
    coordinator_step(&cluster->coordinator, presence->record,
                     is_applied && admission->is_admitted ? snapshot : NULL);
}

/* Returns whether to look again soon. */
static bool attend_self(struct cluster *cluster)
{
    struct admission *admission = &cluster->admission;
    struct router *router = cluster->host.router;
    bool needs_founding = !admission->is_admitted && cluster->presence.is_online;
    admission_attend(admission, needs_founding ? founding_of(cluster) : NULL, is_settled(cluster),
                     agreement_of(cluster)->leads, cluster->coordinator.may_stamp);
    publish(cluster);
    bool is_busy = debts_attend(router->current, admission->state, cluster->host.health);
    if (hear_suspicions(cluster) && router->current->config->has_zones) {
        router->group->wake_all(router->group);
        is_busy = true;
    }
    return is_busy || cluster->held_since != 0 || cluster->leaves_by != 0;
}

static void review(struct task *task)
{
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, review);
    struct presence *presence = &cluster->presence;
    if (!cluster->layout || cluster->host.router->is_ending)
        return;
    /* A member whose workers are stuck would only hold the others up again. */
    presence->is_held =
        cluster->has_left || (cluster->unsettled_since != 0 &&
                              clock_now() - cluster->unsettled_since > presence->validity);
    if (cluster->admission.is_expelled && presence->is_online)
        presence_rejoin(presence, "the coordinator has expelled this proxy");
    if (cluster->admission.problem && presence->is_online)
        presence_rejoin(presence, cluster->admission.problem);
    review_state(cluster);
    /* A move that was cut short would leave its lease behind. */
    cluster->has_stopped |=
        cluster->leaves_by != 0 && (cluster->host.router->job_keys == 0 ||
                                    clock_now() > cluster->leaves_by - LEAVE_PATIENCE * 3 / 4);
    bool is_busy = !snapshot_of(cluster) || attend_self(cluster);
    if (cluster->has_stopped)
        attend_leaving(cluster);
    if (!cluster->has_left && !cluster->farewell.is_pending)
        attend_others(cluster);
    loop_set_timer(cluster->timer, is_busy || cluster->coordinator.is_busy ? TICK_BUSY : TICK);
    cluster->host.on_news(cluster->host.context);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    cluster_nudge(argument);
}

static const char *judge_state(struct presence *presence, const json_t *state)
{
    return admission_judge(&CONTAINER_OF(presence, struct cluster, presence)->admission, state);
}

static void on_presence_news(struct presence *presence)
{
    struct cluster *cluster = CONTAINER_OF(presence, struct cluster, presence);
    admission_consider(&cluster->admission);
    cluster_nudge(cluster);
}

/* Its life */

void cluster_leave(struct cluster *cluster)
{
    if (cluster->leaves_by == 0)
        cluster->leaves_by = clock_now() + LEAVE_PATIENCE;
    cluster->has_left |= !cluster->layout;
    cluster_nudge(cluster);
}

bool cluster_has_left(const struct cluster *cluster)
{
    return cluster->has_left;
}

bool cluster_is_ready(const struct cluster *cluster)
{
    const struct admission *admission = &cluster->admission;
    return clock_now() <= agreement_of(cluster)->permit ||
           (admission->is_admitted &&
            (int64_t)witnesses_latest(cluster->witnesses).fence <= admission->fence);
}

const char *cluster_name(const struct cluster *cluster)
{
    return cluster->presence.directory.name;
}

const char *cluster_endpoint(const struct cluster *cluster)
{
    return etcd_endpoint(cluster->presence.etcd);
}

void cluster_look(struct cluster *cluster)
{
    cluster->looked_at = clock_now();
    cluster_nudge(cluster);
}

bool cluster_vouch(struct cluster *cluster)
{
    const json_t *state = cluster->admission.state;
    if (!cluster->presence.is_online || !json_object_get(state, "fencing"))
        return false;
    log_line(LOG_WARNING,
             "an operator says that the expelled members have stopped; going on without a fence");
    cluster->vouches = field_number(state, "fence");
    cluster_nudge(cluster);
    return true;
}

json_t *cluster_save(const struct cluster *cluster)
{
    const struct admission *admission = &cluster->admission;
    return must(json_pack("{ss ss sO? sb sI sI sI sI}", "name", cluster_name(cluster), "id",
                          cluster->presence.id, "state", admission->state, "is_provisional",
                          admission->is_provisional, "acknowledged", admission->acknowledged,
                          "fence", admission->fence, "permitted", admission->permitted, "permit",
                          admission_permit(admission)));
}

/* The new program has the old one's journals, and so may go on under its record. */
static void resume(struct cluster *cluster, const json_t *saved)
{
    struct admission *admission = &cluster->admission;
    json_t *state = json_object_get(saved, "state");
    (void)snprintf(cluster->presence.id, MEMBER_ID_SIZE, "%s", field_text(saved, "id"));
    admission->state = json_is_object(state) ? json_incref(state) : NULL;
    admission->is_provisional = field_flag(saved, "is_provisional");
    admission->acknowledged = field_number(saved, "acknowledged");
    admission->fence = field_number(saved, "fence");
    admission->permitted = field_number(saved, "permitted");
    admission->vouched_until = field_number(saved, "permit");
    admission->is_admitted = admission->vouched_until != 0;
}

struct cluster *cluster_new(const struct cluster_host *host, const struct config *config,
                            const json_t *saved)
{
    struct cluster *cluster = must_calloc(1, sizeof *cluster);
    struct router *router = host->router;
    int64_t lease = config->cluster.lease;
    cluster->host = *host;
    cluster->started_at = clock_now();
    cluster->witnesses = witnesses_new(router, config->cluster.name, &cluster->review);
    cluster->timer = must(evtimer_new(router->loop->base, on_timer, cluster));
    cluster->farewell.finish = on_farewell;
    task_init(&cluster->review, review);
    /* Half of the lease is for a member to apply a change, and the rest for a fence. */
    cluster->presence = (struct presence){.validity = lease * 2 / 5,
                                          .is_moving_in = host->is_moving_in,
                                          .on_news = on_presence_news,
                                          .judge = judge_state};
    (void)snprintf(cluster->presence.id, MEMBER_ID_SIZE, "%08" PRIx32 "%08" PRIx32, arc4random(),
                   arc4random());
    presence_init(&cluster->presence, router->loop, config);
    cluster->admission = (struct admission){router, &cluster->presence, &cluster->follower,
                                            cluster->witnesses, .lease = lease};
    cluster->coordinator =
        (struct coordinator){&cluster->presence, &cluster->follower, cluster->witnesses,
                             host->manager,      host->roster,       .lease = lease};
    if (saved)
        resume(cluster, saved);
    struct agreement *agreement = agreement_of(cluster);
    agreement->permit = 0;
    agreement->permit_length = cluster->presence.validity;
    agreement->leads = false;
    return cluster;
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    presence_fini(&cluster->presence);
    witnesses_free(cluster->witnesses);
    handoff_fini(&cluster->handoff);
    coordinator_fini(&cluster->coordinator);
    follower_fini(&cluster->follower);
    task_cancel(&cluster->review);
    event_free(cluster->timer);
    admission_fini(&cluster->admission);
    json_decref(cluster->layout);
    json_decref(cluster->previous);
    json_decref(cluster->founding);
    free(cluster->name);
    free(cluster);
}
