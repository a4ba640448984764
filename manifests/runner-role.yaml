# All that a run may do. It cannot patch the brain's pod, which is how people approve.
rules:
  # It finds the brain, and opens its link. RBAC cannot limit this to one pod or to one command.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # It renews and releases its sandboxes.
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxclaims]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes]
    verbs: [get]
  # It reads its order, and its place in the queue.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
