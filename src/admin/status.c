#include "admin/status.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "route/snapshot.h"
#include "server/server.h"
#include "worker/workers.h"

const char *const server_state_names[SERVER_STATE_COUNT] = {
    [SERVER_UP] = "up",   [SERVER_FAILING] = "failing", [SERVER_UNRESOLVED] = "unresolved",
    [SERVER_OUT] = "out", [SERVER_LEAVING] = "leaving",
};

/* `endpoint` is NULL for a server with no address. */
static enum server_state state_of(const struct config_server *config,
                                  const struct endpoint *endpoint)
{
    if (config->left_at != 0)
        return SERVER_LEAVING;
    if (!endpoint)
        return SERVER_UNRESOLVED;
    if (endpoint->is_out)
        return SERVER_OUT;
    return endpoint->server->is_failing || endpoint->is_down ? SERVER_FAILING : SERVER_UP;
}

/* A monitor changes the server first, and the snapshot follows. */
static bool is_published(const struct endpoint *endpoint)
{
    const struct server *server = endpoint->server;
    return !endpoint->is_pending && endpoint->is_out == server->is_out &&
           endpoint->identity == server->identity;
}

static void gather_server(struct status_server *status, const struct endpoint *endpoint,
                          unsigned worker_count)
{
    const struct server *server = endpoint->server;
    status->resolved = server->name;
    status->problem = server->is_out ? server->problem : NULL;
    status->out_since = server->is_out ? server->out_since : 0;
    status->is_returning = endpoint->is_out && server->answering_since != 0;
    status->probed_at = is_published(endpoint) ? server->identified_at : 0;
    status->dialect = server->dialect;
    COUNTERS_ADD(&status->usage, &server->usage);
    status->outages = server->outages;
    status->journal = journal_summarise(server->journal);
    for (unsigned i = 0; i < worker_count; i++)
        COUNTERS_ADD(&status->stats, &server->stats[i]);
}

static void gather_pool(struct status_pool *pool, const struct snapshot *snapshot, size_t index,
                        unsigned worker_count, bool *seen)
{
    pool->config = &snapshot->config->pools[index];
    for (unsigned i = 0; i < worker_count; i++)
        COUNTERS_ADD(&pool->stats, &snapshot->pool_stats[index][i]);
    pool->server_count = pool->config->server_count;
    pool->servers = must_calloc(pool->server_count, sizeof *pool->servers);
    for (size_t i = 0; i < pool->server_count; i++) {
        struct status_server *server = &pool->servers[i];
        int endpoint = snapshot->map.endpoints[index][i];
        server->config = &pool->config->servers[i];
        server->state =
            state_of(server->config,
                     endpoint == SERVER_MAP_NO_ENDPOINT ? NULL : &snapshot->endpoints[endpoint]);
        if (endpoint == SERVER_MAP_NO_ENDPOINT)
            continue;
        gather_server(server, &snapshot->endpoints[endpoint], worker_count);
        server->is_repeat = seen[endpoint];
        seen[endpoint] = true;
    }
}

struct status *status_new(const struct workers *workers, const struct snapshot *snapshot,
                          const struct handover_manager *manager, const struct roster *roster,
                          const struct status_history *history)
{
    struct status *status = must_calloc(1, sizeof *status);
    status->history = history;
    status->threads = workers->count;
    status->workers_are_turning = workers_are_turning(workers);
    status->is_settled = workers_are_settled(workers);
    status->is_ready = snapshot && !history->is_draining;
    status->clients = workers_client_count(workers);
    status->clients_accepted = counter_read(&workers->accepted);
    status->clients_rejected = counter_read(&workers->rejected);
    status->buffered_bytes = atomic_load(&workers->buffered);
    status->journal_bytes = atomic_load(&workers->journals.used);
    for (unsigned i = 0; i < workers->count; i++)
        COUNTERS_ADD(&status->counters, &workers->threads[i]->host.counters);
    if (!snapshot)
        return status;

    status->ring_set = snapshot->map.ring_set;
    status->snapshot = snapshot;
    status->config = snapshot->config;
    status->pool_count = snapshot->config->pool_count;
    status->pools = must_calloc(status->pool_count, sizeof *status->pools);
    bool *seen = must_calloc(snapshot->endpoint_count, sizeof *seen);
    for (size_t i = 0; i < status->pool_count; i++)
        gather_pool(&status->pools[i], snapshot, i, workers_router_count(workers), seen);
    free(seen);
    status_handover_gather(status, snapshot, manager);
    status_drained_gather(status);
    status_zones_gather(status, snapshot, roster);
    return status;
}

void status_free(struct status *status)
{
    for (size_t i = 0; i < status->pool_count; i++) {
        free(status->pools[i].servers);
        free(status->pools[i].drained);
    }
    free(status->pools);
    free(status->handover.owners);
    json_decref(status->cluster);
    free(status);
}
