/* What one ring set shares with another, and what a handover keeps of one. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "config/config.h"
#include "route/handover.h"

#define FILE_WITH(main)                                                                            \
    "default_pool: main\nroutes: [{prefix: x, pool: other}]\n"                                     \
    "pools:\n  main: {" main "}\n  other: {servers: [a:8, a:9]}\n"
#define TWO "servers: [a:1, a:2]"

enum {
    MAIN,
    OTHER
};

static struct ring_set *load(const char *text, const struct ring_set *donor)
{
    char path[] = "/tmp/mcring-test-XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    close(file);
    struct config_notes notes = {0};
    struct config *config = config_load(&(struct config_source){.path = path}, &notes);
    unlink(path);
    if (!config)
        fail_msg("%s", notes.notes[0].text);
    config_notes_fini(&notes);
    return ring_set_new(config, donor);
}

static void a_pool_shares_its_ring_unless_a_key_could_move(void **state)
{
    (void)state;
    static const struct {
        const char *after;
        bool is_shared;
    } cases[] = {
        {FILE_WITH(TWO), true},
        {FILE_WITH(TWO ", timeout: 2s"), true},
        {FILE_WITH("servers: [a:1, {address: a:3, name: a:2}]"), true},
        {FILE_WITH("servers: [a:2, a:1]"), false},
        {FILE_WITH("servers: [a:1]"), false},
        {FILE_WITH("servers: [a:1, a:3]"), false},
        {FILE_WITH("servers: [a:1, {address: a:2, weight: 2}]"), false},
        {FILE_WITH("servers: [a:1, {address: a:2, name: b}]"), false},
        {FILE_WITH(TWO ", placement: dalli"), false},
        {FILE_WITH(TWO ", placement: {scheme: ring, points: 10}"), false},
        {FILE_WITH(TWO ", placement: {scheme: ring, hash_tag: '{}'}"), false},
        {FILE_WITH(TWO ", placement: {scheme: ring, unhashed_prefix: p}"), false},
    };
    struct ring_set *before = load(FILE_WITH(TWO), NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct ring_set *after = load(cases[i].after, before);
        assert_int_equal(ring_set_placement(after, MAIN) == ring_set_placement(before, MAIN),
                         cases[i].is_shared);
        assert_ptr_equal(ring_set_placement(after, OTHER), ring_set_placement(before, OTHER));
        ring_set_release(after);
    }
    ring_set_release(before);
}

static void a_pool_that_discovers_the_same_servers_again_shares_its_ring(void **state)
{
    (void)state;
    struct ring_set *served = load(FILE_WITH(TWO), NULL);
    struct ring_set *written = load(FILE_WITH("servers: [{discover: a:1}]"), served);
    assert_null(ring_set_placement(written, MAIN));
    const struct config_pool *pool = &ring_set_config(served)->pools[MAIN];
    struct ring_set_changes changes = {must_calloc(1, sizeof *changes.pools), 1};
    changes.pools[0] = (struct ring_set_change){.pool = MAIN,
                                                .servers = must_calloc(2, sizeof *pool->servers),
                                                .server_count = 2,
                                                .placement = &pool->placement};
    for (size_t i = 0; i < 2; i++)
        changes.pools[0].servers[i] = config_server_copy(&pool->servers[i]);

    struct ring_set *derived = ring_set_derive(written, &changes, served);

    assert_ptr_equal(ring_set_placement(derived, MAIN), ring_set_placement(served, MAIN));
    ring_set_release(served);
    ring_set_release(written);
    ring_set_release(derived);
}

/* A server's endpoint is its port. */
static void load_map(struct server_map *map, const char *text)
{
    struct ring_set *ring_set = load(text, NULL);
    server_map_init(map, ring_set, (int[]){CONFIG_NO_POOL}, 1);
    ring_set_release(ring_set);
    for (size_t pool = 0; pool < map->config->pool_count; pool++) {
        for (size_t i = 0; i < map->config->pools[pool].server_count; i++)
            map->endpoints[pool][i] = map->config->pools[pool].servers[i].address.port;
    }
}

static int endpoint_of(const struct server_map *map, struct slice key)
{
    return server_map_endpoint(map, ring_set_locate(map->ring_set, CONFIG_NO_POOL, key));
}

static void a_handover_keeps_only_the_pool_that_changed(void **state)
{
    (void)state;
    struct server_map map;
    struct server_map next;
    load_map(&map, FILE_WITH(TWO));
    load_map(&next, FILE_WITH("servers: [a:3]"));
    const struct placement *ring = ring_set_placement(map.ring_set, MAIN);
    int owner = endpoint_of(&map, SLICE("key"));
    struct handover handover;
    handover_init(&handover, &map, &next, 7);
    server_map_fini(&map);

    assert_ptr_equal(ring_set_placement(handover.map.ring_set, MAIN), ring);
    assert_null(ring_set_placement(handover.map.ring_set, OTHER));
    assert_int_equal(handover.map.config->pools[OTHER].server_count, 0);
    assert_string_equal(handover.map.config->pools[MAIN].servers[1].address.text, "a:2");
    assert_int_equal(endpoint_of(&handover.map, SLICE("key")), owner);
    assert_int_equal(endpoint_of(&handover.map, SLICE("xkey")), SERVER_MAP_NO_ENDPOINT);
    assert_true(server_map_routes_alike(&handover.map, &next));
    handover_fini(&handover);
    server_map_fini(&next);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_shares_its_ring_unless_a_key_could_move),
        cmocka_unit_test(a_pool_that_discovers_the_same_servers_again_shares_its_ring),
        cmocka_unit_test(a_handover_keeps_only_the_pool_that_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
