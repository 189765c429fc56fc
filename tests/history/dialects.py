"""How a client words its accesses, and what the replies mean: text, meta with opaques, and binary.

A pipeline ends with a no-op, so that a request with no reply by then is known to have none.
"""

import re
from collections.abc import Iterator
from random import Random
from typing import NamedTuple, Protocol

from harness import frames
from harness.frames import Op, Status
from history import Failure
from ledger import Access, Action, Outcome

DONE, ABSENT, PRESENT, FAILED = Outcome.DONE, Outcome.ABSENT, Outcome.PRESENT, Outcome.FAILED
LIFETIME = 900
QUIET_SHARE = 0.5

Results = Iterator[tuple[Access, Outcome]]


class Request(NamedTuple):
    wire: bytes
    accesses: list[Access]
    replies: dict[bytes | Status, Outcome]  # by first word, or by status
    silence: Outcome | None = None  # what no reply means, if it may have none

    @property
    def opaque(self) -> int:
        return self.accesses[0].number


class Replies(Protocol):
    def line(self) -> bytes:
        """With its ending."""

    def read(self, size: int) -> bytes:
        """That many bytes."""


class Dialect(Protocol):
    closing: bytes

    def word(self, accesses: list[Access], random: Random) -> list[Request]:
        """Takes one access, or those of a flush, or several gets. It gives each its `text`."""

    def collect(self, client: Replies, requests: list[Request]) -> Results:
        """Reads the replies to a whole pipeline, and yields each access in the order sent."""


def refuse(reply: object, requests: list[Request]) -> Failure:
    return Failure(f"{reply!r} is no reply to {[request.wire[:80] for request in requests]}")


def each(request: Request, outcome: Outcome) -> Results:
    return ((access, outcome) for access in request.accesses)


# Text


class Form(NamedTuple):
    """A way to ask, and what the first word of each reply to it means."""

    text: str
    replies: dict[bytes | Status, Outcome]


def storing(verb: str, mode: str, refusal: Outcome | None = None) -> list[Form]:
    classic = Form(verb + " {key} 0 0 {size}", {b"STORED": DONE})
    meta = Form("ms {key} {size} M" + mode, {b"HD": DONE})
    if refusal:
        classic.replies[b"NOT_STORED"] = meta.replies[b"NS"] = refusal
    return [classic, meta]


