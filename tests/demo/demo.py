"""Adds a server under load, and shows the hit rate with modulo, a plain ring, and handover.
Then kills a server and brings it back, with a plain ring and with zones.

Every figure is counted from real replies. Start it with `./dev demo`.
"""

import argparse
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import chart
from chart import Curve, Story
from svg import BLUE, BROWN, RED

HOST = "127.0.0.1"
MEMCACHED = os.environ.get("MCRING_MEMCACHED") or "memcached"
KEYS = [f"user:{number}" for number in range(1, 10_001)]
SET = "set {} 0 0 5\r\nhello\r\n"
ROUND = 1000  # reads
ROUNDS_BEFORE = 5
ROUNDS_AFTER = 30
WAYS: dict[str, list[str]] = {  # the pool's settings
    "hash % n": ["placement: libmemcached-modula", "handover: off"],
    "plain ring": ["handover: off"],
    "handover": [],
}
ROUNDS_DEAD = 15
ZONES = {"a": ["cache-1", "cache-2"], "b": ["cache-3", "cache-4"]}
ZONES_NEED = (1, 6, 13)  # of memcached
VICTIM = "cache-1"
RESIZE = Story(
    "Hit rate while a pool grows from three servers to four",
    {0: "a fourth server is added"},
    "reads since the change",
    [RED, BROWN, BLUE],
)
OUTAGE = Story(
    "Hit rate while one of four servers dies and returns",
    {0: "a server is killed", ROUNDS_DEAD: "it returns, empty"},
    "reads since the kill",
    [BROWN, BLUE],
)
PATIENCE = 20.0


class Failure(Exception):
    pass


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(0.01)


def accepts(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((HOST, port)) == 0


def ask(port: int, requests: str) -> list[str]:
    with socket.create_connection((HOST, port), PATIENCE) as connection:
        connection.sendall(requests.encode())
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile() as replies:
            return replies.read().splitlines()


def ask_each(port: int, template: str, keys: list[str]) -> list[str]:
    """A round at a time, so that the replies never fill a socket while we are still sending."""
    rounds = (keys[first:first + ROUND] for first in range(0, len(keys), ROUND))
    return [line for some in rounds for line in ask(port, "".join(map(template.format, some)))]


def version_at(port: int) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ask(port, "version\r\n")[0])[:3]))


def store(port: int, keys: list[str]) -> None:
    replies = ask_each(port, SET, keys)
    if replies != ["STORED"] * len(keys):
        raise Failure(f"not every key was stored: {dict(Counter(replies))}")


def found_at(port: int, keys: list[str]) -> set[str]:
    replies = ask_each(port, "get {}\r\n", keys)
    return {line.split()[1] for line in replies if line.startswith("VALUE ")}


