"""Fixtures of the end-to-end tests. MCRING_BIN names the program under test."""

import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Cluster, Memcached, Ports, Rig  # noqa: E402
from harness.needs import require  # noqa: E402


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("needs"):
        require(*marker.args)


@pytest.fixture(scope="session")
def binary() -> Path:
    if "MCRING_BIN" not in os.environ:
        pytest.fail("set MCRING_BIN to the mcring to test, or run ./dev test", pytrace=False)
    return Path(os.environ["MCRING_BIN"]).resolve(strict=True)


@pytest.fixture(scope="session")
def ports() -> Iterator[Ports]:
    with Ports() as block:
        yield block


@pytest.fixture
def rig(binary: Path, ports: Ports, tmp_path: Path) -> Iterator[Rig]:
    """Starts servers and proxies for one test, and stops them after it."""
    with Rig(binary, ports, tmp_path) as rig:
        yield rig


@pytest.fixture(scope="module")
def module_rig(
    binary: Path, ports: Ports, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Rig]:
    with Rig(binary, ports, tmp_path_factory.mktemp("module")) as rig:
        yield rig


@pytest.fixture(scope="module")
def cluster(module_rig: Rig) -> Cluster:
    """A proxy and three servers that a module's tests share, and must leave healthy."""
    return module_rig.cluster()


@pytest.fixture(scope="module")
def reference(module_rig: Rig) -> Memcached:
    """One memcached with no proxy before it, to compare replies with."""
    return module_rig.memcached()


@pytest.fixture
def key() -> bytes:
    """Eight bytes that no other test uses as a key, or as the start of one."""
    return secrets.token_hex(4).encode()
