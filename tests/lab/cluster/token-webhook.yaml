# The stand-ins vouch for EKS bearer tokens.
apiVersion: v1
kind: Config
current-context: standins
contexts:
  - name: standins
    context: { cluster: standins, user: apiserver }
clusters:
  - name: standins
    cluster:
      server: https://10.100.0.3:8443/authenticate
      certificate-authority: "@STATE@/pki/ca.crt"
users:
  - name: apiserver
    user: {}
