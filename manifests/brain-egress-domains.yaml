# Adds the model and the named destinations to brain-egress, with the DNS server that resolves them.
# The two policies must not share a name.
spec:
  podSelector:
    matchLabels: { app: brain }
  policyTypes: [Egress]
  egress: ${domains}
