"""No member of a cluster serves a stale value, whatever happens to servers and to other members."""

import itertools
import signal
import threading

import pytest
from harness import PATIENCE, RESERVED, in_background, storage, wait_until, wait_until_steady
from harness.fleet import BRIEF_TIMEOUT, Fleet
from harness.resize import numbered
from harness.zones import held, problems, zoned

pytestmark = pytest.mark.needs("dump")

ZONES = pytest.mark.parametrize("has_zones", [False, True], ids=["plain", "zones"])


@ZONES
@pytest.mark.threaded
def test_a_server_returns_only_when_every_members_stale_keys_are_gone(rig, has_zones):
    fleet = Fleet(rig, has_zones=has_zones, threads=2)
    fleet.cut_off()
    written, untouched = fleet.keys[:30], fleet.keys[30:]
    for number, proxy in enumerate(fleet.members):
        fleet.overwrite(proxy, written[number::3])
    assert fleet.stale(written, b"new") == set(written)
    fleet.heal()
    assert fleet.stale(written) == set()
    fleet.members.settle()
    assert fleet.missing(untouched + written * has_zones) == set()
    assert b"old" not in fleet.servers[0].fetch(written).values()


def test_a_server_of_a_zone_gets_the_writes_of_the_moment_that_it_returns(rig):
    fleet = Fleet(rig, has_zones=True)
    fleet.cut_off()
    clients = [proxy.connect() for proxy in fleet.members]
    healing = in_background(fleet.heal)
    written = []
    for number, client in enumerate(itertools.cycle(clients)):
        if client.ask(storage(key := b"fresh%d" % number, b"new")) == b"STORED\r\n":
            written.append(key)
        if healing.done():
            break
    healing.result()
    fleet.members.settle()
    assert set(written) - held(fleet.servers[:2], written).keys() == set()


def test_the_miss_of_a_server_that_has_just_restarted_waits_for_a_slow_zone(rig):
    etcd, own, other = rig.etcd(), rig.memcached(), rig.relay(rig.memcached())
    pools = {"main": zoned({"a": [own], "b": [other]})}
    [proxy] = rig.members(etcd, count=1, cluster={"lease": "60s"}, zones="a", pools=pools)
    client = proxy.connect()
    client.set(b"k", b"v")
    # The cluster cannot agree that it lacks keys.
    etcd.freeze()
    since = len(proxy.log())
    own.restart()
    proxy.wait_for_log("is not read until it has caught up", since)
    other.hold(requests=False)
    reading = in_background(client.get, b"k")
    wait_until_steady(reading.done, "the read")
    other.release()
    assert reading.result() == b"v"
    etcd.thaw()


def test_a_second_outage_does_not_bring_another_members_guests_back(rig):
    fleet = Fleet(rig)
    fleet.cut_off()
    fleet.overwrite(fleet.members[0], fleet.keys, b"guest")
    fleet.heal()
    fleet.overwrite(fleet.members[1], fleet.keys)
    fleet.cut_off()
    assert fleet.stale(fleet.keys, b"guest") == set()


@ZONES
def test_a_member_that_alone_loses_a_server_ejects_nothing_and_hands_its_deletes_on(rig, has_zones):
    fleet = Fleet(rig, has_zones=has_zones, settings=BRIEF_TIMEOUT)
    sick = fleet.members.coordinator()
    healthy = fleet.members.followers()[0]
    fleet.relay.of(sick).refuse()
    sick.wait_for_log("cannot reach server")
    first, second, *others = fleet.keys
    assert sick.exchange(b"delete %s\r\n" % first).startswith(b"SERVER_ERROR")
    assert sick.exchange(storage(second, b"new")).startswith(b"SERVER_ERROR")
    wait_until(lambda: not held(fleet.servers, [first, second]), "another member to delete them")
    assert healthy.fetch(others).keys() == set(others)
    assert sick.fetch(others).keys() == (set(others) if has_zones else set())
    wait_until(lambda: fleet.members.coordinator() is not sick, "it to give way")
    wait_until(lambda: f"{sick.address} cannot reach" in problems(healthy), "it to be named")
    assert not any("is out" in line for proxy in fleet.members for line in proxy.log())


def test_the_old_value_of_a_failed_write_is_not_copied_back_from_another_zone(rig):
    servers = rig.servers(2)
    lost, slow = (rig.shared_relay(server) for server in servers)
    pools = {"main": zoned({"a": [lost], "b": [slow]}, timeout="1s")}
    members = rig.members(rig.etcd(), pools=pools)
    sick, healthy = members.followers()
    healthy.store({b"key": b"old", b"other": b"old"})
    lost.of(sick).refuse()
    sick.wait_for_log("cannot reach server")
    # It waits for the server to go out, so the next fails at once.
    assert sick.exchange(b"incr absent 1\r\n").startswith(b"SERVER_ERROR")
    slow.of(sick).hold()
    assert sick.exchange(b"delete key\r\n").startswith(b"SERVER_ERROR")
    wait_until(lambda: not held(servers, [b"key"]), "both copies to be deleted")
    assert held(servers[:1], [b"other"]) == held(servers[1:], [b"other"]) == {b"other": b"old"}


