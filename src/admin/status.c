#include "admin/status.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "proxy/crew.h"
#include "proxy/worker.h"
#include "route/routing.h"
#include "route/server.h"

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
    return endpoint->server->is_failing ? SERVER_FAILING : SERVER_UP;
}

static void gather_server(struct status_server *status, const struct server *server,
                          unsigned workers)
{
    status->resolved = server->name;
    status->problem = server->is_out ? server->problem : NULL;
    status->dialect = server->dialect;
    status->outages = server->outages;
    status->journal = journal_summarise(server->journal);
    for (unsigned i = 0; i < workers; i++)
        COUNTERS_ADD(&status->tally, &server->tallies[i]);
}

static void gather_pool(struct status_pool *pool, const struct routing *routing, size_t index,
                        unsigned workers, bool *seen)
{
    pool->config = &routing->config->pools[index];
    for (unsigned i = 0; i < workers; i++)
        COUNTERS_ADD(&pool->tally, &routing->pool_tallies[index][i]);
    pool->server_count = pool->config->server_count;
    pool->servers = must_calloc(pool->server_count, sizeof *pool->servers);
    for (size_t i = 0; i < pool->server_count; i++) {
        struct status_server *server = &pool->servers[i];
        int endpoint = routing->view.endpoints[index][i];
        server->config = &pool->config->servers[i];
        server->state = state_of(
            server->config, endpoint == VIEW_NO_ENDPOINT ? NULL : &routing->endpoints[endpoint]);
        if (endpoint == VIEW_NO_ENDPOINT)
            continue;
        gather_server(server, routing->endpoints[endpoint].server, workers);
        server->is_repeat = seen[endpoint];
        seen[endpoint] = true;
    }
}

struct status *status_new(const struct crew *crew, const struct routing *routing,
                          const struct handover *handover, const struct status_history *history)
{
    struct status *status = must_calloc(1, sizeof *status);
    status->history = history;
    status->threads = crew->worker_count;
    status->workers_are_turning = crew_is_turning(crew);
    status->is_ready = routing && !history->is_draining;
    status->clients = crew_client_count(crew);
    status->clients_accepted = counter_read(&crew->accepted);
    status->clients_rejected = counter_read(&crew->rejected);
    status->buffered_bytes = atomic_load(&crew->buffered);
    status->journal_bytes = atomic_load(&crew->journals.used);
    for (unsigned i = 0; i < crew->worker_count; i++)
        COUNTERS_ADD(&status->counters, &crew->workers[i]->counters);
    if (!routing)
        return status;

    status->layout = routing->view.layout;
    status->config = routing->config;
    status->pool_count = routing->config->pool_count;
    status->pools = must_calloc(status->pool_count, sizeof *status->pools);
    bool *seen = must_calloc(routing->endpoint_count, sizeof *seen);
    for (size_t i = 0; i < status->pool_count; i++)
        gather_pool(&status->pools[i], routing, i, crew_router_count(crew), seen);
    free(seen);
    status_handover_gather(status, routing, handover);
    return status;
}

void status_free(struct status *status)
{
    for (size_t i = 0; i < status->pool_count; i++)
        free(status->pools[i].servers);
    free(status->pools);
    free(status->handover.owners);
    free(status);
}
