#include "background/monitor.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "background/identify.h"
#include "background/marker.h"
#include "background/replay.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "copies/invalidation.h"
#include "copies/router.h"
#include "protocol/reply.h"
#include "server/server.h"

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
/* An earlier process has reset its connections, so a write of its can only wait in the server's own
 * socket. A server that has answered for this long has run it. */
#define DOUBT (1500 * MILLISECOND)
/* After this many, a server is known by its version alone, until it has been out. */
#define STUMBLES_MAX 2
#define USAGE_PERIOD (5 * SECOND)

struct monitor {
    struct probe probe;
    struct server *server;
    struct task *news;
    struct replay *replay;
    struct event *timer;

    bool is_probing;
    bool wants_probe; /* another, as soon as this one ends */
    int64_t sent_at;
    enum fault fault;
    char reason[sizeof((struct server *)0)->problem];
    bool is_told_why;
    unsigned failures; /* probes in a row */
    bool is_accused;   /* by a worker, since it last answered */

    bool knows_process; /* at the other end of this connection */
    unsigned stumbles;  /* probes in a row that failed after `version`, before it was known */
    bool hangs_up;      /* in reply to `stats`, the last of those times */
    struct identification identification;
    struct marker marker;
    int64_t listed_at; /* when it was last seen in a pool */
    int64_t usage_at;  /* when it was last asked for `stats` */

    int64_t out_at;
    int64_t back_at; /* or 0 */
    int64_t hold;
};

static struct monitor *monitor_of(struct probe *probe)
{
    return CONTAINER_OF(probe, struct monitor, probe);
}

static const struct endpoint *endpoint_of(const struct monitor *monitor)
{
    return probe_endpoint(&monitor->probe);
}

static int64_t now_of(const struct monitor *monitor)
{
    return probe_now(&monitor->probe);
}

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : (value > most ? most : value);
}

static void tell_news(struct monitor *monitor)
{
    loop_defer(monitor->probe.router->loop, PHASE_CLIENTS, monitor->news);
}

/* Going out and coming back */

static bool is_shared(const struct monitor *monitor)
{
    return monitor->probe.router->current->is_shared;
}

/* Holding a server out helps only if another can do its work. */
static int64_t hold_of(const struct monitor *monitor)
{
    return endpoint_of(monitor)->has_stand_in && monitor->server->is_out ? monitor->hold : 0;
}

static void put_out(struct monitor *monitor, const char *reason)
{
    struct server *server = monitor->server;
    bool is_known = strcmp(server->problem, reason) == 0;
    (void)snprintf(server->problem, sizeof server->problem, "%s", reason);
    /* A cause that the server itself gives is worth a line, whatever put it out first. */
    if (server->is_down && !is_known && monitor->is_told_why)
        LOG_LIMITED(LOG_WARNING, "server %s stays out: %s", server->name, reason);
    if (server->is_down)
        return;
    bool is_flapping = monitor->back_at != 0 && now_of(monitor) - monitor->back_at < FLAP_WINDOW;
    monitor->hold = is_flapping ? clamp(2 * monitor->hold, HOLD_LEAST, HOLD_MAX) : 0;
    monitor->out_at = now_of(monitor);
    monitor->stumbles = 0;
    server->is_pending = false;
    server->is_down = true;
    server->answering_since = 0;
    if (!server->is_failing)
        server->failing_since = now_of(monitor);
    tell_news(monitor);
    /* In a cluster, this is only a vote. */
    if (is_shared(monitor)) {
        LOG_LIMITED(LOG_WARNING, "cannot reach server %s: %s", server->name, reason);
        return;
    }
    if (!server->is_out)
        server->out_since = now_of(monitor);
    server->is_out = true;
    server->outages++;

    const struct endpoint *endpoint = endpoint_of(monitor);
    char consequence[128] = "";
    if (hold_of(monitor) > 0)
        (void)snprintf(consequence, sizeof consequence,
                       "; its keys fail over, and as it is flapping, it must answer for %" PRId64
                       "s before it returns",
                       monitor->hold / SECOND);
    else if (endpoint->is_replicated)
        (void)snprintf(consequence, sizeof consequence, "; other zones serve its keys");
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
    /* In a zone it is not read before the replay has ended, and has to take writes for that. A
     * cluster waits for every member's replay by itself. */
    if (waited < 0 || (waited < REPLAY_WAIT && !endpoint_of(monitor)->is_replicated &&
                       !is_shared(monitor) && !replay_has_caught_up(monitor->replay, since)))
        return;
    server->is_down = false;
    monitor->back_at = now_of(monitor);
    tell_news(monitor);
    if (is_shared(monitor)) {
        LOG_LIMITED(LOG_INFO, "can reach server %s again", server->name);
        return;
    }
    server->is_out = false;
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
    if (server->is_down && since == 0 && monitor->is_told_why)
        period = PERIOD_OUT;
    else if (server->is_down && since == 0)
        period = clamp((now - monitor->out_at) / 2, PERIOD_LEAST, PERIOD_OUT);
    else if (server->is_down)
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
    if (monitor->server->answering_since != 0 && !is_a_stranger(monitor) &&
        monitor->server->remembered == 0)
        replay_nudge(monitor->replay);
}

