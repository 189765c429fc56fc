#include "admin/findings.h"

#include <inttypes.h>
#include <stdlib.h>

#include "admin/findings_cluster.h"
#include "admin/remarks.h"
#include "admin/status.h"
#include "base/alloc.h"
#include "config/config.h"

#define NOT_PROBED "has yet to answer a new probe"

static void append(struct sentences *sentences, const char *text)
{
    sentences->all = must_grow(sentences->all, sentences->count, sizeof(char *));
    sentences->all[sentences->count++] = must(strdup(text));
}

void findings_add(struct findings *findings, unsigned lists, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *text = must_vformat(format, values);
    va_end(values);
    if (lists & PROBLEM) {
        size_t count = findings->problems.count;
        findings->subjects = must_grow(findings->subjects, count, sizeof *findings->subjects);
        findings->subjects[count] = findings->subject;
        append(&findings->problems, text);
    }
    if (lists & UNFINISHED)
        append(&findings->unfinished, text);
    free(text);
}

static void judge_proxy(struct findings *findings, const struct status *status)
{
    const struct status_history *history = status->history;
    if (!status->workers_are_turning)
        findings_add(findings, BOTH, "a worker thread has stalled, so its clients wait");
    if (history->is_draining)
        findings_add(findings, BOTH, "the proxy is stopping");
    if (history->state_problem)
        findings_add(findings, PROBLEM,
                     "the state cannot be written in %s, so a restart may forget stale keys and "
                     "handovers: %s",
                     history->state_dir, history->state_problem);
    if (history->is_upgrading)
        findings_add(findings, UNFINISHED, "an upgrade is under way");
    else if (history->upgrade_problem)
        findings_add(findings, PROBLEM, "the last upgrade failed: %.*s",
                     (int)strcspn(history->upgrade_problem, "\n"), history->upgrade_problem);
    if (!status->is_settled)
        findings_add(findings, UNFINISHED,
                     "requests from before the latest change are still in flight");
}

static void judge_file(struct findings *findings, const struct status *status)
{
    static const char *const texts[] = {
        [FILE_LOADING] = "the file is being loaded",
        [FILE_REJECTED] = "the file has failed to load; correct it, and reload",
        [FILE_AWAITS_WATCH] = "the file has changed, and will be loaded once it is at rest",
        [FILE_AWAITS_SIGNAL] = "the file has changed, but the proxy has not been told; send SIGHUP",
    };
    const char *errors = status->history->last_reload_text;
    findings->subject = (struct subject){.part = "reload"};
    if (status->history->last_reload_failed)
        findings_add(findings, PROBLEM, "the last reload failed: %.*s", (int)strcspn(errors, "\n"),
                     errors);
    enum file_state state = status->source->check_file(status->source->context);
    if (state != FILE_APPLIED)
        findings_add(findings, UNFINISHED, "%s", texts[state]);
    findings->is_file_rejected = state == FILE_REJECTED;
}

static void judge_health(struct remarks *remarks, const struct status *status,
                         const struct status_server *server)
{
    if (server->state == SERVER_LEAVING)
        remarks_add(remarks, BOTH, "has left DNS, and keeps its place in case it returns");
    else if (server->state == SERVER_UNRESOLVED)
        remarks_add(remarks, BOTH, "is unresolved: its name gives no usable address");
    else if (server->is_returning)
        remarks_add(remarks, BOTH, "answers again, but has not been put back in service yet");
    else if (server->state == SERVER_OUT)
        remarks_add(remarks, BOTH, "is out: %s", server->problem ? server->problem : "no answer");
    else if (server->state == SERVER_FAILING)
        remarks_add(remarks, BOTH, "is failing: a request to it has failed");
    else if (server->probed_at == 0 || server->probed_at < status->asked_at)
        remarks_add(remarks, UNFINISHED, NOT_PROBED);
}

static void judge_journal(struct remarks *remarks, const struct status_server *server)
{
    bool is_zoned = remarks->pool->zone != NULL;
    bool cannot_list = server->dialect.version[0] && !dialect_has(&server->dialect, CAN_LIST);
    const char *remedy = is_zoned && remarks->pool->zone_count > 1
                             ? "restart it, and the other zones will refill it"
                             : "restart it when you can spare its items";
    if (server->journal.needs_purge && cannot_list)
        remarks_add(remarks, BOTH,
                    "has to be purged of keys that may be stale, but cannot list its keys; %s",
                    remedy);
    else if (server->journal.needs_purge)
        remarks_add(remarks, BOTH, "has to be purged of keys that may be stale");
    if (server->journal.stale > 0)
        *remarks_add(remarks, UNFINISHED, "has stale keys to %s",
                     is_zoned ? "be copied again or deleted" : "delete") =
            (struct figure){FIGURE_KEYS_LEFT, server->journal.stale};
}

