spec:
  networkPolicyManagement: Managed
  # With no egress list, the controller's policy denies every outgoing connection.
  networkPolicy:
    ingress:
      - from:
          - podSelector:
              matchLabels: { app: brain }
        ports:
          - { protocol: TCP, port: 8080 }
          - { protocol: TCP, port: 9090 }
  volumeClaimTemplates: ${volume_claims}
  podTemplate:
    metadata:
      labels:
        app: hands
        brain-and-hands/role: ${role}
        # A mesh's proxy could not reach its control plane from here, and the pod would never be ready.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
      annotations:
        linkerd.io/inject: disabled
        # Nothing would bring back the work in a sandbox whose node was consolidated away.
        karpenter.sh/do-not-disrupt: "true"
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        sandbox.amazonaws.com/ingress-bandwidth: ${bandwidth}
        sandbox.amazonaws.com/egress-bandwidth: ${bandwidth}
        sandbox.amazonaws.com/ingress-packets-per-second: ${packet_rate}
        sandbox.amazonaws.com/egress-packets-per-second: ${packet_rate}
    spec:
      runtimeClassName: ${runtime_class}
      nodeSelector: ${node_selector}
      tolerations: ${tolerations}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A pod needs this long only while its work is being collected.
      terminationGracePeriodSeconds: 30
      imagePullSecrets: ${pull_secrets}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each resume would change the mode of every file on the volume.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: sandboxd
          image: ${sandboxd_image}
          command: [cp, /usr/local/bin/sandboxd, /opt/sandboxd/sandboxd]
          # gVisor is held to the pod's limit, and a pod has one only if every container does.
          resources: ${pod_resources}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: sandboxd, mountPath: /opt/sandboxd }
        - ${preset_container}
      containers:
        - name: hands
          image: ${image}
          command:
            - /opt/sandboxd/sandboxd
            - --root-dir=/workspace
            - --stream-chunk-size=65536
            - --shutdown-timeout=3s
            - ${token_flag}
          workingDir: /workspace
          env:
            - { name: HOME, value: /tmp }
            # An image need not have a name for user 1000, and many libraries ask for one as they load.
            - { name: USER, value: agent }
            - { name: LOGNAME, value: agent }
            # Served as metadata, so that the brain can tell this pod from a later one at its address.
            - name: SANDBOX_POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: SANDBOX_POD_UID
              valueFrom: { fieldRef: { fieldPath: metadata.uid } }
          lifecycle:
            # While bh has work to collect, it keeps a named pipe. The hook tells bh of the end, and waits for it.
            preStop:
              exec:
                command:
                  - /bin/sh
                  - -c
                  - test -p "$0" || exit 0; exec 3<>"$0"; while test -p "$0"; do echo >&3; sleep 1; done
                  - ${hold_pipe}
          startupProbe:
            httpGet: &health { path: /v1/health, port: 8080 }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          # Each probe wakes the sandbox's kernel. Asked every second, a node's idle sandboxes slow its busy ones.
          readinessProbe:
            httpGet: *health
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 5
          resources: ${hands_resources}
          securityContext: *confined
          volumeMounts:
            - { name: sandboxd, mountPath: /opt/sandboxd, readOnly: true }
            - { name: workspace, mountPath: /workspace }
            - { name: tmp, mountPath: /tmp }
            - ${input_mount}
        - ${input_container}
      # In memory, a full volume refuses the write. On disk, the kubelet would evict the pod some time later.
      volumes:
        - name: sandboxd
          emptyDir: {}
        - ${workspace_in_memory}
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: ${tmp_size}
        - ${input_volume}
