"""Once a write is acknowledged, no read returns an older value. Each test forces one ordering."""

import base64
import time

import pytest
from harness import FORGETFUL, PATIENCE, comparable, in_background, pool, storage
from harness import wait_until, wait_until_steady
from harness.needs import has_commands_of, require, require_commands_of
from harness.site import Site

FAILED = b"SERVER_ERROR"
STORED = b"STORED\r\n"

# Each changes an item that holds 1, or would if the stand-in had it.
WRITES = [
    *(storage(b"K", b"2", verb) for verb in b"set add replace append prepend".split()),
    storage(b"K", b"2", b"cas", b" 7"),
    storage(b"K", b"2", tail=b" noreply"),
    *(b"%s\r\n" % line for line in b"delete K,incr K 1,decr K 1,touch K -1,gat -1 K".split(b",")),
    *(b"%s\r\n" % line for line in b"ms K 1\r\n2,md K,md K I,ma K,mg K N9,mg K T-1".split(b",")),
]
READS = [b"%s\r\n" % line for line in b"get K,gets K,gat 9 K,touch K 9,mg K v,me K".split(b",")]


def script_of(commands, keys):
    return b"".join(command.replace(b"K", key) for command, key in zip(commands, keys, strict=True))


def fill(site, keys, value):
    site.proxy.store(dict.fromkeys(keys, value))


def wait_until_rid_of(link, keys):
    wait_until(lambda: not link.server.fetch(keys), f"deletes on {link.address}")


@pytest.fixture
def site(rig):
    return Site(rig)


# The owner returns


def test_a_returning_owner_loses_what_was_written_meanwhile_and_nothing_else(site):
    owner = site.links[0]
    writes = list(filter(has_commands_of, WRITES))
    keys = site.keys(owner, len(writes) + len(READS))
    written, read = keys[: len(writes)], keys[len(writes):]
    fill(site, keys, b"1")
    site.lose(owner)
    site.proxy.exchange(script_of(writes + READS, keys))

    site.regain(owner)

    assert site.proxy.fetch(keys) == dict.fromkeys(read, b"1")
    assert owner.server.fetch(written) == {}


@pytest.mark.needs("meta")
def test_a_journalled_key_is_deleted_before_any_use_while_the_replay_lags(site, rig):
    owner = site.links[0]
    unwritten, *keys = site.keys(owner, 400)
    last = keys[-len(WRITES + READS):]
    fill(site, keys, b"1")
    site.lose(owner)
    fill(site, keys, b"5")
    owner.stall(b"delete ")
    start = time.monotonic()

    owner.listen()
    site.wait_until_used(owner, unwritten)

    assert time.monotonic() - start > 0.5, "it did not wait for the replay"
    assert owner.server.fetch(last) == dict.fromkeys(last, b"1")
    script = script_of(WRITES + READS, last) + b"get %s\r\n" % b" ".join(last)
    assert comparable(site.proxy.exchange(script)) == comparable(rig.memcached().exchange(script))

    fill(site, last, b"new")
    owner.release()
    wait_until_rid_of(owner, keys[: -len(last)])
    wait_until_steady(lambda: owner.server.stat("delete_hits"), "the replay")
    assert site.proxy.fetch(keys) == dict.fromkeys(last, b"new")


def test_with_no_stand_in_a_failed_set_or_delete_still_removes_the_old_value(rig):
    site = Site(rig, 1)
    [owner] = site.links
    keys = site.keys(owner, 5)
    fill(site, keys, b"1")
    site.lose(owner, fails_over=False)
    site.reload()
    commands = [storage(b"K", b"2"), b"delete K\r\n", b"ms K 1\r\n2\r\n", b"md K\r\n"]
    replies = site.proxy.exchange(script_of([*commands, storage(b"K", b"2", b"add")], keys))
    assert replies.count(FAILED) == 5

    site.regain(owner)
    assert site.proxy.fetch(keys) == {keys[-1]: b"1"}


