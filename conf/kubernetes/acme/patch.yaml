# Mounts claim.yaml where `acme` keeps its files by default, which is beside server.state_file.
spec:
  template:
    spec:
      containers:
        - name: evenkeel
          volumeMounts:
            - {name: acme, mountPath: /var/lib/evenkeel/acme}
      volumes:
        - name: acme
          persistentVolumeClaim: {claimName: evenkeel-acme}
