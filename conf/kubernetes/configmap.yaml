# After a change: kubectl rollout restart deployment/evenkeel
apiVersion: v1
kind: ConfigMap
metadata:
  name: evenkeel
  labels: {app.kubernetes.io/name: evenkeel}
data:
  evenkeel.yaml: |
    version: 1
    server:
      drain_timeout: 30s
      # `acme` keeps its certificates beside this file. Before you use it, see acme/claim.yaml.
      state_file: /var/lib/evenkeel/overrides.json
    # For `kubectl exec` and `kubectl port-forward`. Other pods cannot reach it.
    admin:
      address: 127.0.0.1:9901
    metrics:
      address: 0.0.0.0:9902
    access_log: {path: "-"}
    listeners:
      - address: 0.0.0.0:8080
    routes:
      - pool: app
    pools:
      app:
        # The ready pods of the Service `app`, in the gateway's own namespace.
        discovery:
          - {type: kubernetes, service: app, port: http}
