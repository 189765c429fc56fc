/* To add a metric, give it a row at the end of this file and one in docs/operations.md. */
#include "admin/metrics.h"

#include <inttypes.h>
#include <stdlib.h>

#include "admin/fingerprint.h"
#include "admin/process_metrics.h"
#include "admin/status.h"
#include "base/clock.h"
#include "base/escape.h"
#include "cluster/document.h"
#include "config/config.h"

#define LABELS_MAX 6

/* One metric of one subject: the process, a pool or a server. It is passed by value, so a label
 * that a function adds ends with that function. */
struct series {
    FILE *out;
    const struct metric *metric;
    const struct status *status;
    const void *field; /* in the subject, at the metric's offset */
    struct label {
        const char *name;
        const char *value;
    } labels[LABELS_MAX];
    size_t label_count;
};

struct metric {
    const char *name; /* after "mcring_" */
    const char *type;
    const char *help;
    /* Calls `write` for each subject. */
    void (*each)(struct series series);
    size_t offset;
    void (*write)(struct series series);
    /* For an array of counters or for a state: the label, and its value at each index. */
    const char *label;
    const char *const *values;
    size_t value_count;
    const char *key; /* of a field of the status's `cluster` */
};

/* The format */

/* A NULL value adds nothing. */
static struct series labelled(struct series series, const char *name, const char *value)
{
    if (value)
        series.labels[series.label_count++] = (struct label){name, value};
    return series;
}

/* One byte that is not UTF-8 would make Prometheus drop the whole page. */
static void put_label_value(FILE *out, const char *bytes)
{
    char *text = escape_text(slice_of(bytes), ESCAPE_INVALID);
    for (const char *at = text; *at; at++) {
        if (strchr("\\\"\n", *at))
            fputc('\\', out);
        fputc(*at == '\n' ? 'n' : *at, out);
    }
    free(text);
}

static void put_name(const struct series *series, const char *suffix)
{
    fprintf(series->out, "mcring_%s%s", series->metric->name, suffix);
    for (size_t i = 0; i < series->label_count; i++) {
        fprintf(series->out, "%c%s=\"", i == 0 ? '{' : ',', series->labels[i].name);
        put_label_value(series->out, series->labels[i].value);
        fputc('"', series->out);
    }
    fputs(series->label_count > 0 ? "} " : " ", series->out);
}

static void put_sample(struct series series, const char *suffix, uint64_t value)
{
    put_name(&series, suffix);
    fprintf(series.out, "%" PRIu64 "\n", value);
}

/* Subjects */

static void write_of(struct series series, const void *subject)
{
    series.field = (const char *)subject + series.metric->offset;
    series.metric->write(series);
}

static void of_process(struct series series)
{
    write_of(series, series.status);
}

static void of_history(struct series series)
{
    write_of(series, series.status->history);
}

static void of_config(struct series series)
{
    if (series.status->config)
        write_of(series, series.status->config);
}

/* The subject is the zone that speaks for the pool's handover. Every zone has the pool's stats. */
static void of_pools(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++) {
        const struct status_pool *pool = &series.status->pools[i];
        if (pool->config->zone_index == 0)
            write_of(labelled(series, "pool", pool->config->name), status_handover_hindmost(pool));
    }
}

static void of_zoned_pools(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++) {
        const struct status_pool *pool = &series.status->pools[i];
        if (pool->config->zone && pool->config->zone_index == 0)
            write_of(labelled(series, "pool", pool->config->name), pool);
    }
}

static void of_pools_and_none(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++) {
        const struct status_pool *pool = &series.status->pools[i];
        if (pool->config->zone_index == 0)
            write_of(labelled(series, "pool", pool->config->name), &pool->stats);
    }
    write_of(series, &series.status->counters.poolless);
}

static struct series in_zone(struct series series, const struct config_pool *pool)
{
    return labelled(labelled(series, "pool", pool->name), "zone", pool->zone);
}

static struct series at_entry(struct series series, const struct config_pool *pool,
                              const struct config_server *server)
{
    return labelled(labelled(in_zone(series, pool), "server", server->address.text), "name",
                    server->name);
}

