/* A configuration file, and a twemproxy file that is imported as one. */
#include <stdlib.h>

#include "config/changes.h"
#include "config/config.h"
#include "config/import/import.h"
#include "config/import/writer.h"
#include "config/yaml/document.h"
#include "config/zone_match.h"
#include "fuzz.h"
#include "isolation.h"
#include "route/ring_set.h"
#include "route/zone_order.h"

/* A larger ring takes too long to build. */
#define POINTS_MAX 4096

/* A refusal gives a reason, and each note says where it applies. Finishes `notes`. */
static void check_notes(struct config_notes *notes, bool is_accepted)
{
    bool has_error = false;
    for (size_t i = 0; i < notes->count; i++) {
        const char *text = notes->notes[i].text;
        has_error |= notes->notes[i].is_error;
        CHECK(strstr(text, ": ") && strncmp(text, "(null)", strlen("(null)")) != 0);
    }
    CHECK(has_error != is_accepted);
    config_notes_fini(notes);
}

static struct config *load(struct slice text)
{
    struct config_notes notes = {0};
    struct config *config = isolated_load(text, &notes);
    check_notes(&notes, config != NULL);
    return config;
}

static uint64_t count_points(const struct config_pool *pool)
{
    double weight = 0;
    uint64_t points = 0;
    for (size_t i = 0; i < pool->server_count; i++)
        weight += pool->servers[i].weight;
    for (size_t i = 0; i < pool->server_count; i++)
        points += placement_server_points(&pool->placement, pool->servers[i].weight,
                                          pool->server_count, weight);
    return points;
}

/* A key's order has each zone once, and each zone has a server for the key. */
static void check_copies(const struct ring_set *ring_set, unsigned first, struct slice key)
{
    const struct config_pool *pool = &ring_set_config(ring_set)->pools[first];
    CHECK(pool->zone_index == 0);
    uint8_t order[CONFIG_ZONES_MAX];
    unsigned count = zone_order(pool, key, order);
    unsigned seen = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct config_pool *zone = &pool[order[i]];
        struct location at = ring_set_locate(ring_set, (int)(first + order[i]), key);
        CHECK(at.server < zone->server_count || config_pool_discovers(zone));
        seen |= 1U << order[i];
    }
    CHECK(seen == (1U << config_zone_span(pool)) - 1);
}

/* Every listener has a server for a key. Takes `config`. */
static void check_ring_set(struct config *config, struct slice key)
{
    uint64_t points = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        points += count_points(&config->pools[i]);
    if (points > POINTS_MAX) {
        config_free(config);
        return;
    }
    struct ring_set *ring_set = ring_set_new(config, NULL);
    CHECK(ring_set);
    key.size = key.size < PLACEMENT_TEXT_MAX ? key.size : PLACEMENT_TEXT_MAX;
    for (size_t i = 0; i < config->listener_count; i++) {
        struct location at = ring_set_locate(ring_set, config->listeners[i].pool, key);
        CHECK(at.pool < config->pool_count);
        check_copies(ring_set, at.pool, key);
    }
    ring_set_release(ring_set);
}

/* The writer puts an item of a list on one line, so an item may hold only text. */
static bool can_be_written(const struct node *node, bool is_item)
{
    if (is_item && node->kind != NODE_TEXT && (node->kind != NODE_MAPPING || node->count == 0))
        return false;
    for (size_t i = 0; i < node->count; i++) {
        const struct node *child = &node->children[i];
        if (is_item ? child->kind != NODE_TEXT : !can_be_written(child, node->kind == NODE_LIST))
            return false;
    }
    /* Nor does it tell an empty list or mapping from no value. */
    return node->count > 0 || node->kind == NODE_TEXT || node->kind == NODE_EMPTY;
}

static void check_rewriting(struct slice text, const struct config *config)
{
    struct node root = {0};
    struct report report = {0};
    struct config_notes notes = {0};
    CHECK(document_load(&root, isolated_file(text), SYNTAX_MCRING, &report));
    report_finish(&report, &notes);
    check_notes(&notes, true);
    if (can_be_written(&root, false)) {
        char *written = writer_format(&root);
        struct config *again = load(slice_of(written));
        CHECK(again && !config_changes(config, again));
        config_free(again);
        free(written);
    }
    node_fini(&root);
}

static void check_zones(const struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        const struct config_pool *first = pool - pool->zone_index;
        CHECK(config_find_namesake(config, pool) == (int)i);
        CHECK(pool->server_count > 0);
        for (size_t j = 0; j < pool->server_count + pool->drained_count; j++)
            CHECK(pool->servers[j].drain == (j >= pool->server_count));
        const struct config_server *shared;
        for (const struct config_pool *other = first; other < pool; other++)
            CHECK(zone_match_shared(other, pool, &shared) == 0);
    }
}

/* Any file can be reloaded to one with zones, and back. */
static void check_reloads(const struct config *config)
{
    struct config *zoned = load(SLICE("pools: {main: {zones: {a: [x, y], b: [z]}}}"));
    CHECK(zoned);
    free(config_changes(config, zoned));
    free(config_changes(zoned, config));
    config_free(zoned);
}

void fuzz_config(struct slice input)
{
    struct config *config = load(input);
    if (!config)
        return;
    CHECK(!config_changes(config, config));
    check_zones(config);
    check_reloads(config);
    check_rewriting(input, config);
    check_ring_set(config, input);
}

void fuzz_import(struct slice input)
{
    struct config_notes notes = {0};
    char *text = import_twemproxy(isolated_file(input), &notes);
    check_notes(&notes, text != NULL);
    if (!text)
        return;
    struct config *config = load(slice_of(text));
    CHECK(config);
    for (size_t i = 0; i < config->pool_count; i++)
        CHECK(strstr(placement_scheme_name(config->pools[i].placement.scheme), "twemproxy-"));
    for (size_t i = 0; i < config->listener_count; i++)
        CHECK(config->listeners[i].pool != CONFIG_NO_POOL);
    check_ring_set(config, input);
    free(text);
}
