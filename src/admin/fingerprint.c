#include "admin/fingerprint.h"

#include <string.h>

#include "cluster/layout.h"

static void drop_origin(json_t *server)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(server, next, key, value)
    {
        if (strcmp(key, "left") == 0 || strncmp(key, "discover", strlen("discover")) == 0)
            json_object_del(server, key);
    }
}

uint64_t fingerprint_of(const struct config *config)
{
    json_t *outline = saved_outline_write(config, 0);
    for (size_t i = 0; i < layout_pool_count(outline); i++) {
        json_t *pool = layout_pool(outline, i);
        json_object_del(pool, "previous_until");
        for (size_t j = 0; j < layout_server_count(outline, i); j++)
            drop_origin(json_array_get(json_object_get(pool, "servers"), j));
    }
    uint64_t fingerprint = (uint64_t)layout_digest(outline);
    json_decref(outline);
    return fingerprint;
}
