# One file for every deployment: what differs comes from the environment.
#
#   CACHE_SERVERS=cache-1.example,cache-2.example mcring -c conf/environment.yaml
#
# There is no `listen` here, so MCRING_LISTEN sets it; unset, it is 127.0.0.1:11211.

limits:
  memory: ${CACHE_PROXY_MEMORY:-64MB}

pools:
  main:
    # Drop the ":-..." to make a missing variable an error.
    servers: ${CACHE_SERVERS:-127.0.0.1:11301,127.0.0.1:11302}
    timeout: ${CACHE_TIMEOUT:-1s}
