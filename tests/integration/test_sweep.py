"""The sweep takes unread keys off their earlier owners, and touches no others."""

import re
import time

import pytest
from harness import PATIENCE, SANITIZER, memcached_has, pool, wait_until, wait_until_steady
from harness.resize import BINARY_KEYS, COMPLETE, DAY, NO_CRAWLER, ODD_KEYS, RUN_OUT, SWEEPING
from harness.resize import Swap, holders, lifetime, numbered, resize, start

ITEMS = numbered(300)
KEYS = list(ITEMS)
SWEEP_OR_DELETE = pytest.mark.parametrize(
    "settings", [SWEEPING, RUN_OUT], ids=["moving", "deleting"]
)


def released(server, reason):
    return f"server {server.address} can be switched off: .*{reason}"


@pytest.mark.needs("dump")
@pytest.mark.threaded
def test_unread_keys_move_and_the_log_says_when_a_server_can_be_switched_off(rig):
    removed, *others = servers = rig.servers(4)
    proxy = start(rig, servers[:3], threads=2)
    proxy.store(ITEMS)
    count = len(removed.keys())

    resize(proxy, others, **SWEEPING)

    proxy.wait_for_log(released(removed, "it holds no more keys"))
    assert removed.keys() == set()
    removed.kill()
    proxy.wait_for_log(COMPLETE)
    log = "\n".join(proxy.log())
    assert f"sweeping server {removed.address}" in log
    assert f"swept server {removed.address} of {count} keys" in log
    assert re.findall(r"server (\S+) can be switched off", log) == [removed.address]
    assert holders(others, KEYS) == proxy.locate(KEYS)
    assert proxy.fetch(KEYS) == ITEMS
    assert [server.stat("cmd_flush") for server in others] == [0, 0, 0]


@pytest.mark.needs("dump")
def test_once_it_is_complete_a_miss_asks_one_server(rig):
    servers = rig.servers(2)
    proxy = start(rig, servers[:1])
    resize(proxy, servers, **SWEEPING)
    proxy.wait_for_log(COMPLETE)
    proxy.reload()
    before = sum(server.stat("cmd_get") for server in servers)
    assert proxy.fetch(KEYS) == {}
    assert sum(server.stat("cmd_get") for server in servers) == before + len(KEYS)


@pytest.mark.needs("meta")
def test_odd_keys_large_values_flags_and_lifetimes_survive(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old])
    items = {key: key for key in ODD_KEYS} | {b"empty": b"", b"large": b"END\r\n" * 200000}
    proxy.store(items)
    proxy.exchange(b"".join(b"ms %s 1 b F7\r\nx\r\n" % key for key in BINARY_KEYS))
    proxy.exchange(b"touch empty 900\r\ntouch large %d\r\n" % (time.time() + 40 * DAY))

    resize(proxy, [new], **SWEEPING)

    proxy.wait_for_log(COMPLETE)
    assert new.fetch(list(items)) == items
    reads = b"".join(b"mg %s b v f\r\n" % key for key in BINARY_KEYS)
    assert new.exchange(reads) == b"VA 1 f7\r\nx\r\n" * len(BINARY_KEYS)
    assert lifetime(new, b"empty") == pytest.approx(900, abs=PATIENCE)
    assert lifetime(new, b"large") == pytest.approx(40 * DAY, abs=PATIENCE)
    assert old.keys() == set()


@pytest.mark.needs("dump")
@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer's process has no meaningful size")
def test_the_memory_that_moved_large_values_is_given_back(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old])
    old.store(numbered(12, bytes(900_000)))
    before = proxy.private_rss()

    resize(proxy, [new], **SWEEPING)

    proxy.wait_for_log(COMPLETE)
    assert len(new.keys()) == 12
    assert proxy.private_rss() - before < 1_500_000


@pytest.mark.needs("dump")
def test_more_keys_than_one_batch_holds(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], limits={"sweep_rate": 1000000})
    count = 18000  # of 250 bytes, and a batch has 4 MB
    old.exchange(b"".join(b"set %0250d 0 0 0 noreply\r\n\r\n" % n for n in range(count)))
    resize(proxy, [new], **SWEEPING)
    proxy.wait_for_log(f"swept server {old.address} of {count} keys")
    assert (len(old.keys()), len(new.keys())) == (0, count)


