#include "admin/status_json.h"

#include <stdlib.h>

#include "admin/findings.h"
#include "admin/status.h"
#include "admin/status_json_pools.h"
#include "admin/status_json_traffic.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "report/json.h"

static json_t *bounds_json(void)
{
    json_t *bounds = must(json_array());
    for (unsigned i = 0; i + 1 < LATENCY_BUCKETS; i++)
        json_array_append_new(bounds, json_real((double)(LATENCY_FIRST << i) / SECOND));
    return bounds;
}

static json_t *lines_json(const char *text)
{
    json_t *lines = must(json_array());
    char *copy = must(strdup(text ? text : ""));
    char *rest;
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        json_array_append_new(lines, json_of_text(line));
    free(copy);
    return lines;
}

static json_t *sentences_json(const struct sentences *sentences)
{
    json_t *list = must(json_array());
    for (size_t i = 0; i < sentences->count; i++)
        json_array_append_new(list, json_of_text(sentences->all[i]));
    return list;
}

static json_int_t seconds_since(time_t then)
{
    time_t now = time(NULL);
    return now > then ? now - then : 0;
}

static const char *state_name(const struct status *status)
{
    if (!status->workers_are_turning)
        return "stalled";
    if (status->history->is_draining)
        return "draining";
    if (status->is_ready)
        return "ready";
    return status->config && status->cluster ? "joining" : "starting";
}

/* json_pack reads best with a member a line. */
/* clang-format off */

static json_t *owners_json(const struct status_handover *handover)
{
    json_t *owners = must(json_array());
    for (size_t i = 0; i < handover->owner_count; i++) {
        const struct status_owner *owner = &handover->owners[i];
        json_array_append_new(owners, must(json_pack("{so so so so so* sb so* ss sI sI}",
            "address", json_of_text(owner->config->address.text),
            "name", json_of_text(owner->config->name),
            "resolved", json_of_text(owner->resolved),
            "pool", json_of_text(owner->pool->name),
            "zone", owner->pool->zone ? json_of_text(owner->pool->zone) : NULL,
            "removed", owner->is_removed,
            "draining", owner->is_draining ? json_true() : NULL,
            "sweep", sweep_state_names[owner->sweep.state],
            "found", (json_int_t)owner->sweep.found,
            "done", (json_int_t)owner->sweep.done)));
    }
    return owners;
}

static json_t *releases_json(const struct status_handover *handover)
{
    json_t *releases = must(json_array());
    for (size_t i = 0; i < handover->release_count; i++) {
        const struct released_server *release = handover->releases[i];
        json_array_append_new(releases, must(json_pack("{so so sb sI sI}",
            "address", json_of_text(release->address),
            "resolved", json_of_text(release->name),
            "swept", release->is_swept,
            "keys_given_up", (json_int_t)release->given_up,
            "age_seconds", seconds_since(release->time))));
    }
    return releases;
}

static json_t *given_up_json(const struct status_handover *handover)
{
    return must(json_pack("{sI sI sI}",
        "keys_out_of_time", (json_int_t)handover->losses[SWEEP_LOSS_TIME],
        "keys_without_room", (json_int_t)handover->losses[SWEEP_LOSS_ROOM],
        "servers", (json_int_t)handover->abandoned));
}

static json_t *refills_json(const struct refill_totals *totals)
{
    return must(json_pack("{sI sI sI sI}",
        "servers", (json_int_t)totals->refills,
        "gaps", (json_int_t)totals->gaps,
        "keys", (json_int_t)totals->keys,
        "keys_without_room", (json_int_t)totals->keys_without_room));
}

static json_t *subjects_json(const struct findings *findings)
{
    json_t *subjects = must(json_array());
    for (size_t i = 0; i < findings->problems.count; i++) {
        const struct subject *subject = &findings->subjects[i];
        json_array_append_new(subjects, must(json_pack("{ss? so so}",
            "part", subject->part,
            "pool", json_of_text(subject->pool ? subject->pool->name : NULL),
            "address", json_of_text(subject->address))));
    }
    return subjects;
}

