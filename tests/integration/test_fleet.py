"""Several proxies that get one change at different times."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import PATIENCE, wait_until
from harness.proxy import pool

FLEET = Path(__file__).parents[1] / "bench" / "fleet.py"
KEYS = [b"key%d" % number for number in range(200)]
HOUR = {"handover": "1h", "rollout": "1h"}


def test_proxies_at_each_stage_of_a_rollout_see_one_cache(rig):
    servers = rig.servers(4)
    first, second, third = proxies = [rig.proxy(pools={"main": pool(servers[:3])}) for _ in "123"]

    def write_through_each():
        for writer in proxies:
            items = dict.fromkeys(KEYS, b"%d" % time.monotonic_ns())
            writer.store(items)
            assert [reader.fetch(KEYS) for reader in proxies] == [items] * 3

    for proxy in (first, second, third):
        proxy.reload_servers(servers, **HOUR)
        write_through_each()
    assert not servers[3].fetch(KEYS)
    for proxy in (first, second, third):
        proxy.reload_servers(servers, **HOUR | {"rollout": "1ms"})
        write_through_each()
    assert servers[3].fetch(KEYS)


@pytest.mark.needs("move")
def test_reads_move_no_key_while_another_proxy_may_write_it_back(rig):
    rollout = 0.3
    servers = rig.servers(2)
    proxy = rig.proxy(servers[:1])
    items = dict.fromkeys(KEYS, b"value")
    proxy.store(items)
    start = time.monotonic()
    proxy.reload_servers(servers, handover="1h", rollout=f"{rollout * 1000:.0f}ms")

    def has_moved():
        assert proxy.fetch(KEYS) == items
        return servers[1].fetch(KEYS)

    wait_until(has_moved, "a read to move a key")
    assert time.monotonic() - start >= 2 * rollout


@pytest.mark.long
def test_the_benchmark_shows_what_a_resize_costs_without_handover(binary):
    command = [sys.executable, FLEET, "--mcring", binary, "--scenarios=shrink", "--scale=0.03"]
    output = subprocess.check_output(command, text=True, timeout=6 * PATIENCE)
    rows = [line.split() for line in output.splitlines()[1:]]
    assert [row[1] for row in rows] == ["off", "on", "rollout"]
    assert rows[0][3] != "0"
