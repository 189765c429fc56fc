#include "admin/status_json.h"

#include <stdlib.h>

#include "admin/findings.h"
#include "admin/share_cache.h"
#include "admin/status.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "report/json.h"

static json_int_t total_of(const struct server_stats *stats, enum outcome outcome)
{
    return (json_int_t)stats->reads[outcome] + (json_int_t)stats->others[outcome];
}

static json_t *bounds_json(void)
{
    json_t *bounds = must(json_array());
    for (unsigned i = 0; i + 1 < LATENCY_BUCKETS; i++)
        json_array_append_new(bounds, json_real((double)(LATENCY_FIRST << i) / SECOND));
    return bounds;
}

/* Without the empty buckets at the end, which are most of a large pool's text. */
static json_t *buckets_json(const struct latencies *latencies)
{
    size_t count = LATENCY_BUCKETS;
    while (count > 0 && latencies->buckets[count - 1] == 0)
        count--;
    json_t *buckets = must(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(buckets, json_integer((json_int_t)latencies->buckets[i]));
    return buckets;
}

static json_t *ring_json(const struct cached_shares *cached)
{
    json_t *owners = must(json_array());
    for (size_t i = 0; i < COUNT_OF(cached->owners); i++)
        json_array_append_new(owners, json_integer(cached->owners[i]));
    return owners;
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

static json_t *limits_json(const struct dialect *dialect)
{
    json_t *limits = must(json_array());
    const char *limit;
    for (unsigned next = 0; (limit = dialect_next_limit(dialect, &next));)
        json_array_append_new(limits, json_of_text(limit));
    return limits;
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
    return status->is_ready ? "ready" : "starting";
}

/* json_pack reads best with a member a line. */
/* clang-format off */

/* `share` is NULL while it is being worked out. */
static json_t *server_json(const struct status_server *server, const struct share *share)
{
    const struct server_stats *stats = &server->stats;
    json_int_t requests = 0;
    for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        requests += total_of(stats, outcome);
    return must(json_pack("{so so so si sb ss so so so so? sI sI sI sI so sI sI sI sb}",
        "address", json_of_text(server->config->address.text),
        "name", json_of_text(server->config->name),
        "resolved", json_of_text(server->resolved),
        "weight", (int)server->config->weight,
        "repeat", server->is_repeat,
        "state", server_state_names[server->state],
        "problem", json_of_text(server->problem),
        "version", json_of_text(server->dialect.version[0] ? server->dialect.version : NULL),
        "limitations", limits_json(&server->dialect),
        "share", share ? json_real(share->actual) : NULL,
        "requests", requests,
        "hits", (json_int_t)stats->reads[OUTCOME_HIT],
        "misses", (json_int_t)stats->reads[OUTCOME_MISS],
        "errors", total_of(stats, OUTCOME_ERROR) + total_of(stats, OUTCOME_FAILED),
        "latency_buckets", buckets_json(&stats->latencies),
        "outages", (json_int_t)server->outages,
        "stale_keys", (json_int_t)server->journal.stale,
        "guest_keys", (json_int_t)server->journal.guests,
        "purge_pending", server->journal.needs_purge));
}

static json_t *pool_handover_json(const struct status_pool *pool)
{
    return must(json_pack("{ss so? sI sI sI}",
        "phase", handover_phase_names[pool->phase],
        "phase_remaining_seconds",
            pool->phase_left > 0 ? json_integer((json_int_t)pool->phase_left) : NULL,
        "remaining_seconds", (json_int_t)pool->handover_left,
        "moved", (json_int_t)pool->stats.old_copies[OLD_COPY_MOVED],
        "discarded", (json_int_t)pool->stats.old_copies[OLD_COPY_DISCARDED]));
}

static json_t *owners_json(const struct status_handover *handover)
{
    json_t *owners = must(json_array());
    for (size_t i = 0; i < handover->owner_count; i++) {
        const struct status_owner *owner = &handover->owners[i];
        json_array_append_new(owners, must(json_pack("{so so so so sb ss sI sI}",
            "address", json_of_text(owner->config->address.text),
            "name", json_of_text(owner->config->name),
            "resolved", json_of_text(owner->resolved),
            "pool", json_of_text(owner->pool),
            "removed", owner->is_removed,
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

static json_t *pool_json(const struct status_pool *pool, const struct cached_shares *cached)
{
    const struct shares *shares = cached ? &cached->shares : NULL;
    json_t *servers = must(json_array());
    for (size_t i = 0; i < pool->server_count; i++) {
        json_array_append_new(servers,
                              server_json(&pool->servers[i], shares ? &shares->servers[i] : NULL));
    }
    return must(json_pack("{so ss? so? sI so so so?}",
        "placement", json_of_placement(pool->config),
        "method", shares ? method_name(shares->method) : NULL,
        "skew", shares ? json_real(shares->skew) : NULL,
        "failovers", (json_int_t)pool->stats.failovers,
        "handover", pool_handover_json(pool),
        "servers", servers,
        "ring", cached ? ring_json(cached) : NULL));
}

static json_t *pools_json(const struct status *status)
{
    const struct cached_shares *cached =
        status->ring_set ? share_cache_get(status->shares, status->ring_set) : NULL;
    json_t *by_name = must(json_object());
    for (size_t i = 0; i < status->pool_count; i++) {
        const struct status_pool *pool = &status->pools[i];
        bool has_shares = cached && pool->server_count > 0;
        json_set_named(by_name, pool->config->name, pool_json(pool, has_shares ? &cached[i] : NULL));
    }
    return by_name;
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
    /* Read before pools_json may wait, so that it is the time of the counts. */
    double clock = (double)clock_now() / SECOND;
    return must(json_pack("{ss ss so so sI sI sf si sI sI sI so? sI sI so sI so so so so so}",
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
        "given_up", given_up_json(&status->handover),
        "earlier_owners", owners_json(&status->handover),
        "can_switch_off", releases_json(&status->handover),
        "latency_bounds_seconds", bounds_json(),
        "pools", pools_json(status)));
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