static void judge_member(struct remarks *remarks, const struct status *status,
                         const struct status_member *member)
{
    struct figure done = {FIGURE_PERCENT_DONE, (uint64_t)(100 * member->progress)};
    struct figure delay = {member->rollout_left > 0 ? FIGURE_SECONDS_LEFT : FIGURE_NONE,
                           member->rollout_left};
    if (member->why_unread && member->refill == REFILL_RUNNING)
        *remarks_add(remarks, BOTH, "is not read: %s", member->why_unread) = done;
    else if (member->why_unread)
        *remarks_add(remarks, BOTH, "is not read: %s", member->why_unread) = delay;
    else if (member->refill == REFILL_RUNNING)
        *remarks_add(remarks, BOTH, "is read, and is being refilled with keys that it lacks") =
            done;
    else if (member->refill == REFILL_WAITING)
        remarks_add(remarks, BOTH, "is read, and waits to be refilled with keys that it lacks");
    else if (member->has_gap)
        remarks_add(remarks, BOTH,
                    "lacks some keys, as its refill could not list every server of another zone");
    else if (member->is_busy || member->read_at < status->asked_at)
        remarks_add(remarks, UNFINISHED, NOT_PROBED);
    else if (member->lacked_room)
        remarks_add(remarks, PROBLEM,
                    "had no room for some keys in its refill, so those have one copy fewer");
}

/* A server is said to be unread only where nothing else about it implies that. */
static void judge_servers(struct findings *findings, const struct status *status,
                          const struct status_pool *pool)
{
    struct remarks remarks = {.pool = pool->config};
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct status_server *server = &pool->servers[i];
        size_t said = remarks.count;
        remarks.address = server->config->address.text;
        judge_health(&remarks, status, server);
        if (pool->config->zone && remarks.count == said && !server->journal.needs_purge)
            judge_member(&remarks, status, &server->member);
        if (!server->is_repeat)
            judge_journal(&remarks, server);
    }
    remarks_finish(&remarks, findings);
}

static void judge_copies(struct findings *findings, const struct status_pool *pool)
{
    const char *name = pool->config->name;
    if (pool->copies.none > 0)
        findings_add(findings, PROBLEM, "pool %s: %.3g%% of the keys have no complete copy", name,
                     100 * pool->copies.none);
    if (pool->copies.single > 0)
        findings_add(findings, PROBLEM, "pool %s: %.3g%% of the keys have only one readable copy",
                     name, 100 * pool->copies.single);
}

static void judge_pool(struct findings *findings, const struct status *status,
                       const struct status_pool *pool)
{
    const char *name = pool->config->title;
    findings->subject = (struct subject){.part = "pools", .pool = pool->config};
    if (pool->config->zone_count > 1)
        judge_copies(findings, pool);
    if (pool->server_count == 0)
        findings_add(findings, BOTH, "pool %s has no servers: none is discovered", name);
    judge_servers(findings, status, pool);
    const char *phase = handover_phase_names[pool->phase];
    if (pool->phase_left > 0)
        findings_add(findings, UNFINISHED,
                     "pool %s: a handover is in the phase `%s` (at most %" PRIu64 "s more)", name,
                     phase, pool->phase_left);
    else if (pool->phase != HANDOVER_IGNORED)
        findings_add(findings, UNFINISHED, "pool %s: a handover is in the phase `%s`", name, phase);
}

static void judge_sweep(struct findings *findings, const struct status_handover *handover)
{
    static const char *const obstacles[SWEEP_STATE_COUNT] = {
        [SWEEP_REFUSED] = "it cannot list its keys",
        [SWEEP_FAILED] = "the list of its keys broke off",
        [SWEEP_OUT] = "it does not answer",
    };
    uint64_t found = 0;
    uint64_t done = 0;
    struct remarks remarks = {0};
    findings->subject = (struct subject){.part = "handover"};
    for (size_t i = 0; i < handover->owner_count; i++) {
        const struct status_owner *owner = &handover->owners[i];
        remarks.pool = owner->pool;
        remarks.address = owner->config->address.text;
        found += owner->sweep.found;
        done += owner->sweep.done;
        if (obstacles[owner->sweep.state])
            remarks_add(&remarks, BOTH, "cannot be swept: %s", obstacles[owner->sweep.state]);
        else if (owner->is_draining)
            remarks_add(&remarks, UNFINISHED, "is draining, and must keep running");
        else if (owner->is_removed)
            remarks_add(&remarks, UNFINISHED, "is removed, but must keep running");
    }
    remarks_finish(&remarks, findings);
    if (handover->owner_count > 0)
        findings_add(
            findings, UNFINISHED,
            "%zu server%s yet to be swept (%" PRIu64 " keys found so far, %" PRIu64 " done)",
            handover->owner_count, handover->owner_count == 1 ? " has" : "s have", found, done);
}

void findings_init(struct findings *findings, const struct status *status)
{
    *findings = (struct findings){0};
    judge_proxy(findings, status);
    judge_file(findings, status);
    for (size_t i = 0; i < status->pool_count; i++)
        judge_pool(findings, status, &status->pools[i]);
    judge_sweep(findings, &status->handover);
    findings->subject = (struct subject){.part = "cluster"};
    if (status->cluster)
        findings_judge_cluster(findings, status);
}

static void free_sentences(struct sentences *sentences)
{
    for (size_t i = 0; i < sentences->count; i++)
        free(sentences->all[i]);
    free(sentences->all);
}

void findings_fini(struct findings *findings)
{
    free(findings->subjects);
    free_sentences(&findings->problems);
    free_sentences(&findings->unfinished);
}
