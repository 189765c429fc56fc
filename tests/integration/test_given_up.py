"""A handover says what it gave up, in the log, the status and the metrics, and gives up no more."""

import itertools
import json
import re

import pytest
from harness import wait_until
from harness.admin import Metrics, fetch
from harness.refusal import Refusal
from harness.resize import COMPLETE, NO_CRAWLER, RUN_OUT, SWEEPING, numbered, resize, start

pytestmark = pytest.mark.needs("meta", "dump")

ITEMS = numbered(300)
KEYS = list(ITEMS)


def status_of(proxy):
    return json.loads(fetch(proxy.config["admin"], "/status.json").text)


def warnings(proxy):
    return "\n".join(line for line in proxy.log() if re.search(r"\bwarn(ing)?\b", line))


def assert_given_up(proxy, removed, time=0, room=0, servers=0):
    """Once the handover that takes the keys of `removed` is complete."""
    proxy.wait_for_log(COMPLETE)
    [release] = wait_until(lambda: status_of(proxy)["can_switch_off"], "the server's release")
    assert status_of(proxy)["given_up"] == {
        "keys_out_of_time": time,
        "keys_without_room": room,
        "servers": servers,
    }
    assert release["address"] == removed.address
    assert (release["keys_given_up"], release["swept"]) == (time + room, not servers)
    metrics = Metrics(proxy.config["admin"])
    assert metrics.total("handover_given_up_keys_total", cause="time") == time
    assert metrics.total("handover_given_up_keys_total", cause="room") == room
    assert metrics.total("handover_given_up_servers_total") == servers


def test_a_handover_that_loses_nothing_reports_nothing(rig):
    removed, *others = servers = rig.servers(3)
    proxy = start(rig, servers, admin=rig.address())
    proxy.store(ITEMS)

    resize(proxy, others, **SWEEPING)

    assert_given_up(proxy, removed)
    assert warnings(proxy) == ""
    assert proxy.fetch(KEYS) == ITEMS


def test_keys_that_moved_or_were_replaced_before_time_ran_out_are_not_reported(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], admin=rig.address())
    proxy.store(ITEMS)
    resize(proxy, [new])
    proxy.fetch(KEYS[:100])
    proxy.store(dict.fromkeys(KEYS[100:], b"new"))

    resize(proxy, [new], **RUN_OUT)

    assert_given_up(proxy, old)
    assert warnings(proxy) == ""


def test_a_sweep_that_runs_out_of_time(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], admin=rig.address(), limits={"sweep_rate": 1})
    proxy.store(ITEMS)
    resize(proxy, [new], **SWEEPING)
    wait_until(lambda: new.fetch(KEYS), "the first key")

    resize(proxy, [new], **RUN_OUT)
    proxy.reload(limits={})

    proxy.wait_for_log(COMPLETE)
    lost = len(ITEMS) - len(proxy.fetch(KEYS))
    assert 0 < lost < len(ITEMS)
    assert f"gave up {lost} keys of server {old.address}, as `handover` ended" in warnings(proxy)
    assert f"{COMPLETE}, but it gave up {lost} keys" in warnings(proxy)
    assert_given_up(proxy, old, time=lost)


def test_a_sweep_onto_a_full_server_that_evicts_nothing(rig):
    refusal = Refusal(rig, admin=rig.address())
    proxy, removed, lost = refusal.proxy, refusal.removed, len(refusal.items)
    refusal.begin()
    assert "do not fit on their new servers" in warnings(proxy)
    assert not any(status_of(proxy)["given_up"].values())

    refusal.run_out()

    assert re.search(f"gave up {lost} keys of server {removed.address}, .*no room", warnings(proxy))
    assert f"{COMPLETE}, but it gave up {lost} keys" in warnings(proxy)
    assert_given_up(proxy, removed, room=lost)


def test_unread_keys_that_are_not_worth_an_eviction(rig):
    removed, full = servers = [rig.memcached(), rig.memcached(options=("-m", "2"))]
    proxy = start(rig, servers, admin=rig.address())
    items = dict.fromkeys(proxy.keys_on(removed, 100), bytes(1000))
    proxy.store(items)
    full.store(numbered(3000, bytes(1000), b"newer"))

    resize(proxy, [full], **SWEEPING)

    proxy.wait_for_log(COMPLETE)
    assert proxy.fetch(list(items)) == {}
    assert re.search(f"gave up 100 keys of server {removed.address}, .*no room", warnings(proxy))
    assert_given_up(proxy, removed, room=100)


