"""A cluster goes on serving without etcd, and says what is wrong with the way to it."""

import http.client
import json
import re
import signal
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import PATIENCE, RESERVED, in_background, storage, wait_until
from harness.etcd import span
from harness.fleet import BRIEF_LEASE, BRIEF_TIMEOUT, Fleet
from harness.resize import numbered
from harness.wire import dial
from harness.zones import problems

pytestmark = pytest.mark.needs("dump")

SAMPLES = Path(__file__).with_name("states")


@contextmanager
def serving(fleet):
    """Fails if any member misses a key or fails a write meanwhile."""
    done = threading.Event()

    def visit(clients):
        while not done.wait(0.01):
            for client in clients:
                assert client.get_many(list(fleet.items)[:30]).keys() == set(list(fleet.items)[:30])
                assert client.ask(storage(b"written", b"x")) == b"STORED\r\n"

    visiting = in_background(visit, [proxy.connect() for proxy in fleet.members])
    try:
        yield
    finally:
        done.set()
    visiting.result()


def stamps(server):
    keys = [key for key in server.keys(own=True) if key.startswith(RESERVED + b"cluster:")]
    return [[int(word) for word in value.split()] for value in server.fetch(keys).values()]


def wait_for_permits(fleet):
    """Members add them once etcd has been away for a while."""
    for server in fleet.servers:
        wait_until(lambda: any(stamp[3] for stamp in stamps(server)), "a permit")


def test_clients_see_nothing_while_etcd_is_away_even_if_the_stamps_are_flushed(rig):
    fleet = Fleet(rig)
    fleet.etcd.kill()
    wait_for_permits(fleet)
    assert fleet.members[0].exchange(b"flush_all\r\n") == b"OK\r\n"
    fleet.members[0].store(fleet.items)
    with serving(fleet):
        wait_for_permits(fleet)
        assert "out of touch with the cluster" in problems(fleet.members[0])
        newcomer = fleet.members.add()
        newcomer.wait_for_log("serving without etcd")
        assert newcomer.fetch(list(fleet.items)) == fleet.items
        stranger = fleet.members.add(pools={"main": {"servers": [fleet.servers[1].address]}})
        stranger.wait_for_log("not serving")
        assert stranger.fetch(list(fleet.items)) == {}
        fleet.etcd.start()
        wait_until(lambda: stranger.fetch(list(fleet.items)) == fleet.items, "it to follow")
    assert not any("not serving" in line for line in newcomer.log())


@pytest.mark.parametrize("loss", ["wiped", "restored"])
def test_members_put_back_a_state_that_etcd_has_lost(rig, loss):
    fleet = Fleet(rig)
    snapshot = fleet.etcd.snapshot()
    fleet.members.reload_servers([*fleet.listed[1:], rig.memcached()])
    wait_until(lambda: fleet.members.state()["handovers"], "a handover")
    state = fleet.members.wait_until_agreed()
    with serving(fleet):
        fleet.etcd.wipe() if loss == "wiped" else fleet.etcd.restore(snapshot)
        wait_until(lambda: fleet.members.state().get("restored"), "the state to be put back")
    assert fleet.members.state()["handovers"] == state["handovers"]
    assert fleet.members.add().fetch(list(fleet.items)) == fleet.items


def test_a_state_that_is_lost_in_an_outage_with_all_its_members_means_a_purge(rig):
    fleet = Fleet(rig, is_brief=True)
    fleet.cut_off()
    fleet.overwrite(fleet.members[0], fleet.keys)
    for server in fleet.servers[1:]:
        wait_until(lambda: [stamp[2] for stamp in stamps(server)] == [0], "a stamp of the outage")
    for proxy in fleet.members:
        proxy.end()
    fleet.etcd.wipe()
    fleet.relay.listen()
    heir = fleet.members.add()
    assert heir.fetch(fleet.keys) == {}
    heir.wait_for_log("all are purged")
    fleet.overwrite(heir, fleet.keys[:1])
    assert fleet.stale(fleet.keys) == set()


@pytest.mark.long
def test_a_snapshot_of_etcd_from_before_an_outage_and_a_fence_means_a_purge(rig):
    fleet = Fleet(rig, is_brief=True, count=1)
    members, proxy = fleet.members, fleet.members[0]
    proxy.end()
    snapshot, fence = fleet.etcd.snapshot(), members.state()["fence"]
    proxy.start()
    members.add().end(signal.SIGKILL)
    wait_until(lambda: members.state()["fence"] > fence, "a fence")
    fleet.cut_off()
    fleet.overwrite(proxy, fleet.keys)
    for server in fleet.servers[1:]:
        wait_until(lambda: [stamp[2] for stamp in stamps(server)] == [0], "a stamp of the outage")
    proxy.end(signal.SIGKILL)
    fleet.etcd.restore(snapshot)
    fleet.relay.listen()
    fleet.overwrite(members.add(), fleet.keys[:1])
    assert fleet.stale(fleet.keys) == set()


