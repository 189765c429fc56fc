"""Starting, stopping, worker threads and the log."""

import re
import signal
import socket
import stat
import time
from pathlib import Path

import psutil
import pytest
from harness import PATIENCE, SANITIZER, accepts, hit, in_background, pool, storage, wait_until

# The longest that a stopping proxy waits for requests in flight.
DRAIN_SECONDS = 5


def failed_start(rig, **config):
    """The log of a proxy that must refuse to start."""
    proxy = rig.launch({"pools": {"main": pool([rig.address()])}, **config})
    assert proxy.wait() == 1
    log = "\n".join(proxy.log())
    assert "ready: " not in log
    return log


def with_request_in_flight(rig, **config):
    server = rig.scripted()
    proxy = rig.proxy([server], **config)
    client = proxy.connect()
    client.send(b"get k\r\n")
    return proxy, client, server.next_request()


def test_it_starts_before_its_servers_do(rig):
    address = rig.address()
    proxy = rig.proxy([address])
    assert proxy.fetch([b"k"]) == {}
    server = rig.memcached(address)
    wait_until(lambda: proxy.exchange(storage(b"k", b"x")) == b"STORED\r\n", "the server's use")
    assert server.fetch([b"k"]) == {b"k": b"x"}


def test_a_bad_file_stops_the_start(rig):
    assert re.search(r"\.yaml:\d+:\d+: .*thraeds", failed_start(rig, thraeds=2))


@pytest.mark.parametrize("family", ["ipv4", "ipv6", "unix"])
def test_a_second_proxy_cannot_take_an_address_in_use(rig, family):
    first, _ = rig.cluster(1, listen=rig.address(family))
    assert first.address in failed_start(rig, listen=first.address)
    first.store({b"k": b"x"})


def test_it_restarts_at_once_on_the_same_port(rig):
    first, servers = rig.cluster(1)
    first.connect().set(b"k", b"x")
    first.process.terminate()
    assert first.wait() == 0
    assert rig.proxy(servers, listen=first.address).fetch([b"k"]) == {b"k": b"x"}


def test_a_unix_socket_replaces_a_stale_one_has_its_mode_and_is_removed_at_exit(rig):
    path = Path(rig.address("unix"))
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))

    proxy, _ = rig.cluster(1, listen=[{"address": str(path), "mode": "0660"}])

    proxy.store({b"k": b"x"})
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    proxy.process.terminate()
    assert proxy.wait() == 0
    assert not path.exists()


def test_a_reload_changes_the_mode_of_a_unix_socket_or_says_why_not(rig):
    path = Path(rig.address("unix"))
    proxy, _ = rig.cluster(1, listen=[{"address": str(path), "mode": "0660"}])
    proxy.reload(listen=[{"address": str(path), "mode": "0600"}])
    assert "keeps its mode until the next start" in proxy.reload(listen=str(path))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.unlink()
    assert "cannot change the mode" in proxy.reload(listen=[{"address": str(path), "mode": "0640"}])


@pytest.mark.skipif(SANITIZER == "address", reason="its check for leaks needs a descriptor")
def test_too_few_descriptors_for_the_threads_stop_the_start(rig):
    config = {"pools": {"main": pool([rig.address()])}, "threads": 64}
    # One of these runs out at each descriptor that a worker opens.
    for limit in range(40, 45):
        proxy = rig.launch(config, ["prlimit", f"--nofile={limit}"])
        assert proxy.wait() == 1
        # A coverage build goes on to say that it cannot write its counts.
        log = [line for line in proxy.log() if not line.startswith("profiling:")]
        assert "Too many open files" in log[-1]


def test_a_file_in_the_place_of_a_unix_socket_is_left_alone(rig):
    path = Path(rig.address("unix"))
    path.write_text("precious")
    assert str(path) in failed_start(rig, listen=str(path))
    assert path.read_text() == "precious"


@pytest.mark.threaded
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_stopping_answers_what_is_in_flight_and_accepts_nobody_new(rig, number):
    proxy, client, request = with_request_in_flight(rig, threads=2)

    proxy.process.send_signal(number)
    proxy.wait_for_log("stopping")
    wait_until(lambda: not accepts(proxy.address), "the listener to close")
    request.answer(hit(b"k", b"x") + b"END\r\n")

    assert client.rest() == hit(b"k", b"x") + b"END\r\n"
    assert proxy.wait() == 0