static void of_zones(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++) {
        const struct config_pool *pool = series.status->pools[i].config;
        if (pool->zone)
            write_of(in_zone(series, pool), pool);
    }
}

/* A memcached that is listed twice has one set of counts, which a sum must not take twice. */
static void write_of_servers(struct series series, const struct status_pool *pool,
                             bool shows_repeats)
{
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct status_server *server = &pool->servers[i];
        if (shows_repeats || !server->is_repeat)
            write_of(at_entry(series, pool->config, server->config), server);
    }
}

static void of_servers(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++)
        write_of_servers(series, &series.status->pools[i], false);
}

/* A server that is out, or that tells nothing of its memory, has no sample. */
static void of_usages(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++) {
        const struct status_pool *pool = &series.status->pools[i];
        for (size_t j = 0; j < pool->server_count; j++) {
            const struct status_server *server = &pool->servers[j];
            if (!server->is_repeat && server->state != SERVER_OUT && usage_is_known(&server->usage))
                write_of(at_entry(series, pool->config, server->config), &server->usage);
        }
    }
}

static void of_entries(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++)
        write_of_servers(series, &series.status->pools[i], true);
}

static void of_members(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++) {
        if (series.status->pools[i].config->zone)
            write_of_servers(series, &series.status->pools[i], true);
    }
}

static void of_drained(struct series series)
{
    for (size_t i = 0; i < series.status->pool_count; i++) {
        const struct status_pool *pool = &series.status->pools[i];
        for (size_t j = 0; j < pool->config->drained_count; j++)
            write_of(at_entry(series, pool->config, pool->drained[j].config), &pool->drained[j]);
    }
}

/* One name can have stood for several addresses. */
static struct series at_address(struct series series, const char *written, const char *resolved)
{
    return labelled(labelled(series, "server", written), "resolved", resolved);
}

static void of_owners(struct series series)
{
    const struct status_handover *handover = &series.status->handover;
    for (size_t i = 0; i < handover->owner_count; i++) {
        const struct status_owner *owner = &handover->owners[i];
        struct series in_pool = in_zone(series, owner->pool);
        write_of(at_address(in_pool, owner->config->address.text, owner->resolved), owner);
    }
}

/* The subject is whether the server is still needed. */
static void of_removed(struct series series)
{
    const struct status_handover *handover = &series.status->handover;
    for (size_t i = 0; i < handover->owner_count; i++) {
        const struct status_owner *owner = &handover->owners[i];
        if (owner->is_removed)
            write_of(at_address(series, owner->config->address.text, owner->resolved),
                     &(bool){true});
    }
    for (size_t i = 0; i < handover->release_count; i++) {
        const struct released_server *release = handover->releases[i];
        write_of(at_address(series, release->address, release->name), &(bool){false});
    }
}

static void of_cluster(struct series series)
{
    const json_t *cluster = series.status->cluster;
    if (cluster)
        write_of(series, json_object_get(cluster, series.metric->key));
}

/* Other members know of these only while somebody is looking at their status. */
static void of_coordinator(struct series series)
{
    const json_t *cluster = series.status->cluster;
    if (field_flag(cluster, "coordinator") && json_is_array(json_object_get(cluster, "members")))
        of_cluster(series);
}

/* Fields, by their type */

#define FIELD_WRITER(function, type)                                                               \
    static void function(struct series series)                                                     \
    {                                                                                              \
        put_sample(series, "", (uint64_t)(*(const type *)series.field));                           \
    }
FIELD_WRITER(as_bool, bool)
FIELD_WRITER(as_unsigned, unsigned)
FIELD_WRITER(as_size, size_t)
FIELD_WRITER(as_time, time_t)
FIELD_WRITER(as_uint64, uint64_t)
FIELD_WRITER(as_counter, counter)

static void as_ratio(struct series series)
{
    put_name(&series, "");
    fprintf(series.out, "%.6g\n", *(const double *)series.field);
}

static void as_negation(struct series series)
{
    put_sample(series, "", !*(const bool *)series.field);
}

static void as_absence(struct series series)
{
    put_sample(series, "", *(const char *const *)series.field == NULL);
}

