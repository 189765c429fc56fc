"""Each test stops a key's move at one step, and lets something else happen there."""

import pytest
from harness import PATIENCE, hit, in_background, pool, storage, wait_until, wait_until_steady
from harness.admin import Metrics
from harness.needs import require, require_commands_of
from harness.resize import COMPLETE, ROLLING_OUT, RUN_OUT, SWEEPING
from harness.resize import Swap, numbered, resize, start

FAILED = b"SERVER_ERROR"
STORED = b"STORED\r\n"
MISS = b"END\r\n"
GET = b"get k\r\n"

# The calls of a move: on which server, and how each begins.
STEPS = {"fetch": ("old", b"mg k "), "add": ("new", b"ms k "), "remove": ("old", b"md k ")}
EACH_STEP = pytest.mark.parametrize("step", STEPS)


def begun(rig, threads=1, **settings):
    swap = Swap(rig, {b"k": b"10"}, threads=threads)
    swap.begin(**settings)
    return swap


@pytest.fixture
def swap(rig):
    return begun(rig)


def stop_move(swap, step, request=GET):
    """Returns the relay that holds that step of the move which `request` causes."""
    require("delete_by_cas")  # On older servers a move is made of other commands.
    side, part = STEPS[step]
    return getattr(swap, side).stop_at(part, lambda: swap.client.send(request))


def waiting(client, request):
    """The future reply to a request that must not be answered yet."""
    reply = in_background(client.ask, request)
    wait_until_steady(reply.done, "the request")
    assert not reply.done()
    return reply


def wait_until_added(swap):
    wait_until(lambda: swap.client.ask(storage(b"k", b"1", b"add")) == STORED, "the doubt to end")


# Another worker


@pytest.mark.threaded
@EACH_STEP
@pytest.mark.parametrize(
    ("write", "reply", "value"),
    [(b"delete k\r\n", b"DELETED\r\n", None), (b"incr k 1\r\n", b"11\r\n", b"11")],
    ids=["delete", "incr"],
)
def test_a_write_waits_for_a_move(rig, step, write, reply, value):
    swap = begun(rig, threads=2)
    link = stop_move(swap, step)

    written = waiting(swap.other, write)
    link.release()

    assert written.result(PATIENCE) == reply
    swap.client.reply()
    assert swap.client.get(b"k") == value
    assert swap.copies(b"k") == (None, value)


@pytest.mark.threaded
def test_a_read_that_waited_for_a_move_asks_the_new_owner_again(rig):
    swap = begun(rig, threads=2)
    stop_move(swap, "add")
    second = waiting(swap.other, GET)
    swap.new.release()
    assert swap.client.reply() == second.result(PATIENCE) == hit(b"k", b"10") + MISS


@pytest.mark.needs("delete_by_cas")
@pytest.mark.threaded
def test_a_write_waits_for_a_move_of_the_sweep(rig):
    swap = begun(rig)
    swap.new.stop_at(b"ms k ", lambda: swap.begin(**SWEEPING))
    deleted = waiting(swap.client, b"delete k\r\n")
    swap.new.release()
    assert deleted.result(PATIENCE) == b"DELETED\r\n"
    assert swap.copies(b"k") == (None, None)


@pytest.mark.threaded
def test_a_key_between_two_servers_does_not_escape_a_flush(rig):
    swap = begun(rig, threads=2)
    stop_move(swap, "add")
    flushed = waiting(swap.other, b"flush_all\r\n")
    swap.new.release()
    assert flushed.result(PATIENCE) == b"OK\r\n"
    assert swap.other.get(b"k") is None


@pytest.mark.threaded
@EACH_STEP
def test_a_change_that_is_undone_during_a_move_waits_for_it(rig, step):
    swap = begun(rig, threads=2)
    link = stop_move(swap, step)
    swap.undo()

    counted = waiting(swap.other, b"incr k 1\r\n")
    link.release()

    assert counted.result(PATIENCE) == b"11\r\n"
    assert swap.other.get(b"k") == b"11"
    assert swap.copies(b"k") == (b"11", None)


def test_a_flush_waits_for_a_change_that_waits_for_a_move(rig):
    swap = begun(rig)
    link = stop_move(swap, "add")
    swap.undo()
    flushed = waiting(swap.other, b"flush_all\r\n")
    link.release()
    assert flushed.result(PATIENCE) == b"OK\r\n"
    assert swap.copies(b"k") == (None, None)


