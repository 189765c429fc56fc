# The proxy of ../compose.yaml. The image supplies the addresses to listen on.
watch: true
control: /dev/shm/mcring.sock
pools:
  main:
    servers:
      - cache-1
      - cache-2
      - cache-3
