"""/status.json, and the page at / as Chromium shows it."""

import json
import math
import re
import subprocess

import pytest

from harness import PATIENCE, pool, wait_until
from harness.admin import Metrics
from status_page import (
    MARKUP,
    alarms_of,
    browse,
    fetch,
    figures_of,
    needs_browser,
    part_of,
    replay,
    rows_of,
    status_of,
    text_of,
)


def start(rig, servers=(), **config):
    return rig.proxy(servers, admin=rig.address(), **config)


def ring_report(proxy):
    command = [proxy.binary, "ring", "-c", proxy.path, "--json"]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE))["pools"]


def use(proxy, server, hits, misses):
    """One set and then the gets, all for one server."""
    present, absent = proxy.keys_on(server, 2)
    client = proxy.connect()
    client.set(present, b"v")
    for _ in range(hits):
        assert client.get(present) == b"v"
    for _ in range(misses):
        assert client.get(absent) is None


def fail_on(proxy, address):
    proxy.wait_for_log(f"server {address} is out")
    assert proxy.connect().ask(b"delete %s\r\n" % proxy.keys_on(address)[0]).startswith(b"SERVER_")


def test_status_counts_each_servers_traffic(rig):
    busy, idle = rig.servers(2)
    dead = rig.address()
    proxy = start(rig, pools={"main": pool([busy, idle, dead], failover="none")})
    use(proxy, busy, hits=3, misses=2)
    fail_on(proxy, dead)
    status = status_of(proxy)
    fields = "address", "state", "requests", "hits", "misses", "errors"
    servers = status["pools"]["main"]["servers"]
    assert [tuple(server[field] for field in fields) for server in servers] == [
        (busy.address, "up", 6, 3, 2, 0),
        (idle.address, "up", 0, 0, 0, 0),
        (dead, "out", 1, 0, 0, 1),
    ]
    assert [sum(server["latency_buckets"]) for server in servers] == [6, 0, 0]
    assert (status["state"], status["clients"], status["last_reload"]) == ("ready", 2, None)


@pytest.mark.parametrize(
    "placement", [pytest.param("ring", marks=pytest.mark.threaded), "gomemcache"]
)
def test_shares_are_those_of_the_ring_command_and_follow_reloads(rig, placement):
    addresses = [rig.address() for _ in range(4)]
    proxy = start(rig, pools={"main": pool(addresses[:2], placement=placement)})
    # This leaves a sample half counted when the layout changes.
    fetch(proxy, "/status.json")
    for count in 4, 3:
        proxy.reload_servers(addresses[:count], placement=placement)
        shown, expected = status_of(proxy)["pools"]["main"], ring_report(proxy)["main"]
        shares = [server["share"] for server in shown["servers"]]
        assert shares == [server["share"] for server in expected["servers"]]
        assert (shown["method"], shown["skew"]) == (expected["method"], expected["skew"])
        assert set(shown["ring"]) == set(range(count))


def test_status_has_the_last_reloads_errors_until_one_works(rig):
    proxy = start(rig, [rig.address()])
    proxy.write(proxy.path.read_text() + "thraeds: 2\nallow_flush: perhaps\n")
    proxy.hang_up()
    last = status_of(proxy)["last_reload"]
    assert not last["ok"]
    assert ["thraeds" in message for message in last["messages"][:2]] == [True, False]
    assert "perhaps" in last["messages"][1]

    proxy.reload()
    status = status_of(proxy)
    assert status["last_reload"]["ok"] and "thraeds" not in str(status)
    assert (status["reloads_applied"], status["reloads_failed"]) == (1, 1)


def test_page_may_load_and_run_nothing_but_itself(rig):
    headers, _ = fetch(start(rig, [rig.address()]), "/")
    policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
    assert (policy["default-src"], policy["connect-src"]) == ("'none'", "'self'")
    for kind in "script-src", "style-src":
        assert policy[kind].startswith("'sha256-") and " " not in policy[kind]