def test_a_server_that_two_pools_share_is_cleaned_for_both(rig):
    site = Site(rig, 3)
    shared, left, right = site.links
    pools = {"main": site.pool([shared, left]), "other": site.pool([shared, right])}
    routes = [{"prefix": "other:", "pool": "other"}]
    site.proxy.reload(pools=pools, routes=routes, default_pool="main")
    keys = [b"%s:%d" % (name, n) for name in (b"main", b"other") for n in range(60)]
    fill(site, keys, b"old")
    its_own = list(shared.server.fetch(keys))
    site.lose(shared)
    fill(site, its_own[::2], b"new")

    site.regain(shared)
    assert site.proxy.fetch(its_own) == dict.fromkeys(its_own[1::2], b"old")


# A second outage


@pytest.mark.parametrize("journal", ["32MB", "1KB"])
def test_a_second_outage_does_not_meet_the_leftovers_of_the_first(rig, journal):
    site = Site(rig, options=("-o", "no_lru_crawler"), limits={"journal": journal})
    owner, stand_in = site.links
    keys, natives = site.keys(owner, 100), site.keys(stand_in, 20)
    fill(site, natives, b"native")
    site.lose(owner)
    fill(site, keys, b"first outage")
    site.regain(owner)
    fill(site, keys, b"between")

    site.lose(owner)
    assert site.proxy.fetch(keys + natives) == dict.fromkeys(natives, b"native")


def test_a_stand_in_that_was_out_when_its_guests_left_does_not_serve_them_later(rig):
    site = Site(rig, 3)
    owner, stand_in, _ = site.links
    site.lose(owner)
    fill(site, site.keys(owner, 60), b"first")
    keys = list(stand_in.server.fetch(site.keys(owner, 60)))
    site.lose(stand_in)
    site.reload()
    site.regain(owner)
    fill(site, keys, b"second")
    site.lose(owner, fails_over=False)

    site.regain(stand_in)
    assert keys
    assert site.proxy.fetch(keys) == {}


def test_a_stand_in_that_fails_and_returns_is_cleaned_like_an_owner(rig):
    site = Site(rig, 3)
    owner, stand_in, last = site.links
    keys = site.keys(owner, 60)
    site.lose(owner)
    fill(site, keys, b"first")
    guests = list(stand_in.server.fetch(keys))
    site.lose(stand_in)
    fill(site, keys, b"second")

    site.regain(stand_in)

    assert guests
    assert site.proxy.fetch(keys) == {key: b"second" for key in keys if key not in guests}
    wait_until_rid_of(last, guests)


# A change of routing is process-wide


def assert_waits_for_release(link, other, key, new_home):
    """Another worker's write of `key` waits for a stalled one, and is the one that lasts."""
    write = in_background(
        wait_until, lambda: other.ask(storage(key, b"second")) == STORED, "the second write"
    )
    wait_until_steady(write.done, "the second write")
    assert not write.done()
    link.release()
    write.result(PATIENCE)
    assert other.get(key) == b"second"
    assert new_home.server.fetch([key]) == {key: b"second"}


@pytest.mark.threaded
def test_a_key_fails_over_only_when_every_worker_is_done_with_its_owner(rig):
    site = Site(rig, threads=2)
    owner, stand_in = site.links
    [key] = site.keys(owner)
    owner.stall(b"first")
    site.client.send(storage(key, b"first"))
    wait_until(lambda: owner.is_holding(b"first"), "the first write")
    site.lose(owner, fails_over=False)

    assert_waits_for_release(owner, site.proxy.connect(), key, stand_in)

    assert site.client.reply() == STORED
    site.regain(owner)
    assert site.client.get(key) is None


@pytest.mark.threaded
def test_a_key_returns_only_when_every_worker_is_done_with_its_stand_in(rig):
    site = Site(rig, 3, threads=2)
    owner, stand_in, bystander = site.links
    keys = site.keys(owner, 60)
    site.lose(owner)
    site.reload()
    fill(site, keys, b"x")
    key, elsewhere = (next(iter(link.server.fetch(keys))) for link in (stand_in, bystander))
    writer = site.proxy.connect()
    stand_in.stall(b"first")
    writer.send(storage(key, b"first"))
    wait_until(lambda: stand_in.is_holding(b"first"), "the first write")
    owner.listen()
    site.client = site.proxy.connect()  # Workers take new clients in turn.
    site.wait_until_used(owner, elsewhere)

    assert_waits_for_release(stand_in, site.client, key, owner)

    assert writer.reply() == STORED
    wait_until_rid_of(stand_in, [key])


