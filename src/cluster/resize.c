#include "cluster/resize.h"

#include <stdlib.h>
#include <sys/param.h>

#include "background/handover_manager.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "cluster/witnesses.h"
#include "config/config.h"

#define HANDOVERS_MAX 32
/* A purge of guests that has not ended by then takes every key, as owners are about to change. */
#define PURGE_PATIENCE (30 * SECOND)
/* etcd takes requests of 1.5 MB, and keys in doubt need some of that. */
#define STATE_SIZE_MAX (1U << 20)

/* Phases and members */

/* `*is_any` says whether some pool cares for the handover. */
static json_t *write_phases(const struct handover *handover, const struct server_map *map,
                            bool *is_any)
{
    json_t *phases = must(json_array());
    *is_any = false;
    for (unsigned i = 0; i < map->config->pool_count; i++) {
        struct config_pool terms = handover_terms(handover, map, i);
        enum handover_phase phase =
            handover_phase_at(&terms, clock_now() - handover->began, &(int64_t){0});
        json_array_append_new(phases, json_string(handover_phase_names[phase]));
        *is_any |= phase != HANDOVER_IGNORED;
    }
    return phases;
}

static bool is_readable(const json_t *phase)
{
    const char *name = json_string_value(phase);
    return name && (strcmp(name, handover_phase_names[HANDOVER_READABLE]) == 0 ||
                    strcmp(name, handover_phase_names[HANDOVER_SWEEPING]) == 0);
}

static void add_member(json_t *members, struct location at, const char *address)
{
    json_array_append_new(members, json_pack("[iis]", (int)at.pool, (int)at.server, address));
}

/* A server that is only taken out of a handover has no keys there, so no key need be held. */
static json_t *advance(struct draft *draft, const json_t *saved, const struct handover *remainder,
                       const struct snapshot *snapshot, const struct handover *installed)
{
    bool is_any;
    json_t *next = must(json_copy((json_t *)saved));
    json_t *phases = write_phases(remainder, &snapshot->map, &is_any);
    json_t *members = must(json_array());
    HANDOVER_EACH_MEMBER (remainder, at) {
        int endpoint = server_map_endpoint(&remainder->map, at);
        add_member(members, at, snapshot->endpoints[endpoint].server->name);
        draft->moves_keys |= endpoint != server_map_endpoint(&installed->map, at);
    }
    for (size_t i = 0; i < json_array_size(phases); i++)
        draft->moves_keys |= is_readable(json_array_get(phases, i)) !=
                             is_readable(json_array_get(json_object_get(saved, "phases"), i));
    json_object_set_new(next, "phases", phases);
    json_object_set_new(next, "members", members);
    return next;
}

/* Gives the state an entry for each server of its layout and its handovers, and no other. */
static void review_servers(json_t *state)
{
    const json_t *layout = json_object_get(state, "layout");
    const json_t *handovers = json_object_get(state, "handovers");
    json_t *servers = must(json_object());
    for (size_t pool = 0; pool < layout_pool_count(layout); pool++) {
        LAYOUT_EACH (layout, pool, address)
            field_object(servers, address);
    }
    for (size_t i = 0; i < json_array_size(handovers); i++) {
        const json_t *members = json_object_get(json_array_get(handovers, i), "members");
        for (size_t j = 0; j < json_array_size(members); j++)
            field_object(servers, json_string_value(json_array_get(json_array_get(members, j), 2)));
    }
    json_object_update_existing(servers, field_object(state, "servers"));
    json_object_set_new(state, "servers", servers);
}

static void note_swept(json_t *state, const struct snapshot *snapshot)
{
    json_t *swept = must(json_object());
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct server *server = snapshot->endpoints[i].server;
        if (server && !document_server(state, server->name))
            field_set_flag(swept, server->name, server->is_swept);
    }
    json_object_set_new(state, "swept", swept);
}

