"""What /status.json, the metrics, the page and `mcring status` say of zones and of drain."""

import re
import subprocess

import pytest

from harness import PATIENCE, pool, wait_until
from harness.admin import Metrics
from harness.resize import numbered
from harness.zones import command, led_by, problems, settle, start, zoned
from status_page import MARKUP, figures_of, needs_browser, replay, rows_of, status_of, text_of

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

ITEMS = numbered(200)
UNHEDGED = {"hedge": "off"}


def warm(rig, zones, **config):
    proxy = start(rig, zones, UNHEDGED, admin=rig.address(), **config)
    proxy.store(ITEMS)
    return proxy


def main_of(proxy):
    return status_of(proxy)["pools"]["main"]


def unfinished(proxy):
    """What `wait` waits for. It has the servers probed at once."""
    return command(proxy, "wait", "--timeout=50ms").stderr


def scrape(proxy):
    metrics = Metrics(proxy.config["admin"])
    names = [line.rsplit(" ", 1)[0] for line in metrics.text.split("\n") if line[:1] != "#"]
    assert len(names) == len(set(names))
    return metrics


def test_a_pool_with_zones_is_one_pool_with_every_member_of_a_plain_one(rig):
    a, b, c, other = rig.servers(4)
    pools = {"main": zoned({"a": [a], "b": [b, c]}, **UNHEDGED), "plain": pool([other])}
    config = {"admin": rig.address(), "control": rig.address("unix"), "default_pool": "main"}
    proxy = rig.proxy(pools=pools, zone="b", **config)
    settle(proxy)
    proxy.store(ITEMS)
    assert proxy.fetch([*ITEMS, b"absent"]) == ITEMS

    status = status_of(proxy)
    main, plain = status["pools"].values()
    assert (status["zone"], status["problems"]) == ("b", [])
    assert set(plain) == {
        "placement", "method", "skew", "routes", "traffic", "failovers", "handover",
        "servers", "ring",
    }  # fmt: skip
    assert plain.keys() < main.keys() and plain["handover"] == main["handover"]
    added = main["servers"][0].keys() ^ plain["servers"][0].keys()
    assert added == {"zone", "readable", "why_unreadable", "refill", "gap"}
    fields = "address", "zone", "readable", "why_unreadable", "refill"
    assert [tuple(map(server.get, fields)) for server in main["servers"]] == [
        (server.address, zone, True, None, None) for server, zone in zip([a, b, c], "abb")
    ]
    zones = {name: (zone["own"], set(zone["ring"])) for name, zone in main["zones"].items()}
    assert zones == {"a": (False, {0}), "b": (True, {1, 2})}
    assert main["ring"] == main["zones"]["b"]["ring"]
    assert main["other_zone_reads"] == {"miss": 1, "unreadable": 0, "hedge": 0, "cas": 0}

    metrics = scrape(proxy)
    assert metrics.by("requests_total", "outcome", command="get") == {"hit": 200, "miss": 1}
    assert metrics.by("server_state", "zone") == {"a": 1, "b": 2, "": 1}
    assert metrics.by("server_readable", "zone") == {"a": 1, "b": 2}
    assert metrics.by("zone_own", "zone") == {"b": 1}
    assert metrics.by("other_zone_reads_total", "reason") == {"miss": 1}
    assert metrics.series("single_copy_ratio") == [({"pool": "main"}, 0)]


def test_a_dead_zone_of_fifty_servers_fits_on_one_screen(rig):
    zones = {"a": rig.servers(1)}
    proxy = start(rig, zones, admin=rig.address())
    proxy.reload(pools={"main": zoned(zones | {"b": [rig.address() for _ in range(50)]})})
    wait_until(lambda: "each of 50 servers, such as" in problems(proxy), "one sentence for all")
    wait_until(lambda: scrape(proxy).total("server_state", state="out") == 50, "all to be out")
    proxy.store(ITEMS)

    result = command(proxy, "status")
    lines = result.stdout.splitlines()
    assert result.returncode == 1 and len(lines) <= 24
    assert lines[1] == "  pool main: 100% of the keys have only one readable copy"
    assert "has stale keys to be copied again or deleted (200 left)" in result.stdout
    assert "zone b: 0 of 50 servers up, 0 readable" in lines
    assert "  and 46 more in trouble" in lines
    assert scrape(proxy).total("single_copy_ratio") == 1


