/*
 * Propose, acknowledge and commit, for one key with an owner and a stand-in. The owner goes out
 * and returns any number of times, proposals are superseded, and members join, leave and vanish.
 * No member may ever be in a position to read a stale copy.
 *
 * Assumptions:
 * - A member that has crashed, is paused or is cut off takes no steps, or none that use etcd. The
 *   coordinator may expel anyone at any time, and a member may skip versions of the state.
 * - The fence works: once it is complete, no expelled member serves. fence.pml checks that.
 * - The coordinator keeps all that it knows in etcd and writes by transaction, so a change of
 *   coordinator is invisible. etcd loses nothing.
 * - A member writes its record and reads the state in one transaction when it joins.
 * - A write counts as acknowledged when it lands. A delete is a write that leaves no copy.
 * - A purge takes effect when it is ordered, since every member has the order before the commit.
 * - Servers keep their items. There are no zones, and no write times out.
 *
 * Epochs have no numbers here: a member either has the latest one or not. -DN=3 goes deeper.
 */
#define HOLD 1       /* A key whose destination differs is held until the commit. */
#define AGREED 2     /* It is compared with the agreed state, not with the previous proposal. */
#define DRAIN 3      /* Requests of the old epoch end before the acknowledgement. */
#define PAY 4        /* Debts to a returning owner are paid before the acknowledgement. */
#define GUESTS 5     /* Former guests are paid before the next acknowledgement. */
#define ACK_AGAIN 6  /* A superseding proposal needs acknowledgements of its own. */
#define NEWCOMER 7   /* A member that joins during a change serves only after the commit. */
#define NEW_RECORD 8 /* A commit fails if there is a record that the coordinator has not seen. */
#define HANDED 9     /* Handed keys are deleted before a commit makes their server readable. */
#define FENCE 10     /* Nothing is committed until an expelled member has stopped. */
#define PURGE 11     /* An expulsion purges what is marked as owed. */
#define PURGE_LAST 12 /* It does so only after the fence. */
#define STILL_OWED 13 /* A stand-in stays marked as owed until the commit after the return. */
#define NEW_ID 14    /* A process that has lost its journal does not take over its old record. */
#define NOT_ALONE 15 /* Only the agreed state lets a write rely on the journal. */
#define PROMPT 16    /* Assumed: what an expelled member has sent lands before the fence ends. */
#include "rules.pml"

#ifndef N
#define N 2
#endif

/* A destination is one of these, so it doubles as "the owner is out". */
#define OWNER 0
#define STANDIN 1
#define BIT(server) (1 << (server))

mtype = { none, fresh, stale, absent, joined, expelled };
mtype copy[2] = none;

/* In etcd. `owed` and `handed` are sets of servers. */
bit agreed, proposed, uncommitted, must_fence, must_purge;
byte owed, handed;

typedef Member {
    mtype status = absent;
    bit agreed, proposed; /* Its view of the state. */
    bit latest, acked;    /* It has installed, and acknowledged, the latest epoch. */
    bit waiting, unseen;  /* It joined during a change; the coordinator has not seen its record. */
    byte sent;            /* The server, as a set, that a write is on its way to. */
    bit sent_earlier;     /* That write belongs to an earlier epoch. */
    byte debts            /* The servers for which its journal lists the key. */
};
Member m[N];
byte stray; /* A write that an expelled member left on its way. */
byte j; /* An index, which is 0 between steps. */

#define me m[i]
#define SERVES (me.status != absent && !me.waiting && (me.agreed == me.proposed || !RULE(HOLD)))
#define DRAINED (!me.sent_earlier || !RULE(DRAIN))
/* The debts that must be paid before an acknowledgement. */
#define DUE (me.debts & ((me.proposed == OWNER && RULE(PAY) -> BIT(OWNER) : 0) | \
                         (me.agreed == OWNER && RULE(GUESTS) -> BIT(STANDIN) : 0)))
#define HANDED_DUE (handed & ((proposed == OWNER -> BIT(OWNER) : 0) | \
                              (agreed == OWNER -> BIT(STANDIN) : 0)))
#define READY(i) (m[i].status != joined || m[i].acked || m[i].unseen)
#define ALL_READY (READY(0) && READY(1) && READY(N - 1))

/* Deletes the key on the set of servers in j. */
inline erase() {
    copy[OWNER] = (j & BIT(OWNER) -> none : copy[OWNER]);
    copy[STANDIN] = (j & BIT(STANDIN) -> none : copy[STANDIN]);
    j = 0
}

inline land(value) {
    j = me.sent >> 1;
    copy[j] = value;
    copy[1 - j] = (copy[1 - j] == none -> none : stale);
    me.sent = 0; me.sent_earlier = 0;
    printf("%d: its write lands on server %d\n", i, j); j = 0
}

