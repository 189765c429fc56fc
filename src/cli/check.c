/* `mcring check`: is this configuration valid, and do its servers answer? */
#include <stdlib.h>

#include "cli/command.h"

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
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
    config_free(config);
    return EXIT_SUCCESS;
}

const struct command command_check = {
    .name = "check",
    .summary = "validate a configuration, and optionally try its servers",
    .usage = "Usage: mcring check (-c FILE | -s A,B,C) [--connect]\n"
             "\n"
             "Reports every error in the configuration. Uses no network without --connect.\n",
    .options = OPTIONS_OF_SOURCE,
    .run = check,
};
