/* Passes a journal's keys to the coordinator through etcd, a batch at a time: those for a server
 * that this member cannot reach and, when it stops, all of them. The control thread only. */
#pragma once

#include "cluster/presence.h"

struct snapshot;

/* Starts zeroed. */
struct handoff {
    struct presence_call sending;
    struct server *server; /* these four are of the batch under way */
    json_t *batch;
    journal_ticket ticket;
    int64_t began;
    bool is_full;
    size_t emptied; /* endpoints, by a member that is leaving */
    uint64_t keys_sent;

    struct presence_call deleting;
    json_t *taken; /* the batches that the coordinator has put in its journals */
};

void handoff_fini(struct handoff *handoff);

/* Each of these needs the member online, and may be called at any time then. */
void handoff_send(struct handoff *handoff, struct presence *presence,
                  const struct snapshot *snapshot, const json_t *state);
/* No client may be served. Returns true once nothing is left. */
bool handoff_send_all(struct handoff *handoff, struct presence *presence,
                      const struct snapshot *snapshot);
/* For the coordinator, under a settled snapshot of the present epoch. The second goes after its
 * record has been brought up to date. */
void handoff_take(struct handoff *handoff, const struct presence *presence,
                  const struct snapshot *snapshot);
void handoff_confirm(struct handoff *handoff, struct presence *presence);
