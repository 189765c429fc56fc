/* Everything that the admin pages and `mcring status` show, gathered at one moment. It borrows from
 * the snapshot, so it lasts no longer than the turn. The control thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "admin/status_drained.h"
#include "admin/status_handover.h"
#include "admin/status_zones.h"
#include "client/counters.h"
#include "protocol/dialect.h"
#include "refill/refill.h"
#include "route/handover.h"
#include "server/journal.h"
#include "server/usage.h"

struct config;
struct config_pool;
struct config_server;
struct ring_set;
struct share_cache;
struct snapshot;
struct workers;

/* What the control thread keeps of its own history. */
struct status_history {
    time_t started;
    bool is_draining;
    uint64_t reloads_applied;
    uint64_t reloads_failed;
    uint64_t lookups_failed;
    time_t last_reload;      /* 0 if there has been none */
    bool last_reload_failed; /* false if there has been none */
    char *last_reload_text;  /* what it changed, or its errors, a line each; or NULL */
    char *load_warnings;     /* of the file that is being served, a line each; or NULL */
    bool is_upgrading;
    char *upgrade_problem;     /* why the latest upgrade failed, until a reload; or NULL */
    const char *state_dir;     /* or NULL */
    const char *state_problem; /* why it cannot be written, or NULL */
};

/* How the configuration file on disk stands to the one that is being served. */
enum file_state {
    FILE_APPLIED, /* or there is no file */
    FILE_LOADING,
    FILE_REJECTED,      /* the last reload read this content, and failed */
    FILE_AWAITS_WATCH,  /* it has changed, and `watch` will see that */
    FILE_AWAITS_SIGNAL, /* it has changed, and nobody has told the proxy */
};

/* Where statuses come from. Each function takes `context`. */
struct status_source {
    struct status *(*gather)(void *context);
    /* Starts every check of which a status with `asked_at` wants news. */
    void (*probe_afresh)(void *context);
    /* Apart from `gather`, so that /healthz and /metrics never wait for a disk. */
    enum file_state (*check_file)(void *context);
    /* Has later statuses list the cluster's members. */
    void (*look_at_members)(void *context);
    /* See cluster_vouch. Only for a member of a cluster. */
    bool (*vouch)(void *context);
    void *context;
};

enum server_state {
    SERVER_UP,
    SERVER_FAILING, /* a request has failed, and no probe has had its say */
    SERVER_UNRESOLVED,
    SERVER_OUT,
    SERVER_LEAVING, /* gone from DNS, whatever its health */
    SERVER_STATE_COUNT,
};

extern const char *const server_state_names[SERVER_STATE_COUNT];

/* A server as one pool lists it. */
struct status_server {
    const struct config_server *config;
    const char *resolved; /* its socket address, or NULL */
    /* An earlier entry, of any pool, is the same memcached and shows the same counts. */
    bool is_repeat;
    enum server_state state;
    const char *problem; /* why it is out, or NULL */
    int64_t out_since;   /* by clock_now, or 0 */
    bool is_returning;   /* it is out, but answers */
    /* When the last probe was sent that it answered in full, by clock_now. 0 if its connection has
     * ended since, or if the workers have yet to be told what that probe found. */
    int64_t probed_at;
    struct dialect dialect;
    struct usage usage;
    struct server_stats stats;
    uint64_t outages;
    struct journal_summary journal;
    struct status_member member;
};

/* A pool or one of its zones. All zones of a pool have the whole pool's `stats`. */
struct status_pool {
    const struct config_pool *config;
    struct pool_stats stats;
    struct status_server *servers;
    size_t server_count;
    struct status_drained *drained; /* as many as `config` has */
    struct status_copies copies;    /* in a pool's first zone */
    enum handover_phase phase;      /* of its latest change */
    uint64_t phase_left;            /* in seconds; 0 if the phase has no set end */
    uint64_t handover_left;         /* the seconds for which keys are still looked for */
};

struct status {
    const struct status_history *history;
    const struct status_source *source;
    /* By clock_now: what was learnt from a check that began earlier does not count as finished. It
     * is 0 unless `mcring wait` is asking. */
    int64_t asked_at;
    struct ring_set *ring_set;       /* NULL, with no pools, until the proxy listens */
    const struct snapshot *snapshot; /* NULL until then too */
    const struct config *config;
    struct share_cache *shares;
    unsigned threads;
    bool workers_are_turning; /* each has answered a call within the last few seconds */
    bool is_settled;          /* no worker has a request left under an earlier snapshot */
    bool is_ready;            /* listening, not draining, and in step with any cluster */

    size_t clients;
    uint64_t clients_accepted;
    uint64_t clients_rejected;
    size_t buffered_bytes;
    size_t journal_bytes;
    struct counters counters;

    struct status_pool *pools; /* in the order of config->pools */
    size_t pool_count;
    struct status_handover handover;
    struct refill_totals refills;
    json_t *cluster; /* from cluster_describe, or NULL; owned */
};

/* `snapshot` may be NULL. The caller sets `source`, `shares` and `cluster`. */
struct status *status_new(const struct workers *workers, const struct snapshot *snapshot,
                          const struct handover_manager *manager, const struct roster *roster,
                          const struct status_history *history);
void status_free(struct status *status);
