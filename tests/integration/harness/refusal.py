"""A pool of two servers shrinks to one, which is full and runs with -M."""

from typing import Any

from .resize import COMPLETE, RUN_OUT, SWEEPING, resize, start
from .rig import Rig
from .wire import storage


class Refusal:
    """`items` are on the server `removed`, and `residents` fill the server `full`."""

    def __init__(self, rig: Rig, **config: Any) -> None:
        self.removed = rig.memcached()
        self.full = rig.memcached(options=("-m", "2", "-M"))
        self.proxy = start(rig, [self.removed, self.full], **config)
        # Long keys fill a server soon, and let a value be a number.
        keys = [b"%0230d" % n for n in range(8000)]
        owners = self.proxy.locate(keys[:500])
        leaving = [key for key, owner in owners.items() if owner == self.removed.address]
        self.items = dict.fromkeys(leaving[:100], b"100")
        self.proxy.store(self.items)
        replies = self.full.exchange(b"".join(storage(key, b"100") for key in keys[500:]))
        assert b"out of memory" in replies
        self.residents = self.full.fetch(keys[500:])

    def begin(self) -> None:
        """Returns once the sweep has been refused."""
        resize(self.proxy, [self.full], **SWEEPING)
        self.proxy.wait_for_log(f"some keys of server {self.removed.address} do not fit")

    def run_out(self) -> None:
        resize(self.proxy, [self.full], **RUN_OUT)
        self.proxy.wait_for_log(COMPLETE)
        # The log is a moment ahead of the workers, and a reload queues behind that change.
        self.proxy.reload()