GETS = ("get", "gets", f"gat {LIFETIME}", f"gats {LIFETIME}")
ITEMS: dict[bytes | Status, Outcome] = {b"VALUE": DONE, b"END": ABSENT}
# The first of each is classic.
FORMS = {
    Action.GET: [
        *(Form(verb + " {key}", ITEMS) for verb in GETS),
        *(
            Form("mg {key} " + flags, {b"VA": DONE, b"EN": ABSENT})
            for flags in ("v", "v c k", f"c v T{LIFETIME}")
        ),
    ],
    Action.TOUCH: [
        Form(f"touch {{key}} {LIFETIME}", {b"TOUCHED": DONE, b"NOT_FOUND": ABSENT}),
        Form(f"mg {{key}} T{LIFETIME}", {b"HD": DONE, b"EN": ABSENT}),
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


def fill_in(form: Form, accesses: list[Access], silence: Outcome | None = None) -> Request:
    first = accesses[0]
    keys = first.key if first.action is Action.FLUSH else b" ".join(a.key for a in accesses)
    data, token = first.data, first.offered.decode()
    line = form.text.format(key=keys.decode(), size=len(data or b""), token=token)
    for access in accesses:
        access.text = f"{line} {data[:20]!r}" if data else line
    wire = line.encode() + b"\r\n" + (data + b"\r\n" if data else b"")
    return Request(wire, accesses, form.replies, silence)


def read_block(client: Replies, size: bytes) -> bytes:
    return client.read(int(size) + 2)[:-2]


def take_line(client: Replies, line: bytes, request: Request) -> Outcome:
    """Any reply but that of a classic get."""
    word, *rest = line.split() or [b""]
    access = request.accesses[0]
    if word == b"SERVER_ERROR":
        access.error = line
        return FAILED
    if word.isdigit():
        word, access.value = b"NUMBER", word
    if word == b"VA":
        access.value = read_block(client, rest[0])
    flags = {flag[:1]: flag[1:] for flag in rest}
    access.token = flags.get(b"c")
    if word not in request.replies or flags.get(b"k", access.key) != access.key:
        raise refuse(line, [request])
    return request.replies[word]


class Text:
    """Classic commands, some with noreply, among meta ones that always have a reply."""

    closing = b"mn\r\n"

    def word(self, accesses: list[Access], random: Random) -> list[Request]:
        action = accesses[0].action
        forms = FORMS[action]
        if action is Action.GET and len(accesses) > 1:
            return [fill_in(random.choice(forms[: len(GETS)]), accesses)]
        if action not in (Action.GET, Action.FLUSH) and random.random() < 0.1:
            return [fill_in(Form(forms[0].text + " noreply", {}), accesses, Outcome.SILENT)]
        return [fill_in(random.choice(forms), accesses)]

    def collect(self, client: Replies, requests: list[Request]) -> Results:
        for request in requests:
            if request.replies is ITEMS:
                yield from self._take_items(client, request)
            else:
                outcome = request.silence or take_line(client, client.line(), request)
                yield from each(request, outcome)
        if (line := client.line()) != b"MN\r\n":
            raise refuse(line, requests)

    @staticmethod
    def _take_items(client: Replies, request: Request) -> Results:
        remaining = iter(request.accesses)
        while (line := client.line()) != b"END\r\n":
            item = re.fullmatch(rb"VALUE (\S+) 0 (\d+)(?: (\d+))?\r\n", line)
            access = next((a for a in remaining if item and a.key == item[1]), None)
            if not item or not access:
                raise refuse(line, [request])
            access.value, access.token = read_block(client, item[2]), item[3]
        return ((a, ABSENT if a.value is None else DONE) for a in request.accesses)


class Meta:
    """Meta commands alone, whose replies are matched by their opaques. It has no flush."""

    closing = b"mn\r\n"

    def word(self, accesses: list[Access], random: Random) -> list[Request]:
        is_quiet = len(accesses) > 1 or random.random() < QUIET_SHARE
        return [self._word(access, is_quiet, random) for access in accesses]

    @staticmethod
    def _word(access: Access, is_quiet: bool, random: Random) -> Request:
        text, replies = random.choice([f for f in FORMS[access.action] if f.text[0] == "m"])
        text += f" O{access.number}"
        if not is_quiet:
            return fill_in(Form(text, replies), [access])
        silence = ABSENT if text.startswith("mg") else DONE
        spoken = {word: outcome for word, outcome in replies.items() if outcome is not silence}
        return fill_in(Form(text + " q", spoken), [access], silence)

    def collect(self, client: Replies, requests: list[Request]) -> Results:
        errors: list[bytes] = []
        while (line := client.line()) != b"MN\r\n":
            if line.startswith(b"SERVER_ERROR "):
                errors.append(line)
                continue
            words = line.split()
            place = next((n for n, r in enumerate(requests) if b"O%d" % r.opaque in words), None)
            if place is None:
                raise refuse(line, requests)
            yield from self._pass_over(requests[:place], errors)
            yield from each(requests[place], take_line(client, line, requests[place]))
            requests, errors = requests[place + 1:], []
        yield from self._pass_over(requests, errors)

    @staticmethod
    def _pass_over(requests: list[Request], errors: list[bytes]) -> Results:
        """An error has no opaque, so among quiet writes it may be unknown whose it is."""
        spare = len(errors) - sum(request.silence is None for request in requests)
        quiet_writes = sum(request.silence is DONE for request in requests)
        if not 0 <= spare <= quiet_writes:
            raise refuse(f"{errors} errors and nothing else", requests)
        written = DONE if spare == 0 else FAILED if spare == quiet_writes else Outcome.SILENT
        for request in requests:
            outcome = {None: FAILED, DONE: written, ABSENT: ABSENT}[request.silence]
            if outcome is FAILED:
                request.accesses[0].error = b"".join(errors)
            yield from each(request, outcome)


# Binary


class Command(NamedTuple):
    ops: str  # the names of those that have a reply; with a Q added, each is quiet
    refusals: dict[bytes | Status, Outcome]


MEANINGS: dict[bytes | Status, Outcome] = {
    Status.OK: DONE,
    Status.NO_MEMORY: FAILED,
    Status.TEMPORARY_FAILURE: FAILED,
}
COMMANDS = {
    Action.GET: Command("GET GETK GAT GATK", {Status.NOT_FOUND: ABSENT}),
    Action.TOUCH: Command("TOUCH", {Status.NOT_FOUND: ABSENT}),
    Action.SET: Command("SET", {}),
    Action.ADD: Command("ADD", {Status.EXISTS: PRESENT}),
    Action.REPLACE: Command("REPLACE", {Status.NOT_FOUND: ABSENT}),
    Action.APPEND: Command("APPEND", {Status.NOT_STORED: ABSENT}),
    Action.CAS: Command("SET", {Status.EXISTS: PRESENT, Status.NOT_FOUND: ABSENT}),
    Action.DELETE: Command("DELETE", {Status.NOT_FOUND: ABSENT}),
    Action.INCREMENT: Command("INCR", {Status.NOT_FOUND: ABSENT}),
    Action.FLUSH: Command("FLUSH", {}),
}


def frame_of(op: Op, access: Access) -> bytes:
    key, opaque = access.key, access.number
    if access.data:
        return frames.store(op, key, access.data, cas=int(access.offered or 0), opaque=opaque)
    if access.action is Action.INCREMENT:
        return frames.count(op, key, ttl=frames.NO_INITIAL_VALUE, opaque=opaque)
    if op.name.startswith(("GAT", "TOUCH")):
        return frames.touch(op, key, LIFETIME, opaque=opaque)
    return frames.frame(op, b"" if access.action is Action.FLUSH else key, opaque=opaque)


class Binary:
    """Several gets are a run of quiet ones, as in a client's multi-get."""

    closing = frames.frame(Op.NOOP)

    def word(self, accesses: list[Access], random: Random) -> list[Request]:
        action = accesses[0].action
        name = random.choice(COMMANDS[action].ops.split())
        is_quiet = action is not Action.TOUCH and (
            len(accesses) > 1 or random.random() < QUIET_SHARE
        )
        op = Op[name + "Q" * is_quiet]
        silence = (ABSENT if action is Action.GET else DONE) if is_quiet else None
        meanings = MEANINGS | COMMANDS[action].refusals
        replies = {status: means for status, means in meanings.items() if means is not silence}
        for access in accesses:
            access.text = f"binary {op.name} {(access.data or b'')[:20]!r} {access.offered!r}"
        groups = [accesses] if action is Action.FLUSH else [[access] for access in accesses]
        return [Request(frame_of(op, group[0]), group, replies, silence) for group in groups]

    def collect(self, client: Replies, requests: list[Request]) -> Results:
        response = self._read(client)
        for request in requests:
            if response.opaque == request.opaque:
                yield from each(request, self._take(response, request))
                response = self._read(client)
            elif request.silence:
                yield from each(request, request.silence)
            else:
                raise refuse(response, [request])
        if response[:3] != (Op.NOOP, Status.OK, 0):
            raise refuse(response, requests)

    @staticmethod
    def _read(client: Replies) -> frames.Response:
        def read(size: int) -> bytes:
            if len(data := client.read(size)) < size:
                raise Failure("the proxy closed a binary client's connection")
            return data

        return frames.read_response(read)

    @staticmethod
    def _take(response: frames.Response, request: Request) -> Outcome:
        access = request.accesses[0]
        key = access.key if "K" in Op(request.wire[1]).name else b""
        is_its_own = (response.op, response.key) == (request.wire[1], key)
        if not is_its_own or response.status not in request.replies or any(response.extras):
            raise refuse(response, [request])
        access.token = b"%d" % response.cas if response.cas else None
        if response.status is Status.OK and access.action is Action.GET:
            access.value = response.value
        elif response.status is Status.OK and access.action is Action.INCREMENT:
            access.value = b"%d" % int.from_bytes(response.value)
        elif request.replies[response.status] is FAILED:
            access.error = response.value
        return request.replies[response.status]


# The first two can flush.
DIALECTS: list[Dialect] = [Text(), Binary(), Meta()]