static json_t *tally_json(const struct status *status)
{
    const struct handover_tally *tally = &status->handover.tally;
    if (tally->began == 0)
        return json_null();
    int64_t now = clock_now();
    return must(json_pack("{sI so? sI sI sI sI sI}",
        "seconds", (json_int_t)(((tally->ended ? tally->ended : now) - tally->began) / SECOND),
        "ended_seconds_ago", tally->ended ? json_integer((now - tally->ended) / SECOND) : NULL,
        "moved", (json_int_t)tally->keys[OLD_COPY_MOVED],
        "discarded", (json_int_t)tally->keys[OLD_COPY_DISCARDED],
        "owners", (json_int_t)tally->owners.ever,
        "removed_owners", (json_int_t)tally->removed.ever,
        "sweep_rate", (json_int_t)status->config->limits.sweep_rate));
}

static json_t *last_reload_json(const struct status_history *history)
{
    if (history->last_reload == 0)
        return json_null();
    return must(json_pack("{sb sI so}",
        "ok", !history->last_reload_failed,
        "age_seconds", seconds_since(history->last_reload),
        "messages", lines_json(history->last_reload_text)));
}

static json_t *status_json(const struct status *status, const struct findings *findings)
{
    const struct status_history *history = status->history;
    const struct config *config = status->config;
    /* Read before status_json_pools may wait, so that it is the time of the counts. */
    double clock = (double)(clock_now() - CLOCK_ORIGIN) / SECOND;
    json_t *traffic = status_json_traffic(status);
    json_t *document = must(json_pack("{ss ss so so sI sI sf si sI sI sI so? sI sI so sI so so so so so so so so so sO? so}",
        "version", MCRING_VERSION,
        "state", state_name(status),
        "problems", sentences_json(&findings->problems),
        "unfinished", sentences_json(&findings->unfinished),
        "started", (json_int_t)history->started,
        "uptime_seconds", seconds_since(history->started),
        "clock_seconds", clock,
        "threads", (int)status->threads,
        "clients", (json_int_t)status->clients,
        "buffered_bytes", (json_int_t)status->buffered_bytes,
        "journal_bytes", (json_int_t)status->journal_bytes,
        "journal_limit_bytes", config ? json_integer((json_int_t)config->limits.journal) : NULL,
        "reloads_applied", (json_int_t)history->reloads_applied,
        "reloads_failed", (json_int_t)history->reloads_failed,
        "last_reload", last_reload_json(history),
        "handovers", (json_int_t)status->handover.begun,
        "upgrade_problem", json_of_text(history->is_upgrading ? NULL : history->upgrade_problem),
        "state_dir", json_of_text(history->state_dir),
        "state_problem", json_of_text(history->state_problem),
        "given_up", given_up_json(&status->handover),
        "earlier_owners", owners_json(&status->handover),
        "can_switch_off", releases_json(&status->handover),
        "latency_bounds_seconds", bounds_json(),
        "zone", json_of_text(config ? config->zone : NULL),
        "refills", refills_json(&status->refills),
        "cluster", status->cluster,
        "pools", status_json_pools(status)));
    json_object_update_new(document, must(json_pack("{so so so so so}",
        "problem_subjects", subjects_json(findings),
        "warnings", lines_json(history->load_warnings),
        "traffic", traffic,
        "refused", status_json_refused(status),
        "latest_handover", tally_json(status))));
    return document;
}

/* clang-format on */

void status_json_write_with(FILE *out, const struct status *status, const struct findings *findings)
{
    json_t *document = status_json(status, findings);
    json_dumpf(document, out, JSON_COMPACT | JSON_REAL_PRECISION(12));
    fputc('\n', out);
    json_decref(document);
}

void status_json_write(FILE *out, const struct status *status)
{
    struct findings findings;
    findings_init(&findings, status);
    status_json_write_with(out, status, &findings);
    findings_fini(&findings);
}