@needs_browser
def test_page_shows_fifty_servers_and_a_failed_reload_with_markup_as_text(rig):
    live = rig.memcached().address
    servers = [{"address": live, "name": f"{MARKUP}{n}"} for n in range(50)]
    servers[30]["address"] = rig.address()
    proxy = start(rig, pools={"main": pool(servers, failover="none")})
    shares = [server["share"] for server in status_of(proxy)["pools"]["main"]["servers"]]
    fail_on(proxy, servers[30]["address"])
    assert proxy.exchange(b"flush_all\r\n").startswith(b"SERVER_ERROR")
    proxy.write(proxy.path.read_text() + "<b>bold</b>: 1\n")
    proxy.hang_up()

    page = browse(rig, proxy.config["admin"])
    rows = rows_of(page)
    assert {name: row["Share"] for name, row in rows.items()} == {
        server["name"]: f"{share:.2%}" for server, share in zip(servers, shares)
    }
    assert [row["State"] for row in rows.values()] == ["out"] + 49 * ["up"]
    assert rows[servers[30]["name"]]["Journal"] == "to purge"
    arcs = {text_of(arc) for arc in page.findall(".//figure//{*}path")}
    assert arcs == {f"{name}: {row['State']}" for name, row in rows.items()}
    reload = text_of(page.find(".//*[@id='reload']"))
    assert "The last reload failed" in reload and "<b>bold</b>" in reload
    assert page.findall(".//img") == page.findall(".//b") == []
    assert text_of(page.find(".//*[@id='silence']")) == ""


@needs_browser
def test_status_and_page_show_an_outage_with_its_journals(rig):
    stand_in, dead = rig.memcached(), rig.address()
    proxy = start(rig, pools={"main": pool([stand_in, dead])})
    proxy.wait_for_log(f"server {dead} is out")
    before = status_of(proxy)
    proxy.store(dict.fromkeys(proxy.keys_on(dead, 3), b"x"))
    after = status_of(proxy)
    fields = "state", "outages", "stale_keys", "guest_keys", "purge_pending"
    main = after["pools"]["main"]
    assert [tuple(server[field] for field in fields) for server in main["servers"]] == [
        ("up", 0, 0, 3, False),
        ("out", 1, 3, 0, False),
    ]
    assert main["failovers"] == 3

    after["clock_seconds"] = before["clock_seconds"] + 2
    page = replay(rig, proxy, [before, after])
    assert [(row["State"], row["Outages"], row["Journal"]) for row in rows_of(page).values()] == [
        ("out", "1", "3 stale"),
        ("up", "0", "3 guests"),
    ]
    assert "1 not up · 1.5 keys/s to stand-ins" in text_of(part_of(page, "pool/main"))
    assert figures_of(page)["State"] == "degraded"
    ((problem, row),) = alarms_of(page).items()
    assert problem == after["problems"][0] and row.find("th/bdi").text == dead
    assert re.search(r"Out since \d+:\d+.* \(\d+ s\): Connection refused", text_of(row))
    assert f"Its keys go to {stand_in.address} (100%)" in text_of(row)
    assert figures_of(page)["Journals"] == f"{after['journal_bytes']} B of 32 MB"


@needs_browser
def test_page_keeps_the_time_at_which_an_outage_began(rig):
    """Of 60 outages a second apart, one began just before a full minute. Each has a twin, whose age
    the second poll rounds the other way."""
    proxy = start(rig, [rig.address()])
    proxy.wait_for_log("is out")
    status = status_of(proxy)
    main = status["pools"]["main"]

    def poll(*ages):
        servers = [
            main["servers"][0] | {"address": name, "resolved": name, "out_seconds": age + older}
            for older in range(60)
            for name, age in zip([f"a:{older}", f"b:{older}"], ages)
        ]
        return status | {"pools": {"main": main | {"servers": servers}}}

    page = replay(rig, proxy, [poll(100, 100), poll(101, 102)])
    starts = re.findall(r"Out since (.*?) \(", text_of(part_of(page, "pool/main")))
    assert len(starts) == 120
    assert starts[::2] == starts[1::2]


