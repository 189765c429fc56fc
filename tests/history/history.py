"""The ledgers of all keys, with the clock and the lock that clients share. Any thread."""

import math
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping

from contention import Contention, is_write
from ledger import Access, Action, Excuse, Ledger, Outcome, Wrong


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
        # The first miss or error of each key that had no excuse, with when it was answered.
        self._complaints: dict[bytes, tuple[float, str]] = {}
        # Only for several proxies with zones, which do not promise everything.
        self.contention: Contention | None = None
        self.spoilt: set[bytes] = set()  # keys whose ledgers are of no use after a wrong reply
        # With zones, a write that is in flight at a kill may reach only some of them.
        self.may_tear = False
        self.torn: set[bytes] = set()
        self._void_after = math.inf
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
                if access.key not in self.spoilt:
                    self.ledgers[access.key].begin(access)
                if self.contention:
                    self.contention.begin(access)

    def finish(self, results: list[tuple[Access, Outcome]], dialect: str = "text") -> None:
        """One client's, in the order sent."""
        with self._lock:
            end = self.now()
            self.tally[f"protocol {dialect}"] += len(results)
            self.accesses += len(results)
            for access, outcome in results:
                access.end, access.outcome = end, outcome
                if outcome is Outcome.LOST and self.may_tear and is_write(access):
                    self.torn.add(access.key)
                    self.ledgers[access.key].tear(access)
                if access.key in self.spoilt:
                    self.tally["unjudged requests"] += 1
                elif end < self._void_after:
                    self._judge(self.ledgers[access.key], access)
                if self.contention:
                    self.contention.finish(access)

    def _judge(self, ledger: Ledger, access: Access) -> None:
        self._count(ledger, access)
        # A new process at the same address gives out the old one's tokens, with or without a proxy.
        if access.expects and access.expects.write.start < self.restarted_at:
            access.expects = None
        try:
            complaint = ledger.finish(access)
        except Wrong as wrong:
            if not self.contention:
                raise Failure(self._explain(str(wrong), ledger, access)) from None
            self.spoilt.add(access.key)
            complaint = str(wrong)
        if complaint and (window := self._find_window(ledger, access)):
            kind = "stale read" if access.key in self.spoilt else complaint.partition(":")[0]
            self.tally[f"{window} {kind.removeprefix('a ')}"] += 1
            if self.is_verbose:
                self.note(f"{window}: {complaint}\n{access}")
            return
        if complaint and access.key not in self._complaints:
            story = self._explain(f"with no fault to blame: {complaint}", ledger, access)
            self._complaints[access.key] = access.end, story

    def _find_window(self, ledger: Ledger, access: Access) -> str | None:
        """Why several proxies make no promise for this reply, if they make none."""
        if not self.contention or access.outcome is Outcome.FAILED:
            return None
        writes = [version.write for version in ledger.visible(access)]
        is_disputed = any(ledger.is_excused(one, Excuse.DISPUTE) for one in (access, *writes))
        # Overlapping writes can lose a key by themselves, and a dispute alone hardly can.
        if self.contention.covers(access) and (access.outcome is Outcome.ABSENT or not is_disputed):
            return "overlap"
        return "dispute" if is_disputed else None

    def _count(self, ledger: Ledger, access: Access) -> None:
        self.tally[f"{access.action.name} {access.outcome.name}".lower()] += 1
        self.tally["full refusals"] += b"out of memory" in access.error.lower()
        is_read = access.action is Action.GET and access.outcome is not Outcome.LOST
        if is_read and not any(v.is_absent for v in ledger.visible(access)):
            weather = "calm"
            if ledger.is_excused(access, Excuse.LOSS, Excuse.FULL):
                weather = "losses"
            elif ledger.is_excused(access, Excuse.FAULT):
                weather = "faults"
            elif ledger.is_excused(access, Excuse.LEADER):
                weather = "single faults"
            self.tally[f"reads in {weather}"] += 1
            self.tally[f"hits in {weather}"] += access.outcome is Outcome.DONE

    @staticmethod
    def _explain(problem: str, ledger: Ledger, access: Access) -> str:
        excuses = [f"{e.name.lower()} until {t:.4f}" for e, t in ledger.excused_until.items() if t]
        return "\n".join(
            [
                problem,
                f"The request, with when it was sent and answered:\n{access}",
                "What it could have found:",
                *(str(version.write) for version in ledger.visible(access)),
                f"The latest requests for {ledger.key.decode()}, whose excuses are {excuses}:",
                *map(str, ledger.recent),
            ]
        )

    def excuse(self, excuses: Mapping[bytes, Collection[Excuse]]) -> None:
        """From now on, each of these keys has those excuses and no others."""
        with self._lock:
            now = self.now()
            for key, granted in excuses.items():
                until = self.ledgers[key].excused_until
                for excuse in Excuse:
                    until[excuse] = math.inf if excuse in granted else min(until[excuse], now)

    def pardon(self, keys: Collection[bytes], since: float) -> None:
        """Drops the complaints that a fault explains, which was only found out afterwards."""
        with self._lock:
            for key, (end, _) in list(self._complaints.items()):
                if key in keys and end > since:
                    del self._complaints[key]

    def take_complaint(self) -> str | None:
        """The first miss or error, since the last call, that had no excuse."""
        with self._lock:
            complaints, self._complaints = self._complaints, {}
        return min(complaints.values())[1] if complaints else None

    # Nothing is promised once a change has taken longer than `rollout` to reach every proxy.

    def set_deadline(self, seconds: float) -> None:
        """No reply is judged after that long, unless the deadline is met."""
        with self._lock:
            self._void_after = min(self._void_after, self.now() + seconds)

    def meet_deadline(self) -> None:
        with self._lock:
            if self.now() < self._void_after:
                self._void_after = math.inf

    @property
    def is_void(self) -> bool:
        return self.now() >= self._void_after

    def renew_spoilt(self) -> list[bytes]:
        """No client may be active. The keys that it returns have to be deleted next."""
        keys, self.spoilt = sorted(self.spoilt), set()
        for key in keys:
            old = self.ledgers[key]
            self.ledgers[key] = Ledger(key, old.is_counter)
            self.ledgers[key].excused_until = old.excused_until
        return keys

    def start_afresh(self) -> None:
        """No client may be active, and every server must be empty. Excuses start afresh too."""
        self.ledgers = {key: Ledger(key, old.is_counter) for key, old in self.ledgers.items()}
        self.spoilt = set()
        self._void_after = math.inf
