"""What one key may hold, given all that clients have sent and been told. It does no I/O.

Each write makes a version, and a delete makes an absent one. A version is stale for a request if
something that replaced it came after its write and before that request. It is forgotten once it is
stale for every request in flight, so memory does not grow with the length of a run.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

# A counter starts at a multiple of this, which tells the write that it came from.
COUNTER_SPAN = 10**6
# How many requests and stale versions of a key are kept to explain a failure.
KEPT = 24


class Wrong(Exception):
    """A reply that nothing excuses."""


class Action(Enum):
    GET = auto()
    TOUCH = auto()
    SET = auto()
    DELETE = auto()
    FLUSH = auto()
    ADD = auto()
    REPLACE = auto()
    APPEND = auto()
    CAS = auto()
    INCREMENT = auto()


class Outcome(Enum):
    PENDING = auto()
    DONE = auto()  # a hit, or a write that was acknowledged
    ABSENT = auto()
    PRESENT = auto()  # and so an add or a cas was refused
    FAILED = auto()
    SILENT = auto()  # noreply, or a quiet write that an error may have been for
    LOST = auto()  # the proxy closed the connection first, so it may have run or not


class Excuse(Enum):
    FAULT = auto()  # its requests may fail, and what was written may be lost
    LOSS = auto()  # only the latter: an eviction, or a move that is given up
    FULL = auto()  # a write may be refused for lack of room, and take the old value with it
    MOVE = auto()  # it may get a new token, and a read may lag behind another proxy's write
    COPIES = auto()  # it has several, so a read may lag behind a write that is not acknowledged
    LEADER = auto()  # a write that depends on the item may fail
    DISPUTE = auto()  # proxies may disagree on its servers, so what goes wrong is only counted


LOOKS = {Action.GET, Action.TOUCH}
READS = LOOKS | {Action.INCREMENT}
OVERWRITES = {Action.SET, Action.DELETE, Action.FLUSH}
CONDITIONALS = set(Action) - LOOKS - OVERWRITES


@dataclass(eq=False, slots=True)
class Access:
    """One request's use of one key."""

    key: bytes
    action: Action
    client: int
    number: int  # rises in the order of one client's requests
    text: str = ""
    proxy: int = 0
    data: bytes | None = None  # what it writes
    offered: bytes = b""  # a cas: its token
    expects: "Version | None" = None  # a cas: where its token came from
    token_asked_at: float = math.inf  # a cas: when the read that got its token was sent
    start: float = math.inf
    end: float = math.inf
    outcome: Outcome = Outcome.PENDING
    value: bytes | None = None  # what it read
    token: bytes | None = None
    error: bytes = b""  # its own, or all that it could have been in a quiet pipeline
    version: "Version | None" = None  # that it wrote or read
    # Of a counter: the increments that each version was known to have when this was sent, and how
    # many came through other proxies while it was in flight, or with COPIES through any.
    floors: "dict[Version, int] | None" = None
    rivals: int = 0

    def precedes(self, other: "Access") -> bool:
        if self.client == other.client:
            return self.number < other.number
        return self.end < other.start

    def __str__(self) -> str:
        heard = self.value or self.error
        value = f" {heard[-60:]!r}" if heard else ""
        return (
            f"{self.start:9.4f} {self.end:9.4f}  client {self.client}, proxy {self.proxy}:"
            f" {self.text} -> {self.outcome.name.lower()}{value}"
        )


@dataclass(eq=False, slots=True)
class Version:
    write: Access
    increments_before: int = 0
    increments: int = 0  # that were acknowledged, and can have gone to no other version
    torn_increments: int = 0  # that a kill may have kept from some zones
    is_seen: bool = False
    replaced_by: dict[int, Access] = field(default_factory=dict)  # the first, for each client
    # While the key moves: for each client, its first read of a write in flight, and that write.
    outrun_by: dict[int, tuple[Access, Access]] = field(default_factory=dict)
    claimed_by: Access | None = None  # the add or cas that found it
    bases: "list[Version] | None" = None  # an append: what it may have extended
    counts: deque[tuple[Access, int]] | None = None

    @property
    def is_absent(self) -> bool:
        return self.write.data is None

    @property
    def is_acknowledged(self) -> bool:
        return self.write.outcome is Outcome.DONE or self.write.outcome is Outcome.ABSENT

    def is_visible_to(self, access: Access) -> bool:
        if access is self.write or access.precedes(self.write):
            return False
        for read, write in self.outrun_by.values():
            may_lag = access.action in LOOKS and access.proxy != write.proxy
            if read.precedes(access) and not (may_lag and not write.precedes(access)):
                return False
        return not any(later.precedes(access) for later in self.replaced_by.values())


