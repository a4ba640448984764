# Two pods that exist only while the lab starts. See check_enforcement in lib/policy.sh.
apiVersion: v1
kind: ServiceAccount
metadata: { name: self-check, namespace: kube-system }
automountServiceAccountToken: false
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: self-check, namespace: kube-system }
spec:
  podSelector:
    matchLabels: { self-check: confined }
  policyTypes: [Egress]
  egress:
    - ports: [{ protocol: TCP, port: 53 }]
---
apiVersion: v1
kind: Pod
metadata: { name: self-check-open, namespace: kube-system }
spec:
  serviceAccountName: self-check
  terminationGracePeriodSeconds: 1
  containers:
    - { name: main, image: "127.0.0.1:5000/lab/python:1", command: [sleep, "600"] }
---
apiVersion: v1
kind: Pod
metadata:
  name: self-check-confined
  namespace: kube-system
  labels: { self-check: confined }
spec:
  runtimeClassName: gvisor
  serviceAccountName: self-check
  terminationGracePeriodSeconds: 1
  containers:
    - { name: main, image: "127.0.0.1:5000/lab/python:1", command: [sleep, "600"] }
