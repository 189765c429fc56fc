/* The replies owed to one client, in request order, and the window that bounds their memory.
 * A server's connection is shared and is never left unread for a slow client, so the bound has to
 * come from admitting fewer requests. The worker's thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/list.h"
#include "copies/pool_request.h"
#include "protocol/binary.h"

struct block;
struct counters;
struct stream;

#define REPLY_SERVER_FAILED "SERVER_ERROR server unavailable\r\n"
#define REPLY_DENIED "CLIENT_ERROR access denied\r\n"

/* What the queues of one worker share. */
struct windows {
    bool is_tight;   /* memory is short */
    size_t expected; /* the size of all the values that are awaited, as far as can be guessed */

    unsigned waiting; /* queues that are not empty */

    struct list samplers; /* empty unless `mcring top` is looking */
};

struct reply_queue {
    struct stream *stream; /* the client's */
    struct windows *windows;
    struct counters *counters;
    struct slot *first;
    struct slot *last;
    unsigned slots;
    unsigned fetches;    /* unanswered requests whose reply may be a value */
    size_t early_bytes;  /* replies that wait for an earlier one */
    size_t copied_bytes; /* the memory that its slow requests hold */
    uint64_t whole_end;  /* the offset in the output at which the last whole reply ends */
    int64_t batch;       /* when the request of that reply was started */
    size_t value_size;   /* of this client's recent values, erring high */
};

/* A place in line. It is the queue's to free once it has been filled. */
struct slot {
    struct pool_request request; /* finishing it fills the slot */
    struct slot *next;
    struct reply_queue *queue;
    struct block *early;  /* its reply, while earlier ones are awaited */
    struct slice failure; /* sent if the call fails */
    struct slice opaque;  /* the client's own flag, to put back in place of the call's tag */
    const char *verdict;  /* if set, sent whatever the server says */
    unsigned hidden;      /* the reply kinds that are not sent */
    unsigned expected;    /* its part of windows->expected */
    unsigned written;     /* the size of the request's value */
    struct binary_echo echo;
    unsigned short size;
    bool is_fetch; /* a value may pass through for it */
    bool shows_cas;
    bool is_in_get;      /* its reply is one part of a multi-get's */
    bool ends_get;       /* END follows its reply */
    bool is_get_refused; /* an error does, in its place */
    bool is_get_denied;  /* or this one, of the user's rights */
    bool is_filled;
    bool is_stripped; /* the request's key is only the end of the client's, which starts `text` */
    char text[];
};

void reply_queue_init(struct reply_queue *queue, struct stream *stream, struct windows *windows,
                      struct counters *counters);
/* Frees the replies that wait, once the stream is closed. The slots still have to be filled. */
void reply_queue_discard(struct reply_queue *queue);

/* Whether one more request may start. */
bool reply_queue_admits(const struct reply_queue *queue, bool fetches_value);
/* Whether a client that was refused should try again. Waiting for this keeps batches large. */
bool reply_queue_runs_low(const struct reply_queue *queue);

/* Whether the output is worth sending: the start of a multi-get's reply is of no use alone. */
bool reply_queue_is_ripe(const struct reply_queue *queue);

/* Whether the next reply is to a request that came together with the last one answered. */
bool reply_queue_is_mid_batch(const struct reply_queue *queue);

/* Holds the next place for a request with one key or none. */
struct slot *reply_queue_reserve(struct reply_queue *queue, const struct request *request,
                                 bool is_fetch);
/* Servers are to see only the last `size` bytes of its key. The client gets the whole key back. */
void slot_strip_key(struct slot *slot, size_t size);
/* Its request is then not counted. */
void slot_set_verdict(struct slot *slot, const char *verdict);
/* Adds a reply that needs no server. */
void reply_queue_say(struct reply_queue *queue, struct slice text);
