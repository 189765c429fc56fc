#include "site.h"

#include "base/alloc.h"
#include "config/config.h"
#include "config/outline.h"
#include "isolation.h"
#include "route/destination.h"
#include "route/ring_set.h"
#include "server/stats.h"
#include "state/saved_outline.h"

#define POINTS_MAX 20000

struct ring_set *site_load(const char *text)
{
    struct config_notes notes = {0};
    struct config *config = isolated_load(slice_of(text), &notes);
    CHECK(config);
    config_notes_fini(&notes);
    return must(ring_set_new(config, NULL));
}

static bool resolve(void *context, const struct address *server, struct socket_address *resolved)
{
    (void)context, (void)server, (void)resolved;
    return false;
}

struct snapshot_plan site_plan(void)
{
    static const int listener_pools[] = {CONFIG_NO_POOL};
    static struct ring_set *ring_set;
    static struct stats_book book;
    static struct journal_budget budget = {.limit = 4096};
    if (!ring_set) {
        ring_set = site_load("routes: [{prefix: 's:', pool: sessions},"
                             " {prefix: 'p:', pool: main, strip: true}]\n"
                             "default_pool: main\n"
                             "zone: a\n"
                             "pools:\n"
                             "  main: {servers: [x, y]}\n"
                             "  sessions: {zones: {a: [a1, a2], b: [b1]}}\n");
        stats_book_init(&book, 1);
    }
    return (struct snapshot_plan){.ring_set = ring_set,
                                  .router_count = 1,
                                  .book = &book,
                                  .budget = &budget,
                                  .listener_pools = listener_pools,
                                  .listener_count = COUNT_OF(listener_pools),
                                  .resolve = resolve};
}

static uint64_t count_points(const json_t *layout)
{
    struct saved_map_reader reader = {0};
    struct config *config = saved_outline_read(layout, &reader);
    uint64_t points = 0;
    for (size_t i = 0; config && i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        points += config_servers_points(pool->servers, pool->server_count, &pool->placement);
    }
    if (config)
        config_outline_free(config);
    saved_map_reader_fini(&reader);
    return points;
}

bool site_is_small(json_t *document)
{
    if (json_object_get(document, "pools") && count_points(document) > POINTS_MAX)
        return false;
    bool is_small = true;
    for (size_t i = 0; i < json_array_size(document); i++)
        is_small &= site_is_small(json_array_get(document, i));
    for (void *at = json_object_iter(document); at; at = json_object_iter_next(document, at))
        is_small &= site_is_small(json_object_iter_value(at));
    return is_small;
}

static void check_destination(const struct snapshot *snapshot, struct reach reach, struct slice key)
{
    struct destination found;
    CHECK(reach.pool < snapshot->config->pool_count);
    destination_find(&found, snapshot, reach.listener, (int)reach.pool, key);
    CHECK(found.home == SERVER_MAP_NO_ENDPOINT ||
          snapshot_has_endpoint(snapshot, (size_t)found.home));
    for (unsigned i = 0; i < found.other_count; i++)
        CHECK(snapshot_has_endpoint(snapshot, (size_t)found.others[i].endpoint));
}

void site_check_snapshot(const struct snapshot *snapshot)
{
    static const char *const keys[] = {"a", "b", "c", "d", "s:a", "s:b", "s:c"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        SNAPSHOT_EACH_REACH (snapshot, slice_of(keys[i]), reach)
            check_destination(snapshot, reach, slice_of(keys[i]));
    }
}
