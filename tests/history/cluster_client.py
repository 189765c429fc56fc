"""A client of one member of a cluster, which has one request in flight at a time."""

import time
from random import Random

from cluster_ledger import Key, Ledger, Operation, payload
from cluster_stage import Seat
from harness import Client, storage
from history import Failure

# How long a write that a dying member had sent may take to pass a relay.
LAST_WORDS_SECONDS = 0.25
LOCK_SECONDS = (0.01, 0.1, 2)
REFILL_SHARE = 0.3
KEYS_PER_GET = 50
LONG_GET_KEYS = (100, 500)
LONG_GET_SECONDS = 3  # the mean between two of one client's


def request(op: Operation) -> bytes:
    name = op.key.name
    if op.verb == "set":
        return storage(name, payload(op.key, op.number))
    if op.verb == "add":
        return storage(name, op.through.encode(), b"add")
    return (b"incr %s 1\r\n" if op.verb == "incr" else b"delete %s\r\n") % name


class Customer:
    """It never gives up on a request, for a paused member would run it after the key's next."""

    def __init__(self, seat: Seat, ledger: Ledger, random: Random) -> None:
        self._seat = seat
        self._ledger = ledger
        self._random = random
        self._client: Client | None = None
        self._life = 0  # the seat's, when the connection was opened
        self._through = ""
        self._held: tuple[Operation, float] | None = None  # a lock, and when to release it
        self._long_get_at = 0.0

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def connect(self) -> bool:
        """A connection stays in use until a member that is stopping closes it."""
        seat = self._seat
        if self._life != seat.life and seat.is_serving:
            self.close()
        if not self._client:
            self._life, self._through = seat.life, str(seat)
            if not seat.is_serving:
                return False
            try:
                self._client = seat.connect()
            except OSError as error:
                if not self._may_be_closed():
                    raise Failure(f"{seat} took no connection: {error}") from error
        return self._client is not None

    def _may_be_closed(self) -> bool:
        return not self._seat.is_serving or self._life != self._seat.life

    def visit(self) -> None:
        if not self.connect():
            return
        ledger, random = self._ledger, self._random
        values = random.choice([ledger.hot, ledger.cold, ledger.cold])
        key, dice = random.choice(values), random.random()
        if self._held and self._held[1] < ledger.now():
            (add, _), self._held = self._held, None
            if add.key.holder is add:
                self.write("unlock", add.key)
        elif self._long_get_at < ledger.now():
            self._long_get_at = ledger.now() + random.uniform(0, 2 * LONG_GET_SECONDS)
            self.read(random.sample(ledger.hot + ledger.cold, random.randint(*LONG_GET_KEYS)))
        elif dice < 0.6:
            for missing in self.read([key] if dice < 0.4 else random.sample(values, 6)):
                if random.random() < REFILL_SHARE:
                    self.write("set", missing)
        elif dice < 0.83:
            self.write("set" if dice < 0.79 else "delete", key)
        elif dice < 0.94:
            op = self.write("incr", random.choice(ledger.counters))
            if op and "NOT_FOUND" in op.reply:
                self.write("set", op.key)
        elif not self._held:
            op = self.write("add", random.choice(ledger.locks))
            if op and op.key.holder is op:
                self._held = op, ledger.now() + random.choice(LOCK_SECONDS)

    def write(self, verb: str, key: Key) -> Operation | None:
        op = self._ledger.begin(verb, key, self._through) if self._client else None
        if not op or not self._client:
            return None
        try:
            self._client.send(request(op))
            line = self._line(self._client)
        except OSError as error:
            time.sleep(LAST_WORDS_SECONDS)
            self._lose([op], error)
            return op
        if line.startswith(b"SERVER_ERROR "):
            self._ledger.fail(op, line.decode(), self._seat.is_excused)
        else:
            self._ledger.finish(op, line, self._seat.is_excused)
        return op

    def read(self, keys: list[Key]) -> list[Key]:
        """Returns those that missed."""
        if not self._client:
            return []
        ops = [op for key in keys if (op := self._ledger.begin("get", key, self._through))]
        names = [key.name for key in keys]
        found = {}
        try:
            self._client.send(b"get %s\r\n" % b" ".join(names))
            while (line := self._line(self._client)) != b"END":
                words = line.split(b" ")
                if len(words) != 4 or words[0] != b"VALUE" or words[1] not in names:
                    raise Failure(f"{self._through} answered a get of {names} with {line!r}")
                names = names[names.index(words[1]) + 1:]
                found[words[1]] = self._client.read(int(words[3]) + 2)[:-2]
        except OSError as error:
            self._lose(ops, error)
            return []
        for op in ops:
            self._ledger.finish(op, found.get(op.key.name), self._seat.is_excused)
        return [key for key in keys if key.name not in found]

    @staticmethod
    def _line(client: Client) -> bytes:
        if not (line := client.line()).endswith(b"\r\n"):
            raise ConnectionError("the connection closed")
        return line[:-2]

    def _lose(self, ops: list[Operation], error: OSError) -> None:
        self.close()
        if isinstance(error, TimeoutError) or not self._may_be_closed():
            raise Failure(f"{self._through} left a request unanswered ({error}):\n{ops[0]}")
        for op in ops:
            self._ledger.fail(op, "(no reply)", is_excused=True)

    # While no other client has a request in flight

    def audit(self) -> None:
        assert self.connect()
        keys = self._ledger.readable
        for start in range(0, len(keys), KEYS_PER_GET):
            self.read(keys[start:start + KEYS_PER_GET])

    def stock(self) -> None:
        """Stores each key that may be missing, and frees each lock that nobody will release."""
        assert self.connect()
        for key in self._ledger.readable:
            if not key.is_safe:
                self.write("set", key)
        for key in self._ledger.locks:
            self.write("delete", key)
