#include "refill/roster.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "copies/agreement.h"
#include "refill/members.h"
#include "refill/refill.h"
#include "server/server.h"

#define TICK (100 * MILLISECOND)
/* At the start, requests wait this long at most for the servers' marks. */
#define START_PATIENCE (250 * MILLISECOND)
/* Other proxies are told for this long at least that a removed zone misses writes. */
#define WARNING_LEAST (60 * SECOND)

struct roster {
    struct router *router;
    struct refill *refill;
    struct members members; /* in the order of their pools and endpoints */
    struct members former;  /* those that have left their zones, until they are done with */
    struct event *timer;
    struct task task;
    int64_t started_at;
    uint64_t placed; /* the number of the snapshot whose placements the members have */
    bool is_new;     /* it has not heard from every server yet */
};

const struct member *roster_find(const struct roster *roster, unsigned pool, int endpoint)
{
    struct member **place = members_find(&roster->members, pool, endpoint);
    return place ? *place : NULL;
}

/* A server that is in several pools has the worst of its standings. */
static void publish_standings(const struct roster *roster, const struct snapshot *snapshot)
{
    enum standing *worst = must_calloc(snapshot->endpoint_count, sizeof *worst);
    bool *awaits_keys = must_calloc(snapshot->endpoint_count, sizeof *awaits_keys);
    MEMBERS_EACH (&roster->members, member) {
        worst[member->endpoint] = MAX(worst[member->endpoint], member->standing);
        awaits_keys[member->endpoint] |=
            member->needs_top_up ||
            (member->mark.state > FILL_FILLING && member->mark.state < FILL_COMPLETE);
    }
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        worst[i] = MAX(worst[i], snapshot->endpoints[i].standing);
        if (server && snapshot->endpoints[i].is_listed && server->standing != worst[i])
            server->standing = worst[i];
        if (server && server->awaits_keys != awaits_keys[i])
            server->awaits_keys = awaits_keys[i];
    }
    free(awaits_keys);
    free(worst);
}

static void top_up(const struct roster *roster, uint64_t lineage)
{
    MEMBERS_EACH (&roster->members, member) {
        if (member->lineage == lineage) {
            member->needs_top_up = true;
            member_hurry(member);
        }
    }
}

/* The start */

/* If no server has a mark, a zone that alone has items has all the keys that there are. */
static void adopt_pool(const struct roster *roster, unsigned first)
{
    const struct config *config = roster->router->current->config;
    unsigned used = 0;
    MEMBERS_EACH (&roster->members, member) {
        if (config_first_zone(config, member->pool) != first)
            continue;
        if (member->has_had_mark)
            return;
        if (member->mark_read_at == 0 || !member->server->was_empty)
            used |= 1U << (member->pool - first);
    }
    MEMBERS_EACH (&roster->members, member) {
        if (config_first_zone(config, member->pool) == first && member->mark_read_at != 0 &&
            (used == 0 || used == 1U << (member->pool - first))) {
            member->is_adopted = true;
            member_hurry(member);
        }
    }
}

static bool has_heard_all(const struct roster *roster)
{
    bool has_heard = true;
    MEMBERS_EACH (&roster->members, member)
        has_heard &=
            member->server->is_out || (member->mark_read_at != 0 && member->notices_read_at != 0);
    return has_heard;
}

static void end_start(struct roster *roster)
{
    const struct config *config = roster->router->current->config;
    for (unsigned i = 0; i < config->pool_count; i += config_zone_span(&config->pools[i]))
        adopt_pool(roster, i);
    roster->is_new = false;
}

/* Each tick, and after any news */

static bool is_handing_over(const struct snapshot *snapshot, unsigned pool)
{
    bool is_running = false;
    for (size_t i = 0; i < snapshot->handover_count; i++)
        is_running |= snapshot->handovers[i].phases[pool] != HANDOVER_IGNORED;
    return is_running;
}

/* Once a zone's servers have the keys of its placement, their marks say so. */
static void review_placements(struct roster *roster, const struct snapshot *snapshot)
{
    unsigned pool = UINT_MAX;
    uint32_t placement = 0;
    MEMBERS_EACH (&roster->members, member) {
        if (member->pool != pool)
            placement = member_hash_placement(&snapshot->config->pools[member->pool]);
        pool = member->pool;
        if (member->mark_read_at == 0 || !is_handing_over(snapshot, pool))
            member_place(member, placement);
    }
    roster->placed = snapshot->number;
}

