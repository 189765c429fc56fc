"""A real etcd on loopback, which a test can kill, freeze, empty and take back in time."""

import base64
import http.client
import json
import re
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from .memcached import freeze
from .proxy import Config
from .waiting import wait_until
from .wire import Peer

# Seconds. A node without a quorum would keep a request for longer, and the next may answer.
REQUEST_TIMEOUT = 2
# In milliseconds, and a heartbeat takes a tenth. A node that is alone cannot lose an election.
ELECTION_ALONE, ELECTION = 100, 500


class EtcdError(OSError):
    """etcd refused a request, or did not answer it."""


def encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def decode(text: str) -> str:
    return base64.b64decode(text).decode(errors="surrogateescape")


def span(prefix: str) -> dict[str, str]:
    end = prefix[:-1] + chr(ord(prefix[-1]) + 1) if prefix else "\0"
    return {"key": encode(prefix or "\0"), "range_end": encode(end)}


def copy(source: Path, target: Path) -> None:
    # A node sets aside 128 MB that it has not written to.
    subprocess.run(["cp", "-a", "--sparse=always", source, target], check=True)


class Node(Peer):
    """`address` is that of its clients, so a relay can stand in front of it."""

    def __init__(self, name: str, address: str, peer_address: str, scheme: str, home: Path) -> None:
        self.name = name
        self.address = address
        self.url = f"{scheme}://{address}"
        self.peer_url = f"http://{peer_address}"
        self.data = home / "data" / name
        self.log_path = home / f"{name}.log"
        self.options: list[str] = []
        self.is_frozen = False
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        """With the data that it had, unless it is running. It does not wait."""
        if self.is_running:
            return
        command = [
            "etcd",
            f"--name={self.name}",
            f"--data-dir={self.data}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            *self.options,
        ]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process, self.is_frozen = None, False

    def freeze(self) -> None:
        if self.process:
            freeze(self.process.pid)
            self.is_frozen = True

    def thaw(self) -> None:
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.is_frozen = False


