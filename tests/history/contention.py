"""Which keys were last written through several proxies at once. It does no I/O.

Zones may take such writes in different orders, and put that right a few round trips later.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from ledger import LOOKS, Access, Action, Outcome

# A proxy checks a write after it has answered it, so a write lasts this many seconds longer.
AFTERMATH = 0.25


@dataclass
class Writers:
    pending: set[Access] = field(default_factory=set)
    ended_at: dict[int, float] = field(default_factory=dict)  # the last write of each proxy
    overlapped_at: float = -math.inf
    settled_at: float = 0  # when a set or a delete that overlapped nothing ended, since then


def is_write(access: Access) -> bool:
    """A read that sets a lifetime is one, as it removes the other copies if the leader has none."""
    touches = access.action is Action.TOUCH or "gat" in access.text.lower() or " T" in access.text
    return touches or access.action not in LOOKS


class Contention:
    def __init__(self) -> None:
        self._keys: defaultdict[bytes, Writers] = defaultdict(Writers)

    def begin(self, access: Access) -> None:
        if not is_write(access):
            return
        writers = self._keys[access.key]
        proxies = {other.proxy for other in writers.pending}
        proxies |= {n for n, end in writers.ended_at.items() if access.start < end + AFTERMATH}
        if proxies - {access.proxy}:
            writers.overlapped_at, writers.settled_at = access.start, math.inf
        writers.pending.add(access)

    def finish(self, access: Access) -> None:
        writers = self._keys[access.key]
        if access not in writers.pending:
            return
        writers.pending.remove(access)
        writers.ended_at[access.proxy] = access.end
        overwrites = access.action in (Action.SET, Action.DELETE) and access.outcome is Outcome.DONE
        if overwrites and access.start > writers.overlapped_at:
            writers.settled_at = min(writers.settled_at, access.end)

    def covers(self, access: Access) -> bool:
        """Whether what it found may come from such writes."""
        return access.start <= self._keys[access.key].settled_at
