"""SIGUSR2 replaces the program, and clients notice nothing."""

import os
import shutil
import signal
import threading

import pytest
import yaml

from harness import (
    PATIENCE,
    Client,
    hit,
    in_background,
    pool,
    storage,
    wait_until,
    wait_until_steady,
)
from harness.admin import Metrics
from harness.certificates import Authority, TlsClient
from harness.frames import Op, Status, count, frame, read_response, store
from harness.needs import require
from harness.outage import ITEMS, KEYS, Outage
from harness.resize import SWEEPING, holders, resize
from harness.zones import command, problems, settle, start

DEPTH = 40
LARGE = b"x" * 900_000


def upgrade(proxy):
    assert "upgraded to " in proxy.upgrade()


def install(rig, text=None):
    """Puts a program at the rig's path as a package does, by a rename. It is mcring by default."""
    path, draft = rig.directory / "mcring", rig.directory / "mcring.new"
    rig.real_binary = getattr(rig, "real_binary", rig.binary)
    if text is None:
        shutil.copy(rig.real_binary, draft)
    else:
        draft.write_text(text)
        draft.chmod(0o755)
    draft.replace(path)
    rig.binary = path


# Under load. Each round is one pipeline, whose every reply is known.


def text_round(client, name, first):
    numbers = range(first, first + DEPTH)
    keys = [b"%s:%d" % (name, n) for n in range(DEPTH)]
    values = [b"%d" % n * (n % 700 + 1) for n in numbers]
    sets = (storage(k, v) + b"incr %s 1\r\n" % name for k, v in zip(keys, values))
    client.send(b"".join(sets) + b"get %s\r\n" % b" ".join(keys * 3))
    expected = b"".join(b"STORED\r\n%d\r\n" % (n + 1) for n in numbers)
    expected += b"".join(map(hit, keys, values)) * 3 + b"END\r\n"
    assert client.read(len(expected)) == expected


def meta_round(client, name, first):
    numbers = range(first, first + DEPTH)
    step = b"ms %s:v %d q\r\n%d\r\nmg %s:none v q\r\nmg %s:v v\r\nma %s v\r\n"
    sizes = {n: len(b"%d" % n) for n in [*numbers, first + DEPTH]}
    client.send(b"".join(step % (name, sizes[n], n, name, name, name) for n in numbers) + b"mn\r\n")
    replies = (b"VA %d\r\n%d\r\n" % (sizes[m], m) for n in numbers for m in (n, n + 1))
    expected = b"".join(replies) + b"MN\r\n"
    assert client.read(len(expected)) == expected


def binary_round(client, name, first):
    numbers = range(first, first + DEPTH)
    key = name + b":v"
    steps = (
        store(Op.SETQ, key, b"%d" % n) + frame(Op.GETQ, key, opaque=n) + count(Op.INCR, name)
        for n in numbers
    )
    client.send(b"".join(steps))
    for n in numbers:
        got, counted = read_response(client.read), read_response(client.read)
        assert (got.status, got.opaque, got.value) == (Status.OK, n, b"%d" % n)
        assert int.from_bytes(counted.value, "big") == n + 1


@pytest.mark.parametrize("has_zones", [False, True], ids=["plain", "zones"])
def test_pipelines_in_every_protocol_get_every_reply_in_order(rig, has_zones):
    require("meta", "delete_by_cas", "dump")
    if has_zones:
        zones = {"a": rig.servers(2), "b": rig.servers(1)}
        proxy = start(rig, zones, {"timeout": "20s"}, threads=2)
    else:
        proxy = rig.proxy(rig.servers(3), settings={"timeout": "20s"}, threads=2)
    is_over = threading.Event()
    rounds = [text_round, meta_round, binary_round] * 2
    done = [0] * len(rounds)

    def load(number):
        name = b"client%d" % number
        proxy.store({name: b"0"})
        with Client(proxy.address) as client:
            while not is_over.is_set() and done[number] < 100_000:
                rounds[number](client, name, done[number] * DEPTH)
                done[number] += 1

    def wait_for_a_round():
        before = list(done)
        wait_until(
            lambda: all(job.done() or a > b for job, a, b in zip(jobs, done, before)), "a round"
        )

    jobs = [in_background(load, number) for number in range(len(rounds))]
    try:
        for _ in range(6):
            wait_for_a_round()
            upgrade(proxy)
        wait_for_a_round()
    finally:
        is_over.set()
    for job in jobs:
        job.result(PATIENCE)


