# Three nodes of etcd, for the proxies of cluster.yaml.
apiVersion: v1
kind: Service
metadata:
  name: mcring-etcd
spec:
  clusterIP: None
  # No node is ready until it has found another.
  publishNotReadyAddresses: true
  selector: {app: mcring-etcd}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mcring-etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: mcring-etcd}
---
# This etcd has no TLS and no login, and whoever can write to it can redirect the proxies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcring-etcd
spec:
  podSelector:
    matchLabels: {app: mcring-etcd}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: mcring-cluster}
      ports: [{port: 2379}]
    - from:
        - podSelector:
            matchLabels: {app: mcring-etcd}
      ports: [{port: 2380}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mcring-etcd
spec:
  serviceName: mcring-etcd
  # The nodes are listed in --initial-cluster, so this cannot be scaled.
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: mcring-etcd}
  template:
    metadata:
      labels: {app: mcring-etcd}
    spec:
      automountServiceAccountToken: false
      # etcd would take the variables of a Service named etcd for its settings.
      enableServiceLinks: false
      # etcd outlasts the loss of a zone only if each node is in a zone of its own.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: mcring-etcd}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: mcring-etcd}
      securityContext: {fsGroup: 65532}
      containers:
        - name: etcd
          image: gcr.io/etcd-development/etcd:v3.5.21
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          command:
            - etcd
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://0.0.0.0:2379
            - --advertise-client-urls=http://$(POD).mcring-etcd:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --initial-advertise-peer-urls=http://$(POD).mcring-etcd:2380
            - "--initial-cluster=\
              mcring-etcd-0=http://mcring-etcd-0.mcring-etcd:2380,\
              mcring-etcd-1=http://mcring-etcd-1.mcring-etcd:2380,\
              mcring-etcd-2=http://mcring-etcd-2.mcring-etcd:2380"
            # Otherwise etcd keeps every old state, until its database is full.
            - --auto-compaction-retention=1h
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
          # It fails without a quorum. A restart would not mend that, so there is no liveness probe.
          readinessProbe:
            httpGet: {path: /health, port: client}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Room for etcd's default quota of 2 GB, and for its log.
          requests: {storage: 4Gi}
