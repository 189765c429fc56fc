/* Which servers a change leaves keys on, and the phases that follow it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "route/handover.h"

#define MAIN(settings) "pools:\n  main: {" settings "}\n"
#define BOTH(main, other) "default_pool: main\n" MAIN(main) "  other: {" other "}\n"
#define ROUTED "routes: [{prefix: x, pool: other}]\n"
#define ONE "servers: [a:1]"
#define TWO "servers: [a:1, a:2]"
#define THREE "servers: [a:1, a:2, a:3]"
#define SPARE "servers: [a:9]"
#define OFF CONFIG_OFF

/* A server's endpoint is its port, and the one listener follows the routes. */
static void load(struct server_map *map, const char *text)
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

    struct ring_set *ring_set = ring_set_new(config, NULL);
    server_map_init(map, ring_set, (int[]){CONFIG_NO_POOL}, 1);
    ring_set_release(ring_set);
    for (size_t pool = 0; pool < map->config->pool_count; pool++) {
        for (size_t i = 0; i < map->config->pools[pool].server_count; i++)
            map->endpoints[pool][i] = map->config->pools[pool].servers[i].address.port;
    }
}

static void change(struct handover *handover, struct server_map *next, const char *before,
                   const char *after)
{
    struct server_map map;
    load(&map, before);
    load(next, after);
    handover_init(handover, &map, next, 7);
    server_map_fini(&map);
}

static void assert_members(const struct handover *handover, const char *expected)
{
    char found[10] = "";
    size_t count = 0;
    HANDOVER_EACH_MEMBER (handover, at)
        found[count++] = (char)('0' + server_map_endpoint(&handover->map, at));
    assert_string_equal(found, expected);
    for (int endpoint = 0; endpoint < 10; endpoint++)
        assert_int_equal(handover_has_member(handover, endpoint),
                         strchr(expected, '0' + endpoint) != NULL);
}

static void a_handover_has_the_servers_that_may_lose_keys(void **state)
{
    (void)state;
    static const struct {
        const char *before, *after, *members;
        bool concerns_main;
    } cases[] = {
        {MAIN(TWO), MAIN(TWO ", timeout: 2s"), "", false},
        {MAIN(TWO), MAIN(THREE), "12", true},
        {MAIN(THREE), MAIN(TWO), "123", true},
        {MAIN(TWO), MAIN("servers: [a:1, {address: a:2, weight: 2}]"), "12", true},
        {MAIN(TWO), MAIN("servers: [a:1, {address: a:2, name: b}]"), "12", true},
        {MAIN(TWO), MAIN("servers: [a:1, {address: a:3, name: a:2}]"), "2", true},
        {MAIN(TWO), MAIN(TWO ", placement: twemproxy-modula"), "12", true},
        {MAIN(TWO), BOTH(TWO, SPARE), "", false},
        {MAIN(TWO), ROUTED BOTH(TWO, SPARE), "12", true},
        {ROUTED BOTH(TWO, SPARE), ROUTED BOTH(TWO, ONE), "9", false},
        {ROUTED BOTH(TWO, SPARE), ROUTED BOTH(ONE, SPARE), "12", true},
        {ROUTED BOTH(TWO, SPARE), MAIN(TWO), "129", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct handover handover;
        struct server_map next;
        change(&handover, &next, cases[i].before, cases[i].after);
        assert_members(&handover, cases[i].members);
        assert_int_equal(handover_concerns(&handover, &next, 0), cases[i].concerns_main);
        handover_fini(&handover);
        server_map_fini(&next);
    }
}

static void a_handover_covers_only_one_that_placed_keys_alike(void **state)
{
    (void)state;
    const char *files[] = {MAIN(TWO), MAIN(THREE), MAIN(TWO ", placement: twemproxy-modula"),
                           ROUTED BOTH(TWO, SPARE)};
    struct handover handovers[COUNT_OF(files)];
    struct server_map next;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        change(&handovers[i], &next, files[i], MAIN(ONE));
        server_map_fini(&next);
    }
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        for (size_t j = 0; j < COUNT_OF(files); j++)
            assert_int_equal(handover_covers(&handovers[i], &handovers[j]), i == j);
    }

    struct handover half_swept;
    handover_init_copy(&half_swept, &handovers[0]);
    half_swept.map.endpoints[0][0] = SERVER_MAP_NO_ENDPOINT;
    assert_int_equal(half_swept.began, 7);
    assert_members(&handovers[0], "12");
    assert_true(handover_covers(&handovers[0], &half_swept));
    assert_false(handover_covers(&half_swept, &handovers[0]));

    handover_fini(&half_swept);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        handover_fini(&handovers[i]);
}

static void phases_follow_the_settings(void **state)
{
    (void)state;
    static const char letters[] = {
        [HANDOVER_IGNORED] = '-',  [HANDOVER_HOME] = 'h',   [HANDOVER_READABLE] = 'r',
        [HANDOVER_SWEEPING] = 's', [HANDOVER_CLOSED] = 'c', [HANDOVER_DELETING] = 'd',
    };
    static const struct {
        int64_t rollout, handover, sweep_after;
        const char *by_age; /* the last lasts for ever */
    } cases[] = {
        {0, 5, 2, "rrsssd"}, {3, 5, 2, "hhhrrsssd"}, {0, 3, 0, "sssd"}, {0, 3, 3, "rrrd"},
        {0, 3, 9, "rrrd"},   {2, 3, OFF, "hhrrrd"},  {0, OFF, 0, "d"},  {5, OFF, 2, "ccd"},
        {0, OFF, 2, "ccd"},  {5, OFF, OFF, "-"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct config_pool pool = {.rollout = cases[i].rollout,
                                   .handover = cases[i].handover,
                                   .sweep_after = cases[i].sweep_after};
        for (const char *phase = cases[i].by_age; *phase; phase++) {
            int64_t lasts;
            assert_int_equal(letters[handover_phase_at(&pool, phase - cases[i].by_age, &lasts)],
                             *phase);
            assert_int_equal(lasts,
                             phase[1] ? (int64_t)strspn(phase, (char[]){*phase, 0}) : INT64_MAX);
        }
    }
}

static void a_sweep_that_makes_progress_extends_only_a_handover_that_is_not_set(void **state)
{
    (void)state;
    struct config_pool pool = {.handover = 600 * SECOND};
    struct server_map map = {.config = &(struct config){.pools = &pool, .pool_count = 1}};
    struct handover handover = {.began = SECOND, .swept_at = 101 * SECOND};
    assert_int_equal(handover_terms(&handover, &map, 0).handover, 600 * SECOND);
    handover.swept_at = 901 * SECOND;
    assert_int_equal(handover_terms(&handover, &map, 0).handover, 960 * SECOND);
    pool.sets_handover = true;
    assert_int_equal(handover_terms(&handover, &map, 0).handover, 600 * SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_handover_has_the_servers_that_may_lose_keys),
        cmocka_unit_test(a_handover_covers_only_one_that_placed_keys_alike),
        cmocka_unit_test(phases_follow_the_settings),
        cmocka_unit_test(a_sweep_that_makes_progress_extends_only_a_handover_that_is_not_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
