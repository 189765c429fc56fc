"""What reads `lru_crawler metadump` does so on every version of memcached, and harms none."""

import contextlib
import queue
import signal
import socket
import subprocess
import threading

import pytest
import yaml
from harness import PATIENCE, Client, in_background, pool, wait_until, wait_until_steady
from harness.resize import SWEEPING, resize, start

FRAGILE, STURDY, NEWEST = b"1.6.25", b"1.6.26", b"1.6.45"
CROWDED = b"ERROR Too many open connections\r\n"


def lines(keys):
    return b"".join(b"key=%s exp=-1 la=1 cas=2 fetch=no cls=1 size=70\n" % key for key in keys)


# Far more than a sweep's batch and a socket's buffer hold together.
LONG_DUMP = lines(b"%0250d" % n for n in range(30_000))


class Dumper:
    """A server of any version that answers `version`, `stats` and a dump, and nothing else.

    It sends `dump`, waits for `may_end`, sends END, and says in `endings` whether all was taken.
    """

    def __init__(self, address, version, dump):
        self.address = address
        self.has_begun, self.may_end = threading.Event(), threading.Event()
        self.may_end.set()
        self.endings = queue.Queue()
        self._version, self._dump = version, dump
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        self._accepting = in_background(self._accept)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                in_background(self._serve, self._listener.accept()[0])

    def _serve(self, connection):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as requests:
            for request in requests:
                if request == b"version\r\n":
                    connection.sendall(b"VERSION %s\r\n" % self._version)
                elif request == b"stats\r\n":
                    connection.sendall(b"STAT uptime 1\r\nEND\r\n")
                elif request.startswith(b"lru_crawler metadump"):
                    self.endings.put(self._list(connection))

    def _list(self, connection):
        try:
            connection.sendall(self._dump)
            self.has_begun.set()
            self.may_end.wait(PATIENCE)
            connection.sendall(b"END\r\n")
        except ConnectionError:
            return "hung up"
        return "read to the end"

    def ending(self):
        return self.endings.get(timeout=PATIENCE)

    def close(self):
        self.may_end.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.result(PATIENCE)
        self._listener.close()


@pytest.fixture
def dumper(rig):
    with contextlib.ExitStack() as cleanup:
        yield lambda version, dump: cleanup.enter_context(
            contextlib.closing(Dumper(rig.address("unix"), version, dump))
        )


def config_file(rig, servers, name="dumps.yaml", **settings):
    path = rig.directory / name
    path.write_text(yaml.safe_dump({"pools": {"main": pool(servers, **settings)}}))
    return path


def detect_command(rig, servers, **settings):
    addresses = [server.address for server in servers]
    return [rig.binary, "detect", "-c", config_file(rig, addresses, **settings)]


def detect(rig, servers, **settings):
    command = detect_command(rig, servers, **settings)
    return subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)


BY_VERSION = pytest.mark.parametrize(
    "version, ending",
    [(b"1.6.18", "read to the end"), (FRAGILE, "read to the end"), (STURDY, "hung up")],
)


@BY_VERSION
def test_detect_hangs_up_only_on_a_server_that_survives_it(rig, dumper, version, ending):
    servers = [dumper(version, LONG_DUMP), dumper(version, LONG_DUMP)]
    assert "of 3000 keys" in detect(rig, servers).stdout
    assert [server.ending() for server in servers] == [ending, ending]


@BY_VERSION
def test_a_sweep_hangs_up_only_on_a_server_that_survives_it(rig, dumper, version, ending):
    old = dumper(version, LONG_DUMP)
    proxy = start(rig, [old.address])
    resize(proxy, [rig.memcached()], **SWEEPING)
    assert old.ending() == ending


@pytest.mark.needs("dump")
@pytest.mark.long
def test_a_real_server_survives_a_sample_that_ends_just_before_its_keys_do(rig):
    """A sparse hash table gives the reader time to hang up before the last few keys are sent."""
    servers = [rig.memcached(rig.address("unix"), ["-o", "hashpower=23"]) for _ in range(2)]
    for count in (1517, 1521, 1525):
        for server in servers:
            server.store({b"%d" % n: b"v" for n in range(count)})
        assert "of 3000 keys" in detect(rig, servers).stdout
        assert [server.stat("curr_items") for server in servers] == [count, count]


