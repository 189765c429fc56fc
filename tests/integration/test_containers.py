"""What a container relies on, tested without one. image_checks.py runs the image itself."""

import re
import signal
import socket
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from harness import PATIENCE, in_background, wait_until
from harness.wire import accepts, endpoint
from test_cli import environment_with

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
DOCKERFILE = (DOCKER / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(re.findall(r"(MCRING_\w+)=(\S+)", DOCKERFILE))
SECONDS_TO_LEAVE = 10
COMPOSE_FILES = ["compose.yaml", "compose.zones.yaml", "compose.cluster.yaml"]


@pytest.fixture
def mcring(binary):
    def run(*words, **variables):
        environment = environment_with(variables)
        return subprocess.run(
            [binary, *words], capture_output=True, text=True, env=environment, timeout=PATIENCE
        )

    return run


def outcome(result):
    return result.returncode, result.stdout, result.stderr


# mcring health


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_health_passes_though_no_server_answers(rig, mcring, family):
    admin = rig.address(family)
    rig.proxy([rig.address()], admin=admin)
    wildcard = admin.replace("127.0.0.1", "0.0.0.0").replace("[::1]", "[::]")
    assert outcome(mcring("health", admin, MCRING_ADMIN="off")) == (0, "ok\n", "")
    assert outcome(mcring("health", MCRING_ADMIN=wildcard)) == (0, "ok\n", "")


def test_health_fails_where_there_are_no_admin_pages(rig, mcring):
    for address in (rig.address(), rig.proxy([rig.address()]).address):
        result = mcring("health", address)
        assert result.returncode == 1
        assert f"no admin pages at {address}" in result.stderr


def test_health_gives_up_on_silence(rig, mcring):
    address = rig.address()
    with socket.create_server(endpoint(address)[1]):
        result = mcring("health", address)
    assert outcome(result) == (1, "", f"mcring: {address} did not answer within 3s\n")


def test_health_fails_with_the_proxys_reason(rig, mcring):
    class Stuck(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503)
            self.end_headers()
            self.wfile.write(b"%s is stuck\x1b\nmore" % self.path.encode())

    address = rig.address()
    with HTTPServer(endpoint(address)[1], Stuck) as server:
        in_background(server.handle_request)
        result = mcring("health", address)
    assert outcome(result) == (1, "", f"mcring: {address} answered 503: /healthz is stuck\\x1b\n")


@pytest.mark.parametrize(
    "address, cause", [("off", "are off"), ("./a.sock", "IP address"), ("127.0.0.1:x", "port")]
)
def test_health_names_a_bad_address(mcring, address, cause):
    result = mcring("health", MCRING_ADMIN=address)
    assert result.returncode == 1 and cause in result.stderr


def test_a_bare_port_draws_an_example_of_an_admin_address(mcring):
    for result in (mcring("health", "9150"), mcring("check", "-s", "a", MCRING_ADMIN="9150")):
        assert result.returncode == 1 and "such as 127.0.0.1:9150" in result.stderr


# The command line and MCRING_CONFIG


@pytest.mark.parametrize("words", [[], ["check"], ["check", "--connect", "-s", "./a.sock"]])
def test_the_programs_name_is_not_a_command(mcring, words):
    result = mcring("mcring", *words)
    assert result.returncode == 2 and "leave out 'mcring'" in result.stderr


@pytest.mark.parametrize("is_mounted", [False, True])
def test_the_log_says_that_the_variable_hides_the_file(rig, binary, tmp_path, is_mounted):
    path, log = tmp_path / "hidden.yaml", tmp_path / "hidden.log"
    if is_mounted:
        path.touch()
    variables = dict(MCRING_CONFIG=path, MCRING_SERVERS=rig.address(), MCRING_LISTEN=rig.address())
    with log.open("w") as output:
        process = subprocess.Popen([binary], env=environment_with(variables), stderr=output)
    try:
        wait_until(lambda: accepts(variables["MCRING_LISTEN"]), "mcring to listen")
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded: " in log.read_text(), "the reload")
    finally:
        process.terminate()
        assert process.wait(PATIENCE) == 0
    assert log.read_text().count(f"{path} is ignored, as MCRING_SERVERS is set") == is_mounted
    assert re.search("reloaded: nothing changed.*MCRING_SERVERS", log.read_text())


def test_the_file_in_the_environment_is_the_last_resort(mcring, tmp_path):
    path = tmp_path / "mcring.yaml"
    missing = mcring("check", MCRING_CONFIG=path)
    assert missing.returncode == 2
    assert f"set MCRING_SERVERS, or provide {path}" in missing.stderr

    path.write_text("pools: {main: {servers: [from-file]}}")
    for words, servers, expected in [
        ([], "", "from-file"),
        ([], "from-variable", "from-variable"),
        (["-s", "from-option"], "from-variable", "from-option"),
    ]:
        result = mcring("locate", "key", *words, MCRING_CONFIG=path, MCRING_SERVERS=servers)
        assert result.stdout == f"key\tmain\t{expected}\n"
    assert "set MCRING_LISTEN" in mcring("check", "-l", "./a.sock", MCRING_CONFIG=path).stderr


# The files in docker/


def manifests(name, kind):
    documents = yaml.load_all((DOCKER / "kubernetes" / name).read_text(), yaml.CSafeLoader)
    return {each["metadata"]["name"]: each for each in documents if each["kind"] == kind}


def check_config(mcring, path):
    result = mcring("check", "-c", path, **IMAGE_VARIABLES)
    assert (result.returncode, result.stderr) == (0, "")
    config = yaml.safe_load(path.read_text())
    assert config["watch"] is True
    assert config["control"] == "/dev/shm/mcring.sock"
    return config["pools"]["main"]


def server_entries(pool):
    return [entry for zone in pool.get("zones", {"": pool}).values() for entry in zone["servers"]]


def proxies_among(services):
    proxies = [service for name, service in services.items() if name.startswith("mcring")]
    assert proxies
    return proxies


@pytest.mark.parametrize("name", COMPOSE_FILES)
def test_a_compose_file_mounts_a_valid_folder_and_keeps_to_loopback(mcring, name):
    services = yaml.safe_load((DOCKER / name).read_text())["services"]
    [mount] = {proxy["volumes"][0] for proxy in proxies_among(services)}
    source, target, _ = mount.split(":")
    file = Path(IMAGE_VARIABLES["MCRING_CONFIG"]).relative_to(target)
    assert set(server_entries(check_config(mcring, DOCKER / source / file))) <= set(services)
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in published} == {"127.0.0.1"}


