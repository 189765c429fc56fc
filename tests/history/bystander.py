"""Clients that come and go, most of them badly. None may change what the others are told."""

import contextlib
import http.client
import json
import random
from collections.abc import Callable

from harness import Client, frames, storage
from harness.admin import fetch
from harness.frames import Op
from history import Failure, History
from member import EVERYTHING, TRANSPORTS, Member
from visitor import LARGE, VALUES

PAGES = {"/": 200, "/status.json": 200, "/metrics": 200, "/readyz": 200, "/nothing": 404}


class Bystander:
    def __init__(self, members: list[Member], history: History, seed: int) -> None:
        self._members = members
        self._member = members[0]
        self._transport = "admin"  # of the latest connection
        self._history = history
        self._random = random.Random(f"{seed} bystander")

    def visit(self) -> None:
        self._member = self._random.choice(self._members)
        habit = self._random.choice(HABITS)
        self._history.tally[f"bystander {habit.__name__.replace('_', ' ')}"] += 1
        self._member.await_service("tcp")
        eras = {transport: self._member.era(transport) for transport in EVERYTHING}
        self._transport = "admin"
        try:
            habit(self)
        except (OSError, AssertionError, http.client.HTTPException) as error:
            may_close = self._member.may_have_closed(self._transport, eras[self._transport])
            if isinstance(error, TimeoutError) or not may_close:
                raise

    def _connect(self) -> Client:
        self._transport = self._random.choice(TRANSPORTS)
        return self._member.connect(self._transport)

    def _vanish(self, client: Client) -> None:
        self._random.choice((client.reset, client.close))()

    def say_hello(self) -> None:
        with self._connect() as client:
            if not (reply := client.ask(b"version\r\n")).startswith(b"VERSION "):
                raise Failure(f"{reply!r} is no reply to version")
            client.stats()

    def leave_a_request_unfinished(self) -> None:
        """It is for a key of the ledger, which would know if any of it ran."""
        key, value = self._random.choice(VALUES[:10]), b"?" * self._random.choice((5, 100_000))
        requests = (storage(key, value), frames.store(Op.SET, key, value), b"md %s\r\n" % key)
        request = self._random.choice(requests)
        client = self._connect()
        client.send(request[: self._random.randrange(len(request))])
        self._vanish(client)

    def leave_replies_unread(self) -> None:
        keys = self._random.sample(VALUES[:20] + LARGE[:4], 12)
        text = storage(b"unread", b"?") + b"get %s\r\n" % b" ".join(keys)
        binary = b"".join(frames.frame(Op.GETKQ, key) for key in keys)
        client = self._connect()
        client.send(self._random.choice((text, binary)))
        self._vanish(client)

    def send_rubbish(self) -> None:
        """It is never encrypted, though it may go to the TLS listener. The proxy must hang up."""
        start = self._random.choice((b"", b"\x80", b"\x16\x03\x01", b"GET / HTTP/1.1\r\n", b"ms "))
        rubbish = start + self._random.randbytes(self._random.choice((3, 100, 5000)))
        addresses = (*self._member.addresses.values(), self._member.admin)
        with Client(self._random.choice(addresses)) as client:
            with contextlib.suppress(BrokenPipeError):
                client.finish(rubbish)

    def scrape(self) -> None:
        path = self._random.choice(list(PAGES))
        era = self._member.era("tcp")
        page = fetch(self._member.admin, path)
        if path == "/readyz" and page.status == 503 and self._member.may_have_closed("tcp", era):
            return
        if page.status != PAGES[path] or path.endswith(".json") and not json.loads(page.text):
            raise Failure(f"{path} answered {page.status}: {page.text[:200]}")


HABITS: list[Callable[[Bystander], None]] = [
    Bystander.say_hello,
    Bystander.leave_a_request_unfinished,
    Bystander.leave_replies_unread,
    Bystander.send_rubbish,
    Bystander.scrape,
]
