"""Explores every interleaving of a few operations on one key that two zones hold.

The key has a leader L and a follower F. Each operation has a proxy of its own, and each call to a
server is atomic. `Proxy` is the protocol, `serve` is memcached, and `explore` is the search.

    python3 tests/model/zones.py                         a table of all pairs of operations
    python3 tests/model/zones.py --size 3                the same for triples; takes minutes
    python3 tests/model/zones.py incr delete --start F   the shortest trace of each finding

A value spells out its history: "0" is the initial one, "a" is what operation a stored, and "0ab"
is the initial one after a and b incremented it. #a2 is the CAS number of a's second store. Each
fault strikes at most once. During a refill, nobody reads F or restores from it.
"""
# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs

import argparse
from collections import Counter, deque, namedtuple
from contextlib import suppress
from functools import cache
from itertools import combinations_with_replacement, product

FINDINGS = {
    "differs": "in the end, L and F hold different values",
    "missing": "in the end, F lacks the key although it evicted nothing",
    "orphan": "in the end, L lacks the key although it evicted nothing",
    "lost": "in the end, the key is gone although nobody deleted it and a copy was left",
    "stale": "a read can return a value that a later, acknowledged write or delete replaced",
    "undone": "in the end, a server still holds such a value, or an increment of it",
    "duplicate": "two increments got the same reply",
    "inexact": "in the end, the counter is gone, lacks an increment, or has one twice",
    "behind": "L is dead, and F lacks an acknowledged increment",
    "holders": "two clients hold the lock",
}
RULES = {  # --without leaves any of these out
    "clear": "a conditional delete clears F first",
    "cas": "a copy writes on F only if F is as it was last read",
    "verify": "a set, or a copy that added the key, checks L afterwards",
    "look": "a delete looks at F afterwards",
    "restore": "a conditional command first gives L an item that only F has",
    "confirm": "a restore starts only if L lacks the key after F was seen to have it",
    "recheck": "a restore is taken back if F has changed meanwhile",
    "resync": "whoever removes L's item by a conditional delete, or takes a restore back, syncs",
    "quiet": "a refused command copies nothing, unless it cleared F or restored L",
    "one-way": "a sync never restores",
}
OPERATIONS = ("set", "delete", "add", "incr", "cas", "cdelete", "refill")
LOCKING = ("lock", "unlock", "release")  # add, and the holder's delete or conditional delete
STARTS = ("none", "LF", "F", "L")  # the servers that hold the initial value
FAULTS = ("evict-L", "evict-old", "evict-F", "die")  # evict-old: L evicts only the initial item

NAMES = "0abcdef"  # the initial value, then the operations in order
Item = namedtuple("Item", "value cas")
MISSING = Item(None, None)
DEAD = Item(None, "dead")
Scenario = namedtuple("Scenario", "operations start faults without attempts", defaults=((), (), 3))


class LeaderDied(Exception):
    pass


