#include "upkeep/monitor.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "protocol/reply.h"
#include "proxy/backend.h"
#include "proxy/router.h"
#include "route/server.h"
#include "upkeep/replay.h"

#define PERIOD SECOND
/* A server that is out is probed soon at first, since many outages are restarts. */
#define PERIOD_LEAST (10 * MILLISECOND)
#define PERIOD_OUT (250 * MILLISECOND)
#define TIMEOUT_LEAST (100 * MILLISECOND)
#define TIMEOUT_OUT SECOND
/* A longer replay goes on with the server in service, where the journal still guards each key. */
#define REPLAY_WAIT (600 * MILLISECOND)
/* A server that fails within this time of its return is flapping. It must then answer for a while
 * before the next return, twice as long each time. */
#define FLAP_WINDOW (60 * SECOND)
#define HOLD_LEAST SECOND
#define HOLD_MAX (32 * SECOND)

struct monitor {
    struct router *router;
    struct server *server;
    int endpoint;
    struct task *news;
    struct backend *backend;
    struct replay *replay;
    struct event *timer;

    struct call call;
    bool is_probing;
    bool wants_probe; /* another, as soon as this one ends */
    int64_t sent_at;
    enum fault fault;
    char reason[256];
    unsigned failures; /* probes in a row */
    bool is_accused;   /* by a worker, since it last answered */

    bool knows_process; /* at the other end of this connection */
    bool lacks_stats;
    journal_ticket ticket; /* from before `stats` was sent */
    bool is_on_parole;     /* see monitor_suspect */
    int64_t listed_at;     /* when it was last seen in a pool */

    int64_t out_at;
    int64_t back_at; /* or 0 */
    int64_t hold;
};

static const struct endpoint *endpoint_of(const struct monitor *monitor)
{
    return &monitor->router->current->endpoints[monitor->endpoint];
}

static int64_t now_of(const struct monitor *monitor)
{
    return loop_now(monitor->router->loop);
}

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : (value > most ? most : value);
}

static void tell_news(struct monitor *monitor)
{
    loop_defer(monitor->router->loop, PHASE_CLIENTS, monitor->news);
}

/* Going out and coming back */

/* Holding a server out helps only if another can do its work. */
static int64_t hold_of(const struct monitor *monitor)
{
    return endpoint_of(monitor)->has_stand_in ? monitor->hold : 0;
}

static void put_out(struct monitor *monitor, const char *reason)
{
    struct server *server = monitor->server;
    if (server->is_out)
        return;
    bool is_flapping = monitor->back_at != 0 && now_of(monitor) - monitor->back_at < FLAP_WINDOW;
    monitor->hold = is_flapping ? clamp(2 * monitor->hold, HOLD_LEAST, HOLD_MAX) : 0;
    monitor->out_at = now_of(monitor);
    monitor->lacks_stats = false;
    server->is_out = true;
    server->outages++;
    server->answering_since = 0;
    tell_news(monitor);

    const struct endpoint *endpoint = endpoint_of(monitor);
    char consequence[128] = "";
    if (hold_of(monitor) > 0)
        (void)snprintf(consequence, sizeof consequence,
                       "; its keys fail over, and as it is flapping, it must answer for %" PRId64
                       "s before it returns",
                       monitor->hold / SECOND);
    else if (endpoint->is_listed)
        (void)snprintf(consequence, sizeof consequence, "; its keys %s",
                       endpoint->has_stand_in ? "fail over" : "miss");
    LOG_LIMITED(LOG_WARNING, "server %s is out: %s%s", server->name, reason, consequence);
}

static bool is_a_stranger(const struct monitor *monitor)
{
    return !endpoint_of(monitor)->is_listed && monitor->server->replaced_at > monitor->listed_at;
}

