/* Puts servers in place of a configuration's `discover` and `discover_srv` entries, given what DNS
 * has answered. It does no I/O and builds no ring. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "route/ring_set.h"

struct config_server;
struct resolver_answer;

struct expansion {
    const struct ring_set *ring_set;
    int only_pool; /* or CONFIG_NO_POOL for all */
    /* What is being served, or NULL. Its discovered servers stay for their grace period. */
    const struct config *before;
    int64_t now;
    /* The last good answer for an entry, which may be empty. */
    const struct resolver_answer *(*records)(void *context, const struct config_server *entry);
    /* Takes `text`, which tells of a record or of a whole answer that is not used. */
    void (*warn)(void *context, char *text);
    void *context;

    /* The results, which start zeroed. */
    struct ring_set_changes changes; /* the pools that differ from the ring set's */
    int64_t grace_ends_at;           /* the first time at which a server is due to go, or 0 */
    bool is_past_limits;             /* so some pool has kept the servers that it had */
};

/* Returns false, with no changes, if even the servers of `before` are past the limits. */
bool expansion_run(struct expansion *expansion);

/* How the discovered servers differ, in one line, or NULL if they do not. `before` may be NULL. The
 * caller frees it. */
char *expansion_describe(const struct config *before, const struct config *after);
