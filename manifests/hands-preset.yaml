# Puts a preset's program beside sandboxd. The brain's image has it, checked against its pinned digest.
name: preset
image: ${brain_image}
command:
  - /bin/sh
  - -c
  - test -f "$0" || { echo "BRAIN_IMAGE lacks $0; make it with bh image push, beside bh.toml"; exit 1; }; cp "$0" "$1"
  - ${from}
  - ${to}
terminationMessagePolicy: FallbackToLogsOnError
resources: ${resources}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: sandboxd, mountPath: /opt/sandboxd }