def test_a_signal_does_not_cut_short_the_dump_of_a_fragile_server(rig, dumper):
    server = dumper(FRAGILE, b"")
    server.may_end.clear()
    command = detect_command(rig, [server, dumper(FRAGILE, b"")])
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        assert server.has_begun.wait(PATIENCE)
        process.send_signal(signal.SIGTERM)
        wait_until_steady(process.poll, "detect")
        server.may_end.set()
        assert server.ending() == "read to the end"
        assert process.wait(PATIENCE) == -signal.SIGTERM


def test_a_silent_crawler_is_given_up_on(rig, dumper):
    silent = dumper(STURDY, b"")
    silent.may_end.clear()
    result = detect(rig, [silent, dumper(STURDY, b"")], timeout="500ms")
    assert f"{silent.address}: it listed nothing for 2500 ms" in result.stderr


def test_a_proxy_that_stops_lets_a_fragile_server_finish_its_dump(rig, dumper):
    old = dumper(FRAGILE, lines([b"k"]))
    old.may_end.clear()
    proxy = start(rig, [old.address])
    resize(proxy, [rig.memcached()], **SWEEPING)
    assert old.has_begun.wait(PATIENCE)
    stopping = in_background(proxy.stop)
    wait_until_steady(proxy.log, "the stop")
    old.may_end.set()
    assert old.ending() == "read to the end"
    stopping.result(PATIENCE)


def test_detect_takes_a_dump_that_starts_with_ok_and_skips_the_items_of_mcring(rig, dumper):
    def dump(first):
        keys = [b"%01mcring%3Ajoined", *(b"%d" % n for n in range(first, first + 100))]
        return b"OK\r\n" + lines(keys)

    result = detect(rig, [dumper(NEWEST, dump(0)), dumper(NEWEST, dump(100))])
    assert "on 200 keys from 2 of 2 servers" in result.stdout


def test_a_sweep_takes_a_dump_that_starts_with_ok(rig, dumper):
    old = dumper(NEWEST, b"OK\r\n")
    proxy = start(rig, [old.address])
    resize(proxy, [rig.memcached()], **SWEEPING)
    proxy.wait_for_log(f"server {old.address} can be switched off: .*it holds no more keys")


def test_plan_takes_dumps_that_start_with_ok_and_skips_the_items_of_mcring(rig):
    files = [config_file(rig, [f"{name}:11211"], f"{name}.yaml") for name in "ab"]
    dump = b"OK\r\n" + lines([b"a", b"%01mcring%3Ajoined", b"OK"]) + b"END\r\n"
    command = [rig.binary, "plan", *files, "--json", "--keys", "-"]
    result = subprocess.run(command, input=dump * 2, capture_output=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, b"")
    assert yaml.safe_load(result.stdout)["pools"]["main"]["keys"] == 4


def test_a_sweep_tries_again_when_the_server_is_at_its_connection_limit(rig, dumper):
    old = dumper(NEWEST, CROWDED)
    proxy = start(rig, [old.address])
    resize(proxy, [rig.memcached()], **SWEEPING)
    proxy.wait_for_log("cannot sweep server .* yet: it is at its connection limit; trying again")


@pytest.mark.needs("auth_file")
def test_detect_names_a_server_that_requires_a_login(rig):
    (rig.directory / "users").write_text("user:password\n")
    server = rig.memcached(options=["-Y", str(rig.directory / "users")])
    result = detect(rig, [server, rig.memcached()])
    assert f"{server.address}: it requires authentication (memcached's -Y)" in result.stderr


@pytest.mark.parametrize("family", ["ipv4", "unix"])
@pytest.mark.needs("1.6.0")
def test_detect_names_a_server_at_its_connection_limit(rig, family):
    server = rig.memcached(rig.address(family), options=["-c", "40"])
    with contextlib.ExitStack() as clients:

        def is_refused():
            try:
                return clients.enter_context(Client(server.address)).ask(b"get k\r\n") == CROWDED
            except ConnectionError:
                return True

        wait_until(is_refused, "the limit")
        result = detect(rig, [server, rig.memcached()])
    assert f"{server.address}: it is at its connection limit (memcached's -c)" in result.stderr


def test_detect_names_a_limit_that_is_reached_after_its_first_question(rig, dumper):
    server = dumper(NEWEST, CROWDED)
    result = detect(rig, [server, rig.memcached()])
    assert f"{server.address}: it is at its connection limit" in result.stderr
