/* What one layout shares with another, and what an era keeps of one. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "config/config.h"
#include "route/era.h"

#define FILE_WITH(main)                                                                            \
    "default_pool: main\nroutes: [{prefix: x, pool: other}]\n"                                     \
    "pools:\n  main: {" main "}\n  other: {servers: [a:8, a:9]}\n"
#define TWO "servers: [a:1, a:2]"

enum {
    MAIN,
    OTHER
};

static struct layout *load(const char *text, const struct layout *donor)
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
    return layout_new_sharing(config, donor);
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
    struct layout *before = load(FILE_WITH(TWO), NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct layout *after = load(cases[i].after, before);
        assert_int_equal(layout_placement(after, MAIN) == layout_placement(before, MAIN),
                         cases[i].is_shared);
        assert_ptr_equal(layout_placement(after, OTHER), layout_placement(before, OTHER));
        layout_release(after);
    }
    layout_release(before);
}

static void a_pool_that_discovers_the_same_servers_again_shares_its_ring(void **state)
{
    (void)state;
    struct layout *served = load(FILE_WITH(TWO), NULL);
    struct layout *written = load(FILE_WITH("servers: [{discover: a:1}]"), served);
    assert_null(layout_placement(written, MAIN));
    const struct config_pool *pool = &layout_config(served)->pools[MAIN];
    struct layout_changes changes = {must_calloc(1, sizeof *changes.pools), 1};
    changes.pools[0] = (struct layout_change){.pool = MAIN,
                                              .servers = must_calloc(2, sizeof *pool->servers),
                                              .server_count = 2,
                                              .placement = &pool->placement};
    for (size_t i = 0; i < 2; i++)
        changes.pools[0].servers[i] = config_server_copy(&pool->servers[i]);

    struct layout *derived = layout_derive_sharing(written, &changes, served);

    assert_ptr_equal(layout_placement(derived, MAIN), layout_placement(served, MAIN));
    layout_release(served);
    layout_release(written);
    layout_release(derived);
}

/* A server's endpoint is its port. */
static void load_view(struct view *view, const char *text)
{
    struct layout *layout = load(text, NULL);
    view_init(view, layout, (int[]){CONFIG_NO_POOL}, 1);
    layout_release(layout);
    for (size_t pool = 0; pool < view->config->pool_count; pool++) {
        for (size_t i = 0; i < view->config->pools[pool].server_count; i++)
            view->endpoints[pool][i] = view->config->pools[pool].servers[i].address.port;
    }
}

static int endpoint_of(const struct view *view, struct slice key)
{
    return view_endpoint(view, layout_locate(view->layout, CONFIG_NO_POOL, key));
}

static void an_era_keeps_only_the_pool_that_changed(void **state)
{
    (void)state;
    struct view view;
    struct view next;
    load_view(&view, FILE_WITH(TWO));
    load_view(&next, FILE_WITH("servers: [a:3]"));
    const struct placement *ring = layout_placement(view.layout, MAIN);
    int owner = endpoint_of(&view, SLICE("key"));
    struct era era;
    era_init(&era, &view, &next, 7);
    view_fini(&view);

    assert_ptr_equal(layout_placement(era.view.layout, MAIN), ring);
    assert_null(layout_placement(era.view.layout, OTHER));
    assert_int_equal(era.view.config->pools[OTHER].server_count, 0);
    assert_string_equal(era.view.config->pools[MAIN].servers[1].address.text, "a:2");
    assert_int_equal(endpoint_of(&era.view, SLICE("key")), owner);
    assert_int_equal(endpoint_of(&era.view, SLICE("xkey")), VIEW_NO_ENDPOINT);
    assert_true(view_routes_alike(&era.view, &next));
    era_fini(&era);
    view_fini(&next);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_shares_its_ring_unless_a_key_could_move),
        cmocka_unit_test(a_pool_that_discovers_the_same_servers_again_shares_its_ring),
        cmocka_unit_test(an_era_keeps_only_the_pool_that_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
