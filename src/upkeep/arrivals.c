#include "upkeep/arrivals.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "route/journal.h"
#include "route/routing.h"
#include "route/server.h"

#define DEPARTURES_MAX 1024

struct departure {
    struct socket_address address;
    struct witness self;
    int64_t arrived_at;
    int64_t time;
    int64_t unix_time;
    bool had_stale_keys;
};

struct arrivals {
    struct departure *departures; /* a ring, or NULL */
    size_t departure_count;
    int64_t remembers_since; /* by clock_unix */
    char **awaited; /* the names that were listed at the start, and have had no answer yet */
    size_t awaited_count;
    bool has_any_answered;
};

static bool has_endpoint(const struct routing *routing, size_t endpoint)
{
    return routing && endpoint < routing->endpoint_count && routing->endpoints[endpoint].server;
}

static struct witness as_witness(const struct server *server)
{
    return (struct witness){server->cas_offset, server->identity};
}

/* Those that have left */

static void note_departure(struct arrivals *arrivals, const struct server *server)
{
    struct journal_summary journal = journal_summarise(server->journal);
    if (!arrivals->departures)
        arrivals->departures = must_calloc(DEPARTURES_MAX, sizeof *arrivals->departures);
    struct departure *slot = &arrivals->departures[arrivals->departure_count++ % DEPARTURES_MAX];
    arrivals->remembers_since = MAX(arrivals->remembers_since, slot->unix_time);
    *slot = (struct departure){
        .address = server->address,
        .self = as_witness(server),
        .arrived_at = server->arrived_at,
        .time = clock_now(),
        /* The clock of the proxy that made its marker may be ahead. */
        .unix_time = MAX(clock_unix(), server->marked_at),
        .had_stale_keys = server->has_joined || !journal.is_empty,
    };
}

/* The latest is number 0. NULL past the oldest. */
static const struct departure *departure_at(const struct arrivals *arrivals, size_t number)
{
    if (number >= arrivals->departure_count || number >= DEPARTURES_MAX)
        return NULL;
    return &arrivals->departures[(arrivals->departure_count - 1 - number) % DEPARTURES_MAX];
}

bool arrivals_has_replaced(const struct arrivals *arrivals, const struct server *server)
{
    const struct departure *departure;
    for (size_t i = 0; (departure = departure_at(arrivals, i)); i++) {
        if (departure->self.identity == server->identity && departure->time >= server->arrived_at)
            return !departure->had_stale_keys;
    }
    return false;
}

/* Proxies may know a server by different addresses, and its process may have restarted. */
static bool is_same_server(struct witness a, struct witness b)
{
    return a.address == b.address || (a.identity != 0 && a.identity == b.identity);
}

int64_t arrivals_absent_since(const struct arrivals *arrivals, const struct server *server)
{
    int64_t since = arrivals->remembers_since;
    const struct departure *departure;
    for (size_t i = 0; (departure = departure_at(arrivals, i)); i++) {
        if (is_same_server(departure->self, as_witness(server)))
            since = MAX(since, departure->unix_time);
    }
    return since;
}

bool arrivals_had_witness(const struct arrivals *arrivals, const struct routing *routing,
                          const struct server *server, const struct witness *witness)
{
    bool had_it = is_same_server(server->witness, *witness);
    for (size_t i = 0; i < routing->endpoint_count; i++) {
        const struct server *other = routing->endpoints[i].server;
        had_it |= other && other->arrived_at < server->arrived_at &&
                  is_same_server(as_witness(other), *witness);
    }
    const struct departure *departure;
    for (size_t i = 0; (departure = departure_at(arrivals, i)); i++)
        had_it |= departure->arrived_at < server->arrived_at &&
                  departure->time >= server->arrived_at &&
                  is_same_server(departure->self, *witness);
    return had_it;
}

/* Those that were there at the start */

static const char *name_of(const struct config_server *server)
{
    return (server->found_by ? server->found_by : server)->address.text;
}

static bool has_answer(const struct view *view, const char *name)
{
    for (size_t i = 0; i < view->config->pool_count; i++) {
        for (size_t j = 0; j < view->config->pools[i].server_count; j++) {
            if (view->endpoints[i][j] != VIEW_NO_ENDPOINT &&
                strcmp(name_of(&view->config->pools[i].servers[j]), name) == 0)
                return true;
        }
    }
    return false;
}

static void await_names(struct arrivals *arrivals, const struct config *written)
{
    for (size_t i = 0; i < written->pool_count; i++) {
        for (size_t j = 0; j < written->pools[i].server_count; j++) {
            const struct address *address = &written->pools[i].servers[j].address;
            if (address->kind != ADDRESS_NAME)
                continue;
            arrivals->awaited =
                must_grow(arrivals->awaited, arrivals->awaited_count, sizeof(char *));
            arrivals->awaited[arrivals->awaited_count++] = must(strdup(address->text));
        }
    }
}

