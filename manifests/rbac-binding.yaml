roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: brain
subjects:
  - kind: ServiceAccount
    name: brain
    namespace: ${namespace}
