/* What a member consists of, for cluster.c and report.c. The control thread only. */
#pragma once

#include "cluster/admission.h"
#include "cluster/cluster.h"
#include "cluster/coordinator.h"
#include "cluster/handoff.h"
#include "net/loop.h"

struct cluster {
    struct cluster_host host;
    struct presence presence;
    struct follower follower;
    struct admission admission;
    struct coordinator coordinator;
    struct handoff handoff;
    struct witnesses *witnesses;
    struct task review;
    struct event *timer;

    char *name;       /* of this member */
    json_t *layout;   /* of its own file */
    json_t *previous; /* the layout of its `previous` blocks, until it has a state from etcd */
    json_t *founding; /* the state that those would found, or NULL until it is needed */
    int64_t digest;
    int64_t offered_under; /* the digest of the state by which its names were resolved */

    int64_t started_at;
    int64_t unsettled_since; /* its latest snapshot; or 0 */
    int64_t unpermitted_since;
    int64_t uncommitted_since;
    int64_t held_since;
    int64_t looked_at;
    int64_t vouches; /* the fence for which an operator has */
    bool has_served;
    bool was_leading; /* and free to act */
    uint64_t permits_lost;

    int64_t leaves_by; /* or 0 */
    bool has_stopped;  /* serving, and its background work */
    bool has_handed_all;
    bool has_left;
    struct presence_call farewell;
};
