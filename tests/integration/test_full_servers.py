"""A handover onto full servers costs them no key that is in use."""

import itertools
import re

import pytest
from harness import storage, wait_until
from harness.refusal import Refusal
from harness.resize import COMPLETE, SWEEPING, holders, numbered, resize, start

pytestmark = pytest.mark.needs("meta", "dump")

SMALL = ("-m", "3")
# All in one slab class, of which a SMALL server holds about 2,600.
PADDING = b"." * 1000
# Nearly half of what two servers hold.
HOT = numbered(2400, PADDING, b"hot")
COLD = list(numbered(14000, PADDING, b"cold").items())


def read_hot_keys(proxy, times=3):
    for _ in range(times):
        proxy.fetch(list(HOT))


def hot_then_cold(proxy):
    """The last flood leaves the hot keys among the oldest, but is too small to evict them."""
    proxy.store(dict(COLD[:-6000]))
    proxy.store(HOT)
    read_hot_keys(proxy)
    proxy.store(dict(COLD[-6000:]))


def cold_then_hot(proxy):
    proxy.store(dict(COLD))
    proxy.store(HOT)
    read_hot_keys(proxy)


def hot_throughout(proxy):
    proxy.store(HOT)
    for first in range(0, len(COLD), 2000):
        read_hot_keys(proxy, 1)
        proxy.store(dict(COLD[first:first + 2000]))


@pytest.mark.parametrize("reads", [0, 1], ids=["moved by the sweep", "moved by reads"])
@pytest.mark.parametrize("fill", [hot_then_cold, cold_then_hot, hot_throughout])
@pytest.mark.long
def test_shrinking_four_full_servers_to_two_keeps_the_hot_keys(rig, fill, reads):
    servers = [rig.memcached(options=SMALL) for _ in range(4)]
    proxy = start(rig, servers)
    fill(proxy)
    assert all(server.stat("evictions") > 0 for server in servers)
    hot = [key for server in servers for key in server.keys() if key in HOT]
    assert len(hot) > len(HOT) / 2

    resize(proxy, servers[:2])
    read_hot_keys(proxy, reads)
    resize(proxy, servers[:2], **SWEEPING)

    proxy.wait_for_log(COMPLETE)
    kept = proxy.fetch(hot)
    assert 1 - len(kept) / len(hot) < 0.03
    assert kept.items() <= HOT.items()


def eviction_age(server):
    """The seconds since the item that is next to be evicted was used."""
    return max(map(int, re.findall(rb":age (\d+)", server.exchange(b"stats items\r\n"))))


def has_sorted_its_items(server):
    """memcached trims its hot and warm lists to 60% of a class in the background."""
    stats = server.exchange(b"stats items\r\n")
    cold, every = (max(map(int, re.findall(rb":%s (\d+)" % name, stats)))
                   for name in (b"number_cold", b"number"))
    return cold > 0.39 * every


# In each case, 10,000 keys nearly fill four servers. It gives the keys that were evicted before,
# the reads of each ten cold keys, the number of hot keys and of servers that stay, and the loss.
SHRINKS = {
    "read once": (0, [1] * 10, 3600, 2, 0.01),
    "read once after unread keys": (14000, [1] * 10, 3600, 2, 0.01),
    "read twice": (14000, [2] * 10, 3000, 2, 0.03),
    "mostly unread": (14000, [1] * 4 + [0] * 6, 1600, 1, 0.03),
}


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[] if case == "read once" else pytest.mark.long) for case in SHRINKS],
)
@pytest.mark.long
def test_keys_that_were_read_long_ago_do_not_evict_the_hot_keys(rig, case):
    junk, reads, hot_count, staying, loss = SHRINKS[case]
    servers = [rig.memcached(options=SMALL) for _ in range(4)]
    proxy = start(rig, servers)
    proxy.store(numbered(junk, PADDING, b"junk"))
    cold, hot = dict(COLD[:10000 - hot_count]), numbered(hot_count, PADDING, b"hot")
    proxy.store(cold)
    for turn in range(max(reads)):
        proxy.fetch([key for key, count in zip(cold, itertools.cycle(reads)) if count > turn])
    aged = max(map(eviction_age, servers)) + 5
    wait_until(lambda: min(map(eviction_age, servers)) >= aged, "the cold keys to age")
    proxy.store(hot)
    for _ in range(2):
        assert proxy.fetch(list(hot)) == hot
    wait_until(lambda: all(map(has_sorted_its_items, servers)), "memcached to sort its items")

    resize(proxy, servers[:staying], **SWEEPING)

    proxy.wait_for_log(COMPLETE)
    assert 1 - len(proxy.fetch(list(hot))) / len(hot) < loss


@pytest.mark.parametrize("options", [SMALL, (*SMALL, "-M")], ids=["evicting", "refusing"])
def test_unread_keys_all_move_if_they_fit(rig, options):
    servers = [rig.memcached(options=options) for _ in range(4)]
    proxy = start(rig, servers)
    # The two that stay get their last page during the sweep.
    items = dict(COLD[:4000])
    proxy.store(items)

    resize(proxy, servers[:2], **SWEEPING)

    assert "gave up" not in proxy.wait_for_log(COMPLETE)
    assert holders(servers, items) == proxy.locate(list(items))
    assert proxy.fetch(list(items)) == items


def test_unread_keys_move_to_a_server_that_is_full_only_of_another_size(rig):
    removed, full = servers = [rig.memcached(options=SMALL) for _ in range(2)]
    proxy = start(rig, servers)
    small = dict.fromkeys(proxy.keys_on(removed, 200) + proxy.keys_on(full), b"small")
    proxy.store(small)
    full.store(dict(COLD[:4000]))
    assert full.stat("evictions") > 0

    resize(proxy, [full], **SWEEPING)

    assert "gave up" not in proxy.wait_for_log(COMPLETE)
    assert full.fetch(list(small)) == small


# A server that runs with -M


@pytest.fixture
def refused(rig):
    shrink = Refusal(rig)
    shrink.begin()
    return shrink


def test_refused_keys_stay_readable_until_the_handover_ends(refused):
    proxy, keys = refused.proxy, list(refused.items)
    for _ in range(2):
        assert proxy.fetch(keys) == refused.items
    assert refused.removed.fetch(keys) == refused.items

    refused.run_out()

    assert proxy.fetch(keys) == {}
    assert refused.full.fetch(list(refused.residents)) == refused.residents


WRITES = {
    "set": (storage(b"K", b"200"), b"STORED", b"200"),
    "ms": (b"ms K 3\r\n200\r\n", b"HD", b"200"),
    "replace": (storage(b"K", b"200", b"replace"), b"STORED", b"200"),
    "add": (storage(b"K", b"200", b"add"), b"NOT_STORED", b"100"),
    "append": (storage(b"K", b"0", b"append"), b"STORED", b"1000"),
    "cas": (storage(b"K", b"200", b"cas", b" TOKEN"), b"STORED", b"200"),
    "incr": (b"incr K 5\r\n", b"105", b"105"),
    "touch": (b"touch K 900\r\n", b"TOUCHED", b"100"),
    "delete": (b"delete K\r\n", b"DELETED", None),
}


def test_refused_keys_stay_writable(refused):
    client = refused.proxy.connect()
    results = {}

    for key, (name, (request, _, _)) in zip(refused.items, WRITES.items()):
        token = client.ask(b"gets %s\r\n" % key).split()[4]
        reply = client.ask(request.replace(b"TOKEN", token).replace(b"K", key))
        results[name] = (request, reply.rstrip(), client.get(key))

    assert results == WRITES
