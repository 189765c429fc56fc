/* `mcring check`: is this configuration valid, and do its servers answer? */
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "cli/discover.h"
#include "cli/probe.h"
#include "route/layout.h"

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
    struct probe *probes = must_calloc(server_count, sizeof *probes);
    struct probe *next = probes;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        for (size_t j = 0; j < pool->server_count; j++) {
            if (pool->servers[j].discovery == DISCOVERY_NONE)
                *next++ = (struct probe){.pool = pool, .server = &pool->servers[j]};
        }
    }
    if (!probe_all(probes, server_count, &config->resolver)) {
        free(probes);
        return false;
    }

    size_t failed = 0;
    for (const struct probe *probe = probes; probe < next; probe++) {
        command_print("pool %s, server %s: %s %s", probe->pool->name, probe->server->address.text,
                      probe->answered ? "version" : "FAILED:", probe->outcome);
        const char *limit;
        for (unsigned i = 0; (limit = dialect_next_limit(&probe->dialect, &i));)
            command_print("pool %s, server %s: warning: %s", probe->pool->name,
                          probe->server->address.text, limit);
        failed += !probe->answered;
        free(probe->outcome);
    }
    free(probes);
    if (failed > 0)
        command_complain("%zu of %zu server%s did not answer", failed, server_count,
                         plural(server_count));
    return failed == 0;
}

/* Takes `config`. */
static bool discover_and_try(struct config *config)
{
    struct layout *layout = command_build_layout(config);
    if (!layout)
        return false;
    bool found = discover_servers(&layout, CONFIG_NO_POOL);
    bool answered = try_servers(layout_config(layout));
    layout_release(layout);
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
