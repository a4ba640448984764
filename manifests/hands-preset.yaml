# Puts a preset's program beside sandboxd. The brain's image has it, checked against its pinned digest.
name: preset
image: ${brain_image}
command: [cp, "${program}", /opt/sandboxd/]
terminationMessagePolicy: FallbackToLogsOnError
resources: ${resources}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: sandboxd, mountPath: /opt/sandboxd }
