# The least that mcring needs: one pool and its servers.
# Clients connect to 127.0.0.1:11211.
#
#   mcring check -c conf/minimal.yaml
#   mcring -c conf/minimal.yaml
#
# To add or remove a server, edit the list and send mcring SIGHUP.
pools:
  main:
    servers:
      - 127.0.0.1:11301
      - 127.0.0.1:11302
      - 127.0.0.1:11303
