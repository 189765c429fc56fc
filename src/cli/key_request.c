#include "cli/key_request.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "cli/key_list.h"

/* Longer than a pool's `timeout` is likely to be. */
#define PATIENCE (60 * SECOND)

int key_request_open(struct control_link *link, const char *command,
                     const struct arguments *arguments, const char *key)
{
    const char *pool = arguments->options[OPTION_POOL];
    const char *problem = key_list_problem(slice_of(key));
    if (problem)
        command_complain("'%s': %s", key, problem);
    else if (pool && (strchr(pool, '\n') || strlen(pool) > METADUMP_KEY_MAX))
        command_complain("'%s' cannot be the name of a pool", pool);
    else
        return control_link_reach(link, command, arguments);
    return EXIT_USAGE;
}

bool key_request_ask(struct control_link *link, const char *request,
                     const struct arguments *arguments, const char *key, const char *expected)
{
    const char *pool = arguments->options[OPTION_POOL];
    char *line = must_format("%s%s %s", request, key, pool ? pool : "");
    bool is_expected = strcmp(control_link_ask(link, line, PATIENCE), expected) == 0;
    if (!is_expected)
        control_link_explain(link);
    free(line);
    return is_expected;
}
