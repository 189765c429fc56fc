# Two zones of two memcached servers behind mcring. Each zone holds every key.
name: mcring-zones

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
      - ./zones:/etc/mcring:ro
      - state:/var/lib/mcring
    environment:
      STATE_DIRECTORY: /var/lib/mcring
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # With unless-stopped, a proxy that was sent SIGHUP would stay down after a reboot.
    restart: always
    depends_on: [a-1, a-2, b-1, b-2]

  a-1: *cache
  a-2: *cache
  b-1: *cache
  b-2: *cache

volumes:
  # What the proxy must not forget in a restart.
  state:
