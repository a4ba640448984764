# Commands have /input mounted read-only. Only this container can write to it, when the operator runs tar here.
# It listens on no port, and shares no process with the commands.
container:
  name: input
  image: ${sandboxd_image}
  command: [/bin/sh, -c, "trap exit TERM; while :; do sleep 86400 & wait; done"]
  resources: ${resources}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: { drop: [ALL] }
  volumeMounts:
    - { name: input, mountPath: /input }
mount: { name: input, mountPath: /input, readOnly: true }
volume:
  name: input
  emptyDir: {}
