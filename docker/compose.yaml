# Three memcached servers behind mcring, and a fourth that starts only when it is asked for.
name: mcring

x-cache: &cache
  image: docker.io/library/memcached:1.6
  command: [memcached, --memory-limit=64]
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped

services:
  mcring:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # Loopback only: whoever can connect can read and change every key.
    ports:
      - 127.0.0.1:11210:11211
      - 127.0.0.1:9150:9150
    # The folder, not the file: a mounted file stays the old one when an editor replaces it.
    volumes:
      - ./config:/etc/mcring:ro
      - state:/var/lib/mcring
    environment:
      STATE_DIRECTORY: /var/lib/mcring
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # With unless-stopped, a proxy that was sent SIGHUP would stay down after a reboot.
    restart: always
    depends_on: [cache-1, cache-2, cache-3]

  cache-1: *cache
  cache-2: *cache
  cache-3: *cache
  cache-4:
    <<: *cache
    profiles: [fourth]

volumes:
  # What the proxy must not forget in a restart.
  state:
