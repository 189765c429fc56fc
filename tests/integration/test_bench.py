"""The benchmark runs, counts honestly, and refuses a wrong reply. No test here judges speed."""

import contextlib
import importlib
import json
import math
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from harness import MEMCACHED, PATIENCE, Client, in_background, wait_until

RUN = Path(__file__).parents[1] / "bench" / "run.py"
WORKLOADS = ["single", "rpc", "pipeline", "multiget", "large"]
WORKLOADS += ["mixed", "misses", "writes", "meta", "binary", "long"]
END = b"END\r\n"
COUNTS = ["cmd_get", "get_misses", "cmd_set", "curr_items"]


@pytest.fixture(scope="module")
def load(binary):
    return (binary.parents[1] / "tests" / "bench" / "load").resolve(strict=True)


@pytest.fixture
def bench(binary, load):
    return [sys.executable, RUN, "--mcring", binary, "--load", load]


def run(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=6 * PATIENCE
    )


@pytest.mark.needs("meta")
def test_every_workload_runs_through_mcring(bench, tmp_path):
    path = tmp_path / "results.json"
    result = run(*bench, "--proxies=mcring", "--rounds=1", "--seconds=0.02", "--json", path)

    assert result.returncode == 0, result.stderr
    results = json.loads(path.read_text())["results"]
    assert [summary["workload"] for summary in results] == WORKLOADS
    for summary in results:
        [sample] = summary["samples"]
        assert sample["keys"] >= sample["requests"] > 0
        assert sample["cpu_seconds"] > 0
        assert 0 < sample["p99_microseconds"] <= sample["seconds"] * 1e6 + 2
        assert f"{summary['workload']:<10}mcring" in result.stdout


def test_a_delay_is_part_of_every_round_trip(bench, tmp_path):
    path = tmp_path / "results.json"
    options = ["--proxies=mcring", "--workloads=large", "--rounds=1", "--seconds=0.1"]
    result = run(*bench, *options, "--delay=20ms", "--json", path)

    assert result.returncode == 0, result.stderr
    [sample] = json.loads(path.read_text())["results"][0]["samples"]
    assert sample["p99_microseconds"] >= 20_000
    assert sample["requests"] <= 16 * sample["seconds"] / 0.02


def test_a_peer_is_shown_as_unable_where_it_lacks_the_protocol(bench):
    result = run(*bench, "--workloads=meta,binary", "--proxies=twemproxy")

    assert result.returncode == 0, result.stderr
    assert result.stdout.count("twemproxy        does not speak this protocol") == 2


def test_rounds_alternate_and_are_compared_in_pairs(bench, binary, tmp_path):
    path = tmp_path / "results.json"
    options = ["--workloads=multiget", "--rounds=3", "--seconds=0.02"]
    result = run(*bench, *options, "--baseline", binary, "--json", path)

    assert result.returncode == 0, result.stderr
    [summary] = json.loads(path.read_text())["results"]
    samples = summary["samples"]
    assert [sample["proxy"] for sample in samples[::3]] == ["mcring", "baseline", "twemproxy"]
    assert [ratio["against"] for ratio in summary["ratios"]] == ["twemproxy", "baseline"]
    rates = {(s["proxy"], s["round"]): s["keys"] / s["cpu_seconds"] for s in samples}
    p99s = {(s["proxy"], s["round"]): s["p99_microseconds"] for s in samples}
    for ratio in summary["ratios"]:
        keys, p99 = (
            sorted(figures["mcring", n] / figures[ratio["against"], n] for n in range(3))
            for figures in (rates, p99s)
        )
        assert (ratio["keys"]["median"], ratio["p99"]["median"]) == pytest.approx((keys[1], p99[1]))
        assert (
            f"mcring / {ratio['against']}: {keys[1]:.2f}x keys/CPU s"
            f" ({keys[0]:.2f} to {keys[2]:.2f}), {p99[1]:.2f}x p99"
        ) in result.stdout


