"""The admin listener: its limits, its probes, and the `admin` setting."""

import contextlib
import ctypes
import os
import resource
import select
import socket
import subprocess

import psutil
import pytest

from harness import PATIENCE, SANITIZER, Client, accepts, in_background, pool, wait_until
from harness.admin import Metrics, fetch

PAGES = ["/", "/status.json", "/metrics", "/healthz", "/readyz"]
VISITS_MAX = 16
PTRACE_ATTACH, PTRACE_DETACH = 16, 17
WAIT_FOR_THREADS = 0x40000000  # __WALL


def start(rig, servers=(), **config):
    address = rig.address()
    return rig.proxy(servers or [rig.address()], admin=address, **config), address


def probe(address, path):
    return fetch(address, path)[:2]


def exchange(address, request):
    """All that comes back before the proxy hangs up, which it may do while we send."""
    with Client(address) as client:
        with contextlib.suppress(ConnectionError):
            client.send(request)
        return client.rest()


def listening_ports(proxy):
    sockets = psutil.Process(proxy.process.pid).connections("tcp")
    return {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}


def port_of(address):
    return int(address.rpartition(":")[2])


@pytest.fixture(scope="module")
def admin(module_rig):
    return start(module_rig)[1]


# Requests


@pytest.mark.parametrize("path", PAGES)
def test_a_page_answers_get_and_head(admin, path):
    page = fetch(admin, path + "?ignored=1")
    assert page.status == 200
    assert int(page.headers["Content-Length"]) == len(page.text.encode()) > 0
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert "Access-Control-Allow-Origin" not in page.headers

    head, _, body = exchange(admin, b"HEAD %s HTTP/1.1\r\n\r\n" % path.encode()).partition(
        b"\r\n\r\n"
    )
    assert head.startswith(b"HTTP/1.1 200 ")
    assert body == b""


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"])
def test_other_methods_are_refused(admin, method):
    for path in PAGES:
        page = fetch(admin, path, method)
        assert (page.status, page.headers["Allow"]) == (405, "GET, HEAD")
        assert "read-only" in page.text


@pytest.mark.parametrize("path", ["/metric", "/metrics/", "/../metrics", "/%3Cb%3E"])
def test_a_missing_page_lists_the_others_and_echoes_nothing(admin, path):
    page = fetch(admin, path)
    assert page.status == 404
    assert page.text.splitlines() == ["no such page; there are:", *PAGES]


@pytest.mark.parametrize(
    "request_bytes, status",
    [
        (b"get key\r\n", 400),
        (b"\x16\x03\x01\x00\x05hello\r\n", 400),
        (b"BREW / HTTP/1.1\r\n\r\n", 405),
        (b"CONNECT localhost HTTP/1.1\r\n\r\n", 405),
        (b"GET /%s HTTP/1.1\r\n\r\n" % (b"a" * 17_000), 400),
        (b"GET /healthz HTTP/1.1\r\nA: %s\r\n\r\n" % (b"a" * 15_000), 200),
        (b"GET /healthz HTTP/1.1\r\nA: %s\r\n\r\n" % (b"a" * 17_000), 400),
        (b"GET /healthz HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n", 413),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n", 413),
    ],
    ids="memcached tls method connect path headers large-headers body chunks".split(),
)
def test_odd_and_large_requests_are_answered_at_once(admin, request_bytes, status):
    assert exchange(admin, request_bytes).startswith(b"HTTP/1.1 %d " % status)
    assert probe(admin, "/healthz") == (200, "ok\n")


@pytest.mark.parametrize(
    "start_line", [b"GET /healthz", b"GET http://localhost/healthz", b"CONNECT localhost"]
)
def test_a_connection_carries_one_request(admin, start_line):
    request = start_line + b" HTTP/1.1\r\nProxy-Connection: keep-alive\r\n\r\n"
    assert exchange(admin, request * 3).count(b"HTTP/1.1") == 1


def test_a_visitor_that_has_stopped_sending_gets_the_whole_page(rig):
    """As `nc` does at the end of its input. The page must take several writes."""
    _, admin = start(rig, [rig.address("unix") for _ in range(20)])
    with Client(admin) as client:
        client.send(b"GET /metrics HTTP/1.0\r\n\r\n")
        client.socket.shutdown(socket.SHUT_WR)
        head, _, body = client.rest().partition(b"\r\n\r\n")
    assert len(body) > 64 << 10
    assert b"Content-Length: %d\r\n" % len(body) in head