@pytest.mark.parametrize("name", COMPOSE_FILES)
def test_a_compose_file_keeps_the_state_on_a_volume(name):
    project = yaml.safe_load((DOCKER / name).read_text())
    unused = set(project["volumes"])
    for proxy in proxies_among(project["services"]):
        volume, target = proxy["volumes"][-1].split(":")
        unused.remove(volume)
        assert proxy["environment"] == {"STATE_DIRECTORY": target}
        # A new volume takes its owner from the image's folder.
        assert target in DOCKERFILE


@pytest.mark.parametrize("name", COMPOSE_FILES)
def test_sighup_leaves_the_restart_policy_in_force(name):
    services = yaml.safe_load((DOCKER / name).read_text())["services"]
    assert {proxy["restart"] for proxy in proxies_among(services)} == {"always"}
    assert "STOPSIGNAL SIGTERM" in DOCKERFILE.splitlines()


@pytest.mark.parametrize(
    "name, deployment, servers_file",
    [
        ("deployment.yaml", "mcring", "memcached.yaml"),
        ("cluster.yaml", "mcring-cluster", "memcached.yaml"),
        ("sidecar.yaml", "application", "memcached.yaml"),
        ("zones.yaml", "mcring-a", "zones.yaml"),
        ("zones.yaml", "mcring-b", "zones.yaml"),
    ],
)
def test_a_manifest_mounts_valid_folders_and_probes_the_admin_port(
    mcring, tmp_path, name, deployment, servers_file
):
    pod = manifests(name, "Deployment")[deployment]["spec"]["template"]["spec"]
    [proxy] = pod.get("initContainers", pod["containers"])
    [mount, state_mount], [volume, state_volume] = proxy["volumeMounts"], pod["volumes"]
    assert mount["name"] == volume["name"] and "subPath" not in mount
    files = manifests(name, "ConfigMap")[volume["configMap"]["name"]]["data"]
    file = Path(IMAGE_VARIABLES["MCRING_CONFIG"]).relative_to(mount["mountPath"])
    (tmp_path / file).write_text(files[str(file)])
    state_dir = yaml.safe_load(files[str(file)])["state_dir"]
    assert state_mount == {"name": state_volume["name"], "mountPath": state_dir}
    assert state_volume["emptyDir"] == {}
    entries = []
    for servers in manifests(servers_file, "StatefulSet").values():
        service_name = servers["spec"]["serviceName"]
        service = manifests(servers_file, "Service")[service_name]["spec"]
        assert service["clusterIP"] == "None"
        entries.append({"discover_srv": f"_{service['ports'][0]['name']}._tcp.{service_name}"})
    assert server_entries(check_config(mcring, tmp_path / file)) == entries

    ports = {port["name"]: port["containerPort"] for port in proxy["ports"]}
    for probe, path in [("livenessProbe", "/healthz"), ("readinessProbe", "/readyz")]:
        request = proxy[probe]["httpGet"]
        assert request["path"] == path
        assert f"0.0.0.0:{ports[request['port']]}" == IMAGE_VARIABLES["MCRING_ADMIN"]