@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.threaded)])
def test_the_proxy_stops_cleanly_with_requests_that_wait_for_a_move(rig, threads):
    swap = begun(rig, threads=threads)
    # The worker that ends first is then one that waits.
    swap.client, swap.other = swap.other, swap.client
    stop_move(swap, "add")
    waiting(swap.other, b"incr k 1\r\n")
    waiting(swap.proxy.connect(), b"flush_all\r\n")
    swap.proxy.process.terminate()
    swap.proxy.wait_for_log("stopping: ")
    swap.proxy.process.terminate()
    assert swap.proxy.wait() == 0
    assert swap.old.server.fetch([b"k"]) == {b"k": b"10"}


def test_a_move_holds_up_no_other_key(rig):
    swap = Swap(rig, {b"k": b"10"})
    swap.begin()
    swap.client.set(b"j", b"x")
    stop_move(swap, "fetch")
    assert swap.other.get(b"j") == b"x"
    swap.old.release()


def test_a_move_is_finished_though_its_client_has_gone(swap):
    stop_move(swap, "add")
    swap.client.reset()
    swap.new.release()
    wait_until(lambda: swap.copies(b"k") == (None, b"10"), "the move")
    assert swap.other.get(b"k") == b"10"


@pytest.mark.needs("delete_by_cas")
def test_a_write_is_applied_only_once_the_old_copy_is_gone(swap):
    swap.new.stop_at(b"set k ", lambda: swap.client.send(storage(b"k", b"new")))
    assert swap.copies(b"k")[0] is None
    swap.new.release()
    assert swap.client.reply() == STORED


# Another proxy, played by writing to the servers directly


def test_a_move_is_undone_if_the_old_copy_is_deleted_meanwhile(swap):
    stop_move(swap, "add")
    swap.old.server.exchange(b"delete k\r\n")
    swap.new.release()
    assert swap.client.reply() == MISS
    assert swap.copies(b"k") == (None, None)


def test_a_move_is_undone_if_the_old_copy_is_rewritten_meanwhile(swap):
    stop_move(swap, "add")
    swap.old.server.store({b"k": b"newer"})
    swap.new.release()
    assert b"10" not in swap.client.reply()
    assert swap.client.get(b"k") == b"newer"


def test_a_write_whose_move_is_undone_still_leaves_no_old_copy(swap):
    stop_move(swap, "add", storage(b"k", b"mine"))
    swap.old.server.store({b"k": b"theirs"})
    swap.new.release()
    assert swap.client.reply() == STORED
    assert swap.copies(b"k") == (None, b"mine")


@pytest.mark.parametrize("step", ["add", "remove"])
def test_neither_a_move_nor_its_undoing_harms_a_newer_value_at_home(swap, step):
    link = stop_move(swap, step)
    swap.old.server.exchange(b"delete k\r\n")
    swap.new.server.store({b"k": b"newer"})
    link.release()
    assert swap.client.reply() == hit(b"k", b"newer") + MISS


def test_a_write_to_a_key_in_two_places_uses_the_one_at_home(swap):
    swap.new.server.store({b"k": b"20"})
    assert swap.client.ask(b"incr k 1\r\n") == b"21\r\n"
    assert swap.copies(b"k") == (None, b"21")


@pytest.mark.needs("dump")
def test_a_delete_removes_the_copy_on_every_earlier_owner(rig):
    servers = rig.servers(3)
    proxy = start(rig, servers[:1])
    for server in servers:
        server.store({b"k": b"x"})
        resize(proxy, [server])
    assert proxy.exchange(b"delete k\r\nget k\r\n") == b"DELETED\r\n" + MISS
    assert not any(server.keys() for server in servers)


@pytest.mark.parametrize(
    ("write", "reply"),
    [(storage(b"k", b"new"), STORED), (b"ms k 3 k Oxy\r\nnew\r\n", b"HD kk Oxy\r\n")],
    ids=["classic", "meta"],
)
def test_in_a_rollout_a_write_follows_a_key_that_was_moved_under_it(rig, write, reply):
    require_commands_of(write)
    swap = begun(rig, **ROLLING_OUT)
    swap.old.stop_at(b"\r\nnew\r\n", lambda: swap.client.send(write))
    swap.old.server.exchange(b"delete k\r\n")
    swap.new.server.store({b"k": b"10"})
    swap.old.release()
    assert swap.client.reply() == reply
    assert swap.copies(b"k") == (None, b"new")