@pytest.mark.parametrize("trouble", ["is out", "has no crawler", "has no dumps"])
def test_a_removed_server_that_cannot_be_swept(rig, trouble):
    options = {"is out": (), "has no crawler": NO_CRAWLER, "has no dumps": ("-X",)}[trouble]
    removed, other = servers = [rig.memcached(options=options), rig.memcached()]
    proxy = start(rig, servers, admin=rig.address())
    proxy.store(ITEMS)
    if trouble == "is out":
        removed.kill()
        proxy.wait_for_log(f"server {removed.address} is out: ")

    resize(proxy, [other], **RUN_OUT)

    proxy.wait_for_log(COMPLETE)
    assert re.search(f"server {removed.address} can be switched off: .*given up", warnings(proxy))
    assert re.search(f"{COMPLETE}, but .* 1 server that could not be swept", warnings(proxy))
    assert_given_up(proxy, removed, servers=1)


def test_a_mistyped_address_that_never_answered_had_no_keys_to_give_up(rig):
    server, mistyped = rig.memcached(), rig.address()
    proxy = start(rig, [server], admin=rig.address())
    proxy.store(ITEMS)
    resize(proxy, [server, mistyped])
    proxy.wait_for_log(f"server {mistyped} is out: ")

    resize(proxy, [server])
    resize(proxy, [server], **RUN_OUT)

    assert proxy.wait_for_log(COMPLETE).endswith(COMPLETE)
    proxy.wait_for_log(f"info server {mistyped} can be switched off: it has never answered")
    [release] = wait_until(lambda: status_of(proxy)["can_switch_off"], "the server's release")
    assert release["swept"]
    assert not any(status_of(proxy)["given_up"].values())
    assert proxy.fetch(KEYS) == ITEMS


def test_a_server_that_stays_in_the_pool_and_cannot_be_swept(rig):
    old, new = rig.memcached(options=NO_CRAWLER), rig.memcached()
    proxy = start(rig, [old], admin=rig.address())
    proxy.store(ITEMS)

    resize(proxy, [old, new], **RUN_OUT)

    proxy.wait_for_log(f"warning .*gave up the keys that had not moved off server {old.address}")
    proxy.reload()
    assert status_of(proxy)["given_up"]["servers"] == 1


def test_a_removed_server_that_restarts_before_it_is_swept(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], admin=rig.address())
    proxy.store(ITEMS)
    resize(proxy, [new])

    old.restart()

    proxy.wait_for_log(f"warning {COMPLETE}, but .* 1 server that could not be swept")
    assert status_of(proxy)["given_up"]["servers"] == 1


def test_a_later_handover_does_not_repeat_the_warning(rig):
    first, second, third = rig.servers(3)
    proxy = start(rig, [first], admin=rig.address())
    proxy.store(ITEMS)
    resize(proxy, [second], **RUN_OUT)
    assert_given_up(proxy, first, time=len(ITEMS))
    proxy.store(ITEMS)
    since = len(proxy.log())

    resize(proxy, [third], **SWEEPING)

    assert proxy.wait_for_log(COMPLETE, since).endswith(COMPLETE)
    assert status_of(proxy)["given_up"]["keys_out_of_time"] == len(ITEMS)


def test_a_burst_of_99_reloads_purges_nothing_and_loses_no_key(rig):
    servers = rig.servers(3)
    # So slow a sweep finishes none of the changes, as on servers with many keys.
    proxy = start(rig, servers, admin=rig.address(), limits={"sweep_rate": 1})
    items = numbered(1000)
    keys = list(items)
    proxy.store(items)

    for change, weights in enumerate(list(itertools.product(range(1, 6), repeat=3))[1:100]):
        pool = [{"address": s.address, "weight": w} for s, w in zip(servers, weights)]
        resize(proxy, pool)
        items[keys[change]] = b"new"
        proxy.store({keys[change]: b"new"})

    assert status_of(proxy)["handovers"] == 99
    assert proxy.fetch(keys[::2]) == {key: items[key] for key in keys[::2]}
    proxy.reload(limits={})
    resize(proxy, pool, **SWEEPING)
    proxy.wait_for_log(COMPLETE)
    assert proxy.fetch(keys) == items
    assert "purg" not in "\n".join(proxy.log())
    assert warnings(proxy) == ""