static void attend(const struct roster *roster, struct member *member)
{
    bool was_read = member->standing == STANDING_COMPLETE;
    member_attend(member);
    const struct server *server = member->server;
    if (roster->is_new || was_read == (member->standing == STANDING_COMPLETE))
        return;
    member->has_failed_handover |= was_read && roster->router->current->handover_count > 0;
    if (!was_read && member->was_told_unread)
        LOG_LIMITED(LOG_INFO, "pool %s: server %s has caught up, and is read", member->title,
                    server->name);
    if (was_read && !server->is_out)
        LOG_LIMITED(LOG_INFO, "pool %s: server %s is not read until it has caught up: %s",
                    member->title, server->name, member_explain(member));
    member->was_told_unread = was_read;
}

/* Keys also move between servers that stay. Those that were lost on the way are made up for. */
static void review_handover(const struct roster *roster, struct member *member)
{
    const struct snapshot *snapshot = roster->router->current;
    bool is_under_way = snapshot->handover_count > 0;
    member->has_failed_handover |= (is_under_way && member->is_in_debt) ||
                                   member->server->keys_ever_given_up > member->keys_given_up;
    member->keys_given_up = member->server->keys_ever_given_up;
    if (is_under_way || !member->has_failed_handover)
        return;
    member->has_failed_handover = false;
    if (snapshot->config->pools[member->pool].zone_count > 1)
        top_up(roster, member->lineage);
}

/* Returns false once there is nothing more to do for it. */
static bool attend_former(const struct roster *roster, struct member *member)
{
    const struct snapshot *snapshot = roster->router->current;
    const struct server *server = member->server;
    if (member->warns_until != 0) {
        member_attend(member);
        return loop_now(roster->router->loop) < member->warns_until;
    }
    if (snapshot->endpoints[member->endpoint].server == server &&
        !snapshot->endpoints[member->endpoint].is_listed)
        return true;
    if (!server->is_swept || server->is_out || server->keys_given_up > 0 ||
        server->replaced_at > member->left_at || member->standing != STANDING_COMPLETE)
        top_up(roster, member->lineage);
    return false;
}

static void review(struct task *task)
{
    struct roster *roster = CONTAINER_OF(task, struct roster, task);
    struct router *router = roster->router;
    /* Its pools may not be the cluster's. */
    if (!agreement_permits(router)) {
        loop_set_timer(roster->timer, TICK);
        return;
    }
    if (roster->is_new && has_heard_all(roster))
        end_start(roster);
    size_t kept = 0;
    MEMBERS_EACH (&roster->former, member) {
        if (attend_former(roster, member))
            roster->former.all[kept++] = member;
        else
            member_drop(member);
    }
    roster->former.count = kept;
    if (roster->placed != router->current->number)
        review_placements(roster, router->current);
    MEMBERS_EACH (&roster->members, member)
        review_handover(roster, member);
    MEMBERS_EACH (&roster->members, member)
        attend(roster, member);
    publish_standings(roster, router->current);
    if (router->group->awaits_standings &&
        (!roster->is_new || loop_now(router->loop) - roster->started_at > START_PATIENCE)) {
        router->group->awaits_standings = false;
        router->group->wake_all(router->group);
    }
    if (!roster->is_new && !router->previous)
        refill_review(roster->refill);
    if (roster->members.count + kept > 0 && !evtimer_pending(roster->timer, NULL))
        loop_set_timer(roster->timer, TICK);
}

void roster_settle(struct roster *roster)
{
    loop_defer(roster->router->loop, PHASE_CLIENTS, &roster->task);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    roster_settle(argument);
}

void roster_hurry(struct roster *roster)
{
    MEMBERS_EACH (&roster->members, member)
        member_hurry(member);
    roster_settle(roster);
}

/* A change of snapshot */

/* In place of an earlier member's new pool. */
#define HAS_LEFT UINT_MAX
#define IS_REPLACED (UINT_MAX - 1)

struct change {
    struct roster *roster;
    const struct snapshot *snapshot;
    const struct snapshot *previous;
    struct members earlier;
    unsigned *next_pools; /* of those */
};

