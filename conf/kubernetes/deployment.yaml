apiVersion: apps/v1
kind: Deployment
metadata:
  name: evenkeel
  labels: {app.kubernetes.io/name: evenkeel}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: evenkeel}
  template:
    metadata:
      labels: {app.kubernetes.io/name: evenkeel}
    spec:
      serviceAccountName: evenkeel
      # Longer than the preStop sleep and server.drain_timeout together.
      terminationGracePeriodSeconds: 45
      # Otherwise the Service `evenkeel` would fill the environment with EVENKEEL_ variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # This makes a new volume writable. The policy keeps later mounts from making private keys group-readable.
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: evenkeel}
      containers:
        - name: evenkeel
          # No image is published: build the Dockerfile, push it, and name it here.
          image: localhost/evenkeel:0.1.0
          args: [run, -c, /etc/evenkeel/evenkeel.yaml]
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9902}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the listeners, so the nodes must first stop sending connections here.
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/evenkeel, readOnly: true}
            - {name: buffers, mountPath: /var/tmp}
            - {name: state, mountPath: /var/lib/evenkeel}
      volumes:
        - name: config
          configMap: {name: evenkeel}
        # A pod that passes this limit is evicted, so keep it above server.buffers.disk.
        - name: buffers
          emptyDir: {sizeLimit: 5Gi}
        # It outlasts a restart of the container, but not the pod.
        - name: state
          emptyDir: {sizeLimit: 64Mi}
