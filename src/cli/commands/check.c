/* `mcring check`: is this configuration valid, and do its servers answer? */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/plural.h"
#include "cli/cluster_check.h"
#include "cli/command.h"
#include "cli/discover.h"
#include "cli/version_query.h"
#include "control/upgrade.h"
#include "route/ring_set.h"
#include "state/state_text.h"

static size_t count_entries(const struct config *config, bool of_discovery)
{
    size_t count = 0;
    for (size_t i = 0; i < config->pool_count; i++) {
        for (size_t j = 0; j < config->pools[i].server_count; j++)
            count += (config->pools[i].servers[j].discovery != DISCOVERY_NONE) == of_discovery;
    }
    return count;
}

static size_t count_drained(const struct config *config)
{
    size_t count = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        count += config->pools[i].drained_count;
    return count;
}

static size_t count_zones(const struct config *config)
{
    size_t count = 0;
    for (size_t i = 0; i < config->listed_pool_count; i++)
        count += config->listed_pools[i].zone_count;
    return count;
}

static void warn(const struct version_query *query, const char *limit)
{
    command_print("pool %s, server %s: warning: %s", query->pool->title,
                  query->server->address.text, limit);
}

static void warn_of_limits(const struct version_query *query)
{
    const char *limit;
    for (unsigned i = 0; (limit = dialect_next_limit(&query->dialect, &i));)
        warn(query, limit);
    if (!query->answered || query->pool->zone_count < 2 || query->server->drain)
        return;
    if (!dialect_has(&query->dialect, CAN_LIST))
        warn(query, "it cannot be the source of a refill, which has to list its keys");
    if (!dialect_has(&query->dialect, CAN_META | HAS_CAS | IS_CACHE))
        warn(query, "its items cannot be copied exactly, which takes memcached 1.6.10 with CAS "
                    "numbers, so the counters and appends that it leads live only in its zone");
}

static void add_queries(struct version_query **next, const struct config_pool *pool,
                        const struct config_server *servers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (servers[i].discovery == DISCOVERY_NONE)
            *(*next)++ = (struct version_query){.pool = pool, .server = &servers[i]};
    }
}

/* Prints a line for each server. Returns true if all answered. A drained one need not, as it is
 * there to be switched off. */
static bool report_servers(const struct version_query *queries, size_t count, size_t server_count)
{
    size_t failed = 0;
    for (const struct version_query *query = queries; query < queries + count; query++) {
        bool is_drained = query->server->drain;
        const char *failure = is_drained ? "no answer:" : "FAILED:";
        command_print("pool %s, server %s%s: %s %s", query->pool->title,
                      query->server->address.text, is_drained ? " (drained)" : "",
                      query->answered ? "version" : failure, query->outcome);
        warn_of_limits(query);
        failed += !query->answered && !is_drained;
    }
    if (failed > 0)
        command_complain("%zu of %zu server%s did not answer", failed, server_count,
                         plural(server_count));
    return failed == 0;
}

static bool try_servers_and_etcd(const struct config *config)
{
    size_t server_count = count_entries(config, false);
    struct version_query *queries =
        must_calloc(server_count + count_drained(config), sizeof *queries);
    struct version_query *next = queries;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        add_queries(&next, pool, pool->servers, pool->server_count);
        add_queries(&next, pool, pool->drained, pool->drained_count);
    }
    size_t count = (size_t)(next - queries);
    bool is_well = version_query_all(queries, count, &config->resolver);
    if (is_well) {
        is_well = report_servers(queries, count, server_count);
        is_well &= !config->cluster.name || cluster_check(config, queries, count);
    }
    for (size_t i = 0; i < count; i++)
        free(queries[i].outcome);
    free(queries);
    return is_well;
}

/* Takes `config`. */
static bool discover_and_try(struct config *config)
{
    struct ring_set *ring_set = command_build_ring_set(config);
    if (!ring_set)
        return false;
    bool found = discover_servers(&ring_set, CONFIG_NO_POOL);
    bool answered = try_servers_and_etcd(ring_set_config(ring_set));
    ring_set_release(ring_set);
    return found && answered;
}

/* The caller frees it. */
static char *describe(const struct config *config)
{
    size_t zones = count_zones(config);
    size_t servers = count_entries(config, false);
    size_t names = count_entries(config, true);
    size_t drained = count_drained(config);
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    fprintf(out, "%zu pool%s", config->listed_pool_count, plural(config->listed_pool_count));
    if (zones > 0)
        fprintf(out, ", %zu zone%s", zones, plural(zones));
    fprintf(out, ", %zu server%s", servers, plural(servers));
    if (names > 0)
        fprintf(out, ", %zu name%s to discover by", names, plural(names));
    if (drained > 0)
        fprintf(out, ", and %zu drained", drained);
    fclose(out);
    return text;
}

/* A running proxy asks this of the program that is to replace it. */
static bool can_read_state(const char *version)
{
    uint64_t number = 0;
    if (slice_to_number(slice_of(version), STATE_VERSION, &number) && number > 0)
        return true;
    command_complain("this release cannot read a state of version %s, as it knows none after %d",
                     version, STATE_VERSION);
    return false;
}

static int check(const struct arguments *arguments)
{
    const char *version = arguments->options[OPTION_STATE_VERSION];
    if (version && !can_read_state(version))
        return EXIT_FAILURE;
    struct config *config = command_load_config(&arguments->source);
    if (!config)
        return EXIT_FAILURE;
    char *contents = version ? upgrade_describe_consent(config) : describe(config);
    if (version)
        puts(contents);
    else
        command_print("%s is valid: %s",
                      arguments->source.path ? arguments->source.path : "the server list",
                      contents);
    free(contents);
    if (arguments->options[OPTION_CONNECT])
        return discover_and_try(config) ? EXIT_SUCCESS : EXIT_FAILURE;
    config_free(config);
    return EXIT_SUCCESS;
}

const struct command command_check = {
    .name = "check",
    .summary = "validate a configuration, and optionally try its servers",
    .usage = "Usage: mcring check (-c FILE | -s A,B,C) [--connect]\n"
             "\n"
             "Reports every error in the configuration. Uses no network without --connect.\n",
    .options = OPTIONS_OF_SOURCE | OPTION_BIT(OPTION_CONNECT) | OPTION_BIT(OPTION_STATE_VERSION),
    .run = check,
};