static void enrol(const struct change *change, unsigned pool, int earlier_pool, size_t index)
{
    struct roster *roster = change->roster;
    struct member *member =
        member_new(roster->router, &roster->task, change->snapshot, pool, index);
    bool was_there =
        earlier_pool != CONFIG_NO_POOL &&
        server_map_lists(&change->previous->map, (unsigned)earlier_pool, member->endpoint);
    struct member **place =
        was_there ? members_find(&change->earlier, (unsigned)earlier_pool, member->endpoint) : NULL;
    bool is_same = place && member_equal(*place, member);
    if (place)
        change->next_pools[place - change->earlier.all] = is_same ? pool : IS_REPLACED;
    if (is_same) {
        member_drop(member);
        member = *place;
    } else if (was_there) {
        /* Its pool has just become a zone, or its zone has a new name. */
        member->standing = member->server->standing;
        member->is_adopted = member->standing == STANDING_COMPLETE;
    }
    member->is_found_at_start |= !change->previous;
    member->was_told_unread |= !is_same && !member->is_adopted && change->previous;
    members_add(&roster->members, member);
}

static void enrol_zone(const struct change *change, unsigned pool, unsigned *zones_seen)
{
    const struct server_map *map = &change->snapshot->map;
    const struct config_pool *zone = &map->config->pools[pool];
    int earlier =
        change->previous ? server_map_namesake(map, pool, &change->previous->map) : CONFIG_NO_POOL;
    for (size_t i = 0; i < zone->server_count; i++) {
        int endpoint = map->endpoints[pool][i];
        if (endpoint == SERVER_MAP_NO_ENDPOINT || zones_seen[endpoint] == pool + 1)
            continue;
        if (zones_seen[endpoint] > pool - zone->zone_index)
            LOG_LIMITED(
                LOG_ERROR,
                "pool %s: server %s is in another zone too, so its keys have one copy fewer",
                zone->title, change->snapshot->endpoints[endpoint].server->name);
        zones_seen[endpoint] = pool + 1;
        enrol(change, pool, earlier, i);
    }
}

static bool is_placed_anew(const struct change *change, unsigned pool, unsigned earlier)
{
    return ring_set_placement(change->snapshot->map.ring_set, pool) !=
           ring_set_placement(change->previous->map.ring_set, earlier);
}

/* Whether some of its keys have new servers that no handover will bring them to. */
static bool gains_keys(const struct change *change, unsigned pool)
{
    const struct server_map *map = &change->snapshot->map;
    const struct server_map *before = &change->previous->map;
    bool hands_over = map->config->pools[pool].handover != CONFIG_OFF;
    int earlier = server_map_namesake(map, pool, before);
    if (earlier != CONFIG_NO_POOL && !hands_over && is_placed_anew(change, pool, (unsigned)earlier))
        return true;
    if (server_map_routes_alike(before, map))
        return false;
    for (unsigned i = 0; i < before->config->pool_count;
         i += config_zone_span(&before->config->pools[i])) {
        if (server_map_counterpart(map, pool, before, (int)i) == CONFIG_NO_POOL)
            return true;
    }
    return false;
}

/* By the standings from before the change. */
static bool is_whole(const struct snapshot *snapshot, unsigned pool)
{
    for (size_t i = 0; i < snapshot->config->pools[pool].server_count; i++) {
        int endpoint = snapshot->map.endpoints[pool][i];
        const struct server *server =
            endpoint == SERVER_MAP_NO_ENDPOINT ? NULL : snapshot->endpoints[endpoint].server;
        if (!server || server->standing != STANDING_COMPLETE || server->awaits_keys)
            return false;
    }
    return true;
}

/* A zone that is removed hands nothing over. */
static void warn_of_loss(const struct change *change, const struct member *member)
{
    const struct config *config = change->snapshot->config;
    unsigned first = (unsigned)config_find_pool(config, member->pool_name);
    bool has_other = false;
    for (unsigned i = 0; i < config_zone_span(&config->pools[first]); i++)
        has_other |= server_map_namesake(&change->snapshot->map, first + i,
                                         &change->previous->map) != CONFIG_NO_POOL &&
                     is_whole(change->snapshot, first + i);
    if (!has_other)
        LOG_LIMITED(LOG_WARNING,
                    "pool %s is removed while no other zone has every key, so keys that only "
                    "server %s has are lost",
                    member->title, member->server->name);
}

