"""Clients of the binary protocol get what one memcached would give them."""

import base64
import random
import struct
import subprocess
import time

import pytest
from harness import PATIENCE, Client, hit, memcached_has, pool, wait_until
from harness.frames import HEADER, NO_INITIAL_VALUE, Op, Status
from harness.frames import converse, count, frame, multi_get, read_response, statuses, store, touch
from harness.resize import ROLLING_OUT, Swap, lifetime, numbered
from harness.site import Site

NOOP = frame(Op.NOOP)
ODD_KEYS = [b"a b", b"\r\n", b"a\0b", b" " * 186, b"\xff" * 250, b"\r", b"noreply", b"b", b"\t"]
VALUES = [b"", b"0", b"41", b"18446744073709551615", b"\r\nEND\r\n", NOOP, b"x" * 20000]
LIFETIMES = [0, 0, 1000, 2592000, 2592001, 2**31 - 1, 2**31, 2**32 - 2]
STORES = [Op.SET, Op.ADD, Op.REPLACE, Op.APPEND, Op.PREPEND]
QUIET_STORES = [Op.SETQ, Op.ADDQ, Op.REPLACEQ, Op.APPENDQ, Op.PREPENDQ]


def comparable(responses):
    return [response._replace(cas=response.cas != 0) for response in responses]


def ask(client, request):
    client.send(request)
    return read_response(client.read)


