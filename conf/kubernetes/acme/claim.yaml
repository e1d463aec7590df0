# The storage of `acme`, which all of the gateway's pods must share. To use it:
#   kubectl apply -f conf/kubernetes/acme/claim.yaml
#   kubectl patch deployment evenkeel --patch-file conf/kubernetes/acme/patch.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: evenkeel-acme
  labels: {app.kubernetes.io/name: evenkeel}
spec:
  # If the default class cannot be shared between nodes, add the storageClassName of one that can, such as NFS.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
