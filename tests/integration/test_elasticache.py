"""`discover_elasticache`, with real servers behind a mock of the configuration endpoint."""

import contextlib
import json
import socketserver
import ssl
import subprocess

import pytest

from harness import PATIENCE, in_background, pool, wait_until
from harness.admin import Metrics, fetch
from harness.certificates import Authority
from harness.wire import endpoint as socket_of

ITEMS = {b"key:%d" % n: b"%d" % n for n in range(100)}


def listing(version, nodes):
    body = f"{version}\n{' '.join(nodes)}\n".encode()
    return b"CONFIG cluster 0 %d\r\n%s\r\nEND\r\n" % (len(body), body)


def by_ip(*servers):
    return [f"|127.0.0.1|{server.port}" for server in servers]


class Endpoint(socketserver.TCPServer):
    allow_reuse_address = True
    reply = b""
    tls = None
    password = None

    def finish_request(self, connection, _):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.tls:
                connection = stack.enter_context(self.tls.wrap_socket(connection, server_side=True))
            if self.password:
                if self.password not in connection.recv(100):
                    return
                connection.sendall(b"STORED\r\n")
            if connection.recv(100) == b"config get cluster\r\n":
                connection.sendall(self.reply)


@pytest.fixture
def endpoint(rig):
    address = rig.address()
    with Endpoint(socket_of(address)[1], None) as server:
        server.port = server.server_address[1]
        server.entry = {"discover_elasticache": address}
        in_background(server.serve_forever, 0.01)
        yield server
        server.shutdown()


def run(rig, *words):
    return subprocess.run([rig.binary, *words], capture_output=True, text=True, timeout=PATIENCE)


def write(rig, entry, **settings):
    path = rig.directory / "file.yaml"
    path.write_text(json.dumps({"pools": {"main": pool([entry], **settings)}}))
    return path


def servers_of(proxy):
    main = json.loads(fetch(proxy.config["admin"], "/status.json").text)["pools"]["main"]
    return {server["address"] for server in main["servers"]}


def wait_for_servers(proxy, *addresses):
    wait_until(lambda: servers_of(proxy) == set(addresses), f"the servers to be {addresses}")


@pytest.mark.needs("meta")
def test_a_change_of_nodes_is_handed_over_and_a_bad_answer_changes_nothing(rig, endpoint):
    a, b = rig.servers(2)
    endpoint.reply = listing(1, by_ip(a))
    proxy = rig.proxy([endpoint.entry], settings={"discover_grace": "0s"}, admin=rig.address())
    wait_for_servers(proxy, a.address)
    proxy.store(ITEMS)

    endpoint.reply = listing(2, by_ip(a, b))
    proxy.reload()
    wait_for_servers(proxy, a.address, b.address)
    assert proxy.fetch(list(ITEMS)) == ITEMS
    assert b.fetch(list(ITEMS))

    def failures():
        return Metrics(proxy.config["admin"]).total("dns_failures_total")

    for bad in listing(1, by_ip(a)), listing(3, by_ip(a))[:-5], listing(3, [*by_ip(a), "b"]):
        before, endpoint.reply = failures(), bad
        proxy.reload()
        wait_until(lambda: failures() > before, "the answer to be refused")
        assert servers_of(proxy) == {a.address, b.address}
    proxy.wait_for_log("older than the last one; it keeps its last servers")

    # With no reload, it has to ask again by itself.
    endpoint.reply = listing(3, by_ip(b))
    wait_for_servers(proxy, b.address)
    assert proxy.fetch(list(ITEMS)) == ITEMS


