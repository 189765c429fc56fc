/* How much one client may have under way. A server's connection is shared and is never left unread
 * for a slow client, so the bound on memory has to come from admitting fewer requests.
 *
 * Any read may bring a large value, so only a few are safe to send at once. A read that can be
 * repeated may go beyond those while values have lately been small. It is then speculative: if the
 * values turn out large, its reply is dropped and it is sent again among the safe ones. The
 * worker's thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/list.h"

struct pool_stats;
struct stream;

/* What the windows of one worker share. */
struct windows {
    bool is_tight;   /* memory is short */
    size_t expected; /* the size of all the values that are awaited, as far as can be guessed */

    unsigned speculative; /* reads that are awaited */
    unsigned waiting;     /* clients that are owed a reply */

    struct list samplers; /* empty unless `mcring top` is looking */
};

/* How a request counts until it is answered. */
enum reservation {
    RESERVATION_PLACE,       /* no value can pass through for it */
    RESERVATION_SAFE,        /* one may, and there is room for a large one */
    RESERVATION_SPECULATIVE, /* one may, and there is room only if it is small */
    RESERVATION_COUNT,
};

/* Starts zeroed, but for the first two fields. */
struct window {
    struct windows *shared;
    const struct stream *stream; /* the client's */
    unsigned slots;
    unsigned speculative_slots; /* answered or not */
    unsigned awaited[RESERVATION_COUNT];
    size_t early_bytes;  /* replies that wait for an earlier one */
    size_t copied_bytes; /* the memory that its slow requests hold */
    size_t value_size;   /* a moving average of its own values or, until it has any, its pool's */
    bool has_had_values;
    size_t excess;      /* by how much its speculative reads have lately been underestimated */
    int64_t wary_until; /* it does not speculate before then */
};

/* For a client that has had no values. `stats` are a pool's, by router. */
void window_seed(struct window *window, const struct pool_stats *stats, unsigned routers);

/* Whether one more request may start with that reservation. */
bool window_admits(const struct window *window, enum reservation reservation);
/* The same for a safe read that has a slot already. What waits behind the first slot can leave
 * only after it. */
bool window_readmits(const struct window *window, bool is_first);
/* Whether a client that was refused should try again. Waiting for this keeps batches large. */
bool window_runs_low(const struct window *window);
/* The same for the reads that have to be repeated. */
bool window_awaits_little(const struct window *window);

/* A request starts. Returns what it is expected to bring, for window_leave. */
unsigned window_enter(struct window *window, enum reservation reservation);
/* It has been answered, with a value of `size` bytes. */
void window_leave(struct window *window, enum reservation reservation, unsigned expected,
                  size_t size);
/* Notes a value, read or written, for a pool's later clients. */
void window_teach(struct pool_stats *stats, size_t size);

/* For a speculative read that has just left. True if the guess was wrong, and then every
 * speculative read has to be repeated. */
bool window_is_overrun(struct window *window, unsigned expected, size_t size);
