# Sessions get servers of their own, so that page caching never evicts them.
#
#   mcring locate -c conf/pools.yaml session:42 page:/home

listen:
  - 127.0.0.1:11211                   # follows the routes
  - address: 127.0.0.1:11212          # for a session library whose keys have no prefix
    pool: sessions

routes:
  - {prefix: "session:", pool: sessions}
default_pool: pages

pools:
  pages:
    servers:
      - 127.0.0.1:11301
      - {address: "127.0.0.1:11302", weight: 2}   # has twice the memory
    timeout: 200ms                    # a miss is cheaper than a wait
  sessions:
    servers:
      - 127.0.0.1:11303
      - 127.0.0.1:11304
    failover: none                    # a stand-in would grant a lock that someone holds
    placement:
      hash_tag: "{}"                  # session:{42}:data and session:{42}:lock share a server