def test_names_come_from_dns_or_else_the_reply_and_outlast_the_process(rig, endpoint):
    a, b = rig.servers(2)
    dns = rig.dns({"cfg.test": ["127.0.0.1"], "a.test": ["127.0.0.1"]})
    endpoint.reply = listing(1, [f"A.test||{a.port}", f"b.test|127.0.0.1|{b.port}"])
    entry = {"discover_elasticache": f"cfg.test:{endpoint.port}"}
    (rig.directory / "state").mkdir()
    proxy = rig.proxy(
        [entry], resolver=dns.address, admin=rig.address(), state_dir=str(rig.directory / "state")
    )

    def wait_until_both_are_up():
        wait_for_servers(proxy, f"a.test:{a.port}", f"b.test:{b.port}")
        wait_until(lambda: Metrics(proxy.config["admin"]).by("server_state", "state") == {"up": 2},
                   "both servers to be up")

    wait_until_both_are_up()
    proxy.store(ITEMS)
    assert a.fetch(list(ITEMS)) and b.fetch(list(ITEMS))

    endpoint.reply = b"ERROR\r\n"
    proxy.upgrade()
    assert proxy.fetch(list(ITEMS)) == ITEMS
    proxy.end()
    proxy.start()
    wait_until_both_are_up()
    assert proxy.fetch(list(ITEMS)) == ITEMS


def test_members_of_a_cluster_agree_on_the_nodes(rig, endpoint):
    endpoint.reply = listing(1, by_ip(*rig.servers(2)))
    first, second = rig.members(rig.etcd(), [endpoint.entry], count=2)
    first.store(ITEMS)
    assert second.fetch(list(ITEMS)) == ITEMS


def test_the_endpoint_is_asked_with_the_pools_tls(rig, endpoint):
    authority, stranger = (Authority(rig.directory, name) for name in ("ca", "stranger"))
    identity = authority.issue("endpoint")
    endpoint.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    endpoint.tls.load_cert_chain(identity["cert"], identity["key"])
    node = rig.address()
    endpoint.reply = listing(1, ["|" + node.replace(":", "|")])
    settings = {"tls": {"ca": stranger.path}}
    proxy = rig.proxy([endpoint.entry], settings=settings, admin=rig.address())
    proxy.wait_for_log("certificate")
    assert servers_of(proxy) == set()
    proxy.reload_servers([endpoint.entry], tls={"ca": authority.path})
    wait_for_servers(proxy, node)
    assert node in run(rig, "ring", "-c", proxy.path).stdout
    assert "require TLS" in run(rig, "ring", "-c", write(rig, endpoint.entry)).stderr


def test_the_endpoint_is_asked_with_the_pools_login(rig, endpoint):
    node = rig.address()
    endpoint.password = b"mcring hunter2"
    endpoint.reply = listing(1, ["|" + node.replace(":", "|")])
    path = write(rig, endpoint.entry, login={"user": "mcring", "password": "hunter2"})
    assert node in run(rig, "ring", "-c", path).stdout


def test_a_long_list_is_placed_as_if_it_were_written_out(rig, endpoint):
    hosts = [f"cache.{n:04}.a-long-name-for-a-region.test" for n in range(1, 101)]
    endpoint.reply = listing(12, [f"{host}|127.0.0.1|11211" for host in reversed(hosts)])
    found = run(rig, "locate", "-c", write(rig, endpoint.entry), *ITEMS)
    path = rig.directory / "listed.yaml"
    path.write_text(json.dumps({"pools": {"main": pool(f"{host}:11211" for host in hosts)}}))
    assert found.returncode == 0 and found.stdout == run(rig, "locate", "-c", path, *ITEMS).stdout


def test_a_command_names_what_is_wrong_with_a_reply(rig, endpoint):
    for endpoint.reply, cause in [
        (b"ERROR\r\n", "as ElastiCache does"),
        (listing("x", ["a.test||1"]), "no version"),
        (listing(1, []), "no nodes"),
        (listing(1, ["a.test||0"]), "host|ip|port"),
        (listing(1, ["/run/a.sock||1"]), "host|ip|port"),
        (listing(1, ["a.test||1\0"]), "not text"),
        (listing(1, ["\n" * 1000]), "too long"),
    ]:
        result = run(rig, "ring", "-c", write(rig, endpoint.entry))
        assert result.returncode == 1 and cause in result.stderr
    path = write(rig, {"discover_elasticache": "/run/a.sock"})
    assert "a host and a port" in run(rig, "check", "-c", path).stderr
