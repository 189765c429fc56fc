"""What a cluster's keys may hold, and the verdict on each reply. Any thread."""

import enum
import sys
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from history import Failure


STALL_SECONDS = 0.7  # nearly the pool's timeout


class Weather(enum.Enum):
    """A stale or wrong reply fails the run in any of them."""

    CALM = "calm"  # nothing may miss or fail
    LOSS = "losses"  # of a zone, or part of it: a write may fail, and only then may its key miss
    FAULTS = "faults"


@dataclass
class Key:
    """A value has the number of its write. A counter is its own number, and only ever rises."""

    name: bytes
    floor: int = 0  # the highest number that was acknowledged, so that a lower one is stale
    ceiling: int = 0  # the highest that it can have reached
    deleted: int = 0  # the number of the last delete that was sent
    is_safe: bool = False  # nothing since its last set excuses a miss
    is_owed: bool = False  # a write failed in this round, so its member may yet delete the key
    writers: int = 0
    is_exclusive: bool = False  # a set or a delete is in flight
    doubts: int = 0  # increments that may yet run
    counted: set[int] = field(default_factory=set)
    suspect: "Operation | None" = None  # a miss that is excused if a write in flight fails
    holder: "Operation | None" = None  # the add that has the lock
    claims: set["Operation"] = field(default_factory=set)  # adds whose items may exist
    history: deque["Operation"] = field(default_factory=lambda: deque(maxlen=40))
    writes: deque["Operation"] = field(default_factory=lambda: deque(maxlen=12))


@dataclass(eq=False)
class Operation:
    verb: str  # get, set, delete, incr, add or unlock
    key: Key
    through: str
    start: float
    floor: int  # these three are the key's, as it began
    was_safe: bool
    was_free: bool
    number: int = 0
    end: float | None = None
    reply: str = "(in flight)"
    releases: "Operation | None" = None

    def __str__(self) -> str:
        end = f"{self.end:9.4f}" if self.end else " " * 9
        what = f"{self.verb} {self.number or ''}"
        return f"{self.start:9.4f} {end}  {self.through:20} {what:14} {self.reply}"


def payload(key: Key, number: int) -> bytes:
    if key.name.startswith(b"counter"):
        return b"%d" % number
    return b"%d %s " % (number, key.name) + b"x" * (number * 37 % 200)