# When, and how fast


@pytest.mark.needs("dump")
def test_it_waits_for_sweep_after_and_keeps_to_its_rate(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], limits={"sweep_rate": 1000})
    proxy.store(ITEMS)
    began = time.monotonic()

    resize(proxy, [new], sweep_after="300ms")

    wait_until(lambda: new.fetch(KEYS), "the first key")
    assert time.monotonic() - began > 0.3
    proxy.wait_for_log(COMPLETE)
    assert time.monotonic() - began > 0.3 + 0.28


@pytest.mark.needs("dump")
@pytest.mark.parametrize(
    "settings",
    [
        {"handover": "300ms", "sweep_after": "off"},
        {"handover": "300ms", "sweep_after": "10m"},
        {"handover": "off", "sweep_after": "300ms"},
    ],
    ids=["sweep off", "sweep too late", "handover off"],
)
def test_keys_that_are_no_longer_looked_for_are_deleted_and_not_moved(rig, settings):
    old, new = rig.servers(2)
    proxy = start(rig, [old])
    proxy.store(ITEMS)
    staying = [key for key, at in start(rig, [old, new]).locate(KEYS).items() if at == old.address]
    began = time.monotonic()

    resize(proxy, [old, new], **settings)

    proxy.wait_for_log(COMPLETE)
    assert time.monotonic() - began > 0.3
    assert holders([old, new], KEYS) == dict.fromkeys(staying, old.address)


@pytest.mark.needs("dump")
@pytest.mark.threaded
def test_a_change_that_is_undone_during_its_sweep_is_swept_back(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], threads=2, limits={"sweep_rate": 10})
    proxy.store(ITEMS)
    resize(proxy, [new], **SWEEPING)
    wait_until(lambda: len(new.fetch(KEYS)) > 1, "the first keys")

    proxy.reload(pools={"main": pool([old], **SWEEPING)}, limits={})

    proxy.wait_for_log(released(new, "it holds no more keys"))
    proxy.wait_for_log(COMPLETE)
    assert old.fetch(KEYS) == ITEMS
    assert new.keys() == set()


@pytest.mark.needs("dump")
def test_a_new_rate_applies_to_a_sweep_that_is_under_way(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], limits={"sweep_rate": 5})
    proxy.store(ITEMS)
    resize(proxy, [new], **SWEEPING)
    wait_until(lambda: new.fetch(KEYS), "the first key")
    proxy.reload(limits={})
    proxy.wait_for_log(COMPLETE)
    assert new.fetch(KEYS) == ITEMS


@pytest.mark.needs("meta")
@pytest.mark.threaded
@pytest.mark.long
def test_the_proxy_stops_cleanly_with_moves_in_flight(rig):
    swap = Swap(rig, ITEMS)
    swap.begin()
    swap.new.stall(b"ms ")
    swap.begin(**SWEEPING)
    wait_until(lambda: swap.new.is_holding(b"ms "), "a move")
    swap.proxy.process.terminate()
    assert swap.proxy.wait() == 0
    assert swap.old.server.fetch(KEYS) == ITEMS


# Keys that are not its own


@pytest.mark.needs("dump")
@SWEEP_OR_DELETE
def test_a_key_that_no_placement_put_on_that_server_is_left_alone(rig, settings):
    removed, kept = rig.servers(2)
    proxy = start(rig, [removed, kept])
    foreign = {key: b"theirs" for key, at in proxy.locate(KEYS).items() if at == kept.address}
    proxy.store(ITEMS)
    removed.store(foreign)

    resize(proxy, [kept], **settings)

    proxy.wait_for_log(COMPLETE)
    assert removed.fetch(KEYS) == foreign
    assert kept.fetch(list(foreign)) == {key: ITEMS[key] for key in foreign}


