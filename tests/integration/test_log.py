"""The log, whose every line is one JSON object with `log_format: json`."""

import json
import os
import re
import subprocess
from datetime import datetime, timezone

import pytest
from harness import PATIENCE, Client, accepts, pool, wait_until

JSON_BY_VARIABLE = ["env", "MCRING_LOG_FORMAT=json"]


def failed_start(binary, *words, **environment) -> bytes:
    result = subprocess.run(
        [binary, *words], env=environment, capture_output=True, timeout=PATIENCE
    )
    assert result.returncode in (1, 2)
    return result.stderr


def only_error(output: bytes) -> str:
    [entry] = map(json.loads, output.decode().splitlines())
    assert entry["level"] == "error"
    return entry["message"]


@pytest.mark.parametrize("how", [{"log_format": "JSON"}, {"wrapper": JSON_BY_VARIABLE}])
def test_a_whole_run_is_logged_as_json(rig, how):
    proxy = rig.proxy(rig.servers(1), **how)
    proxy.write("pools: [")
    proxy.hang_up()
    proxy.process.terminate()
    assert proxy.wait() == 0

    entries = [json.loads(line) for line in proxy.log()]
    assert [entry["level"] for entry in entries] == ["info", "error", "error", "info", "info"]
    assert entries[0]["message"].startswith("ready: ")
    assert entries[0].keys() == {"time", "level", "message"}
    assert datetime.fromisoformat(entries[0]["time"]).tzinfo == timezone.utc


def test_the_file_wins_over_the_variable(rig):
    proxy = rig.proxy(rig.servers(1), JSON_BY_VARIABLE, log_format="text")
    assert "Z info ready: " in proxy.log()[0]


def test_only_a_reload_that_works_changes_the_format(rig):
    proxy = rig.proxy(rig.servers(1))
    proxy.write("log_format: json\n")
    assert "Z error reload failed" in proxy.hang_up()
    assert "log_format" in json.loads(proxy.reload(log_format="json"))["message"]


def test_a_file_with_an_error_still_chooses_the_format(rig):
    proxy = rig.launch({"pools": {"main": pool([rig.address()])}, "lmits": 1, "log_format": "json"})
    assert proxy.wait() == 1
    assert "unknown key 'lmits'" in only_error("\n".join(proxy.log()).encode())


@pytest.mark.parametrize("name", ["json", " JSON\r"])
def test_wrong_usage_follows_the_variable(binary, name):
    assert only_error(failed_start(binary, MCRING_LOG_FORMAT=name)).startswith("no servers")


def test_an_unknown_format_is_refused(rig):
    words = ["check", "-s", rig.address()]
    output = failed_start(rig.binary, *words, MCRING_LOG_FORMAT="xml")
    assert b"MCRING_LOG_FORMAT" in output and b"write text or json" in output


def test_any_bytes_stay_text(binary):
    path = b'/absent/"\\\n\xff\xed\xa0\x80\xc3\xa9\xc3'
    message = only_error(failed_start(binary, "-c", path, MCRING_LOG_FORMAT="json"))
    assert r'/absent/"\\x0a\xff\xed\xa0\x80é\xc3' in message


@pytest.mark.parametrize("unit", [b"a", b'"', b"\x01", b"\xff", "€".encode(), "😀".encode()])
def test_a_long_message_is_cut_to_one_valid_line(binary, unit):
    output = failed_start(binary, b"/" + unit * 5000, MCRING_LOG_FORMAT="json")
    assert only_error(output).startswith("unexpected '/")
    assert 3900 < len(output) <= 4096


@pytest.mark.parametrize(
    "form, count",
    [("text", rb"\(\d\d+ like it left out\)"), ("json", rb'","left_out":\d\d+}\n')],
    ids=["text", "json"],
)
def test_a_log_that_nobody_reads_stops_nothing_and_counts_what_it_left_out(rig, form, count):
    address, path = rig.address(), rig.directory / "noisy.yaml"
    routes = [{"prefix": f"{n}*", "pool": "main"} for n in range(100)]
    config = {"listen": address, "routes": routes, "pools": {"main": pool([rig.memcached()])}}
    path.write_text(json.dumps({**config, "log_format": form}))
    with subprocess.Popen([rig.binary, "-c", path], stderr=subprocess.PIPE, pipesize=4096) as proxy:
        try:
            wait_until(lambda: accepts(address), "mcring to listen")
            with Client(address) as client:
                client.set(b"key", b"value")
            os.read(proxy.stderr.fileno(), 4096)
            proxy.terminate()
            assert re.search(count, proxy.communicate(timeout=PATIENCE)[1])
        finally:
            proxy.kill()
