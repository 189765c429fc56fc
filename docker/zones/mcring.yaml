# The proxy of ../compose.zones.yaml. The image supplies the addresses to listen on.
watch: true
control: /dev/shm/mcring.sock
zone: a
pools:
  main:
    zones:
      a: {servers: [a-1, a-2]}
      b: {servers: [b-1, b-2]}