def test_stopping_delivers_a_reply_that_the_client_is_still_reading(rig):
    proxy, _ = rig.cluster(1)
    value = bytes(1_000_000)
    client = proxy.connect()
    client.set(b"k", value)
    client.send(b"get" + b" k" * 30 + b"\r\n")
    start = client.read(100)

    proxy.process.terminate()
    proxy.wait_for_log("stopping")

    assert start + client.rest() == hit(b"k", value) * 30 + b"END\r\n"
    assert proxy.wait() == 0


@pytest.mark.threaded
def test_stopping_does_not_wait_for_idle_clients(rig):
    proxy, _ = rig.cluster(1, threads=2)
    clients = [proxy.connect() for _ in range(4)]
    for client in clients:
        client.set(b"k", b"x")

    start = time.monotonic()
    proxy.process.terminate()

    assert [client.rest() for client in clients] == [b""] * 4
    assert time.monotonic() - start < DRAIN_SECONDS - 0.5
    assert proxy.wait() == 0


@pytest.mark.long
def test_stopping_gives_up_on_a_server_that_never_answers(rig):
    proxy, _, _ = with_request_in_flight(rig)
    proxy.process.terminate()
    assert proxy.wait() == 0


def test_a_second_signal_ends_the_wait(rig):
    proxy, client, _ = with_request_in_flight(rig)
    start = time.monotonic()
    proxy.process.terminate()
    proxy.wait_for_log("stopping")

    proxy.process.terminate()

    client.rest()
    assert time.monotonic() - start < DRAIN_SECONDS - 0.5
    assert proxy.wait() == 0


@pytest.mark.threaded
def test_sighup_while_stopping_changes_nothing(rig):
    proxy, client, request = with_request_in_flight(rig, threads=2)
    proxy.process.terminate()
    proxy.wait_for_log("stopping")

    proxy.process.send_signal(signal.SIGHUP)
    request.answer(b"END\r\n")

    assert client.rest() == b"END\r\n"
    assert proxy.wait() == 0


@pytest.mark.threaded
def test_stopping_under_load_acknowledges_every_write_that_it_made(rig):
    proxy, [server] = rig.cluster(1, threads=3)
    server.store({b"count": b"0"})

    def count_until_closed(client):
        acknowledged = 0
        try:
            while True:
                client.send(b"incr count 1\r\n")
                if not (line := client.line()):
                    return acknowledged
                assert re.fullmatch(rb"\d+\r\n", line)
                acknowledged += 1
        except ConnectionError:
            return acknowledged

    loads = [in_background(count_until_closed, proxy.connect()) for _ in range(6)]
    wait_until(lambda: server.stat("incr_hits") > 200, "the load to start")
    proxy.process.terminate()

    assert proxy.wait() == 0
    assert sum(job.result(PATIENCE) for job in loads) == server.stat("incr_hits")


@pytest.mark.threaded
def test_clients_are_spread_over_the_workers(rig):
    proxy, [server] = rig.cluster(1, threads=3)
    for n in range(60):
        proxy.connect().set(b"%d" % n, b"x")

    assert proxy.stat("threads") == 3
    assert psutil.Process(proxy.process.pid).num_threads() > 3
    assert server.stat("curr_connections") >= 3 + 1  # Each worker's own, and this test's.


@pytest.mark.threaded
def test_a_write_on_one_worker_is_read_on_the_others(rig):
    proxy, _ = rig.cluster(threads=3)
    clients = [proxy.connect() for _ in range(6)]
    for n, writer in enumerate(clients * 5):
        writer.set(b"k", b"%d" % n)
        assert {reader.get(b"k") for reader in clients} == {b"%d" % n}


def test_automatic_threads_follow_the_cpus_available(rig):
    cpu = str(psutil.Process().cpu_affinity()[0])
    proxy, _ = rig.cluster(1, threads="auto", wrapper=["taskset", "--cpu-list", cpu])
    assert proxy.stat("threads") == 1


def test_every_log_line_has_a_time_and_a_level(rig):
    proxy, [server] = rig.cluster(1)
    server.kill()
    proxy.exchange(storage(b"k", b"x"))
    proxy.wait_for_log(f"(warning|error) .*{server.address}")
    proxy.write('"two\\nlines": 1\n')
    proxy.hang_up()

    for line in proxy.log():
        assert re.match(r"\d{4}-\d\d-\d\dT[\d:.]+Z (info|warning|error) \S", line)


def test_what_peers_cause_cannot_flood_the_log(rig):
    proxy = rig.proxy([rig.address()])
    for _ in range(300):
        proxy.exchange(b"\x80" + bytes(23))
        proxy.exchange(b"get k\r\n")
    assert len(proxy.log()) < 100
