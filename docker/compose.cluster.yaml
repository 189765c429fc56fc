# Three proxies that agree through etcd, in front of three memcached servers.
name: mcring-cluster

x-cache: &cache
  image: docker.io/library/memcached:1.6
  command: [memcached, --memory-limit=64]
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped

x-proxy: &proxy
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    STATE_DIRECTORY: /var/lib/mcring
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  # With unless-stopped, a proxy that was sent SIGHUP would stay down after a reboot.
  restart: always
  # A member needs up to 10 s to finish its requests and hand its journals over.
  stop_grace_period: 15s
  # This also stops the proxies first, while they can still take their leave.
  depends_on:
    etcd: {condition: service_healthy}
    cache-1: {condition: service_started}
    cache-2: {condition: service_started}
    cache-3: {condition: service_started}

services:
  mcring-1:
    <<: *proxy
    # A member is named after its host.
    hostname: mcring-1
    # Loopback only: whoever can connect can read and change every key.
    ports: ["127.0.0.1:11210:11211", "127.0.0.1:9150:9150"]
    # The folder, not the file: a mounted file stays the old one when an editor replaces it.
    volumes: ["./cluster:/etc/mcring:ro", "state-1:/var/lib/mcring"]
  mcring-2:
    <<: *proxy
    hostname: mcring-2
    ports: ["127.0.0.1:11220:11211", "127.0.0.1:9151:9150"]
    volumes: ["./cluster:/etc/mcring:ro", "state-2:/var/lib/mcring"]
  mcring-3:
    <<: *proxy
    hostname: mcring-3
    ports: ["127.0.0.1:11230:11211", "127.0.0.1:9152:9150"]
    volumes: ["./cluster:/etc/mcring:ro", "state-3:/var/lib/mcring"]

  # One node is enough on one machine. It has no login, so its port is not published.
  etcd:
    image: gcr.io/etcd-development/etcd:v3.5.21
    command:
      - etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      # Otherwise etcd keeps every old state, until its database is full.
      - --auto-compaction-retention=1h
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 2s
      start_period: 10s
    volumes: ["etcd:/var/lib/etcd"]
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    restart: unless-stopped

  cache-1: *cache
  cache-2: *cache
  cache-3: *cache

volumes:
  etcd:
  # Each proxy needs its own.
  state-1:
  state-2:
  state-3:
