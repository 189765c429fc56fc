"""`mcring ring`. It uses no network."""

import json
import os
import re
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
import yaml

from harness import PATIENCE

KEYS = b"".join(b"%016x\n" % (n * 0x9E3779B97F4A7C15 % 2**64) for n in range(40000))
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def run(binary, tmp_path):
    def run(pools, *arguments, given=b"", status=0, env=None, **settings):
        (tmp_path / "mcring.yaml").write_text(yaml.safe_dump({"pools": pools, **settings}))
        result = subprocess.run(
            [binary, *arguments, "-c", "mcring.yaml"],
            input=given,
            capture_output=True,
            timeout=PATIENCE,
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
        )
        assert result.returncode == status, result.stderr
        return result

    return run


def main(placement, *weights):
    servers = [{"address": f"cache-{n}", "weight": weight} for n, weight in enumerate(weights)]
    return {"main": {"placement": placement, "servers": servers}}


@pytest.mark.parametrize(
    "placement, method, fair",
    [
        ("ring", "exact", [0.25, 0.5, 0.25]),
        ("crc32-single", "exact", [1 / 3] * 3),
        ({"scheme": "groupcache", "hash": "crc32", "points": 3}, "exact", [1 / 3] * 3),
        ({"scheme": "twemproxy-ketama", "hash": "md5"}, "exact", [0.25, 0.5, 0.25]),
        ("dalli", "exact", [0.25, 0.5, 0.25]),
        ("gomemcache", "sampled", [0.25, 0.5, 0.25]),
        ("memcached-proxy-jump", "sampled", [1 / 3] * 3),
    ],
    ids=str,
)
def test_the_shares_are_those_that_locate_gives(run, placement, method, fair):
    pools = main(placement, 1, 2, 1)
    pool = json.loads(run(pools, "ring", "--json").stdout)["pools"]["main"]
    owners = Counter(run(pools, "locate", given=KEYS).stdout.decode().split()[2::3])

    shares = [server["share"] for server in pool["servers"]]
    assert shares == pytest.approx([owners[f"cache-{n}"] / 40000 for n in range(3)], abs=0.01)
    assert sum(shares) == pytest.approx(1)
    assert [server["fair_share"] for server in pool["servers"]] == pytest.approx(fair)
    assert pool["skew"] == pytest.approx(max(a / b for a, b in zip(shares, fair)))
    assert pool["method"] == method


def test_the_table_lines_up_and_agrees_with_the_json(run):
    pools = main("ring", 1, 100, 5)
    pools["main"]["servers"][1]["name"] = "日本"
    pool = json.loads(run(pools, "ring", "--json").stdout)["pools"]["main"]
    text = run(pools, "ring").stdout.decode()
    rows = text.replace("日本", "wide").splitlines()[1:5]
    assert len({len(row) for row in rows}) == 1
    assert [row.split()[-3] for row in rows[1:]] == [f"{s['share']:.2%}" for s in pool["servers"]]
    assert f"skew {pool['skew']:.3f}" in text and "exact" in text


@pytest.mark.parametrize(
    "pools, warns",
    [
        (main({"scheme": "twemproxy-ketama", "hash": "crc32"}, 1, 1, 1), True),
        (main("ring", 1, 1, 1), False),
        (main("ring", 1), False),
        (main("ring", 30, 1), False),
    ],
    ids=["15-bit hash", "even", "one server", "by weight"],
)
def test_nearly_everything_on_one_server_draws_a_warning_unless_it_is_fair(run, pools, warns):
    result = run(pools, "ring", "--json")
    assert (b"of its keys to one server" in result.stderr) == warns
    assert json.loads(result.stdout)["pools"]["main"]["lopsided"] == warns


@pytest.mark.parametrize("count", [1, 3, 100])
def test_the_picture_names_every_server_inside_its_frame(run, tmp_path, count):
    run(main("dalli", *[1] * count), "ring", "--svg", "ring.svg")
    picture = ElementTree.parse(tmp_path / "ring.svg").getroot()
    places = {t.text: (float(t.get("x")), float(t.get("y"))) for t in picture.iter(SVG + "text")}
    assert len({places[f"cache-{n}"] for n in range(count)}) == count
    width, height = float(picture.get("width")), float(picture.get("height"))
    assert all(0 < x < width and 0 < y < height for x, y in places.values())


def test_the_picture_keeps_what_differs_in_a_name_and_a_server_keeps_its_colour(run, tmp_path):
    def draw(numbers):
        servers = [f"memcached-{n}.memcached.cache.svc.cluster.local:11211" for n in numbers]
        run({"main": {"servers": servers}}, "ring", "--svg", "ring.svg")
        shapes = list(ElementTree.parse(tmp_path / "ring.svg").getroot())
        return {
            label[0].tail: box.get("fill")
            for box, label in zip(shapes, shapes[1:])
            if len(label) and label[0].text in servers
        }

    colours = draw(range(11))
    assert [label.split(".")[0] for label in colours] == [f"memcached-{n}" for n in range(11)]
    assert len(set(colours.values())) == 11
    assert draw(range(10, 0, -1)).items() < colours.items()


def test_names_stay_text_in_every_form(run, tmp_path):
    markup = "<b a='\"'>&%s"
    servers = [{"address": "cache", "name": "${NAME}"}]
    pools = {markup: {"placement": {"unhashed_prefix": "${NAME}"}, "servers": servers}}
    env = {"NAME": os.fsdecode(b"\xff" + "\u009b\uffff".encode())}
    shown = r"\xff\xc2\x9b\xef\xbf\xbf"

    table = run(pools, "ring", "--svg", "ring.svg", env=env).stdout.decode()
    assert markup in table and shown in table and re.fullmatch(r"[ -~\n]*", table)

    document = json.loads(run(pools, "ring", "--json", env=env).stdout)
    assert document["pools"][markup]["servers"][0]["name"] == "\\xff\u009b\uffff"

    picture = ElementTree.parse(tmp_path / "ring.svg").getroot()
    words = "".join(picture.itertext())
    assert markup in words and shown in words
    tags = {element.tag.removeprefix(SVG) for element in picture.iter()}
    assert tags == {"svg", "title", "rect", "text", "path"}


@pytest.mark.parametrize(
    "path, cause",
    [("none/ring.svg", b"No such file"), ("mcring.yaml", b"a name for a configuration")],
)
def test_a_picture_that_cannot_be_written_is_a_failure(run, tmp_path, path, cause):
    assert cause in run(main("ring", 1), "ring", "--svg", path, status=1).stderr
    assert (tmp_path / "mcring.yaml").read_text().startswith("pools:")


def test_a_sampled_pool_says_so_and_a_tiny_share_is_not_zero(run, tmp_path):
    result = run(main("gomemcache", 1, 50000), "ring", "--svg", "ring.svg")
    assert "<0.01%" in result.stdout.decode() and "sampled with" in result.stdout.decode()
    assert "outside: sample keys" in (tmp_path / "ring.svg").read_text()