inline forget(k) {
    m[k].status = absent; m[k].agreed = 0; m[k].proposed = 0; m[k].latest = 0; m[k].acked = 0;
    m[k].waiting = 0; m[k].unseen = 0; m[k].sent = 0; m[k].sent_earlier = 0; m[k].debts = 0
}

inline new_epoch() {
    for (j : 0 .. N - 1) {
        m[j].latest = 0;
        m[j].acked = m[j].acked && uncommitted && !RULE(ACK_AGAIN)
    }
    j = 0; uncommitted = 1
}

proctype member(byte i) {
    do
    :: d_step { SERVES && copy[me.proposed] == stale ->
        printf("%d: reads a stale copy on server %d\n", i, me.proposed); assert(false) }
    :: d_step { SERVES && !me.sent ->
        me.sent = BIT(me.proposed);
        me.debts = (me.proposed == STANDIN -> BIT(OWNER) | BIT(STANDIN) : me.debts);
        printf("%d: sends a write\n", i) }
    :: d_step { SERVES && !me.sent && !RULE(NOT_ALONE) ->
        me.sent = BIT(STANDIN); me.debts = BIT(OWNER) | BIT(STANDIN) }
    :: d_step { me.sent -> land(fresh) }
    :: d_step { me.sent -> land(none) }
    :: d_step { me.status == joined ->
        me.sent_earlier = me.sent_earlier || (me.sent && !me.latest);
        me.agreed = (uncommitted && !me.latest && !RULE(AGREED) -> me.proposed : agreed);
        me.proposed = proposed; me.latest = 1;
        me.waiting = me.waiting && uncommitted;
        printf("%d: installs the state\n", i) }
    :: d_step { DUE && DRAINED ->
        j = DUE; me.debts = me.debts & ~j; erase(); printf("%d: pays\n", i) }
    :: d_step { me.status == joined && me.latest && uncommitted && DRAINED && !DUE ->
        me.acked = 1; printf("%d: acknowledges\n", i) }
    :: d_step { me.status == absent ->
        me.status = joined; me.agreed = proposed; me.proposed = proposed; me.latest = 1;
        me.waiting = uncommitted && RULE(NEWCOMER); me.unseen = !RULE(NEW_RECORD);
        printf("%d: joins\n", i) }
    :: d_step { me.status == expelled && must_fence ->
        me.status = joined; printf("%d: joins again before any commit, and serves on\n", i) }
    :: d_step { me.status == joined && !me.sent ->
        handed = handed | me.debts; forget(i); printf("%d: leaves cleanly\n", i) }
    :: d_step { me.status == joined && !me.sent && !RULE(NEW_ID) ->
        me.debts = 0; printf("%d: restarts\n", i) }
    /* The coordinator's steps that concern this member. */
    :: d_step { me.unseen -> me.unseen = 0 }
    :: d_step { me.status == joined ->
        me.status = expelled; must_fence = RULE(FENCE); must_purge = RULE(PURGE);
        new_epoch(); me.acked = 0; printf("coordinator: expels %d\n", i) }
    od
}

inline propose(destination) {
    proposed = destination;
    owed = (destination == STANDIN -> BIT(OWNER) | BIT(STANDIN) : owed);
    new_epoch();
    printf("coordinator: proposes server %d\n", destination)
}

proctype coordinator() {
    do
    :: d_step { propose(OWNER) }
    :: d_step { propose(STANDIN) }
    :: d_step { must_fence ->
        for (j : 0 .. N - 1) {
            if
            :: m[j].status == expelled -> stray = (RULE(PROMPT) -> 0 : m[j].sent); forget(j)
            :: else
            fi
        }
        j = 0; must_fence = 0; printf("coordinator: completes the fence\n") }
    :: d_step { stray ->
        copy[stray >> 1] = fresh; stray = 0; printf("a write lands late, unacknowledged\n") }
    :: d_step { must_purge && (!must_fence || !RULE(PURGE_LAST)) ->
        j = owed; erase(); must_purge = 0; new_epoch(); printf("coordinator: purges\n") }
    :: d_step { HANDED_DUE ->
        j = HANDED_DUE; handed = handed & ~j; erase();
        printf("coordinator: deletes handed keys\n") }
    :: d_step { uncommitted && ALL_READY && !must_fence && !must_purge &&
                (!HANDED_DUE || !RULE(HANDED)) ->
        if
        :: proposed == OWNER -> owed = (agreed == STANDIN && RULE(STILL_OWED) -> BIT(STANDIN) : 0)
        :: else
        fi;
        agreed = proposed; uncommitted = 0;
        for (j : 0 .. N - 1) { m[j].acked = 0 }
        j = 0; printf("coordinator: commits\n") }
    od
}

init {
    byte i;
    atomic {
        CHOOSE_RULES;
        for (i : 0 .. N - 1) { run member(i) }
        run coordinator()
    }
}