def test_a_write_that_is_held_up_cannot_undo_another_members(rig):
    fleet = Fleet(rig, settings=BRIEF_TIMEOUT)
    sick, healthy = fleet.members.followers()
    key = fleet.keys[0]
    assert sick.fetch([key])
    fleet.relay.of(sick).hold()
    assert sick.exchange(storage(key, b"late")).startswith(b"SERVER_ERROR")
    wait_until(lambda: not healthy.fetch([key]), "the doubt to be shared")
    fleet.overwrite(healthy, [key])
    fleet.relay.of(sick).hold(requests=False)
    wait_until(lambda: fleet.servers[0].fetch([key]).get(key) != b"new", "the late write")
    assert healthy.fetch([key]) == {}


def test_an_upgraded_member_goes_on_reporting_its_writes_in_doubt(rig):
    fleet = Fleet(rig, settings=BRIEF_TIMEOUT)
    sick, healthy = fleet.members.followers()
    key = fleet.keys[0]
    fleet.relay.stall(b"late")
    assert sick.exchange(storage(key, b"late")).startswith(b"SERVER_ERROR")
    assert "upgraded to" in sick.upgrade()
    fleet.members.reload_servers([*fleet.listed, rig.memcached()], **BRIEF_TIMEOUT)
    wait_until(lambda: len(fleet.members.state()["servers"]) == 4, "a change")
    assert "doubts" in fleet.members.wait_until_agreed()["servers"][fleet.relay.address]
    assert healthy.fetch([key]) == {}


@ZONES
def test_more_writes_in_doubt_than_a_member_can_report_are_debts_too(rig, has_zones):
    """Their connection is still stuck when the server returns."""
    fleet = Fleet(rig, has_zones=has_zones, settings=BRIEF_TIMEOUT)
    writer = fleet.members.followers()[0]
    writer.store(items := dict.fromkeys(numbered(1500), b"old"))
    keys = sorted(fleet.servers[0].fetch(list(items)))[:400]
    fleet.relay.hold()
    writer.exchange(b"".join(storage(key, b"new") for key in keys))
    fleet.wait_until("out")
    fleet.overwrite(writer, keys)
    fleet.relay.forget()
    fleet.relay.hold(requests=False, replies=False)
    fleet.wait_until("out", False)
    fleet.wait_until("behind", False)
    assert fleet.stale(keys) == set()


def test_a_member_that_stops_hands_over_all_its_keys_in_doubt(rig):
    fleet = Fleet(rig, settings=BRIEF_TIMEOUT)
    sick = fleet.members.followers()[0]
    sick.store(items := numbered(6000))
    keys = sorted(fleet.servers[0].fetch(list(items)))[:1500]
    fleet.relay.of(sick).hold()
    sets = [b"".join(storage(key, b"new") for key in keys[n::3]) for n in range(3)]
    for writing in [in_background(sick.exchange, requests) for requests in sets]:
        assert b"STORED" not in writing.result(PATIENCE)
    sick.end()
    wait_until(lambda: not fleet.servers[0].fetch(keys), "the keys to be deleted")


@ZONES
def test_the_debts_of_a_member_that_is_killed_become_a_purge(rig, has_zones):
    fleet = Fleet(rig, has_zones=has_zones, is_brief=True)
    victim = fleet.members.coordinator()
    fleet.cut_off()
    fleet.overwrite(victim, fleet.keys)
    victim.end(signal.SIGKILL)
    fleet.heal()
    assert fleet.stale(fleet.keys) == set()
    fleet.members.settle()
    assert b"old" not in fleet.servers[0].fetch(fleet.keys).values()
    others = [key for key in fleet.items if has_zones or key not in fleet.keys]
    wait_until(lambda: not fleet.missing(others), "the other keys to be served")
    assert has_zones or held(fleet.servers, fleet.keys) == {}
    assert sum("purging server" in "".join(proxy.log()) for proxy in fleet.members) == 1


def test_a_journal_that_overflows_becomes_a_purge(rig):
    fleet = Fleet(rig, limits={"journal": "1KB"})
    fleet.cut_off()
    fleet.overwrite(fleet.members.followers()[0], fleet.keys)
    fleet.heal()
    assert fleet.stale(fleet.keys) == set()
    fleet.members.settle()
    assert held(fleet.servers, fleet.keys) == {}
    assert fleet.missing() == set(fleet.keys)