# A write that timed out


def time_out(site, link, request):
    """Leaves `request` on its way to the server, with its client told that it failed."""
    site.reload(timeout="200ms")
    link.stall(request.split()[0] + b" ")
    assert site.client.ask(request).startswith(FAILED)
    wait_until(lambda: link.is_holding(request.split()[1]), "the stalled request")
    site.reload()
    site.wait_until_used(link)


def wait_until_added(site, key):
    wait_until(lambda: site.client.ask(storage(key, b"1", b"add")) == STORED, "the doubt to end")
    assert site.client.get(key) == b"1"


@pytest.mark.parametrize(
    "request_", [storage(b"K", b"7"), b"incr K 5\r\n", b"ms K 1 MA\r\n7\r\n"], ids=repr
)
def test_a_write_that_lands_after_a_newer_one_is_never_read(rig, request_):
    require_commands_of(request_)
    site = Site(rig, 1)
    [owner], client = site.links, site.client
    key, neighbour = site.keys(owner, 2)
    fill(site, [key, neighbour], b"1")
    time_out(site, owner, request_.replace(b"K", key))

    client.set(key, b"2")
    assert client.get_many([key, neighbour]) == {neighbour: b"1"}
    assert client.ask(b"incr %s 1\r\n" % key).startswith(FAILED)
    assert owner.server.stat("delete_hits") == 0

    owner.release(replies=False)
    wait_until(lambda: owner.server.fetch([key]) != {key: b"2"}, "the late write")
    assert client.get(key) is None
    owner.release()
    wait_until_added(site, key)


def test_a_write_that_lands_after_a_whole_outage_is_never_read(site):
    owner = site.links[0]
    [key] = site.keys(owner)
    time_out(site, owner, storage(key, b"late"))
    site.lose(owner)
    site.client.set(key, b"on the stand-in")
    assert site.client.get(key) == b"on the stand-in"
    site.regain(owner)
    site.client.set(key, b"on the owner")
    writes = owner.server.stat("cmd_set")

    owner.release(replies=False)

    wait_until(lambda: owner.server.stat("cmd_set") > writes, "the late write")
    assert site.client.get(key) is None
    owner.release()
    wait_until_added(site, key)


@pytest.mark.parametrize("command", [b"delete K", b"md K", b"md K Oabc k", b"md K q"])
def test_a_delete_does_not_find_the_old_copy_of_a_key_in_doubt(rig, reference, command):
    require_commands_of(command)
    site = Site(rig, 1)
    [owner] = site.links
    [key] = site.keys(owner)
    site.client.set(key, b"old")
    time_out(site, owner, storage(key, b"late"))

    request = command.replace(b"K", key) + b"\r\n"
    assert site.proxy.exchange(request) == reference.exchange(request)
    assert owner.server.fetch([key]) == {}


def test_a_doubt_ends_when_the_server_closes_the_connection(rig):
    site = Site(rig, 1)
    [owner] = site.links
    [key] = site.keys(owner)
    site.client.set(key, b"old")
    time_out(site, owner, storage(key, b"lost"))
    owner.cut()
    wait_until_added(site, key)


@pytest.mark.parametrize("has_timed_out", [False, True], ids=["awaited", "timed out"])
def test_a_write_that_lands_after_a_bad_reply_is_never_read(rig, has_timed_out):
    site = Site(rig, 1)
    [owner] = site.links
    [key] = site.keys(owner)
    if has_timed_out:
        time_out(site, owner, storage(key, b"late"))
    else:
        owner.stall(b"set ")
        site.client.send(storage(key, b"late"))
        wait_until(lambda: owner.is_holding(b"late"), "the write")

    owner.interject(b"nonsense\r\n")

    assert has_timed_out or site.client.reply().startswith(FAILED)
    site.client.set(key, b"new")
    site.client.set(key, b"newer")
    owner.release(replies=False)
    wait_until(lambda: owner.server.stat("cmd_set") == 3, "the late write")
    owner.release()
    assert site.client.get(key) is None
    wait_until_added(site, key)


