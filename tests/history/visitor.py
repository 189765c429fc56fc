"""A client that sends random pipelines and reports each reply to the history."""

import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from harness import Client
from history import Failure, History
from ledger import COUNTER_SPAN, Access, Action, Outcome, Version

VALUES = [b"value:%d" % n for n in range(240)]
COUNTERS = [b"counter:%d" % n for n in range(24)]
LOCKS = [b"lock:%d" % n for n in range(12)]

DONE, ABSENT, PRESENT = Outcome.DONE, Outcome.ABSENT, Outcome.PRESENT


class Form(NamedTuple):
    """A way to ask, and what the first word of each reply to it means."""

    text: str
    replies: dict[bytes, Outcome]


def storing(verb: str, mode: str, refusal: Outcome | None = None) -> list[Form]:
    classic, meta = {b"STORED": DONE}, {b"HD": DONE}
    if refusal:
        classic[b"NOT_STORED"] = meta[b"NS"] = refusal
    return [Form(verb + " {key} 0 0 {size}", classic), Form("ms {key} {size} M" + mode, meta)]


ITEMS = {b"VALUE": DONE, b"END": ABSENT}
META_ITEM = {b"VA": DONE, b"EN": ABSENT}
FORMS = {
    Action.GET: [
        *(Form(verb + " {key}", ITEMS) for verb in ("get", "gets", "gat 900", "gats 900")),
        *(Form("mg {key} " + flags, META_ITEM) for flags in ("v", "v c k", "c v T900")),
    ],
    Action.TOUCH: [
        Form("touch {key} 900", {b"TOUCHED": DONE, b"NOT_FOUND": ABSENT}),
        Form("mg {key} T900", {b"HD": DONE, b"EN": ABSENT}),
    ],
    Action.SET: storing("set", "S"),
    Action.ADD: storing("add", "E", PRESENT),
    Action.REPLACE: storing("replace", "R", ABSENT),
    Action.APPEND: storing("append", "A", ABSENT),
    Action.CAS: [
        Form(
            "cas {key} 0 0 {size} {token}",
            {b"STORED": DONE, b"EXISTS": PRESENT, b"NOT_FOUND": ABSENT},
        ),
        Form("ms {key} {size} C{token}", {b"HD": DONE, b"EX": PRESENT, b"NF": ABSENT}),
    ],
    Action.DELETE: [
        Form("delete {key}", {b"DELETED": DONE, b"NOT_FOUND": ABSENT}),
        Form("md {key}", {b"HD": DONE, b"NF": ABSENT}),
    ],
    Action.INCREMENT: [
        Form("incr {key} 1", {b"NUMBER": DONE, b"NOT_FOUND": ABSENT}),
        Form("ma {key} v", {b"VA": DONE, b"NF": ABSENT}),
    ],
    Action.FLUSH: [Form("flush_all", {b"OK": DONE})],
}
STORES = {Action.SET, Action.ADD, Action.REPLACE, Action.APPEND, Action.CAS}


class Request(NamedTuple):
    wire: bytes
    replies: dict[bytes, Outcome]  # none under noreply
    accesses: list[Access]


