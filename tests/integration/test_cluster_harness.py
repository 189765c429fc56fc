"""The etcd and the shared relay that the tests of a cluster rely on."""

import pytest

from harness import storage, wait_until
from harness.etcd import EtcdError


@pytest.mark.parametrize(
    "options",
    [{}, {"nodes": 3}, {"tls": True, "login": ("mcring", "secret")}, {"client_certificates": True}],
    ids=["plain", "three", "login", "certificates"],
)
def test_etcd_comes_back_as_it_was_or_older_or_empty(rig, options):
    etcd = rig.etcd(**options)
    etcd.put("/mcring/a", "1")
    snapshot = etcd.snapshot()
    etcd.put("/mcring/b", "2")
    assert etcd.requests()["Put"] == 2
    assert etcd.traffic() > 0

    etcd.kill()
    with pytest.raises(EtcdError):
        etcd.get("/mcring/a")
    etcd.start()
    assert etcd.items("/mcring/") == {"/mcring/a": "1", "/mcring/b": "2"}
    etcd.restore(snapshot)
    assert etcd.keys() == ["/mcring/a"]
    etcd.wipe()
    assert etcd.get("/mcring/a") is None


@pytest.mark.parametrize("fault", ["hold", "refuse"])
def test_a_shared_relay_cuts_off_one_proxy(rig, fault):
    relay = rig.shared_relay(rig.memcached())
    one, other = rig.members(None, [relay], count=2, settings={"timeout": "500ms"})

    def can_write(proxy):
        return proxy.exchange(storage(b"%d" % proxy.process.pid, b"v")) == b"STORED\r\n"

    getattr(relay.of(one), fault)()
    assert not can_write(one)
    assert can_write(other)
    relay.of(one).cut()
    assert not can_write(one)
    assert can_write(other)
    relay.of(one).release()
    wait_until(lambda: can_write(one), "the server to be back")
