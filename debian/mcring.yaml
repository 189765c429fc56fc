# See `man mcring.yaml`. After an edit, run `systemctl reload mcring`.

# Without `users`, whoever can connect can read and change every key.
# Debian's memcached has port 11211.
listen: 127.0.0.1:11210

# For `mcring status`, `wait` and the other commands that ask the running proxy. Run them as root.
control: /run/mcring/control.sock

# Metrics and the status page.
# admin: 127.0.0.1:9150

pools:
  main:
    servers:
      - 127.0.0.1:11211
