# Required. No image is published: build the Dockerfile, push it, and name it here with its tag.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

gatewayClass:
  # A cluster needs the class once, so set this to false in every release but one.
  create: true
  name: evenkeel

# The Gateway that this release serves. It is in the release's namespace.
gateway:
  # With false, write the Gateway yourself, and repeat its listeners here: they give the Service its ports.
  create: true
  # The default is the release's name.
  name: ""
  annotations: {}
  # As in a Gateway's spec. By default a listener takes the routes of its own namespace alone.
  listeners:
    - {name: http, port: 80, protocol: HTTP}
  # The rest of the Gateway's spec, such as `tls` or `allowedListeners`.
  extraSpec: {}
  # IP addresses for the Gateway's status. The default is the addresses of the Service.
  statusAddresses: []

# IPv4, IPv6 or both, for the listeners and the Service. Put the cluster's primary family first,
# since the probes use it.
ipFamilies: [IPv4]

# Set this if the load balancer sends a PROXY header, and list its addresses in config.server.trusted_proxies.
proxyProtocol: false

service:
  type: LoadBalancer
  annotations: {}
  # Local keeps clients' addresses. A ClusterIP Service has no such policy.
  externalTrafficPolicy: Local
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  # Ports besides those of gateway.listeners, such as those of ListenerSets.
  extraPorts: []

# The keys `server`, `admin`, `access_log`, `tracing` and `error_pages` of Evenkeel's own YAML.
# ${NAME} is replaced from `env`. A change here rolls the pods.
config:
  server: {}
  # For `kubectl exec` and `kubectl port-forward`. Other pods cannot reach it.
  admin: {address: "127.0.0.1:9901"}
  access_log: {path: "-"}

# The pod's label that gives `server.zone`, for policies with `prefer_zone`. Kubernetes 1.35 and later
# copy topology.kubernetes.io/zone from the node to the pod. For one fixed zone, set config.server.zone.
zoneLabel: ""

shutdown:
  # How long a pod goes on accepting connections after it is told to stop. The nodes and the
  # load balancer must stop sending it new ones in that time.
  delaySeconds: 10
  # How long its requests in flight then have to finish. This sets `server.drain_timeout`.
  drainSeconds: 30

# The volume for buffered bodies. A pod that passes this limit is evicted, so keep it above
# `server.buffers.disk`, which is 4GiB by default.
buffers:
  sizeLimit: 5Gi

metrics:
  # This port has /metrics and the probes. The Gateway's Service does not expose it.
  port: 9902
  # This needs the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

# These are passed to the pod, or to its container, as they are.
env: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# The default spreads the pods over nodes and zones where it can.
topologySpreadConstraints: []