@needs_browser
def test_page_shows_recent_traffic_and_says_when_the_proxy_stops_answering(rig):
    busy, idle = rig.servers(2)
    # The second pool lists the busy server again, but sends it nothing.
    pools = {"main": pool([busy, idle]), "other": pool([{"address": busy.address, "name": "b"}])}
    proxy = start(rig, pools=pools, default_pool="main")
    use(proxy, busy, hits=0, misses=20)
    before = status_of(proxy)
    use(proxy, busy, hits=6, misses=2)
    after = status_of(proxy)
    # Times are set here, so that the figures do not depend on this machine's speed.
    after["clock_seconds"] = before["clock_seconds"] + 2
    for status, buckets in (before, [21]), (after, [21, 0, 8, 0, 1]):
        status["pools"]["main"]["servers"][0]["in_pool"]["latency_buckets"] = buckets
        status["traffic"]["latency_buckets"] = buckets

    page = replay(rig, proxy, [before, None, before, after, None])
    traffic = {"Requests/s": "4.5", "Hit ratio": "75.0%", "Median": "200 µs", "p99": "980 µs"}
    assert traffic.items() <= rows_of(page)[busy.address].items()
    assert traffic.items() <= figures_of(page).items()
    assert {"Requests/s": "0", "Hit ratio": "–"}.items() <= rows_of(page)[idle.address].items()
    assert rows_of(page)["b"]["Requests/s"] == figures_of(page, "pool/other")["Requests/s"] == "0"
    assert (figures_of(page)["State"], alarms_of(page)) == ("ready", {})
    assert "is not answering" in page.find(".//title").text
    assert "The proxy is not answering" in text_of(page.find(".//*[@id='silence']"))


@needs_browser
def test_page_leads_with_what_clients_suffer_and_agrees_with_their_count(rig):
    live, dead = rig.memcached(), rig.address()
    pools = {"main": pool([live]), MARKUP: pool([dead])}
    routes = [{"prefix": "<b>", "pool": MARKUP}]
    proxy = start(rig, pools=pools, routes=routes, default_pool="main")
    proxy.wait_for_log(f"server {dead} is out")
    client = proxy.connect()
    client.set(b"key", b"v")
    proxy.reload(threads=7, limits={"clients": 1})
    before = status_of(proxy)
    found = [client.get(key) is not None for key in 10 * [b"key", b"key", b"<b>key"]]
    for _ in range(4):
        assert b"too many" in proxy.exchange(b"").lower()
    after = status_of(proxy)
    assert (after["state"], fetch(proxy, "/readyz")[1]) == ("ready", b"ok\n")
    after["clock_seconds"] = before["clock_seconds"] + 2

    page = replay(rig, proxy, [before, after])
    assert {
        "State": "failing",
        "Requests/s": f"{len(found) / 2:g}",
        "Hit ratio": f"{sum(found) / len(found):.1%}",
        "Errors/s": f"{(found.count(False) + 4) / 2:g}",
    }.items() <= figures_of(page).items()
    alarms = alarms_of(page)
    assert list(alarms) == [
        f"pool {MARKUP}: every server is down",
        f"pool {MARKUP}: 100% of requests fail",
        "connections are refused, as there are too many clients (2/s)",
        *after["problems"],
    ]
    assert page.find(".//title").text.startswith(f"⚠ pool {MARKUP}: every server is down (+3)")
    section, _, _, row = alarms.values()
    assert "It gets keys that start with “<b>”." in text_of(section)
    assert "Nobody has its keys" in text_of(row)
    main = figures_of(page, "pool/main")
    assert (main["Requests/s"], main["Hit ratio"]) == ("10", "100.0%")
    assert "a change of `threads` takes a restart" in text_of(part_of(page, "reload"))
    assert page.findall(".//img") == page.findall(".//b") == []


def test_status_has_the_warnings_of_the_file_in_use(rig):
    proxy = start(rig, [rig.address()])
    threads = proxy.config.get("threads", "auto")
    proxy.reload(threads=7)
    assert ["`threads`" in line for line in status_of(proxy)["warnings"]] == [True]
    proxy.reload(threads=threads)
    assert status_of(proxy)["warnings"] == []


