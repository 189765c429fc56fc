"""The restart script and the readiness probe of docker/kubernetes/zones.yaml.

The proxies, the servers and DNS are real. The test plays kubectl, and the cluster behind it."""

import os
import shlex
import subprocess

import pytest
import yaml
from harness import PATIENCE, in_background, wait_until
from harness.resize import numbered
from harness.zones import command, settle
from test_containers import DOCKER, manifests

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

ITEMS = numbered(200)
# Hands its arguments to the test, and ends as the test says.
KUBECTL = """#!/bin/bash
echo "$*" >"$CLUSTER/calls"
{ read -r status; cat; } <"$CLUSTER/replies"
exit "$status"
"""


class Cluster:
    """Each zone has one server. A new pod has a new address, as in Kubernetes."""

    def __init__(self, rig, proxy_zones="ab"):
        self.rig = rig
        self.port = rig.ports.take()
        self.hosts = (f"127.0.0.{n}" for n in range(2, 20))
        self.pods = {f"pod/memcached-{zone}-0": self.new_server() for zone in "ab"}
        self.deleted = []
        self.dns_is_behind = False
        # Whether a deleted pod goes on answering at its old address.
        self.lingers = False
        # Whether a pod is ready as soon as it runs, whatever its probe would say.
        self.ignores_probes = False

        records = [
            f"--srv-host=_memcache._tcp.memcached-{zone}.test,memcached-{zone}-0.test,{self.port}"
            for zone in "ab"
        ]
        self.dns = rig.dns(self.addresses(), records)
        [files] = manifests("zones.yaml", "ConfigMap").values()
        config = yaml.safe_load(files["data"]["mcring.yaml"]) | {"resolver": self.dns.address}
        config["pools"]["main"] |= {"rollout": "1s", "sweep_after": "1s"}
        self.proxies = {
            f"pod/mcring-{zone}": rig.proxy(
                wrapper=["env", "LOCALDOMAIN=test", "RES_OPTIONS=ndots:5", f"MCRING_ZONE={zone}"],
                # Each pod has its own /dev/shm and its own volume.
                **config | {"control": rig.address("unix"), "state_dir": f"{rig.directory}/{zone}"},
            )
            for zone in proxy_zones
        }
        settle(*self.proxies.values())
        self.proxy = self.proxies["pod/mcring-a"]
        self.proxy.store(ITEMS)

    def new_server(self):
        return self.rig.memcached(f"{next(self.hosts)}:{self.port}")

    def address(self, pod):
        return self.pods[pod].address.partition(":")[0]

    def addresses(self):
        return {f"{pod.removeprefix('pod/')}.test": [self.address(pod)] for pod in self.pods}

    def delete(self, pod):
        for server in self.pods.values():
            assert server.fetch(list(ITEMS)) == ITEMS, f"{pod} was deleted before a refill"
        self.deleted.append(pod)
        if not self.lingers:
            self.pods[pod].kill()
        self.pods[pod] = self.new_server()
        self.dns_is_behind = True

    def update_dns(self):
        if self.dns_is_behind:
            self.dns.publish(self.addresses())
        self.dns_is_behind = False

    def is_ready(self, pod):
        """Runs the manifest's own probe."""
        owner = manifests("zones.yaml", "StatefulSet")[pod.removeprefix("pod/").removesuffix("-0")]
        [container] = owner["spec"]["template"]["spec"]["containers"]
        probe = container["readinessProbe"]["exec"]["command"]
        where = self.pods[pod].address.replace(":", "/")
        words = [word.replace("127.0.0.1/11211", where) for word in probe]
        assert words != probe
        variables = os.environ | {each["name"]: each["value"] for each in container["env"]}
        return subprocess.run(words, env=variables, timeout=PATIENCE).returncode == 0

    def wait_until_ready(self):
        self.update_dns()
        wait_until(lambda: all(map(self.is_ready, self.pods)), "every pod to be ready")

    def kubectl(self, words):
        match words:
            case ["get", "pods", "--selector", selector, "--output", "name"]:
                pods = {"app=memcached-zones": self.pods, "app=mcring-zones": self.proxies}
                return 0, "\n".join(pods[selector])
            case ["get", pod, "--ignore-not-found", "--output", "name"]:
                return 0, pod
            case ["delete", pod, "--timeout", _]:
                self.delete(pod)
                return 0, ""
            case ["wait", "pods", "--selector", selector, "--for", "condition=Ready", *_]:
                assert selector == "app=memcached-zones"
                if not self.ignores_probes:
                    self.wait_until_ready()
                return 0, ""
            case ["exec", pod, "--", "mcring", *arguments]:
                if self.dns_is_behind:
                    # Whether it would return while the proxy has only the old address.
                    if command(self.proxies[pod], "wait", "--timeout=300ms").returncode == 0:
                        return 0, ""
                    self.update_dns()
                result = command(self.proxies[pod], *arguments)
                return result.returncode, result.stdout
        pytest.fail(f"unexpected: kubectl {shlex.join(words)}")

    def run_script(self, timeout=int(PATIENCE)):
        folder = self.rig.directory
        (folder / "kubectl").write_text(KUBECTL)
        (folder / "kubectl").chmod(0o755)
        calls = folder / "calls"
        os.mkfifo(folder / "replies")
        path = f"{folder}:{os.environ['PATH']}"
        variables = dict(PATH=path, CLUSTER=folder, TIMEOUT=str(timeout))
        words = [DOCKER / "kubernetes/restart-zones.sh", "--namespace", "cache"]
        script = subprocess.Popen(words, env=os.environ | variables)

        def is_called():
            return calls.exists() and calls.read_text().endswith("\n")

        try:
            while wait_until(lambda: is_called() or script.poll() is not None, "a call"):
                if not is_called():
                    return script.returncode
                option, namespace, *words = calls.read_text().split()
                calls.unlink()
                assert (option, namespace) == ("--namespace", "cache")
                reply = 1, ""
                try:
                    reply = self.kubectl(words)
                finally:
                    (folder / "replies").write_text("%d\n%s" % reply)
        finally:
            script.kill()
            script.wait()