def test_no_new_connection_is_refused(rig):
    proxy = rig.proxy(rig.servers(1), listen=[rig.address(), rig.address("unix")])
    is_over = threading.Event()

    def knock(address):
        for _ in range(5000):
            with Client(address) as client:
                assert client.ask(b"get k\r\n") == b"END\r\n"
            if is_over.is_set():
                return

    jobs = [in_background(knock, address) for address in proxy.config["listen"]]
    for _ in range(3):
        upgrade(proxy)
    is_over.set()
    for job in jobs:
        job.result(PATIENCE)


# What a client has half sent, or not yet read

TEXT = storage(b"a", b"hello") + b"get a a\r\n"
BINARY = store(Op.SET, b"a", b"hello") + frame(Op.GETK, b"a")


def test_a_request_can_be_cut_anywhere(rig):
    proxy = rig.cluster(2).proxy
    cuts = [(whole, cut) for whole in (TEXT, BINARY) for cut in range(len(whole))]
    clients = [proxy.connect() for _ in cuts]
    for client, (whole, cut) in zip(clients, cuts):
        client.send(whole[:cut])
    wait_until(lambda: proxy.stat("curr_connections") > len(cuts), "every client")

    upgrade(proxy)
    upgrade(proxy)

    for client, (whole, cut) in zip(clients, cuts):
        client.send(whole[cut:])
        if whole is TEXT:
            assert client.line() == b"STORED\r\n"
            assert client.reply() == hit(b"a", b"hello") * 2 + b"END\r\n"
        else:
            assert [read_response(client.read).value for _ in range(2)] == [b"", b"hello"]


def test_replies_that_have_not_been_read_arrive_whole(rig):
    proxy = rig.cluster(2).proxy
    proxy.store({b"large": LARGE})
    client = proxy.connect()
    client.send(b"get%s\r\ngat 0%s\r\nversion\r\n" % (b" large" * 40, b" large" * 40))
    wait_until_steady(lambda: proxy.stat("get_hits"), "the socket to fill")

    upgrade(proxy)
    assert client.read(12) == b"VALUE large "
    upgrade(proxy)

    expected = (hit(b"large", LARGE) * 40 + b"END\r\n") * 2
    assert client.read(len(expected) - 12) == expected[12:]
    assert client.line().startswith(b"VERSION")


def test_the_rest_of_a_refused_value_is_not_run(rig):
    proxy = rig.proxy(rig.servers(1), limits={"value": "1k"})
    proxy.store({b"k": b"v"})
    client = proxy.connect()
    value = b"\r\ndelete k\r\n" * 500
    request = storage(b"other", value)
    client.send(request[:100])
    assert client.line().startswith(b"SERVER_ERROR")

    upgrade(proxy)

    client.send(request[100:])
    assert client.get(b"k") == b"v"


def test_a_client_that_has_closed_its_side_gets_the_rest_and_the_end(rig):
    proxy = rig.cluster(1).proxy
    proxy.store({b"large": LARGE})
    client = proxy.connect()
    client.send(b"get large\r\n" * 30)
    client.half_close()
    wait_until_steady(lambda: proxy.stat("get_hits"), "the socket to fill")
    upgrade(proxy)
    assert client.rest() == (hit(b"large", LARGE) + b"END\r\n") * 30