def etcd_options(command):
    return dict(word.removeprefix("--").split("=", 1) for word in command[1:])


def test_the_members_in_compose_find_etcd_and_have_time_to_leave():
    services = yaml.safe_load((DOCKER / "compose.cluster.yaml").read_text())["services"]
    cluster = yaml.safe_load((DOCKER / "cluster/mcring.yaml").read_text())["cluster"]
    assert cluster["etcd"] == etcd_options(services["etcd"]["command"])["advertise-client-urls"]
    assert "ports" not in services["etcd"]
    for proxy in proxies_among(services):
        assert int(proxy["stop_grace_period"].removesuffix("s")) > SECONDS_TO_LEAVE


def test_the_members_in_kubernetes_find_etcd_and_have_time_to_leave():
    [(name, etcd)] = manifests("etcd.yaml", "StatefulSet").items()
    options = etcd_options(etcd["spec"]["template"]["spec"]["containers"][0]["command"])
    pods = [f"{name}-{number}" for number in range(etcd["spec"]["replicas"])]

    def urls(option):
        return [options[option].replace("$(POD)", pod) for pod in pods]

    peers = zip(pods, urls("initial-advertise-peer-urls"))
    assert options["initial-cluster"] == ",".join(map("=".join, peers))
    service = etcd["spec"]["serviceName"]
    assert manifests("etcd.yaml", "Service")[service]["spec"]["publishNotReadyAddresses"] is True
    [files] = manifests("cluster.yaml", "ConfigMap").values()
    endpoints = yaml.safe_load(files["data"]["mcring.yaml"])["cluster"]["etcd"]
    assert endpoints == urls("advertise-client-urls")
    assert endpoints == [f"http://{pod}.{service}:2379" for pod in pods]

    pod = manifests("cluster.yaml", "Deployment")["mcring-cluster"]["spec"]["template"]
    [clients] = manifests("etcd.yaml", "NetworkPolicy")[name]["spec"]["ingress"][0]["from"]
    assert clients["podSelector"]["matchLabels"] == pod["metadata"]["labels"]
    pause = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["spec"]["terminationGracePeriodSeconds"] > pause + SECONDS_TO_LEAVE


def zoned_pods():
    """The pod template of each workload in zones.yaml."""
    workloads = manifests("zones.yaml", "StatefulSet") | manifests("zones.yaml", "Deployment")
    return {name: workload["spec"]["template"] for name, workload in workloads.items()}


def selected_by(labels):
    pods = zoned_pods()
    return {name for name in pods if labels.items() <= pods[name]["metadata"]["labels"].items()}


@pytest.mark.parametrize("zone", "ab")
def test_a_zones_servers_and_proxies_stay_in_it(zone):
    servers, proxies = (zoned_pods()[f"{kind}-{zone}"]["spec"] for kind in ("memcached", "mcring"))
    rule = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": [f"zone-{zone}"]}
    for pod in (servers, proxies):
        required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        assert required == {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
    assert proxies["containers"][0]["env"] == [{"name": "MCRING_ZONE", "value": zone}]
    service = manifests("zones.yaml", "Service")[f"memcached-{zone}"]["spec"]
    assert selected_by(service["selector"]) == {f"memcached-{zone}"}
    assert service["publishNotReadyAddresses"] is True


def test_kubernetes_never_takes_two_servers_at_once():
    budgets = [each["spec"] for each in manifests("zones.yaml", "PodDisruptionBudget").values()]
    covered = [selected_by(budget["selector"]["matchLabels"]) for budget in budgets]
    assert covered == [{"memcached-a", "memcached-b"}, {"mcring-a", "mcring-b"}]
    assert [budget["maxUnavailable"] for budget in budgets] == [1, 1]
    for servers in manifests("zones.yaml", "StatefulSet").values():
        assert servers["spec"]["updateStrategy"] == {"type": "OnDelete"}


def test_the_image_is_built_with_the_packages_that_dev_uses():
    packages = re.search(r"build_packages=\((.*?)\)", (ROOT / "dev").read_text(), re.S)[1].split()
    assert set(packages) - set(DOCKERFILE.split()) <= {"libcmocka-dev", "libmemcached-dev"}