def test_long_gets_are_compared_in_time_with_a_peer_and_with_two_threads(bench, tmp_path):
    path = tmp_path / "results.json"
    options = ["--workloads=long", "--servers=2", "--rounds=1", "--seconds=0.001"]
    result = run(*bench, *options, "--two-threads", "--json", path)

    assert result.returncode == 0, result.stderr
    assert f"Servers: 2 x {run(MEMCACHED, '-V').stdout.strip()}." in result.stdout
    ours, *others = json.loads(path.read_text())["results"][0]["samples"]
    assert [sample["proxy"] for sample in others] == ["two-threads", "twemproxy"]
    for theirs in others:
        assert theirs["keys"] >= 1000
        rate = (ours["keys"] / ours["seconds"]) / (theirs["keys"] / theirs["seconds"])
        p50 = ours["p50_microseconds"] / theirs["p50_microseconds"]
        line = result.stdout.partition(f"mcring / {theirs['proxy']}:")[2].splitlines()[1]
        assert f" {rate:.2f}x keys/s" in line and f" {p50:.2f}x p50" in line


def saved_run(path, delay, figures):
    """`figures` has each proxy's keys in a second of CPU and its p99, in one round of rpc."""
    plan = {"load": "", "memcached": "", "workloads": ["rpc"], "rounds": 1, "seconds": 1}
    plan |= {"delay_microseconds": delay, "proxies": [{"name": name} for name in figures]}
    common = {"workload": "rpc", "round": 0, "requests": 1, "seconds": 1, "cpu_seconds": 1}
    samples = [
        {**common, "proxy": name, "keys": keys, "p99_microseconds": p99}
        for name, (keys, p99) in figures.items()
    ]
    results = [{"workload": "rpc", "samples": samples}]
    path.write_text(json.dumps({"plan": plan, "results": results}))
    return path


def test_saved_runs_share_a_chart_that_marks_losses_to_the_better_peer(bench, tmp_path):
    near = {"mcring": (600, 30), "twemproxy": (100, 10), "memcached-proxy": (200, 20)}
    far = {"mcring": (80, 10), "twemproxy": (100, 40), "memcached-proxy": (50, 5)}
    files = [saved_run(tmp_path / "near", 0, near), saved_run(tmp_path / "far", 1000, far)]
    result = run(*bench, "--svg", tmp_path / "chart.svg", "--from", *files)

    assert result.returncode == 0, result.stderr
    texts = ElementTree.parse(tmp_path / "chart.svg").getroot().findall("{*}text")
    assert {"on loopback", "with 1 ms of delay", "3.00×", "0.25×"} <= {text.text for text in texts}
    assert [text.text for text in texts if text.get("fill") == "#cf222e"] == ["1.50×", "0.80×"]


@pytest.mark.long
def test_scale_pairs_each_case_with_the_base(bench, tmp_path):
    path = tmp_path / "results.json"
    options = ["--proxies=mcring", "--workloads=multiget", "--rounds=1", "--seconds=0.001"]
    result = run(sys.executable, RUN.with_name("scale.py"), *bench[2:], *options, "--json", path)

    assert result.returncode == 0, result.stderr
    results = json.loads(path.read_text())["results"]
    costs = [case["samples"][0]["cpu_seconds"] / case["samples"][0]["keys"] for case in results]
    assert len(results) == 6
    for saved, cost, row in list(zip(results, costs, result.stdout.splitlines()[3:]))[1:]:
        case, [sample] = saved["case"], saved["samples"]
        assert case["name"] in row and f" {cost / costs[0]:.2f}x" in row
        assert sample["requests"] >= 16 * case["clients"]
        assert sample["keys"] / sample["requests"] == pytest.approx(45.5 * case["keys"], rel=0.1)


