#include "cluster/admission.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "copies/router.h"

/* The coordinator reads the stamps this often anyway, so that a flush or an eviction is made good.
 */
#define STAMP_RENEWAL (30 * SECOND)

int64_t admission_permit(const struct admission *admission)
{
    return admission->is_admitted
               ? MAX(admission->vouched_until, admission->presence->vouched_until)
               : 0;
}

void admission_withdraw(struct admission *admission)
{
    if (admission->is_admitted)
        admission->waiting_since = 0;
    admission->is_admitted = false;
    admission->router->group->agreement.permit = 0;
}

/* Takes `state`. */
static void set_state(struct admission *admission, json_t *state)
{
    json_decref(admission->state);
    admission->state = state;
}

bool admission_assume(struct admission *admission, const json_t *founding)
{
    if (!follower_open(admission->follower, founding))
        return false;
    set_state(admission, document_draft(founding));
    admission->is_provisional = true;
    return true;
}

void admission_fini(struct admission *admission)
{
    json_decref(admission->state);
    json_decref(admission->considered);
}

/* The state in etcd */

static bool is_named(const struct admission *admission, const json_t *state)
{
    const json_t *members = json_object_get(json_object_get(state, "fencing"), "members");
    return (int64_t)field_bits(json_object_get(members, admission->presence->id), "lease") ==
           admission->presence->lease;
}

static void adopt(struct admission *admission, json_t *state)
{
    bool has_gone_back = field_number(state, "epoch") < admission->acknowledged;
    if (has_gone_back || field_number(state, "agreed") > admission->acknowledged)
        admission_withdraw(admission);
    if (has_gone_back)
        admission->acknowledged = 0;
    set_state(admission, json_incref(state));
    admission->is_provisional = false;
    admission->is_expelled = is_named(admission, state);
    if (!admission->is_expelled)
        admission->fence = field_number(state, "fence");
}

const char *admission_judge(struct admission *admission, const json_t *state)
{
    admission->problem = NULL;
    if (field_number(state, "format") > CLUSTER_FORMAT)
        admission->problem = "a newer release of mcring has changed its format; upgrade this one";
    else if (state && !follower_open(admission->follower, state))
        admission->problem =
            "its state is damaged, or has a placement that only a newer release knows";
    return admission->problem;
}

void admission_consider(struct admission *admission)
{
    struct presence *presence = admission->presence;
    json_t *state = presence->directory.state;
    bool has_joined = admission->join != presence->joins;
    if (!presence->is_online || (!has_joined && state == admission->considered))
        return;
    json_decref(admission->considered);
    admission->considered = json_incref(state);
    admission->join = presence->joins;
    bool is_entitled = clock_now() < admission_permit(admission);
    /* Unless the member has left, only an expulsion takes its record, and that raises the fence. */
    presence->has_gone_back |= has_joined && presence->record_revision == 0 &&
                               !field_flag(presence->record, "has_left") && presence->joins > 1 &&
                               field_number(state, "fence") <= admission->fence;
    bool is_outdated = admission->state && state_is_later(admission->state, state);
    admission->must_restore = is_entitled && (is_outdated || presence->has_gone_back);
    presence->has_gone_back &= is_entitled;
    /* It then goes on as if it had lost etcd, until the others pass it by. */
    if (admission_judge(admission, state))
        admission->must_restore = false;
    else if (state && !(is_entitled && is_outdated))
        adopt(admission, state);
    else if (!is_entitled)
        admission_withdraw(admission);
}

/* Takes `state`. */
static void write_state(struct admission *admission, json_t *state)
{
    struct etcd_txn *txn = presence_txn_new(admission->presence);
    presence_put_state(admission->presence, txn, state);
    presence_commit(admission->presence, &admission->call, txn);
    json_decref(state);
}

static void restore(struct admission *admission)
{
    struct presence *presence = admission->presence;
    if (field_flag(presence->directory.state, "restored") &&
        !state_is_later(admission->state, presence->directory.state)) {
        admission->must_restore = presence->has_gone_back = false;
        return;
    }
    LOG_LIMITED(LOG_WARNING, "etcd has lost some or all of the cluster's state; putting it back");
    json_t *state = document_draft(admission->state);
    field_set_flag(state, "restored", true);
    write_state(admission, state);
}

/* Stamps show that the cluster has run before. Members that still do put the state back. */
static void found(struct admission *admission, const json_t *founding, struct stamp latest)
{
    bool is_known =
        latest.fence == 0 || latest.digest == (uint64_t)field_number(founding, "digest");
    if (admission->outdated_since == 0)
        admission->outdated_since = clock_now();
    bool is_moving_in = admission->presence->is_moving_in && admission->is_provisional;
    if (!is_known && !is_moving_in && clock_now() - admission->outdated_since < admission->lease)
        return;
    json_t *state = document_draft(founding);
    int64_t epoch = (int64_t)latest.epoch + (latest.fence == 0 || !is_known);
    field_set_number(state, "epoch", epoch);
    field_set_number(state, "agreed", epoch);
    field_set_number(state, "fence", MAX((int64_t)latest.fence, 1));
    field_set_flag(state, "restored", latest.fence != 0);
    bool purges = latest.fence != 0 && latest.digest == 0;
    json_t *server;
    SERVERS_EACH (state, address, server) {
        if (purges)
            json_object_set_new(
                server, "purge",
                json_pack("{sI ss}", "number", clock_unix(), "scope", purge_scope_name(PURGE_ALL)));
    }
    if (purges)
        LOG_LIMITED(LOG_WARNING,
                    "etcd has lost the cluster's state in an outage or a handover, and no "
                    "member has put it back; any server may hold stale keys, so all are purged");
    else if (latest.fence != 0)
        LOG_LIMITED(LOG_WARNING,
                    "founding the cluster %s afresh: its servers know it, but etcd at %s does not; "
                    "if it is still running, `cluster.etcd` is wrong",
                    admission->presence->directory.name, etcd_endpoint(admission->presence->etcd));
    else
        LOG_LIMITED(LOG_INFO, "founding the cluster %s", admission->presence->directory.name);
    write_state(admission, state);
}

