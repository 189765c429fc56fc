/* `mcring import`: the configuration that stands for a twemproxy file. */
#include "config/import/import.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"

static int import(const struct arguments *arguments)
{
    struct config_notes notes = {0};
    char *text = import_twemproxy(arguments->operands[0], &notes);
    command_show_notes(&notes);
    if (!text)
        return EXIT_FAILURE;
    fputs(text, stdout);
    free(text);
    return EXIT_SUCCESS;
}

const struct command command_import = {
    .name = "import",
    .summary = "convert a twemproxy file, keeping every key on its server",
    .usage = "Usage: mcring import NUTCRACKER_YML > mcring.yaml\n"
             "\n"
             "Prints a configuration that places every key on the same server as twemproxy.\n"
             "Redis pools and settings with no equivalent are skipped, each with a warning.\n",
    .operands = {1, 1, "one twemproxy file, and prints the result"},
    .run = import,
};
