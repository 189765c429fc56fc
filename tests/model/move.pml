/*
 * One key moves from its earlier owner to its home, while two members get, set, delete and
 * increment it, and the sweep moves it too. No read may be stale, and no increment may be lost.
 * A key that was neither deleted nor evicted may not miss.
 *
 * Assumptions:
 * - The layout is committed, and both servers stay in. agreement.pml checks changes of the state.
 * - The move lease may expire at any step, as its holder has crashed, is paused or is cut off.
 *   Afterwards the holder may be entitled to serve again, by stamps or by joining again.
 * - A command lands at once after its sender's check, and a write is acknowledged when it lands.
 * - The earlier owner may evict the key, but it neither evicts nor flushes the lease.
 * - A writer that cannot get the lease fails. Its next operation stands for a retry.
 *
 * Each write makes a new version, which is also its CAS number. -DOPERATIONS bounds the members'
 * operations, in all.
 */
#define LEASE 1       /* A mover takes the lease. */
#define LOOK_FIRST 2  /* A writer looks at the earlier owner first. */
#define WRITER_WAITS 3 /* A writer that cannot get the lease does not go on. */
#define SEE_LEASE 4   /* A writer that misses there goes on only if there is no lease either. */
#define DEADLINE 5    /* A mover checks its deadline by the clock before each command leaves. */
#define LATE_UNDO 6   /* That goes for the undoing of its add too. */
#define ADD_FIRST 7   /* A mover adds at home before it deletes at the earlier owner. */
#define DELETE 8      /* It does delete at the earlier owner. */
#define HOME_AGAIN 9  /* A reader that misses on both servers tries home again. */
#define READ_THERE 10 /* A reader that cannot get the lease reads the key where it is. */
#define PROMPT 11     /* Assumed: a mover's add lands before its lease expires. */
#define KEPT 12       /* Assumed: the lease is not evicted. */
#include "rules.pml"

#ifndef OPERATIONS
#define OPERATIONS 3
#endif

byte earlier = 1, home; /* The version on each server, or 0. */
byte lease;             /* Its holder's process number, or 0. */
byte overdue;           /* The set of movers whose lease has expired. */

/* What the clients have done and been told. */
byte latest = 1, begun;
bit may_miss;

#define IN_TIME (!(overdue & 1 << _pid))
#define MAY_SEND (IN_TIME || !RULE(DEADLINE))

/* Sets `value` to what it fetched, and `moved` if the earlier owner no longer has the key. */
inline move() {
    if
    :: atomic { lease && RULE(LEASE) -> refused = 1 }
    :: atomic { !lease || !RULE(LEASE) -> lease = _pid; printf("%d: takes the lease\n", _pid) }
        atomic {
            value = earlier; moved = !value && MAY_SEND; printf("%d: fetches %d\n", _pid, value);
            earlier = (!RULE(ADD_FIRST) && MAY_SEND -> 0 : earlier)
        }
        if
        :: !value
        :: else ->
            atomic {
                if
                :: !home && (MAY_SEND || !RULE(PROMPT)) ->
                    home = value; added = 1; printf("%d: adds at home\n", _pid)
                :: else
                fi
            }
            atomic {
                if
                :: MAY_SEND && (earlier == value || !RULE(ADD_FIRST)) ->
                    earlier = (RULE(DELETE) -> 0 : earlier); moved = 1; added = 0;
                    printf("%d: deletes at the earlier owner\n", _pid)
                :: else
                fi
            }
            atomic {
                if
                :: added && home == value && (MAY_SEND || !RULE(LATE_UNDO)) ->
                    home = 0; printf("%d: undoes its add\n", _pid)
                :: else
                fi;
                added = 0
            }
        fi;
        atomic { lease = (lease == _pid -> 0 : lease); overdue = overdue & ~(1 << _pid) }
    fi
}

inline get() {
    atomic { floor = latest; value = home; printf("%d: gets %d at home\n", _pid, value) }
    if
    :: value
    :: else ->
        move();
        atomic { value = (refused && RULE(READ_THERE) -> earlier : value) }
        atomic { value = (!value && RULE(HOME_AGAIN) -> home : value) }
    fi;
    assert(value >= floor || !value && may_miss)
}

inline write() {
    if
    :: earlier && RULE(LOOK_FIRST) -> move()
    :: !earlier || !RULE(LOOK_FIRST) -> moved = !lease || !RULE(SEE_LEASE)
    fi;
    atomic {
        if
        :: moved || refused && !RULE(WRITER_WAITS) ->
            if
            :: latest++; home = latest; printf("%d: sets\n", _pid)
            :: latest++; home = 0; may_miss = 1; printf("%d: deletes\n", _pid)
            :: printf("%d: increments %d\n", _pid, home);
                assert(home == latest || !home && may_miss);
                if
                :: home -> latest++; home = latest
                :: else
                fi
            fi
        :: else
        fi
    }
}

proctype member() {
    byte value, floor;
    bit moved, refused, added;
    do
    :: d_step { begun < OPERATIONS -> begun++ }
        if
        :: get()
        :: write()
        fi;
        d_step { value = 0; floor = 0; moved = 0; refused = 0 }
    od
}

proctype sweep() {
    byte value;
    bit moved, refused, added;
    move()
}

proctype faults() {
    do
    :: d_step { lease -> printf("the lease of %d expires\n", lease);
        overdue = overdue | 1 << lease; lease = 0 }
    :: d_step { lease && !RULE(KEPT) -> lease = 0; printf("the lease is evicted\n") }
    :: d_step { earlier -> earlier = 0; may_miss = 1; printf("the earlier copy is evicted\n") }
    od
}

init {
    atomic { CHOOSE_RULES; run member(); run member(); run sweep(); run faults() }
}
