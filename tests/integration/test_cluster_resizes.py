"""A cluster changes its servers when most members have the change, and all of them together."""

import signal

import pytest
import xxhash
from harness import FORGETFUL, RESERVED, pool, storage, wait_until
from harness.fleet import BRIEF_TIMEOUT, Fleet
from harness.resize import holders, numbered
from harness.zones import command, held, problems, zoned

pytestmark = pytest.mark.needs("dump")

AT_ONCE = {"sweep_after": "0s"}


def wait_for_handover(fleet):
    wait_until(lambda: fleet.members.state()["handovers"], "a handover")
    fleet.members.wait_until_agreed()


def test_one_member_starts_no_resize_and_one_that_lacks_it_follows(rig):
    fleet = Fleet(rig)
    first, second, third = fleet.members
    grown = [*fleet.listed, added := rig.memcached()]
    first.reload_servers(grown)
    wait_until(lambda: first.address in problems(third), "the member to be named")
    first.store(fleet.items)
    assert added.keys() == set()

    second.reload_servers(grown)
    wait_for_handover(fleet)
    assert third.fetch(list(fleet.items)) == fleet.items
    owners = first.locate(list(fleet.items))
    assert added.keys() == {key for key in owners if owners[key] == added.address}
    wait_until(lambda: third.address in problems(first), "the member to be named")
    assert command(first, "wait", "--timeout=100ms").returncode == 1


@pytest.mark.parametrize("file", ["old", "new"])
def test_a_proxy_that_starts_in_a_handover_finds_every_key_and_its_deletes_last(rig, file):
    fleet = Fleet(rig)
    old = fleet.members.config["pools"]
    fleet.members.reload_servers([*fleet.listed[1:], rig.memcached()])
    wait_for_handover(fleet)
    newcomer = fleet.members.add(**{"pools": old} if file == "old" else {})
    deleted, kept = fleet.keys[:40], fleet.keys[40:]
    replies = newcomer.exchange(b"".join(b"delete %s\r\n" % key for key in deleted))
    assert replies == b"DELETED\r\n" * len(deleted)
    assert newcomer.fetch(kept).keys() == set(kept)
    assert fleet.stale(deleted) == set()


def test_one_member_sweeps_and_another_goes_on_when_it_dies(rig):
    fleet = Fleet(rig, is_brief=True, limits={"sweep_rate": 40})
    fleet.members.reload_servers(fleet.listed[1:], **fleet.settings, **AT_ONCE)
    wait_until(lambda: len(fleet.servers[0].fetch(fleet.keys)) < len(fleet.keys), "the sweep")
    sweeper = fleet.members.coordinator()
    sweeper.end(signal.SIGKILL)
    assert fleet.servers[0].fetch(fleet.keys)
    assert not any("sweeping" in "".join(proxy.log()) for proxy in fleet.members.running())
    fleet.members.reload(limits={})
    fleet.members.settle()
    fleet.members.wait_for_log("can be switched off: it holds no more keys")
    fleet.servers[0].kill()
    wait_until(lambda: not fleet.missing(), "every key to be served")


def test_a_key_whose_mover_has_stalled_is_read_where_it_is(rig):
    fleet = Fleet(rig)
    fleet.members.reload_servers([added := rig.memcached()], **BRIEF_TIMEOUT)
    wait_for_handover(fleet)
    key = fleet.keys[0]
    lease = RESERVED + b"move:%d" % xxhash.xxh3_64_intdigest(key)
    assert fleet.servers[0].exchange(storage(lease, b"")) == b"STORED\r\n"
    assert fleet.members[0].fetch([key]) == {key: b"old"}
    assert fleet.members[0].exchange(storage(key, b"+", b"append")).startswith(b"SERVER_ERROR")
    assert fleet.members[0].exchange(b"touch %s 9\r\n" % key).startswith(b"SERVER_ERROR")
    assert added.fetch([key]) == {}


def test_a_new_servers_old_items_are_not_served_and_what_moves_there_stays(rig):
    fleet = Fleet(rig)
    added = rig.memcached()
    added.store(dict.fromkeys(numbered(600), b"ancient"))
    fleet.members.reload_servers([*fleet.listed, added], **AT_ONCE)
    fleet.members.wait_for_log("the cluster has changed its servers")
    assert fleet.stale(list(numbered(600)), b"ancient") == set()
    fleet.members.settle()
    assert fleet.missing() == set()
    assert b"ancient" not in added.fetch(list(numbered(600))).values()


def test_another_address_of_the_same_memcached_loses_no_key(rig):
    fleet = Fleet(rig)
    fleet.members.reload_servers(fleet.servers, **AT_ONCE)
    fleet.members.settle()
    assert fleet.missing() == set()


def test_an_undo_brings_back_nothing_that_was_written_with_handover_off(rig):
    fleet = Fleet(rig, settings={"handover": "off"})
    fleet.members.reload_servers(fleet.listed[1:], handover="off")
    wait_for_handover(fleet)
    fleet.overwrite(fleet.members[0], fleet.keys)
    fleet.members[0].end()
    epoch = fleet.members.state()["epoch"]
    fleet.members.reload_servers(fleet.listed, handover="off")
    wait_until(lambda: len(fleet.members.state()["handovers"]) == 2, "the undo")
    fleet.members.wait_until_agreed(after=epoch)
    assert fleet.stale(fleet.keys) == set()


def test_with_both_off_a_cluster_is_a_plain_ring(rig):
    fleet = Fleet(rig, settings=FORGETFUL)
    fleet.members.reload_servers(fleet.listed[1:], **FORGETFUL)
    fleet.members.settle()
    assert fleet.missing() == set(fleet.keys)


