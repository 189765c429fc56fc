/* `mcring check`: is this configuration valid, and do its servers answer? */
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "cli/probe.h"

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* Prints a line for each server. Returns true if all answered. */
static bool try_servers(const struct config *config, size_t server_count)
{
    struct probe *probes = must_calloc(server_count, sizeof *probes);
    struct probe *next = probes;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        for (size_t j = 0; j < pool->server_count; j++)
            *next++ = (struct probe){.pool = pool, .server = &pool->servers[j]};
    }
    if (!probe_all(probes, server_count, &config->resolver)) {
        command_complain("cannot set up the resolver, so no server was tried");
        free(probes);
        return false;
    }

    size_t failed = 0;
    for (const struct probe *probe = probes; probe < next; probe++) {
        command_print("pool %s, server %s: %s %s", probe->pool->name, probe->server->address.text,
                      probe->answered ? "version" : "FAILED:", probe->outcome);
        failed += !probe->answered;
        free(probe->outcome);
    }
    free(probes);
    if (failed > 0)
        command_complain("%zu of %zu server%s did not answer", failed, server_count,
                         plural(server_count));
    return failed == 0;
}

static int check(const struct arguments *arguments)
{
    struct config *config = command_load_config(&arguments->source);
    if (!config)
        return EXIT_FAILURE;
    size_t server_count = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        server_count += config->pools[i].server_count;
    command_print("%s is valid: %zu pool%s, %zu server%s",
                  arguments->source.path ? arguments->source.path : "the server list",
                  config->pool_count, plural(config->pool_count), server_count,
                  plural(server_count));
    bool passed = !arguments->options[OPTION_CONNECT] || try_servers(config, server_count);
    config_free(config);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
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
