"""How the servers and each proxy are configured: one worker thread, on loopback only."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from processes import LOOPBACK, Service, reserved_port, serving

MCRING = "mcring"
BASELINE = "baseline"
TWEMPROXY = "twemproxy"
MEMCACHED_PROXY = "memcached-proxy"
PEERS = (TWEMPROXY, MEMCACHED_PROXY)


@dataclass(frozen=True)
class Site:
    """Where a proxy runs."""

    directory: Path
    port: int
    stats_port: int
    server_ports: list[int]

    def write(self, name: str, lines: list[str]) -> str:
        path = self.directory / name
        path.write_text("\n".join(lines) + "\n")
        return str(path)


@dataclass(frozen=True)
class Proxy:
    name: str
    program: str


def memcached_arguments(port: int) -> list[str]:
    # Root must name a user, and for everyone else the option is ignored.
    return ["-l", LOOPBACK, "-p", str(port), "-U", "0", "-t", "1", "-u", "root"]


def mcring_arguments(site: Site) -> list[str]:
    lines = [
        f"listen: {LOOPBACK}:{site.port}",
        "threads: 1",
        "pools:",
        "  main:",
        "    servers:",
        *(f"      - {LOOPBACK}:{port}" for port in site.server_ports),
    ]
    return ["-c", site.write("mcring.yml", lines)]


def twemproxy_arguments(site: Site) -> list[str]:
    lines = [
        "main:",
        f"  listen: {LOOPBACK}:{site.port}",
        "  distribution: ketama",
        "  hash: fnv1a_64",
        "  servers:",
        *(f"    - {LOOPBACK}:{port}:1" for port in site.server_ports),
    ]
    return [
        f"--conf-file={site.write('twemproxy.yml', lines)}",
        # A large value fits in one buffer, and small ones cost no more than with the default.
        "--mbuf-size=131072",
        f"--stats-addr={LOOPBACK}",
        f"--stats-port={site.stats_port}",
        f"--pid-file={site.directory / 'twemproxy.pid'}",
        "--output=/dev/stderr",
    ]


def memcached_proxy_arguments(site: Site) -> list[str]:
    # memcached splits its options at commas and colons, which the checkout's path may hold.
    script = shutil.copy(Path(__file__).with_name("memcached_proxy.lua"), site.directory)
    ports = "_".join(map(str, site.server_ports))
    return [
        *memcached_arguments(site.port),
        # It takes a whole pipeline in one turn, and runs no threads for a cache that stays empty.
        "--max-reqs-per-event=1000",
        "--extended=no_lru_maintainer,no_lru_crawler,no_hashexpand,no_slab_reassign",
        f"--extended=proxy_config={script},proxy_arg={ports}",
    ]


ARGUMENTS: dict[str, Callable[[Site], list[str]]] = {
    MCRING: mcring_arguments,
    BASELINE: mcring_arguments,
    TWEMPROXY: twemproxy_arguments,
    MEMCACHED_PROXY: memcached_proxy_arguments,
}


@contextlib.contextmanager
def running_server(program: str, core: int) -> Iterator[Service]:
    with reserved_port() as port:
        command = [program, *memcached_arguments(port), "-m", "256"]
        with serving("memcached", command, port, core) as server:
            yield server


@contextlib.contextmanager
def running_proxy(proxy: Proxy, servers: list[Service], core: int) -> Iterator[Service]:
    with (
        tempfile.TemporaryDirectory(prefix="mcring-bench-") as directory,
        reserved_port() as port,
        reserved_port() as stats_port,
    ):
        site = Site(Path(directory), port, stats_port, [server.port for server in servers])
        command = [proxy.program, *ARGUMENTS[proxy.name](site)]
        with serving(proxy.name, command, port, core) as service:
            yield service
