"""A client that sends random pipelines and reports each reply to the history."""

import contextlib
import itertools
import random
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence

from dialects import Dialect, Request
from history import Failure, History
from ledger import COUNTER_SPAN, Access, Action, Outcome, Version
from line import Line

VALUES = [b"value:%d" % n for n in range(240)]
COUNTERS = [b"counter:%d" % n for n in range(24)]
LOCKS = [b"lock:%d" % n for n in range(12)]
LARGE = [b"large:%d" % n for n in range(12)]
# memcached's limit of 1 MB includes the key and a header.
LARGE_SIZES = range(100_000, 1_040_000)
STORES = {Action.SET, Action.ADD, Action.REPLACE, Action.APPEND, Action.CAS}


def digest(value: bytes | None) -> bytes | None:
    """Stands for a large value in the ledger, which keeps dozens for each key."""
    return value and b"%s %d %x\n" % (value[:10], len(value), zlib.crc32(value))


class Visitor:
    """A habit returns the accesses of one command: one, or several gets."""

    def __init__(
        self, number: int, line: Line, dialect: Dialect, history: History, seed: int
    ) -> None:
        self._number = number
        self._proxy = line.member.number
        self._line = line
        self._dialect = dialect
        self._history = history
        self._random = random.Random(f"{seed} {number}")
        self._numbers = itertools.count(1)
        self._tokens: dict[bytes, tuple[bytes, Version, float]] = {}
        self._locks: set[bytes] = set()  # that it holds, or may

    def visit(self, conditions: Collection[str]) -> None:
        for condition, (chance, burst) in BURSTS.items():
            if condition in conditions and self._random.random() < chance:
                self._history.tally[f"bursts {condition}"] += 1
                self._exchange(burst(self))
        depth = self._random.choice((1, 1, 2, 4, 12))
        habits = self._random.choices(list(HABITS), list(HABITS.values()), k=depth)
        self._exchange([habit(self) for habit in habits])

    def flush(self) -> None:
        """With a request on either side, which it must not overtake or be overtaken by."""
        before = self.write()
        flush = [self._access(Action.FLUSH, key) for key in self._history.ledgers]
        self._exchange([before, flush, self.read_many(), self.write()])

    def store_all(self) -> None:
        self._exchange([[self._access(Action.SET, key)] for key in VALUES + COUNTERS])

    def read_all(self) -> None:
        self._exchange([[self._access(Action.GET, key)] for key in self._history.ledgers])

    def delete(self, keys: Collection[bytes]) -> None:
        self._exchange([[self._access(Action.DELETE, key)] for key in keys])

    @staticmethod
    def stampede(crowd: Sequence["Visitor"], keys: list[bytes]) -> None:
        """All use the same keys at the same instant, which clients left to chance seldom do."""
        plans = [(one, one._announce([one._use(key) for key in keys])) for one in crowd]
        for visitor, requests in plans:
            visitor._send(requests)
        for visitor, requests in plans:
            visitor._collect(requests)

    # Habits

    def read(self) -> list[Access]:
        return [self._access(Action.GET, self._pick(VALUES))]

    def read_many(self) -> list[Access]:
        keys = self._random.sample(VALUES + COUNTERS, self._random.randint(2, 10))
        keys = [key for key in keys if key not in self._history.asleep] or keys
        return [self._access(Action.GET, key) for key in keys]

    def write(self) -> list[Access]:
        return self._one_of(WRITES, self._pick(VALUES))

    def swap(self) -> list[Access]:
        """Some tokens are fresh and some are long out of date. A few are used twice."""
        if not self._tokens:
            return self.read()
        key = self._random.choice(list(self._tokens)[-self._random.choice((1, 5, len(VALUES))):])
        if key in self._history.asleep:
            return self.read()
        access = self._access(Action.CAS, key)
        access.offered, access.expects, access.token_asked_at = self._tokens[key]
        if self._random.random() < 0.8:
            del self._tokens[key]
        return [access]

    def count(self) -> list[Access]:
        return self._one_of(COUNTING, self._pick(COUNTERS))

    def lock(self) -> list[Access]:
        if self._locks:
            return [self._access(Action.DELETE, min(self._locks))]
        return [self._access(Action.ADD, self._pick(LOCKS))]

    # Bursts, which have a pipeline to themselves

    def use_a_large_value(self) -> list[list[Access]]:
        """A read comes last, since this client takes no reply until it has sent everything."""
        key = self._random.choice(LARGE)
        write = [self._one_of(LARGE_USES, key)] if self._random.random() < 0.7 else []
        return [*write, [self._access(Action.GET, key)]]

    def hammer(self) -> list[list[Access]]:
        """All clients pick among the same few keys."""
        keys, uses = self._random.choice(((COUNTERS, HOT_COUNTING), (VALUES, HOT_USES)))
        key = self._random.choice([key for key in keys[:3] if key not in self._history.asleep])
        return [self._one_of(uses, key) for _ in range(self._random.choice((10, 30, 60)))]

    # Accesses

    def _use(self, key: bytes) -> list[Access]:
        return self._one_of(COUNTING if key in COUNTERS else WRITES | {Action.GET: 20}, key)

    def _one_of(self, among: dict[Action, int], key: bytes) -> list[Access]:
        return [self._access(self._random.choices(list(among), list(among.values()))[0], key)]

    def _pick(self, keys: list[bytes]) -> bytes:
        """A few keys are fought over, and many rest for long enough to meet the next fault."""
        while (key := keys[int(len(keys) * self._random.random() ** 3)]) in self._history.asleep:
            pass
        return key

    def _access(self, action: Action, key: bytes) -> Access:
        access = Access(key, action, self._number, next(self._numbers), proxy=self._proxy)
        access.data = self._data(access) if action in STORES else None
        return access

    def _data(self, access: Access) -> bytes:
        """No other write has the same."""
        serial = access.number * 100 + self._number
        if access.key in COUNTERS:
            return b"%d" % (serial * COUNTER_SPAN)
        if access.key in LARGE:
            word, size = b"%d " % serial, self._random.choice(LARGE_SIZES)
            return word * (size // len(word)) + b"\n"
        return b"%d%s\n" % (serial, b"." * 20000 if self._random.random() < 0.01 else b"")

    # Pipelines

    def _exchange(self, commands: list[list[Access]]) -> None:
        requests = self._announce(commands)
        self._send(requests)
        self._collect(requests)

    def _announce(self, commands: list[list[Access]]) -> list[Request]:
        self._line.renew()
        requests = [r for accesses in commands for r in self._dialect.word(accesses, self._random)]
        accesses = [access for accesses in commands for access in accesses]
        for access in accesses:
            access.data = digest(access.data) if access.key in LARGE else access.data
        self._history.begin(accesses)
        return requests

    @contextlib.contextmanager
    def _until_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, TimeoutError) or not self._line.may_be_closed:
                raise Failure(f"client {self._number} lost its connection: {error!r}") from None

    def _send(self, requests: list[Request]) -> None:
        with self._until_closed():
            self._line.send(b"".join(request.wire for request in requests) + self._dialect.closing)

    def _hear(self, requests: list[Request]) -> list[tuple[Access, Outcome]]:
        """If the connection closes, the replies that came before still count."""
        heard: list[tuple[Access, Outcome]] = []
        with self._until_closed():
            for result in self._dialect.collect(self._line, requests):
                heard.append(result)
            return heard
        self._line.close()
        while heard and heard[-1][1] is Outcome.SILENT:
            heard.pop()
        lost = [access for request in requests for access in request.accesses][len(heard):]
        for access in lost:
            access.value = access.token = None
        return heard + [(access, Outcome.LOST) for access in lost]

    def _collect(self, requests: list[Request]) -> None:
        results = self._hear(requests)
        for access, _ in results:
            access.value = digest(access.value) if access.key in LARGE else access.value
        self._history.finish(results, type(self._dialect).__name__.lower())
        for access, outcome in results:
            self._remember(access, outcome)

    def _remember(self, access: Access, outcome: Outcome) -> None:
        key = access.key
        if access.token and access.version and key.startswith(b"value:"):
            self._tokens.pop(key, None)
            self._tokens[key] = access.token, access.version, access.start
        if key in LOCKS and access.action is Action.ADD and outcome is not Outcome.PRESENT:
            self._locks.add(key)
        elif access.action is Action.DELETE and outcome not in (Outcome.FAILED, Outcome.LOST):
            self._locks.discard(key)


# How often each is chosen.
HABITS: dict[Callable[[Visitor], list[Access]], int] = {
    Visitor.read: 30,
    Visitor.read_many: 10,
    Visitor.write: 30,
    Visitor.swap: 8,
    Visitor.count: 14,
    Visitor.lock: 8,
}
# For each condition, the chance that a turn begins with its burst.
BURSTS: dict[str, tuple[float, Callable[[Visitor], list[list[Access]]]]] = {
    "large": (0.05, Visitor.use_a_large_value),
    "hot": (0.05, Visitor.hammer),
}
LARGE_USES = {Action.SET: 10, Action.DELETE: 1, Action.ADD: 1, Action.REPLACE: 1}
HOT_COUNTING = {Action.INCREMENT: 5, Action.GET: 1}
HOT_USES = {Action.GET: 8, Action.SET: 1}
WRITES = {
    Action.SET: 10,
    Action.DELETE: 2,
    Action.APPEND: 4,
    Action.ADD: 1,
    Action.REPLACE: 1,
    Action.TOUCH: 2,
}
COUNTING = {Action.INCREMENT: 30, Action.GET: 8, Action.ADD: 4, Action.SET: 1, Action.DELETE: 1}