def test_members_join_again_at_once_if_their_keys_are_deleted(rig):
    """Their leases live on."""
    etcd = rig.etcd()
    members = rig.members(etcd, rig.servers(1), count=2, cluster={"lease": "5m"})
    before = etcd.requests()
    etcd.call("kv/deleterange", **span(members.prefix))
    wait_until(lambda: len(members.records()) == 2, "both to join")
    assert (etcd.requests() - before)["Txn"] < 200
    wait_until(lambda: members.state().get("restored"), "the state to be put back")


def test_a_member_that_joins_again_as_it_leaves_does_not_think_that_etcd_has_lost_its_record(rig):
    etcd = rig.etcd()
    members = rig.members(etcd, rig.servers(1), count=1)
    relay = rig.relay(etcd.nodes[0])
    leaver = members.add(cluster=etcd.settings(etcd=f"http://{relay.address}"))
    members.settle()
    relay.hold(requests=False)
    leaver.process.terminate()
    wait_until(lambda: len(members.records()) == 1, "its record to be removed")
    relay.cut()
    relay.release()
    assert leaver.wait() == 0
    assert not any("etcd has lost" in line for line in leaver.log())


@pytest.mark.parametrize("write", ["record", "join"])
def test_a_write_that_a_member_has_given_up_on_does_nothing_if_etcd_gets_it_late(rig, write):
    """A node that was frozen runs what it had been sent, after the member has gone on."""
    etcd, servers = rig.etcd(), rig.servers(2)
    members = rig.members(etcd, servers, 1, BRIEF_TIMEOUT, BRIEF_LEASE, relayed=True)
    proxy, relay = members[0], members.etcd_relays[0]
    causes = {
        "record": lambda: members.reload_servers(servers[:1], **BRIEF_TIMEOUT),
        "join": relay.cut,
    }
    mark = len(proxy.log())
    request = relay.stop_at(b"request_put", causes[write]).held(b"request_put")
    proxy.wait_for_log("in touch with the cluster again", mark)
    with dial(etcd.nodes[0].address) as late:
        late.sendall(request)
        response = http.client.HTTPResponse(late)
        response.begin()
        assert json.load(response).keys() == {"header"}


def test_an_idle_member_sends_only_keep_alives_and_a_request_sends_nothing(rig):
    etcd = rig.etcd()
    members = rig.members(etcd, rig.servers(2), count=0)
    proxies = [members.add(), members.add()]
    proxies[0].wait_for_log("now the coordinator")

    def is_quiet():
        before = etcd.requests()
        proxies[1].store(numbered(100))
        wait_until(lambda: (etcd.requests() - before)["LeaseKeepAlive"] >= 4, "keep-alives")
        return (etcd.requests() - before).keys() == {"LeaseKeepAlive"}

    assert is_quiet() or is_quiet()


def test_members_log_in_over_tls_and_pass_a_dead_endpoint_by(rig):
    etcd = rig.etcd(tls=True, login=("mcring", "sesame"))
    urls = [f"https://{rig.address()}", *etcd.urls]
    members = rig.members(etcd, rig.servers(1), count=2, cluster={"etcd": urls})
    members[0].store({b"k": b"v"})
    assert members[1].fetch([b"k"]) == {b"k": b"v"}
    assert "sesame" not in json.dumps(etcd.items()) + "".join(members[0].log())


def test_a_wrong_password_is_named_and_a_reload_corrects_it(rig):
    etcd = rig.etcd(login=("mcring", "sesame"))
    wrong = etcd.settings(login={"user": "mcring", "password": "guess"})
    proxy = rig.proxy(rig.servers(1), cluster=wrong)
    proxy.wait_for_log("cannot join the cluster: .*password.*mcring")
    assert proxy.exchange(storage(b"k", b"v")).startswith(b"SERVER_ERROR")
    proxy.reload(cluster=etcd.settings())
    wait_until(lambda: proxy.exchange(storage(b"k", b"v")) == b"STORED\r\n", "it to serve")


