apiVersion: v1
kind: ServiceAccount
metadata: { name: enforcer, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: enforcer }
rules:
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: enforcer }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: enforcer }
subjects:
  - { kind: ServiceAccount, name: enforcer, namespace: kube-system }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: enforcer, namespace: kube-system }
spec:
  selector:
    matchLabels: { app: enforcer }
  template:
    metadata:
      labels: { app: enforcer }
    spec:
      serviceAccountName: enforcer
      priorityClassName: system-node-critical
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      containers:
        - name: enforcer
          image: 127.0.0.1:5000/lab/enforcer:1
          args:
            - --nfqueue-id=98
            - --fail-open=false
            - --netfilter-bug-1766-fix=false
            - --metrics-bind-address=127.0.0.1:9080
          # Every new connection waits for this process, so it outweighs the other pods.
          resources:
            requests: { cpu: 300m }
          securityContext:
            capabilities: { add: [NET_ADMIN] }
          volumeMounts:
            - { name: nri, mountPath: /var/run/nri }
      volumes:
        - name: nri
          hostPath: { path: /run/nri }
