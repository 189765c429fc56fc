"""Changes of routing that meet each other, or meet a fault. Each test forces one ordering."""

import pytest
from harness import pool, storage, wait_until, wait_until_steady
from harness.site import Site

FAILED = b"SERVER_ERROR"
SWEPT = {"sweep_after": "0s"}
UNSWEPT = {"handover": "10m", "sweep_after": "10m"}


def wait_until_released(site, link):
    site.proxy.wait_for_log(f"server {link.address} can be switched off")


@pytest.mark.needs("dump")
def test_the_sweep_moves_the_keys_of_a_listener_that_joins_anothers_pool(rig):
    kept, left = rig.memcached(), rig.memcached()
    first, second = rig.address(), rig.address()

    def listeners(name):
        return [{"address": first, "pool": "kept"}, {"address": second, "pool": name}]

    pools = {"kept": pool([kept], **SWEPT), "left": pool([left], **SWEPT)}
    proxy = rig.proxy(listen=listeners("left"), pools=pools)
    client = proxy.connect(second)
    client.set(b"written", b"old")
    client.set(b"unread", b"old")

    proxy.reload(listen=listeners("kept"))
    proxy.wait_for_log("the handover is complete")
    client.set(b"written", b"new")
    proxy.reload(listen=listeners("left"))

    assert client.get_many([b"written", b"unread"]) == {b"written": b"new", b"unread": b"old"}


@pytest.mark.long
def test_a_server_that_could_never_be_swept_still_hands_over_when_it_is_removed(rig):
    leaver = rig.memcached(options=("-o", "no_lru_crawler"))
    other = rig.memcached()
    proxy = rig.proxy(pools={"main": pool([leaver], **SWEPT)})
    proxy.reload_servers([leaver, other], handover="2s", sweep_after="off")
    proxy.wait_for_log(f"cannot sweep server {leaver.address}")
    items = dict.fromkeys(proxy.keys_on(leaver, 10), b"value")
    proxy.store(items)

    proxy.reload_servers([other], handover="2s", sweep_after="off")

    assert proxy.fetch(list(items)) == items
    proxy.wait_for_log(f"server {leaver.address} can be switched off: .* given up")


# A server's journal goes with it, so the sweep must leave nothing that only the journal knew of.


@pytest.mark.needs("delete_by_cas")
@pytest.mark.parametrize(
    ("handover", "removal"), [("off", b"delete "), ("10m", b"md ")], ids=["deleting", "moving"]
)
def test_a_server_is_not_swept_while_a_removal_has_failed(rig, handover, removal):
    site = Site(rig)
    leaver, other = site.links
    [key] = site.keys(leaver)
    site.client.set(key, b"old")
    leaver.stall(removal)
    site.reload([other], handover=handover, sweep_after="0s")
    wait_until(lambda: leaver.is_holding(removal), "the sweep")

    leaver.cut()

    wait_until_released(site, leaver)
    site.client.set(key, b"new")
    site.reload(**UNSWEPT)
    assert site.client.get(key) != b"old"


@pytest.mark.needs("dump")
def test_a_server_is_not_swept_while_a_write_may_yet_land_on_it(rig):
    site = Site(rig)
    leaver, other = site.links
    [key] = site.keys(leaver)
    site.reload(timeout="200ms")
    leaver.stall(b"late")
    assert site.client.ask(storage(key, b"late")).startswith(FAILED)
    site.reload([other], **SWEPT)
    site.proxy.wait_for_log(f"sweeping server {leaver.address}")
    wait_until_steady(site.proxy.log, "the sweep")
    site.client.set(key, b"new")

    leaver.release()

    wait_until(lambda: leaver.server.stat("cmd_set") == 1, "the late write")
    wait_until_released(site, leaver)
    site.reload(**UNSWEPT)
    assert site.client.get(key) == b"new"


@pytest.mark.needs("dump")
def test_the_sweep_deletes_the_keys_of_a_removed_server_that_missed_a_flush(rig):
    site = Site(rig)
    leaver, other = site.links
    keys = site.keys(leaver, 10)
    site.proxy.store(dict.fromkeys(keys, b"old"))
    site.lose(leaver)
    site.reload([other], **SWEPT)
    assert site.client.ask(b"flush_all\r\n") == b"OK\r\n"

    leaver.listen()

    wait_until_released(site, leaver)
    assert leaver.server.fetch(keys) == {}
    assert site.proxy.fetch(keys) == {}


