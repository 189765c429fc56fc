# Three memcached servers. The headless Service gives each ready pod an SRV record.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: memcached
spec:
  serviceName: memcached
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: memcached}
  template:
    metadata:
      labels: {app: memcached}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: memcached
          image: docker.io/library/memcached:1.6
          args: [memcached, --memory-limit=64]
          ports:
            - {name: memcache, containerPort: 11211}
          readinessProbe:
            tcpSocket: {port: memcache}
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
apiVersion: v1
kind: Service
metadata:
  name: memcached
spec:
  clusterIP: None
  selector: {app: memcached}
  ports:
    - {name: memcache, port: 11211}