static void consider_return(struct monitor *monitor)
{
    struct server *server = monitor->server;
    int64_t since = server->answering_since;
    int64_t waited = now_of(monitor) - since - hold_of(monitor);
    if (waited < 0 || (waited < REPLAY_WAIT && !replay_has_caught_up(monitor->replay, since)))
        return;
    server->is_out = false;
    monitor->back_at = now_of(monitor);
    tell_news(monitor);
    LOG_LIMITED(LOG_INFO, "server %s is back after %.1fs", server->name,
                (double)(monitor->back_at - monitor->out_at) / SECOND);
}

/* Probes */

static void probe_soon(struct monitor *monitor)
{
    if (monitor->is_probing)
        monitor->wants_probe = true;
    else
        loop_set_timer(monitor->timer, monitor->sent_at + PERIOD_LEAST - now_of(monitor));
}

static void schedule(struct monitor *monitor)
{
    const struct server *server = monitor->server;
    int64_t now = now_of(monitor);
    int64_t since = server->answering_since;
    int64_t period = PERIOD;
    if (server->is_out && since == 0)
        period = clamp((now - monitor->out_at) / 2, PERIOD_LEAST, PERIOD_OUT);
    else if (server->is_out)
        period = clamp(since + hold_of(monitor) - now, PERIOD_LEAST, PERIOD_OUT);
    else if (monitor->wants_probe || monitor->failures > 0)
        period = PERIOD_LEAST;
    monitor->is_probing = false;
    loop_set_timer(monitor->timer, monitor->sent_at + period - now);
}

void monitor_review(struct monitor *monitor)
{
    if (endpoint_of(monitor)->is_listed)
        monitor->listed_at = now_of(monitor);
    if (monitor->server->answering_since != 0 && !is_a_stranger(monitor))
        replay_nudge(monitor->replay);
}

static void conclude_answered(struct monitor *monitor)
{
    monitor_review(monitor);
    if (monitor->server->is_out && monitor->server->answering_since != 0)
        consider_return(monitor);
    schedule(monitor);
}

/* A memcached with TLS hangs up on each connection that is without. */
static void add_hint(struct monitor *monitor)
{
    size_t size = strlen(monitor->reason);
    if (monitor->fault == FAULT_BROKEN && !endpoint_of(monitor)->tls)
        (void)snprintf(monitor->reason + size, sizeof monitor->reason - size,
                       " (is memcached running there, and does it require TLS?)");
}

static void conclude_failed(struct monitor *monitor)
{
    if (monitor->fault != FAULT_LOCAL) {
        monitor->server->answering_since = 0;
        monitor->failures++;
        add_hint(monitor);
        if (monitor->fault == FAULT_REFUSED || monitor->failures > 1 ||
            (monitor->is_accused && monitor->fault == FAULT_TIMEOUT))
            put_out(monitor, monitor->reason);
    }
    schedule(monitor);
}

static void send_probe(struct monitor *monitor, enum verb_id verb, int64_t longest,
                       void (*finish)(struct call *call, const struct reply *reply))
{
    struct request request;
    request_init(&request, &verbs[verb], SLICE(""));
    monitor->call = (struct call){.finish = finish, .key = SLICE("")};
    monitor->fault = FAULT_LOCAL;
    if (!backend_submit(monitor->backend, &monitor->call, &request,
                        clamp(endpoint_of(monitor)->timeout, TIMEOUT_LEAST, longest)))
        finish(&monitor->call, NULL);
}

static void learn_process(struct monitor *monitor, const struct reply *reply)
{
    struct server *server = monitor->server;
    uint64_t identity = reply_identity(reply);
    uint64_t items = 1;
    bool is_another = identity != 0 && server->identity != 0 && identity != server->identity;
    reply_stat(reply, "curr_items", &items);
    if (items == 0 || (is_another && monitor->is_on_parole))
        journal_note_purged(server->journal, monitor->ticket);
    monitor->is_on_parole = false;
    if (is_another)
        server->replaced_at = now_of(monitor);
    if (identity != 0 && identity != server->identity) {
        server->identity = identity;
        tell_news(monitor);
    }
}