def test_a_client_keeps_its_listeners_pool(rig):
    first, second = rig.servers(2)
    pools = {"main": pool([first]), "other": pool([second])}
    listen = [rig.address(), {"address": rig.address(), "pool": "other"}]
    proxy = rig.proxy(pools=pools, default_pool="main", listen=listen)
    client = proxy.connect(listen[1]["address"])
    client.set(b"k", b"other's")
    proxy.reload(listen=[listen[1], rig.address(), listen[0]])
    upgrade(proxy)
    assert client.get(b"k") == b"other's"


def test_a_tls_client_is_answered_and_then_closed(rig, tmp_path):
    ca, link = Authority(tmp_path, "ca"), rig.relay(rig.memcached())
    proxy = rig.proxy([link], listen=[{"address": rig.address(), "tls": ca.issue("proxy")}])
    with TlsClient(proxy.address, ca.context()) as client:
        link.stop_at(b"set k", lambda: client.send(storage(b"k", b"v")))
        upgrading = in_background(upgrade, proxy)
        proxy.wait_for_log("upgrading to")
        link.release()
        assert client.rest() == b"STORED\r\n"
    upgrading.result(PATIENCE)
    with TlsClient(proxy.address, ca.context()) as client:
        assert client.get(b"k") == b"v"


# The process and its state


def test_the_program_now_installed_runs_in_the_same_process_with_the_same_sockets(rig):
    install(rig)
    admin = rig.address()
    proxy = rig.proxy(rig.servers(2), admin=admin, control=rig.address("unix"))
    client = proxy.connect()
    client.set(b"k", b"v")
    proxy.store(ITEMS)
    settle(proxy)
    wait_until_steady(proxy.descriptors, "the descriptors")
    descriptors = proxy.descriptors()
    install(rig)

    proxy.process.send_signal(signal.SIGUSR2)
    settle(proxy)

    assert os.readlink(f"/proc/{proxy.process.pid}/exe") == str(rig.binary)
    assert client.get(b"k") == b"v" and proxy.fetch(KEYS) == ITEMS
    assert Metrics(admin).total("last_upgrade_successful") == 1
    wait_until(lambda: proxy.descriptors() <= descriptors, "no descriptor to have leaked")


@pytest.mark.needs("delete_by_cas", "dump")
@pytest.mark.parametrize("has_folder", [False, True])
def test_an_outage_is_carried_over(rig, tmp_path, has_folder):
    outage = Outage(rig, state_dir=str(tmp_path / "state") if has_folder else "off")
    outage.begin()

    upgrade(outage.proxy)

    assert f"{outage.link.address} is out" in problems(outage.proxy)
    outage.end()
    assert outage.stale() == {}
    settle(outage.proxy)
    assert outage.stale() == {} and outage.missing() == set()


@pytest.mark.needs("delete_by_cas", "dump")
@pytest.mark.parametrize("is_reloaded", [True, False], ids=["running", "edited"])
def test_a_handover_is_carried_over_or_begun(rig, is_reloaded):
    servers = rig.servers(3)
    proxy = rig.proxy(servers, control=rig.address("unix"))
    proxy.store(ITEMS)
    proxy.config["pools"] = {"main": pool(servers[:2])}
    proxy.write()
    if is_reloaded:
        proxy.hang_up()

    upgrade(proxy)

    assert proxy.fetch(KEYS[:150]) == {key: ITEMS[key] for key in KEYS[:150]}
    resize(proxy, servers[:2], **SWEEPING)
    settle(proxy)
    assert holders(servers, KEYS) == proxy.locate(KEYS)


# An upgrade that fails