def test_another_etcd_is_refused_in_a_reload_and_named_at_a_start(rig):
    etcd, other, servers = rig.etcd(), rig.etcd(), rig.servers(1)
    proxy = rig.members(etcd, servers, count=1)[0]
    wait_until(lambda: stamps(servers[0]), "a stamp")
    proxy.reload(cluster=other.settings())
    proxy.wait_for_log(f"may be another etcd; this proxy stays with {etcd.urls[0]}")
    assert other.keys("/mcring/") == []
    twin = rig.proxy(servers, cluster=other.settings())
    twin.wait_for_log(f"etcd at {other.urls[0]} does not; .* `cluster.etcd` is wrong")


def test_a_server_that_dies_while_etcd_is_away_is_shown_as_failing(rig):
    etcd, servers = rig.etcd(), rig.servers(3)
    proxy = rig.members(etcd, servers, count=1)[0]
    etcd.kill()
    servers[0].kill()
    proxy.fetch(numbered(100))
    proxy.wait_for_log(f"cannot reach server {servers[0].address}")
    wait_until(lambda: re.search(f"{servers[0].address}.* failing", problems(proxy)), "a problem")


def test_a_wrong_name_founds_no_second_cluster_on_the_same_servers(rig):
    etcd, servers = rig.etcd(), rig.servers(1)
    rig.members(etcd, servers, count=1)[0].store({b"k": b"v"})
    typo = rig.proxy(servers, cluster=etcd.settings(name="tset"))
    typo.wait_for_log('the cluster "test" is running on server .*, so "tset" cannot')
    assert typo.fetch([b"k"]) == {}
    assert etcd.keys("/mcring/tset/") == []


def test_an_upgrade_takes_no_member_to_another_cluster(rig):
    etcd, other = rig.etcd(), rig.address()
    proxy = rig.members(etcd, rig.servers(1), count=1)[0]
    proxy.store({b"k": b"v"})

    def upgrade(**changes):
        proxy.config["cluster"] = etcd.settings(**changes)
        proxy.write()
        return proxy.upgrade()

    assert "another `cluster.name` than test;" in upgrade(name="test2")
    assert f"`cluster.etcd` lacks {etcd.urls[0]}," in upgrade(etcd=[f"http://{other}"])
    assert "upgraded to" in upgrade(etcd=[f"http://{other}", *etcd.urls])
    assert proxy.fetch([b"k"]) == {b"k": b"v"}


@pytest.mark.parametrize(
    "state, message", [('{"format": 2}', "a newer release"), ("{oops", "is damaged")]
)
def test_a_state_that_cannot_be_used_is_named_and_left_alone(rig, state, message):
    etcd = rig.etcd()
    etcd.put("/mcring/test/shared/state", state)
    proxy = rig.proxy(rig.servers(1), cluster=etcd.settings())
    proxy.wait_for_log(message)
    assert proxy.exchange(storage(b"k", b"v")).startswith(b"SERVER_ERROR")
    assert etcd.get("/mcring/test/shared/state") == state


def test_a_state_of_format_1_is_followed_and_its_unknown_fields_are_kept(rig):
    """The sample has a handover from the first two servers to all three, and the second out."""
    etcd, (first, second, third) = rig.etcd(), rig.servers(3)
    servers = [first, second, third]
    named = [{"address": s.address, "name": f"cache-{n}"} for n, s in enumerate(servers)]
    (plain := rig.proxy(named[:2])).store(items := numbered(100))
    plain.end()
    lost = second.keys()
    second.kill()
    text = (SAMPLES / "cluster-1.json").read_text()
    for number, server in enumerate(servers, 1):
        text = text.replace(f"127.0.0.1:1130{number}", server.address)
        text = text.replace(f"127.0.0.1%3A1130{number}", server.address.replace(":", "%3A"))
    state = json.loads(text) | {"from_a_later_release": 7}
    state["handovers"][0]["began"] = time.time_ns() // 1000
    etcd.put("/mcring/test/shared/state", json.dumps(state))

    members = rig.members(etcd, named, count=0)
    proxy = members.add()
    assert proxy.fetch(list(items)).keys() == items.keys() - lost
    assert third.keys()
    second.start()
    proxy.wait_for_log("is back")
    assert members.state()["from_a_later_release"] == 7


def test_a_member_stops_while_it_still_waits_for_its_names(rig):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 0))
        resolver.settimeout(PATIENCE)
        address = "127.0.0.1:%d" % resolver.getsockname()[1]
        cluster = {"name": "test", "etcd": f"http://{rig.address()}"}
        pools = {"main": {"servers": ["cache.test"]}}
        proxy = rig.launch({"pools": pools, "cluster": cluster, "resolver": address})
        resolver.recv(512)
        proxy.end()