static void conclude_answered(struct monitor *monitor)
{
    struct server *server = monitor->server;
    if (server->is_pending || monitor->identification.has_changed)
        tell_news(monitor);
    server->is_pending = monitor->identification.has_changed = false;
    monitor->identification.heard_at = monitor->sent_at;
    server->identified_as = monitor->stumbles < STUMBLES_MAX ? server->identity : 0;
    server->identified_at = monitor->sent_at;
    if (server->has_remembered_doubts && server->answering_since != 0 &&
        now_of(monitor) - server->answering_since > DOUBT)
        invalidation_doubts_have_passed(server);
    monitor_review(monitor);
    if (server->is_down && server->answering_since != 0)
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
    }
    /* Requests wait for a pending server, so it gets no second try. */
    if (monitor->server->is_pending || monitor->fault == FAULT_REFUSED ||
        (monitor->fault != FAULT_LOCAL && monitor->failures > 1) ||
        (monitor->is_accused && monitor->fault == FAULT_TIMEOUT))
        put_out(monitor, monitor->reason);
    schedule(monitor);
}

/* Not all that answers `version` takes the other steps, so their failure is held against nobody. */
static void stumble(struct monitor *monitor)
{
    monitor->stumbles += monitor->fault != FAULT_LOCAL;
    monitor->hangs_up = monitor->fault != FAULT_TIMEOUT && !monitor->identification.has_stats;
    monitor->knows_process = false;
    monitor->wants_probe = true;
    if (monitor->fault == FAULT_LOCAL)
        conclude_failed(monitor);
    else
        schedule(monitor);
}

static void after_marking(struct probe *probe, bool is_done)
{
    struct monitor *monitor = monitor_of(probe);
    if (!is_done && monitor->server->has_joined) {
        stumble(monitor);
        return;
    }
    monitor->stumbles = 0;
    conclude_answered(monitor);
}

static void after_identifying(struct probe *probe, bool is_done)
{
    struct monitor *monitor = monitor_of(probe);
    if (is_done)
        marker_attend(&monitor->marker, probe, monitor->identification.is_empty, after_marking);
    else
        stumble(monitor);
}

static void note_answer(struct monitor *monitor)
{
    struct server *server = monitor->server;
    monitor->failures = 0;
    monitor->is_accused &= monitor->wants_probe;
    server->confirmed_at = monitor->sent_at;
    if (server->answering_since == 0)
        server->answering_since = now_of(monitor);
    if (!monitor->wants_probe && atomic_exchange(&server->is_failing, false) && !server->is_down)
        LOG_LIMITED(LOG_INFO, "server %s answers again", server->name);
}

static void limit_timeout(struct probe *probe)
{
    probe->timeout = clamp(probe->timeout, TIMEOUT_LEAST, TIMEOUT_OUT);
}

/* The server has answered `stats` on this connection before, so no answer is a failed probe. */
static void on_usage(struct probe *probe, const struct reply *reply)
{
    if (!reply) {
        conclude_failed(monitor_of(probe));
        return;
    }
    if (reply->kind == REPLY_STATS)
        usage_read(&probe->server->usage, reply);
    limit_timeout(probe);
    after_identifying(probe, true);
}

/* Only a server that gave figures when it was identified is asked again, and only if it is well. */
static bool ask_for_usage(struct monitor *monitor)
{
    const struct server *server = monitor->server;
    if (!monitor->knows_process || !usage_is_known(&server->usage) || server->is_down ||
        server->is_pending || monitor->sent_at - monitor->usage_at < USAGE_PERIOD - PERIOD / 2)
        return false;
    monitor->usage_at = monitor->sent_at;
    struct request request;
    request_init(&request, &verbs[VERB_STATS], SLICE(""));
    probe_send(&monitor->probe, &request, on_usage);
    return true;
}