class Ledger:
    def __init__(self, is_verbose: bool = False) -> None:
        def keys(kind: bytes, count: int) -> list[Key]:
            return [Key(b"%s:%d" % (kind, n)) for n in range(count)]

        self.hot, self.cold = keys(b"hot", 20), keys(b"cold", 500)
        self.asleep = keys(b"asleep", 100)  # left to the sweep, and read only by the audit
        self.counters, self.locks = keys(b"counter", 20), keys(b"lock", 20)
        self.readable = self.hot + self.cold + self.asleep + self.counters
        self.weather = Weather.CALM
        self.tally: Counter[str] = Counter()
        self.events: deque[str] = deque(maxlen=60)
        self._is_verbose = is_verbose
        self._lock = threading.Lock()
        self._origin = time.monotonic()
        self._awake_at: float | None = None

    def now(self) -> float:
        return time.monotonic() - self._origin

    def note(self, event: str) -> None:
        self.events.append(line := f"{self.now():9.4f}  {event}")
        if self._is_verbose:
            print(line, flush=True, file=sys.stderr)

    def set_weather(self, weather: Weather) -> None:
        """While no request is in flight."""
        self.weather = weather
        for key in self.readable + self.locks:
            key.is_safe &= weather is not Weather.FAULTS
            key.is_owed = False

    def wake(self, is_watched: bool = True) -> None:
        """Shows that the checker is running. While it `is_watched`, that has to be shown often."""
        with self._lock:
            self._notice_stall()
            self._awake_at = self.now() if is_watched else None

    def _notice_stall(self) -> None:
        """The relays stall with the checker, so every server seems frozen."""
        if self._awake_at is None or (stall := self.now() - self._awake_at) < STALL_SECONDS:
            return
        self.note(f"the checker itself, with its relays, stalled for {stall:.1f} s")
        self.tally[f"stalls in {self.weather.value}"] += 1
        self._awake_at, self.weather = self.now(), Weather.FAULTS
        for key in self.readable + self.locks:
            key.is_safe, key.suspect = False, None
            for op in key.history:
                op.was_safe = False

    def begin(self, verb: str, key: Key, through: str) -> Operation | None:
        """None if a set or a delete would overlap another write of the key."""
        with self._lock:
            is_exclusive = verb in ("set", "delete")
            if verb != "get" and (key.is_exclusive or is_exclusive and key.writers):
                return None
            op = Operation(verb, key, through, self.now(), key.floor, key.is_safe, not key.claims)
            key.history.append(op)
            if verb == "get":
                return op
            key.writes.append(op)
            key.writers += 1
            key.is_exclusive = is_exclusive
            if is_exclusive:
                op.number = key.ceiling + 1
                key.ceiling = op.number + key.doubts
                key.deleted = op.number if verb == "delete" else key.deleted
            elif verb == "incr":
                key.ceiling += 1
            elif verb == "add":
                for other in key.claims:
                    other.was_free = False
                key.claims.add(op)
            else:
                op.releases, key.holder = key.holder, None
            return op

    def finish(self, op: Operation, reply: bytes | None, is_excused: bool = False) -> None:
        """`reply` is a get's value, or None for its miss, or else the line without its ending.

        `is_excused` allows a miss in any weather.
        """
        with self._lock:
            self._end(op, "miss" if reply is None else repr(reply[:40]))
            key, word = op.key, reply or b""
            if reply is None or (op.verb, word) == ("incr", b"NOT_FOUND"):
                self._missed(op, key.deleted >= op.floor, is_excused)
            elif op.verb == "get" or op.verb == "incr" and word.isdigit():
                self._found(op, word)
            elif (op.verb, word) == ("set", b"STORED"):
                key.floor, key.is_safe = op.number, self.weather is not Weather.FAULTS
                key.is_safe &= not key.is_owed
                key.counted.clear()
            elif op.verb == "delete" and word in (b"DELETED", b"NOT_FOUND"):
                if word == b"NOT_FOUND" and op.was_safe and not is_excused:
                    raise self._failure(op, "a delete did not find a key that was stored")
                key.floor, key.is_safe, key.holder = op.number, False, None
                key.claims.clear()
            elif op.verb == "add" and word in (b"STORED", b"NOT_STORED"):
                self._added(op, word == b"STORED")
            elif op.verb == "unlock" and word in (b"DELETED", b"NOT_FOUND"):
                if word == b"NOT_FOUND" and self._is_calm(key) and not is_excused:
                    raise self._failure(op, "a lock vanished while it was held")
                key.claims -= {op.releases}
            else:
                raise self._failure(op, "a wrong reply")
            if key.suspect and not key.writers:
                raise self._failure(key.suspect, "a miss of a key that was stored")

    def fail(self, op: Operation, why: str, is_excused: bool) -> None:
        """An error, or no reply. A write may have run, and may have cost the key."""
        with self._lock:
            self._end(op, why)
            self.tally[f"errors in {self.weather.value}"] += 1
            is_read = op.verb == "get"
            may_fail = self.weather is Weather.FAULTS if is_read else self.weather != Weather.CALM
            if not (is_excused or may_fail):
                raise self._failure(op, "an error that no fault explains")
            if not is_read:
                op.key.is_safe, op.key.is_owed, op.key.suspect = False, True, None
                op.key.doubts += op.verb == "incr"
                for other in op.key.history:
                    other.was_safe = False

    def _is_calm(self, key: Key) -> bool:
        return self.weather is Weather.CALM and not key.is_owed

    def _end(self, op: Operation, reply: str) -> None:
        self._notice_stall()
        op.end, op.reply = self.now(), reply
        self.tally[f"operations {op.verb}"] += 1
        if op.verb != "get":
            op.key.writers -= 1
            op.key.is_exclusive = False

    def _missed(self, op: Operation, may_be_deleted: bool, is_excused: bool) -> None:
        if may_be_deleted:
            return
        self.tally[f"misses in {self.weather.value}"] += 1
        if op.was_safe and op.key.is_safe and not is_excused:
            op.key.suspect = op.key.suspect or op

    def _found(self, op: Operation, value: bytes) -> None:
        key, head = op.key, value.partition(b" ")[0]
        number = int(head) if head.isdigit() else 0
        if not 0 < number <= key.ceiling or value.rstrip() != payload(key, number).rstrip():
            raise self._failure(op, "a value that nobody wrote")
        if number < op.floor + (op.verb == "incr"):
            raise self._failure(op, f"a stale reply, since {op.floor} had been acknowledged")
        self.tally[f"hits in {self.weather.value}"] += 1
        if op.verb == "incr":
            if number in key.counted and self._is_calm(key):
                raise self._failure(op, "a lost increment")
            key.counted.add(number)
            key.floor = max(key.floor, number)

    def _added(self, op: Operation, is_stored: bool) -> None:
        key = op.key
        if is_stored:
            if key.holder and self._is_calm(key):
                raise self._failure(op, f"a lock with two holders, the first being\n{key.holder}\n")
            key.holder = op
        else:
            key.claims.discard(op)
            if op.was_free:
                raise self._failure(op, "a stale lock, since every holder had released it")

    def _failure(self, op: Operation, what: str) -> Failure:
        known = sorted({op, *op.key.history, *op.key.writes}, key=lambda each: each.start)
        lines = [f"{'>' if each is op else ' '}{each}" for each in known]
        heading = f"{op.key.name.decode()}, in {self.weather.value}: {what}. Its history:"
        return Failure("\n".join([heading, *lines]))
