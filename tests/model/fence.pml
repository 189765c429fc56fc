/*
 * The fence. Members 0 and 1 have records, and member 2 is a newcomer that starts without etcd
 * and relies on permits. Nobody may be entitled to serve by a state that a commit has passed.
 *
 * Assumptions:
 * - A member that has crashed, is paused or is cut off takes no steps, or none that use etcd or
 *   some witness. When etcd is lost for all, the coordinator takes none either.
 * - Clocks run at one rate, also during a pause. So when the coordinator has waited V, whatever
 *   was sent before the wait has expired. Nothing expires sooner, which is the worst case.
 * - A stamp that a member adds lands at once, after its check that it may serve.
 * - A member that has acknowledged a proposal holds its keys. agreement.pml checks the rest.
 * - One transaction expels a member. One transaction writes a new record and reads the state.
 * - The three witnesses stay the same. A flush and a restart both lose the stamp and the permit.
 * - The store is never emptied or rolled back, except that a revoked lease may come back.
 * - Every file has the same digest, and a state is calm if it is committed.
 *
 * -DFENCES and -DFLUSHES bound the search. -DJOINS=1 lets expelled members join again.
 */
#define REVOKE 1       /* An expelled member's lease is revoked. */
#define NO_LAPSE 2     /* A keep-alive counts only if none has lapsed since the member joined. */
#define HALF 3         /* The coordinator stamps at least half of the witnesses. */
#define WAIT 4         /* It then waits V. */
#define CHECK 5        /* It then checks that its stamps are still there. */
#define SAME_ITEM 6    /* It checks them by CAS number, not by content. */
#define ACKS_FIRST 7   /* It stamps only once every record has acknowledged the new fence. */
#define MAJORITY 8     /* A member needs stamps on more than half of the witnesses. */
#define MISSING 9      /* A missing stamp does not count. */
#define ENTITLED 10    /* Only a member that may serve adds a missing stamp. */
#define ADOPT 11       /* A member adopts a fence number only while its record exists. */
#define CALM 12        /* A permit is added only in a calm state. */
#define DECLARE 13     /* A permit is declared, and raises the fence before the next commit. */
#define PERMIT_FENCE 14 /* A newcomer takes its fence number from the permit, not from a stamp. */
#include "rules.pml"

#ifndef FENCES
#define FENCES 1
#endif
#ifndef FLUSHES
#define FLUSHES 2
#endif
#ifndef JOINS
#define JOINS 0
#endif

#define NEWCOMER 2
#define NOTHING 255
#define KEEPALIVE 8
#define ALL 15
#define BIT(w) (1 << (w))
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1))

/* On the witnesses. Permits go on all of them at once, which is the worst case. */
byte stamp[3], permit = NOTHING, permitted, flushes;

/* In etcd, and in the coordinator. `stamped` and `intact` are sets of witnesses. */
mtype = { idle, stamping, waiting, checking };
mtype phase = idle;
byte fence, stamped, intact;
bit uncommitted;

typedef Member {
    bit running, record, lease, lapsed;
    bit acked, calm;      /* It has acknowledged the latest epoch; its view is committed. */
    bit added, declared;  /* It has added a permit under its fence number; its record says so. */
    bit passed;           /* A commit has happened without it. */
    byte known;           /* Its fence number. */
    byte valid, expiring  /* Its witnesses and KEEPALIVE; those that the present wait outlasts. */
};
Member m[3];
byte j; /* An index, which is 0 between steps. */

#define me m[i]
#define MAY_SERVE (me.valid & KEEPALIVE || COUNT(me.valid) >= (RULE(MAJORITY) -> 2 : 1))
#define ALL_ACKED ((!m[0].record || m[0].acked) && (!m[1].record || m[1].acked))
#define DECLARED (m[0].declared || m[1].declared)

inline renew(what) { me.valid = me.valid | what; me.expiring = me.expiring & ~what }

inline install() {
    me.added = me.added && me.known == fence;
    me.known = fence; me.calm = !uncommitted
}

inline raise() {
    fence++; uncommitted = 1; phase = stamping; stamped = 0; intact = 0;
    for (j : 0 .. 2) { m[j].acked = 0; m[j].declared = 0; m[j].expiring = 0 }
    j = 0; printf("coordinator: raises the fence to %d\n", fence)
}

#define WITNESS(w) \
    :: d_step { me.running && (stamp[w] <= me.known || stamp[w] == NOTHING && !RULE(MISSING)) -> \
        renew(BIT(w)); printf("%d: counts witness %d\n", i, w) } \
    :: d_step { me.running && stamp[w] == NOTHING && (MAY_SERVE || !RULE(ENTITLED)) -> \
        stamp[w] = me.known; printf("%d: adds stamp %d on witness %d\n", i, me.known, w) }

