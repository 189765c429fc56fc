"""`./dev demo`, as a newcomer runs it."""

import os
import re
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from harness import PATIENCE, Client, wait_until
from harness.wire import accepts

DEV = Path(__file__).parents[2] / "dev"
ROW = r" +(.+?) +█{5}[▁-█]{30} +([\d.]+)% +(\d+) misses"


class Demo:
    def __init__(self, binary, directory, *arguments):
        self.scratch = directory / "scratch"
        self.scratch.mkdir()
        self._output = directory / "output"
        environment = {**os.environ, "MCRING_BIN": str(binary), "TMPDIR": str(self.scratch)}
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [DEV, "demo", *arguments], stdout=output, stderr=output, env=environment
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(PATIENCE)
        print(self.output())

    def output(self):
        return self._output.read_text()

    def assert_nothing_is_left(self):
        addresses = set(re.findall(r"127\.0\.0\.1:\d+", self.output()))
        assert len(addresses) >= 4
        assert not any(map(accepts, addresses))
        assert not list(self.scratch.iterdir())


def assert_drawn(rows, path):
    drawing = ElementTree.parse(path).getroot()
    assert len(drawing.findall("{*}polyline")) == len(rows)
    for _, _, misses in rows:
        assert f" {int(misses):,} misses" in "".join(drawing.itertext())


@pytest.mark.needs("move", "delete_by_cas", "dump")
def test_the_demo_shows_and_draws_what_each_way_of_resizing_and_an_outage_lose(binary, tmp_path):
    charts = ["--svg", tmp_path / "a chart.svg", "--zones-svg", tmp_path / "zones.svg"]
    with Demo(binary, tmp_path, *charts) as demo:
        assert demo.process.wait(PATIENCE) == 0
    output, second_act = demo.output().replace(",", "").split("\n4. ")
    rows = re.findall(ROW, output)
    assert [name for name, _, _ in rows] == ["hash % n", "plain ring", "handover"]
    assert [float(rate) for _, rate, _ in rows] == pytest.approx([25, 75, 100], abs=5)
    assert [int(misses) for _, _, misses in rows] == pytest.approx([7200, 2400, 0], rel=0.1)
    counts = [int(count) for count in re.findall(r"cache-\d +(\d+) keys", output)]
    assert sum(counts) == 10_000
    assert 2000 < counts[3] < 3000

    assert_drawn(rows, tmp_path / "a chart.svg")

    ring, zones = rows = re.findall(ROW, second_act)
    assert zones == ("zones", "100.0", "0")
    assert ring[0] == "plain ring" and float(ring[1]) == pytest.approx(75, abs=5)
    # The kill alone can cost only the server's 2,500 keys. The rest are lost at its return.
    assert int(ring[2]) == pytest.approx(3900, rel=0.15)
    held = re.findall(r"zone \w +cache-\d has (\d+) and cache-\d has (\d+)", second_act)
    assert [int(one) + int(other) for one, other in held] == [10_000, 10_000]
    assert_drawn(rows, tmp_path / "zones.svg")
    demo.assert_nothing_is_left()


@pytest.mark.parametrize(
    "stop",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)],
    ids=lambda stop: stop.name,
)
@pytest.mark.long
def test_keep_serves_the_readers_client_until_it_is_stopped(binary, tmp_path, stop):
    with Demo(binary, tmp_path, "--keep") as demo:
        wait_until(lambda: "Ctrl-C" in demo.output(), "the demo to hand over")
        address = re.search(r"mcring is listening on ([\d.]+:\d+)", demo.output())[1]
        with Client(address) as client:
            assert client.get(b"user:1") == b"hello"
        suggested = re.search(r"or try:\s+(.*)", demo.output())[1]
        assert subprocess.check_output(suggested.split(), timeout=PATIENCE).strip() == b"hello"
        children = psutil.Process(demo.process.pid).children()
        assert len(children) == 5

        demo.process.send_signal(stop)
        assert demo.process.wait(PATIENCE) == 0
    assert not any(child.is_running() for child in children)
    demo.assert_nothing_is_left()


@pytest.mark.parametrize("status", [0, 1])
def test_the_demo_shows_the_builds_output_only_if_it_fails(tmp_path, status):
    meson = tmp_path / "meson"
    meson.write_text(f"#!/bin/sh\necho compiler talk\nexit {status}\n")
    meson.chmod(0o755)
    (tmp_path / "release/src").mkdir(parents=True)
    (tmp_path / "release/src/mcring").symlink_to("/bin/false")
    path = f"{tmp_path}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "MCRING_BUILD_DIR": str(tmp_path), "MCRING_BIN": ""}
    result = subprocess.run(
        [DEV, "demo"], capture_output=True, text=True, env=environment, timeout=PATIENCE
    )
    assert ("compiler talk" in result.stdout + result.stderr) == (status != 0)
    assert ("1. Start three" in result.stdout) == (status == 0)


def test_a_proxy_that_fails_ends_the_demo_and_its_servers(tmp_path):
    with Demo("/bin/false", tmp_path) as demo:
        assert demo.process.wait(PATIENCE) == 1
    assert "mcring exited with status 1" in demo.output()
    demo.assert_nothing_is_left()


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["dmeo"],
        ["demo", "--kep"],
        ["demo", "--svg"],
        ["demo", "--zones-svg"],
        ["test", "--sanitize", "memory"],
    ],
    ids=" ".join,
)
def test_dev_refuses_wrong_usage(words):
    result = subprocess.run([DEV, *words], capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 2
    assert "./dev --help" in result.stderr
