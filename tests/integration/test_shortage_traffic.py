"""Each allocation and system call that clients' traffic causes fails in turn. A reply may become a
miss or an error, and a connection may close, but nothing is wrong or stale and the proxy lives."""

import contextlib
import io
import itertools
import re
import ssl
from typing import NamedTuple

import pytest
import yaml

from harness import SANITIZER, Client, Rig, hit, pool, storage, wait_until
from harness.admin import Metrics
from harness.certificates import Authority, TlsClient
from harness.frames import HEADER, Op, Status, frame, read_response, store
from harness.needs import require
from harness.shortage import ENDLESS, Scope
from harness.wire import Peer

OLD, NEW = b"1", b"2"
LARGE_OLD, LARGE_NEW = b"old " * 75000, b"new " * 75000
ERROR = re.compile(rb"SERVER_ERROR [^\r\n]*\r\n")


class Step(NamedTuple):
    request: bytes
    right: bytes
    misses: tuple[bytes, ...] = ()
    writes: tuple[bytes, bytes | None] | None = None  # a key, and its value from then on


def get(items):
    replies = [
        b"".join(hit(key, items[key]) for key in found) + b"END\r\n"
        for size in range(len(items), -1, -1)
        for found in itertools.combinations(items, size)
    ]
    return Step(b"get %s\r\n" % b" ".join(items), replies[0], tuple(replies[1:]))


def put(key, value=NEW):
    return Step(storage(key, value), b"STORED\r\n", writes=(key, value))


def delete(key):
    return Step(b"delete %s\r\n" % key, b"DELETED\r\n", (b"NOT_FOUND\r\n",), (key, None))


def incr(key):
    return Step(b"incr %s 1\r\n" % key, NEW + b"\r\n", (b"NOT_FOUND\r\n",), (key, NEW))


def meta_get(key):
    return Step(b"mg %s v k\r\n" % key, b"VA 1 k%s\r\n%s\r\n" % (key, OLD), (b"EN k%s\r\n" % key,))


def meta_set(key):
    return Step(b"ms %s 1 Otag\r\n%s\r\n" % (key, NEW), b"HD Otag\r\n", writes=(key, NEW))


# A binary response is compared as a line of its status and value.
def binary_get(key, value):
    return Step(frame(Op.GET, key), b"OK %s\r\n" % value, (b"NOT_FOUND\r\n",))


def binary_set(key, value):
    return Step(store(Op.SET, key, value), b"OK \r\n", writes=(key, value))


def responses_as_lines(replies):
    stream, lines = io.BytesIO(replies), []
    while (left := len(replies) - stream.tell()) >= HEADER.size:
        if left < HEADER.size + HEADER.unpack_from(replies, stream.tell())[6]:
            break
        response = read_response(stream.read)
        known = {Status.OK: b"OK " + response.value, Status.NOT_FOUND: b"NOT_FOUND"}
        assert response.status in (*known, Status.TEMPORARY_FAILURE)
        lines.append(known.get(response.status, b"SERVER_ERROR ") + b"\r\n")
    return b"".join(lines)


def judge(steps, replies):
    """The steps that got their right replies. Those after a close got none."""
    right = []
    for step in steps:
        allowed = [step.right, *step.misses]
        if error := ERROR.match(replies):
            allowed.append(error[0])
        reply = next(filter(replies.startswith, allowed), None)
        if reply is None:
            assert any(each.startswith(replies) for each in allowed), (step[0][:40], replies[:80])
            return right
        if reply == step.right:
            right.append(step)
        replies = replies.removeprefix(reply)
    assert replies == b""
    return right


class Scene:
    """Servers that outlast each proxy, the `items` that they start with, and what each client in
    turn sends in one go."""

    stride = 1  # between the allocations that fail, without MCRING_EVERY_FAILURE
    listener = {}

    def prepare(self):
        for server in (*self.servers, self.holder):
            assert server.exchange(b"flush_all\r\n") == b"OK\r\n"
        self.holder.store(self.items)

    def begin(self, proxy):
        pass

    def recover(self, proxy):
        pass

    def connect(self, proxy):
        return Client(proxy.address)

    def converse(self, proxy, steps):
        replies = b""
        with contextlib.suppress(ConnectionError), self.connect(proxy) as client:
            replies = client.finish(b"".join(step.request for step in steps))
        return judge(steps, responses_as_lines(replies) if steps[0][0][0] == 0x80 else replies)