class Pool:
    """The proxy and its servers. `cleanup` stops them and removes their files."""

    def __init__(self, mcring: Path, cleanup: ExitStack) -> None:
        self.mcring = mcring
        self.cleanup = cleanup
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mcring-demo-")))
        self.config = directory / "mcring.yaml"
        self.log = directory / "mcring.log"
        self.port = self.reserve_port()
        self.servers: dict[str, int] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def reserve_port(self) -> int:
        """While our socket stays bound, the kernel gives the port only to one who names it."""
        holder = self.cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        return int(holder.getsockname()[1])

    def spawn(self, command: list[str], stderr: int | None = None) -> "subprocess.Popen[bytes]":
        # In a session of its own, so that Ctrl-C reaches only us.
        process = subprocess.Popen(command, stderr=stderr, start_new_session=True)
        self.cleanup.callback(process.wait)
        # memcached takes a second to obey SIGTERM, and nothing here is worth saving.
        self.cleanup.callback(process.kill)
        return process

    def add_server(self) -> None:
        name = f"cache-{len(self.servers) + 1}"
        self.servers[name] = self.reserve_port()
        self.start_server(name)

    def start_server(self, name: str) -> None:
        port = self.servers[name]
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        command = [MEMCACHED, "-l", HOST, "-p", str(port), "-U", "0", "-t", "1", *user]
        self.processes[name] = self.spawn(command)
        wait_until(lambda: accepts(port), f"memcached on port {port}")

    def kill_server(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].wait()

    def empty(self) -> None:
        for name, port in self.servers.items():
            if ask(port, "flush_all\r\n") != ["OK"]:
                raise Failure(f"{name} was not emptied")

    def listing(self, names: list[str]) -> list[str]:
        entries = (f'{{address: "{HOST}:{self.servers[name]}", name: {name}}}' for name in names)
        return ["servers:", *(f"  - {entry}" for entry in entries)]

    def write_config(self, pool_lines: list[str]) -> None:
        lines = [f"listen: {HOST}:{self.port}", "pools:", "  main:"]
        lines += [f"    {line}" for line in pool_lines]
        self.config.write_text("\n".join(lines) + "\n")

    def configure(self, server_count: int, settings: list[str]) -> None:
        self.write_config([*settings, *self.listing(list(self.servers)[:server_count])])

    def configure_zones(self) -> None:
        lines = ["zones:"]
        for zone, names in ZONES.items():
            lines += [f"  {zone}:", *(f"    {line}" for line in self.listing(names))]
        self.write_config(lines)

    def start_proxy(self) -> None:
        with self.log.open("wb") as log:
            self.proxy = self.spawn([str(self.mcring), "-c", str(self.config)], log.fileno())
        self.wait_for_log("ready: ")

    def stop_proxy(self) -> None:
        self.proxy.kill()
        self.proxy.wait()

    def wait_for_log(self, marker: str) -> str:
        def logged() -> list[str]:
            running = self.proxy.poll() is None
            log = self.log.read_text()
            if not running:
                raise Failure(f"mcring exited with status {self.proxy.returncode}:\n{log}")
            return [line for line in log.split("\n")[:-1] if marker in line]

        wait_until(lambda: bool(logged()), f"mcring to log {marker!r}")
        return logged()[0]


def read_and_refill(port: int, keys: list[str]) -> float:
    """Does as an application would, and returns the hit rate."""
    missing = sorted(set(keys) - found_at(port, keys))
    # On a plain ring, a dead server's keys cannot be written until mcring has marked it as out.
    wait_until(lambda: set(ask_each(port, SET, missing)) <= {"STORED"}, "the misses to be stored")
    return 1 - len(missing) / len(keys)


def play(pool: Pool, chance: random.Random, rounds: int) -> list[float]:
    return [read_and_refill(pool.port, chance.sample(KEYS, ROUND)) for _ in range(rounds)]


def start(pool: Pool) -> None:
    print("1. Start three memcached servers, and a fourth to add later.\n")
    for _ in range(4):
        pool.add_server()
    for name, port in pool.servers.items():
        print(f"   {name}  {HOST}:{port}")


def resize(pool: Pool, name: str, settings: list[str]) -> Curve:
    """Leaves the proxy running. Each call makes the same reads."""
    pool.empty()
    pool.configure(3, settings)
    pool.start_proxy()
    store(pool.port, KEYS)
    chance = random.Random(1)
    before = play(pool, chance, ROUNDS_BEFORE)
    pool.configure(4, settings)
    pool.proxy.send_signal(signal.SIGHUP)
    pool.wait_for_log("reloaded: ")
    return Curve(name, ROUND, before, play(pool, chance, ROUNDS_AFTER))


def compare(pool: Pool) -> list[Curve]:
    print(f"""
2. Store {len(KEYS):,} keys through mcring, read them at random, and refill each miss.
   Meanwhile add cache-4 to the file, and send SIGHUP. Do it three ways.

   {'':{10 + ROUNDS_BEFORE + 2}}v cache-4 is added""")
    curves: list[Curve] = []
    for name, settings in WAYS.items():
        if curves:
            pool.stop_proxy()
        curves.append(resize(pool, name, settings))
        print(f"   {name:<12}{chart.as_text(curves[-1])}", flush=True)
    print(f"\n   Each bar is the hit rate of {ROUND:,} reads. The figure is that of the first"
          " after the change.")
    return curves