# Limits


def test_input_without_end_is_cut_off(admin):
    """evhttp has no limit of its own on the line that gives a chunk's size."""
    with Client(admin) as client, pytest.raises(ConnectionError):
        client.send(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        for _ in range(512):
            client.send(b"0" * (64 << 10))
    assert probe(admin, "/healthz") == (200, "ok\n")


@pytest.mark.long
def test_a_request_that_trickles_in_is_cut_off(admin):
    with Client(admin) as client, contextlib.suppress(ConnectionError):
        client.send(b"GET /healthz HTTP/1.1\r\nA: ")
        for _ in range(int(PATIENCE * 2)):
            if select.select([client.socket], [], [], 0.5)[0]:
                assert client.rest() == b""
                return
            client.send(b"a")
        pytest.fail("the connection is still open")


def test_idle_visitors_are_few_and_keep_out_neither_probes_nor_clients(rig):
    proxy, admin = start(rig)
    before = proxy.descriptors()
    proxy.freeze()
    visitors = [proxy.connect(admin) for _ in range(3 * VISITS_MAX)]
    proxy.thaw()

    assert proxy.connect().ask(b"version\r\n").startswith(b"VERSION ")
    # One is that client's. Another may be counted as it closes, and again as its successor opens.
    assert proxy.descriptors() - before <= VISITS_MAX + 2
    assert probe(admin, "/readyz") == (200, "ok\n")
    assert visitors[0].rest() == b""


def test_visitors_that_vanish_leave_nothing_behind(rig):
    proxy, admin = start(rig)
    before = proxy.descriptors()
    for sent in [b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n", b"nonsense\r\n"] * 10:
        for leave in Client.close, Client.reset:
            visitor = Client(admin)
            visitor.send(sent)
            leave(visitor)
    assert probe(admin, "/healthz") == (200, "ok\n")
    wait_until(lambda: proxy.descriptors() == before, "the visitors' sockets to close")


# Probes


def test_a_dead_cache_leaves_the_proxy_healthy_and_ready(rig):
    server = rig.memcached()
    proxy, admin = start(rig, [server])
    server.kill()
    assert proxy.fetch([b"k"]) == {}
    assert Metrics(admin).by("server_state", "state") in ({"failing": 1}, {"out": 1})
    assert probe(admin, "/healthz") == probe(admin, "/readyz") == (200, "ok\n")


def test_health_reads_the_variable_as_the_proxy_does(rig):
    """A file of variables that was saved with CRLF leaves a CR at the end of each."""
    variable = ["env", f"MCRING_ADMIN= {rig.address()}\r"]
    rig.proxy([rig.address()], variable)
    assert subprocess.check_output([*variable, rig.binary, "health"], timeout=PATIENCE) == b"ok\n"


def test_a_draining_proxy_is_healthy_but_not_ready(rig):
    server = rig.scripted()
    proxy, admin = start(rig, [server])
    client = proxy.connect()
    client.send(b"get k\r\n")
    request = server.next_request()
    proxy.process.terminate()
    proxy.wait_for_log("stopping")

    assert probe(admin, "/readyz") == (503, "draining\n")
    assert probe(admin, "/healthz") == (200, "ok\n")
    assert Metrics(admin).total("ready") == 0

    proxy.connect(admin)
    request.answer(b"END\r\n")
    assert client.rest() == b"END\r\n"
    assert proxy.wait() == 0


@contextlib.contextmanager
def halted(thread):
    """Stops one thread of a child, as a debugger does. A signal would stop them all."""
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    if ptrace(PTRACE_ATTACH, thread, None, None) != 0:
        pytest.skip(f"ptrace: {os.strerror(ctypes.get_errno())}")
    try:
        os.waitpid(thread, WAIT_FOR_THREADS)
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)


@pytest.mark.skipif(bool(SANITIZER), reason="takes seconds, so it runs once")
def test_one_stuck_worker_fails_the_health_check_until_it_turns_again(rig):
    proxy, admin = start(rig, threads=2)
    threads = [thread.id for thread in psutil.Process(proxy.process.pid).threads()]
    worker = next(each for each in threads if "worker" in psutil.Process(each).name())

    with halted(worker):
        wait_until(lambda: fetch(admin, "/healthz").status != 200, "the worker to be missed")
        assert probe(admin, "/healthz") == (503, "a worker thread is stuck\n")
        assert Metrics(admin).total("healthy") == 0

    wait_until(lambda: fetch(admin, "/healthz").status == 200, "the worker to answer")


# The setting


def test_reloads_open_move_and_close_the_pages(rig):
    proxy = rig.proxy([rig.address()])
    assert listening_ports(proxy) == {port_of(proxy.address)}
    first, second = rig.address(), rig.address("ipv6")

    assert first in proxy.reload(admin=first)
    visitor = proxy.connect(first)
    visitor.send(b"GET /readyz HTTP/1.1\r\n")
    assert probe(first, "/readyz") == (200, "ok\n")

    proxy.reload(admin=second)
    assert probe(second, "/readyz") == (200, "ok\n")
    assert not accepts(first)
    assert visitor.finish(b"\r\n").endswith(b"\r\n\r\nok\n")

    proxy.reload(admin="off")
    assert listening_ports(proxy) == {port_of(proxy.address)}


@pytest.mark.parametrize("blocked", ["admin", "listen"])
def test_a_reload_that_cannot_bind_moves_neither_pages_nor_listeners(rig, blocked):
    proxy, admin = start(rig)
    proxy.config |= {"admin": rig.address(), "listen": rig.address()}
    proxy.write()
    with socket.create_server(("127.0.0.1", port_of(proxy.config[blocked]))):
        logged = proxy.hang_up()

    assert f"{proxy.config[blocked]}: Address already in use" in logged
    assert "reload failed" in logged
    assert listening_ports(proxy) == {port_of(proxy.address), port_of(admin)}
    assert Metrics(admin).total("last_reload_successful") == 0


def test_a_taken_address_stops_the_start(rig):
    taken = rig.scripted().address
    proxy = rig.launch({"admin": taken, "pools": {"main": pool([rig.address()])}})
    assert proxy.wait() == 1
    assert f"admin pages on {taken}: Address already in use" in "\n".join(proxy.log())


def test_the_variable_is_a_default_that_the_file_overrides(rig):
    default, written = rig.address(), rig.address()
    proxy = rig.proxy([rig.address()], wrapper=["env", f"MCRING_ADMIN={default}"])
    assert probe(default, "/healthz") == (200, "ok\n")
    proxy.reload(admin=written)
    assert listening_ports(proxy) == {port_of(proxy.address), port_of(written)}
    proxy.reload(admin=False)
    assert listening_ports(proxy) == {port_of(proxy.address)}


@pytest.mark.parametrize(
    "value, complaint",
    [
        ("/run/admin.sock", "not served on a unix socket"),
        ("admin.example:9150", "a host name cannot be used here"),
        ("127.0.0.1:11211", "overlaps the listener"),
        ("0.0.0.0:11211", "overlaps the listener"),
        ("9150", "a port needs a host; write an address such as 127.0.0.1:9150"),
        *[
            (value, "write an address such as 127.0.0.1:9150")
            for value in (":9150", "true", "On", "http://127.0.0.1:9150", "127.0.0.1:9150/metrics")
        ],
    ],
)
def test_check_says_what_is_wrong_with_an_address(binary, tmp_path, value, complaint):
    path = tmp_path / "mcring.yaml"
    path.write_text(f"pools: {{main: {{servers: [127.0.0.1:11301]}}}}\nadmin: {value}\n")
    result = subprocess.run(
        [binary, "check", "-c", path], capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 1
    assert f"{path}:2:" in result.stderr
    assert complaint in result.stderr


def test_a_visitor_waits_while_there_is_no_descriptor_for_it(rig):
    proxy = rig.proxy(rig.servers(1), admin=rig.address())
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    page = in_background(fetch, proxy.config["admin"], "/healthz")
    proxy.wait_for_log("cannot accept a visitor")
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)
    assert page.result(PATIENCE).status == 200
