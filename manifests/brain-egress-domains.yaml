# Adds the model and the named destinations to brain-egress. The two must not share a name.
spec:
  podSelector:
    matchLabels: { app: brain }
  policyTypes: [Egress]
  egress: ${domains}
