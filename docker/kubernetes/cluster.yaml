# Proxies that agree through the etcd of etcd.yaml, at mcring-cluster:11211.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcring-cluster
data:
  mcring.yaml: |
    watch: true
    control: /dev/shm/mcring.sock
    state_dir: /var/lib/mcring
    cluster:
      name: kubernetes
      etcd:
        - http://mcring-etcd-0.mcring-etcd:2379
        - http://mcring-etcd-1.mcring-etcd:2379
        - http://mcring-etcd-2.mcring-etcd:2379
    pools:
      # A cluster ignores `rollout` and `discover_grace`.
      main:
        servers:
          # The port and the Service of memcached.yaml, in this pod's namespace.
          - discover_srv: _memcache._tcp.memcached
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcring-cluster
spec:
  replicas: 3
  selector:
    matchLabels: {app: mcring-cluster}
  template:
    metadata:
      labels: {app: mcring-cluster}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service below would add variables named MCRING_*.
      enableServiceLinks: false
      # The 5 s of preStop, and up to 10 s for a member to finish and hand its journals over.
      terminationGracePeriodSeconds: 20
      containers:
        - name: mcring
          image: registry.example/mcring:0.1.0
          ports:
            - {name: memcache, containerPort: 11211}
            - {name: admin, containerPort: 9150}
          lifecycle:
            # New connections still arrive until every node knows that the pod is going.
            preStop:
              sleep: {seconds: 5}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            # Room for limits.memory, which is 256MB, and for the rest of the process.
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole folder: a file mounted by subPath is never updated.
            - {name: mcring, mountPath: /etc/mcring, readOnly: true}
            - {name: mcring-state, mountPath: /var/lib/mcring}
      volumes:
        - name: mcring
          configMap: {name: mcring-cluster}
        # It outlasts a restart of the container, but not the pod.
        - name: mcring-state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: mcring-cluster
spec:
  selector: {app: mcring-cluster}
  ports:
    - {name: memcache, port: 11211, targetPort: memcache}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mcring-cluster
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: mcring-cluster}
