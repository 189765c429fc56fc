#include "config/zone_match.h"

#include <strings.h>

#include "config/name_index.h"
#include "config/schema/addresses.h"

size_t zone_match_shared(const struct config_pool *before, const struct config_pool *after,
                         const struct config_server **first)
{
    struct name_index addresses = {0};
    for (size_t i = 0; i < before->server_count; i++)
        name_index_take(&addresses, address_identify(&before->servers[i].address), SIZE_MAX);
    size_t count = 0;
    for (size_t i = 0; i < after->server_count; i++) {
        const struct config_server *server = &after->servers[i];
        if (name_index_take(&addresses, address_identify(&server->address), i) == SIZE_MAX &&
            count++ == 0)
            *first = server;
    }
    name_index_fini(&addresses);
    return count;
}

static bool are_namesakes(const struct config_pool *before, const struct config_pool *after)
{
    return before->zone && after->zone ? strcasecmp(before->zone, after->zone) == 0
                                       : before->zone == after->zone;
}

static bool share_a_server(const struct config_pool *before, const struct config_pool *after)
{
    const struct config_server *server;
    return zone_match_shared(before, after, &server) > 0;
}

static bool are_both_first(const struct config_pool *before, const struct config_pool *after)
{
    return before->zone_index == 0 && after->zone_index == 0;
}

static void pair_up(struct zone_match *match, const struct config_pool *before,
                    const struct config_pool *after,
                    bool (*belong_together)(const struct config_pool *, const struct config_pool *))
{
    for (int is = 0; is < (int)config_zone_span(after); is++) {
        for (int was = 0; was < (int)config_zone_span(before); was++) {
            if (match->origins[is] != ZONE_MATCH_NONE || match->heirs[was] != ZONE_MATCH_NONE ||
                !belong_together(&before[was], &after[is]))
                continue;
            match->origins[is] = was;
            match->heirs[was] = is;
            match->pair_count++;
        }
    }
}

struct zone_match zone_match_find(const struct config_pool *before, const struct config_pool *after)
{
    struct zone_match match = {0};
    for (size_t i = 0; i < CONFIG_ZONES_MAX; i++)
        match.origins[i] = match.heirs[i] = ZONE_MATCH_NONE;
    pair_up(&match, before, after, are_namesakes);
    if (strcasecmp(before->name, after->name) == 0)
        pair_up(&match, before, after, share_a_server);
    if (match.pair_count == 0)
        pair_up(&match, before, after, are_both_first);
    return match;
}
