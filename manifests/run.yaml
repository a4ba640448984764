spec:
  schedule: ${cron}
  timeZone: ${time_zone}
  suspend: ${suspend}
  concurrencyPolicy: Forbid
  # A time that was missed by more than this is not made up for.
  startingDeadlineSeconds: 300
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 20
  jobTemplate:
    metadata:
      labels: ${labels}
      annotations: ${annotations}
    spec:
      # A later pod never repeats a turn. It collects the work of the one that died, and puts that on record.
      backoffLimit: 3
      activeDeadlineSeconds: ${deadline_seconds}
      template:
        metadata:
          labels: ${pod_labels}
          annotations:
            karpenter.sh/do-not-disrupt: "true"
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            linkerd.io/inject: disabled
        spec:
          serviceAccountName: runner
          restartPolicy: Never
          enableServiceLinks: false
          # This is the time to stop the turn, collect its work and store it.
          terminationGracePeriodSeconds: 120
          nodeSelector: ${node_selector}
          tolerations: ${tolerations}
          imagePullSecrets: ${pull_secrets}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            seccompProfile: { type: RuntimeDefault }
          initContainers:
            - name: bh
              image: ${brain_image}
              command: [cp, /usr/local/bin/bh, /opt/bh/bh]
              terminationMessagePolicy: FallbackToLogsOnError
              resources: &resources
                requests: { cpu: 25m, memory: 64Mi }
                limits: { cpu: "${cpu_limit}", memory: 1Gi }
              securityContext: &confined
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: bh, mountPath: /opt/bh }
          containers:
            - name: run
              image: ${image}
              command: [/opt/bh/bh, runs, work, --job, $(JOB), --pod, $(POD), --places, "${places}"]
              workingDir: /tmp
              env:
                - name: JOB
                  valueFrom: { fieldRef: { fieldPath: "metadata.labels['job-name']" } }
                - name: POD
                  valueFrom: { fieldRef: { fieldPath: metadata.name } }
                - { name: HOME, value: /tmp }
                - { name: PLATFORM, value: kubernetes }
                # Without credentials of its own, a run must not fall back on the node's role.
                - { name: AWS_EC2_METADATA_DISABLED, value: "true" }
                - ${environment}
              envFrom:
                - secretRef: { name: runner, optional: true }
              terminationMessagePolicy: FallbackToLogsOnError
              resources: *resources
              securityContext: *confined
              volumeMounts:
                - { name: bh, mountPath: /opt/bh, readOnly: true }
                - { name: tmp, mountPath: /tmp }
          volumes:
            - name: bh
              emptyDir: {}
            - name: tmp
              emptyDir: {}
