#include "cluster/follower.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "copies/invalidation.h"

void follower_set_own(struct follower *follower, struct ring_set *own)
{
    if (own == follower->own)
        return;
    ring_set_release(follower->own);
    follower->own = ring_set_retain(own);
    follower->digest = 0;
}

/* Rings */

static struct earlier_layout *find_earlier(const struct follower *follower, const json_t *handover)
{
    for (size_t i = 0; i < follower->earlier_count; i++) {
        if (follower->earlier[i].id == field_number(handover, "began"))
            return &follower->earlier[i];
    }
    return NULL;
}

int64_t follower_began(const struct follower *follower, const json_t *handover)
{
    const struct earlier_layout *earlier = find_earlier(follower, handover);
    return earlier ? earlier->began : 0;
}

static bool open_earlier(struct follower *follower, const json_t *handover)
{
    if (find_earlier(follower, handover))
        return true;
    follower->reader.donor = follower->ring_set;
    struct ring_set *ring_set =
        layout_open(json_object_get(handover, "layout"), follower->own, &follower->reader);
    if (!ring_set)
        return false;
    int64_t id = field_number(handover, "began");
    int64_t began = clock_now() - MIN(MAX(clock_unix() - id, 0), CLOCK_ORIGIN / 2);
    for (size_t i = 0; i < follower->earlier_count; i++)
        began = MAX(began, follower->earlier[i].began + 1);
    follower->earlier =
        must_grow(follower->earlier, follower->earlier_count, sizeof *follower->earlier);
    follower->earlier[follower->earlier_count++] = (struct earlier_layout){id, began, ring_set};
    return true;
}

bool follower_open(struct follower *follower, const json_t *state)
{
    const json_t *handovers = json_object_get(state, "handovers");
    int64_t digest = field_number(state, "digest");
    bool is_valid = digest != 0 && json_array_size(handovers) <= SNAPSHOT_HANDOVERS_MAX;
    for (size_t i = json_array_size(handovers); is_valid && i-- > 0;)
        is_valid = open_earlier(follower, json_array_get(handovers, i));
    if (!is_valid || digest == follower->digest)
        return is_valid;
    follower->reader.donor =
        follower->ring_set && follower->digest == 0 ? follower->ring_set : follower->own;
    struct ring_set *ring_set =
        layout_open(json_object_get(state, "layout"), follower->own, &follower->reader);
    if (!ring_set)
        return false;
    ring_set_release(follower->ring_set);
    follower->ring_set = ring_set;
    follower->digest = digest;
    return true;
}

static void forget_ended(struct follower *follower, const json_t *handovers)
{
    size_t kept = 0;
    for (size_t i = 0; i < follower->earlier_count; i++) {
        bool is_needed = false;
        for (size_t j = 0; j < json_array_size(handovers); j++)
            is_needed |=
                field_number(json_array_get(handovers, j), "began") == follower->earlier[i].id;
        if (is_needed)
            follower->earlier[kept++] = follower->earlier[i];
        else
            ring_set_release(follower->earlier[i].ring_set);
    }
    follower->earlier_count = kept;
}

/* Servers */

static bool resolve(void *context, const struct address *server, struct socket_address *resolved)
{
    const struct follower *follower = context;
    return layout_parse_address(
        layout_address_of(json_object_get(follower->building, "layout"), server), resolved);
}

static void follow_health(struct server *server, const json_t *entry)
{
    bool is_out = json_object_get(entry, "out") != NULL;
    if (is_out && !server->is_down)
        (void)snprintf(server->problem, sizeof server->problem, "%s", field_text(entry, "out"));
    if (is_out && !server->is_out)
        LOG_LIMITED(LOG_WARNING, "server %s is out, as most members cannot reach it: %s",
                    server->name, field_text(entry, "out"));
    else if (!is_out && server->is_out)
        LOG_LIMITED(LOG_INFO, "server %s is back", server->name);
    if (is_out && !server->is_out)
        server->out_since = clock_now();
    server->outages += is_out && !server->is_out;
    server->is_out = is_out;
}

static void follow_order(struct server *server, const json_t *order)
{
    struct server_share *share = &server->share;
    uint64_t number = (uint64_t)field_number(order, "number");
    if (number == share->order)
        return;
    share->order = number;
    enum purge_scope scope = purge_scope_named(field_text(order, "scope"));
    share->is_marked = false;
    uint64_t folds = journal_summarise(server->journal).folds;
    /* Its cause goes on being reported unless the order covers it. */
    if (scope == PURGE_ALL)
        server->wants_purge = false;
    invalidation_purge_ordered(server, scope);
    if (scope == PURGE_ALL || scope == PURGE_GUESTS)
        share->folds = folds + (scope == PURGE_GUESTS);
}

static void describe(void *context, struct endpoint *endpoint)
{
    const struct follower *follower = context;
    struct server *server = endpoint->server;
    const json_t *entry = document_server(follower->building, server->name);
    follow_health(server, entry);
    follow_order(server, json_object_get(entry, "purge"));
    endpoint->is_out = server->is_out;
    endpoint->is_down = server->is_down && !server->is_out;
    if (field_flag(entry, "behind"))
        endpoint->standing = STANDING_OWED;
    else if (field_flag(entry, "lacks_keys"))
        endpoint->standing = STANDING_INCOMPLETE;
}

/* Handovers */

static void read_lineages(struct server_map *map, const json_t *document)
{
    for (size_t i = 0; i < map->config->pool_count; i++)
        map->lineages[i] =
            (uint64_t)json_integer_value(json_array_get(json_object_get(document, "lineages"), i));
}

