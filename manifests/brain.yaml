spec:
  replicas: 1
  selector:
    matchLabels: { app: brain }
  template:
    metadata:
      labels:
        app: brain
        # The hands are in no mesh, and their policy admits only the brain's own connections.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
      # Settings travel as annotations, so that changing one replaces the pod.
      annotations:
        brain-and-hands/config: ${config}
        brain-and-hands/model: ${model_settings}
        brain-and-hands/image: ${image}
        brain-and-hands/secrets: ${secrets_digest}
        karpenter.sh/do-not-disrupt: "true"
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: brain
      enableServiceLinks: false
      # The pause process then reaps what a killed agent leaves behind.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 10
      nodeSelector: ${node_selector}
      tolerations: ${tolerations}
      imagePullSecrets: ${pull_secrets}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: brain
          image: ${image}
          command: [bh, pod, serve]
          env: ${environment}
          resources:
            requests:
              cpu: ${cpu}
              memory: ${memory}
            limits:
              cpu: ${cpu_limit}
              memory: ${memory_limit}
          # With no input, this command ends once the main process has taken its connection, in an image of any release.
          # Turns run in other processes, so a brain that is busy still answers.
          readinessProbe:
            exec: { command: [bh, pod, attach] }
            periodSeconds: 20
            timeoutSeconds: 20
            failureThreshold: 3
          # A restart ends every turn, so it takes five minutes without an answer.
          livenessProbe:
            exec: { command: [bh, pod, attach] }
            initialDelaySeconds: 60
            periodSeconds: 60
            timeoutSeconds: 50
            failureThreshold: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: token, mountPath: /var/run/hands, readOnly: true }
            - { name: config, mountPath: /etc/bh, readOnly: true }
            - { name: model, mountPath: /etc/claude-code/managed-settings.d, readOnly: true }
            - { name: home, mountPath: /home/brain }
            - { name: tmp, mountPath: /tmp }
            - { name: http, mountPath: /var/run/http, readOnly: true }
            - { name: rules, mountPath: /var/run/rules, readOnly: true }
      volumes:
        - name: token
          secret: { secretName: hands-token, defaultMode: 288 }
        - name: config
          downwardAPI:
            items:
              - path: config.json
                fieldRef: { fieldPath: "metadata.annotations['brain-and-hands/config']" }
              - path: answers.json
                fieldRef: { fieldPath: "metadata.annotations['brain-and-hands/answers']" }
        - name: model
          downwardAPI:
            items:
              - path: model.json
                fieldRef: { fieldPath: "metadata.annotations['brain-and-hands/model']" }
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        # These two can come, change and go while the pod runs.
        - name: http
          secret: { secretName: http-credentials, defaultMode: 288, optional: true }
        - name: rules
          secret: { secretName: brain-rules, defaultMode: 288, optional: true }