def test_in_a_rollout_a_read_finds_a_key_that_came_home_behind_its_back(rig):
    swap = begun(rig, **ROLLING_OUT)
    swap.old.server.exchange(b"delete k\r\n")
    swap.new.server.store({b"k": b"10"})
    swap.new.stop_at(GET, lambda: swap.client.send(GET))
    swap.new.server.exchange(b"delete k\r\n")
    swap.old.server.store({b"k": b"11"})
    swap.new.release()
    assert swap.client.reply() == hit(b"k", b"11") + MISS


# A server fails midway


def break_off(link, has_run):
    """Drops the connection of a stalled call, before the server has run it or after."""
    if has_run:
        link.release(replies=False)
        wait_until(lambda: link.is_holding(b"HD") or link.is_holding(b"VA "), "the reply")
    link.cut()
    link.release()


@EACH_STEP
@pytest.mark.parametrize("has_run", [False, True], ids=["request lost", "reply lost"])
def test_a_delete_whose_move_breaks_off_still_removes_the_key_for_good(swap, step, has_run):
    break_off(stop_move(swap, step, b"delete k\r\n"), has_run)
    swap.client.reply()

    assert swap.client.get(b"k") is None
    swap.undo()
    assert swap.client.get(b"k") is None
    wait_until_added(swap)


@EACH_STEP
@pytest.mark.parametrize("has_run", [False, True], ids=["request lost", "reply lost"])
def test_a_read_whose_move_breaks_off_leaves_nothing_to_outlive_a_write(swap, step, has_run):
    break_off(stop_move(swap, step), has_run)
    assert swap.client.reply() in (MISS, hit(b"k", b"10") + MISS)

    wait_until(lambda: swap.client.ask(storage(b"k", b"new")) == STORED, "a write")
    swap.undo()
    assert swap.client.get(b"k") in (b"new", None)


@pytest.mark.needs("meta")
def test_a_move_that_timed_out_and_lands_after_a_delete_is_never_read(rig):
    swap = begun(rig, timeout="200ms")
    swap.new.stall(b"ms k ")
    wait_until(lambda: not swap.client.get(b"k") and swap.new.is_holding(b"ms k "), "the move")
    swap.begin()
    wait_until(lambda: not swap.client.ask(b"delete k\r\n").startswith(FAILED), "a delete")

    swap.new.release(replies=False)

    wait_until(lambda: swap.copies(b"k")[1], "the late move")
    assert swap.client.get(b"k") is None
    swap.new.release()
    wait_until_added(swap)


def test_an_earlier_owner_that_is_out_is_skipped_and_loses_only_what_was_written(rig):
    swap = Swap(rig, dict.fromkeys([b"written", b"deleted", b"read"], b"old"))
    swap.begin()
    swap.lose(swap.old)
    swap.old.hold()
    swap.old.listen()

    assert swap.client.get(b"read") is None
    swap.client.set(b"written", b"new")
    assert swap.client.ask(b"delete deleted\r\n") == b"NOT_FOUND\r\n"

    swap.old.release()
    swap.proxy.wait_for_log(f"server {swap.old.address} is back ")
    swap.undo()
    found = swap.client.get_many([b"written", b"deleted", b"read"])
    assert found == {b"written": b"new", b"read": b"old"}


@pytest.mark.needs("meta")
def test_a_journalled_copy_is_not_moved_while_its_delete_lags(rig):
    # So many that the replay, once stalled, has not begun on the last.
    items = numbered(400)
    swap = Swap(rig, {**items, b"untouched": b"x"})
    swap.begin()
    swap.lose(swap.old)
    swap.proxy.exchange(b"".join(b"delete %s\r\n" % key for key in items))
    swap.old.stall(b"delete ")
    swap.old.listen()
    wait_until(lambda: swap.client.get(b"untouched"), "the old owner to be asked")

    last = list(items)[-1]
    assert swap.copies(last) == (items[last], None)
    assert swap.client.get(last) is None
    swap.old.release()


def test_a_write_that_fails_because_the_new_owner_is_out_condemns_the_old_copy(swap):
    swap.lose(swap.new)
    assert swap.client.ask(storage(b"k", b"new")).startswith(FAILED)
    swap.regain(swap.new)
    assert swap.client.get(b"k") is None


def test_a_flush_does_without_a_removed_server_that_is_out_and_is_made_good(swap):
    swap.lose(swap.old)
    assert swap.client.ask(b"flush_all\r\n") == b"OK\r\n"
    swap.regain(swap.old)
    assert swap.client.get(b"k") is None


def test_undoing_the_removal_of_a_server_that_missed_a_flush_brings_nothing_back(swap):
    swap.lose(swap.old)
    assert swap.client.ask(b"flush_all\r\n") == b"OK\r\n"
    swap.undo()
    swap.regain(swap.old)
    assert swap.client.get(b"k") is None


