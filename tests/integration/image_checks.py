"""Runs the image with docker or podman, so only `./dev docker` runs it, once it has built it.

The containers share a network of their own, and publish ports on loopback alone."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from harness import PATIENCE, Client, hit, in_background, wait_until
from harness.admin import fetch

ENGINE = os.environ["MCRING_ENGINE"]
IMAGE = os.environ["MCRING_IMAGE"]
CACHE_IMAGE = f"{IMAGE}-memcached"
ITEMS = {b"key:%d" % n: b"value %d" % n for n in range(400)}


def attempt(*words):
    return subprocess.run([ENGINE, *words], capture_output=True, text=True, timeout=3 * PATIENCE)


def engine(*words) -> str:
    result = attempt(*words)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


class Container:
    def __init__(self, cleanup, network, *words):
        self.name = f"mcring-test-{secrets.token_hex(4)}"
        cleanup.callback(self.remove)
        confined = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        engine("run", "-d", f"--name={self.name}", f"--network={network}", *confined, *words)

    def remove(self):
        print(self.log())
        attempt("kill", self.name)
        attempt("rm", "--force", self.name)

    def log(self):
        return attempt("logs", self.name).stderr

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log(), f"{text!r} in the log")

    def published(self, port):
        return engine("port", self.name, f"{port}/tcp")

    def signal(self, name):
        engine("kill", "--signal", name, self.name)


@pytest.fixture(scope="module")
def network():
    name = f"mcring-test-{secrets.token_hex(4)}"
    engine("network", "create", name)
    yield name
    engine("network", "rm", name)


@pytest.fixture(scope="module")
def caches(network):
    with ExitStack() as cleanup:
        yield [Container(cleanup, network, "-p", "127.0.0.1::11211", CACHE_IMAGE) for _ in range(4)]


@pytest.fixture
def start(network):
    def run(*options):
        ports = ["-p", "127.0.0.1::11211", "-p", "127.0.0.1::9150"]
        proxy = Container(cleanup, network, *ports, *options, IMAGE)
        proxy.wait_for_log("ready: ")
        return proxy

    with ExitStack() as cleanup:
        yield run


def save(folder, caches, **settings):
    """By rename, as an editor does, and readable by the image's user."""
    pool = {"timeout": "60s", "servers": [cache.name for cache in caches]}
    (folder / "draft").write_text(yaml.safe_dump({**settings, "pools": {"main": pool}}))
    (folder / "draft").chmod(0o644)
    (folder / "draft").replace(folder / "mcring.yaml")
    folder.chmod(0o755)


def fill(client):
    assert client.ask(b"flush_all\r\n") == b"OK\r\n"
    for key, value in ITEMS.items():
        client.set(key, value)
    assert client.get_many(list(ITEMS)) == ITEMS


def held_by(cache):
    with Client(cache.published(11211)) as client:
        return client.get_many(list(ITEMS))


def test_the_image_is_small_and_not_root():
    [image] = json.loads(engine("image", "inspect", IMAGE))
    assert image["Size"] < 30 << 20
    assert int(image["Config"]["User"].split(":")[0]) > 0


def test_with_no_servers_it_names_both_ways_to_give_them():
    result = attempt("run", "--rm", "--network=none", IMAGE)
    assert result.returncode == 2
    assert "MCRING_SERVERS" in result.stderr and "/etc/mcring/mcring.yaml" in result.stderr


def test_one_variable_is_a_complete_set_up(start, caches):
    proxy = start("-e", "MCRING_SERVERS=" + ",".join(cache.name for cache in caches[:3]))
    with Client(proxy.published(11211)) as client:
        fill(client)
    counts = [len(held_by(cache)) for cache in caches[:3]]
    assert min(counts) > 0 and sum(counts) == len(ITEMS)
    assert fetch(proxy.published(9150), "/readyz").status == 200


def test_the_health_check_runs_in_the_image(start, caches):
    servers = f"MCRING_SERVERS={caches[0].name}"
    for admin, status in [("0.0.0.0:9150", 0), ("off", 1)]:
        proxy = start("-e", servers, "-e", f"MCRING_ADMIN={admin}")
        [details] = json.loads(engine("container", "inspect", proxy.name))
        kind, *command = details["Config"]["Healthcheck"]["Test"]
        assert kind == "CMD"
        assert attempt("exec", proxy.name, *command).returncode == status


@pytest.mark.parametrize("watch", [False, True])
def test_an_edit_in_a_mounted_folder_adds_a_server(start, caches, tmp_path, watch):
    save(tmp_path, caches[:3], watch=watch)
    proxy = start("-v", f"{tmp_path}:/etc/mcring:ro,z")
    with Client(proxy.published(11211)) as client:
        fill(client)

        save(tmp_path, caches, watch=watch)
        if not watch:
            proxy.signal("HUP")
        proxy.wait_for_log("reloaded: ")

        assert len(client.get_many(list(ITEMS))) > 0.6 * len(ITEMS)
        fill(client)
    assert held_by(caches[3])


def test_top_works_on_a_read_only_root(start, caches, tmp_path):
    save(tmp_path, caches, control="/dev/shm/mcring.sock")
    proxy = start("-v", f"{tmp_path}:/etc/mcring:ro,z")
    report = engine("exec", proxy.name, "mcring", "top", "--seconds=0.1", "--json")
    assert json.loads(report)["keys_by_requests"] == []


@pytest.fixture
def volume():
    name = f"mcring-test-{secrets.token_hex(4)}"
    engine("volume", "create", name)
    yield name
    engine("volume", "rm", name)


def test_a_new_container_takes_up_a_handover_from_a_volume(volume, start, caches):
    def start_on(servers):
        state = ["-v", f"{volume}:/var/lib/mcring", "-e", "STATE_DIRECTORY=/var/lib/mcring"]
        return start(*state, "-e", "MCRING_SERVERS=" + ",".join(each.name for each in servers))

    first = start_on(caches[:3])
    with Client(first.published(11211)) as client:
        fill(client)
    engine("stop", first.name)
    with Client(start_on(caches[1:]).published(11211)) as client:
        assert client.get_many(list(ITEMS)) == ITEMS


def test_sigusr2_keeps_a_client_of_the_container(start, caches):
    proxy = start("-e", f"MCRING_SERVERS={caches[0].name}")
    with Client(proxy.published(11211)) as client:
        client.set(b"key", b"value")
        proxy.signal("USR2")
        proxy.wait_for_log("upgraded to ")
        assert client.get(b"key") == b"value"


def test_stop_answers_the_request_in_flight(start, caches, tmp_path):
    save(tmp_path, caches[:1])
    proxy = start("-v", f"{tmp_path}:/etc/mcring:ro,z")
    with Client(proxy.published(11211)) as client:
        client.set(b"key", b"value")
        caches[0].signal("STOP")
        try:
            # The first reply shows that the proxy has read both requests.
            assert client.ask(b"version\r\nget key\r\n").startswith(b"VERSION")
            stopped = in_background(engine, "stop", proxy.name)
            proxy.wait_for_log("stopping: ")
        finally:
            caches[0].signal("CONT")
        assert client.rest() == hit(b"key", b"value") + b"END\r\n"
    stopped.result(PATIENCE)
    assert engine("inspect", "--format={{.State.ExitCode}}", proxy.name) == "0"
