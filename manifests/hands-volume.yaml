- metadata: { name: workspace }
  spec:
    accessModes: [ReadWriteOnce]
    storageClassName: ${class}
    resources:
      requests:
        storage: ${size}
