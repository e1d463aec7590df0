gateway:
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - name: https
      port: 443
      protocol: HTTPS
      tls: {certificateRefs: [{name: shop-tls}]}     # a Secret of the type kubernetes.io/tls
      allowedRoutes: {namespaces: {from: All}}
metrics: {serviceMonitor: {enabled: true}}