static void as_counters(struct series series)
{
    const struct metric *metric = series.metric;
    const counter *counts = series.field;
    for (size_t i = 0; i < metric->value_count; i++)
        put_sample(labelled(series, metric->label, metric->values[i]), "", counts[i]);
}

static void as_state(struct series series)
{
    const struct metric *metric = series.metric;
    unsigned state = *(const unsigned *)series.field; /* any enum */
    for (size_t i = 0; i < metric->value_count; i++)
        put_sample(labelled(series, metric->label, metric->values[i]), "", i == state);
}

static void as_histogram(struct series series)
{
    const struct latencies *latencies = series.field;
    uint64_t count = 0;
    for (unsigned i = 0; i < LATENCY_BUCKETS; i++) {
        char bound[32] = "+Inf";
        if (i + 1 < LATENCY_BUCKETS)
            (void)snprintf(bound, sizeof bound, "%.9g", (double)(LATENCY_FIRST << i) / SECOND);
        count += latencies->buckets[i];
        put_sample(labelled(series, "le", bound), "_bucket", count);
    }
    put_name(&series, "_sum");
    fprintf(series.out, "%.6f\n", (double)latencies->sum / SECOND);
    put_sample(series, "_count", count);
}

/* A command appears with its first use. `get` is always there, so that queries have an answer. */
static void as_commands(struct series series)
{
    const counter(*keys)[OUTCOME_COUNT] = series.field;
    for (size_t verb = 0; verb < VERB_COUNT; verb++) {
        bool is_shown = verb == VERB_GET;
        for (size_t i = 0; i < OUTCOME_COUNT; i++)
            is_shown |= keys[verb][i] > 0;
        series.field = keys[verb];
        if (is_shown)
            as_counters(labelled(series, "command", verbs[verb].name.data));
    }
}

static void as_json(struct series series)
{
    const json_t *value = series.field;
    put_name(&series, "");
    fprintf(series.out, "%.15g\n", json_is_true(value) ? 1 : json_number_value(value));
}

static void as_json_presence(struct series series)
{
    put_sample(series, "", !json_is_null((const json_t *)series.field));
}

static void as_json_size(struct series series)
{
    put_sample(series, "", json_array_size(series.field));
}

static void as_cluster_name(struct series series)
{
    put_sample(labelled(series, "cluster_name", json_string_value(series.field)), "", 1);
}

static void as_fingerprint(struct series series)
{
    put_sample(series, "", fingerprint_of(series.field));
}

static void as_version(struct series series)
{
    put_sample(labelled(series, "version", MCRING_VERSION), "", 1);
}

/* clang-format off */

#define PROCESS(field) of_process, offsetof(struct status, field)
#define HISTORY(field) of_history, offsetof(struct status_history, field)
#define CONFIG(field) of_config, offsetof(struct config, field)
#define POOL(field) of_pools, offsetof(struct status_pool, field)
#define POOL_OR_NONE(field) of_pools_and_none, offsetof(struct pool_stats, field)
#define ENTRY(field) of_entries, offsetof(struct status_server, field)
#define SERVER(field) of_servers, offsetof(struct status_server, field)
#define USAGE(figure) of_usages, offsetof(struct usage, figures[figure])
#define OWNER(field) of_owners, offsetof(struct status_owner, field)
#define ZONED_POOL(field) of_zoned_pools, offsetof(struct status_pool, field)
#define ZONE(field) of_zones, offsetof(struct config_pool, field)
#define MEMBER(field) of_members, offsetof(struct status_server, member.field)
#define DRAINED(field) of_drained, offsetof(struct status_drained, field)
#define CLUSTER(field) of_cluster, .key = (field)
#define BY(name, names) .label = (name), .values = (names), .value_count = COUNT_OF(names)

