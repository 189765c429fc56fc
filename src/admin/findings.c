#include "admin/findings.h"

#include <inttypes.h>
#include <stdlib.h>

#include "admin/status.h"
#include "base/alloc.h"
#include "config/config.h"

/* The lists that a sentence goes to. */
enum {
    PROBLEM = 1,
    UNFINISHED = 2,
};

static void append(struct sentences *sentences, const char *text)
{
    sentences->all = must_grow(sentences->all, sentences->count, sizeof(char *));
    sentences->all[sentences->count++] = must(strdup(text));
}

__attribute__((format(printf, 3, 4))) static void say(struct findings *findings, unsigned lists,
                                                      const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *text = must_vformat(format, values);
    va_end(values);
    if (lists & PROBLEM)
        append(&findings->problems, text);
    if (lists & UNFINISHED)
        append(&findings->unfinished, text);
    free(text);
}

static void judge_proxy(struct findings *findings, const struct status *status)
{
    if (!status->workers_are_turning)
        say(findings, PROBLEM | UNFINISHED, "a worker thread has stalled, so its clients wait");
    if (status->history->is_draining)
        say(findings, PROBLEM | UNFINISHED, "the proxy is stopping");
    if (!status->is_settled)
        say(findings, UNFINISHED, "requests from before the latest change are still in flight");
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
    if (status->history->last_reload_failed)
        say(findings, PROBLEM, "the last reload failed: %.*s", (int)strcspn(errors, "\n"), errors);
    enum file_state state = status->source->check_file(status->source->context);
    if (state != FILE_APPLIED)
        say(findings, UNFINISHED, "%s", texts[state]);
    findings->is_file_rejected = state == FILE_REJECTED;
}

/* In these, `who` names the server and its pool. */

static void judge_health(struct findings *findings, const struct status *status,
                         const struct status_server *server, const char *who)
{
    const unsigned both = PROBLEM | UNFINISHED;
    if (server->state == SERVER_LEAVING)
        say(findings, both, "%s has left DNS, and keeps its place in case it returns", who);
    else if (server->state == SERVER_UNRESOLVED)
        say(findings, both, "%s is unresolved: its name gives no usable address", who);
    else if (server->is_returning)
        say(findings, both, "%s answers again, but has not been put back in service yet", who);
    else if (server->state == SERVER_OUT)
        say(findings, both, "%s is out: %s", who, server->problem ? server->problem : "no answer");
    else if (server->state == SERVER_FAILING)
        say(findings, both, "%s is failing: a request to it has failed", who);
    else if (server->probed_at == 0 || server->probed_at < status->asked_at)
        say(findings, UNFINISHED, "%s has yet to answer a new probe", who);
}

static void judge_journal(struct findings *findings, const struct status_server *server,
                          const char *who)
{
    if (server->journal.needs_purge)
        say(findings, PROBLEM | UNFINISHED, "%s has to be purged of keys that may be stale%s", who,
            server->dialect.version[0] && !dialect_has(&server->dialect, CAN_LIST)
                ? ", but cannot list its keys"
                : "");
    if (server->journal.stale > 0)
        say(findings, UNFINISHED, "%s has stale keys to delete (%zu left)", who,
            server->journal.stale);
}

static void judge_member(struct findings *findings, const struct status *status,
                         const struct status_member *member, const char *who)
{
    struct fill_mark mark = member->mark;
    unsigned percent = (unsigned)(mark.progress * 100 / FILL_PROGRESS_MAX);
    if (member->why_unread && mark.state == FILL_FILLING)
        say(findings, PROBLEM | UNFINISHED, "%s is not read while it is being refilled (%u%%)", who,
            percent);
    else if (member->why_unread)
        say(findings, PROBLEM | UNFINISHED, "%s is not read: %s", who, member->why_unread);
    else if (mark.state == FILL_TOPPING || mark.state == FILL_DUE)
        say(findings, PROBLEM | UNFINISHED, "%s is being refilled with a lost server's keys (%u%%)",
            who, percent);
    else if (member->is_busy || member->read_at < status->asked_at)
        say(findings, UNFINISHED, "%s has yet to answer a new probe", who);
    else if (mark.state == FILL_GAP)
        say(findings, PROBLEM,
            "%s lacks some keys, as its refill could not list every server of another zone", who);
}

static void judge_pool(struct findings *findings, const struct status *status,
                       const struct status_pool *pool)
{
    const char *name = pool->config->title;
    if (pool->server_count == 0)
        say(findings, PROBLEM | UNFINISHED, "pool %s has no servers: none is discovered", name);
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct status_server *server = &pool->servers[i];
        char *who = must_format("pool %s: server %s", name, server->config->address.text);
        size_t said = findings->unfinished.count;
        judge_health(findings, status, server, who);
        if (pool->config->zone && findings->unfinished.count == said)
            judge_member(findings, status, &server->member, who);
        if (!server->is_repeat)
            judge_journal(findings, server, who);
        free(who);
    }
    if (pool->config->zone_count > 1 && pool->copies.none > 0)
        say(findings, PROBLEM, "pool %s: %.1f%% of the keys have no complete copy",
            pool->config->name, 100 * pool->copies.none);
    if (pool->config->zone_count > 1 && pool->copies.single > 0)
        say(findings, PROBLEM, "pool %s: %.0f%% of the keys have only one readable copy",
            pool->config->name, 100 * pool->copies.single);
    const char *phase = handover_phase_names[pool->phase];
    if (pool->phase_left > 0)
        say(findings, UNFINISHED,
            "pool %s: a handover is in the phase `%s` (at most %" PRIu64 "s more)", name, phase,
            pool->phase_left);
    else if (pool->phase != HANDOVER_IGNORED)
        say(findings, UNFINISHED, "pool %s: a handover is in the phase `%s`", name, phase);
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
    for (size_t i = 0; i < handover->owner_count; i++) {
        const struct status_owner *owner = &handover->owners[i];
        const char *address = owner->config->address.text;
        found += owner->sweep.found;
        done += owner->sweep.done;
        if (obstacles[owner->sweep.state])
            say(findings, PROBLEM | UNFINISHED, "pool %s: server %s cannot be swept: %s",
                owner->pool, address, obstacles[owner->sweep.state]);
        else if (owner->is_removed)
            say(findings, UNFINISHED, "pool %s: server %s is removed, but must keep running",
                owner->pool, address);
    }
    if (handover->owner_count > 0)
        say(findings, UNFINISHED,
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
}

static void free_sentences(struct sentences *sentences)
{
    for (size_t i = 0; i < sentences->count; i++)
        free(sentences->all[i]);
    free(sentences->all);
}

void findings_fini(struct findings *findings)
{
    free_sentences(&findings->problems);
    free_sentences(&findings->unfinished);
}