@pytest.mark.needs("dump")
@SWEEP_OR_DELETE
def test_a_server_that_two_pools_share_keeps_the_keys_of_the_other(rig, settings):
    shared, new = rig.servers(2)
    routes = [{"prefix": "other:", "pool": "other"}]
    pools = {"main": pool([shared]), "other": pool([shared], **settings)}
    proxy = rig.proxy(pools=pools, routes=routes, default_pool="main")
    others = numbered(50, prefix=b"other")
    proxy.store(ITEMS | others)

    proxy.reload(pools=pools | {"main": pool([new], **settings)})

    proxy.wait_for_log(COMPLETE)
    assert shared.fetch([*ITEMS, *others]) == others
    assert new.fetch([*ITEMS, *others]) == (ITEMS if settings is SWEEPING else {})
    assert "can be switched off" not in "".join(proxy.log())


@pytest.mark.needs("dump")
@SWEEP_OR_DELETE
def test_a_key_that_could_be_another_listeners_is_left_alone(rig, settings):
    shared, new = rig.servers(2)
    listen = [{"address": rig.address(), "pool": name} for name in ("main", "other")]
    proxy = rig.proxy(listen=listen, pools={"main": pool([shared]), "other": pool([shared])})
    other = proxy.connect(listen[1]["address"])
    other.set(b"k", b"theirs")

    proxy.reload(pools={"main": pool([new], **settings), "other": pool([shared])})

    proxy.wait_for_log(COMPLETE)
    assert other.get(b"k") == b"theirs"


@pytest.mark.needs("dump")
def test_listeners_that_share_a_pool_are_swept_as_one(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], listen=[rig.address(), rig.address()])
    proxy.store(ITEMS)
    resize(proxy, [new], **SWEEPING)
    proxy.wait_for_log(COMPLETE)
    assert new.fetch(KEYS) == ITEMS


@pytest.mark.needs("dump")
def test_a_key_that_either_of_two_pools_could_take_is_given_to_neither(rig):
    shared, left, right = rig.servers(3)
    listen = [{"address": rig.address(), "pool": name} for name in "ab"]
    proxy = rig.proxy(listen=listen, pools={name: pool([shared]) for name in "ab"})
    proxy.store(ITEMS)
    settings = {"handover": "500ms", **SWEEPING}

    proxy.reload(pools={"a": pool([left], **settings), "b": pool([right], **settings)})

    proxy.wait_for_log(COMPLETE)
    assert holders([shared, left, right], KEYS) == {}


@pytest.mark.needs("delete_by_cas")
def test_a_key_in_two_places_is_deleted_in_both_unless_one_goes_by_itself(rig):
    swap = Swap(rig, dict.fromkeys([b"disputed", b"transit", b"plain"], b"old"))
    swap.begin()
    swap.new.server.store({b"disputed": b"other", b"transit": b"old"})
    stored = swap.new.server.stat("cmd_set")
    swap.old.stall(b"md plain")
    swap.begin(**SWEEPING)
    wait_until(lambda: swap.old.is_holding(b"md plain"), "the first look")
    wait_until(lambda: swap.new.server.stat("cmd_set") == stored + 3, "each key to be offered")
    wait_until_steady(lambda: swap.copies(b"disputed"), "the first look")
    assert swap.copies(b"disputed") == (b"old", b"other")

    swap.old.server.exchange(b"delete transit\r\n")
    swap.old.release()

    swap.proxy.wait_for_log(COMPLETE)
    assert swap.copies(b"disputed") == (None, None)
    assert swap.copies(b"transit") == swap.copies(b"plain") == (None, b"old")


@pytest.mark.needs("dump")
def test_keys_that_clients_change_after_they_were_listed_stay_changed(rig):
    old, new = rig.servers(2)
    proxy = start(rig, [old], limits={"sweep_rate": 10})
    proxy.store(ITEMS)
    resize(proxy, [new], **SWEEPING)
    wait_until(lambda: new.fetch(KEYS), "the first key")
    written = dict.fromkeys(KEYS[::2], b"new")

    proxy.store(written)
    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in KEYS[1::2]))

    proxy.reload(limits={})
    proxy.wait_for_log(COMPLETE)
    assert proxy.fetch(KEYS) == written


