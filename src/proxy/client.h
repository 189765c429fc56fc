/* One client's connection, from its adoption by a worker to its close. The worker's thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "net/stream.h"
#include "proxy/counters.h"
#include "proxy/dispatch.h"
#include "proxy/reply_queue.h"

struct worker;

enum client_state {
    CLIENT_READING,
    CLIENT_HELD,      /* it has input that may not start yet, so no more is read */
    CLIENT_FINISHING, /* it gets the replies that it is owed, and starts nothing new */
    CLIENT_CLOSED,    /* it is freed once the servers have answered its last requests */
};

struct client {
    struct worker *worker;
    enum client_state state;
    int listener;
    struct reply_queue replies;
    struct dispatch dispatch;
    struct task resume; /* in a list of waiters while a backend or the router holds it */
    int64_t send_by;    /* while replies are kept back for the rest of their batch, or 0 */
    uint64_t counted_sent;
    struct list link;
    struct stream stream;
};

/* Takes `socket`, unless it returns false for want of memory. */
bool client_start(struct worker *worker, int socket, int listener, const struct tls_profile *tls);
/* Answers what the client has sent so far, then closes. */
void client_retire(struct client *client);
/* Closes at once, and drops what the client is owed. */
void client_close(struct client *client);
/* For a worker that is ending and has failed all its calls. */
void client_free(struct client *client);

/* Counts and logs that the client is being closed, with its address and `reason`. */
void client_complain(const struct client *client, enum refusal refusal, const char *reason);

/* The memory that closing it would free. */
size_t client_weight(const struct client *client);