@pytest.mark.parametrize("failover", ["next", {"pool": "spare"}])
def test_status_names_the_stand_ins_that_get_the_keys(rig, failover):
    live, dead = rig.servers(2), rig.address()
    host, own = ("main", live) if failover == "next" else ("spare", [])
    pools = {"main": pool([*own, dead], failover=failover), "spare": pool(live), "idle": pool(live)}
    proxy = start(rig, pools=pools, default_pool="main")
    proxy.wait_for_log(f"server {dead} is out")
    wait_until(lambda: status_of(proxy)["pools"]["main"]["servers"][-1]["stand_ins"], "a stand-in")
    keys = proxy.keys_on(dead, 600)
    proxy.store(dict.fromkeys(keys, b"v"))
    shown = status_of(proxy)["pools"]
    held = {server.address: len(server.fetch(keys)) for server in live}
    stand_ins = shown["main"]["servers"][-1]["stand_ins"]
    assert {(each["pool"], each["address"]): each["share"] for each in stand_ins} == {
        (host, address): pytest.approx(count / 600, abs=0.15) for address, count in held.items()
    }
    for name, expected in (host, list(held.values())), ("idle", [0, 0]):
        assert [each["in_pool"]["requests"] for each in shown[name]["servers"][:2]] == expected


# Handover

ITEMS = {b"key%d" % n: b"v" for n in range(300)}


def removing_one(rig, removed, **settings):
    """A proxy whose pool has just lost that server, and the server that stays."""
    kept = rig.memcached()
    proxy = start(rig, [kept, removed])
    proxy.store(ITEMS)
    proxy.reload_servers([kept], **settings)
    return proxy, kept


def owner_of(proxy, server):
    """Its entry among the earlier owners, or None."""
    owners = status_of(proxy)["earlier_owners"]
    return next((owner for owner in owners if owner["address"] == server.address), None)


@pytest.mark.needs("dump")
def test_status_and_metrics_follow_a_handover_through_its_phases(rig):
    removed = rig.memcached()
    proxy, kept = removing_one(rig, removed, rollout="1h", sweep_after="2m")
    moving = list(removed.fetch(list(ITEMS)))

    def handover():
        shown, metrics = status_of(proxy)["pools"]["main"]["handover"], Metrics(admin)
        assert metrics.by("handover_phase", "phase") == {shown["phase"]: 1}
        assert 0 <= shown["remaining_seconds"] - metrics.total("handover_remaining_seconds") < 60
        for result in "moved", "discarded":
            assert metrics.total("handover_keys_total", result=result) == shown[result]
        times = shown["phase_remaining_seconds"] or 0, shown["remaining_seconds"]
        minutes = [math.ceil(seconds / 60) for seconds in times]
        return shown["phase"], *minutes, shown["moved"], shown["discarded"]

    admin = proxy.config["admin"]
    assert handover() == ("rollout", 60, 70, 0, 0)
    proxy.reload_servers([kept], sweep_after="2m")
    assert len(proxy.fetch(moving[:5])) == 5
    assert handover() == ("moving", 2, 10, 5, 0)
    owners = [(owner["removed"], owner["sweep"]) for owner in status_of(proxy)["earlier_owners"]]
    assert owners == [(False, "waiting"), (True, "waiting")]
    assert Metrics(admin).total("removed_server_needed", server=removed.address) == 1
    assert status_of(proxy)["can_switch_off"] == []

    proxy.reload_servers([kept], handover="off", sweep_after="2m")
    assert handover() == ("closed", 2, 0, 5, 0)
    proxy.reload_servers([kept], handover="1ms")
    proxy.wait_for_log("the handover is complete")
    assert handover() == ("none", 0, 0, 5, len(moving) - 5)
    status = status_of(proxy)
    assert (status["handovers"], status["earlier_owners"]) == (1, [])
    assert [(each["address"], each["swept"]) for each in status["can_switch_off"]] == [
        (removed.address, True)
    ]
    assert Metrics(admin).total("removed_server_needed", server=removed.address) == 0