def test_an_open_loop_offers_all_the_same_rates_and_mcring_its_own_too(bench, tmp_path):
    path = tmp_path / "results.json"
    options = ["--workloads=multiget", "--servers=1", "--rounds=1", "--seconds=0.01"]
    script = RUN.with_name("open_loop.py")
    result = run(sys.executable, script, *bench[2:], *options, "--json", path)

    assert result.returncode == 0, result.stderr
    [saved] = json.loads(path.read_text())["results"]
    capacities = {s["proxy"]: s["requests"] / s["seconds"] for s in saved["closed_loop"]}
    offered = {(step["proxy"], step["rate"]) for step in saved["steps"]}
    slowest = min(capacities.values())
    whole = [("mcring", slowest), ("twemproxy", slowest), ("mcring", capacities["mcring"])]
    assert offered == {
        (name, math.ceil(rate * percent / 100)) for name, rate in whole for percent in (10, 50, 90)
    }
    rows = [line.replace(",", "").split() for line in result.stdout.splitlines()]
    for step in saved["steps"]:
        [sample] = step["samples"]
        figures = [str(sample[f"{name}_microseconds"]) for name in ("p50", "p99", "late_p99")]
        assert [step["proxy"], str(step["rate"]), *figures] in [r[4:6] + r[7:10] for r in rows]


def test_an_open_loop_keeps_sending_while_no_reply_comes(rig, load):
    server = rig.scripted()
    port = server.address.rpartition(":")[2]
    loading = in_background(run, load, "-r", "-n1", "-o50000", "single", port, 1, os.getpid())
    stored = server.next_request()
    stored.answer(b"STORED\r\n")
    reply = reply_of([(stored.line.split()[1], stored.data[:-2], 0)])

    def answer_the_rest(held):
        for request in held:
            request.answer(reply)
        while True:
            server.next_request().answer(reply)

    in_background(answer_the_rest, [server.next_request() for _ in range(3)])
    result = loading.result(PATIENCE)

    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["requests"] == pytest.approx(50, abs=15)


def test_an_open_loop_that_falls_behind_counts_latency_from_the_schedule(rig, load):
    # 20,000 requests fall due in a millisecond, and the connection takes 1,024 at a time.
    result = run(load, "-n1", "-o20000000", "single", rig.memcached().port, 1, os.getpid())

    assert result.returncode == 0, result.stderr
    sample = json.loads(result.stdout)
    assert sample["requests"] == pytest.approx(20_000, rel=0.05)
    assert sample["p99_microseconds"] >= sample["late_p99_microseconds"] > 0


def test_a_stampede_is_counted_through_one_proxy_and_three(binary):
    options = ["--miss-wait=off", "--expiries=2", "--database=20ms"]
    result = run(sys.executable, RUN.with_name("stampede.py"), "--mcring", binary, *options)

    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.splitlines()[3:]]
    assert [row[:2] for row in rows] == [["off", "1"], ["off", "3"]]
    for _, _, _, worst_wait, *loads in rows:
        assert float(worst_wait) >= 20
        assert [1 <= int(count) <= 40 for count in loads] == [True, True]


def test_the_reads_of_a_hot_key_are_counted_at_the_servers(bench):
    options = ["--hot-key-ttl=off", "--workloads=single", "--rounds=1", "--seconds=0.02"]
    result = run(sys.executable, RUN.with_name("hot_key.py"), *bench[2:], *options)

    assert result.returncode == 0, result.stderr
    _, _, reads, reached, *_ = result.stdout.splitlines()[1].replace(",", "").split()
    # A lone client has nobody to share a request with. The slack is for the proxy's own reads.
    assert 0 < int(reads) <= int(reached) <= int(reads) + 20


@pytest.mark.needs("meta")
def test_workloads_have_their_shares_of_misses_and_writes(rig, load):
    def shares(workload):
        """Of misses among gets, and of sets among all, beyond what stores the keys at first."""
        server = rig.memcached()
        result = run(load, workload, server.port, 20, os.getpid())
        assert result.returncode == 0, result.stderr
        gets, misses, sets, items = map(server.stat, COUNTS)
        return pytest.approx((misses / gets, (sets - items) / (sets - items + gets)), abs=0.06)

    assert shares("misses") == (1 / 2, 1 / 11)
    assert shares("writes") == (0, 1 / 2)
    assert shares("meta") == (1 / 5, 1 / 20)


