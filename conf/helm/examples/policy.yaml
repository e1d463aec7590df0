apiVersion: evenkeel.dev/v1alpha1
kind: BalancingPolicy
metadata: {name: web}
spec:
  targetRefs: [{name: web}]          # add sectionName for one port of the Service
  algorithm: adaptive
  slow_start: 30s
  health_check: {path: /healthz}
  sticky: {cookie: route}