@pytest.mark.parametrize(
    "fault, cause",
    [
        ("file", "unknown key 'pols'"),
        ("missing", "No such file"),
        ("socket", "send SIGHUP first"),
        ("silent", "has not said that it can take over"),
        ("crash", "Segmentation fault"),
        ("version", "cannot read a state of version 1000"),
    ],
)
def test_the_old_program_serves_on_if_the_new_one_fails_its_check(rig, fault, cause):
    install(rig)
    admin = rig.address()
    proxy = rig.proxy(rig.servers(1), admin=admin, control=rig.address("unix"))
    client = proxy.connect()
    client.set(b"k", b"v")
    if fault == "file":
        proxy.write("pols: {}\n")
    elif fault == "missing":
        rig.binary.unlink()
    elif fault == "socket":
        proxy.write(yaml.safe_dump(proxy.config | {"listen": admin, "admin": "off"}))
    elif fault == "silent":
        install(rig, "#!/bin/sh\n")
    elif fault == "crash":
        install(rig, "#!/bin/sh\nulimit -c 0; kill -SEGV $$\n")
    else:
        check = f"{rig.real_binary} check --state-version=1000"
        install(rig, f'#!/bin/sh\nshift 2; exec {check} "$@"\n')

    logged = proxy.upgrade()

    assert "upgrade failed; the old program goes on serving" in logged and cause in logged
    assert client.get(b"k") == b"v"
    assert Metrics(admin).total("last_upgrade_successful") == 0
    install(rig)
    proxy.write()
    assert "the last upgrade failed" in command(proxy, "status").stdout
    assert command(proxy, "wait").returncode == 1
    upgrade(proxy)
    assert client.get(b"k") == b"v" and problems(proxy) == ""


def test_a_request_that_does_not_finish_calls_the_upgrade_off(rig):
    link = rig.relay(rig.memcached())
    proxy = rig.proxy([link])
    link.wait_until_identified(proxy)
    client = proxy.connect()
    link.stop_at(b"set k", lambda: client.send(storage(b"k", b"v")))

    assert "have not finished in time" in proxy.upgrade()

    link.release()
    assert client.line() == b"STORED\r\n"
    assert client.get(b"k") == proxy.connect().get(b"k") == b"v"


def test_a_signal_during_a_check_that_fails_starts_another(rig, tmp_path):
    install(rig)
    proxy = rig.cluster(1).proxy
    os.mkfifo(gate := tmp_path / "gate")
    install(rig, f"#!/bin/sh\ncat {gate}; exit 1\n")
    proxy.process.send_signal(signal.SIGUSR2)
    with gate.open("w"):
        install(rig)
        proxy.process.send_signal(signal.SIGUSR2)
        proxy.reload()
    proxy.wait_for_log("upgraded to")


@pytest.mark.needs("delete_by_cas", "dump")
def test_the_journal_of_a_server_that_restarted_in_its_outage_is_kept(rig):
    outage = Outage(rig)
    outage.begin()
    outage.link.server.restart()
    outage.link.server.store({key: ITEMS[key] for key in outage.lost})
    upgrade(outage.proxy)
    outage.end()
    settle(outage.proxy)
    assert outage.stale() == {}


def test_a_folder_that_another_process_has_is_a_problem_until_it_is_free(rig, tmp_path):
    servers, folder = rig.servers(1), str(tmp_path / "state")
    other = rig.proxy(servers, state_dir=folder)
    proxy = rig.proxy(servers, control=rig.address("unix"))
    proxy.reload(state_dir=folder)
    upgrade(proxy)
    wait_until(lambda: "another process has the folder" in problems(proxy), "the problem")
    other.end()
    proxy.reload()
    proxy.wait_for_log("is written again")


def test_a_check_that_hangs_holds_up_neither_clients_nor_a_stop(rig):
    install(rig)
    proxy = rig.cluster(1).proxy
    install(rig, "#!/bin/sh\nexec sleep 60 2>/dev/null\n")
    proxy.process.send_signal(signal.SIGUSR2)
    proxy.wait_for_log("upgrading to")
    assert proxy.connect().get(b"k") is None
    proxy.end()
    assert proxy.log()[-1].endswith("stopped")