@pytest.mark.parametrize(
    "option, message",
    [
        ("--workloads=rpc,huge", "no workload 'huge'; choose from single, rpc"),
        ("--proxies=squid", "no proxy 'squid'; choose from mcring"),
        ("--proxies=baseline", "give --baseline"),
        ("--baseline=/no/such/mcring", "cannot find the program /no/such/mcring"),
        ("--json=/no/such/folder/results.json", "No such file or directory"),
        ("--delay=1", "'1' is not a time from 1us to 100ms"),
        ("--svg=/no/such/folder/chart.svg", "there is no folder /no/such/folder"),
        ("--from=/dev/null", "/dev/null is not what this command's --json writes"),
        ("--servers=0", "--servers must be from 1 to 100"),
        ("--rounds=0", "--rounds must be at least 1"),
        ("--seconds=nan", "--seconds must be from"),
    ],
)
def test_a_bad_option_is_refused_before_any_round(bench, option, message):
    result = run(*bench, option)

    assert result.returncode != 0
    assert message in result.stderr
    assert result.stdout == ""


def test_a_proxy_that_cannot_start_is_quoted(bench, tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho out of luck >&2\nexit 3\n")
    broken.chmod(0o755)

    result = run(*bench, "--baseline", broken, "--proxies=baseline")

    assert result.returncode == 1
    assert "baseline exited with status 3" in result.stderr
    assert "baseline: out of luck" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_run_leaves_nothing_behind(bench, tmp_path, number):
    command = [*bench, "--proxies=twemproxy", "--workloads=single", "--seconds=60"]
    with psutil.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as runner:
        try:
            wait_until(lambda: len(runner.children()) == 6, "four servers, a proxy and the load")
            children = runner.children()
            wait_until(lambda: any(child.name() == "load" for child in children), "the load")
            wait_until(lambda: runner.status() == psutil.STATUS_SLEEPING, "the runner to wait")
            runner.send_signal(number)
            assert runner.wait(PATIENCE) == 128 + number
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                runner.kill()

    assert [child for child in children if child.is_running()] == []
    assert list(tmp_path.iterdir()) == []


def load_against(server, load, answer_get):
    """Runs `multiget` on a scripted cache. `answer_get` makes a reply of (key, value, flags)s."""

    def serve():
        items = {}
        while True:
            request = server.next_request()
            command, *words = request.line.split()
            if command == b"set":
                items[words[0]] = (words[0], request.data[:-2], int(words[1]))
                request.answer(b"STORED\r\n")
            elif reply := answer_get([items[key] for key in words]):
                request.answer(reply)
            else:
                request.hang_up()

    in_background(serve)
    return run(load, "multiget", server.address.rpartition(":")[2], 20, os.getpid())


def reply_of(items):
    hits = (
        b"VALUE %s %d %d\r\n%s\r\n" % (key, flags, len(value), value) for key, value, flags in items
    )
    return b"".join(hits) + END


def changing_last(change):
    return lambda items: reply_of([*items[:-1], change(*items[-1])])


FAULTS = {
    "key": changing_last(lambda key, value, flags: (key.upper(), value, flags)),
    "flags": changing_last(lambda key, value, flags: (key, value, flags + 1)),
    "length": changing_last(lambda key, value, flags: (key, value[:-1], flags)),
    "content": changing_last(
        lambda key, value, flags: (key, value[:-1] + bytes([value[-1] ^ 1]), flags)
    ),
    "another key's value": lambda items: reply_of(
        [(items[0][0], items[1][1], items[0][2]), *items[1:]]
    ),
    "order": lambda items: reply_of([*items[:-2], items[-1], items[-2]]),
    "miss": lambda items: reply_of(items[:-1]),
    "extra reply": lambda items: reply_of(items) + END,
    "error": lambda items: b"SERVER_ERROR busy\r\n",
}


def test_load_accepts_right_replies_and_counts_their_keys(rig, load):
    result = load_against(rig.scripted(), load, reply_of)

    assert result.returncode == 0, result.stderr
    sample = json.loads(result.stdout)
    gets, remainder = divmod(sample["keys"] - sample["requests"], 50 - 1)
    assert remainder == 0
    assert sample["requests"] - gets == pytest.approx(sample["requests"] / 11, abs=1)


@pytest.mark.parametrize("fault", FAULTS)
def test_load_fails_on_a_wrong_reply(rig, load, fault):
    result = load_against(rig.scripted(), load, FAULTS[fault])

    assert (result.returncode, result.stdout) == (1, "")
    assert "wrong reply" in result.stderr


def test_load_fails_when_a_connection_is_closed(rig, load):
    result = load_against(rig.scripted(), load, lambda items: None)

    assert (result.returncode, result.stdout) == (1, "")
    assert "the connection was closed" in result.stderr


def test_a_handover_is_measured_beside_the_plain_proxy(bench):
    options = ["--proxies=mcring,handover", "--workloads=multiget", "--rounds=1", "--seconds=0.02"]
    result = run(*bench, "--handover", *options)

    assert result.returncode == 0, result.stderr
    assert "mcring / handover: " in result.stdout


@pytest.mark.needs("dump")
def test_sweep_runs_at_two_sizes_and_loses_no_key(binary):
    options = ["--keys=4000", "--seconds=0.05"]
    result = run(sys.executable, RUN.with_name("sweep.py"), "--mcring", binary, *options)

    assert result.returncode == 0, result.stderr
    rows = [line.replace(",", "").split() for line in result.stdout.splitlines()[1:3]]
    assert [row[0] for row in rows] == ["400", "4000"]
    for keys, moved, lost, misses, *_ in rows:
        assert 0.15 < int(moved) / int(keys) < 0.35
        assert lost == misses == "0"


@pytest.mark.needs("dump", "delete_by_cas")
@pytest.mark.long
def test_zones_are_compared_with_a_plain_pool_and_refilled(binary, load):
    options = ["--workloads=pipeline", "--rounds=1", "--seconds=0.01", "--keys=500"]
    script = RUN.with_name("zone_costs.py")
    result = run(sys.executable, script, "--mcring", binary, "--load", load, *options)

    assert result.returncode == 0, result.stderr
    assert [line.split()[1] for line in result.stdout.splitlines()[1:3]] == ["hits", "sets"]
    # Until the proxy has seen the flush, a read misses if the other zone takes longer than `hedge`.
    assert re.search(r"refill: 500 of 500 keys .* with \d misses", result.stdout), result.stdout


def test_the_pause_of_an_upgrade_is_measured_at_two_sizes(binary):
    options = ["--rounds=1", "--clients=2", "--servers=1"]
    result = run(sys.executable, RUN.with_name("upgrade.py"), "--mcring", binary, *options)

    assert result.returncode == 0, result.stderr
    sizes = [tuple(map(int, line.split()[:2])) for line in result.stdout.splitlines()[1:]]
    assert sizes == [(2, 1), (20, 1), (2, 10), (20, 10)]


def test_fleet_plays_each_variant_of_a_scenario(binary):
    options = ["--scenarios=crash", "--proxies=1", "--scale=0.02"]
    result = run(sys.executable, RUN.with_name("fleet.py"), "--mcring", binary, *options)

    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.splitlines()[1:]]
    assert [row[:2] for row in rows] == [["crash", "next"], ["crash", "none"]]
    assert [row[5:] for row in rows] == [["0", "-", "0", "0"]] * 2


def test_fleets_ledger_tells_stale_reads_from_the_rest(rig, monkeypatch):
    monkeypatch.syspath_prepend(RUN.parent)
    fleet = importlib.import_module("fleet")
    ledger, key = fleet.Ledger(), fleet.KEYS[0]
    one, another = rig.servers(2)
    broken = rig.proxy([rig.address()]).connect()
    with Client(one.address) as first, Client(another.address) as second:
        ledger.read(second, key)  # A miss, and a refill.
        ledger.read(second, key)
        ledger.write(first, key)
        ledger.read(first, key)
        ledger.read(second, key)  # Stale.
        ledger.write(broken, key)
        ledger.read(first, key)  # Behind.
    ledger.audit([one, another])
    assert ledger.counts.oldest > 0
    assert ledger.counts == fleet.Counts(
        reads=5, misses=1, failed_writes=1, stale=1, behind=1, oldest=ledger.counts.oldest, left=1
    )
