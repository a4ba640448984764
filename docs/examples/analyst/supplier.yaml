# Runs supplier/server.py in an ordinary pod. docs/analyst.md creates its namespace, ConfigMap and Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: supplier
spec:
  selector:
    matchLabels: { app: supplier }
  template:
    metadata:
      labels: { app: supplier }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: supplier
          image: public.ecr.aws/docker/library/python:3.12-slim
          command: [python3, /supplier/server.py]
          envFrom:
            - secretRef: { name: supplier }
          readinessProbe:
            tcpSocket: { port: 8080 }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: supplier, mountPath: /supplier }
      volumes:
        - name: supplier
          configMap: { name: supplier }
---
apiVersion: v1
kind: Service
metadata:
  name: supplier
spec:
  selector: { app: supplier }
  ports:
    - port: 8080