def test_a_server_that_a_zone_lists_twice_is_spoken_of_once(rig):
    dead = rig.address()
    zones = {"a": rig.servers(1), "b": [{"address": dead, "name": name} for name in "xy"]}
    proxy = start(rig, zones, waits=False)
    wait_until(lambda: "is out" in problems(proxy), "the outage")
    assert problems(proxy).count(dead) == 1


def test_a_refill_shows_its_progress_and_then_its_totals(rig):
    a, b = rig.servers(2)
    proxy = warm(rig, {"a": [a], "b": [b]}, zone="a", limits={"sweep_rate": 50})
    a.restart()
    wait_until(lambda: (main_of(proxy)["servers"][0]["refill"] or {}).get("progress"), "progress")

    server = main_of(proxy)["servers"][0]
    assert (server["readable"], server["why_unreadable"]) == (False, "it is being refilled")
    metrics = scrape(proxy)
    assert 0 < metrics.total("server_refill_ratio", zone="a") < 1
    assert metrics.by("server_readable", "zone") == {"b": 1}
    screen = command(proxy, "status").stdout
    assert re.search(rf"{a.address} is not read: it is being refilled \(\d+%\)", screen)
    assert re.search(rf"zone a \(this proxy's\).*\n.*\n +{a.address} +up +no +\d+%", screen)

    proxy.reload(limits={"sweep_rate": 100_000})
    settle(proxy)
    totals = {"servers": 1, "gaps": 0, "keys": 200, "keys_without_room": 0}
    assert status_of(proxy)["refills"] == totals
    assert list(map(scrape(proxy).total, ["refills_total", "refill_keys_total"])) == [1, 200]


def test_a_gap_and_a_refused_value_are_counted(rig):
    a, b = rig.memcached(), rig.memcached(options=["-X", "-I", "2m"])
    proxy = warm(rig, {"a": [a], "b": [b]})
    a.restart()
    wait_until(lambda: main_of(proxy)["servers"][0]["gap"], "the gap")
    (key,) = led_by(proxy, "b")
    proxy.store({key: b"x" * 1_500_000})

    main, metrics = main_of(proxy), scrape(proxy)
    assert [server["gap"] for server in main["servers"]] == [True, False]
    assert metrics.by("server_refill_gap", "zone") == {"a": 1}
    assert metrics.total("refill_gaps_total") == 1
    assert metrics.total("zone_refusals_total") == main["refusals"] == 1


def test_wait_says_that_a_new_zone_waits_for_rollout(rig):
    zones = {"a": rig.servers(1)}
    proxy = start(rig, zones)
    proxy.reload(pools={"main": zoned(zones | {"b": rig.servers(1)}, rollout="1h")})
    sentence = r"zone b.* its refill waits for `rollout` to pass \(3\d{3}s more\)"
    wait_until(lambda: re.search(sentence, unfinished(proxy)), sentence)


def test_a_server_that_cannot_be_purged_is_to_be_restarted_and_that_helps(rig):
    a, b = rig.relay(rig.memcached(options=["-X"])), rig.memcached()
    proxy = warm(rig, {"a": [a], "b": [b]}, limits={"journal": "1KB", "sweep_rate": 100_000})
    a.refuse()
    proxy.store(ITEMS)
    a.listen()
    wait_until(lambda: unfinished(proxy) and main_of(proxy)["servers"][0]["state"] == "up", "up")

    (sentence,) = [line for line in problems(proxy).splitlines() if a.address in line]
    assert "cannot list its keys; restart it" in sentence
    a.server.restart()
    settle(proxy)


@pytest.mark.parametrize("shape", [pool, lambda servers, **rest: zoned({"a": servers}, **rest)],
                         ids=["plain", "zoned"])
