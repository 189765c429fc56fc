"""The ledgers of all keys, with the clock and the lock that clients share. Any thread."""

import math
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable

from ledger import Access, Action, Ledger, Outcome, Wrong


class Failure(Exception):
    """What a run found, with all that is known about it."""


class History:
    def __init__(self, keys: Iterable[bytes], counters: Iterable[bytes]) -> None:
        self.ledgers = {key: Ledger(key, is_counter=False) for key in keys}
        self.ledgers |= {key: Ledger(key, is_counter=True) for key in counters}
        self.tally: Counter[str] = Counter()
        self.accesses = 0
        self.events: deque[str] = deque(maxlen=30)
        self.is_verbose = False
        self.restarted_at = 0.0  # when a server last began to count CAS numbers afresh
        self.asleep: frozenset[bytes] = frozenset()  # keys that clients leave to the sweep
        self._complaint: str | None = None
        self._lock = threading.Lock()
        self._origin = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._origin

    def note(self, event: str) -> None:
        self.events.append(f"{self.now():9.4f}  {event}")
        if self.is_verbose:
            print(self.events[-1], file=sys.stderr)

    def begin(self, accesses: list[Access]) -> None:
        """Before any of them is sent."""
        with self._lock:
            start = self.now()
            for access in accesses:
                access.start = start
                self.ledgers[access.key].begin(access)

    def finish(self, results: list[tuple[Access, Outcome]], dialect: str = "text") -> None:
        """One client's, in the order sent."""
        with self._lock:
            end = self.now()
            self.tally[f"protocol {dialect}"] += len(results)
            self.accesses += len(results)
            for access, outcome in results:
                access.end, access.outcome = end, outcome
                self._judge(self.ledgers[access.key], access)

    def _judge(self, ledger: Ledger, access: Access) -> None:
        self._count(ledger, access)
        # A new process at the same address gives out the old one's tokens, with or without a proxy.
        if access.expects and access.expects.write.start < self.restarted_at:
            access.expects = None
        try:
            complaint = ledger.finish(access)
        except Wrong as wrong:
            raise Failure(self._explain(str(wrong), ledger, access)) from None
        if complaint and not self._complaint:
            self._complaint = self._explain(f"with no fault to blame: {complaint}", ledger, access)

    def _count(self, ledger: Ledger, access: Access) -> None:
        self.tally[f"{access.action.name} {access.outcome.name}".lower()] += 1
        if access.action is Action.GET and not any(v.is_absent for v in ledger.visible(access)):
            weather = "calm" if access.start > ledger.calm_since else "faults"
            self.tally[f"reads in {weather}"] += 1
            self.tally[f"hits in {weather}"] += access.outcome is Outcome.DONE

    @staticmethod
    def _explain(problem: str, ledger: Ledger, access: Access) -> str:
        return "\n".join(
            [
                problem,
                f"The request, with when it was sent and answered:\n{access}",
                "What it could have found:",
                *(str(version.write) for version in ledger.visible(access)),
                f"The latest requests for {ledger.key.decode()}, calm since {ledger.calm_since}:",
                *map(str, ledger.recent),
            ]
        )

    def disturb(self, keys: Iterable[bytes]) -> None:
        """Until `calm`, these keys may vanish and their requests may fail."""
        with self._lock:
            for key in keys:
                self.ledgers[key].calm_since = math.inf

    def unsettle(self, keys: Iterable[bytes]) -> None:
        """Until `calm`, these keys may move, which excuses only the refusal of a cas."""
        with self._lock:
            for key in keys:
                self.ledgers[key].still_since = math.inf

    def calm(self) -> None:
        with self._lock:
            for ledger in self.ledgers.values():
                if ledger.calm_since == math.inf:
                    ledger.calm_since = self.now()
                if ledger.still_since == math.inf:
                    ledger.still_since = self.now()

    def take_complaint(self) -> str | None:
        """The first miss or error, since the last call, of a key that was not disturbed."""
        with self._lock:
            complaint, self._complaint = self._complaint, None
            return complaint