class Proxy:
    """One operation, as a generator that yields each call and is sent its reply."""

    def __init__(self, name, scenario):
        self.name, self.scenario = name, scenario
        self.stores = 0
        self.last_f = None  # F's CAS number as last read; None if it lacked the key
        self.restored = False

    def run(self, operation):
        try:
            if operation == "set":
                yield from self.set()
            elif operation in ("delete", "unlock"):
                yield from self.delete()
            elif operation == "refill":
                yield from self.sync()
            else:
                yield from self.conditional(operation)
        except LeaderDied:
            pass  # A client that has no reply yet gets an error, which promises nothing.

    def set(self):
        try:
            cas = (yield from self.call("L", "set", self.name)).cas
        except LeaderDied:
            cas = None
        yield from self.call("F", "set", self.name)
        yield "ack", self.name
        yield from self.verify(cas)

    def delete(self):
        yield from self.call("F", "delete")
        with suppress(LeaderDied):
            yield from self.call("L", "delete")
        yield "ack", None
        if self.keeps("look") and (yield from self.read_cas("F")):
            yield from self.sync()

    def conditional(self, command):
        try:
            seen = yield from self.look()
        except LeaderDied:
            if result := (yield from self.command("F", command)):
                yield "ack", result.value
            return
        removes = command in ("cdelete", "release")
        if removes and self.keeps("clear"):
            yield from self.call("F", "delete")
            self.last_f = None
        result = yield from self.command("L", command)
        if not (result or removes or self.restored) and self.keeps("quiet"):
            return
        added = yield from self.copy(unless=seen if self.last_f else False)
        if result:  # A refusal is acknowledged too, but promises nothing.
            yield "ack", result.value
        if added:
            yield from self.verify(added)
        elif result == MISSING and self.keeps("resync"):
            yield from self.sync()

    def sync(self, restore=False):
        if restore:
            yield from self.look()
        else:
            self.last_f = yield from self.read_cas("F")
        if added := (yield from self.copy(unless=False)):
            yield from self.verify(added)

    def look(self):
        """Reads both CAS numbers, restores an item that only F has, and returns L's number."""
        if (yield ("either",)):
            self.last_f = yield from self.read_cas("F")
            seen = yield from self.read_cas("L")
        else:
            seen = yield from self.read_cas("L")
            self.last_f = yield from self.read_cas("F")
        refilling = "refill" in self.scenario.operations
        if self.last_f and not seen and not refilling and self.keeps("restore"):
            if not (self.keeps("confirm") and (yield from self.read_cas("L"))):
                yield from self.restore()
        return seen

    def restore(self):
        value, self.last_f = yield from self.call("F", "get")
        added = value and (yield from self.call("L", "add", value))
        self.restored = bool(added)
        if added and self.keeps("recheck"):
            fetched, self.last_f = self.last_f, (yield from self.read_cas("F"))
            if self.last_f != fetched and (yield from self.call("L", "delete", None, added.cas)):
                if self.keeps("resync"):
                    yield from self.sync()

    def copy(self, unless):
        """Gives F the state of L, unless L has that CAS number. Returns L's number after an add."""
        for attempt in range(self.scenario.attempts):
            if attempt:
                self.last_f = yield from self.read_cas("F")
            item = yield from self.call("L", "get")
            if item.cas == unless or not (item.cas or self.last_f):
                return None
            unless = False
            if not self.keeps("cas"):
                done = yield from self.call("F", "set" if item.cas else "delete", item.value)
            else:
                verb = "delete" if not item.cas else "set" if self.last_f else "add"
                done = yield from self.call("F", verb, item.value, self.last_f)
            added, self.last_f = None if self.last_f else item.cas, None
            if done:
                return added
            del item, added

    def verify(self, cas):
        if self.keeps("verify") and (now := (yield from self.read_cas("L"))) != cas:
            restore = bool(now) and not self.keeps("one-way")
            del now, cas  # Forgetting what is no longer needed lets more states merge.
            yield from self.sync(restore)

    def command(self, server, command):
        """`cas` and `cdelete` expect the initial value, and `release` that of its lock."""
        verb = {"lock": "add", "cas": "set", "cdelete": "delete", "release": "delete"}
        expected = {"cas": "0", "cdelete": "0", "release": NAMES[NAMES.index(self.name) - 1]}
        return self.call(server, verb.get(command, command), self.name, None, expected.get(command))

    def read_cas(self, server):
        return (yield from self.call(server, "get")).cas

    def call(self, server, verb, value=None, if_cas=None, if_value=None):
        reply = yield server, verb, value, if_cas, if_value, f"{self.name}{self.stores + 1}"
        if reply == DEAD:
            raise LeaderDied
        self.stores += bool(verb != "get" and reply and reply.cas)
        return reply

    def keeps(self, rule):
        return rule not in self.scenario.without


def serve(item, verb, value, if_cas, if_value, new_cas):
    """Returns a server's item after a call, and the reply: that item, or None for a refusal."""
    if verb == "get" or item == DEAD:
        return item, item
    changed = (if_cas and item.cas != if_cas) or (if_value and item.value != if_value)
    if changed or verb == ("add" if item.cas else "incr"):
        return item, None
    if verb == "delete":
        return MISSING, MISSING
    item = Item(item.value + value if verb == "incr" else value, new_cas)
    return item, item