@pytest.mark.needs("dump")
def test_a_stand_in_is_not_swept_while_it_has_guests(rig):
    site = Site(rig)
    owner, stand_in = site.links
    site.lose(owner)
    keys = [b"guest%d" % n for n in range(40000)]
    keys = [key for key, address in site.proxy.locate(keys).items() if address == owner.address]
    site.proxy.store(dict.fromkeys(keys, b"old"))
    site.regain(owner)
    site.reload([owner], **SWEPT)

    wait_until_released(site, stand_in)
    assert stand_in.server.keys() == set()


# A move meets a fault


def test_a_source_whose_first_answer_came_late_is_trusted_afterwards(rig):
    site = Site(rig, threads=1)
    source, home = site.links
    first, *keys = site.keys(source, 5)
    site.proxy.store(dict.fromkeys([first, *keys], b"value"))
    patient = pool([source])
    site.proxy.reload(
        pools={"main": site.pool([source]), "patient": patient},
        routes=[{"prefix": "patient:", "pool": "patient"}],
        default_pool="main",
    )
    site.proxy.reload(
        pools={"main": site.pool([home], timeout="300ms", **UNSWEPT), "patient": patient}
    )
    bystander = site.proxy.connect()
    source.stall(b"patient:")
    bystander.send(b"get patient:key\r\n")
    wait_until(lambda: source.is_holding(b"patient:"), "the request that keeps the connection")
    assert site.client.get(first) is None
    source.release()
    assert bystander.reply() == b"END\r\n"

    wait_until(lambda: site.proxy.fetch(keys) == dict.fromkeys(keys, b"value"), "the keys")


@pytest.mark.needs("delete_by_cas")
def test_a_move_that_cannot_be_undone_leaves_no_deleted_value_to_read(rig):
    site = Site(rig, threads=1)
    source, home = site.links
    key, other = site.keys(source, 2)
    site.client.set(key, b"old")
    site.reload([home], **UNSWEPT)
    source.stall(b"md ")
    site.client.send(b"get %s\r\n" % key)
    wait_until(lambda: source.is_holding(b"md "), "the move")
    source.server.exchange(b"delete %s\r\n" % key)  # As another proxy would.
    site.lose(home, fails_over=False)

    source.release()

    assert site.client.reply() == b"END\r\n"
    home.listen()
    site.wait_until_used(home, other)
    assert site.client.get(key) is None


# A purge


@pytest.mark.threaded
def test_a_delete_that_outlasts_its_purge_is_not_overtaken(rig):
    server = rig.scripted()
    proxy = rig.proxy([server], threads=2)
    reader, locker = proxy.connect(), proxy.connect()
    reader.send(b"flush_all\r\n")
    server.next_request().hang_up()
    assert reader.reply().startswith(FAILED)
    listing = server.next_request()
    reader.send(b"get lock\r\n")
    delete = server.next_request()
    assert delete.line == b"delete lock\r\n"
    listing.answer(b"END\r\n")
    proxy.wait_for_log(f"server {server.address} is purged")

    locker.send(storage(b"lock", b"1", b"add"))

    wait_until_steady(server.is_idle, "the server's requests")
    assert server.is_idle()
    delete.answer(b"NOT_FOUND\r\n")
    for request in server.next_request(), server.next_request():
        request.answer(b"STORED\r\n" if request.data else b"END\r\n")
    assert (reader.reply(), locker.reply()) == (b"END\r\n", b"STORED\r\n")


@pytest.mark.needs("meta")
def test_a_key_that_moves_does_not_escape_a_delayed_flush(rig):
    old, new = rig.servers(2)
    proxy = rig.proxy(pools={"main": pool([old], **UNSWEPT)})
    client = proxy.connect()
    client.set(b"k", b"v")
    assert client.ask(b"flush_all 1000\r\n") == b"OK\r\n"

    proxy.reload_servers([new], **UNSWEPT)

    assert client.get(b"k") == b"v"
    assert 900 < int(new.exchange(b"mg k t\r\n").split(b" t")[1]) <= 1000


@pytest.mark.needs("delete_by_cas")
def test_a_sweep_does_not_finish_an_era_that_has_gone_back_into_its_rollout(rig):
    old, new = rig.relay(rig.memcached()), rig.servers(2)
    proxy = rig.proxy(pools={"main": pool([old], **UNSWEPT)})
    proxy.reload_servers(new, **UNSWEPT)
    [swept], [written] = map(proxy.keys_on, new)
    old.server.store({swept: b"value"})
    old.stall(b"md " + swept)
    proxy.reload_servers(new, **SWEPT)
    wait_until(lambda: old.is_holding(b"md " + swept), "the sweep's last request")

    proxy.reload_servers(new, **SWEPT, rollout="10m")
    proxy.store({written: b"value"})
    assert old.server.fetch([written])
    old.release()
    proxy.reload()
    proxy.reload()

    assert proxy.fetch([swept, written]) == {swept: b"value", written: b"value"}