static void forget_answered_names(struct arrivals *arrivals, const struct view *view)
{
    for (size_t i = arrivals->awaited_count; i-- > 0;) {
        if (has_answer(view, arrivals->awaited[i])) {
            free(arrivals->awaited[i]);
            arrivals->awaited[i] = arrivals->awaited[--arrivals->awaited_count];
        }
    }
}

static bool is_awaited(const struct arrivals *arrivals, const struct config_server *server)
{
    for (size_t i = 0; i < arrivals->awaited_count; i++) {
        if (strcmp(arrivals->awaited[i], name_of(server)) == 0)
            return true;
    }
    return false;
}

/* Those that come */

/* No key of a new pool that only new listeners reach can have been written anywhere else. */
static bool is_adopted(const struct view *view, const struct view *before, unsigned pool)
{
    bool is_reached = false;
    for (int listener = 0; listener < (int)view->listener_count; listener++) {
        int own = view->listener_pools[listener];
        if (own == VIEW_POOL_GONE || !view_reaches(view, own, pool))
            continue;
        if (view_listener_pool(before, listener) != VIEW_POOL_GONE)
            return false;
        is_reached = true;
    }
    return is_reached &&
           config_find_pool(before->config, view->config->pools[pool].name) == CONFIG_NO_POOL;
}

/* Until one has, a reload is as good as a start, as when it corrects a mistyped address. */
static void note_answers(struct arrivals *arrivals, const struct routing *routing)
{
    for (size_t i = 0; i < routing->endpoint_count; i++)
        arrivals->has_any_answered |=
            routing->endpoints[i].server && routing->endpoints[i].server->confirmed_at != 0;
}

/* A pool that is new takes its keys from any other. */
static struct witness find_witness(const struct routing *previous, const char *pool_name)
{
    const struct config *config = previous->config;
    int same = config_find_pool(config, pool_name);
    const struct server *oldest = NULL;
    for (size_t i = 0; i < config->pool_count; i++) {
        if (same != CONFIG_NO_POOL && (int)i != same)
            continue;
        for (size_t j = 0; j < config->pools[i].server_count; j++) {
            int endpoint = previous->view.endpoints[i][j];
            const struct server *server =
                endpoint == VIEW_NO_ENDPOINT ? NULL : previous->endpoints[endpoint].server;
            if (server && (!oldest || server->arrived_at < oldest->arrived_at))
                oldest = server;
        }
    }
    return oldest ? as_witness(oldest) : (struct witness){0};
}

static void note_arrival(const struct arrivals *arrivals, struct server *server, bool is_expected)
{
    const struct departure *departure;
    size_t i = 0;
    while ((departure = departure_at(arrivals, i)) &&
           socket_address_compare(&departure->address, &server->address) != 0)
        i++;
    server->has_joined |= !is_expected || (departure && departure->had_stale_keys);
}

void arrivals_review(struct arrivals *arrivals, const struct routing *routing,
                     const struct routing *previous)
{
    const struct view *view = &routing->view;
    if (!previous)
        await_names(arrivals, layout_written(view->layout));
    else
        note_answers(arrivals, previous);
    int64_t now = clock_now();
    for (unsigned i = 0; previous && i < view->config->pool_count; i++) {
        struct witness witness = find_witness(previous, view->config->pools[i].name);
        for (size_t j = 0; j < view->config->pools[i].server_count; j++) {
            int endpoint = view->endpoints[i][j];
            if (endpoint == VIEW_NO_ENDPOINT || has_endpoint(previous, (size_t)endpoint))
                continue;
            struct server *server = routing->endpoints[endpoint].server;
            /* Of those that come together, none is a witness for another. */
            server->arrived_at = now;
            server->witness = witness;
            note_arrival(arrivals, server,
                         !arrivals->has_any_answered ||
                             is_awaited(arrivals, &view->config->pools[i].servers[j]) ||
                             is_adopted(view, &previous->view, i));
        }
    }
    for (size_t i = 0; i < routing->endpoint_count; i++) {
        if (has_endpoint(previous, i) && !has_endpoint(routing, i))
            note_departure(arrivals, previous->endpoints[i].server);
    }
    forget_answered_names(arrivals, view);
}

struct arrivals *arrivals_new(void)
{
    struct arrivals *arrivals = must_calloc(1, sizeof *arrivals);
    arrivals->remembers_since = clock_unix();
    return arrivals;
}

void arrivals_free(struct arrivals *arrivals)
{
    for (size_t i = 0; i < arrivals->awaited_count; i++)
        free(arrivals->awaited[i]);
    free(arrivals->awaited);
    free(arrivals->departures);
    free(arrivals);
}