void resize_advance(struct draft *draft, const struct follower *follower,
                    const struct snapshot *snapshot, struct handover_manager *manager)
{
    const json_t *handovers = json_object_get(draft->state, "handovers");
    json_t *kept = must(json_array());
    for (size_t i = 0; i < json_array_size(handovers) && i < snapshot->handover_count; i++) {
        const json_t *saved = json_array_get(handovers, i);
        const struct handover *remainder =
            handover_manager_remainder(manager, follower_began(follower, saved));
        if (remainder)
            json_array_append_new(
                kept, advance(draft, saved, remainder, snapshot, &snapshot->handovers[i]));
    }
    if (json_array_size(handovers) > 0 && !json_equal(kept, handovers)) {
        json_object_set(draft->state, "handovers", kept);
        review_servers(draft->state);
        note_swept(draft->state, snapshot);
        draft->is_proposal = true;
    }
    json_decref(kept);
}

/* A new layout */

/* `numbers` gives each address an endpoint. */
static void open_map(struct server_map *map, struct ring_set *ring_set, const json_t *layout,
                     json_t *numbers)
{
    server_map_init(map, ring_set, NULL, 0);
    for (size_t pool = 0; pool < map->config->pool_count; pool++) {
        for (size_t i = 0; i < map->config->pools[pool].server_count; i++) {
            const char *address = layout_address_at(layout, pool, i);
            if (address && !json_object_get(numbers, address))
                field_set_number(numbers, address, (int64_t)json_object_size(numbers) + 1);
            if (address)
                map->endpoints[pool][i] = (int)field_number(numbers, address);
        }
    }
}

static json_t *write_lineages(const struct server_map *map)
{
    json_t *lineages = must(json_array());
    for (size_t i = 0; i < map->config->pool_count; i++)
        json_array_append_new(lineages, json_integer((json_int_t)map->lineages[i]));
    return lineages;
}

/* NULL if the change moves no key that anybody cares for. */
static json_t *write_handover(const json_t *state, const struct server_map *before,
                              const struct server_map *after)
{
    struct handover handover;
    handover_init(&handover, before, after, clock_now());
    const json_t *latest = json_array_get(json_object_get(state, "handovers"), 0);
    json_t *layout = must(json_deep_copy(json_object_get(state, "layout")));
    json_t *members = must(json_array());
    HANDOVER_EACH_MEMBER (&handover, at)
        add_member(members, at, layout_address_at(layout, at.pool, at.server));
    for (size_t i = 0; i < handover.map.config->pool_count; i++) {
        if (handover.map.config->pools[i].server_count == 0)
            json_array_clear(json_object_get(layout_pool(layout, i), "servers"));
    }
    json_object_del(layout, "addresses");
    bool is_any;
    json_t *saved =
        must(json_pack("{sI so so so so}", "began",
                       (json_int_t)MAX(clock_unix(), field_number(latest, "began") + 1), "layout",
                       layout, "members", members, "lineages", write_lineages(before), "phases",
                       write_phases(&handover, after, &is_any)));
    is_any &= !handover_is_empty(&handover);
    handover_fini(&handover);
    if (is_any)
        return saved;
    json_decref(saved);
    return NULL;
}

/* A new pool that no route leads to is taken as it is, as at a start. */
static bool is_adopted(const struct server_map *before, const struct server_map *after,
                       unsigned pool)
{
    return config_find_pool(before->config, after->config->pools[pool].name) == CONFIG_NO_POOL &&
           !server_map_reaches(after, CONFIG_NO_POOL, pool);
}

static void greet_servers(struct draft *draft, const json_t *known, const struct server_map *before,
                          const struct server_map *after)
{
    const json_t *layout = json_object_get(draft->state, "layout");
    for (unsigned pool = 0; pool < after->config->pool_count; pool++) {
        LAYOUT_EACH (layout, pool, address) {
            json_t *server = document_server(draft->state, address);
            if (json_object_get(known, address) || is_adopted(before, after, pool) ||
                field_flag(server, "owed"))
                continue;
            /* It may be a server with debts, at another address. */
            field_set_flag(server, "owed", true);
            draft_order_purge(draft, address, PURGE_JOINED);
        }
    }
    json_t *server;
    SERVERS_EACH (draft->state, address, server) {
        if (field_flag(server, "behind") && !draft_is_replicated(draft, address))
            field_set_flag(server, "behind", false);
        if (purge_scope_named(field_text(json_object_get(server, "purge"), "scope")) ==
            PURGE_GUESTS)
            draft_order_purge(draft, address, PURGE_ALL);
    }
}

