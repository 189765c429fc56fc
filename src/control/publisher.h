/* Builds each snapshot from a ring set and from what is known of its servers, and gives it to the
 * workers, which take one at a time. The control thread only. */
#pragma once

#include <jansson.h>

#include "control/write_pause.h"
#include "worker/workers.h"

struct ring_set;

/* What an earlier process has left, until the first snapshot. */
struct past {
    struct snapshot *snapshot; /* or NULL */
    bool is_recent;            /* otherwise only the journals of its servers count */
    bool may_be_recent;        /* a kill of a healthy proxy leaves no word of its time */
    bool is_overruled;         /* by a `previous` block */
    int64_t lapse;             /* see handover_manager_resume */
    bool distrusts_servers; /* its state could not be read; this lasts until every name has resolved
                             */
    bool is_upgrade;        /* clients are waiting */
    bool is_moving_in;      /* it was recently serving, but not in the file's cluster */
    json_t *membership;     /* see cluster_new; owned */
};

struct publisher {
    struct past past; /* the caller sets these two before the first snapshot */
    struct recorder *recorder;
    struct snapshot *snapshot; /* the latest that the workers were given, or NULL */
    struct ring_set *ring_set; /* of the file; in a cluster, the snapshot has another */
    struct cluster *cluster;   /* or NULL */
    struct handover_manager *handover_manager;
    struct roster *roster;
    struct write_pause pause;

    struct snapshot *previous; /* until the workers have let go of it */
    struct workers *workers;
    struct listeners *listeners;
    struct dns_cache *dns_cache;
    struct health *health;
    struct ring_set *offered; /* to the cluster */
    void (*on_news)(void *context);
    void *context;
};

/* `on_news` runs when publisher_refresh may have something to do. */
struct publisher *publisher_new(struct workers *workers, struct listeners *listeners,
                                struct dns_cache *dns_cache, void (*on_news)(void *context),
                                void *context);
/* After workers_stop. */
void publisher_free(struct publisher *publisher);

/* For the start, if the file has `cluster`. */
void publisher_join(struct publisher *publisher, const struct config *config);

/* What is being served or, before that, what was in a recent past. NULL if there is neither. */
const struct config *publisher_config(const struct publisher *publisher);
/* Whether that ring set can be published now. If not, `on_news` runs when it may be. */
bool publisher_admits(struct publisher *publisher, struct ring_set *ring_set);
/* Whether writes to zones have to stay paused for the next snapshot. */
bool publisher_needs_pause(const struct publisher *publisher);
/* Only after publisher_admits. Returns what handover will do, for the log, or NULL. The
 * caller frees it. */
char *publisher_publish(struct publisher *publisher, struct ring_set *ring_set);
/* Publishes the same ring set again, if the workers are settled and an address, a server's health
 * or a handover's phase has changed. */
void publisher_refresh(struct publisher *publisher);
void publisher_hear(struct publisher *publisher, enum workers_report report);