class Plain(Scene):
    def __init__(self, rig):
        require("meta")
        self.servers = self.holder, _ = rig.servers(2)
        self.pools = {"main": pool(self.servers)}
        scout = rig.proxy(self.servers)
        (a, b, c, d, big), (e, f, g, h, large) = (scout.keys_on(each, 5) for each in self.servers)
        self.items = dict.fromkeys([a, b, c, d, e, f, g, h], OLD)
        self.items |= dict.fromkeys([big, large], LARGE_OLD)
        self.clients = [
            [get({a: OLD, e: OLD}), put(b), meta_get(e), incr(f), meta_set(c), delete(g)],
            [get({big: LARGE_OLD, large: LARGE_OLD, a: OLD}), put(big, LARGE_NEW), get({e: OLD})],
            [binary_get(large, LARGE_OLD), binary_set(d, NEW), binary_set(h, LARGE_NEW * 2)],
        ]

    def prepare(self):
        for server in self.servers:
            server.store(self.items)


class Flush(Scene):
    def __init__(self, rig):
        self.servers = [self.holder] = rig.servers(1)
        self.pools = {"main": pool(self.servers)}
        self.items = {b"a": OLD}
        self.clients = [[Step(b"flush_all\r\n", b"OK\r\n", writes=(b"a", None)), put(b"b")]]


class Failover(Scene):
    def __init__(self, rig):
        self.holder, stand_in = rig.servers(2)
        self.servers = [stand_in]
        self.link = rig.relay(self.holder)
        self.pools = {"main": pool([self.link, stand_in])}
        a, b, c = rig.proxy(pools=self.pools).keys_on(self.link, 3)
        self.items = dict.fromkeys([a, b, c], OLD)
        gone = Step(b"delete %s\r\n" % c, b"NOT_FOUND\r\n", writes=(c, None))
        self.clients = [[put(a), get({a: NEW}), gone], [binary_set(b, LARGE_NEW)]]

    def prepare(self):
        super().prepare()
        self.link.refuse()

    def begin(self, proxy):
        proxy.wait_for_log(" is out: ")

    def recover(self, proxy):
        self.link.listen()
        proxy.wait_for_log(" is back ")
        proxy.reload()


class Handover(Scene):
    def __init__(self, rig):
        self.holder, home = rig.servers(2)
        self.servers = [home]
        previous = {"servers": [self.holder.address], "until": "2099-01-01T00:00:00Z"}
        self.pools = {"main": pool([home], previous=previous)}
        self.items = {**dict.fromkeys([b"a", b"b", b"c", b"d"], OLD), b"big": LARGE_OLD}
        self.clients = [[get({b"a": OLD, b"big": LARGE_OLD}), put(b"b"), incr(b"c"), delete(b"d")]]


class Timeout(Scene):
    """A write is held up until it has timed out, and so is in doubt."""

    def __init__(self, rig):
        self.servers = [self.holder] = rig.servers(1)
        self.link = rig.relay(self.holder)
        self.pools = {"main": pool([self.link], timeout="30ms")}
        self.items = {b"a": OLD}
        either = get({b"a": OLD}).right, get({b"a": NEW}).right
        self.clients = [[put(b"a")], [get({b"a": OLD})._replace(right=b"END\r\n", misses=either)]]

    def begin(self, proxy):
        self.link.stall(b"set a")

    def recover(self, proxy):
        self.link.stall(b"")
        self.link.release()


