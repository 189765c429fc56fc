#include "proxy/backend.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/tls_profile.h"
#include "protocol/dialect.h"
#include "protocol/request.h"
#include "proxy/connection.h"
#include "route/journal.h"
#include "route/server.h"

/* About what a call and its owner take. */
#define CALL_WEIGHT 256

static bool is_refusing(struct backend *backend)
{
    if (backend->connection)
        return call_queue_is_overdue(&backend->connection->calls);
    return backend->failed_at != 0 && backend->failed_at >= backend->server->confirmed_at;
}

static bool is_connected(struct backend *backend)
{
    return !is_refusing(backend) && (backend->connection || connection_open(backend));
}

static void note_refusal(struct backend *backend, const struct call *call)
{
    if (call->effect == EFFECT_OVERWRITE)
        journal_mark(backend->server->journal, call->key, call->pool);
}

bool backend_refuses(struct backend *backend, const struct call *call)
{
    if (!is_refusing(backend))
        return false;
    note_refusal(backend, call);
    return true;
}

static unsigned abilities_of(const struct backend *backend)
{
    return atomic_load_explicit(&backend->server->abilities, memory_order_relaxed);
}

bool backend_takes(const struct backend *backend, const struct request *request)
{
    struct request room;
    return dialect_adapt(abilities_of(backend), request, &room) != NULL;
}

static bool submit(struct backend *backend, struct call *call, const struct request *request,
                   int64_t timeout)
{
    return is_connected(backend) && connection_submit(backend->connection, call, request, timeout);
}

__attribute__((noinline)) static bool submit_adapted(struct backend *backend, struct call *call,
                                                     const struct request *request, int64_t timeout)
{
    struct request room;
    request = dialect_adapt(abilities_of(backend), request, &room);
    return request && submit(backend, call, request, timeout);
}

bool backend_submit(struct backend *backend, struct call *call, const struct request *request,
                    int64_t timeout)
{
    if (request->verb->needs & ~abilities_of(backend)
            ? submit_adapted(backend, call, request, timeout)
            : submit(backend, call, request, timeout))
        return true;
    note_refusal(backend, call);
    return false;
}

bool backend_awaits_greeting(struct backend *backend, const struct request *request,
                             struct task *waiter, int64_t timeout)
{
    if (!is_connected(backend))
        return false;
    backend->is_trusted |= backend->lost_at < backend->server->identified_at;
    if ((backend->is_trusted && !dialect_can_be_misread(request)) ||
        !connection_greet(backend->connection, timeout))
        return false;
    list_append(&backend->waiters, &waiter->link);
    return true;
}

void backend_identify(struct backend *backend, int64_t timeout)
{
    if (is_connected(backend))
        connection_identify(backend->connection, timeout);
}

uint64_t backend_identity(const struct backend *backend)
{
    return backend->connection ? backend->connection->identity : 0;
}

bool backend_holds_back(struct backend *backend, struct task *waiter)
{
    if (!backend->connection || !connection_has_backlog(backend->connection) ||
        is_refusing(backend))
        return false;
    list_append(&backend->waiters, &waiter->link);
    return true;
}

void backend_release_waiters(struct backend *backend)
{
    list_take_all(&backend->loop->tasks[PHASE_CLIENTS], &backend->waiters);
}

void backend_mark(struct backend *backend)
{
    if (backend->connection)
        connection_mark(backend->connection);
}

bool backend_owes_marked(const struct backend *backend)
{
    const struct connection *connection = backend->connection;
    return connection && call_queue_owes_before(&connection->calls, connection->mark);
}

size_t backend_weight(const struct backend *backend)
{
    const struct connection *connection = backend->connection;
    if (!connection)
        return 0;
    return stream_weight(&connection->stream) + connection->calls.count * CALL_WEIGHT;
}

void backend_shed(struct backend *backend, const char *reason)
{
    /* Or the backlog would build up again at once, as errands for the keys that are now in doubt.
     */
    backend->failed_at = loop_now(backend->loop);
    connection_shed(backend->connection, reason);
}

void backend_set_tls(struct backend *backend, struct tls_profile *tls)
{
    struct tls_profile *old = backend->tls;
    backend->tls = tls_profile_retain(tls);
    if (backend->connection && !tls_profile_agrees(old, tls))
        connection_retire(backend->connection);
    tls_profile_release(old);
}

struct backend *backend_new(struct loop *loop, struct server *server, unsigned router)
{
    struct backend *backend = must_calloc(1, sizeof *backend);
    *backend = (struct backend){.loop = loop, .server = server, .tally = &server->tallies[router]};
    list_init(&backend->connections);
    list_init(&backend->waiters);
    return backend;
}

void backend_free(struct backend *backend)
{
    if (!backend)
        return;
    backend->failed_at = INT64_MAX;
    LIST_EACH (link, &backend->connections)
        connection_free(CONTAINER_OF(link, struct connection, link));
    tls_profile_release(backend->tls);
    free(backend);
}
