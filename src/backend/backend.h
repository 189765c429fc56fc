/* One thread's way to one server: a pipelined connection that all of its clients share, made when
 * there is something to send. It knows nothing of what keys mean, and only reports how each call
 * ended. That thread only. */
#pragma once

#include "backend/call.h"
#include "base/list.h"
#include "protocol/request.h"
#include "server/stats.h"

struct loop;
struct task;
struct tls_profile;

struct backend {
    struct connection *connection; /* the one that takes requests, or NULL */
    struct loop *loop;
    struct server *server;
    struct server_stats *stats;
    struct tls_profile *tls; /* for its next connection; NULL for plain text */
    char *login;             /* the request that opens it, or NULL */
    size_t value_max;        /* a larger value from the server is dropped, and its call fails */
    unsigned strikes;        /* faults since the last reply to a real request */
    int64_t failed_at;       /* if set, requests fail until a later probe has been answered */
    int64_t timed_out_at;
    int64_t lost_at; /* when a connection last ended */
    bool is_trusted; /* the connection is taken to lead to the server that the probes know */
    bool is_checked; /* and it has been asked */
    struct list connections; /* those that have been abandoned too */
    struct list waiters;
    /* In a cluster, when its permit runs out; otherwise NULL. No request that needs one is sent
     * after that and, if it `serves_clients`, no write counts as answered. */
    const _Atomic int64_t *permit;
    bool serves_clients;

    /* These run inside the backend's own functions, so they must not use it. */
    call_report *on_unanswered;
    void (*on_fault)(struct backend *backend, enum fault fault, const char *reason);
    /* The server closed an idle connection. If this is NULL, one is kept alive by asking for the
     * version, which also finds one that a firewall has forgotten. */
    void (*on_hang_up)(struct backend *backend);
    void *context;
};

/* The caller sets the functions. `thread` chooses among the server's counters. */
struct backend *backend_new(struct loop *loop, struct server *server, unsigned thread);
/* Fails its calls. Freeing NULL does nothing. */
void backend_free(struct backend *backend);

/* Retains `tls`. A connection that was made by other settings closes once it owes nothing; new
 * content in the same files closes none. */
void backend_set_tls(struct backend *backend, struct tls_profile *tls);
/* The same for a request from protocol/login.h, which it copies, or NULL. */
void backend_set_login(struct backend *backend, const char *login);

/* Whether the server can be sent the request, in its own words or in others. */
bool backend_takes(const struct backend *backend, const struct request *request);
/* Sends a request with one key or none, and sets `call->verb` to the verb that was sent. `call`
 * finishes later, never inside this function. If the server is known to be failing or does not take
 * the request, this reports CALL_UNSENT and returns false, and `call` does not finish. */
bool backend_submit(struct backend *backend, struct call *call, const struct request *request,
                    int64_t timeout);
/* If the server is known to be failing, does as backend_submit would and returns true. */
bool backend_refuses(struct backend *backend, const struct call *call);

/* False for nearly every request, and cheap. Otherwise ask backend_holds_back. */
static inline bool backend_may_hold_back(const struct backend *backend,
                                         const struct request *request)
{
    return !backend->is_trusted || request->verb->sends_value;
}
/* Whether the request should stay with its client for now. If so, `waiter` is run later.
 *
 * A large value waits while much else is unsent. And since another program may have taken the
 * address after the last probe, a new connection first asks who is there: if an earlier one has
 * ended since that probe, or before a request that a stranger could misread. */
bool backend_holds_back(struct backend *backend, const struct request *request, int64_t timeout,
                        struct task *waiter);

/* Whether it owes so many replies that it should be sent no speculative read. */
bool backend_is_crowded(const struct backend *backend);

/* Makes sure that backend_identity is known by the time that the next call has its reply. */
void backend_identify(struct backend *backend, int64_t timeout);
/* A number for the process at the other end of the connection, or 0 if it is not known. */
uint64_t backend_identity(const struct backend *backend);

/* Marks the calls submitted so far, and says whether one of those is still awaited. */
void backend_mark(struct backend *backend);
bool backend_owes_marked(const struct backend *backend);

/* The memory in its buffers and calls, and a way to get it back that fails its calls. */
size_t backend_weight(const struct backend *backend);
void backend_shed(struct backend *backend, const char *reason);
/* Fails its calls as if they had timed out, and blames nobody. */
void backend_give_up(struct backend *backend);