def test_a_late_delete_of_the_proxys_own_cannot_free_a_clients_lock(rig):
    site = Site(rig, 1)
    [owner] = site.links
    [key] = site.keys(owner)
    site.lose(owner, fails_over=False)
    assert site.client.ask(b"delete %s\r\n" % key).startswith(FAILED)
    site.reload(timeout="200ms")
    owner.stall(b"delete ")
    owner.listen()
    wait_until(lambda: owner.is_holding(b"delete "), "the replay")
    site.reload()
    site.wait_until_used(owner)

    assert site.client.ask(storage(key, b"1", b"add")).startswith(FAILED)
    owner.release()
    wait_until_added(site, key)


# flush_all


@pytest.mark.parametrize("crawler", ["lru_crawler", "no_lru_crawler"])
def test_a_flush_that_misses_a_server_is_made_good(rig, crawler):
    if crawler == "lru_crawler":
        require("dump")
    site = Site(rig, options=("-o", crawler))
    owner, stand_in = site.links
    fresh, guest, *keys = site.keys(owner, 50)
    fill(site, keys + site.keys(stand_in), b"old")
    site.lose(owner)
    site.client.set(guest, b"old")

    assert site.client.ask(b"flush_all\r\n").startswith(FAILED)

    assert site.proxy.fetch([guest, *site.keys(stand_in)]) == {}
    site.regain(owner)
    site.client.set(fresh, b"new")
    if crawler == "lru_crawler":
        site.proxy.wait_for_log(f"server {owner.address} is purged")
        assert owner.server.fetch(keys) == {}
    assert site.proxy.fetch([fresh, guest, *keys]) == {fresh: b"new"}
    assert owner.server.stat("cmd_flush") == (crawler == "no_lru_crawler")


def test_a_flush_that_waits_for_a_replay_is_not_overtaken(site):
    owner, other = site.links[:2]
    (journalled,), (old, new) = site.keys(owner), site.keys(other, 2)
    site.client.set(old, b"old")
    site.lose(owner)
    site.client.set(journalled, b"value")
    owner.stall(b"delete ")
    owner.listen()
    wait_until(lambda: owner.is_holding(b"delete "), "the replay")

    before = site.proxy.stat("bytes_read")
    requests = b"flush_all noreply\r\nget %s\r\n%s" % (old, storage(new, b"new" * 2000))
    site.client.send(requests)
    wait_until(lambda: site.proxy.stat("bytes_read") > before + len(requests), "the requests")
    owner.release()
    assert site.client.reply() == b"END\r\n"
    assert site.client.reply() == b"STORED\r\n"
    assert site.client.get(new) == b"new" * 2000


def test_a_flush_reaches_the_guests_of_a_spare_pool(site):
    owner, spare = site.links
    pools = {"main": pool([owner], failover={"pool": "spare"}), "spare": pool([spare])}
    site.proxy.reload(pools=pools, default_pool="main")
    site.lose(owner)
    site.client.set(b"k", b"old")
    assert site.client.ask(b"flush_all\r\n").startswith(FAILED)
    assert site.client.get(b"k") is None


# Reloads


def test_a_reload_during_an_outage_keeps_the_guests_and_the_journal(site):
    owner = site.links[0]
    untouched, *keys = site.keys(owner, 20)
    fill(site, [untouched, *keys], b"old")
    site.lose(owner)
    fill(site, keys, b"new")

    pools = {"first": pool([site.links[1]]), "renamed": site.pool(site.links[::-1])}
    site.proxy.reload(pools=pools, default_pool="renamed")

    assert site.proxy.fetch(keys) == dict.fromkeys(keys, b"new")
    site.regain(owner)
    assert site.proxy.fetch([untouched, *keys]) == {untouched: b"old"}


