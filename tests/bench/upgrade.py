#!/usr/bin/python3
"""Measures how long clients wait while SIGUSR2 replaces the proxy.

Every client has half a request under way, and finishes it afterwards. The client that connected
last is the last to be served again. It asks for keys on every server, without a break, and the
pause is its longest wait.
"""

import argparse
import contextlib
import os
import resource
import signal
import sys
import time
from pathlib import Path
from statistics import median

from measure import running_rig
from processes import BenchError, Service
from programs import MCRING, Proxy, running_proxy
from run import find_memcached, find_program, run_as_main
from sweep import connect, item

sys.path.append(str(Path(__file__).parents[1] / "integration"))
from harness import Client  # noqa: E402

ROW = "{:>8}{:>9}{:>11}{:>10}{:>16}"
HEADING = ROW.format("clients", "servers", "pause ms", "worst ms", "otherwise ms")
AFTERWARDS = 0.2  # seconds


def longest_wait(client: Client, keys: list[bytes], proxy: Service, upgrades: int) -> float:
    """In milliseconds, until a little after the log has that many upgrades."""
    longest, end = 0.0, None
    deadline = time.monotonic() + 60
    while end is None or time.monotonic() < end:
        start = time.monotonic()
        if len(client.get_many(keys)) != len(keys) or start > deadline:
            raise BenchError("a key missed, or the upgrade did not happen")
        longest = max(longest, time.monotonic() - start)
        if end is None and proxy.count_logged("upgraded to") == upgrades:
            end = time.monotonic() + AFTERWARDS
    return 1000 * longest


def measure(proxy: Service, client_count: int, server_count: int, rounds: int) -> str:
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(proxy)) for _ in range(client_count - 1)]
        last = stack.enter_context(connect(proxy))
        items = dict(map(item, range(5 * server_count)))
        for key, value in items.items():
            last.set(key, value)
        usual, pauses = [], []
        for number in range(rounds):
            for client in clients:
                client.send(b"get mis")
            longest_wait(last, list(items), proxy, number)
            usual.append(longest_wait(last, list(items), proxy, number))
            os.kill(proxy.pid, signal.SIGUSR2)
            pauses.append(longest_wait(last, list(items), proxy, number + 1))
            if any(client.ask(b"sing\r\n") != b"END\r\n" for client in clients):
                raise BenchError("a client got a wrong reply")
    figures = (f"{figure:.0f}" for figure in (median(pauses), max(pauses), median(usual)))
    return ROW.format(client_count, server_count, *figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--rounds", metavar="N", type=int, default=9, help="default: %(default)s")
    add("--clients", metavar="N", type=int, default=1000, help="and then ten times as many")
    add("--servers", metavar="N", type=int, default=10, help="and then ten times as many")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.clients, arguments.servers) < 1:
        parser.error("each number must be at least 1")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    mcring = Proxy(MCRING, find_program(arguments.mcring))

    print(HEADING, flush=True)
    for servers in arguments.servers, 10 * arguments.servers:
        with running_rig(find_memcached(), 8, servers) as rig:
            for clients in arguments.clients, 10 * arguments.clients:
                with running_proxy(mcring, rig.servers, rig.proxy_core) as proxy:
                    print(measure(proxy, clients, servers, arguments.rounds), flush=True)


if __name__ == "__main__":
    run_as_main(main)