class Visitor:
    def __init__(self, number: int, client: Client, history: History, seed: int) -> None:
        self._number = number
        self._client = client
        self._history = history
        self._random = random.Random(f"{seed} {number}")
        self._numbers = itertools.count(1)
        self._tokens: dict[bytes, tuple[bytes, Version, float]] = {}
        self._locks: set[bytes] = set()  # that it holds, or may

    def visit(self) -> None:
        depth = self._random.choice((1, 1, 2, 4, 12))
        habits = self._random.choices(list(HABITS), list(HABITS.values()), k=depth)
        self._exchange([habit(self) for habit in habits])

    def flush(self) -> None:
        """With a request on either side, which it must not overtake or be overtaken by."""
        before = self.write()
        accesses = [self._access(key, Action.FLUSH, "flush_all") for key in self._history.ledgers]
        flush = Request(b"flush_all\r\n", FORMS[Action.FLUSH][0].replies, accesses)
        self._exchange([before, flush, self.read_many(), self.write()])

    @staticmethod
    def stampede(crowd: Sequence["Visitor"], keys: list[bytes]) -> None:
        """All use the same keys at the same instant, which clients left to chance seldom do."""
        plans = [(visitor, [visitor._use(key) for key in keys]) for visitor in crowd]
        wires = [visitor._announce(requests) for visitor, requests in plans]
        for visitor, wire in zip(crowd, wires):
            visitor._client.send(wire)
        for visitor, requests in plans:
            visitor._collect(requests)

    # Habits

    def read(self) -> Request:
        return self._request(Action.GET, self._pick(VALUES))

    def read_many(self) -> Request:
        verb = self._random.choice(("get", "gets", "gat 900"))
        keys = self._random.sample(VALUES + COUNTERS, self._random.randint(2, 10))
        keys = [key for key in keys if key not in self._history.asleep] or keys
        accesses = [self._access(key, Action.GET, f"{verb} of {len(keys)} keys") for key in keys]
        return Request(b" ".join([verb.encode(), *keys]) + b"\r\n", ITEMS, accesses)

    def write(self) -> Request:
        (action,) = self._random.choices(list(WRITES), list(WRITES.values()))
        return self._request(action, self._pick(VALUES), is_silent=self._random.random() < 0.1)

    def swap(self) -> Request:
        """Some tokens are fresh and some are long out of date. A few are used twice."""
        if not self._tokens:
            return self.read()
        key = self._random.choice(list(self._tokens)[-self._random.choice((1, 5, len(VALUES))):])
        if key in self._history.asleep:
            return self.read()
        request = self._request(Action.CAS, key)
        if self._random.random() < 0.8:
            del self._tokens[key]
        return request

    def count(self) -> Request:
        (action,) = self._random.choices(list(COUNTING), list(COUNTING.values()))
        return self._request(action, self._pick(COUNTERS))

    def lock(self) -> Request:
        if self._locks:
            return self._request(Action.DELETE, min(self._locks))
        return self._request(Action.ADD, self._pick(LOCKS))

    # Requests

    def _use(self, key: bytes) -> Request:
        among = COUNTING if key in COUNTERS else WRITES | {Action.GET: 20}
        return self._request(self._random.choices(list(among), list(among.values()))[0], key)

    def _pick(self, keys: list[bytes]) -> bytes:
        """A few keys are fought over, and many rest for long enough to meet the next fault."""
        while (key := keys[int(len(keys) * self._random.random() ** 3)]) in self._history.asleep:
            pass
        return key

    def _access(self, key: bytes, action: Action, text: str) -> Access:
        return Access(key, action, self._number, next(self._numbers), text)

    def _data(self, access: Access) -> bytes:
        """No other write has the same."""
        serial = access.number * 100 + self._number
        if access.key in COUNTERS:
            return b"%d" % (serial * COUNTER_SPAN)
        return b"%d%s\n" % (serial, b"." * 20000 if self._random.random() < 0.01 else b"")

    def _request(self, action: Action, key: bytes, is_silent: bool = False) -> Request:
        access = self._access(key, action, "")
        form = self._random.choice(FORMS[action])
        if is_silent:
            form = Form(FORMS[action][0].text + " noreply", {})
        token = b""
        if action is Action.CAS:
            token, access.expects, access.token_asked_at = self._tokens[key]
        data = access.data = self._data(access) if action in STORES else None
        line = form.text.format(key=key.decode(), size=len(data or b""), token=token.decode())
        access.text = f"{line} {data[:20]!r}" if data else line
        wire = line.encode() + b"\r\n" + (data + b"\r\n" if data else b"")
        return Request(wire, form.replies, [access])

    # Replies

    def _exchange(self, requests: list[Request]) -> None:
        self._client.send(self._announce(requests))
        self._collect(requests)

    def _announce(self, requests: list[Request]) -> bytes:
        self._history.begin([access for request in requests for access in request.accesses])
        return b"".join(request.wire for request in requests) + b"mn\r\n"

    def _collect(self, requests: list[Request]) -> None:
        results = [result for request in requests for result in self._receive(request)]
        if (line := self._client.line()) != b"MN\r\n":
            raise Failure(f"{line!r} followed the replies to {[r.wire[:80] for r in requests]}")
        self._history.finish(results)
        for access, outcome in results:
            self._remember(access, outcome)

    def _receive(self, request: Request) -> Iterator[tuple[Access, Outcome]]:
        if request.replies is ITEMS:
            self._receive_items(request)
            return ((a, ABSENT if a.value is None else DONE) for a in request.accesses)
        outcome = self._receive_one(request) if request.replies else Outcome.SILENT
        return ((access, outcome) for access in request.accesses)

    def _receive_items(self, request: Request) -> None:
        remaining = iter(request.accesses)
        while (line := self._client.line()) != b"END\r\n":
            item = re.fullmatch(rb"VALUE (\S+) 0 (\d+)(?: (\d+))?\r\n", line)
            access = next((a for a in remaining if item and a.key == item[1]), None)
            if not item or not access:
                raise Failure(f"{line!r} is no reply to {request.wire!r}")
            access.value, access.token = self._block(item[2]), item[3]

    def _receive_one(self, request: Request) -> Outcome:
        line = self._client.line()
        word, *rest = line.split() or [b""]
        access = request.accesses[0]
        if word == b"SERVER_ERROR":
            return Outcome.FAILED
        if word.isdigit():
            word, access.value = b"NUMBER", word
        if word == b"VA":
            access.value = self._block(rest[0])
        flags = {flag[:1]: flag[1:] for flag in rest}
        access.token = flags.get(b"c")
        if word not in request.replies or flags.get(b"k", access.key) != access.key:
            raise Failure(f"{line!r} is no reply to {request.wire[:80]!r}")
        return request.replies[word]

    def _block(self, size: bytes) -> bytes:
        return self._client.read(int(size) + 2)[:-2]

    def _remember(self, access: Access, outcome: Outcome) -> None:
        key = access.key
        if access.token and access.version and key not in COUNTERS:
            self._tokens.pop(key, None)
            self._tokens[key] = access.token, access.version, access.start
        if key in LOCKS and access.action is Action.ADD and outcome is not PRESENT:
            self._locks.add(key)
        elif access.action is Action.DELETE and outcome is not Outcome.FAILED:
            self._locks.discard(key)


# How often each is chosen.
HABITS: dict[Callable[[Visitor], Request], int] = {
    Visitor.read: 30,
    Visitor.read_many: 10,
    Visitor.write: 30,
    Visitor.swap: 8,
    Visitor.count: 14,
    Visitor.lock: 8,
}
WRITES = {
    Action.SET: 10,
    Action.DELETE: 2,
    Action.APPEND: 4,
    Action.ADD: 1,
    Action.REPLACE: 1,
    Action.TOUCH: 2,
}
COUNTING = {Action.INCREMENT: 30, Action.GET: 8, Action.ADD: 4, Action.SET: 1, Action.DELETE: 1}
