# Two zones that each hold every key, and proxies in both, at mcring-zones:11211.
# Replace zone-a and zone-b with your nodes' zones. Restart the servers with restart-zones.sh.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcring-zones
data:
  mcring.yaml: |
    watch: true
    control: /dev/shm/mcring.sock
    state_dir: /var/lib/mcring
    pools:
      # The servers' FILL_MARK is made from the names of this pool and its zones.
      main:
        # Longer than an edit of this ConfigMap, or a change in DNS, takes to reach every pod.
        # The refill of a new pod starts after this time, when every proxy is writing to it.
        rollout: 3m
        # As long, so that the sweep moves no key while a pod is still in its rollout.
        sweep_after: 3m
        # A pod is not in DNS while it waits for a node, and a new node can take minutes.
        discover_grace: 10m
        zones:
          a: {servers: [{discover_srv: _memcache._tcp.memcached-a}]}
          b: {servers: [{discover_srv: _memcache._tcp.memcached-b}]}
---
# One budget for both zones. With one for each, both copies of a key could be evicted at once.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: memcached-zones
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: memcached-zones}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mcring-zones
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: mcring-zones}
---
apiVersion: v1
kind: Service
metadata:
  name: mcring-zones
spec:
  selector: {app: mcring-zones}
  # A client gets a proxy in its own zone, if there is one.
  trafficDistribution: PreferClose
  ports:
    - {name: memcache, port: 11211, targetPort: memcache}
---
apiVersion: v1
kind: Service
metadata:
  name: memcached-a
spec:
  clusterIP: None
  # A server is ready only after its refill, and the proxies must find it to refill it.
  publishNotReadyAddresses: true
  selector: {app: memcached-zones, zone: a}
  ports:
    - {name: memcache, port: 11211}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: memcached-a
spec:
  serviceName: memcached-a
  replicas: 2
  podManagementPolicy: Parallel
  # A rolling update ignores the budget, and would restart a server of each zone at once.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: memcached-zones, zone: a}
  template:
    metadata:
      labels: {app: memcached-zones, zone: a}
    spec:
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topology.kubernetes.io/zone, operator: In, values: [zone-a]}
      containers:
        - name: memcached
          image: docker.io/library/memcached:1.6
          args: [memcached, --memory-limit=64]
          env:
            # The 64-bit XXH3 hash of "main\na": the pool and the zone, in lower case.
            - {name: FILL_MARK, value: "7d9eb5dd049ef9ba"}
          ports:
            - {name: memcache, containerPort: 11211}
          # Ready means refilled, so a node drain waits for the refill before it takes the next.
          readinessProbe:
            exec:
              command:
                - bash
                - -c
                - |
                  exec 3<>/dev/tcp/127.0.0.1/11211 || exit 1
                  printf 'get \001mcring:filled:%s\r\nquit\r\n' "$FILL_MARK" >&3
                  grep -q '^complete ' <&3
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 1
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 96Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 11211
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcring-a
spec:
  replicas: 2
  selector:
    matchLabels: {app: mcring-zones, zone: a}
  template:
    metadata:
      labels: {app: mcring-zones, zone: a}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service mcring-zones would add variables named MCRING_*.
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topology.kubernetes.io/zone, operator: In, values: [zone-a]}
      containers:
        - name: mcring
          image: registry.example/mcring:0.1.0
          env:
            - {name: MCRING_ZONE, value: a}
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
          configMap: {name: mcring-zones}
        # It outlasts a restart of the container, but not the pod.
        - name: mcring-state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: memcached-b
spec:
  clusterIP: None
  # A server is ready only after its refill, and the proxies must find it to refill it.
  publishNotReadyAddresses: true
  selector: {app: memcached-zones, zone: b}
  ports:
    - {name: memcache, port: 11211}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: memcached-b
spec:
  serviceName: memcached-b
  replicas: 2
  podManagementPolicy: Parallel
  # A rolling update ignores the budget, and would restart a server of each zone at once.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: memcached-zones, zone: b}
  template:
    metadata:
      labels: {app: memcached-zones, zone: b}
    spec:
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topology.kubernetes.io/zone, operator: In, values: [zone-b]}
      containers:
        - name: memcached
          image: docker.io/library/memcached:1.6
          args: [memcached, --memory-limit=64]
          env:
            # The 64-bit XXH3 hash of "main\nb": the pool and the zone, in lower case.
            - {name: FILL_MARK, value: "814240cb380909ec"}
          ports:
            - {name: memcache, containerPort: 11211}
          # Ready means refilled, so a node drain waits for the refill before it takes the next.
          readinessProbe:
            exec:
              command:
                - bash
                - -c
                - |
                  exec 3<>/dev/tcp/127.0.0.1/11211 || exit 1
                  printf 'get \001mcring:filled:%s\r\nquit\r\n' "$FILL_MARK" >&3
                  grep -q '^complete ' <&3
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 1
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 96Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 11211
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcring-b
spec:
  replicas: 2
  selector:
    matchLabels: {app: mcring-zones, zone: b}
  template:
    metadata:
      labels: {app: mcring-zones, zone: b}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service mcring-zones would add variables named MCRING_*.
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topology.kubernetes.io/zone, operator: In, values: [zone-b]}
      containers:
        - name: mcring
          image: registry.example/mcring:0.1.0
          env:
            - {name: MCRING_ZONE, value: b}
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
          configMap: {name: mcring-zones}
        # It outlasts a restart of the container, but not the pod.
        - name: mcring-state
          emptyDir: {}