# Servers that do not cooperate


@pytest.mark.parametrize("options", [NO_CRAWLER, ["-X"]], ids=["no crawler", "no dumps"])
def test_a_server_that_cannot_be_listed_hands_over_on_use_until_it_is_given_up(rig, options):
    old, new = rig.memcached(options=options), rig.memcached()
    proxy = start(rig, [old])
    proxy.store(ITEMS)
    resize(proxy, [new], **SWEEPING)

    fate = "move only when they are used" if memcached_has("move") else "are used where they are"
    proxy.wait_for_log(f"cannot sweep server {old.address}: .*{fate}")
    assert proxy.fetch(KEYS[:1]) == {KEYS[0]: ITEMS[KEYS[0]]}
    assert "switched off" not in "".join(proxy.log())

    resize(proxy, [new], **RUN_OUT)
    proxy.wait_for_log(released(old, "given up"))
    proxy.wait_for_log(COMPLETE)
    proxy.store(numbered(300, b"new"))
    resize(proxy, [old])
    assert not proxy.fetch(KEYS).items() & ITEMS.items()


@pytest.mark.needs("dump")
def test_a_crawler_that_is_switched_on_later_is_used(rig):
    old, new = rig.memcached(options=NO_CRAWLER), rig.memcached()
    proxy = start(rig, [old])
    proxy.store(ITEMS)
    resize(proxy, [new], **SWEEPING)
    proxy.wait_for_log(f"cannot sweep server {old.address}")
    assert old.exchange(b"lru_crawler enable\r\n") == b"OK\r\n"
    proxy.wait_for_log(COMPLETE)
    assert new.fetch(KEYS) == ITEMS


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b"BUSY currently processing crawler request\r\n", "BUSY currently"),
        (b"key=unfinished", "it closed the connection"),
        (b"nonsense\r\n", "malformed"),
        (b"key=" + b"x" * 10000, "an endless line"),
    ],
    ids=["busy", "cut off", "malformed", "endless"],
)
def test_a_listing_that_fails_is_reported_and_tried_again(rig, reply, reason):
    old = rig.scripted()
    proxy = start(rig, [old])
    resize(proxy, [rig.memcached()], **SWEEPING)

    first = old.next_request()
    assert first.line == b"lru_crawler metadump hash\r\n"
    first.answer(reply)
    first.hang_up()

    proxy.wait_for_log(f"cannot sweep server {old.address} yet: .*{reason}.*trying again")
    second = old.next_request()
    assert COMPLETE not in "".join(proxy.log())
    second.answer(b"END\r\n")
    proxy.wait_for_log(released(old, "it holds no more keys"))


@pytest.mark.needs("dump")
@pytest.mark.parametrize("side", ["old", "new"])
def test_an_outage_of_either_owner_only_delays_it(rig, side):
    swap = Swap(rig, ITEMS)
    link = getattr(swap, side)
    swap.begin()
    swap.lose(link)
    swap.begin(**SWEEPING)
    wait_until_steady(swap.proxy.log, "the sweep")
    assert "switched off" not in "".join(swap.proxy.log())

    swap.regain(link)

    swap.proxy.wait_for_log(released(swap.old, "it holds no more keys"))
    assert swap.new.server.fetch(KEYS) == ITEMS


@pytest.mark.needs("dump")
def test_an_old_copy_is_not_deleted_while_its_key_has_no_home(rig):
    swap = Swap(rig, ITEMS)
    swap.begin()
    swap.lose(swap.new)
    swap.begin(**RUN_OUT)
    swap.proxy.wait_for_log(f"sweeping server {swap.old.address}")
    swap.old.stall(b"metadump")
    wait_until(lambda: swap.old.is_holding(b"metadump"), "a pass")
    swap.old.release()
    wait_until(lambda: not swap.old.is_holding(b"metadump"), "its listing")
    swap.old.stall(b"metadump")
    wait_until(lambda: swap.old.is_holding(b"metadump"), "the next")
    assert swap.old.server.fetch(KEYS) == ITEMS
    assert "switched off" not in "".join(swap.proxy.log())

    swap.regain(swap.new)
    swap.old.release()

    swap.proxy.wait_for_log(released(swap.old, "it holds no more keys"))
    assert swap.old.server.fetch(KEYS) == {}


