apiVersion: v1
kind: ServiceAccount
metadata:
  name: evenkeel
  labels: {app.kubernetes.io/name: evenkeel}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: evenkeel
  labels: {app.kubernetes.io/name: evenkeel}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
# For Services in another namespace, repeat the Role and this there, and give the subject a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: evenkeel
  labels: {app.kubernetes.io/name: evenkeel}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: evenkeel}
subjects:
  - {kind: ServiceAccount, name: evenkeel}
