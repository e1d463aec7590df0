apiVersion: v1
kind: Service
metadata:
  name: evenkeel
  labels: {app.kubernetes.io/name: evenkeel}
spec:
  # To take traffic from outside, use LoadBalancer, with externalTrafficPolicy: Local to keep
  # clients' addresses.
  type: ClusterIP
  selector: {app.kubernetes.io/name: evenkeel}
  ports:
    - {name: http, port: 80, targetPort: http}