class Point:
    """A place where a proxy waits. Generators cannot be copied, so the replies are replayed."""

    def __init__(self, scenario, index, replies, call, known):
        self.scenario, self.index, self.replies = scenario, index, replies
        self.call, self.known, self.moves = call, known, cache(self.moves)

    @staticmethod
    def reach(scenario, index, replies, known):
        """Returns the point after these replies. Equal variables make the same point."""
        proxy = Proxy(NAMES[index + 1], scenario)
        generator = proxy.run(scenario.operations[index])
        try:
            for reply in replies:
                call = generator.send(reply)
        except StopIteration:
            return None
        key = [index, call, proxy.stores, proxy.last_f, proxy.restored]
        inner = generator
        while inner:
            frame = inner.gi_frame
            key += [frame.f_lasti, *(pair for pair in frame.f_locals.items() if pair[0] != "self")]
            inner = inner.gi_yieldfrom
        return known.setdefault(tuple(key), Point(scenario, index, replies, call, known))

    def after(self, reply):
        return Point.reach(self.scenario, self.index, self.replies + (reply,), self.known)

    def moves(self, leader, follower):
        """Lists (L, F, next point, acknowledgement, label) for each call that can come next.

        An acknowledgement goes with the call before it, since the earliest is the strictest."""
        if self.call == ("either",):
            return [m for way in (False, True) for m in self.after(way).moves(leader, follower)]
        server, verb, value, if_cas, if_value, _ = self.call
        item, reply = serve(leader if server == "L" else follower, *self.call[1:])
        point, ack = self.after(reply), None
        if point and point.call[0] == "ack":
            point, ack = point.after(None), point.call
        words = [NAMES[self.index + 1] + ":", server, verb, verb in ("set", "add") and value]
        words += [if_cas and f"if #{if_cas}", if_value and f"if {if_value}", "->"]
        outcomes = {None: "refused", DEAD: "fails", MISSING: "missing"}
        words.append(outcomes.get(reply) or f"{reply.value} #{reply.cas}")
        label = " ".join(filter(None, words)) + (", acknowledged" if ack else "")
        return [(*((item, follower) if server == "L" else (leader, item)), point, ack, label)]


# What the clients know. For each operation, `older` holds the values that were acknowledged when
# it began, or None before that, and `replies` holds its acknowledgement.
History = namedtuple("History", "older replies replaced")
State = namedtuple("State", "leader follower points faults history")


def explore(scenario, until=None):
    """Searches breadth first. Returns the number of states, and each finding's shortest trace."""
    count = len(scenario.operations)
    first = State(
        *(Item("0", "0") if server in scenario.start else MISSING for server in "LF"),
        tuple(Point.reach(scenario, index, (None,), {}) for index in range(count)),
        (),
        History((None,) * count, (None,) * count, frozenset()),
    )
    judged = cache(lambda *facts: tuple(judge(scenario, *facts)))
    parents, queue, traces = {first: None}, deque([first]), {}
    while queue and until not in traces:
        state = queue.popleft()
        ended = True
        for label, successor in steps(scenario, state):
            ended = ended and label in FAULTS
            if successor not in parents:
                parents[successor] = state, label
                queue.append(successor)
        leader, follower, _, faults, history = state
        for finding in judged(leader.value, follower.value, faults, history, ended):
            if finding not in traces:
                traces[finding] = trace(parents, state)
    return len(parents), traces


def steps(scenario, state):
    leader, follower, points, faults, history = state
    for index, point in enumerate(points):
        if point and may_run(scenario.operations, index, history):
            for new_l, new_f, after, ack, label in point.moves(leader, follower):
                moved = points[:index] + (after,) + points[index + 1:]
                noted = note(history, index, ack) if ack or not history.older[index] else history
                yield label, State(new_l, new_f, moved, faults, noted)
    for fault in scenario.faults:
        if fault not in faults and (fault != "evict-old" or leader.cas == "0"):
            new_l = DEAD if fault == "die" else leader if fault == "evict-F" else MISSING
            new_f = MISSING if fault == "evict-F" else follower
            if leader != DEAD and (new_l, new_f) != (leader, follower):
                yield fault, State(new_l, new_f, points, tuple(sorted(faults + (fault,))), history)