@pytest.mark.needs("meta_echo")
def test_memccapable_passes_every_binary_test(rig):
    host, port = rig.cluster().proxy.address.split(":")
    command = ["memccapable", "-b", "-h", host, "-p", port, "-t", str(int(PATIENCE))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (result.returncode, result.stdout.count("[pass]")) == (0, 27), result


# Beside one memcached


def random_frame(chance, tokens):
    """`tokens` has a CAS number that was once read for each key, or 0."""
    pick = chance.choice
    key = pick(list(tokens))
    header = {"opaque": chance.getrandbits(32), "cas": pick([0, 0, 0, tokens[key], 2**63])}
    ttl = pick(LIFETIMES)
    number = pick([0, 1, 7, 2**63, 2**64 - 1])
    stored = store(
        pick(STORES + QUIET_STORES), key, pick(VALUES), pick([0, 5, 2**32 - 1]), ttl, **header
    )
    counter = pick([Op.INCR, Op.DECR, Op.INCRQ, Op.DECRQ])
    return pick(
        [
            stored,
            stored,
            frame(pick([Op.GET, Op.GETQ, Op.GETK, Op.GETKQ]), key, **header),
            touch(pick([Op.TOUCH, Op.GAT, Op.GATQ, Op.GATK, Op.GATKQ]), key, ttl, **header),
            count(counter, key, number, pick([0, 99]), pick([ttl, NO_INITIAL_VALUE]), **header),
            frame(pick([Op.DELETE, Op.DELETEQ]), key, **header),
            frame(pick([Op.NOOP] * 9 + [Op.SASL_LIST, Op.VERBOSITY, 0xFF, Op.FLUSHQ]), **header),
        ]
    )


def play(peer, seed):
    """Random requests, one at a time: memcached pads a counter that shrinks only if nothing else
    holds the item, such as an unsent reply or the LRU maintainer."""
    chance = random.Random(seed)
    keys = [*ODD_KEYS, b"one", b"two", b"three"]
    responses = converse(peer, frame(Op.FLUSH))
    for _ in range(30):
        found = converse(peer, *(frame(Op.GET, key) for key in keys))
        tokens = {key: response.cas for key, response in zip(keys, found, strict=True)}
        with Client(peer.address) as client:
            for _ in range(50):
                client.send(random_frame(chance, tokens) + frame(Op.NOOP, opaque=1))
                while (response := read_response(client.read))[:3] != (Op.NOOP, Status.OK, 1):
                    responses.append(response)
        responses += found
    return comparable(responses)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.needs("meta_echo")
def test_random_requests_get_memcacheds_responses(rig, seed):
    reference, *servers = (rig.memcached(options=["-o", "no_lru_maintainer"]) for _ in range(4))
    expected = play(reference, seed)
    assert len({response.status for response in expected}) == 6
    for ours, theirs in zip(play(rig.proxy(servers), seed), expected, strict=True):
        assert ours == theirs


@pytest.mark.needs("meta")
def test_a_deep_pipeline_is_answered_in_order(cluster, reference, key):
    chance = random.Random(3)
    frames = []
    for n in range(4000):
        name = key + b"%s%d" % (chance.choice([b":", b" "]), chance.randrange(100))
        choices = [
            store(chance.choice([Op.SET, Op.ADDQ]), name, chance.choice(VALUES), opaque=n),
            frame(chance.choice([Op.GETKQ, Op.GETQ, Op.GET, Op.DELETEQ]), name, opaque=n),
            frame(chance.choice([Op.NOOP, Op.SASL_LIST]), opaque=n),
        ]
        frames.append(chance.choice(choices))
    expected = comparable(converse(reference, *frames))
    assert comparable(converse(cluster.proxy, *frames)) == expected


CASES = {
    "quit": frame(Op.QUIT),
    "quiet quit": frame(Op.QUITQ),
    "SASL": frame(Op.SASL_AUTH, b"PLAIN", b"\0user\0secret") + frame(Op.SASL_STEP, b"PLAIN"),
    "unknown command with a value": frame(0x50, value=NOOP),
    "unknown group of stats": frame(Op.STAT, b"nothing"),
    "no key": frame(Op.GET),
    "long key": frame(Op.GETQ, b"k" * 251),
    "get with a value": frame(Op.GET, b"k", b"v"),
    "get with extras": frame(Op.GET, b"k", extras=bytes(4)),
    "set without extras": frame(Op.SET, b"k", b"v"),
    "delete with a delay": frame(Op.DELETE, b"k", extras=bytes(4)),
    "short counter": frame(Op.INCR, b"k", extras=bytes(19)),
    "noop with a key": frame(Op.NOOP, b"k"),
    "flush with long extras": frame(Op.FLUSH, extras=bytes(8)),
    "body shorter than its key": HEADER.pack(0x80, Op.GET, 5, 0, 0, 0, 4, 0, 0) + b"hello",
}


@pytest.mark.parametrize("case", CASES)
def test_an_odd_frame_gets_memcacheds_response(cluster, reference, key, case):
    frames = frame(Op.GETK, key), CASES[case], NOOP
    assert converse(cluster.proxy, *frames) == converse(reference, *frames)


# The proxy's own answers


def test_version_and_stats_keep_their_place(rig):
    proxy = rig.cluster().proxy
    miss, version, *stats, end, slabs = converse(
        proxy,
        frame(Op.GET, b"k"),
        frame(Op.VERSION),
        frame(Op.STAT, opaque=9),
        frame(Op.STAT, b"slabs"),
    )
    assert (miss.status, version.value) == (Status.NOT_FOUND, b"1.6.18")
    named = {stat.key.decode(): stat.value for stat in stats}
    assert list(named) == list(proxy.connect().stats())
    assert (named["get_misses"], named["version"]) == (b"1", b"1.6.18")
    assert {stat.opaque for stat in stats} == {9}
    assert (end, slabs) == tuple((Op.STAT, Status.OK, n, 0, b"", b"", b"") for n in (9, 0))


def test_flush_can_be_forbidden(rig):
    proxy = rig.cluster(1, allow_flush=False).proxy
    frames = store(Op.SETQ, b"k", b"v"), frame(Op.FLUSHQ), frame(Op.GET, b"k")
    assert statuses(proxy, *frames) == [Status.FORBIDDEN, Status.OK]


def test_a_quiet_get_is_answered_with_nothing_after_it(cluster, key):
    cluster.proxy.store({key: b"v"})
    misses = b"".join(frame(Op.GETQ, key + b"%d" % n) for n in range(20))
    for after in (b"", misses, NOOP[:10]):
        assert ask(cluster.proxy.connect(), frame(Op.GETQ, key) + after).value == b"v"


# Across protocols


@pytest.mark.needs("delete_by_cas")
def test_items_and_cas_numbers_are_shared_with_text_clients(cluster, key):
    proxy = cluster.proxy
    [stored] = converse(proxy, store(Op.SET, key, b"binary", flags=7, ttl=500))
    expected = b"VALUE %s 7 6 %d\r\nbinary\r\nEND\r\n" % (key, stored.cas)
    assert proxy.exchange(b"gets %s\r\n" % key) == expected
    assert 490 < lifetime(proxy, key) <= 500
    assert proxy.exchange(b"cas %s 9 0 4 %d\r\ntext\r\n" % (key, stored.cas)) == b"STORED\r\n"
    [found] = converse(proxy, frame(Op.GET, key))
    assert (found.extras, found.value) == (struct.pack(">I", 9), b"text")
    assert proxy.exchange(b"md %s C%d\r\n" % (key, found.cas)) == b"HD\r\n"


@pytest.mark.needs("meta")
def test_a_key_of_any_bytes_is_the_one_that_meta_clients_name_in_base64(cluster, key):
    items = {key + bytes([byte]): b"%03d" % byte for byte in range(256)}
    assert converse(cluster.proxy, *(store(Op.SETQ, *item) for item in items.items())) == []
    requests = b"".join(b"mg %s b v\r\n" % base64.b64encode(name) for name in items)
    assert cluster.proxy.exchange(requests) == b"".join(
        b"VA 3\r\n%s\r\n" % value for value in items.values()
    )
    assert multi_get(cluster.proxy, list(items)) == items


@pytest.mark.needs("meta")
@pytest.mark.parametrize("op", [Op.TOUCH, Op.GAT])
def test_a_touch_sets_the_lifetime(cluster, key, op):
    cluster.proxy.store({key: b"v"})
    converse(cluster.proxy, touch(op, key, 300))
    assert 290 < lifetime(cluster.proxy, key) <= 300
    converse(cluster.proxy, touch(op, key, 2**32 - 1))
    assert lifetime(cluster.proxy, key) == pytest.approx(2**31 - time.time(), abs=60)


# Limits and bad input


def test_a_key_too_long_for_base64_is_refused_and_the_client_goes_on(cluster):
    frames = store(Op.SETQ, b" " * 187, NOOP), frame(Op.GET, b" " * 250), NOOP
    assert statuses(cluster.proxy, *frames) == [Status.INVALID, Status.INVALID, Status.OK]


@pytest.mark.parametrize("op", STORES, ids=lambda op: op.name)
@pytest.mark.parametrize("flags", [0, 1])
def test_a_value_at_the_servers_limit_fares_as_on_memcached(cluster, reference, key, op, flags):
    largest = 1048517 - len(key) - (4 * flags if op <= Op.REPLACE else 0)

    def outcomes(peer):
        for size, swaps in ((largest, False), (largest + 1, False), (largest + 1, True)):
            [old] = converse(peer, store(Op.SET, key, b"old"))
            cas = old.cas if swaps and op <= Op.REPLACE else 0
            stored, read = comparable(
                converse(peer, store(op, key, bytes(size), flags, cas=cas), frame(Op.GET, key))
            )
            # A classic write returns no CAS number.
            yield stored if memcached_has("meta") else stored._replace(cas=False), read

    assert list(outcomes(cluster.proxy)) == list(outcomes(reference))


@pytest.mark.needs("meta")
def test_a_server_with_a_higher_limit_takes_large_values(rig):
    proxy = rig.proxy([rig.memcached(options=["-I4m"])])
    large = bytes(1100000)
    frames = store(Op.REPLACE, b"k", large), store(Op.ADD, b"k", large, flags=3, ttl=500)
    assert statuses(proxy, *frames) == [Status.NOT_FOUND, Status.OK]
    [found] = converse(proxy, frame(Op.GET, b"k"))
    assert (found.extras, found.value) == (struct.pack(">I", 3), large)
    assert 490 < lifetime(proxy, b"k") <= 500
    swap = store(Op.REPLACE, b"k", large, cas=found.cas)
    assert statuses(proxy, swap, swap) == [Status.OK, Status.EXISTS]


def test_a_value_past_the_limit_is_refused_before_it_arrives_and_only_set_deletes(rig):
    proxy = rig.cluster(1, limits={"value": "1KB"}).proxy
    client = proxy.connect()
    for key in [b"k", b"a b"] if memcached_has("meta") else [b"k"]:
        for op in STORES + QUIET_STORES:
            assert ask(client, store(Op.SET, key, bytes(1024))).status == Status.OK
            request = store(op, key, b"\x80" * 1025, opaque=5)
            assert ask(client, request[:-1025]) == (
                (op, Status.TOO_LARGE, 5, 0, b"", b"", b"Too large.")
            )
            is_kept = ask(client, request[-1025:] + frame(Op.GET, key)).status == Status.OK
            assert is_kept == (op not in (Op.SET, Op.SETQ))
    endless = HEADER.pack(0x80, Op.APPEND, 1, 0, 0, 0, 2**32 - 1, 0, 0) + b"k"
    assert ask(client, endless).status == Status.TOO_LARGE


def test_a_truncated_frame_stores_nothing_and_holds_nobody_up(cluster, key):
    request = store(Op.SET, key, b"value")
    for size in range(1, len(request)):
        with Client(cluster.proxy.address) as client:
            client.send(NOOP + request[:size])
            assert cluster.proxy.fetch([key]) == {}
            assert len(client.finish(b"")) == HEADER.size
    assert cluster.proxy.fetch([key]) == {}


def test_a_client_keeps_the_protocol_that_it_began_with(rig, key):
    cluster = rig.cluster(1)
    assert statuses(cluster.proxy, frame(Op.GET, key), b"get k\r\n", NOOP) == [Status.NOT_FOUND]
    cluster.proxy.wait_for_log("closing client .*began in the binary protocol")
    assert cluster.proxy.exchange(b"mn\r\n\x80\x0a") == b"MN\r\nERROR\r\n"


def test_damaged_frames_never_disturb_a_bystander(rig):
    proxy = rig.cluster().proxy
    bystander = proxy.connect()
    chance = random.Random(4)
    for n in range(500):
        frames = bytearray().join(random_frame(chance, {b"a": 1, b"\n": 1}) for _ in range(3))
        frames[chance.randrange(1, 12)] = chance.choice([0, 1, 4, 8, 255, chance.randrange(256)])
        converse(proxy, bytes(frames))
        bystander.set(b"mine", b"%d" % n)
        assert bystander.ask(b"get mine\r\n") == hit(b"mine", b"%d" % n) + b"END\r\n"


# Failure and handover


def test_without_a_server_reads_miss_and_writes_fail_even_if_quiet(rig):
    alive, dead = rig.memcached(), rig.address()
    proxy = rig.proxy(pools={"main": pool([alive, dead], failover="none")})
    [here], [lost] = proxy.keys_on(alive), proxy.keys_on(dead)
    proxy.store({here: b"v"})
    assert multi_get(proxy, [lost, here, lost]) == {here: b"v"}
    misses = converse(proxy, frame(Op.GETK, lost), touch(Op.GAT, lost, 9))
    assert [(miss.status, miss.key) for miss in misses] == [
        (Status.NOT_FOUND, name) for name in (lost, b"")
    ]
    writes = [store(Op.SETQ, lost, b"v"), count(Op.INCR, lost), touch(Op.TOUCH, lost, 9)]
    failures = converse(proxy, *writes, frame(Op.DELETEQ, lost), frame(Op.FLUSHQ))
    assert {failure.status for failure in failures} == {Status.TEMPORARY_FAILURE}
    assert [failure.value for failure in failures] == [
        *[b"server unavailable"] * 4,
        b"not every server was flushed",
    ]


def test_a_long_multi_get_survives_a_hung_server(rig):
    hung = rig.memcached()
    proxy = rig.proxy(pools={"main": pool([hung], timeout="50ms")})
    hung.freeze()
    assert multi_get(proxy, [b"key%d" % n for n in range(2000)]) == {}


@pytest.mark.needs("meta")
def test_a_stand_in_cuts_lifetimes_and_the_owner_comes_back_without_stale_values(rig):
    site = Site(rig)
    owner, other = site.links
    stored, counter, touched = keys = site.keys(owner, 3)
    site.proxy.store(dict.fromkeys(keys, b"1"))
    [before] = converse(site.proxy, frame(Op.GET, stored))
    site.lose(owner)

    writes = store(Op.SETQ, stored, b"new"), count(Op.INCRQ, counter, initial=5)
    assert converse(site.proxy, *writes, store(Op.ADDQ, touched, b"new", ttl=5)) == []
    assert statuses(site.proxy, touch(Op.GAT, touched, 0)) == [Status.OK]
    assert statuses(site.proxy, store(Op.SET, stored, b"x", cas=before.cas)) == [Status.EXISTS]
    assert multi_get(site.proxy, keys) == {stored: b"new", counter: b"5", touched: b"new"}
    assert all(50 < lifetime(other.server, key) <= 60 for key in keys)

    site.regain(owner)
    assert multi_get(site.proxy, keys) == {}
    wait_until(lambda: owner.server.fetch(keys) == {}, "the stale copies to go")


@pytest.mark.threaded
@pytest.mark.needs("meta")
def test_keys_are_handed_over(rig):
    swap = Swap(rig, {b"counter": b"41", b"taken": b"old", b"gone": b"old"}, threads=2)
    items = {**numbered(100), **dict.fromkeys(ODD_KEYS, b"odd")}
    assert converse(swap.proxy, *(store(Op.SETQ, *item) for item in items.items())) == []
    swap.begin()

    assert multi_get(swap.proxy, [*items, b"absent"]) == items
    assert multi_get(swap.new.server, list(items)) == items
    counted, added, deleted, missed = converse(
        swap.proxy,
        count(Op.INCR, b"counter"),
        store(Op.ADD, b"taken", b"new"),
        frame(Op.DELETE, b"gone"),
        frame(Op.GET, b"gone"),
    )
    assert counted.value == struct.pack(">Q", 42)
    assert [added.status, deleted.status, missed.status] == [
        Status.EXISTS,
        Status.OK,
        Status.NOT_FOUND,
    ]
    assert swap.copies(b"counter") == (None, b"42")
    swapped = store(Op.SET, b"counter", b"0", cas=counted.cas)
    assert statuses(swap.proxy, swapped, swapped) == [Status.OK, Status.EXISTS]


@pytest.mark.threaded
@pytest.mark.parametrize("holder", ["old", "new"])
@pytest.mark.needs("meta_echo")
def test_each_command_can_be_the_first_to_meet_a_key_during_a_rollout(rig, holder):
    commands = [
        *(lambda key, op=op: frame(op, key) for op in (Op.GETK, Op.GETQ, Op.DELETE, Op.DELETEQ)),
        *(lambda key, op=op: store(op, key, b"7", 5) for op in STORES + QUIET_STORES),
        *(lambda key, op=op: touch(op, key, 900) for op in (Op.TOUCH, Op.GATK, Op.GATQ)),
        lambda key: count(Op.INCR, key, 2, 9),
        lambda key: count(Op.DECR, key, ttl=NO_INITIAL_VALUE),
        lambda key: store(Op.SET, key, b"7", cas=2**63),
        lambda key: frame(Op.DELETE, key, cas=2**63),
    ]
    kinds = [b"present", b"present and odd", b"absent", b"absent and odd"]
    cases = {b"%s%d" % (kind, n): make for kind in kinds for n, make in enumerate(commands)}
    swap, alone = Swap(rig, {}, threads=2), rig.memcached()
    swap.begin(**ROLLING_OUT)
    for server in (getattr(swap, holder).server, alone):
        converse(server, *(store(Op.SETQ, key, b"50", 77) for key in cases if b"present" in key))

    script = [make(key) + frame(Op.GETK, key) for key, make in cases.items()]
    assert comparable(converse(swap.proxy, *script)) == comparable(converse(alone, *script))
    on_old, on_new = (multi_get(link.server, list(cases)) for link in (swap.old, swap.new))
    assert not on_old.keys() & on_new.keys()
    assert on_old | on_new == multi_get(alone, list(cases))
