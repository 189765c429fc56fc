/* The step of a probe that learns what is at the other end of a new connection: what it can do,
 * which process it is, and so which of its items can be trusted. The control thread only. */
#pragma once

#include "background/alias.h"
#include "protocol/dialect.h"
#include "server/journal.h"

struct membership;

struct identification {
    /* The caller sets these two. */
    const struct membership *membership;
    int64_t heard_at; /* when the process that it knows last answered */

    bool has_stats;   /* it answered that command */
    bool is_empty;    /* the server had no items */
    bool has_changed; /* the snapshot needs to hear of it; the caller clears this */

    probe_ending *then;
    struct dialect dialect;
    journal_ticket ticket; /* from before `stats` was sent */
    uint64_t identity;
    uint64_t uptime;
    bool is_stranger; /* another process that was running elsewhere has taken the address */
    bool needs_search;
    struct alias_search search;
};

/* `dialect` is as the version has it. */
void identify(struct identification *identification, struct probe *probe,
              const struct dialect *dialect, probe_ending *then);
/* Goes by the version alone. */
void identify_without_stats(struct identification *identification, struct probe *probe,
                            const struct dialect *dialect);
