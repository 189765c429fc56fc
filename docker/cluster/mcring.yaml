# The proxies of ../compose.cluster.yaml. The image supplies the addresses to listen on.
watch: true
control: /dev/shm/mcring.sock
cluster:
  name: compose
  etcd: http://etcd:2379
pools:
  main:
    servers:
      - cache-1
      - cache-2
      - cache-3
