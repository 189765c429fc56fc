#include "admin/status_zones.h"

#include <sys/param.h>

#include "admin/status.h"
#include "refill/roster.h"
#include "route/snapshot.h"
#include "server/server.h"

#define SAMPLE_KEYS 4000

static void gather_member(struct status_server *server, const struct member *member)
{
    bool is_complete =
        member->standing == STANDING_COMPLETE && member->server->standing == STANDING_COMPLETE;
    server->member = (struct status_member){
        .is_readable = is_complete && server->state <= SERVER_FAILING,
        .why_unread = is_complete ? NULL : member_explain(member),
        .mark = member->mark,
        .is_busy = member->is_adopted || member->needs_top_up,
        .read_at = MIN(member->mark_read_at, member->notices_read_at),
    };
}

static bool is_all_readable(const struct status_pool *zone)
{
    bool is_readable = zone->server_count > 0;
    for (size_t i = 0; i < zone->server_count; i++)
        is_readable &= zone->servers[i].member.is_readable;
    return is_readable;
}

static struct status_copies count_copies(const struct status *status, unsigned first)
{
    const struct status_pool *zones = &status->pools[first];
    unsigned whole = 0;
    for (size_t i = 0; i < zones->config->zone_count; i++)
        whole += is_all_readable(&zones[i]);
    unsigned counts[CONFIG_ZONES_MAX + 1] = {0};
    for (uint64_t number = 0; whole < 2 && number < SAMPLE_KEYS; number++) {
        char digits[NUMBER_DIGITS_MAX];
        struct slice key =
            slice_between(digits, put_number(digits, number * UINT64_C(0x9e3779b97f4a7c15)));
        unsigned copies = 0;
        for (unsigned i = 0; i < zones->config->zone_count; i++) {
            unsigned server = ring_set_locate(status->ring_set, (int)(first + i), key).server;
            copies += server != RING_SET_NO_SERVER && zones[i].servers[server].member.is_readable;
        }
        counts[copies]++;
    }
    return (struct status_copies){(double)counts[1] / SAMPLE_KEYS, (double)counts[0] / SAMPLE_KEYS};
}

void status_zones_gather(struct status *status, const struct snapshot *snapshot,
                         const struct roster *roster)
{
    status->refills = refill_totals(roster_refill(roster));
    for (unsigned pool = 0; pool < status->pool_count; pool++) {
        for (size_t i = 0; i < status->pools[pool].server_count; i++) {
            const struct member *member =
                roster_find(roster, pool, snapshot->map.endpoints[pool][i]);
            if (member)
                gather_member(&status->pools[pool].servers[i], member);
        }
    }
    for (unsigned pool = 0; pool < status->pool_count; pool++) {
        const struct config_pool *config = status->pools[pool].config;
        if (config->zone && config->zone_index == 0)
            status->pools[pool].copies = count_copies(status, pool);
    }
}