@pytest.mark.needs("move")
def test_while_the_new_owner_is_out_its_keys_are_read_where_they_were(rig):
    swap = Swap(rig, {b"k": b"10", b"j": b"10"})
    spare = rig.memcached()
    pools = {"main": pool([swap.new], failover={"pool": "spare"}), "spare": pool([spare])}
    swap.proxy.reload(pools=pools, default_pool="main")
    swap.lose(swap.new)

    assert swap.client.get(b"k") == b"10"
    assert swap.client.ask(b"incr j 1\r\n") == b"11\r\n"
    assert spare.fetch([b"k", b"j"]) == {b"j": b"11"}

    swap.regain(swap.new)
    assert swap.client.get_many([b"k", b"j"]) == {b"k": b"10"}


def test_in_a_rollout_the_new_owner_serves_while_the_old_is_out(rig):
    swap = begun(rig, **ROLLING_OUT)
    swap.lose(swap.old)
    swap.client.set(b"k", b"new")
    swap.regain(swap.old)
    assert swap.client.get(b"k") == b"new"


# Another process gets the old owner's address


def test_nothing_is_taken_from_another_process_even_before_a_probe_has_seen_it(rig):
    swap = Swap(rig, {})
    swap.begin()
    swap.old.server = rig.memcached()
    theirs = {b"k": b"theirs", b"j": b"theirs"}
    swap.old.server.store(theirs)

    assert swap.client.get(b"k") is None
    swap.client.set(b"j", b"ours")

    swap.old.cut()
    swap.proxy.wait_for_log(f"another process now has the address of server {swap.old.address}")
    swap.begin(**SWEEPING)
    assert swap.client.ask(b"flush_all\r\n") == b"OK\r\n"
    assert swap.old.server.fetch(list(theirs)) == theirs


@pytest.mark.needs("dump")
def test_the_sweep_deletes_nothing_on_another_process_even_before_a_probe_has_seen_it(rig):
    swap = Swap(rig, {}, admin=rig.address())
    swap.begin()
    stranger = swap.old.server = rig.memcached()
    stranger.store({b"k": b"theirs"})

    def has_tried():
        return Metrics(swap.proxy.config["admin"]).total("sweep_found_keys") > 1

    swap.begin(**RUN_OUT)

    wait_until(lambda: stranger.stat("delete_hits") or has_tried(), "a second pass")
    swap.old.cut()
    swap.proxy.wait_for_log(COMPLETE)
    assert stranger.fetch([b"k"]) == {b"k": b"theirs"}


# Replies that a real server cannot be made to give on cue


@pytest.fixture
def scripted(rig):
    """A read has missed at home, and the old owner has yet to answer the fetch."""
    require("delete_by_cas")
    old, new = rig.scripted(), rig.memcached()
    proxy = start(rig, [old])
    resize(proxy, [new])
    client = proxy.connect()
    client.send(GET)
    return client, old, new, old.next_request()


def answer(request, line, data=b""):
    """Echoes the opaque, as a server does."""
    opaques = [word for word in request.line.split()[2:] if word.startswith(b"O")]
    request.answer(b" ".join([line, *opaques]) + b"\r\n" + data)


def test_a_fetch_leaves_no_placeholder_and_the_old_copy_is_removed_by_its_cas(scripted):
    client, old, _, fetch = scripted
    assert {word[:1] for word in fetch.line.split()[2:]} - {b"O"} == set(b"v f t c u k".split())
    answer(fetch, b"VA 1 f0 t-1 c41", b"x\r\n")
    remove = old.next_request()
    assert remove.line.split()[:3] == [b"md", b"k", b"C41"]
    answer(remove, b"HD")
    assert client.reply() == hit(b"k", b"x") + MISS


def test_an_item_in_its_last_second_is_not_copied_to_live_for_ever(scripted):
    client, old, new, fetch = scripted
    answer(fetch, b"VA 1 f0 t0 c41", b"x\r\n")
    discard = old.next_request()
    assert discard.line == b"delete k\r\n"
    discard.answer(b"DELETED\r\n")
    assert client.reply() == MISS
    assert new.keys() == set()


@pytest.mark.parametrize("error", [b"ERROR", b"SERVER_ERROR out of memory"])
def test_an_error_from_the_old_owner_is_a_miss(scripted, error):
    client, _, _, fetch = scripted
    fetch.answer(error + b"\r\n")
    assert client.reply() == MISS