@pytest.mark.parametrize("interlude", ["none", {"pool": "spare"}], ids=["none", "spare"])
def test_a_stand_in_that_a_reload_replaced_for_a_while_has_lost_its_guests(rig, site, interlude):
    owner = site.links[0]
    keys = site.keys(owner, 20)
    site.lose(owner)
    fill(site, keys, b"old")
    pools = {"main": site.pool(failover=interlude), "spare": pool([rig.memcached()])}
    site.proxy.reload(pools=pools, default_pool="main")
    site.proxy.exchange(script_of([storage(b"K", b"new")] * len(keys), keys))

    site.reload()
    assert site.proxy.fetch(keys) == {}


@pytest.mark.parametrize("is_replaced", [False, True], ids=["the same process", "a new process"])
def test_a_server_that_is_removed_while_out_and_listed_again(site, is_replaced):
    require("dump")
    owner, other = site.links
    before, after, unread = site.keys(owner, 3)
    fill(site, [before, after, unread], b"old")
    owner.cut()
    site.lose(owner)
    site.client.set(before, b"new")
    site.reload([other], **FORGETFUL)
    site.client.set(after, b"new")
    if is_replaced:
        owner.server.restart()
        owner.server.store({unread: b"of another pool"})
    owner.listen()

    site.reload(**FORGETFUL)

    assert b"old" not in site.proxy.fetch([before, after]).values()
    site.proxy.wait_for_log(f"server {owner.address} is purged")
    assert owner.server.fetch([unread]) == {}


# A full journal


@pytest.mark.parametrize("crawler", ["lru_crawler", "no_lru_crawler"])
def test_a_full_journal_removes_every_stale_key_and_spares_the_rest(rig, crawler):
    if crawler == "lru_crawler":
        require("dump")
    site = Site(rig, options=("-o", crawler), limits={"journal": "1KB"})
    owner = site.links[0]
    pools = {"main": site.pool(), "other": pool([owner])}
    routes = [{"prefix": "other:", "pool": "other"}]
    site.proxy.reload(pools=pools, routes=routes, default_pool="main")
    written = [b"%s%d" % (odd, n) for odd in (b"k", b"%20+", b"\xc3\xa9\x01") for n in range(100)]
    spared = [b"%s:%d" % (name, n) for name in (b"main", b"other") for n in range(100)]
    fill(site, written + spared, b"old")
    written = list(owner.server.fetch(written))
    site.lose(owner)
    fill(site, written, b"new")

    site.regain(owner)

    site.client.set(written[0], b"newer")
    if crawler == "lru_crawler":
        site.proxy.wait_for_log(f"server {owner.address} is purged")
        assert owner.server.fetch(written[1:]) == {}
    else:
        site.proxy.wait_for_log(f"cannot list the keys of server {owner.address}")
        assert owner.server.fetch(written[1:])
    expected = {written[0]: b"newer", **dict.fromkeys(spared, b"old")}
    assert site.proxy.fetch(written + spared) == expected
    assert [link.server.stat("cmd_flush") for link in site.links] == [0, 0]


@pytest.mark.needs("meta")
@pytest.mark.parametrize("journal", ["32MB", "1KB"])
def test_keys_that_only_base64_can_name_are_cleaned_too(rig, journal):
    site = Site(rig, limits={"journal": journal})
    owner = site.links[0]
    keys = [base64.b64encode(b"a b\r\n\0%d" % n) for n in range(100)]
    writes = b"".join(b"ms %s 1 b q\r\nx\r\n" % key for key in keys)
    reads = b"".join(b"mg %s b q\r\n" % key for key in keys)
    assert site.proxy.exchange(writes) == b""
    assert owner.server.exchange(reads)
    site.lose(owner)
    assert site.proxy.exchange(writes) == b""

    site.regain(owner)
    wait_until(lambda: not owner.server.exchange(reads), "the deletes")