class Tls(Scene):
    stride = 1499

    def __init__(self, rig):
        require("tls")
        ca = Authority(rig.directory, "ca")
        identity = ca.issue("both")
        files = f"ssl_chain_cert={identity['cert']},ssl_key={identity['key']}"
        self.servers = [self.holder] = [Peer()]
        self.holder.address = rig.address()
        secure = rig.memcached(options=["-Z", "-o", files, "-l", f"notls:{self.holder.address}"])
        self.pools = {"main": pool([secure], tls={"ca": ca.path})}
        self.listener = {"tls": identity}
        self.context = ca.context()
        self.items = {b"a": OLD, b"big": LARGE_OLD}
        self.clients = [[get({b"big": LARGE_OLD}), put(b"a", LARGE_NEW)]]

    def connect(self, proxy):
        return TlsClient(proxy.address, self.context)

    def converse(self, proxy, steps):
        """Python's TLS has no half-close, and cannot send while another thread receives."""
        replies = bytearray()
        with contextlib.suppress(ConnectionError, ssl.SSLError), self.connect(proxy) as client:
            client.send(b"".join(step.request for step in steps) + b"quit\r\n")
            while piece := client.socket.recv(1 << 20):
                replies += piece
        return judge(steps, bytes(replies))


class FirstHandshake(Tls):
    """With no TLS to a server, and so none in a probe, a worker is the first to speak it."""

    def __init__(self, rig):
        ca = Authority(rig.directory, "ca")
        identity = ca.issue("both")
        self.servers = [self.holder] = rig.servers(1)
        self.pools = {"main": pool(self.servers)}
        self.listener = {"tls": {**identity, "client_ca": ca.path}}
        self.context = ca.context(identity)
        self.items = {b"a": OLD}
        self.clients = [[get(self.items)]]


SCENES = [Plain, Flush, Failover, Handover, Timeout, Tls, FirstHandshake]


def start(rig, scene, shortage):
    """A proxy with no change of routing under way or to come, since that may end it."""
    scene.prepare()
    admin = rig.address()
    listen = [{"address": rig.address(), **scene.listener}]
    proxy = rig.proxy(wrapper=shortage.wrapper, pools=scene.pools, listen=listen, admin=admin)
    scene.begin(proxy)

    def knows_its_servers():
        received = Metrics(admin).by("server_received_bytes_total", "server")
        return sum(size > 100 for size in received.values()) == len(scene.servers)

    wait_until(knows_its_servers, "each server's stats")
    proxy.reload()
    # An address is found to be taken only once the change before has settled.
    proxy.write(yaml.safe_dump({**proxy.config, "admin": scene.holder.address}))
    assert "reload failed" in proxy.hang_up()
    return proxy


def check_aftermath(scene, proxy, right):
    fresh = [step for n in range(8) for step in (put(b"fresh%d" % n), get({b"fresh%d" % n: NEW}))]
    wait_until(lambda: scene.converse(proxy, fresh) == fresh, "the proxy to serve as before")
    writes = dict(step.writes for steps in scene.clients for step in steps if step.writes)
    acknowledged = dict(step.writes for step in right if step.writes)
    with scene.connect(proxy) as client:
        found = client.get_many(list(scene.items))
    for key, value in found.items():
        is_old = value == scene.items[key] and key not in acknowledged
        assert is_old or value == writes.get(key), f"{key} has {value[:20]}"


# The scope, how many calls fail in a row, and what a scene's stride is multiplied by.
SHORTAGES = {
    "one allocation": (Scope.ALLOCATIONS | Scope.OTHER_THREADS, 1, 1),
    "every later allocation": (Scope.ALLOCATIONS | Scope.OTHER_THREADS, ENDLESS, 5),
    "one allocation in accepting": (Scope.ALLOCATIONS | Scope.MAIN_THREAD, 1, 5),
    "one system call": (Scope.SYSTEM_CALLS | Scope.ALL_THREADS, 1, 11),
}


@pytest.mark.skipif(SANITIZER is not None, reason="it would take minutes")
@pytest.mark.parametrize("kind", SHORTAGES)
@pytest.mark.parametrize("make_scene", SCENES)
def test_traffic_survives(rig, shortage, turns, make_scene, kind):
    scope, count, stride = SHORTAGES[kind]
    scene = make_scene(rig)
    for number in turns(stride * scene.stride if scope & Scope.ALLOCATIONS else stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            proxy = start(brief, scene, shortage)
            with shortage.at(scope, number, count):
                right = [step for steps in scene.clients for step in scene.converse(proxy, steps)]
            scene.recover(proxy)
            check_aftermath(scene, proxy, right)
    if make_scene is not Timeout:
        assert right == sum(scene.clients, []), "the last turn had no failure"