static void on_version(struct probe *probe, const struct reply *reply)
{
    struct monitor *monitor = monitor_of(probe);
    struct dialect dialect;
    if (reply && !dialect_read_version(&dialect, reply->bytes)) {
        const char *refusal = dialect_refusal(reply->bytes);
        monitor->fault = FAULT_REFUSED;
        monitor->is_told_why = true;
        (void)snprintf(monitor->reason, sizeof monitor->reason, "%s",
                       refusal ? refusal : "it refuses to tell its version; is it memcached?");
        reply = NULL;
    }
    if (!reply) {
        conclude_failed(monitor);
        return;
    }
    note_answer(monitor);
    if (ask_for_usage(monitor))
        return;
    limit_timeout(probe);
    if (!dialect_has(&dialect, CAN_ADMIN) || monitor->stumbles >= STUMBLES_MAX) {
        /* twemproxy passes `version` on to a memcached, and hangs up on what it does not know. */
        if (monitor->hangs_up)
            dialect.abilities = 0;
        identify_without_stats(&monitor->identification, probe, &dialect);
        marker_give_up(probe);
        conclude_answered(monitor);
    } else if (monitor->knows_process) {
        after_identifying(probe, true);
    } else {
        monitor->knows_process = true;
        monitor->usage_at = monitor->sent_at;
        identify(&monitor->identification, probe, &dialect, after_identifying);
    }
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct monitor *monitor = argument;
    struct probe *probe = &monitor->probe;
    const struct endpoint *endpoint = endpoint_of(monitor);
    if (!endpoint->server)
        return;
    monitor->is_probing = true;
    monitor->wants_probe = false;
    monitor->sent_at = clock_now();
    monitor->fault = FAULT_LOCAL;
    backend_set_tls(probe->backend, endpoint->tls);
    backend_set_login(probe->backend, endpoint->login);
    monitor->knows_process &= probe->backend->connection != NULL;
    probe->timeout =
        clamp(endpoint->timeout, TIMEOUT_LEAST, monitor->server->is_down ? TIMEOUT_OUT : INT64_MAX);
    struct request request;
    request_init(&request, &verbs[VERB_VERSION], SLICE(""));
    probe_send(probe, &request, on_version);
}

static void on_fault(struct backend *backend, enum fault fault, const char *reason)
{
    struct monitor *monitor = backend->context;
    monitor->server->identified_at = 0;
    monitor->fault = fault;
    monitor->is_told_why = fault == FAULT_BAD_REPLY;
    (void)snprintf(monitor->reason, sizeof monitor->reason, "%s", reason);
}

static void on_hang_up(struct backend *backend)
{
    struct monitor *monitor = backend->context;
    monitor->server->identified_at = 0;
    probe_soon(monitor);
}

void monitor_probe_afresh(struct monitor *monitor)
{
    probe_soon(monitor);
}

void monitor_hear_complaints(struct monitor *monitor)
{
    if (monitor->server->complaints == 0)
        return;
    unsigned complaints = atomic_exchange(&monitor->server->complaints, 0);
    const char *refusal = atomic_exchange(&monitor->server->refusal, NULL);
    monitor->is_accused |= (complaints & COMPLAINT_FAILED) != 0;
    if ((complaints & COMPLAINT_KEEPS_FAILING) &&
        (endpoint_of(monitor)->has_stand_in || endpoint_of(monitor)->is_replicated))
        put_out(monitor, refusal ? refusal : "requests to it keep failing");
    probe_soon(monitor);
}

struct monitor *monitor_new(struct router *router, struct server *server, int endpoint,
                            const struct membership *membership, struct task *news)
{
    struct monitor *monitor = must_calloc(1, sizeof *monitor);
    struct backend *backend = backend_new(router->loop, server, router->number);
    *monitor = (struct monitor){
        .probe = {.router = router, .server = server, .endpoint = endpoint, .backend = backend},
        .server = server_retain(server),
        .news = news,
        .replay = replay_new(router, server, endpoint),
        .timer = must(evtimer_new(router->loop->base, on_timer, monitor)),
        .identification.membership = membership,
        .marker.membership = membership,
    };
    backend->on_unanswered = invalidation_call_ended;
    backend->value_max = MARKER_VALUE_MAX;
    backend->on_fault = on_fault;
    backend->on_hang_up = on_hang_up;
    backend->context = monitor;
    server->is_down = server->is_out;
    server->is_pending = !server->is_out;
    monitor->out_at = clock_now();
    loop_set_timer(monitor->timer, 0);
    return monitor;
}

void monitor_free(struct monitor *monitor)
{
    struct backend *backend = monitor->probe.backend;
    monitor->probe.backend = NULL;
    backend_free(backend);
    alias_search_abandon(&monitor->identification.search);
    replay_free(monitor->replay);
    event_free(monitor->timer);
    server_release(monitor->server);
    free(monitor);
}