static void change(struct draft *draft, const struct follower *follower, const json_t *layout,
                   struct server_map *before, struct server_map *after, bool has_newcomers)
{
    json_t *state = draft->state;
    for (size_t i = 0; i < before->config->pool_count; i++)
        before->lineages[i] =
            (uint64_t)json_integer_value(json_array_get(json_object_get(state, "lineages"), i));
    server_map_trace_lineages(after, before, (uint64_t)field_number(state, "epoch") + 1);
    json_t *handovers = must(json_array());
    json_array_append_new(handovers, write_handover(state, before, after));
    const json_t *earlier = json_object_get(state, "handovers");
    for (size_t i = 0; i < json_array_size(earlier); i++) {
        json_t *saved = must(json_copy(json_array_get(earlier, i)));
        struct handover handover = {.began = follower_began(follower, saved),
                                    .swept_at = clock_now()};
        json_object_set_new(saved, "phases", write_phases(&handover, after, &(bool){0}));
        json_array_append_new(handovers, saved);
    }
    json_t *known = json_incref(field_object(state, "servers"));
    json_object_set_new(state, "handovers", handovers);
    json_object_set_new(state, "lineages", write_lineages(after));
    json_object_set(state, "layout", (json_t *)layout);
    field_set_number(state, "digest", layout_digest(layout));
    review_servers(state);
    if (has_newcomers)
        greet_servers(draft, known, before, after);
    json_decref(known);
    draft->is_proposal = draft->moves_keys = true;
}

/* Returns false, having changed nothing, if the rings cannot be built. */
static bool change_layout(struct draft *draft, struct follower *follower, const json_t *layout,
                          bool has_newcomers)
{
    const json_t *present = json_object_get(draft->state, "layout");
    follower->reader.donor = follower->ring_set;
    struct ring_set *from = layout_open(present, follower->own, &follower->reader);
    follower->reader.donor = follower->own;
    struct ring_set *to = layout_open(layout, follower->own, &follower->reader);
    if (from && to) {
        struct server_map before;
        struct server_map after;
        json_t *numbers = must(json_object());
        open_map(&before, from, present, numbers);
        open_map(&after, to, layout, numbers);
        change(draft, follower, layout, &before, &after, has_newcomers);
        server_map_fini(&before);
        server_map_fini(&after);
        json_decref(numbers);
    }
    bool is_changed = from && to;
    ring_set_release(from);
    ring_set_release(to);
    return is_changed;
}

const char *resize_obstacle(const json_t *state)
{
    if (json_array_size(json_object_get(state, "handovers")) >= HANDOVERS_MAX)
        return "too many earlier changes are still being handed over";
    json_t *server;
    SERVERS_EACH (state, address, server) {
        const json_t *order = json_object_get(server, "purge");
        if (purge_scope_named(field_text(order, "scope")) == PURGE_GUESTS &&
            clock_unix() - field_number(order, "number") < PURGE_PATIENCE)
            return "a stand-in is being purged of its guests";
    }
    return NULL;
}

bool resize_begin(struct draft *draft, struct follower *follower, const json_t *layout)
{
    struct draft trial = *draft;
    trial.state = document_draft(draft->state);
    bool is_changed = change_layout(&trial, follower, layout, true);
    bool fits = json_dumpb(trial.state, NULL, 0, JSON_COMPACT) <= STATE_SIZE_MAX;
    if (!is_changed || !fits) {
        LOG_LIMITED(LOG_ERROR, "the cluster cannot take the servers that most members have: %s",
                    is_changed ? "its state would pass 1 MB" : "their rings cannot be built");
        draft_fini(&trial);
        return false;
    }
    draft_fini(draft);
    *draft = trial;
    return true;
}

json_t *resize_found(struct follower *follower, json_t *layout, json_t *previous)
{
    struct draft draft = {
        must(json_pack("{si si sO s[] s[]}", "format", CLUSTER_FORMAT, "fence", 1, "layout",
                       previous ? previous : layout, "handovers", "lineages")),
        false, false};
    for (size_t i = 0; i < layout_pool_count(layout); i++)
        json_array_append_new(field_array(draft.state, "lineages"), json_integer((json_int_t)i));
    field_set_number(draft.state, "digest", layout_digest(layout));
    review_servers(draft.state);
    if (previous && !change_layout(&draft, follower, layout, false)) {
        draft_fini(&draft);
        return NULL;
    }
    json_object_set_new(draft.state, "witnesses", witnesses_choose(draft.state));
    return draft.state;
}