class Etcd:
    """`kill`, `start`, `freeze` and `thaw` take the numbers of some nodes, or none for all.

    With `tls`, it has a certificate from `authority`, and with `client_certificates` it demands
    one too. etcd's gateway refuses a client certificate with a common name once there is a login,
    so those two do not go together. A `login` is a user and a password, good for /mcring/ alone.
    """

    def __init__(
        self,
        addresses: Callable[[], str],
        directory: Path,
        nodes: int = 1,
        tls: bool = False,
        client_certificates: bool = False,
        login: tuple[str, str] | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="etcd-", dir=directory))
        self.login = login
        self.tls: Config = {}
        self._context = None
        self._has_users = False
        self._snapshots: list[Path] = []
        tls = tls or client_certificates
        scheme = "https" if tls else "http"
        self.nodes = [
            Node(f"etcd-{n}", addresses(), addresses(), scheme, self.home) for n in range(nodes)
        ]
        self.urls = [node.url for node in self.nodes]
        election = ELECTION_ALONE if nodes == 1 else ELECTION
        common = [
            "--initial-cluster=" + ",".join(f"{n.name}={n.peer_url}" for n in self.nodes),
            f"--election-timeout={election}",
            f"--heartbeat-interval={election // 10}",
            "--pre-vote",
            "--unsafe-no-fsync",
            "--bcrypt-cost=4",
            "--logger=zap",
            "--log-level=warn",
        ]
        if tls:
            # Only TLS needs the package cryptography.
            from .certificates import Authority

            self.authority = Authority(self.home, "authority")
            own = self.authority.issue("etcd")
            common += [f"--cert-file={own['cert']}", f"--key-file={own['key']}"]
            client = self.authority.issue("client") if client_certificates else {}
            if client:
                common += ["--client-cert-auth", f"--trusted-ca-file={self.authority.path}"]
            self.tls = {"ca": self.authority.path, **client}
            self._context = self.authority.context(client)
        for node in self.nodes:
            node.options = [*common, *options]

    def settings(self, name: str = "test", **changes: Any) -> Config:
        """A proxy's `cluster`, with the `tls` and `login` that this etcd needs."""
        settings: Config = {"name": name, "etcd": list(self.urls)}
        if self.tls:
            settings["tls"] = dict(self.tls)
        if self.login:
            secret = self.home / "password"
            secret.write_text(self.login[1] + "\n")
            secret.chmod(0o600)
            settings["login"] = {"user": self.login[0], "password_file": str(secret)}
        return settings | changes

    # Faults

    def _chosen(self, numbers: Sequence[int]) -> list[Node]:
        return [self.nodes[number] for number in numbers] or self.nodes

    def _awake(self) -> list[Node]:
        return [node for node in self.nodes if node.process and not node.is_frozen]

    def start(self, *numbers: int) -> None:
        """If that makes a quorum, it waits until every node that is awake serves."""
        for node in self._chosen(numbers):
            node.start()
        if 2 * len(self._awake()) > len(self.nodes):
            self.wait_until_serving()
            if self.login and not self._has_users:
                self._add_users(*self.login)

    def kill(self, *numbers: int) -> None:
        for node in self._chosen(numbers):
            node.kill()

    def freeze(self, *numbers: int) -> None:
        for node in self._chosen(numbers):
            node.freeze()

    def thaw(self, *numbers: int) -> None:
        for node in self._chosen(numbers):
            node.thaw()

    def restart(self) -> None:
        self.kill()
        self.start()

    def wipe(self, start: bool = True) -> None:
        """Kills every node, and brings them back with nothing but the login."""
        self.kill()
        shutil.rmtree(self.home / "data", ignore_errors=True)
        self._has_users = False
        if start:
            self.start()

    def snapshot(self) -> Path:
        """The nodes are frozen for the moment that it takes to copy their data."""
        self._snapshots.append(self.home / f"snapshot-{len(self._snapshots)}")
        awake = self._awake()
        for node in awake:
            node.freeze()
        copy(self.home / "data", self._snapshots[-1])
        for node in awake:
            node.thaw()
        return self._snapshots[-1]

    def restore(self, snapshot: Path, start: bool = True) -> None:
        """Kills every node, and brings them back with the keys, leases and revision of then."""
        self.wipe(start=False)
        copy(snapshot, self.home / "data")
        self._has_users = bool(self.login)
        if start:
            self.start()

    def close(self) -> None:
        """Leaves only the logs, since the data is large."""
        self.wipe(start=False)
        for snapshot in self._snapshots:
            shutil.rmtree(snapshot, ignore_errors=True)

    def wait_until_serving(self) -> None:
        def serves(node: Node) -> bool:
            assert node.is_running, f"etcd exited:\n{node.log_path.read_text()[-2000:]}"
            try:
                self._call(node, "kv/range", {"key": encode("/mcring/")})
            except OSError:
                return False
            return True

        for node in self._awake():
            wait_until(lambda: serves(node), f"etcd on {node.address}")

    def _add_users(self, user: str, password: str) -> None:
        for name, secret in {"root": "root", user: password}.items():
            self.call("auth/user/add", name=name, password=secret)
            self.call("auth/role/add", name=name)
            self.call("auth/user/grant", user=name, role=name)
        self.call("auth/role/grant", name=user, perm={"permType": "READWRITE", **span("/mcring/")})
        self.call("auth/enable")
        self._has_users = True

    # Requests

    def _fetch(self, node: Node, path: str, body: Config | None = None, token: str = "") -> str:
        connection = (
            http.client.HTTPSConnection(
                node.address, timeout=REQUEST_TIMEOUT, context=self._context
            )
            if self._context
            else http.client.HTTPConnection(node.address, timeout=REQUEST_TIMEOUT)
        )
        try:
            if body is None:
                connection.request("GET", path)
            else:
                headers = {"Authorization": token} if token else {}
                connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        except http.client.HTTPException as error:
            raise EtcdError(f"{node.url}{path}: {error!r}") from error
        finally:
            connection.close()
        if response.status != 200:
            raise EtcdError(f"{node.url}{path}: {text}")
        return text

    def _call(self, node: Node, method: str, body: Config) -> Any:
        token = ""
        if self._has_users:
            root = {"name": "root", "password": "root"}
            token = json.loads(self._fetch(node, "/v3/auth/authenticate", root))["token"]
        return json.loads(self._fetch(node, f"/v3/{method}", body, token))

    def call(self, method: str, **body: Any) -> Any:
        """A method of the JSON gateway, such as "kv/range", as root, on any node that answers."""
        errors = []
        for node in self._awake():
            try:
                return self._call(node, method, body)
            except OSError as error:
                errors.append(error)
        raise EtcdError(f"no node of etcd answered {method}: {errors}")

    def get(self, key: str) -> str | None:
        pairs = self.call("kv/range", key=encode(key)).get("kvs")
        return decode(pairs[0].get("value", "")) if pairs else None

    def items(self, prefix: str = "") -> dict[str, str]:
        pairs = self.call("kv/range", **span(prefix)).get("kvs", [])
        return {decode(pair["key"]): decode(pair.get("value", "")) for pair in pairs}

    def keys(self, prefix: str = "") -> list[str]:
        return list(self.items(prefix))

    def put(self, key: str, value: str) -> None:
        self.call("kv/put", key=encode(key), value=encode(value))

    def delete(self, key: str) -> None:
        self.call("kv/deleterange", key=encode(key))

    def revision(self) -> int:
        return int(self.call("kv/range", key=encode("/mcring/"))["header"]["revision"])

    # Load. Each sums the nodes that are awake, since they last started.

    def _metrics(self) -> str:
        return "".join(self._fetch(node, "/metrics") for node in self._awake())

    def requests(self) -> Counter[str]:
        """By method, such as Txn or LeaseKeepAlive. This object's own reads count, as Range."""
        sample = r'^grpc_server_msg_received_total{grpc_method="(\w+)".*} (\S+)$'
        counts: Counter[str] = Counter()
        for method, count in re.findall(sample, self._metrics(), re.MULTILINE):
            counts[method] += int(float(count))
        return +counts

    def traffic(self) -> int:
        """The bytes of gRPC messages from and to clients. The gateway's JSON is larger."""
        sample = r"^etcd_network_client_grpc_(?:received|sent)_bytes_total (\S+)$"
        return sum(int(float(n)) for n in re.findall(sample, self._metrics(), re.MULTILINE))

    def cpu_seconds(self) -> float:
        times = [psutil.Process(n.process.pid).cpu_times() for n in self._awake() if n.process]
        return float(sum(time.user + time.system for time in times))
