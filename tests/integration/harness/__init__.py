"""What the end-to-end tests are built from. Start with `Rig`."""

from .cluster import Members
from .dialect import DIALECTS, Dialect
from .dns import Dns
from .etcd import Etcd
from .installed import MEMCACHED, memcached_has, memcached_version
from .memcached import Memcached
from .ports import Ports
from .proxy import FORGETFUL, PATIENT, SANITIZER, Proxy, pool
from .relay import Relay
from .rig import Cluster, Rig
from .scripted import Scripted
from .shared_relay import SharedRelay
from .waiting import PATIENCE, in_background, wait_until, wait_until_steady
from .wire import RESERVED, Client, accepts, comparable, hit, storage

__all__ = [
    "DIALECTS",
    "FORGETFUL",
    "MEMCACHED",
    "PATIENCE",
    "PATIENT",
    "RESERVED",
    "SANITIZER",
    "Client",
    "Cluster",
    "Dialect",
    "Dns",
    "Etcd",
    "Members",
    "Memcached",
    "Ports",
    "Proxy",
    "Relay",
    "Rig",
    "Scripted",
    "SharedRelay",
    "accepts",
    "comparable",
    "hit",
    "in_background",
    "memcached_has",
    "memcached_version",
    "pool",
    "storage",
    "wait_until",
    "wait_until_steady",
]
