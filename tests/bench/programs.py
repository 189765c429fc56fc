"""How the servers and each proxy are configured: on loopback only, and as a rule one thread."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from processes import LOOPBACK, BenchError, Cores, Service, reserved_port, serving

MCRING = "mcring"
BASELINE = "baseline"
HANDOVER = "handover"
TLS = "tls"
TWO_THREADS = "two-threads"
ZONES = "zones"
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
    pool_settings: tuple[str, ...] = ()  # only for the plain mcring


def mcring_with(program: str, setting: str, value: str) -> dict[str, Proxy]:
    """By the value of a pool's setting: mcring with it off, as by default, and with that value."""
    variants = {"off": Proxy(MCRING, program)}
    variants.setdefault(value, Proxy(MCRING, program, (f"{setting}: {json.dumps(value)}",)))
    return variants


def memcached_arguments(port: int) -> list[str]:
    # Root must name a user, and for everyone else the option is ignored.
    return ["-l", LOOPBACK, "-p", str(port), "-U", "0", "-t", "1", "-u", "root"]


def mcring_arguments(
    site: Site, pool_settings: Sequence[str] = (), tls: str = "", threads: int = 1
) -> list[str]:
    """A baseline gets this file too, so by default it has only what the first release knows."""
    address = f"{LOOPBACK}:{site.port}"
    lines = [
        f"listen: {{address: '{address}', tls: {tls}}}" if tls else f"listen: {address}",
        f"threads: {threads}",
        "pools:",
        "  main:",
        *(f"    {setting}" for setting in pool_settings),
        "    servers:",
        *(f"      - {LOOPBACK}:{port}" for port in site.server_ports),
    ]
    return ["-c", site.write("mcring.yml", lines)]


def with_tls_listener(site: Site) -> list[str]:
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=bench"
    files = ["-out", "bench.pem", "-keyout", "bench.key"]
    subprocess.run([*make.split(), *files], cwd=site.directory, capture_output=True, check=True)
    return mcring_arguments(site, tls="{cert: bench.pem, key: bench.key}")


def without_last_server(site: Site) -> list[str]:
    return mcring_arguments(replace(site, server_ports=site.server_ports[:-1]))


def add_last_server(mcring: Service, site: Site, sweep_after: str) -> None:
    """Begins a handover that outlasts any measurement, unless a sweep ends it."""
    mcring.wait_for_log("ready: ")
    mcring_arguments(site, ["handover: 24h", f"sweep_after: {sweep_after}"])
    os.kill(mcring.pid, signal.SIGHUP)
    mcring.wait_for_log("keys are handed over")


def with_two_zones(site: Site) -> list[str]:
    """Each has half of the servers, and the proxy runs in the first."""
    servers = [f"{LOOPBACK}:{port}" for port in site.server_ports]
    half = len(servers) // 2
    lines = [
        f"listen: {LOOPBACK}:{site.port}",
        "threads: 1",
        "control: control.sock",
        "zone: a",
        "pools:",
        "  main:",
        "    zones:",
        f"      a: {{servers: {servers[:half]}}}",
        f"      b: {{servers: {servers[half:]}}}",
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
    HANDOVER: without_last_server,
    TLS: with_tls_listener,
    TWO_THREADS: lambda site: mcring_arguments(site, threads=2),
    TWEMPROXY: twemproxy_arguments,
    MEMCACHED_PROXY: memcached_proxy_arguments,
}


@contextlib.contextmanager
def running_server(program: str, core: int, megabytes: int = 256) -> Iterator[Service]:
    with reserved_port() as port:
        command = [program, *memcached_arguments(port), "-m", str(megabytes)]
        with serving("memcached", command, port, core) as server:
            yield server


@contextlib.contextmanager
def delayed(
    program: str, microseconds: int, servers: list[Service], core: int
) -> Iterator[list[Service]]:
    """The same servers, reached through a relay that adds that time to each round trip."""
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(reserved_port()) for _ in servers]
        command = [program, str(microseconds)]
        for port, server in zip(ports, servers):
            command += [str(port), str(server.port)]
        with serving("delay", command, ports[-1], core) as relay:
            yield [replace(relay, port=port) for port in ports]


@contextlib.contextmanager
def prepared_site(servers: list[Service]) -> Iterator[Site]:
    with (
        tempfile.TemporaryDirectory(prefix="mcring-bench-") as directory,
        reserved_port() as port,
        reserved_port() as stats_port,
    ):
        yield Site(Path(directory), port, stats_port, [server.port for server in servers])


@contextlib.contextmanager
def running_proxy(proxy: Proxy, servers: list[Service], core: Cores) -> Iterator[Service]:
    with prepared_site(servers) as site:
        if proxy.pool_settings:
            arguments = mcring_arguments(site, proxy.pool_settings)
        else:
            arguments = (with_two_zones if proxy.name == ZONES else ARGUMENTS[proxy.name])(site)
        with serving(proxy.name, [proxy.program, *arguments], site.port, core) as service:
            if proxy.name == ZONES:
                service.wait_for_log("ready: ")
                wait = [proxy.program, "wait", "--timeout=60s", *arguments]
                if subprocess.run(wait, stdout=subprocess.DEVNULL).returncode != 0:
                    raise BenchError("the zones did not become readable")
            if proxy.name == HANDOVER:
                add_last_server(service, site, sweep_after="off")
            yield service