/* The witnesses */

static bool stamps_are_later(const struct admission *admission)
{
    return (int64_t)witnesses_latest(admission->witnesses).epoch >
           field_number(admission->presence->directory.state, "epoch");
}

bool admission_trusts_etcd(const struct admission *admission)
{
    return admission->is_admitted ||
           (witnesses_are_read(admission->witnesses, admission->waiting_since) &&
            !stamps_are_later(admission));
}

static struct witness_plan plan_stamps(struct admission *admission, bool leads, bool may_stamp)
{
    const struct presence *presence = admission->presence;
    const json_t *state = admission->state;
    int64_t now = clock_now();
    bool is_calm = state_is_calm(state);
    struct witness_plan plan = {
        .timeout = presence->validity / 2,
        .own = {(uint64_t)admission->fence, (uint64_t)field_number(state, "agreed"),
                is_calm ? (uint64_t)field_number(state, "digest") : 0, 0},
    };
    if (!presence_is_in_doubt(presence) || admission->doubt_since == 0)
        admission->doubt_since = presence_is_in_doubt(presence) ? now : 0;
    if (admission->doubt_since != 0 || !admission->is_admitted)
        plan.period = presence->validity / 5;
    else if (leads)
        plan.period = json_object_get(state, "fencing") ? presence->validity / 40 : STAMP_RENEWAL;
    if (leads && may_stamp && !admission->is_provisional && admission_trusts_etcd(admission))
        plan.writes_until = presence->vouched_until;
    if (admission->doubt_since != 0)
        plan.writes_until = admission_permit(admission);
    plan.keeps_fence = json_object_get(state, "fencing") && !(leads && may_stamp);
    /* A permit costs a fence later, so a hiccup gets none. */
    if (is_calm && !presence->is_online && now < plan.writes_until &&
        now - admission->doubt_since > presence->validity / 2) {
        plan.own.permit = (uint64_t)presence->validity;
        admission->permitted = admission->fence;
    }
    return plan;
}

/* Members that have lost etcd say that they serve by the same layout, with nothing unfinished. */
static void start_on_permit(struct admission *admission, struct stamp latest)
{
    if (latest.permit < (uint64_t)admission->presence->validity ||
        latest.digest != (uint64_t)field_number(admission->state, "digest") ||
        !state_is_calm(admission->state) || !witnesses_permit(admission->witnesses, latest))
        return;
    log_line(LOG_INFO, "serving without etcd, as the other members do with the same servers");
    json_t *state = document_draft(admission->state);
    admission->fence = (int64_t)latest.fence;
    admission->acknowledged = (int64_t)latest.epoch;
    field_set_number(state, "fence", admission->fence);
    field_set_number(state, "epoch", admission->acknowledged);
    field_set_number(state, "agreed", admission->acknowledged);
    set_state(admission, state);
    admission->is_admitted = true;
}

static void seek_admission(struct admission *admission, const json_t *founding, bool is_settled)
{
    struct presence *presence = admission->presence;
    struct stamp latest = witnesses_latest(admission->witnesses);
    const json_t *stored = presence->directory.state;
    if (!witnesses_are_read(admission->witnesses, admission->waiting_since) || admission->problem)
        return;
    if (!presence->is_online) {
        if (admission->is_provisional && is_settled)
            start_on_permit(admission, latest);
        return;
    }
    if (!stored || stamps_are_later(admission)) {
        /* The watch may only be a step behind the stamps. */
        if (stored && admission->outdated_since == 0)
            admission->outdated_since = clock_now();
        if (founding && !presence_awaits(presence, &admission->call) &&
            (!stored || clock_now() - admission->outdated_since > admission->lease))
            found(admission, founding, latest);
        return;
    }
    admission->outdated_since = 0;
    admission->is_admitted =
        is_settled && !admission->is_provisional && !admission->is_expelled &&
        admission->acknowledged >= field_number(admission->state, "agreed") &&
        follower_is_in_step(admission->follower, admission->router->current, admission->state);
}

void admission_attend(struct admission *admission, const json_t *founding, bool is_settled,
                      bool leads, bool may_stamp)
{
    struct presence *presence = admission->presence;
    if (!admission->is_admitted && admission->waiting_since == 0)
        admission->waiting_since = clock_now();
    if (admission->must_restore && presence->is_online &&
        !presence_awaits(presence, &admission->call))
        restore(admission);
    witnesses_follow(admission->witnesses, admission->state);
    if (!admission->is_admitted)
        seek_admission(admission, founding, is_settled);
    struct witness_plan plan = plan_stamps(admission, leads, may_stamp);
    plan.since = admission->is_admitted ? admission->doubt_since : admission->waiting_since;
    witnesses_attend(admission->witnesses, &plan);
    int64_t vouched_at = witnesses_vouched_at(admission->witnesses, (uint64_t)admission->fence);
    if (vouched_at != 0 && admission->is_admitted)
        admission->vouched_until = MAX(admission->vouched_until, vouched_at + presence->validity);
}