def test_a_drained_server_is_draining_and_then_can_be_switched_off(rig, shape):
    def drained():
        status = status_of(proxy)
        assert status["problems"] == [] and len(status["pools"]["main"]["servers"]) == 1
        (entry,) = status["pools"]["main"]["drained"]
        needed = scrape(proxy).total("drained_server_needed", server=gone.address)
        assert needed != entry["can_switch_off"]
        return entry["state"], entry["can_switch_off"]

    kept, gone = rig.servers(2)
    config = {"admin": rig.address(), "control": rig.address("unix"), "default_pool": "main"}
    proxy = rig.proxy(pools={"main": shape([kept, gone])}, **config)
    settle(proxy)
    servers = [kept, {"address": gone.address, "drain": True}]
    proxy.reload(pools={"main": shape(servers, sweep_after="1h")})
    assert drained() == ("draining", False)
    assert f"  {gone.address} is draining, and must keep running" in command(proxy, "status").stdout

    proxy.reload(pools={"main": shape(servers, sweep_after="0s")})
    settle(proxy)
    assert drained() == ("drained", True)
    assert f"{gone.address} is drained, and can be switched off" in command(proxy, "status").stdout

    proxy.reload(pools={"main": shape(servers), "other": pool([gone])})
    settle(proxy)
    assert drained() == ("drained", False)


def test_a_drained_discover_entry_is_draining_while_its_servers_are(rig):
    kept, gone = rig.servers(2)
    entry = {"discover": f"cache.test:{gone.port}"}
    dns = rig.dns({"cache.test": ["127.0.0.1"]})
    proxy = rig.proxy([kept, entry], admin=rig.address(), resolver=dns.address)
    wait_until(lambda: [each["state"] for each in main_of(proxy)["servers"]] == ["up"] * 2, "DNS")
    proxy.reload_servers([kept, entry | {"drain": True}], sweep_after="1h")
    assert [each["can_switch_off"] for each in main_of(proxy)["drained"]] == [False]


def test_a_pools_handover_is_that_of_the_zone_that_has_one(rig):
    zones = {"a": rig.servers(1), "b": rig.servers(2)}
    proxy = warm(rig, zones)
    proxy.reload(pools={"main": zoned(zones | {"b": zones["b"][:1]}, sweep_after="1h")})
    status = status_of(proxy)
    main = status["pools"]["main"]
    assert [each["handover"]["phase"] for each in (main, *main["zones"].values())] == [
        "moving", "none", "moving"
    ]  # fmt: skip
    assert {owner["zone"] for owner in status["earlier_owners"]} == {"b"}
    assert scrape(proxy).by("handover_phase", "phase") == {"moving": 1}
    assert scrape(proxy).by("sweep_state", "zone") == {"b": 2}


@needs_browser
def test_the_page_shows_zones_and_their_names_stay_text_everywhere(rig):
    name = MARKUP + "\\"
    a, lost, b, c = rig.servers(4)
    dead, drained = lost.address, rig.address()
    zones = {"__proto__": [a, lost], name: [b, c, {"address": drained, "drain": True}]}
    proxy = start(rig, zones, admin=rig.address(), zone=name)
    lost.kill()
    wait_until(lambda: "is out" in unfinished(proxy), "the outage")
    metrics = scrape(proxy)
    assert metrics.by("zone_own", "zone") == {name: 1}
    check = ["promtool", "check", "metrics"]
    subprocess.run(check, input=metrics.text, text=True, timeout=PATIENCE, check=True)

    before, after = status_of(proxy), status_of(proxy)
    after["clock_seconds"] = before["clock_seconds"] + 2
    main = after["pools"]["main"]
    main["other_zone_reads"]["hedge"] += 6
    refill = {"state": "running", "progress": 0.4}
    main["servers"][3].update(readable=False, why_unreadable="it is being refilled", refill=refill)
    page = replay(rig, proxy, [before, after])

    assert [text_of(title) for title in page.iter("h3")] == [
        "Zone __proto__ 2 servers · 1 not read",
        f"Zone {name} this proxy's zone · 2 servers · 1 not read",
    ]
    assert page.findall(".//img") == page.findall(".//b") == []
    assert [(address, row["Read"], row["Refill"]) for address, row in rows_of(page).items()] == [
        (dead, "no", "–"),
        (a.address, "yes", "–"),
        (c.address, "no", "40% "),
        (b.address, "yes", "–"),
    ]
    assert page.find(".//progress").get("value") == "0.4"
    figures = figures_of(page, "pool/main")
    assert figures["Hedged"] == "3/s 6 to another zone"
    assert figures["Keys with one copy"] == f"{main['single_copy_share']:.1%}"
    assert "of the keys have only one readable copy" in text_of(page.find(".//*[@id='alarms']"))
    text = text_of(page.find(".//main"))
    assert "): Connection" in text and "Other zones have its keys" in text
    assert f"{drained} is drained: it can be switched off" in text
