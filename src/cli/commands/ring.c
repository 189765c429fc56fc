/* `mcring ring`: how evenly keys are spread. */
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/preview.h"
#include "report/json.h"
#include "report/picture.h"
#include "report/tables.h"

static bool report(const struct arguments *arguments, const struct shares *pools, size_t count)
{
    if (arguments->options[OPTION_JSON])
        json_write_document(stdout, json_of_shares(pools, count));
    else
        tables_write_shares(stdout, pools, count);
    for (size_t i = 0; i < count; i++)
        preview_check_balance(&pools[i]);

    const char *path = arguments->options[OPTION_SVG];
    FILE *picture = path ? preview_open_picture(arguments) : NULL;
    if (!picture)
        return !path;
    picture_write_shares(picture, pools, count);
    return preview_close_picture(picture, path);
}

static int ring(const struct arguments *arguments)
{
    struct ring_set *ring_set = preview_load(&arguments->source);
    if (!ring_set)
        return EXIT_FAILURE;
    size_t count = ring_set_config(ring_set)->pool_count;
    struct shares *pools = must_calloc(count, sizeof *pools);
    for (unsigned i = 0; i < count; i++)
        shares_init(&pools[i], ring_set, i);
    bool reported = report(arguments, pools, count);
    for (size_t i = 0; i < count; i++)
        shares_fini(&pools[i]);
    free(pools);
    ring_set_release(ring_set);
    return reported ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_ring = {
    .name = "ring",
    .summary = "show each server's share of the keys, and the skew",
    .usage = "Usage: mcring ring (-c FILE | -s A,B,C) [--json] [--svg OUT]\n"
             "\n"
             "Shows each server's share of its pool's keys beside its fair share, and the skew:\n"
             "the largest ratio of the two. Uses no network, except to discover servers.\n",
    .options = OPTIONS_OF_SOURCE | OPTION_BIT(OPTION_JSON) | OPTION_BIT(OPTION_SVG),
    .run = ring,
};
