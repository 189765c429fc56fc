"""src/etcd against real etcd, through etcd_driver.c."""

import base64
import json
import os
import queue
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from harness import PATIENCE, accepts, wait_until
from harness.certificates import Authority
from harness.memcached import freeze


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class Node:
    def __init__(self, rig, folder, scheme):
        self.address = rig.address()
        self.url, self.peer = f"{scheme}://{self.address}", f"http://{rig.address()}"
        self.name = self.address.split(":")[1]
        self.folder = folder / self.name

    def start(self, nodes, options):
        settings = {
            "name": self.name,
            "data-dir": self.folder,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer,
            "initial-advertise-peer-urls": self.peer,
            "initial-cluster": ",".join(f"{node.name}={node.peer}" for node in nodes),
            "heartbeat-interval": 20,
            "election-timeout": 200,
            "bcrypt-cost": 4,
            **options,
        }
        command = ["etcd", *(f"--{key}={value}" for key, value in settings.items())]
        # etcd 3.4 starts on Arm only with this.
        environment = {**os.environ, "ETCD_UNSUPPORTED_ARCH": "arm64"}
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def post(self, path, token="", **request):
        headers = {"Authorization": token} if token else {}
        body = json.dumps(request).encode()
        post = urllib.request.Request(f"{self.url}/v3/{path}", body, headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(post, timeout=PATIENCE) as reply:
            return json.load(reply)

    def is_ready(self):
        with suppress(urllib.error.URLError):
            return self.post("kv/range", key=encoded("k"))

    def require_logins(self):
        """The user `app` may use the keys under a/."""
        for name in "root", "app":
            self.post("auth/user/add", name=name, password="secret")
            self.post("auth/role/add", name=name)
            self.post("auth/user/grant", user=name, role=name)
        keys = {"permType": "READWRITE", "key": encoded("a/"), "range_end": encoded("a0")}
        self.post("auth/role/grant", name="app", perm=keys)
        self.post("auth/enable")

    def set_password(self, password):
        """This also ends the user's tokens."""
        token = self.post("auth/authenticate", name="root", password="secret")["token"]
        self.post("auth/user/changepw", token, name="app", password=password)


class Driver:
    def __init__(self, program, path, urls, **settings):
        self._path = path
        self._write(urls, **settings)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([program, path], stdin=pipe, stdout=pipe, text=True)
        sources = "commit", "grant", "keep_alive", "revoke", "watch", "endpoint"
        self.replies = {source: queue.Queue() for source in sources}
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _write(self, urls, resolver="127.0.0.1:1", **settings):
        cluster = {"name": "c", "etcd": urls, **settings}
        pools = {"main": {"servers": "127.0.0.1:1"}}
        self._path.write_text(json.dumps(dict(cluster=cluster, pools=pools, resolver=resolver)))

    def _read(self):
        for line in self.process.stdout:
            reply = SimpleNamespace(**json.loads(line))
            self.replies[reply.source].put(reply)

    def send(self, *calls):
        self.process.stdin.write("".join(json.dumps(call) + "\n" for call in calls))
        self.process.stdin.flush()

    def next(self, source):
        return self.replies[source].get(timeout=PATIENCE)

    def call(self, *words):
        self.send(words)
        return self.next(words[0])

    def commit(self, *steps):
        reply = self.call("commit", *steps)
        assert reply.error is None
        return reply

    def reload(self, urls, **settings):
        self._write(urls, **settings)
        self.send(["reload"])

    def connections(self):
        return psutil.Process(self.process.pid).connections("tcp")

    def stop(self):
        self.process.stdin.close()
        self._reader.join()
        self.process.stdout.close()
        assert self.process.wait() == 0


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(rig, stack, tmp_path):
    def start(count=1, scheme="http", options={}):
        nodes = [Node(rig, tmp_path, scheme) for _ in range(count)]
        for node in nodes:
            node.start(nodes, options)
            stack.callback(node.kill)
        for node in nodes:
            is_ready = node.is_ready if scheme == "http" else lambda: accepts(node.address)
            wait_until(is_ready, "etcd to start")
        return nodes

    return start


@pytest.fixture
def connect(rig, stack, tmp_path):
    def connect(urls, **settings):
        program = rig.binary.parents[1] / "tests" / "etcd_driver"
        driver = Driver(program, tmp_path / "driver.yaml", urls, **settings)
        stack.callback(driver.stop)
        driver.call("endpoint")
        return driver

    return connect


@pytest.fixture
def impostor(rig, stack):
    """Answers one request with these pieces, and hangs up. Returns its port."""

    def impostor(*pieces, host="127.0.0.1"):
        port = int(rig.address().split(":")[1])
        listener = stack.enter_context(socket.create_server((host, port)))

        def answer():
            with suppress(OSError), listener.accept()[0] as peer:
                peer.recv(65536)
                for piece in pieces:
                    peer.sendall(piece)
                peer.shutdown(socket.SHUT_WR)
                while peer.recv(65536):
                    pass

        threading.Thread(target=answer, daemon=True).start()
        return port

    return impostor


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def test_transactions_read_write_and_obey_each_condition(start, connect):
    etcd = connect(start()[0].url)
    values = {"a/1": "", "a/2": "x\0", "a/3": "é" * 200_001, "a0": "y"}
    first = etcd.commit(*(["put", *pair] for pair in values.items())).revision
    second = etcd.commit(["put", "a0", "z"], ["put", "b/1", "b"]).revision
    assert etcd.commit(["get", "a0"], ["get", "none"], ["get_prefix", "a/"]).pairs == [
        ["a0", "z", first, second],
        *([key, values[key], first, first] for key in ("a/1", "a/2", "a/3")),
    ]
    for *condition, holds in [
        ("if_created_at", "a0", first, True),
        ("if_created_at", "a0", 0, False),
        ("if_created_at", "none", 0, True),
        ("if_modified_at", "a0", second, True),
        ("if_modified_at", "a0", first, False),
        ("if_modified_at", "none", 0, True),
        ("if_exists", "a0", True),
        ("if_exists", "none", False),
        ("if_none_created_after", "a", first, True),
        ("if_none_created_after", "", first, False),
        ("if_none_created_after", "b/", first, False),
        ("if_none_created_after", "none/", 0, True),
    ]:
        reply = etcd.commit(condition, ["get", "a0"])
        assert (reply.has_succeeded, len(reply.pairs)) == (holds, holds), condition
    assert etcd.commit(["delete", "a0"], ["get", "a0"]).pairs == []
    for steps in [["put", "k", "x" * 1_700_000]], [["put", "k", "x" * 3_000_000]]:
        reply = etcd.call("commit", *steps)
        assert reply.is_refusal and "too large" in reply.error
    assert etcd.call("commit", *[["get", "k"]] * 129).is_refusal


def test_a_lease_is_kept_alive_on_one_connection_and_takes_its_keys_with_it(start, connect):
    etcd = connect(start()[0].url)
    lease = etcd.call("grant", 60).lease
    (connection,) = etcd.connections()
    etcd.commit(["put", "k", "v", lease])
    assert etcd.call("keep_alive", lease).has_succeeded
    assert [etcd.call("revoke", lease).error for _ in range(2)] == [None, None]
    reply = etcd.call("keep_alive", lease)
    assert (reply.error, reply.has_succeeded) == (None, False)
    assert etcd.commit(["get", "k"]).pairs == []
    assert "the lease has ended" in etcd.call("commit", ["put", "k", "v", lease]).error
    assert etcd.connections() == [connection]
    flags = Path(f"/proc/{etcd.process.pid}/fdinfo/{connection.fd}").read_text().split()[3]
    assert int(flags, 8) & os.O_CLOEXEC


def test_a_watch_gives_each_revision_and_ends_with_a_reason(start, connect):
    (node,) = start()
    etcd = connect(node.url)
    first = etcd.commit(["put", "a/1", "1"], ["put", "a/2", ""], ["put", "b", "3"]).revision
    etcd.commit(["delete", "a/1"])
    etcd.send(["watch", "b", 1], ["watch", "a/", 1])
    assert etcd.next("watch").pairs == [["a/1", "1", first, first], ["a/2", "", first, first]]
    assert etcd.next("watch").pairs == [["a/1", None, 0, first + 1]]
    last = etcd.commit(["put", "a/3", "x" * 500_000]).revision
    assert etcd.next("watch").revision == last

    etcd.commit(["put", "cancel", ""])
    etcd.commit(["put", "unseen", ""])
    assert etcd.call("watch", "", last).pairs[0][0] == "cancel"
    assert "behind the revision" in etcd.call("watch", "a/", 1000).error
    node.post("kv/compaction", revision=last)
    assert "compacted" in etcd.call("watch", "a/", 1).error
    assert etcd.call("watch", "unseen", last).pairs
    node.kill()
    assert f"{node.url}: it closed the connection" in etcd.next("watch").error


def test_a_failure_leads_to_the_next_endpoint_once(start, connect):
    nodes = {node.url: node for node in start(3)}
    urls = list(nodes)
    etcd = connect(urls)
    reply = etcd.commit(["put", "k", "1"])
    first, second, third = (nodes[urls[(urls.index(reply.endpoint) + i) % 3]] for i in range(3))
    assert etcd.call("watch", "k", 1).pairs

    freeze(first.process.pid)
    etcd.send(["timeout", 200], *[["commit", ["get", "k"]]] * 3, ["timeout", 10_000])
    for reply in (etcd.next("commit") for _ in range(3)):
        assert reply.error == f"etcd at {first.url}: no answer in time"
        assert reply.endpoint == second.url
    assert "given up" in etcd.next("watch").error

    first.kill()
    second.kill()
    assert etcd.call("grant", 5).error == f"etcd at {second.url}: it refused the connection"
    etcd.reload([third.url])
    etcd.send(["watch", "none", 0])
    assert etcd.next("watch").error == f"etcd at {third.url}: it has no leader"
    for call in ["commit", ["get", "k"]], ["keep_alive", 1], ["watch", "k", 1]:
        assert etcd.call(*call).error == f"etcd at {third.url}: it has no leader"


def test_it_logs_in_whenever_etcd_asks(start, connect):
    (node,) = start()
    etcd = connect(node.url, login={"user": "app", "password": "secret"})
    etcd.commit(["put", "a/1", "1"])
    node.require_logins()
    etcd.commit(["get", "a/1"])
    node.set_password("secret")
    etcd.commit(["get", "a/1"])
    node.set_password("secret")
    assert etcd.call("watch", "a/", 1).pairs

    def refusal(*call):
        reply = etcd.call(*call)
        assert reply.is_refusal
        return reply.error.removeprefix(f"etcd at {node.url}: ")

    calls = ["commit", ["get", "b"]], ["watch", "b", 1]
    assert {refusal(*call) for call in calls} == {"permission denied for user app"}
    node.set_password("new")
    assert {refusal(*call) for call in calls} == {"wrong user or password for user app"}
    etcd.reload(node.url)
    assert {refusal(*call) for call in calls} == {"a login is required"}
    etcd.reload(node.url, login={"user": "app", "password": "new"})
    etcd.commit(["get", "a/1"])


def test_tls_verifies_both_sides(rig, start, connect, tmp_path):
    authority = Authority(tmp_path, "ca")
    server = authority.issue("server", ["127.0.0.1", "etcd.test"])
    files = {"cert-file": server["cert"], "key-file": server["key"]}
    (node,) = start(1, "https", {**files, "trusted-ca-file": authority.path})
    tls = {"ca": authority.path, **authority.issue("client")}
    etcd = connect(node.url, tls=tls)
    value = "x" * 500_000
    etcd.commit(["put", "k", value])
    assert etcd.commit(["get", "k"]).pairs[0][1] == etcd.call("watch", "k", 1).pairs[0][1] == value
    connections = etcd.connections()
    etcd.reload(node.url, tls=tls)
    assert etcd.call("endpoint") and etcd.connections() == connections

    def error(url, **settings):
        etcd.reload(url, resolver=dns.address, **settings)
        return etcd.call("commit", ["get", "k"]).error

    dns = rig.dns({"etcd.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]})
    assert error(f"https://etcd.test:{node.name}", tls=tls) is None
    assert "it is not for other.test" in error(f"https://other.test:{node.name}", tls=tls)
    assert "not for this IP" in error(node.url, tls={**tls, "server_name": "127.0.0.2"})
    assert "unknown issuer" in error(node.url)
    assert error(node.url, tls={"ca": authority.path})
    assert "expects https://" in error(f"http://{node.address}")
    assert "refused the connection" in error(f"https://{rig.address()}")
    assert "name was not found" in error("https://absent.test")


def test_each_address_is_tried_and_a_watch_may_come_in_any_pieces(rig, connect, impostor):
    event = {"kv": {"key": encoded("k"), "value": encoded("v"), "mod_revision": "2"}}
    line = json.dumps({"result": {"header": {"revision": "2"}, "events": [event]}}).encode() + b"\n"
    padded = chunk(b" " * (1 << 20) + line)
    pieces = *(chunk(bytes([byte])) for byte in line), chunk(line * 2), *[padded] * 70, chunk(b"")
    port = impostor(CHUNKED, *pieces, host="127.0.0.2")
    dns = rig.dns({"etcd.test": ["127.0.0.1", "127.0.0.2"]})
    etcd = connect(f"http://etcd.test:{port}", resolver=dns.address)
    etcd.send(["watch", "k", 1])
    assert [etcd.next("watch").pairs for _ in range(73)] == [[["k", "v", 0, 2]]] * 73
    assert "it has ended the watch" in etcd.next("watch").error


@pytest.mark.parametrize(
    "pieces, words",
    [
        ([b"ERROR\r\n"], "not etcd"),
        ([b"HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno"], "not etcd"),
        ([b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"], "not etcd"),
        ([CHUNKED, chunk(b'{"error": {"code": 14, "message": "odd"}}'), chunk(b"")], "'odd'"),
    ],
)
@pytest.mark.parametrize("call", [["grant", 5], ["watch", "k", 1]], ids=["grant", "watch"])
def test_what_is_not_etcd_is_an_error(connect, impostor, pieces, words, call):
    assert words in connect(f"http://127.0.0.1:{impostor(*pieces)}").call(*call).error


def test_an_endless_answer_is_an_error(connect, impostor):
    port = impostor(CHUNKED, *[chunk(b" " * (1 << 20))] * 65)
    assert "larger than 64MB" in connect(f"http://127.0.0.1:{port}").call("grant", 5).error
