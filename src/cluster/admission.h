/* Which state a member goes by, and whether it may serve. The control thread only.
 *
 * It is admitted once its workers have the cluster's state, and stays so until a commit passes it
 * by. Its permit is renewed by keep-alives or, without etcd, by the witnesses. If etcd has lost the
 * state, this puts it back or founds the cluster. */
#pragma once

#include "cluster/follower.h"
#include "cluster/presence.h"
#include "cluster/witnesses.h"

struct admission {
    /* The caller sets these, and zeroes the rest. */
    struct router *router;
    struct presence *presence;
    struct follower *follower;
    struct witnesses *witnesses;
    int64_t lease; /* the setting */

    json_t *state;        /* or NULL */
    bool is_provisional;  /* that is only what its own file would found */
    const char *problem;  /* why etcd's state is of no use, or NULL */
    int64_t acknowledged; /* the epoch of its latest settled snapshot */
    bool is_admitted;
    int64_t fence;     /* the latest that it knows it is inside of */
    int64_t permitted; /* the fence under which it has let proxies start without etcd, or 0 */
    int64_t vouched_until;
    bool is_expelled; /* and has not joined since */

    /* This module's own. */
    struct presence_call call;
    json_t *considered; /* the directory's state when it last looked, and in which join */
    uint64_t join;
    bool must_restore;
    int64_t waiting_since; /* to be admitted */
    int64_t doubt_since;   /* about etcd */
    int64_t outdated_since;
};

void admission_fini(struct admission *admission);
/* See `judge` of struct presence. */
const char *admission_judge(struct admission *admission, const json_t *state);
/* The directory may have changed. */
void admission_consider(struct admission *admission);
/* `founding` is what its own file would found. `is_settled` says that its workers have the latest
 * snapshot, and `may_stamp` that it is the coordinator and may raise the witnesses' fence. */
void admission_attend(struct admission *admission, const json_t *founding, bool is_settled,
                      bool leads, bool may_stamp);
/* False while etcd's state may be from an old snapshot. A coordinator that went on from there would
 * overwrite the stamps that show it. */
bool admission_trusts_etcd(const struct admission *admission);
/* Until when it may serve, or 0. */
int64_t admission_permit(const struct admission *admission);
/* It stops serving until it is in step again. */
void admission_withdraw(struct admission *admission);
/* Takes a copy, while it has no state from etcd. Returns false if that makes no sense. */
bool admission_assume(struct admission *admission, const json_t *founding);
