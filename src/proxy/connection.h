/* One socket to a server, with the calls that it owes and their deadlines. Only its backend uses
 * it. outbox.h writes its requests, and closing.h ends it. The router's thread only. */
#pragma once

#include "net/stream.h"
#include "proxy/call.h"
#include "proxy/fuse.h"
#include "proxy/pace.h"

struct backend;

struct connection {
    struct stream stream;
    struct backend *backend;
    struct call_queue calls;
    struct fuse fuse;
    struct pace pace;
    unsigned tag; /* the latest given to a call */
    size_t skip;  /* what is left of a value that is being dropped */
    uint64_t mark;

    struct event pace_timer; /* ends a batch's wait for the replies to the last */
    struct event timer;
    int64_t timer_due;   /* or 0 */
    int64_t timeout;     /* of the latest call */
    uint64_t idle_end;   /* connection_end when the timer last found no call */
    int64_t orphaned_at; /* or 0 */
    bool was_paused;
    bool is_retiring;
    bool has_reported; /* that its oldest call is overdue */
    bool doubts_all;   /* it is an orphan that had no memory for ghosts */

    struct call heartbeat;
    struct call greeting; /* see backend_awaits_greeting */
    struct call enquiry;  /* asks for the identity */
    uint64_t identity;
    struct list link;
};

/* Gives the backend a connection. Returns false after reporting a fault. */
bool connection_open(struct backend *backend);
/* Fails its calls. Never from inside one of its own callbacks. */
void connection_free(struct connection *connection);

/* Returns false once the stream has failed. */
bool connection_submit(struct connection *connection, struct call *call,
                       const struct request *request, int64_t timeout);
/* Asks, unless it has an answer or awaits one. */
void connection_identify(struct connection *connection, int64_t timeout);
/* The same for the greeting. Returns false once the stream has failed. */
bool connection_greet(struct connection *connection, int64_t timeout);
/* Closes it when it next owes nothing, so that no request overtakes another. */
void connection_retire(struct connection *connection);
/* Sets `mark` to the offset after every call so far. */
void connection_mark(struct connection *connection);
/* Fails its calls at once, and gives it up. */
void connection_shed(struct connection *connection, const char *reason);

/* Whether its backend still sends by it. */
bool connection_is_current(const struct connection *connection);
/* Sets its timer. */
void connection_wake_after(struct connection *connection, int64_t delay);

/* The offset after every request so far. */
static inline uint64_t connection_end(const struct connection *connection)
{
    return connection->stream.sent + connection->stream.output.size;
}

static inline bool connection_has_backlog(const struct connection *connection)
{
    return connection->stream.output.size > (256U << 10);
}