@pytest.mark.parametrize(
    "handicap", [pytest.param("ignores_probes", marks=pytest.mark.long), "lingers"]
)
@pytest.mark.long
def test_the_script_restarts_every_server_and_keeps_every_key(rig, handicap):
    """Only `mcring wait` can hold the script back in the first, and only Ready in the second."""
    cluster = Cluster(rig)
    setattr(cluster, handicap, True)
    assert cluster.run_script() == 0
    assert cluster.deleted == list(cluster.pods)
    for peer in [*cluster.pods.values(), *cluster.proxies.values()]:
        assert peer.fetch(list(ITEMS)) == ITEMS


def test_the_script_deletes_nothing_while_a_server_is_down(rig):
    cluster = Cluster(rig, "a")
    cluster.ignores_probes = True
    cluster.pods["pod/memcached-b-0"].kill()
    assert cluster.run_script(timeout=1) == 1
    assert cluster.deleted == []


def test_the_script_deletes_nothing_without_a_proxy_to_ask(rig):
    cluster = Cluster(rig, "a")
    cluster.proxies = {}
    assert cluster.run_script() == 1
    assert cluster.deleted == []


@pytest.mark.long
def test_a_new_pod_is_not_ready_and_wait_does_not_return_until_it_is_found_and_refilled(rig):
    cluster, pod = Cluster(rig, "a"), "pod/memcached-a-0"
    cluster.wait_until_ready()
    cluster.proxy.reload(limits={"sweep_rate": 1})
    cluster.delete(pod)
    waiting = in_background(settle, cluster.proxy)
    assert command(cluster.proxy, "wait", "--timeout=500ms").returncode == 1
    assert not cluster.is_ready(pod)

    cluster.update_dns()
    wait_until(lambda: "being refilled" in command(cluster.proxy, "status").stdout, "the refill")
    assert not cluster.is_ready(pod) and not waiting.done()

    cluster.proxy.reload(limits={})
    waiting.result(PATIENCE)
    assert cluster.pods[pod].fetch(list(ITEMS)) == ITEMS
    assert cluster.is_ready(pod)
