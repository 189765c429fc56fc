"""Stores keys through mcring, adds a server with SIGHUP, and counts the keys that moved.

Every figure comes from asking the servers themselves. Start it with `./dev demo`.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

HOST = "127.0.0.1"
KEYS = [f"user:{number}" for number in range(1, 1001)]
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


def store(port: int, keys: list[str]) -> None:
    replies = ask(port, "".join(f"set {key} 0 0 5\r\nhello\r\n" for key in keys))
    if replies != ["STORED"] * len(keys):
        raise Failure(f"not every key was stored: {dict(Counter(replies))}")


def keys_at(port: int) -> set[str]:
    replies = ask(port, f"get {' '.join(KEYS)}\r\n")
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
        name, port = f"cache-{len(self.servers) + 1}", self.reserve_port()
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        self.spawn(["memcached", "-l", HOST, "-p", str(port), "-U", "0", "-t", "1", *user])
        wait_until(lambda: accepts(port), f"memcached on port {port}")
        self.servers[name] = port
        lines = [f"listen: {HOST}:{self.port}", "pools:", "  main:", "    servers:"]
        lines += [f'      - {{address: "{HOST}:{p}", name: {n}}}' for n, p in self.servers.items()]
        self.config.write_text("\n".join(lines) + "\n")

    def start_proxy(self) -> None:
        with self.log.open("wb") as log:
            self.proxy = self.spawn([str(self.mcring), "-c", str(self.config)], log.fileno())

    def show_log(self, marker: str) -> None:
        def logged() -> list[str]:
            running = self.proxy.poll() is None
            log = self.log.read_text()
            if not running:
                raise Failure(f"mcring exited with status {self.proxy.returncode}:\n{log}")
            return [line for line in log.split("\n")[:-1] if marker in line]

        wait_until(lambda: bool(logged()), f"mcring to log {marker!r}")
        print(f"   mcring logs: {logged()[0]}")

    def holdings(self) -> dict[str, set[str]]:
        return {name: keys_at(port) for name, port in self.servers.items()}


def show_shares(holdings: dict[str, set[str]]) -> None:
    for name, keys in holdings.items():
        print(f"   {name}  {len(keys):4} keys  {'#' * round(len(keys) / 10)}")


def start(pool: Pool) -> None:
    print("1. Start three memcached servers, and mcring in front of them.\n")
    for _ in range(3):
        pool.add_server()
    for line in pool.config.read_text().splitlines():
        print(f"   {line}")
    print()
    pool.start_proxy()
    pool.show_log("ready: ")


def fill(pool: Pool) -> dict[str, set[str]]:
    print(f"\n2. Store {len(KEYS)} keys through mcring, then ask each server which it has.\n")
    store(pool.port, KEYS)
    holdings = pool.holdings()
    for key in KEYS[:6]:
        print(f"   {key} is on", *(name for name, keys in holdings.items() if key in keys))
    print("   ...\n")
    show_shares(holdings)
    return holdings


def grow(pool: Pool, before: dict[str, set[str]]) -> None:
    print("\n3. Add a fourth server to the file, and send mcring SIGHUP.\n")
    pool.add_server()
    pool.proxy.send_signal(signal.SIGHUP)
    pool.show_log("reloaded: ")

    print("\n4. Empty the servers, store the same keys again, and compare.\n")
    if ask(pool.port, "flush_all\r\n") != ["OK"]:
        raise Failure("the servers were not emptied")
    store(pool.port, KEYS)
    after = pool.holdings()
    show_shares(after)
    arrivals = {name: len(keys - before.get(name, set())) for name, keys in after.items()}
    moved = sum(arrivals.values())
    among_old = sum(arrivals[name] for name in before)
    hashes = [zlib.crc32(key.encode()) for key in KEYS]
    by_modulo = sum(value % len(before) != value % len(after) for value in hashes)
    print(f"\n   {moved} of {len(KEYS)} keys moved: {moved - among_old} to the new server, "
          f"and {among_old} between the old ones.")
    print(f"   With hash % n in place of a ring, {by_modulo} would have moved.")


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
    arguments = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    try:
        with ExitStack() as cleanup:
            pool = Pool(arguments.mcring, cleanup)
            start(pool)
            grow(pool, fill(pool))
            if arguments.keep:
                stay_up(pool)
    except KeyboardInterrupt:
        pass
    except (Failure, OSError) as error:
        sys.exit(f"demo: {error}")
    print("\nStopped mcring and its servers, and removed their files.")


if __name__ == "__main__":
    main()
