/* The step of a probe that stores a marker: an item whose CAS number tells the server's older items
 * from its newer ones.
 *
 * When a server joins, the first proxy to see it leaves a marker, and the others use the same one.
 * None then serves what the server held before, or deletes what another has moved there. A marker
 * that is left from an earlier join, or from a join to another pool, is replaced. A server
 * that needs a purge and cannot list its keys gets a marker of another kind. In a cluster, each
 * purge that the state orders has one, which all members share. The control thread only. */
#pragma once

#include "background/probe.h"
#include "server/journal.h"

#define MARKER_VALUE_MAX 128

struct membership;

/* Starts zeroed, but for `membership`. */
struct marker {
    const struct membership *membership;
    probe_ending *then;
    bool is_server_empty;
    bool has_stored; /* or tried to, in this probe */
    journal_ticket ticket;
    uint64_t order;     /* that it is looking for */
    int64_t kept_until; /* the marker of a join is kept alive for proxies that come late; or 0 */
    int64_t touched_at;
    char value[MARKER_VALUE_MAX];
};

/* Sends nothing unless there is something to do. */
void marker_attend(struct marker *marker, struct probe *probe, bool is_server_empty,
                   probe_ending *then);
/* Does without one: if the server has joined, all of its items count as old. */
void marker_give_up(struct probe *probe);