/* A member that sees a higher number stops. That is one more way to take no steps. */
proctype member(byte i) {
    do
    :: d_step { MAY_SERVE && me.passed -> printf("%d: serves a passed state\n", i); assert(false) }
    WITNESS(0)
    WITNESS(1)
    WITNESS(2)
    :: d_step { me.lease && (!me.lapsed || !RULE(NO_LAPSE)) ->
        renew(KEEPALIVE); printf("%d: has a keep-alive answered\n", i) }
    :: d_step { i != NEWCOMER && !me.lease && me.lapsed && !RULE(NO_LAPSE) ->
        me.lease = 1; printf("%d: its lease comes back with a snapshot\n", i) }
    :: d_step { me.record ->
        install(); me.acked = uncommitted; me.declared = me.added && RULE(DECLARE);
        printf("%d: installs and acknowledges the state\n", i) }
    :: d_step { i != NEWCOMER && !me.record && !RULE(ADOPT) -> me.known = fence }
    :: d_step { JOINS && i != NEWCOMER && !me.record ->
        install(); me.record = 1; me.lease = 1; me.lapsed = 0; me.passed = 0; renew(ALL);
        printf("%d: joins again\n", i) }
    :: d_step { i == 1 && MAY_SERVE && (me.calm || !RULE(CALM)) && !m[NEWCOMER].running ->
        permit = me.known; permitted = 7; me.added = 1; m[NEWCOMER].passed = me.passed;
        printf("%d: adds permits\n", i) }
    :: d_step { i == NEWCOMER && !me.running && COUNT(permitted) >= 2 ->
        me.running = 1;
        me.known = (RULE(PERMIT_FENCE) || stamp[0] == NOTHING -> permit : stamp[0]);
        permit = NOTHING; permitted = 0; printf("%d: starts with fence %d\n", i, me.known) }
    /* The coordinator's step that concerns this member. */
    :: d_step { me.record && fence < FENCES ->
        me.record = 0; me.declared = 0; me.lease = !RULE(REVOKE);
        printf("coordinator: expels %d\n", i); raise() }
    od
}

#define STAMP(w) \
    :: d_step { phase == stamping && !(stamped & BIT(w)) && (ALL_ACKED || !RULE(ACKS_FIRST)) -> \
        stamp[w] = fence; stamped = stamped | BIT(w); intact = intact | BIT(w); \
        printf("coordinator: stamps witness %d\n", w) }
#define FLUSH(w) \
    :: d_step { flushes < FLUSHES && stamp[w] != NOTHING -> \
        flushes++; stamp[w] = NOTHING; intact = intact & ~BIT(w); \
        permitted = permitted & ~BIT(w); printf("witness %d is flushed\n", w) }
#define THERE(w) (!(stamped & BIT(w)) || (RULE(SAME_ITEM) -> intact & BIT(w) : stamp[w] == fence))

/* The witnesses are alike, so the coordinator stamps the first two. The third keeps stamp 0. */
proctype coordinator() {
    do
    :: d_step { !uncommitted -> uncommitted = 1; printf("coordinator: proposes\n") }
    :: d_step { uncommitted && DECLARED && fence < FENCES -> raise() }
    STAMP(0)
    STAMP(1)
    :: d_step { phase == stamping && COUNT(stamped) >= (RULE(HALF) -> 2 : 1) ->
        /* A member with a record could renew at any time, so it is left entitled. */
        for (j : 0 .. 2) { m[j].expiring = (RULE(WAIT) && !m[j].record -> m[j].valid : 0) }
        j = 0; phase = waiting; printf("coordinator: begins to wait\n") }
    :: d_step { phase == waiting ->
        for (j : 0 .. 2) {
            m[j].lapsed = m[j].lapsed || (m[j].expiring & KEEPALIVE && !m[j].lease);
            m[j].valid = m[j].valid & ~m[j].expiring; m[j].expiring = 0
        }
        j = 0; phase = checking; printf("coordinator: has waited V\n") }
    :: d_step { phase == checking ->
        phase = (THERE(0) && THERE(1) || !RULE(CHECK) -> idle : stamping);
        stamped = 0; intact = 0; printf("coordinator: checks its stamps, and is %e\n", phase) }
    :: d_step { uncommitted && phase == idle && ALL_ACKED && !DECLARED ->
        for (j : 0 .. 2) {
            m[j].passed = !m[j].record && (m[j].running || permitted); m[j].acked = 0
        }
        j = 0; uncommitted = 0; printf("coordinator: commits\n") }
    FLUSH(0)
    FLUSH(1)
    od
}

init {
    byte i;
    atomic {
        CHOOSE_RULES;
        for (i : 0 .. 1) {
            me.running = 1; me.record = 1; me.lease = 1; me.calm = 1; me.valid = ALL
        }
        run member(0); run member(1); run member(NEWCOMER); run coordinator()
    }
}
