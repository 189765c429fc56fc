"""Which keys may miss or fail, and when. Each excuse is for the keys that one server has owned."""

import threading

from cast import Node
from history import Failure, History
from ledger import Excuse
from stage import DEFAULT_TIMEOUT, Stage
from witness import Witness


class Excuses:
    def __init__(self, stage: Stage, history: History, stop: threading.Event) -> None:
        self._stage = stage
        self._history = history
        self._witnesses = {node: Witness(node, history, stop) for node in stage.cast}
        self._calm_at = 0.0
        self._least_timeout = DEFAULT_TIMEOUT  # since then
        self._has_run_out = False  # a handover may have, since then
        self._has_lost_guests = False  # a kill has come in an outage, since then
        self._has_lost_copies = False  # or after a handover ran out, so its servers may be purged
        self.victims: set[Node] = set()  # the servers that were struck since then
        self._owners = stage.owners()
        self._homes: dict[bytes, set[Node]] = {}  # all that each key has belonged to since then
        self.calm()

    @property
    def moving(self) -> list[bytes]:
        return [key for key, homes in self._homes.items() if len(homes) > len(self._owners[key])]

    def strike(self, node: Node) -> None:
        self.victims.add(node)
        self.grant()

    def begin_kill(self) -> None:
        """The next process cannot at once tell a stand-in's guests from its own keys."""
        self._has_lost_guests |= bool(self.victims)
        self._has_lost_copies |= self._has_run_out
        self.grant()

    def begin_flush(self) -> None:
        """Without zones, it excuses nothing."""

    def begin_handover(self) -> None:
        """After the files have changed, and before any proxy reloads."""
        self._owners = self._stage.owners()
        for key, owners in self._owners.items():
            self._homes[key] |= owners
        self.grant()

    def grant(self) -> None:
        """Call it before a change of tempo or timeout takes effect."""
        self._least_timeout = min(self._least_timeout, self._stage.timeout or DEFAULT_TIMEOUT)
        self._has_run_out |= self._stage.tempo.runs_out and bool(self.moving)
        self._history.excuse({key: self._due(key) for key in self._homes})

    @property
    def _gives_up(self) -> bool:
        """Copies that are given up go in a journal. If it overflows, they miss until a purge."""
        return self._has_run_out if self._stage.journal else self._stage.tempo.runs_out

    def _due(self, key: bytes) -> set[Excuse]:
        homes = self._homes[key]
        moves = len(homes) > 1
        evicts, refuses = any(n.evicts for n in homes), any(n.refuses for n in homes)
        is_purged = self._has_lost_guests or self._has_lost_copies
        grounds = {
            Excuse.FAULT: bool(homes & self.victims),
            Excuse.MOVE: moves,
            Excuse.FULL: evicts or refuses,
            # A server with no room cannot take a key that moves to it.
            Excuse.LOSS: evicts or is_purged or moves and (refuses or self._gives_up),
        }
        return {excuse for excuse, holds in grounds.items() if holds}

    def blame_stalls(self) -> list[Node]:
        """Servers that timed out unplanned become victims, if they really were slow to answer."""
        late = [node for node in self._stage.take_late() if node not in self.victims]
        for node in late:
            # A timeout comes to light a while after its cause.
            since = self._calm_at - 2 * DEFAULT_TIMEOUT
            start = self._witnesses[node].first_stall(since, self._least_timeout)
            if start is None:
                problem = f"a timeout of {node.address}, which was answering others in time"
                raise Failure("\n".join(filter(None, [problem, self._history.take_complaint()])))
            self.strike(node)
            self._history.pardon({k for k, homes in self._homes.items() if node in homes}, start)
        return late

    def calm(self) -> None:
        """Every server is back and no key moves, so only those of full servers keep an excuse."""
        self._homes = {key: set(owners) for key, owners in self._owners.items()}
        self.victims.clear()
        self._has_run_out = self._has_lost_guests = self._has_lost_copies = False
        self._calm_at, self._least_timeout = self._history.now(), DEFAULT_TIMEOUT
        self.grant()
