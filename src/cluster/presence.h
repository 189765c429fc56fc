/* A member's dealings with etcd: it joins, keeps its lease alive, keeps its record written, and
 * keeps the directory up to date. After any failure it joins again. The control thread only. */
#pragma once

#include "base/list.h"
#include "cluster/directory.h"

struct config;
struct loop;

/* A request whose sender embeds it, zeroed but for `finish`. */
struct presence_call {
    /* May be NULL. `has_succeeded` is false if a condition failed, or if the outcome is unknown. */
    void (*finish)(struct presence_call *call, bool has_succeeded);
    bool is_pending;
    int64_t revision; /* of its last change, or 0 */
    uint64_t join;    /* in which that was */
    struct presence *presence;
    struct list link;
};

struct presence {
    /* The caller sets these before presence_init, and may change the last three at any time. */
    char id[MEMBER_ID_SIZE];
    int64_t validity;  /* of a keep-alive */
    bool is_moving_in; /* the proxy has just been serving outside the cluster */
    /* Runs after each change. After a join, `vouched_until` moves only when it has returned. */
    void (*on_news)(struct presence *presence);
    /* Why the member cannot join a cluster with that state, which may be NULL; or NULL. */
    const char *(*judge)(struct presence *presence, const json_t *state);
    const json_t *own_layout; /* while it is set, no cluster is founded beside a rival */
    bool wants_whole;         /* directory */
    bool is_held;             /* it does not join */

    struct directory directory;
    bool is_online;
    int64_t changed_at;    /* when that last changed */
    int64_t vouched_until; /* no commit passes the member by before this */
    int64_t lease;
    char *problem;           /* why it is not online, or NULL before the first attempt has ended */
    int64_t record_revision; /* before it last joined, or 0 if it had no record */
    bool has_gone_back;      /* etcd's revision, since this was last cleared */
    uint64_t joins;
    int64_t joined_at;
    int64_t rejoined_after; /* the time between its last two joins */

    /* This module's own. */
    struct loop *loop;
    struct etcd *etcd;
    struct event *timer;
    struct list calls;
    json_t *record;
    json_t *written;
    int64_t join_revision;
    struct presence_call report;
    int64_t sent_at; /* of the join or the keep-alive that is under way, or 0 */
    bool is_reading;
    bool has_failed; /* a call's condition, which may have been the one on its `alive` key */
    bool has_discarded;
};

void presence_init(struct presence *presence, struct loop *loop, const struct config *config);
void presence_fini(struct presence *presence);

/* Whether etcd may fail to renew `vouched_until` in time. */
bool presence_is_in_doubt(const struct presence *presence);
/* Takes `record`, and writes it as soon as it can. It does not join without one. */
void presence_report(struct presence *presence, json_t *record);
bool presence_has_reported(const struct presence *presence);
void presence_rejoin(struct presence *presence, const char *reason);

/* Whether the call is pending, or the directory does not show its change yet. */
bool presence_awaits(const struct presence *presence, const struct presence_call *call);
/* Only while it is online, and the call is not pending. The first takes `txn`. */
void presence_commit(struct presence *presence, struct presence_call *call, struct etcd_txn *txn);
void presence_revoke(struct presence *presence, struct presence_call *call, int64_t lease);
/* Adds to a transaction, with a key as for directory_key. */
void presence_put(const struct presence *presence, struct etcd_txn *txn, const char *kind,
                  const char *rest, const json_t *value);
void presence_delete(const struct presence *presence, struct etcd_txn *txn, const char *kind,
                     const char *rest);
/* It runs only if the key was last written at that revision, or for 0, does not exist. */
void presence_require(const struct presence *presence, struct etcd_txn *txn, const char *kind,
                      const char *rest, int64_t modified_at);
/* A transaction that runs only until the member's lease ends or it joins again. So one that it has
 * given up on cannot undo what it has written since, however late that reaches etcd. */
struct etcd_txn *presence_txn_new(const struct presence *presence);
/* Has that replace the state, unless it has changed since the directory got it. */
void presence_put_state(const struct presence *presence, struct etcd_txn *txn, const json_t *state);