@pytest.mark.needs("dump")
def test_a_server_that_is_listed_again_cannot_be_switched_off(rig):
    removed = rig.memcached()
    proxy, kept = removing_one(rig, removed, sweep_after="0s")
    for _ in range(2):
        wait_until(lambda: status_of(proxy)["can_switch_off"], "the release")
        assert len(status_of(proxy)["can_switch_off"]) == 1
        proxy.reload_servers([kept, removed])
        assert status_of(proxy)["can_switch_off"] == []
        proxy.reload_servers([kept], sweep_after="0s")


@pytest.mark.parametrize("state", ["refused", "out"])
def test_status_says_why_a_sweep_is_stuck_and_that_keys_were_given_up(rig, state):
    removed = rig.memcached(options=["-o", "no_lru_crawler"])
    proxy, kept = removing_one(rig, removed, sweep_after="0s")
    if state == "out":
        removed.kill()
    wait_until(lambda: owner_of(proxy, removed)["sweep"] == state, state)
    metrics = Metrics(proxy.config["admin"])
    assert metrics.by("sweep_state", "state", server=removed.address) == {state: 1}
    proxy.reload_servers([kept], handover="1ms")
    (release,) = wait_until(lambda: status_of(proxy)["can_switch_off"], "the release")
    assert (release["address"], release["swept"]) == (removed.address, False)


@pytest.mark.needs("dump")
@needs_browser
def test_page_shows_a_sweep_and_then_that_the_server_can_be_switched_off(rig):
    removed = rig.memcached()
    proxy, kept = removing_one(rig, removed)
    count = len(removed.keys())
    pools = {"main": pool([kept], sweep_after="0s")}
    proxy.reload(pools=pools, limits={"sweep_rate": 1})
    wait_until(lambda: owner_of(proxy, removed)["done"], "the sweep")
    metrics = Metrics(proxy.config["admin"])
    assert metrics.total("sweep_found_keys", server=removed.address) == count
    assert 0 < metrics.total("sweep_done_keys", server=removed.address) < count

    section = browse(rig, proxy.config["admin"]).find(".//*[@id='handover']")
    row = rows_of(section)[removed.address]
    assert (row["Sweep"], row["Server"]) == ("running", "removed: keep it running")
    assert f" of {count} found" in row["Keys done"]
    (bar,) = section.iter("progress")
    assert 0 < float(bar.get("value")) < 1 and " left, until about " in text_of(section)
    assert "Pool main: sweeping" in text_of(section) and "switched off" not in text_of(section)

    proxy.reload(limits={})
    proxy.wait_for_log("the handover is complete")
    text = text_of(browse(rig, proxy.config["admin"]).find(".//*[@id='handover']"))
    assert "Complete" in text and f": {count} keys moved and 0 discarded" in text
    assert f"{removed.address} can be switched off: it holds no more keys" in text


@pytest.mark.needs("dump")
@needs_browser
def test_page_gives_a_second_handover_its_own_counts_and_folds_its_rows(rig):
    first, dead, *kept = rig.servers(5)
    proxy = start(rig, [first, dead, *kept])
    proxy.store(ITEMS)
    colours = [server["colour"] for server in status_of(proxy)["pools"]["main"]["servers"]]
    proxy.reload_servers([dead, *kept], sweep_after="0s")
    proxy.wait_for_log("the handover is complete")
    assert status_of(proxy)["latest_handover"]["moved"] > 0
    leaving = list(dead.fetch(list(ITEMS)))[:3]
    proxy.reload_servers([*kept, {"address": dead.address, "drain": True}])
    assert len(proxy.fetch(leaving)) == 3
    dead.kill()
    wait_until(lambda: owner_of(proxy, dead)["sweep"] == "out", "the outage")
    status = status_of(proxy)
    assert [server["colour"] for server in status["pools"]["main"]["servers"]] == colours[2:]

    page = replay(rig, proxy, [status])
    section = part_of(page, "handover")
    assert "3 keys moved and 0 discarded" in text_of(section)
    assert "0 of 4 servers swept. Up to " in text_of(section)
    assert list(rows_of(section)) == [dead.address, ", ".join(each.address for each in kept)]
    assert "does not answer" in rows_of(section)[dead.address]["Server"]
    assert "keep it running" not in text_of(page.find(".//main"))