static void read_member(struct snapshot *snapshot, const struct snapshot_plan *plan,
                        struct server_map *map, const json_t *member)
{
    size_t pool = (size_t)json_integer_value(json_array_get(member, 0));
    size_t index = (size_t)json_integer_value(json_array_get(member, 1));
    const struct config_pool *config =
        pool < map->config->pool_count ? &map->config->pools[pool] : NULL;
    struct socket_address address;
    if (config && index < config->server_count &&
        layout_parse_address(json_string_value(json_array_get(member, 2)), &address)) {
        int number = map->endpoints[pool][index] = snapshot_add_removed(
            snapshot, plan, &address, config_server_tls(config, &config->servers[index]),
            config->timeout);
        if (snapshot->endpoints[number].is_removed)
            endpoint_take_login(&snapshot->endpoints[number], config);
    }
}

/* A phase from a later release is taken for one in which old copies are only kept from use. */
static enum handover_phase phase_named(const char *name)
{
    for (enum handover_phase phase = 0; name && phase < HANDOVER_PHASE_COUNT; phase++) {
        if (phase != HANDOVER_HOME && strcmp(handover_phase_names[phase], name) == 0)
            return phase;
    }
    return HANDOVER_CLOSED;
}

static void add_handover(const struct follower *follower, struct snapshot *snapshot,
                         const struct snapshot_plan *plan, const json_t *saved)
{
    const struct earlier_layout *earlier = must(find_earlier(follower, saved));
    const json_t *members = json_object_get(saved, "members");
    size_t pools = snapshot->config->pool_count;
    /* With no listeners of its own, it takes each to have served the pool that it serves now. */
    struct handover handover = {.began = earlier->began};
    server_map_init(&handover.map, earlier->ring_set, NULL, 0);
    read_lineages(&handover.map, saved);
    for (size_t i = 0; i < json_array_size(members); i++)
        read_member(snapshot, plan, &handover.map, json_array_get(members, i));
    enum handover_phase *phases = must_calloc(pools, sizeof *phases);
    for (unsigned i = 0; i < pools; i++) {
        if (handover_concerns(&handover, &snapshot->map, i))
            phases[i] =
                phase_named(json_string_value(json_array_get(json_object_get(saved, "phases"), i)));
    }
    snapshot_add_handover(snapshot, snapshot, &handover, phases, must_calloc(pools, sizeof(bool)));
    handover_fini(&handover);
}

/* The snapshot */

static void note_swept(const struct snapshot *previous, const json_t *state)
{
    for (size_t i = 0; previous && i < previous->endpoint_count; i++) {
        struct server *server = previous->endpoints[i].server;
        if (server && field_flag(json_object_get(state, "swept"), server->name))
            server->is_swept = true;
    }
}

static void find_agreed(struct follower *follower, struct snapshot *snapshot,
                        struct snapshot *previous, const json_t *state)
{
    int64_t base = field_number(state, "base");
    if (!previous || field_number(state, "moved") == base)
        return;
    if (field_number(follower->installed, "moved") == base)
        snapshot_hold_agreed(snapshot, previous);
    else if (previous->agreed && follower->version == base)
        snapshot_hold_agreed(snapshot, previous->agreed);
    follower->version = base;
}

struct snapshot *follower_build(struct follower *follower, json_t *state, struct snapshot_plan plan,
                                struct snapshot *previous)
{
    const json_t *handovers = json_object_get(state, "handovers");
    follower->building = state;
    plan.ring_set = follower->ring_set;
    plan.resolve = resolve;
    plan.describe = describe;
    plan.context = follower;
    for (size_t i = 0; i < json_array_size(handovers); i++)
        plan.spare_count +=
            json_array_size(json_object_get(json_array_get(handovers, i), "members"));
    struct snapshot *snapshot = snapshot_new(&plan);
    snapshot->is_shared = true;
    read_lineages(&snapshot->map, state);
    for (size_t i = 0; i < json_array_size(handovers); i++)
        add_handover(follower, snapshot, &plan, json_array_get(handovers, i));
    for (size_t i = 0; i < snapshot->endpoint_count; i++)
        snapshot->has_conditions |= snapshot->endpoints[i].is_down;
    note_swept(previous, state);
    find_agreed(follower, snapshot, previous, state);
    forget_ended(follower, handovers);
    json_incref(state);
    json_decref(follower->installed);
    follower->installed = state;
    return snapshot;
}

bool follower_is_in_step(const struct follower *follower, const struct snapshot *snapshot,
                         const json_t *state)
{
    int64_t base = field_number(state, "base");
    return field_number(follower->installed, "moved") == base ||
           (snapshot->agreed && follower->version == base);
}

/* Doubts */

static void share_key(void *server, struct slice key)
{
    invalidation_doubt_shared(server, key);
}

void follower_share_doubts(struct follower *follower, const struct snapshot *snapshot,
                           const json_t *state, const char *own_id)
{
    json_t *shared = must(json_object());
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        json_t *doubts =
            server ? json_object_get(document_server(state, server->name), "doubts") : NULL;
        json_t *before = server ? json_object_get(follower->doubts, server->name) : NULL;
        if (doubts)
            json_object_set(shared, server->name, doubts);
        if (doubts == before || json_equal(doubts, before))
            continue;
        invalidation_doubts_shared(server);
        const char *id;
        json_t *keys;
        json_object_foreach (doubts, id, keys) {
            if (strcmp(id, own_id) != 0)
                document_each_key(keys, share_key, server);
        }
    }
    json_decref(follower->doubts);
    follower->doubts = shared;
}

void follower_fini(struct follower *follower)
{
    forget_ended(follower, NULL);
    free(follower->earlier);
    ring_set_release(follower->ring_set);
    ring_set_release(follower->own);
    json_decref(follower->installed);
    json_decref(follower->doubts);
    saved_map_reader_fini(&follower->reader);
}
