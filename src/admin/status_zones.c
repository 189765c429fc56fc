#include "admin/status_zones.h"

#include <sys/param.h>

#include "admin/status.h"
#include "base/clock.h"
#include "refill/roster.h"
#include "route/snapshot.h"
#include "server/server.h"

#define SAMPLE_KEYS 4000

const char *const refill_stage_names[REFILL_STAGE_COUNT] = {
    [REFILL_NONE] = "none",
    [REFILL_WAITING] = "waiting",
    [REFILL_RUNNING] = "running",
};

static const char *explain(const struct status_server *server, const struct member *member)
{
    if (server->state == SERVER_OUT)
        return "it is out";
    if (server->state == SERVER_LEAVING)
        return "it has left DNS";
    if (!member)
        return "its name has not resolved";
    if (member->standing != STANDING_COMPLETE)
        return member_explain(member);
    return member->server->standing == STANDING_COMPLETE
               ? NULL
               : "it has yet to catch up in another pool, or for the cluster";
}

static void gather_refill(struct status_member *status, const struct member *member)
{
    struct fill_mark mark = member->mark;
    if (fill_mark_is_claim(mark) && !member->server->is_out) {
        status->refill = REFILL_RUNNING;
        status->progress = (double)MIN(mark.progress, FILL_PROGRESS_MAX) / FILL_PROGRESS_MAX;
    } else if (mark.state < FILL_GAP && !member->is_adopted && member->mark_read_at != 0) {
        status->refill = REFILL_WAITING;
        status->progress = 0;
    }
    status->has_gap = mark.state == FILL_GAP;
    status->lacked_room = mark.state == FILL_COMPLETE && mark.number != 0;
}

/* A server that has never had a mark takes writes for `rollout` before its refill may begin. */
static void gather_rollout(struct status_server *server, const struct member *member,
                           const struct config_pool *zone)
{
    int64_t left = member->created_at + zone->rollout - clock_now();
    if (left <= 0 || member->has_had_mark || server->member.refill != REFILL_WAITING ||
        member->standing != STANDING_INCOMPLETE || server->state > SERVER_FAILING)
        return;
    server->member.rollout_left = (uint64_t)((left + SECOND - 1) / SECOND);
    server->member.why_unread = "it is new, and its refill waits for `rollout` to pass";
}

/* `member` is NULL for a server with no address. */
static void gather_member(struct status_server *server, const struct member *member,
                          const struct config_pool *zone)
{
    const char *why_unread = explain(server, member);
    server->member =
        (struct status_member){.is_readable = !why_unread, .why_unread = why_unread, .progress = 1};
    if (!member)
        return;
    server->member.is_busy = member->is_adopted || member->needs_top_up;
    server->member.read_at = MIN(member->mark_read_at, member->notices_read_at);
    gather_refill(&server->member, member);
    gather_rollout(server, member, zone);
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
        struct status_pool *zone = &status->pools[pool];
        for (size_t i = 0; zone->config->zone && i < zone->server_count; i++)
            gather_member(&zone->servers[i],
                          roster_find(roster, pool, snapshot->map.endpoints[pool][i]),
                          zone->config);
    }
    for (unsigned pool = 0; pool < status->pool_count; pool++) {
        const struct config_pool *config = status->pools[pool].config;
        if (config->zone && config->zone_index == 0)
            status->pools[pool].copies = count_copies(status, pool);
    }
}
