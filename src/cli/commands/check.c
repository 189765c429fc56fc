/* `mcring check`: is this configuration valid, and do its servers answer? */
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "cli/discover.h"
#include "cli/version_query.h"
#include "route/ring_set.h"

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static size_t count_entries(const struct config *config, bool of_discovery)
{
    size_t count = 0;
    for (size_t i = 0; i < config->pool_count; i++) {
        for (size_t j = 0; j < config->pools[i].server_count; j++)
            count += (config->pools[i].servers[j].discovery != DISCOVERY_NONE) == of_discovery;
    }
    return count;
}

/* Prints a line for each server. Returns true if all answered. */
static bool try_servers(const struct config *config)
{
    size_t server_count = count_entries(config, false);
    struct version_query *queries = must_calloc(server_count, sizeof *queries);
    struct version_query *next = queries;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        for (size_t j = 0; j < pool->server_count; j++) {
            if (pool->servers[j].discovery == DISCOVERY_NONE)
                *next++ = (struct version_query){.pool = pool, .server = &pool->servers[j]};
        }
    }
    if (!version_query_all(queries, server_count, &config->resolver)) {
        free(queries);
        return false;
    }

    size_t failed = 0;
    for (const struct version_query *query = queries; query < next; query++) {
        command_print("pool %s, server %s: %s %s", query->pool->name, query->server->address.text,
                      query->answered ? "version" : "FAILED:", query->outcome);
        const char *limit;
        for (unsigned i = 0; (limit = dialect_next_limit(&query->dialect, &i));)
            command_print("pool %s, server %s: warning: %s", query->pool->name,
                          query->server->address.text, limit);
        failed += !query->answered;
        free(query->outcome);
    }
    free(queries);
    if (failed > 0)
        command_complain("%zu of %zu server%s did not answer", failed, server_count,
                         plural(server_count));
    return failed == 0;
}

/* Takes `config`. */
static bool discover_and_try(struct config *config)
{
    struct ring_set *ring_set = command_build_ring_set(config);
    if (!ring_set)
        return false;
    bool found = discover_servers(&ring_set, CONFIG_NO_POOL);
    bool answered = try_servers(ring_set_config(ring_set));
    ring_set_release(ring_set);
    return found && answered;
}

static int check(const struct arguments *arguments)
{
    struct config *config = command_load_config(&arguments->source);
    if (!config)
        return EXIT_FAILURE;
    size_t servers = count_entries(config, false);
    size_t names = count_entries(config, true);
    char *more =
        names > 0 ? must_format(", %zu name%s to discover by", names, plural(names)) : NULL;
    command_print("%s is valid: %zu pool%s, %zu server%s%s",
                  arguments->source.path ? arguments->source.path : "the server list",
                  config->pool_count, plural(config->pool_count), servers, plural(servers),
                  more ? more : "");
    free(more);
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
    .options = OPTIONS_OF_SOURCE | OPTION_BIT(OPTION_CONNECT),
    .run = check,
};