@pytest.mark.needs("meta")
def test_a_key_waits_while_its_new_owner_cannot_be_rid_of_a_stale_copy(rig):
    swap = Swap(rig, {b"k": b"old"})
    swap.begin()
    swap.new.stall(b"ms k ")
    swap.begin(**SWEEPING, timeout="200ms")
    wait_until(lambda: swap.new.is_holding(b"ms k "), "the move")
    swap.proxy.wait_for_log(f"server {swap.new.address} failed")
    swap.old.stall(b"metadump")
    wait_until(lambda: swap.old.is_holding(b"metadump"), "a second pass")
    swap.old.release()
    wait_until_steady(lambda: swap.copies(b"k"), "that pass")
    assert swap.copies(b"k") == (b"old", None)

    swap.begin(**SWEEPING)
    swap.new.release()

    swap.proxy.wait_for_log(COMPLETE)
    assert swap.copies(b"k") == (None, b"old")


@pytest.mark.needs("meta")
def test_a_pass_in_which_moves_failed_is_repeated(rig):
    swap = Swap(rig, ITEMS)
    swap.begin()
    swap.old.stall(b"mg ")
    swap.begin(**SWEEPING)
    wait_until(lambda: swap.old.is_holding(b"mg "), "a move")
    swap.old.cut()
    swap.proxy.wait_for_log(COMPLETE)
    assert swap.new.server.fetch(KEYS) == ITEMS


@pytest.mark.needs("dump")
def test_a_removed_server_that_stays_out_is_given_up_and_purged_if_it_is_listed_again(rig):
    swap = Swap(rig, ITEMS)
    swap.begin()
    swap.lose(swap.old)
    swap.begin(**RUN_OUT)
    swap.proxy.wait_for_log(released(swap.old, "given up"))
    swap.client.set(KEYS[0], b"new")

    swap.old.listen()
    swap.undo()

    assert swap.client.get(KEYS[0]) in (b"new", None)
    swap.proxy.wait_for_log(f"server {swap.old.address} is purged")
    assert swap.old.server.fetch(KEYS[1:]) == {}


# Too many changes


def change_weights(proxy, first, second, weights, **settings):
    for weight in weights:
        listed = [{"address": first.address, "weight": weight}, second]
        resize(proxy, listed, placement="twemproxy-modula", sweep_after="5m", **settings)


@pytest.mark.needs("dump")
def test_the_17th_change_starts_the_sweep_of_the_first(rig):
    old, *others = rig.servers(3)
    proxy = start(rig, [old])
    proxy.store(ITEMS)
    change_weights(proxy, *others, range(1, 17))
    assert len(old.keys()) == len(ITEMS)

    change_weights(proxy, *others, [17])

    proxy.wait_for_log(released(old, "it holds no more keys"))
    assert proxy.fetch(KEYS) == ITEMS


@pytest.mark.needs("dump")
def test_the_17th_change_starts_the_deletes_of_the_first_with_handover_off(rig):
    old, *others = rig.servers(3)
    proxy = start(rig, [old])
    proxy.store(ITEMS)
    change_weights(proxy, *others, range(1, 18), handover="off")
    proxy.wait_for_log(released(old, "it holds no more keys"))
    assert holders([old, *others], KEYS) == {}


def test_the_257th_change_gives_up_the_first_and_nothing_old_comes_back(rig):
    old, *others = (rig.memcached(options=NO_CRAWLER) for _ in range(3))
    proxy = start(rig, [old])
    proxy.store(ITEMS)
    change_weights(proxy, *others, range(1, 257))
    assert proxy.fetch(KEYS[:1]) == {KEYS[0]: ITEMS[KEYS[0]]}

    change_weights(proxy, *others, [257])

    proxy.wait_for_log("more than 256 changes")
    proxy.store(numbered(300, b"new"))
    resize(proxy, [old])
    assert not proxy.fetch(KEYS).items() & ITEMS.items()
