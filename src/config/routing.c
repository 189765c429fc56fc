#include "config/routing.h"

#include <string.h>

#include "config/config.h"

bool routing_is_same_pool(const struct config *a, int in_a, const struct config *b, int in_b)
{
    if (in_a < 0 || in_b < 0)
        return in_a == in_b;
    return strcmp(a->pools[in_a].name, b->pools[in_b].name) == 0;
}

bool routing_is_alike(const struct config *a, const struct config *b)
{
    bool is_alike = a->route_count == b->route_count &&
                    routing_is_same_pool(a, a->default_pool, b, b->default_pool);
    for (size_t i = 0; is_alike && i < a->route_count; i++)
        is_alike = strcmp(a->routes[i].prefix, b->routes[i].prefix) == 0 &&
                   routing_is_same_pool(a, a->routes[i].pool, b, b->routes[i].pool);
    return is_alike;
}
