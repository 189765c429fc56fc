# Every setting, at its default where it has one. docs/configuration.md is the reference.

# Where clients connect. Without `users`, whoever can connect can read and change every key.
listen:
  - 127.0.0.1:11211
  # - "[::1]:11211"                   # IPv6 needs the quotes
  # - address: /run/mcring/mcring.sock
  #   mode: "0660"                    # who may connect to the socket
  #   pool: main                      # serve only this pool, whatever the routes say
  #   user: app                       # no login here: its clients are this user
  # - address: 127.0.0.1:11212
  #   advertise: cache.example:11211  # what `config get cluster` names; default: the address in use
  #   tls:                            # see docs/tls.md
  #     cert: server.pem              # with any intermediates after it
  #     key: server.key               # default: in the same file
  #     client_ca: ca.pem             # clients must show a certificate from it; default: none
  #     handshake_timeout: 5s

# Once there is a user, clients must log in; see docs/logins.md. Default: none.
# users:                              # by name
#   app:                              # what it logs in as
#     password_file: app.secret       # or password: "${APP_PASSWORD}"
#     access: write                   # or read, or admin, which may also flush
#     prefixes: ["app:"]              # the keys that it may use; default: all

threads: auto                         # the CPUs available, at most 4; or 1 to 64
# admin: 127.0.0.1:9150               # read-only HTTP: metrics, health and status; default: off
# control: /run/mcring/control.sock   # for `mcring status`, `wait` and the like; default: off
# state_dir: /var/lib/mcring          # what a restart must not forget; default: STATE_DIRECTORY, or off
# resolver: 127.0.0.1:53              # the DNS server for host names; default: the system's
# zone: a                             # where this proxy runs; default: MCRING_ZONE, or none
watch: false                          # true also reloads when this file's content changes
allow_flush: true                     # false refuses flush_all
log_format: text                      # or json, one object a line

# Proxies that share servers can agree through etcd. Default: off.
# cluster:                            # the same on each of them
#   name: production
#   etcd: [https://etcd-1.example:2379, https://etcd-2.example:2379]
#   lease: 5s                         # how long a silent member is waited for
#   tls: {ca: ca.pem}                 # as for a pool; default: the system's CAs, for https://
#   login:                            # default: none
#     user: mcring
#     password_file: etcd.secret      # or password: "${ETCD_PASSWORD}"

limits:
  clients: 50000                      # connections at once
  value: 32MB                         # the largest value
  line: 8MB                           # the longest get line, with all its keys
  memory: 256MB                       # buffered requests and replies, in the whole process
  journal: 32MB                       # lists of the keys that an outage may have made stale
  login_time: 10s                     # how long a client has to log in
  sweep_rate: 4000                    # keys a second that a sweep moves, or a refill copies

# With several pools, keys go by the longest matching prefix, and the rest to the default pool.
routes: []
# - {prefix: "session:", pool: sessions}
# - {prefix: "cart:", pool: carts}
# - {prefix: "/eu/", pool: main, strip: true}   # /eu/key and key are one item
default_pool: main

pools:
  main:
    servers:
      - 127.0.0.1:11301
      - cache-2.example               # port 11211
      - /run/memcached/memcached.sock
      # A named server keeps its keys when its address changes. Weight 2 gets twice the keys.
      - {address: "127.0.0.1:11303", name: cache-3, weight: 2}
      # - {address: "127.0.0.1:11304", drain: true}        # listed, but hands all its keys over
      # - discover: memcached.example:11211                # a server for each A and AAAA record
      # - discover_srv: _memcache._tcp.memcached.example   # one for each target, placed by its name
      # - discover_elasticache: main.cfg.example:11211     # one for each node that the endpoint lists
    discover_grace: 60s               # how long a server that has left DNS keeps its place
    timeout: 1s                       # then a read is a miss and a write is an error
    hot_key_ttl: off                  # how long the proxy may answer a hot key by itself, as in 100ms
    miss_wait: off                    # how long later misses wait for the first one's refill, as in 200ms
    failover: next                    # who serves a failed server's keys; or none, or {pool: NAME}
    failover_ttl: 60s                 # the longest that an item lives on a stand-in; or off
    handover: 10m                     # how long keys are looked for at earlier owners; or off
                                      # left out, it is at least this, and lasts while the sweep does
    sweep_after: 2m                   # when unused keys start to be moved too; or off
    rollout: 0s                       # outside a cluster: the longest a change takes to reach every proxy
    # login: {user: mcring, password_file: servers.secret}   # for servers that run with -Y
    # tls:                            # towards the servers; `tls: true` takes these defaults
    #   ca: ca.pem                    # default: the system's CAs
    #   cert: client.pem              # for servers that ask for one; default: none
    #   key: client.key               # default: in the same file
    #   server_name: cache.example    # verified, and sent as SNI; default: each server's own
    #   verify: true                  # false accepts any certificate
    # previous:                       # where the keys were before this process started
    #   placement: ring               # default: the pool's own
    #   servers: [127.0.0.1:11301]    # default: the pool's own
    #   until: 2099-01-15T18:00:00Z   # after this, the block does nothing; give it an hour or so
    placement:                        # a change here moves most keys
      scheme: ring
      points: 4096                    # on the ring, for each unit of weight
      # hash_tag: "{}"                # user:{42}:name and user:{42}:cart share a server
      # hash_stop: "|#|"              # page|#|v and page|#|t share a server
      # unhashed_prefix: "app:"       # app:key is placed as if it were key
  # carts:                            # a pool with a copy of every key in each zone; see docs/zones.md
  #   zones:                          # in place of `servers`; the other settings apply to each zone
  #     a: {servers: [127.0.0.1:11311, 127.0.0.1:11312]}
  #     b: {servers: [127.0.0.1:11321, 127.0.0.1:11322]}
  #   hedge: 20ms                     # a read that takes longer also asks the next zone; or off
  #   ask_other_zones: true           # after a miss in one zone
