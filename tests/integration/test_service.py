"""What a service manager is told, and the package's configuration and completion."""

import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import PATIENCE, accepts, pool

DEBIAN = Path(__file__).parents[2] / "debian"


@pytest.fixture
def manager(rig):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(rig.address("unix"))
        manager.settimeout(PATIENCE)
        yield manager


def launch(rig, manager, **config):
    wrapper = ["env", f"NOTIFY_SOCKET={manager.getsockname()}"]
    return rig.launch({"pools": {"main": pool(rig.servers(1))}, **config}, wrapper)


def notice(manager) -> dict[str, str]:
    data = manager.recv(65536)
    assert len(data) < 4096
    return dict(line.split("=", 1) for line in data.decode().splitlines())


def test_start_reload_and_stop_are_announced(rig, manager):
    proxy = launch(rig, manager)
    assert notice(manager)["READY"] == "1"
    assert accepts(proxy.address)

    before = time.monotonic_ns() // 1000
    proxy.hang_up()
    reloading = notice(manager)
    assert reloading["RELOADING"] == "1"
    assert before <= int(reloading["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
    assert notice(manager) == {"READY": "1", "STATUS": "reloaded: nothing changed"}

    proxy.process.terminate()
    assert notice(manager)["STOPPING"] == "1"
    assert proxy.wait() == 0


def test_a_failed_reload_ends_in_readiness_and_says_so(rig, manager):
    proxy = launch(rig, manager)
    notice(manager)
    proxy.write("pools: [")
    proxy.hang_up()
    assert "RELOADING" in notice(manager)
    ready = notice(manager)
    assert ready["READY"] == "1" and ready["STATUS"].startswith("reload failed")


def test_a_load_that_the_watch_drops_ends_in_readiness(rig, manager):
    proxy = launch(rig, manager, watch=True)
    notice(manager)
    text = proxy.path.read_text()
    absent = rig.address("unix")
    for attempt in range(5):
        # A large pool takes long enough to load that the next edit lands in the middle.
        proxy.config["pools"] = {"main": pool(f"{absent}{n}" for n in range(2000 + attempt))}
        proxy.write()
        assert "RELOADING" in notice(manager)
        proxy.write(text)
        status = notice(manager).get("STATUS", "still reloading")
        if not status.startswith("reloaded: "):
            break

    assert status.startswith("the file changed while it was read")
    assert "RELOADING" in notice(manager)
    assert notice(manager) == {"READY": "1", "STATUS": "reloaded: nothing changed"}


def test_a_failed_start_is_never_ready(rig, manager):
    assert launch(rig, manager, listen=rig.memcached().address).wait() == 1
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        notice(manager)


def test_a_long_status_does_not_cost_the_readiness(rig, manager):
    folder = Path(rig.address("unix")).parent
    launch(rig, manager, listen=[f"{folder}/{'é' * 30}{n}" for n in range(80)])
    assert notice(manager)["READY"] == "1"


def test_the_packaged_configuration_draws_no_warning(binary):
    command = [binary, "check", "-c", DEBIAN / "mcring.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "words, offers",
    [
        (["ch"], ["check"]),
        (["--ser"], ["--servers"]),
        (["check", "--con"], ["--config", "--connect"]),
        (["-c", "file", "ring", "--j"], ["--json"]),
        (["-c", "ch"], []),
        (["--servers", "ch"], []),
        (["plan", "ch"], []),
    ],
)
def test_completion_offers_what_fits(binary, words, offers):
    script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _mcring "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, DEBIAN / "completion/mcring", binary, *words]
    assert subprocess.check_output(command, text=True).split() == offers
