#include "route/view.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"

void view_init(struct view *view, struct layout *layout, const int *listener_pools,
               size_t listener_count)
{
    const struct config *config = layout_config(layout);
    *view = (struct view){
        .layout = layout_retain(layout),
        .config = config,
        .endpoints = must_calloc(config->pool_count, sizeof(int *)),
        .listener_pools = must_calloc(listener_count, sizeof(int)),
        .listener_count = listener_count,
    };
    for (size_t i = 0; i < listener_count; i++)
        view->listener_pools[i] = listener_pools[i];
    for (size_t pool = 0; pool < config->pool_count; pool++) {
        view->endpoints[pool] = must_calloc(config->pools[pool].server_count, sizeof(int));
        for (size_t i = 0; i < config->pools[pool].server_count; i++)
            view->endpoints[pool][i] = VIEW_NO_ENDPOINT;
    }
}

void view_init_copy(struct view *view, const struct view *original)
{
    view_init(view, original->layout, original->listener_pools, original->listener_count);
    for (size_t pool = 0; pool < view->config->pool_count; pool++)
        memcpy(view->endpoints[pool], original->endpoints[pool],
               view->config->pools[pool].server_count * sizeof(int));
}

void view_fini(struct view *view)
{
    for (size_t i = 0; i < view->config->pool_count; i++)
        free(view->endpoints[i]);
    free(view->endpoints);
    free(view->listener_pools);
    layout_release(view->layout);
}

void view_narrow(struct view *view)
{
    const struct config *config = view->config;
    bool *is_kept = must_calloc(config->pool_count, sizeof *is_kept);
    bool has_any = false;
    for (size_t pool = 0; pool < config->pool_count; pool++) {
        for (size_t i = 0; i < config->pools[pool].server_count; i++)
            is_kept[pool] |= view->endpoints[pool][i] != VIEW_NO_ENDPOINT;
        has_any |= is_kept[pool];
    }
    if (has_any) {
        struct layout *whole = view->layout;
        view->layout = layout_narrow(whole, is_kept);
        view->config = layout_config(view->layout);
        layout_release(whole);
    }
    free(is_kept);
}

int view_earlier_listener_pool(const struct view *earlier, const struct view *view, int listener)
{
    int pool = view_listener_pool(earlier, listener);
    if (pool != VIEW_POOL_GONE)
        return pool;
    pool = view_listener_pool(view, listener);
    if (pool == VIEW_POOL_GONE)
        return pool;
    if (pool == CONFIG_NO_POOL)
        return earlier->config->default_pool != CONFIG_NO_POOL ? pool : VIEW_POOL_GONE;
    pool = config_find_pool(earlier->config, view->config->pools[pool].name);
    return pool != CONFIG_NO_POOL ? pool : VIEW_POOL_GONE;
}

bool view_reaches(const struct view *view, int listener_pool, unsigned pool)
{
    const struct config *config = view->config;
    if (listener_pool != CONFIG_NO_POOL)
        return listener_pool == (int)pool;
    for (size_t i = 0; i < config->route_count; i++) {
        if (config->routes[i].pool == (int)pool)
            return true;
    }
    return config->default_pool == (int)pool;
}

static bool is_same_pool(const struct view *a, int in_a, const struct view *b, int in_b)
{
    if (in_a < 0 || in_b < 0)
        return in_a == in_b;
    return strcmp(a->config->pools[in_a].name, b->config->pools[in_b].name) == 0;
}

bool view_routes_alike(const struct view *a, const struct view *b)
{
    const struct config *first = a->config;
    const struct config *second = b->config;
    if (first->route_count != second->route_count ||
        !is_same_pool(a, first->default_pool, b, second->default_pool))
        return false;
    for (size_t i = 0; i < first->route_count; i++) {
        if (strcmp(first->routes[i].prefix, second->routes[i].prefix) != 0 ||
            !is_same_pool(a, first->routes[i].pool, b, second->routes[i].pool))
            return false;
    }
    for (size_t i = 0; i < a->listener_count && i < b->listener_count; i++) {
        int in_a = a->listener_pools[i];
        int in_b = b->listener_pools[i];
        if (in_a != VIEW_POOL_GONE && in_b != VIEW_POOL_GONE && !is_same_pool(a, in_a, b, in_b))
            return false;
    }
    return true;
}