@pytest.mark.parametrize("who", ["the coordinator", "everybody", "an upgrade"])
def test_a_stop_or_an_upgrade_keeps_debts_and_guests_and_purges_nothing(rig, who):
    fleet = Fleet(rig)
    writer = fleet.members.coordinator()
    fleet.cut_off()
    written, untouched = fleet.keys[:30], fleet.keys[30:]
    fleet.overwrite(writer, written)
    if who == "an upgrade":
        members = fleet.members.records().keys()
        assert "upgraded to" in writer.upgrade()
        assert fleet.members.records().keys() == members
    else:
        for proxy in fleet.members if who == "everybody" else [writer]:
            proxy.end()
        fleet.members.add()
    wait_until(lambda: fleet.stale(written, b"new") == set(written), "the guests to be served")
    fleet.heal()
    assert fleet.stale(written) == set()
    fleet.members.settle()
    assert fleet.missing(untouched) == set()
    assert held(fleet.servers, written) == {}
    assert not any("purging" in line for proxy in fleet.members for line in proxy.log())


def test_a_member_that_was_paused_past_its_lease_serves_nothing_from_before(rig):
    fleet = Fleet(rig, is_brief=True)
    sleeper, healthy = fleet.members.followers()
    client = sleeper.connect()
    wait_until(lambda: client.get(fleet.keys[0]) == b"old", "a hit")
    sleeper.freeze()
    for proxy in set(fleet.members) - {sleeper}:
        fleet.relay.of(proxy).refuse()
    fleet.overwrite(healthy, fleet.keys)
    client.send(b"get %s\r\n" % b" ".join(fleet.keys))
    sleeper.thaw()
    assert b"old" not in client.reply()
    fleet.wait_until_rejoined(sleeper, healthy)
    assert fleet.stale(fleet.keys) == set()


def test_a_member_that_alone_loses_etcd_stops_before_the_others_go_on(rig):
    fleet = Fleet(rig, is_brief=True, relayed=True)
    lonely, healthy = fleet.members.followers()
    fleet.members.etcd_links(lonely)[0].hold()
    for proxy in set(fleet.members) - {lonely}:
        fleet.relay.of(proxy).refuse()
    fleet.overwrite(healthy, fleet.keys[:1])
    assert lonely.fetch(fleet.keys) == {}
    lonely.wait_for_log("not serving")
    fleet.members.etcd_links(lonely)[0].release()
    fleet.wait_until_rejoined(lonely, healthy)


def test_a_flush_that_one_member_cannot_deliver_is_made_up_for(rig):
    fleet = Fleet(rig)
    sick, healthy = fleet.members.followers()
    fleet.relay.of(sick).refuse()
    assert sick.exchange(b"flush_all\r\n").startswith(b"SERVER_ERROR")
    wait_until(lambda: not healthy.fetch(fleet.keys), "the purge")
    wait_until(lambda: fleet.servers[0].fetch([RESERVED + b"order"]), "the purge's marker")
    fleet.overwrite(healthy, fleet.keys)
    fleet.relay.of(sick).release()
    fleet.members.settle()
    assert fleet.stale(fleet.keys, b"new") == set(fleet.keys)


def test_a_zone_takes_every_write_while_its_server_fails_and_one_member_refills_it(rig):
    fleet = Fleet(rig, has_zones=True)
    fleet.servers[0].kill()
    new = dict.fromkeys(fleet.items, b"new")
    fleet.members[0].store(new)
    fleet.servers[0].start()
    fleet.members.settle()
    assert held(fleet.servers[:2], list(new)) == new
    assert sum("refilling server" in "".join(proxy.log()) for proxy in fleet.members) == 1


def test_a_coordinator_that_alone_cannot_reach_a_server_does_not_keep_it_out(rig):
    fleet = Fleet(rig)
    sick = fleet.members.coordinator()
    fleet.cut_off()
    fleet.overwrite(sick, fleet.keys)
    fleet.relay.of(sick).refuse()
    fleet.heal()
    assert fleet.stale(fleet.keys) == set()
    assert not any("purging" in line for proxy in fleet.members for line in proxy.log())


def test_the_failed_writes_of_a_sick_member_hold_up_no_commit_and_purge_nothing(rig):
    relays = [rig.shared_relay(server) for server in rig.servers(6)]
    members = rig.members(rig.etcd(), [dying := rig.memcached(), *relays])
    sick, done = members.followers()[0], threading.Event()
    for relay in relays:
        relay.of(sick).refuse()

    def write():
        while not done.is_set():
            sick.exchange(b"".join(storage(b"k%d" % n, b"v") for n in range(200)))

    writing = in_background(write)
    wait_until(lambda: len(members.record(sick).get("servers", ())) == 6, "its complaints")
    dying.kill()
    wait_until(lambda: "out" in members.flags(dying), "a proposal")
    members.wait_until_agreed()
    done.set()
    writing.result()
    assert not any("in time" in line for proxy in members for line in proxy.log())