static void dismiss(const struct change *change, struct member *member)
{
    const struct server_map *map = &change->snapshot->map;
    int heir = server_map_namesake(&change->previous->map, member->pool, map);
    int first = config_find_pool(map->config, member->pool_name);
    member->left_at = clock_now();
    member->wish = WISH_NONE;
    if (heir == CONFIG_NO_POOL && first != CONFIG_NO_POOL)
        member->warns_until =
            member->left_at + MAX(map->config->pools[first].rollout, WARNING_LEAST);
    if (member->warns_until != 0)
        warn_of_loss(change, member);
    if (first != CONFIG_NO_POOL &&
        (heir == CONFIG_NO_POOL || !server_map_lists(map, (unsigned)heir, member->endpoint)))
        member_delete_mark(member);
    member_hurry(member);
    if (member->warns_until != 0 ||
        (heir != CONFIG_NO_POOL && is_placed_anew(change, (unsigned)heir, member->pool)))
        members_add(&change->roster->former, member);
    else
        member_drop(member);
}

static void end_warnings(const struct roster *roster)
{
    MEMBERS_EACH (&roster->former, former) {
        MEMBERS_EACH (&roster->members, member) {
            if (former->warns_until != 0 && strcmp(former->notice_key, member->notice_key) == 0)
                former->warns_until = former->left_at;
        }
    }
}

void roster_prepare(struct roster *roster, const struct snapshot *snapshot,
                    const struct snapshot *previous)
{
    const struct config *config = snapshot->config;
    struct change change = {roster, snapshot, previous, roster->members,
                            must_calloc(roster->members.count, sizeof(unsigned))};
    for (size_t i = 0; i < change.earlier.count; i++)
        change.next_pools[i] = HAS_LEFT;
    roster->members = (struct members){0};
    unsigned *zones_seen = must_calloc(snapshot->endpoint_count, sizeof *zones_seen);
    for (unsigned i = 0; i < config->pool_count; i++) {
        if (config->pools[i].zone)
            enrol_zone(&change, i, zones_seen);
    }
    for (size_t i = 0; i < change.earlier.count; i++) {
        if (change.next_pools[i] == HAS_LEFT)
            dismiss(&change, change.earlier.all[i]);
        else if (change.next_pools[i] == IS_REPLACED)
            member_drop(change.earlier.all[i]);
        else
            change.earlier.all[i]->pool = change.next_pools[i];
    }
    members_sort(&roster->members);
    end_warnings(roster);
    for (unsigned i = 0; previous && i < config->pool_count; i++) {
        if (config->pools[i].zone_count > 1 && gains_keys(&change, i))
            top_up(roster, snapshot->map.lineages[i]);
    }
    if (!previous) {
        roster->started_at = clock_now();
        roster->is_new = config->has_zones;
        roster->router->group->awaits_standings = config->has_zones && !snapshot->is_shared;
    }
    publish_standings(roster, snapshot);
    roster_settle(roster);
    free(zones_seen);
    free(change.next_pools);
    free(change.earlier.all);
}

bool roster_lacks_keys(const struct roster *roster, int endpoint, bool otherwise)
{
    bool lacks = false;
    MEMBERS_EACH (&roster->members, member) {
        if (member->endpoint == endpoint)
            lacks |=
                !roster->is_new && member_is_known(member) ? member_lacks_keys(member) : otherwise;
    }
    return lacks;
}

const struct refill *roster_refill(const struct roster *roster)
{
    return roster->refill;
}

struct roster *roster_new(struct router *router)
{
    struct roster *roster = must_calloc(1, sizeof *roster);
    roster->router = router;
    roster->placed = UINT64_MAX;
    roster->refill = refill_new(router, &roster->members, &roster->task);
    roster->timer = must(evtimer_new(router->loop->base, on_timer, roster));
    task_init(&roster->task, review);
    return roster;
}

void roster_free(struct roster *roster)
{
    refill_free(roster->refill);
    MEMBERS_EACH (&roster->members, member)
        member_drop(member);
    MEMBERS_EACH (&roster->former, member)
        member_drop(member);
    free(roster->members.all);
    free(roster->former.all);
    task_cancel(&roster->task);
    event_free(roster->timer);
    free(roster);
}
