"""Fractional weights."""

import json
import subprocess

import pytest
import yaml

from harness import PATIENCE, pool
from harness.resize import COMPLETE, SWEEPING, holders, numbered
from harness.zones import command


@pytest.fixture
def run(binary, tmp_path):
    def run(*words, **pools):
        for name, main in pools.items():
            (tmp_path / name).write_text(yaml.safe_dump({"pools": {"main": main}}))
        return subprocess.run(
            [binary, *words], capture_output=True, text=True, timeout=PATIENCE, cwd=tmp_path
        )

    return run


def weighted(points, **weights):
    servers = [{"address": name, "weight": weight} for name, weight in weights.items()]
    return pool(servers, placement={"points": points})


@pytest.mark.parametrize(
    "weight, points", [(0.05, 5), (0.125, 13), (0.014, 1), (1e-5, 1), (2.5, 250)]
)
def test_a_fraction_takes_the_first_of_a_servers_points(run, weight, points):
    files = {"old": weighted(100, a=1, b=weight), "new": weighted(1, a=100, b=points)}
    plan = json.loads(run("plan", "old", "new", "--json", **files).stdout)["pools"]["main"]
    assert (plan["method"], plan["moved"]) == ("exact", 0)


def test_a_canary_takes_only_its_share(run):
    old = pool("abcde")
    new = pool([*"abcde", {"address": "canary", "weight": 0.05}])
    plan = json.loads(run("plan", "old", "new", "--json", old=old, new=new).stdout)["pools"]["main"]
    assert plan["least"] == pytest.approx(0.05 / 5.05)
    assert plan["moved"] == pytest.approx(0.01, abs=0.002)
    assert {move["to"] for move in plan["flows"][0]["moves"]} == {"canary"}
    servers = json.loads(run("ring", "-c", "new", "--json").stdout)["pools"]["main"]["servers"]
    assert [repr(server["weight"]) for server in servers] == ["1"] * 5 + ["0.05"]
    assert " 0.05 " in run("ring", "-c", "new").stdout


PREVIOUS = {"until": "2099-01-01T00:00:00Z", "placement": "dalli"}


@pytest.mark.parametrize(
    "weight, settings, words",
    [
        (0.5, {"placement": "dalli"}, "dalli cannot take the fractional weight 0.5"),
        (1.5, {"placement": "libmemcached-modula"}, "cannot take the fractional weight 1.5"),
        (0.5, {"previous": PREVIOUS}, "dalli cannot take the fractional weight 0.5"),
        *((text, {}, "fraction such as 0.05") for text in ("0,5", "5%", "nan", "0x1", -0.5, 1e-9)),
    ],
)
def test_a_weight_that_cannot_be_used_is_refused(run, weight, settings, words):
    result = run("check", "-c", "a", a=pool([{"address": "a", "weight": weight}], **settings))
    assert result.returncode == 1 and result.stderr.count(words) == 1


def test_a_fraction_survives_a_restart_and_a_new_one_hands_keys_over(rig):
    servers = rig.servers(2)

    def listed(weight):
        return [servers[0], {"address": servers[1].address, "weight": weight}]

    items = numbered(300)
    proxy = rig.proxy(listed(0.1), state_dir=str(rig.directory), control=rig.address("unix"))
    proxy.store(items)
    assert "weight 0.1 -> 0.7" in proxy.reload_servers(listed(0.7))
    proxy.end()
    since = len(proxy.log())
    proxy.start(pools={"main": pool(listed(0.7), **SWEEPING)})
    proxy.wait_for_log(COMPLETE, since)
    assert holders(servers, items) == proxy.locate(list(items))
    status = json.loads(command(proxy, "status", "--json").stdout)
    assert '"weight": 0.7' in json.dumps(status)


def test_a_cluster_agrees_on_a_fraction(rig):
    servers = rig.servers(2)
    listed = [servers[0], {"address": servers[1].address, "weight": 0.3}]
    proxy = rig.members(rig.etcd(), listed, count=1)[0]
    items = numbered(200)
    proxy.store(items)
    assert holders(servers, items) == proxy.locate(list(items))
