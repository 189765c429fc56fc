# A proxy in each of an application's pods, at 127.0.0.1:11211.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcring-sidecar
data:
  mcring.yaml: |
    listen: 127.0.0.1:11211
    threads: 1
    watch: true
    control: /dev/shm/mcring.sock
    state_dir: /var/lib/mcring
    pools:
      main:
        # Longer than an edit of this ConfigMap, or a change in DNS, takes to reach every pod.
        rollout: 3m
        # As long, so that the sweep moves no key while a pod is still in its rollout.
        sweep_after: 3m
        servers:
          # The port and the Service of memcached.yaml, in this pod's namespace.
          - discover_srv: _memcache._tcp.memcached
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: application
spec:
  replicas: 2
  selector:
    matchLabels: {app: application}
  template:
    metadata:
      labels: {app: application}
    spec:
      containers:
        - name: application
          image: registry.example/application:1.0
      initContainers:
        - name: mcring
          image: registry.example/mcring:0.1.0
          # This makes it a sidecar, which starts before the application and stops after it.
          restartPolicy: Always
          ports:
            - {name: admin, containerPort: 9150}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            failureThreshold: 30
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
          configMap: {name: mcring-sidecar}
        # It outlasts a restart of the container, but not the pod.
        - name: mcring-state
          emptyDir: {}