def test_routes_come_from_the_state_too(rig):
    fleet = Fleet(rig)
    pools = {"main": pool(fleet.listed), "other": pool([other := rig.memcached()], **AT_ONCE)}
    routes = [{"prefix": "key1", "pool": "other"}]
    for proxy in fleet.members.proxies[:2]:
        proxy.reload(pools=pools, routes=routes, default_pool="main")
    wait_for_handover(fleet)
    assert fleet.members[2].fetch(list(fleet.items)) == fleet.items
    assert other.keys() == {key for key in fleet.items if key.startswith(b"key1")}


def test_a_member_whose_dns_differs_uses_the_address_that_most_have(rig):
    port = rig.ports.take()
    old, new = (rig.memcached(f"127.0.0.{n}:{port}") for n in (1, 2))
    resolvers = [rig.dns({"cache.test": [f"127.0.0.{n}"]}).address for n in (1, 2)]
    members = rig.members(rig.etcd(), [f"cache.test:{port}"], resolver=resolvers[0])
    members[0].store(items := numbered(20))
    members[0].reload(resolver=resolvers[1])
    wait_until(lambda: members[0].address in problems(members[2]), "the member to be named")
    assert members[0].fetch(list(items)) == items and new.keys() == set()

    members[1].reload(resolver=resolvers[1])
    members.wait_for_log("the cluster has changed its servers")
    assert members[2].fetch(list(items)) == items
    assert set(holders([old, new], items).values()) == {new.address}


def test_a_warm_pool_gains_a_zone_and_loses_the_first_with_no_rollout(rig):
    fleet = Fleet(rig)
    second = rig.servers(2)
    fleet.members.reload(pools={"main": zoned({"a": fleet.listed, "b": second})})
    fleet.overwrite(fleet.members[0], fleet.keys)
    fleet.members.settle()
    items = fleet.items | dict.fromkeys(fleet.keys, b"new")
    assert held(second, list(items)) == items
    fleet.members.reload(pools={"main": zoned({"b": second})})
    fleet.members.settle()
    for server in fleet.servers:
        server.kill()
    assert all(proxy.fetch(list(items)) == items for proxy in fleet.members)


def test_a_cluster_is_founded_with_the_handover_of_previous(rig):
    servers = rig.servers(3)
    (plain := rig.proxy(servers[:2])).store(items := numbered(100))
    plain.end()
    previous = {"servers": [s.address for s in servers[:2]], "until": "2100-01-01T00:00:00Z"}
    members = rig.members(rig.etcd(), servers, settings={"previous": previous, **AT_ONCE})
    assert all(proxy.fetch(list(items)) == items for proxy in members)
    assert servers[2].keys()


def test_a_fleet_moves_in_and_out_one_proxy_at_a_time_and_stays_warm(rig):
    servers, etcd = rig.servers(3), rig.etcd()
    proxies = [rig.proxy(servers, control=rig.address("unix")) for _ in range(3)]
    proxies[0].store(items := numbered(100))
    clients = [proxy.connect() for proxy in proxies]
    for cluster, members in [({"cluster": etcd.settings()}, 3), ({}, 0)]:
        for proxy in proxies:
            proxy.config = {k: v for k, v in proxy.config.items() if k != "cluster"} | cluster
            proxy.write()
            assert "upgraded to" in proxy.upgrade()
            assert all(client.get_many(list(items)) == items for client in clients)
        wait_until(lambda: len(etcd.keys("/mcring/test/alive/")) == members, "the members")


def test_a_fleet_that_moves_in_again_does_not_go_back_to_the_servers_it_had(rig):
    servers, etcd = rig.servers(2), rig.etcd()
    proxy = rig.members(etcd, servers[:1], count=1)[0]
    cluster = proxy.config.pop("cluster")
    proxy.write()
    proxy.upgrade()
    wait_until(lambda: not etcd.keys("/mcring/test/alive/"), "its lease to end")
    proxy.store({b"k": b"old"})
    proxy.reload(pools={"main": pool(servers[1:], handover="off")})
    proxy.store({b"k": b"new"})
    proxy.config["cluster"] = cluster
    proxy.write()
    proxy.upgrade()
    assert proxy.fetch([b"k"]) == {b"k": b"new"}
    proxy.wait_for_log("discarding its state")


@pytest.fixture
def moving(rig):
    """A fleet whose keys all move to `target`, which is a relay."""
    fleet = Fleet(rig)
    fleet.target = rig.shared_relay(rig.memcached())
    fleet.members.reload_servers([fleet.target], **BRIEF_TIMEOUT)
    wait_for_handover(fleet)
    wait_until(lambda: not fleet.members.flags(fleet.target), "the new server to be in use")
    fleet.members.wait_until_agreed()
    return fleet


def test_a_flush_takes_a_key_that_another_member_moves_meanwhile(moving):
    mover, flusher = moving.members.followers()
    key, client = moving.keys[0], flusher.connect()
    moving.target.server.store({b"witness": b"x"})
    moving.relay.stop_at(b"flush_all", lambda: client.send(b"flush_all\r\n"))
    wait_until(lambda: not moving.target.server.fetch([b"witness"]), "the new home to be flushed")
    mover.fetch([key])
    moving.relay.release()
    client.reply()
    wait_until(lambda: not moving.stale([key]), "the key to be gone")


def test_a_lease_outlasts_an_add_that_has_timed_out(moving):
    mover, writer = moving.members.followers()
    key, reader = moving.keys[0], mover.connect()
    moving.target.stop_at(b"ms %s " % key, lambda: reader.send(b"get %s\r\n" % key))
    reader.reply()
    assert any(b":move:" in name for name in moving.servers[0].keys(own=True))
    writer.exchange(b"delete %s\r\n" % key)
    moving.target.release()
    wait_until(lambda: not moving.stale([key]), "the key to be gone")