def explain(pool: Pool) -> None:
    print("\n3. With handover, a key that has a new owner is found on its old one, and moved.\n")
    print(f"   mcring logs: {pool.wait_for_log('reloaded: ')}\n")
    for name, port in pool.servers.items():
        count = len(found_at(port, KEYS))
        print(f"   {name}  {count:5,} keys  {'#' * round(count / 100)}")


def outage(pool: Pool, name: str) -> Curve:
    """Leaves the proxy running. Each call makes the same reads."""
    pool.start_proxy()
    store(pool.port, KEYS)
    chance = random.Random(1)
    before = play(pool, chance, ROUNDS_BEFORE)
    pool.kill_server(VICTIM)
    after = play(pool, chance, ROUNDS_DEAD)
    pool.start_server(VICTIM)
    pool.wait_for_log(" is back")
    return Curve(name, ROUND, before, after + play(pool, chance, ROUNDS_AFTER - ROUNDS_DEAD))


def compare_outages(pool: Pool) -> list[Curve]:
    print(f"""
4. Start four new servers. Under the same load, kill {VICTIM}, and then start it again, empty.
   Do it with one ring of four, and with two zones of two, which each hold every key.

   {'':{10 + ROUNDS_BEFORE + 2}}{'v killed':{ROUNDS_DEAD}}v back""")
    for _ in range(4):
        pool.add_server()
    pool.configure(4, [])
    ring = outage(pool, "plain ring")
    print(f"   {ring.name:<12}{chart.as_text(ring)}", flush=True)
    pool.stop_proxy()
    pool.empty()
    pool.configure_zones()
    zones = outage(pool, "zones")
    print(f"   {zones.name:<12}{chart.as_text(zones)}", flush=True)
    return [ring, zones]


def explain_zones(pool: Pool) -> None:
    print(f"\n5. With zones, the other zone answers for {VICTIM} until mcring has refilled it.\n")
    print(f"   mcring logs: {pool.wait_for_log('refilled ')}\n")
    for zone, names in ZONES.items():
        held = (f"{name} has {len(found_at(pool.servers[name], KEYS)):,}" for name in names)
        print(f"   zone {zone}  {', and '.join(held)}")


def second_act(mcring: Path, svg: Path | None) -> None:
    """On servers of its own, so that --keep hands over the pool of the first act."""
    with ExitStack() as cleanup:
        pool = Pool(mcring, cleanup)
        curves = compare_outages(pool)
        explain_zones(pool)
    if svg:
        svg.write_text(chart.as_svg(OUTAGE, curves))


def stay_up(pool: Pool) -> None:
    print(f"""
mcring is listening on {HOST}:{pool.port}. Point any memcached client at it, or try:

   memccat --servers={HOST}:{pool.port} user:1
   {pool.mcring} locate -c {pool.config} user:1
   kill -HUP {pool.proxy.pid}  # after editing that file; the log is {pool.log}

Press Ctrl-C to stop.""", flush=True)
    if status := pool.proxy.wait():
        raise Failure(f"mcring exited with status {status}:\n{pool.log.read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mcring", type=Path, required=True, help="the proxy to run")
    parser.add_argument("--keep", action="store_true", help="stay up until interrupted")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write the first chart here")
    parser.add_argument("--zones-svg", type=Path, metavar="FILE", help="write the second here")
    arguments = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    try:
        with ExitStack() as cleanup:
            pool = Pool(arguments.mcring, cleanup)
            start(pool)
            curves = compare(pool)
            explain(pool)
            if arguments.svg:
                arguments.svg.write_text(chart.as_svg(RESIZE, curves))
            if version_at(pool.servers["cache-1"]) >= ZONES_NEED:
                second_act(arguments.mcring, arguments.zones_svg)
            elif arguments.zones_svg:
                raise Failure("this memcached is too old for the chart of zones")
            else:
                print("\nThis memcached is too old for the second act, which shows zones.")
            if arguments.keep:
                stay_up(pool)
    except KeyboardInterrupt:
        pass
    except (Failure, OSError) as error:
        sys.exit(f"demo: {error}")
    print("\nStopped mcring and its servers, and removed their files.")


if __name__ == "__main__":
    main()
