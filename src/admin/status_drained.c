#include "admin/status_drained.h"

#include <string.h>
#include <strings.h>

#include "admin/status.h"
#include "base/alloc.h"
#include "config/config.h"

/* A drained server has no endpoint, so it is known only by how it is written. */
static bool is_same(const struct config_server *drained, const struct config_server *other,
                    const char *resolved)
{
    return strcmp(drained->address.text, other->address.text) == 0 ||
           (resolved && strcmp(drained->address.text, resolved) == 0);
}

static bool is_in_use(const struct status *status, const struct config_server *drained)
{
    for (size_t i = 0; i < status->pool_count; i++) {
        for (size_t j = 0; j < status->pools[i].server_count; j++) {
            const struct status_server *server = &status->pools[i].servers[j];
            if (is_same(drained, server->config, server->resolved))
                return true;
        }
    }
    return false;
}

/* Nobody looks a drained `discover` entry up, so any server that has left its pool may be one of
 * its. */
static bool may_have_found(const struct config_pool *pool, const struct config_server *drained,
                           const struct status_owner *owner)
{
    return drained->discovery != DISCOVERY_NONE && owner->is_removed &&
           strcasecmp(owner->pool->name, pool->name) == 0;
}

static struct status_drained gather_one(struct status *status, const struct config_pool *pool,
                                        const struct config_server *config)
{
    bool is_draining = false;
    bool is_out = false;
    for (size_t i = 0; i < status->handover.owner_count; i++) {
        struct status_owner *owner = &status->handover.owners[i];
        if (is_same(config, owner->config, owner->resolved)) {
            owner->is_draining = owner->is_removed;
            is_draining = true;
            is_out |= owner->sweep.state == SWEEP_OUT;
        }
        is_draining |= may_have_found(pool, config, owner);
    }
    return (struct status_drained){config, is_draining, is_draining || is_in_use(status, config),
                                   is_out};
}

void status_drained_gather(struct status *status)
{
    for (size_t i = 0; i < status->pool_count; i++) {
        struct status_pool *pool = &status->pools[i];
        pool->drained = must_calloc(pool->config->drained_count, sizeof *pool->drained);
        for (size_t j = 0; j < pool->config->drained_count; j++)
            pool->drained[j] = gather_one(status, pool->config, &pool->config->drained[j]);
    }
}
