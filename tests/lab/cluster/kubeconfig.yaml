apiVersion: v1
kind: Config
current-context: lab
contexts:
  - name: lab
    context: { cluster: lab, user: admin }
clusters:
  - name: lab
    cluster:
      server: https://10.244.0.1:6443
      certificate-authority: "@STATE@/pki/ca.crt"
users:
  - name: admin
    user:
      client-certificate: "@STATE@/pki/admin.crt"
      client-key: "@STATE@/pki/admin.key"
