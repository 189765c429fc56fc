"""Three proxies get each of ten resizes at different moments, while clients count and lock."""

import itertools
import signal
import threading
import time
from collections import Counter
from datetime import datetime
from random import Random

import pytest

from harness import PATIENCE, SANITIZER, in_background, storage, wait_until
from harness.resize import COMPLETE

COUNTERS = [b"counter:%d" % n for n in range(60)]
LOCKS = [b"lock:%d" % n for n in range(60)]
# These are taken before the first resize, and never released.
HELD = LOCKS[::3]
# The servers of the pool, by number: it grows, shrinks and swaps.
POOLS = "012 0123 123 124 12 0125 025 035 0345 34 134".split()
# Seconds. Each is tried only if the machine was too busy to reload in time under the one before.
ROLLOUTS = (1, 2, 4) if SANITIZER else (0.4, 0.8, 3)


class Crowd:
    """Clients that each use a few counters and locks at a time, for as long as they are let."""

    def __init__(self, proxies):
        proxies[0].store(dict.fromkeys(COUNTERS, b"0") | dict.fromkeys(HELD, b"held"))
        self.counted = Counter()
        self.faults = []
        self.grants = 0
        self._holders = set(HELD)
        self._guard = threading.Lock()
        self._stop = threading.Event()
        clients = [proxy.connect() for proxy in proxies * 2]
        self._jobs = [in_background(self._run, c, Random(n)) for n, c in enumerate(clients)]

    def stop(self):
        self._stop.set()
        for job in self._jobs:
            job.result(PATIENCE)

    def _run(self, client, random):
        while not self._stop.is_set():
            self._count(client, random.sample(COUNTERS, 30))
            self._unlock(client, self._lock(client, random.sample(LOCKS, 30)))

    def _count(self, client, keys):
        client.send(b"".join(b"incr %s 1\r\n" % key for key in keys))
        replies = {key: client.line().strip() for key in keys}
        with self._guard:
            self.counted.update(key for key in keys if replies[key].isdigit())
            self.faults += [("incr", k, r) for k, r in replies.items() if not r.isdigit()]

    def _lock(self, client, keys):
        client.send(b"".join(storage(key, b"held", b"add") for key in keys))
        replies = {key: client.line().strip() for key in keys}
        won = {key for key in keys if replies[key] == b"STORED"}
        with self._guard:
            self.faults += [("add", k, r) for k, r in replies.items() if not r.endswith(b"STORED")]
            self.faults += [("two holders", key) for key in won & self._holders]
            won -= self._holders
            self._holders |= won
            self.grants += len(won)
        return sorted(won)

    def _unlock(self, client, keys):
        with self._guard:
            self._holders -= set(keys)
        client.send(b"".join(b"delete %s\r\n" % key for key in keys))
        replies = {key: client.line().strip() for key in keys}
        with self._guard:
            self.faults += [("delete", k, r) for k, r in replies.items() if r != b"DELETED"]


def resize(proxies, pools, rollout):
    """Returns whether every proxy had the change with a good part of `rollout` to spare."""
    positions = [len(proxy.log()) for proxy in proxies]
    for proxy in proxies:
        proxy.config["pools"] = pools
        proxy.write()
    start = time.monotonic()
    for turn, proxy in enumerate(proxies):
        wait_until(lambda: time.monotonic() >= start + turn * rollout / 8, "the next proxy's turn")
        proxy.process.send_signal(signal.SIGHUP)
    lines = [proxy.wait_for_log("reloaded: ", since) for proxy, since in zip(proxies, positions)]
    moments = [datetime.fromisoformat(line.split()[0]).timestamp() for line in lines]
    if max(moments) - min(moments) > 0.7 * rollout:
        return False
    for proxy, since in zip(proxies, positions):
        proxy.wait_for_log(COMPLETE, since)
    return True


def play(rig, rollout):
    """Returns a proxy and the crowd, or None if nothing was promised because a reload came late."""
    servers = rig.servers(6)
    settings = {"rollout": f"{rollout}s", "sweep_after": f"{rollout}s"}
    # Rings are built at a low priority, so on a busy machine a large one would come too late.
    settings["placement"] = {"scheme": "ring", "points": 64}
    first, *others = (
        {"main": {"servers": [servers[int(n)].address for n in numbers], **settings}}
        for numbers in POOLS
    )
    proxies = [rig.proxy(pools=first, threads=2) for _ in range(3)]
    crowd = Crowd(proxies)
    try:
        orders = itertools.cycle(itertools.permutations(proxies))
        is_in_time = all(resize(order, pools, rollout) for order, pools in zip(orders, others))
    finally:
        crowd.stop()
    return (proxies[0], crowd) if is_in_time else None


@pytest.mark.threaded
@pytest.mark.needs("delete_by_cas")
@pytest.mark.long
def test_counters_stay_exact_and_each_lock_has_one_holder(rig):
    played = next(filter(None, (play(rig, rollout) for rollout in ROLLOUTS)), None)
    assert played, "the reloads came too far apart for every rollout"
    proxy, crowd = played
    counts = proxy.fetch(COUNTERS)
    found = {
        "wrong counters": [k for k in COUNTERS if counts.get(k) != b"%d" % crowd.counted[k]],
        "wrong locks": sorted(set(proxy.fetch(LOCKS)) ^ set(HELD)),
        "wrong replies": sorted(set(crowd.faults)),
    }
    assert not any(found.values()), "\n".join(f"{len(v)} {k}: {v[:9]}" for k, v in found.items())
    assert min(crowd.counted.values()) > len(POOLS) and crowd.grants > len(LOCKS)
