apiVersion: v1
kind: PersistentVolume
metadata: { name: "local-@NUMBER@" }
spec:
  storageClassName: local
  capacity: { storage: 100Gi }
  accessModes: [ReadWriteOnce]
  local: { path: "@STATE@/data/volumes/@NUMBER@" }
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: kubernetes.io/hostname, operator: In, values: [node] }
