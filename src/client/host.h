/* What the clients of one thread share, and all that they know of that thread. That thread only,
 * except where it says otherwise. */
#pragma once

#include "client/counters.h"
#include "client/reply_queue.h"
#include "client/stats_reply.h"

struct client_host {
    struct router *router;
    struct guesses *guesses;         /* shared by all threads */
    struct write_marks *write_marks; /* the same */
    struct miss_table *misses;       /* the same */
    struct hot_cache *hot_cache;     /* NULL until a pool has `hot_key_ttl` */
    bool watches_keys;               /* see key_watch.h */
    struct windows windows;
    struct list clients;
    struct list lingering;
    bool is_paused;   /* no request starts */
    bool is_retiring; /* its clients are being answered and closed */
    bool is_busy;     /* its next turn is near, so replies may wait for it */

    /* A client's input has been read. It may close any client. */
    void (*on_input)(struct client_host *host);
    void (*get_totals)(struct client_host *host, struct totals *totals);

    /* Any thread. */
    _Atomic size_t client_count;
    struct counters counters;
};