static const struct metric metrics[] = {
    {"requests_total", "counter", "Keys that clients asked about, by what became of each.",
     POOL_OR_NONE(keys), as_commands, BY("outcome", outcome_names)},
    {"request_duration_seconds", "histogram", "From routing a key to its server's reply.",
     POOL_OR_NONE(latencies), .write = as_histogram},
    {"failovers_total", "counter", "Keys that were sent to a stand-in.",
     POOL(stats.failovers), .write = as_counter},
    {"hot_key_hits_total", "counter", "Reads that the proxy answered from a copy of its own.",
     POOL(stats.hot_hits), .write = as_counter},
    {"miss_waits_total", "counter", "Reads that waited for another client to store a key.",
     POOL(stats.miss_waits), .write = as_counter},
    {"miss_wait_timeouts_total", "counter", "Those of them whose time ran out.",
     POOL(stats.miss_timeouts), .write = as_counter},
    {"repeated_gets_total", "counter", "Long gets and pipelines whose values were too large to keep.",
     PROCESS(counters.wrong_guesses), .write = as_counter},
    {"client_errors_total", "counter", "Requests refused and clients closed by the proxy itself.",
     PROCESS(counters.refusals), as_counters, BY("cause", refusal_names)},

    {"server_state", "gauge", "1 for the state that the server is in.",
     ENTRY(state), as_state, BY("state", server_state_names)},
    {"server_outages_total", "counter", "Times that the server has gone out.",
     SERVER(outages), .write = as_uint64},
    {"server_stale_keys", "gauge", "Keys that wait to be deleted on it, or copied again.",
     SERVER(journal.stale), .write = as_size},
    {"server_guest_keys", "gauge", "Keys that were written to the server as a stand-in.",
     SERVER(journal.guests), .write = as_size},
    {"server_purge_pending", "gauge", "1 until the server is rid of stale keys that no list names.",
     SERVER(journal.needs_purge), .write = as_bool},
    {"server_reads_total", "counter", "Keys of get, gets, gat, gats and mg routed to the server.",
     SERVER(stats.reads), as_counters, BY("outcome", outcome_names)},
    {"server_writes_total", "counter", "All other requests routed to the server.",
     SERVER(stats.others), as_counters, BY("outcome", outcome_names)},
    {"server_request_duration_seconds", "histogram", "From routing a key to this server's reply.",
     SERVER(stats.latencies), .write = as_histogram},
    {"server_errors_total", "counter", "Failures of connections to the server.",
     SERVER(stats.faults), as_counters, BY("cause", fault_names)},
    {"server_shared_reads_total", "counter", "Keys that shared the request of an identical read.",
     SERVER(stats.shared_gets), .write = as_counter},
    {"server_sent_bytes_total", "counter", "Bytes of requests for the server.",
     SERVER(stats.bytes_sent), .write = as_counter},
    {"server_received_bytes_total", "counter", "Bytes received from the server.",
     SERVER(stats.bytes_received), .write = as_counter},
    {"server_items", "gauge", "Items that the server says it holds.",
     USAGE(USAGE_ITEMS), .write = as_counter},
    {"server_memory_bytes", "gauge", "Memory that those items take.",
     USAGE(USAGE_BYTES), .write = as_counter},
    {"server_memory_limit_bytes", "gauge", "Memory that the server may use for items.",
     USAGE(USAGE_LIMIT), .write = as_counter},
    {"server_evictions_total", "counter", "Items that the server has evicted since it started.",
     USAGE(USAGE_EVICTIONS), .write = as_counter},

    {"handovers_total", "counter", "Changes of placement that began a handover.",
     PROCESS(handover.begun), .write = as_uint64},
    {"handover_phase", "gauge", "1 for the phase that the pool's latest handover is in.",
     POOL(phase), as_state, BY("phase", handover_phase_names)},
    {"handover_remaining_seconds", "gauge", "How much longer keys are looked for at earlier owners.",
     POOL(handover_left), .write = as_uint64},
    {"handover_keys_total", "counter", "Copies taken off earlier owners, by what became of each.",
     POOL(stats.old_copies), as_counters, BY("result", old_copy_names)},
    {"handover_given_up_keys_total", "counter", "Keys that the sweep deleted in place of moving.",
     PROCESS(handover.losses), as_counters, BY("cause", sweep_loss_names)},
    {"handover_given_up_servers_total", "counter", "Earlier owners whose keys could not be swept.",
     PROCESS(handover.abandoned), .write = as_uint64},
    {"sweep_state", "gauge", "1 for the state that the sweep of an earlier owner is in.",
     OWNER(sweep.state), as_state, BY("state", sweep_state_names)},
    {"sweep_found_keys", "gauge", "Keys that the sweep has found to take off the server.",
     OWNER(sweep.found), .write = as_uint64},
    {"sweep_done_keys", "gauge", "Those of them that it has dealt with.",
     OWNER(sweep.done), .write = as_uint64},
    {"removed_server_needed", "gauge", "1 until a removed server can be switched off, and then 0.",
     of_removed, .write = as_bool},
    {"drained_server_needed", "gauge", "1 until a drained server can be switched off, and then 0.",
     DRAINED(is_needed), .write = as_bool},

    {"zone_own", "gauge", "1 for the zone that the proxy runs in, and 0 for each other.",
     ZONE(is_own_zone), .write = as_bool},
    {"single_copy_ratio", "gauge", "The share of the keys that have only one readable copy.",
     ZONED_POOL(copies.single), .write = as_ratio},
    {"no_copy_ratio", "gauge", "The share of the keys that have no readable copy.",
     ZONED_POOL(copies.none), .write = as_ratio},
    {"other_zone_reads_total", "counter", "Reads that were sent to another zone, by the reason.",
     ZONED_POOL(stats.detours), as_counters, BY("reason", detour_names)},
    {"zone_refusals_total", "counter", "Values that one zone took and another refused.",
     ZONED_POOL(stats.refusals), .write = as_counter},
    {"server_readable", "gauge", "1 while a server of a zone is in service and has caught up.",
     MEMBER(is_readable), .write = as_bool},
    {"server_refill_ratio", "gauge", "How far the server's refill has come, or 1 if it needs none.",
     MEMBER(progress), .write = as_ratio},
    {"server_refill_gap", "gauge", "1 while the server lacks keys that its refill could not list.",
     MEMBER(has_gap), .write = as_bool},
    {"refills_total", "counter", "Servers that this proxy has refilled.",
     PROCESS(refills.refills), .write = as_uint64},
    {"refill_gaps_total", "counter", "Those of them for which it could not list every source.",
     PROCESS(refills.gaps), .write = as_uint64},
    {"refill_keys_total", "counter", "Keys that this proxy's refills have copied.",
     PROCESS(refills.keys), .write = as_uint64},
    {"refill_keys_without_room_total", "counter", "Keys that they left out for lack of room.",
     PROCESS(refills.keys_without_room), .write = as_uint64},

    {"cluster_info", "gauge", "Always 1, with the cluster's name as a label.",
     CLUSTER("name"), .write = as_cluster_name},
    {"cluster_serving", "gauge", "1 while the proxy can tell that it is in step with the cluster.",
     CLUSTER("serving"), .write = as_json},
    {"cluster_lapses_total", "counter", "Times that it has stopped serving, as it could not tell.",
     CLUSTER("permits_lost"), .write = as_json},
    {"cluster_has_lease", "gauge", "1 while the proxy is in touch with etcd, and has a lease.",
     CLUSTER("has_lease"), .write = as_json},
    {"cluster_leases_lost_total", "counter", "Times that it has lost touch, and had to join again.",
     CLUSTER("leases_lost"), .write = as_json},
    {"cluster_lease_seconds", "gauge", "The setting cluster.lease.",
     CLUSTER("lease_seconds"), .write = as_json},
    {"cluster_etcd_away_seconds", "gauge", "How long the proxy has been out of touch, or 0.",
     CLUSTER("etcd_away_seconds"), .write = as_json},
    {"cluster_coordinator", "gauge", "1 while this proxy is the coordinator.",
     CLUSTER("coordinator"), .write = as_json},
    {"cluster_has_coordinator", "gauge", "1 while the proxy knows of a coordinator.",
     CLUSTER("has_coordinator"), .write = as_json},
    {"cluster_members", "gauge", "The cluster's members. Only the coordinator has this.",
     of_coordinator, .key = "members", .write = as_json_size},
    {"cluster_epoch", "gauge", "The latest change that the proxy knows to be proposed.",
     CLUSTER("epoch"), .write = as_json},
    {"cluster_agreed_epoch", "gauge", "The latest change that it knows to be agreed.",
     CLUSTER("agreed_epoch"), .write = as_json},
    {"cluster_change_seconds", "gauge", "How long a change has waited for agreement, or 0.",
     CLUSTER("change_seconds"), .write = as_json},
    {"cluster_fencing", "gauge", "1 while a change waits for a fence.",
     CLUSTER("fencing"), .write = as_json_presence},
    {"cluster_file_differs", "gauge", "1 while its file or DNS gives other servers or routes.",
     CLUSTER("file_differs"), .write = as_json},
    {"cluster_keys_handed_over_total", "counter", "Journal keys that it has given the coordinator.",
     CLUSTER("keys_handed_over"), .write = as_json},

    {"clients", "gauge", "Clients that are connected.",
     PROCESS(clients), .write = as_size},
    {"clients_limit", "gauge", "The setting limits.clients.",
     CONFIG(limits.clients), .write = as_size},
    {"clients_accepted_total", "counter", "Connections accepted from clients.",
     PROCESS(clients_accepted), .write = as_uint64},
    {"clients_rejected_total", "counter", "Connections refused because too many were open.",
     PROCESS(clients_rejected), .write = as_uint64},
    {"client_received_bytes_total", "counter", "Bytes received from clients.",
     PROCESS(counters.bytes_read), .write = as_counter},
    {"client_sent_bytes_total", "counter", "Bytes sent to clients.",
     PROCESS(counters.bytes_written), .write = as_counter},
    {"buffered_bytes", "gauge", "Memory held by requests and replies.",
     PROCESS(buffered_bytes), .write = as_size},
    {"buffered_limit_bytes", "gauge", "The setting limits.memory.",
     CONFIG(limits.memory), .write = as_size},
    {"journal_bytes", "gauge", "Memory held by the keys in all journals.",
     PROCESS(journal_bytes), .write = as_size},
    {"journal_limit_bytes", "gauge", "The setting limits.journal.",
     CONFIG(limits.journal), .write = as_size},

    {"reloads_applied_total", "counter", "Reloads that worked.",
     HISTORY(reloads_applied), .write = as_uint64},
    {"reloads_failed_total", "counter", "Reloads that failed, and changed nothing.",
     HISTORY(reloads_failed), .write = as_uint64},
    {"last_reload_successful", "gauge", "0 if the latest reload failed, otherwise 1.",
     HISTORY(last_reload_failed), .write = as_negation},
    {"last_reload_timestamp_seconds", "gauge", "When the latest reload ended, or 0.",
     HISTORY(last_reload), .write = as_time},
    {"last_upgrade_successful", "gauge", "0 if the latest SIGUSR2 failed, otherwise 1.",
     HISTORY(upgrade_problem), .write = as_absence},
    {"state_write_successful", "gauge", "0 while state_dir cannot be written, otherwise 1.",
     HISTORY(state_problem), .write = as_absence},
    {"dns_failures_total", "counter", "Lookups in DNS or ElastiCache that failed or gave nothing.",
     HISTORY(lookups_failed), .write = as_uint64},

    {"healthy", "gauge", "1 while every worker thread is turning.",
     PROCESS(workers_are_turning), .write = as_bool},
    {"ready", "gauge", "1 while /readyz answers 200.",
     PROCESS(is_ready), .write = as_bool},
    {"worker_threads", "gauge", "Threads that serve clients.",
     PROCESS(threads), .write = as_unsigned},
    {"start_time_seconds", "gauge", "When the process started.",
     HISTORY(started), .write = as_time},
    {"placement_fingerprint", "gauge", "The same in proxies that have the same routes and servers.",
     of_config, .write = as_fingerprint},
    {"build_info", "gauge", "Always 1, with the version as a label.",
     of_process, .write = as_version},
};

/* clang-format on */

void metrics_write(FILE *out, const struct status *status)
{
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        fprintf(out, "# HELP mcring_%s %s\n", metric->name, metric->help);
        fprintf(out, "# TYPE mcring_%s %s\n", metric->name, metric->type);
        metric->each((struct series){.out = out, .metric = metric, .status = status});
    }
    process_metrics_write(out, status->history->started);
}