class Ledger:
    """`finish` raises Wrong, or returns a complaint that only a fault can excuse."""

    def __init__(self, key: bytes, is_counter: bool) -> None:
        self.key = key
        self.is_counter = is_counter
        # When each excuse last held. It is infinite while it does.
        self.excused_until = dict.fromkeys(Excuse, 0.0)
        self.recent: deque[Access] = deque(maxlen=KEPT)
        empty = Access(key, Action.DELETE, -1, 0, "the start", start=0, end=0, outcome=Outcome.DONE)
        self._versions = [Version(empty)]
        self._forgotten: deque[Version] = deque()
        self._pending: list[Access] = []
        self._increments_sent = self._increments_ended = 0

    def is_excused(self, access: Access, *excuses: Excuse) -> bool:
        return any(access.start <= self.excused_until[excuse] for excuse in excuses)

    def begin(self, access: Access) -> None:
        if self.is_counter:
            access.floors = {version: version.increments for version in self._versions}
            for other in self._pending:
                if other.proxy != access.proxy or self.is_excused(access, Excuse.COPIES):
                    other.rivals += access.action is Action.INCREMENT
                    access.rivals += other.action is Action.INCREMENT
            access.rivals += max(version.torn_increments for version in self._versions)
        self._pending.append(access)
        self.recent.append(access)
        self._increments_sent += access.action is Action.INCREMENT
        if access.action not in READS:
            access.version = Version(access, self._increments_ended)
            self._versions.append(access.version)

    def tear(self, access: Access) -> None:
        """A kill may have left this write in some zones only."""
        for version in self._versions:
            version.torn_increments += access.action is Action.INCREMENT

    def visible(self, access: Access) -> list[Version]:
        return [version for version in self._versions if version.is_visible_to(access)]

    def finish(self, access: Access) -> str | None:
        visible = self.visible(access)
        complaint = self._judge(access, visible)
        if access.action is Action.INCREMENT:
            self._increments_sent -= access.outcome is Outcome.ABSENT
            self._increments_ended += access.outcome is not Outcome.ABSENT
            if access.outcome is Outcome.DONE and (access.version or len(visible) == 1):
                (access.version or visible[0]).increments += 1
        if access.action not in READS:
            self._conclude_write(access, visible)
        access.expects = access.floors = None  # or each version could keep all earlier ones alive
        self._pending.remove(access)
        self._forget()
        return complaint

    def _judge(self, access: Access, visible: list[Version]) -> str | None:
        action, outcome = access.action, access.outcome
        if outcome is Outcome.LOST:
            return None
        if outcome is Outcome.FAILED and action is not Action.FLUSH:
            return self._judge_error(access)
        if outcome is Outcome.ABSENT or (action, outcome) == (Action.ADD, Outcome.DONE):
            return self._judge_absence(access, visible)
        if outcome in (Outcome.FAILED, Outcome.SILENT) or action in (Action.SET, Action.FLUSH):
            return None
        if access.value is not None:
            self._judge_value(access, access.value, visible)
        elif all(version.is_absent for version in visible):
            raise Wrong("stale read: the key was found after it had been deleted")
        elif access.expects and outcome is Outcome.DONE:
            self._judge_swap(access, access.expects, visible)
        elif visible == [access.expects] and not self._may_be_lost(visible):
            # A read that overlapped the write may have missed the leader's copy, and found another.
            is_early = access.token_asked_at < visible[0].write.end
            if is_early and self.is_excused(access, Excuse.COPIES):
                return None
            if access.token_asked_at > self.excused_until[Excuse.MOVE]:
                return "a cas was refused, though nothing had changed"
        return None

    def _judge_error(self, access: Access) -> str | None:
        lacks_room = access.action not in LOOKS and b"out of memory" in access.error.lower()
        if self.is_excused(access, Excuse.FAULT):
            return None
        if access.action in CONDITIONALS and self.is_excused(access, Excuse.LEADER):
            return None
        return None if lacks_room and self.is_excused(access, Excuse.FULL) else "an error"

    def _may_be_lost(self, visible: list[Version]) -> bool:
        return any(
            self.is_excused(version.write, Excuse.FAULT, Excuse.LOSS)
            or (not version.is_acknowledged and self.is_excused(version.write, Excuse.FULL))
            for version in visible
        )

    def _judge_absence(self, access: Access, visible: list[Version]) -> str | None:
        # With no room for the longer value, memcached answers an append as if it had no such key.
        lacks_room = access.action is Action.APPEND and self.is_excused(access, Excuse.FULL)
        if lacks_room or self._may_be_lost(visible):
            return None
        is_add = access.action is Action.ADD
        # One delete lets one add through.
        absences = [v for v in visible if v.is_absent and not (is_add and v.claimed_by)]
        if is_add and len(absences) == 1:
            absences[0].claimed_by = access
            absences[0].replaced_by.setdefault(access.client, access)
        if absences:
            return None
        return "two holders: an add succeeded on a key that was there" if is_add else "a miss"

    def _judge_swap(self, access: Access, expected: Version, visible: list[Version]) -> None:
        if expected not in visible or expected.claimed_by:
            raise Wrong(f"a cas succeeded with the token of an old value:\n{self._story(expected)}")
        expected.claimed_by = access

    def _judge_value(self, access: Access, value: bytes, visible: list[Version]) -> None:
        if not self.is_counter:
            version = self._trace(access, value, visible)
        elif value.isdigit():
            start, count = divmod(int(value), COUNTER_SPAN)
            version = self._find(b"%d" % (start * COUNTER_SPAN), visible)
            self._judge_count(access, version, count)
        else:
            raise Wrong("a counter is not a number")
        access.version = version
        is_settled = version.is_acknowledged and version.write.precedes(access)
        if access.action in LOOKS and self.is_excused(access, Excuse.COPIES) and not is_settled:
            return
        is_early = self.is_excused(access, Excuse.MOVE) and not version.write.precedes(access)
        # A write that was not acknowledged may still be on its way.
        for other in visible:
            if other is not version and other.is_acknowledged and other.write.precedes(access):
                if is_early and access.action in LOOKS:
                    other.outrun_by.setdefault(access.client, (access, version.write))
                else:
                    other.replaced_by.setdefault(access.client, access)

    def _find(self, data: bytes, candidates: list[Version]) -> Version:
        for version in candidates:
            if version.write.data == data:
                version.is_seen = True
                return version
        for version in (*self._versions, *self._forgotten):
            if version.write.data == data:
                raise Wrong(f"stale read of {data[:20]!r}:\n{self._story(version)}")
        raise Wrong(f"stale read of {data[:20]!r}, which is long gone or was never this key's")

    def _trace(self, access: Access, value: bytes, visible: list[Version]) -> Version:
        """Follows a value back through its appends, and returns the last of them."""
        pieces = value.splitlines(keepends=True) or [b""]
        chain = [self._find(pieces.pop(), visible)]
        while pieces and chain[-1].write.action is Action.APPEND:
            append = chain[-1]
            bases = self.visible(append.write) if append.bases is None else append.bases
            append.bases = [self._find(pieces.pop(), bases)]
            chain += append.bases
        if pieces or chain[-1].write.action is Action.APPEND:
            raise Wrong("the value is not one write followed by appends")
        for version in visible if chain[-1].is_acknowledged else ():
            write = version.write
            is_due = version.is_acknowledged and write.precedes(access)
            if is_due and chain[-1].write.precedes(write) and version not in chain:
                raise Wrong(f"stale read: the value lacks\n{write}")
        return chain[0]

    def _judge_count(self, access: Access, version: Version, count: int) -> None:
        if count > self._increments_sent - version.increments_before:
            raise Wrong("a counter has more increments than were sent")
        if version.counts is None:
            version.counts = deque(maxlen=32)
        step = access.action is Action.INCREMENT
        lag = access.rivals if not step and self.is_excused(access, Excuse.MOVE) else 0
        for other, seen in version.counts:
            if other.action in LOOKS:
                seen -= other.rivals if self.is_excused(other, Excuse.COPIES) else lag
            is_repeat = step and other.action is Action.INCREMENT and count == seen
            if is_repeat or (other.precedes(access) and count < seen + step):
                raise Wrong(f"stale read: a counter went back from\n{other}")
        if count < (floor := (access.floors or {}).get(version, 0)) + step:
            raise Wrong(f"stale read: a counter lacks some of {floor} acknowledged increments")
        version.counts.append((access, count))

    def _conclude_write(self, access: Access, visible: list[Version]) -> None:
        version, outcome = access.version, access.outcome
        assert version
        overwrites = access.action in OVERWRITES
        if outcome in (Outcome.ABSENT, Outcome.PRESENT) and not overwrites:
            if version.is_seen:
                raise Wrong("a write was refused, yet its value had been read")
            self._versions.remove(version)
            access.version = None
            return
        if access.action is Action.APPEND and version.bases is None:
            version.bases = [base for base in visible if not base.is_absent]
        # A client that asks for no reply cannot retry, so it must not see the old value either.
        # A flush that misses a server is made up for before that server is read again.
        # But a full server keeps the old value if it runs out of room part way through a large one.
        is_silent = outcome is Outcome.SILENT and not self.is_excused(access, Excuse.FULL)
        is_owed = (is_silent and overwrites) or access.action is Action.FLUSH
        if version.is_acknowledged or is_owed:
            for other in visible:
                if other.write.precedes(access):
                    other.replaced_by.setdefault(access.client, access)

    def _forget(self) -> None:
        horizon = min((access.start for access in self._pending), default=math.inf)
        for version in self._versions[:]:
            if any(later.end < horizon for later in version.replaced_by.values()):
                self._versions.remove(version)
                self._forgotten.append(version)
        while len(self._forgotten) > KEPT:
            # A client may still hold it for a cas, and through it would hold all that came later.
            oldest = self._forgotten.popleft()
            oldest.replaced_by.clear()
            oldest.outrun_by.clear()
            oldest.claimed_by = oldest.counts = oldest.write.version = None

    @staticmethod
    def _story(version: Version) -> str:
        later = [*version.replaced_by.values(), *filter(None, [version.claimed_by])]
        later += [read for read, _ in version.outrun_by.values()]
        return "\n".join([f"{version.write}", "was followed by", *map(str, later)])