def may_run(operations, index, history):
    """An unlock or release waits for the lock before it. A first one is the initial holder's."""
    return operations[index] not in LOCKING[1:] or index == 0 or history.replies[index - 1]


@cache
def note(history, index, ack):
    older, replies, replaced = list(history.older), list(history.replies), history.replaced
    if not older[index]:
        older[index] = frozenset({"0"} | {reply[1] for reply in replies if reply and reply[1]})
    if ack:
        replaced |= older[index] - {ack[1]}
        older[index], replies[index] = frozenset("0"), ack
    return History(tuple(older), tuple(replies), replaced)


def judge(scenario, leader, follower, faults, history, ended):
    """Yields the findings of one state, given the servers' values."""
    operations, start = scenario.operations, scenario.start
    acked = [reply[1] for reply in history.replies if reply]
    # A read may ask either server first, so it can return whatever a readable server holds.
    refilling = "refill" in operations
    spared = not faults or (start == "LF" and len(faults) == 1)
    if history.replaced & {leader, follower if ended or not refilling else None}:
        yield "stale"
        if ended:
            yield "undone"
    if ended and "die" not in faults:
        if leader and follower and leader != follower:
            yield "differs"
        if leader and not follower and "evict-F" not in faults:
            if (start, leader) != ("L", "0") or refilling:
                yield "missing"
        if follower and not leader and set(faults) <= {"evict-F"}:
            if (start, follower) != ("F", "0"):
                yield "orphan"
    if ended and None in acked and any(value and value[0] == "0" for value in (leader, follower)):
        yield "undone"
    if ended and not (leader or follower) and (acked or start != "none") and "die" not in faults:
        if not {"delete", "cdelete", "unlock", "release"} & set(operations) and spared:
            yield "lost"
    if "incr" in operations and set(operations) <= {"incr", "refill"} and start != "none":
        if len({len(value) for value in acked}) < len(acked):
            yield "duplicate"
        if "die" in faults:
            if acked and len(follower or "") <= len(acked):
                yield "behind"
        elif ended and spared and len(leader or follower or "") != 1 + operations.count("incr"):
            yield "inexact"
    if set(operations) <= set(LOCKING):
        taken = sum(map(bool, acked)) + (start != "none")
        released = sum(name != "lock" for name, began in zip(operations, history.older) if began)
        if taken - released > 1:
            yield "holders"


def trace(parents, state):
    return trace(parents, parents[state][0]) + [parents[state][1]] if parents[state] else []


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operations", nargs="*", help=", ".join(OPERATIONS + LOCKING))
    parser.add_argument("--size", type=int, default=2, help="operations in each row of the table")
    parser.add_argument("--start", nargs="+", choices=STARTS, default=STARTS)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=())
    parser.add_argument("--without", nargs="+", choices=RULES, default=())
    parser.add_argument("--attempts", type=int, default=3)
    options = parser.parse_args()
    if not set(options.operations) <= {*OPERATIONS, *LOCKING}:
        parser.error("unknown operation")
    rows = combinations_with_replacement(OPERATIONS, options.size)
    variant = tuple(options.faults), tuple(options.without), options.attempts
    totals = Counter()
    for row, start in product([options.operations] if options.operations else rows, options.start):
        if "refill" in row and start != "L":
            continue
        states, traces = explore(Scenario(tuple(row), start, *variant))
        totals.update(["scenarios", *traces])
        print(f"{' '.join(row):24} {start:4} {states:9,} states ", *sorted(traces), flush=True)
        for finding, labels in traces.items() if options.operations else ():
            print(f"  {finding}: {FINDINGS[finding]}", *labels, sep="\n    ")
    print(", ".join(f"{count} {name}" for name, count in totals.items()))


if __name__ == "__main__":
    main()
