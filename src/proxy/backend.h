/* One router's way to one server: a pipelined connection that all of its clients share, made when
 * there is something to send. The router's thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/list.h"
#include "protocol/request.h"
#include "route/tally.h"

struct call;
struct loop;
struct server;
struct task;
struct tls_profile;

struct backend {
    struct connection *connection; /* or NULL */
    struct loop *loop;
    struct server *server;
    struct server_tally *tally;
    struct tls_profile *tls; /* for its next connection; NULL for plain text */
    size_t value_max;        /* a larger value from the server is dropped, and its call fails */
    unsigned strikes;        /* faults since the last reply to a real request */
    int64_t failed_at;       /* if set, requests fail until a later probe has been answered */
    int64_t timed_out_at;
    int64_t lost_at;         /* when a connection last ended */
    bool is_trusted;         /* this one is taken to lead to the server that the probes know */
    bool is_greeted;         /* and that has been checked */
    struct list connections; /* those that have been given up too */
    struct list waiters;

    /* These run inside the backend's own functions, so they must not use it. */
    void (*on_fault)(struct backend *backend, enum fault fault, const char *reason);
    /* The server closed an idle connection. If this is NULL, one is kept alive by asking for the
     * version, which also finds one that a firewall has forgotten. */
    void (*on_hang_up)(struct backend *backend);
    void *context;
};

/* The caller sets the functions. */
struct backend *backend_new(struct loop *loop, struct server *server, unsigned router);
/* Fails its calls. Freeing NULL does nothing. */
void backend_free(struct backend *backend);

/* Retains `tls`. A connection that was made by other settings closes once it owes nothing; new
 * content in the same files closes none. */
void backend_set_tls(struct backend *backend, struct tls_profile *tls);

/* Sends a request with one key or none. `call` finishes later, never inside this function. Returns
 * false, and leaves `call` alone, while the server is known to be failing, or unless backend_takes.
 * A write that fails in any way is journalled. `call->verb` is the verb that was sent. */
bool backend_submit(struct backend *backend, struct call *call, const struct request *request,
                    int64_t timeout);

/* Whether the server can be sent the request, in its own words or in others. */
bool backend_takes(const struct backend *backend, const struct request *request);

/* Another program may have taken the address since the last probe. So a new connection first asks
 * who is there, if an earlier one has ended since then, or before a request that could be misread.
 * Until the answer has come, this returns true, and `waiter` is run later. */
bool backend_awaits_greeting(struct backend *backend, const struct request *request,
                             struct task *waiter, int64_t timeout);
/* False if that is sure to be. */
static inline bool backend_may_greet(const struct backend *backend, const struct request *request)
{
    return !backend->is_trusted || (request->verb->sends_value && !backend->is_greeted);
}

/* If the server is known to be failing, fails `call` as backend_submit would and returns true. */
bool backend_refuses(struct backend *backend, const struct call *call);

/* Makes sure that backend_identity is known by the time that a call submitted next has its reply.
 */
void backend_identify(struct backend *backend, int64_t timeout);
/* A number for the process at the other end of the connection, or 0 if it is not known. */
uint64_t backend_identity(const struct backend *backend);

/* Whether so much waits to be sent that large requests should stay with their clients. If so,
 * `waiter` is run once that has changed. */
bool backend_holds_back(struct backend *backend, struct task *waiter);
void backend_release_waiters(struct backend *backend);

/* Marks the calls submitted so far, and says whether one of those is still awaited. */
void backend_mark(struct backend *backend);
bool backend_owes_marked(const struct backend *backend);

/* The memory in its buffers and calls, and a way to get it back that fails its calls. */
size_t backend_weight(const struct backend *backend);
void backend_shed(struct backend *backend, const char *reason);
