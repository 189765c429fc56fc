"""A port moves between loopback and every address, in a network namespace that nothing else can
reach."""

import socket
import subprocess
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]
LOOPBACK = {"listen": "127.0.0.1:11211", "admin": "127.0.0.1:9150"}
WILDCARD = {"listen": "0.0.0.0:11211", "admin": "0.0.0.0:9150"}
TCP_LISTEN = "0A"


@pytest.fixture
def proxy(rig):
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode != 0:
        pytest.skip("no network namespace can be made")
    return rig.proxy([rig.memcached(rig.address("unix"))], wrapper=ISOLATED, **LOOPBACK)


def listening(proxy):
    rows = map(str.split, Path(f"/proc/{proxy.process.pid}/net/tcp").read_text().splitlines())
    addresses = (row[1].split(":") for row in rows if row[3] == TCP_LISTEN)
    return {
        f"{socket.inet_ntoa(socket.ntohl(int(host, 16)).to_bytes(4, 'big'))}:{int(port, 16)}"
        for host, port in addresses
    }


def test_a_listener_and_the_admin_port_move_there_and_back(proxy):
    for addresses in WILDCARD, LOOPBACK:
        proxy.reload(**addresses)
        assert listening(proxy) == set(addresses.values())


def test_both_return_when_a_later_listener_fails(proxy):
    proxy.config |= {**WILDCARD, "listen": [WILDCARD["listen"], "192.0.2.1:11212"]}
    proxy.write()
    assert "cannot listen on 192.0.2.1:11212" in proxy.hang_up()
    assert listening(proxy) == set(LOOPBACK.values())


def test_the_admin_port_returns_when_its_new_address_is_taken(proxy):
    proxy.reload(listen="127.0.0.2:9150")
    proxy.config |= WILDCARD
    proxy.write()
    assert "cannot serve the admin pages on 0.0.0.0:9150" in proxy.hang_up()
    assert listening(proxy) == {"127.0.0.1:9150", "127.0.0.2:9150"}