/* Not all that speaks the protocol has `stats`, so their failure is held against nobody. */
static void finish_stats(struct call *call, const struct reply *reply)
{
    struct monitor *monitor = CONTAINER_OF(call, struct monitor, call);
    if (!monitor->backend)
        return;
    monitor->lacks_stats = !reply;
    if (reply)
        learn_process(monitor, reply);
    conclude_answered(monitor);
}

static void finish_version(struct call *call, const struct reply *reply)
{
    struct monitor *monitor = CONTAINER_OF(call, struct monitor, call);
    struct server *server = monitor->server;
    if (!monitor->backend)
        return;
    if (!reply) {
        conclude_failed(monitor);
        return;
    }
    monitor->failures = 0;
    monitor->is_accused &= monitor->wants_probe;
    server->confirmed_at = monitor->sent_at;
    if (server->answering_since == 0)
        server->answering_since = now_of(monitor);
    if (!monitor->wants_probe && atomic_exchange(&server->is_failing, false) && !server->is_out)
        LOG_LIMITED(LOG_INFO, "server %s answers again", server->name);
    if (monitor->knows_process || monitor->lacks_stats) {
        conclude_answered(monitor);
        return;
    }
    monitor->knows_process = true;
    monitor->ticket = journal_summarise(server->journal).ticket;
    send_probe(monitor, VERB_STATS, TIMEOUT_OUT, finish_stats);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct monitor *monitor = argument;
    if (!endpoint_of(monitor)->server)
        return;
    monitor->is_probing = true;
    monitor->wants_probe = false;
    monitor->sent_at = clock_now();
    backend_set_tls(monitor->backend, endpoint_of(monitor)->tls);
    monitor->knows_process &= monitor->backend->connection != NULL;
    send_probe(monitor, VERB_VERSION, monitor->server->is_out ? TIMEOUT_OUT : INT64_MAX,
               finish_version);
}

static void on_fault(struct backend *backend, enum fault fault, const char *reason)
{
    struct monitor *monitor = backend->context;
    monitor->fault = fault;
    (void)snprintf(monitor->reason, sizeof monitor->reason, "%s", reason);
}

static void on_hang_up(struct backend *backend)
{
    probe_soon(backend->context);
}

void monitor_hear_complaints(struct monitor *monitor)
{
    if (monitor->server->complaints == 0)
        return;
    unsigned complaints = atomic_exchange(&monitor->server->complaints, 0);
    monitor->is_accused |= (complaints & COMPLAINT_FAILED) != 0;
    if ((complaints & COMPLAINT_KEEPS_FAILING) && endpoint_of(monitor)->has_stand_in)
        put_out(monitor, "requests to it keep failing");
    probe_soon(monitor);
}

void monitor_suspect(struct monitor *monitor, uint64_t identity)
{
    journal_mark_all(monitor->server->journal);
    monitor->server->identity = identity;
    monitor->is_on_parole = true;
}

struct server *monitor_server(const struct monitor *monitor)
{
    return monitor->server;
}

struct monitor *monitor_new(struct router *router, struct server *server, int endpoint,
                            struct task *news)
{
    struct monitor *monitor = must_calloc(1, sizeof *monitor);
    *monitor = (struct monitor){
        .router = router,
        .server = server_retain(server),
        .endpoint = endpoint,
        .news = news,
        .backend = backend_new(router->loop, server, router->number),
        .replay = replay_new(router, server, endpoint),
        .timer = must(evtimer_new(router->loop->base, on_timer, monitor)),
    };
    monitor->backend->on_fault = on_fault;
    monitor->backend->on_hang_up = on_hang_up;
    monitor->backend->context = monitor;
    loop_set_timer(monitor->timer, 0);
    return monitor;
}

void monitor_free(struct monitor *monitor)
{
    struct backend *backend = monitor->backend;
    monitor->backend = NULL;
    backend_free(backend);
    replay_free(monitor->replay);
    event_free(monitor->timer);
    server_release(monitor->server);
    free(monitor);
}
