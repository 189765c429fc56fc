/* `mcring status`: what is wrong with a running proxy, and how its pools are. */
#include <stdlib.h>

#include "cli/command.h"
#include "cli/status/fetch.h"
#include "cli/status/print.h"
#include "report/json.h"

static int status(const struct arguments *arguments)
{
    struct control_link link;
    int result = control_link_reach(&link, "status", arguments);
    if (result != EXIT_SUCCESS)
        return result;
    json_t *document = status_fetch_with_members(&link);
    control_link_close(&link);
    if (!document)
        return EXIT_FAILURE;

    if (arguments->options[OPTION_JSON])
        json_write_document(stdout, json_incref(document));
    else
        status_print_screen(document);
    bool is_well = json_array_size(json_object_get(document, "problems")) == 0;
    json_decref(document);
    return is_well ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_status = {
    .name = "status",
    .summary = "show what is wrong with the running proxy, and its pools",
    .usage = "Usage: mcring status -c FILE [--json]\n"
             "\n"
             "Asks the running proxy through the file's `control` socket. Shows what is wrong,\n"
             "and then the pools, servers, handovers and a cluster's members. Exits 1 if\n"
             "something is wrong. MCRING_CONFIG can stand for -c.\n",
    .options = OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_JSON),
    .run = status,
};
