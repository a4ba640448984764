version: 0.1
log:
  level: warn
storage:
  filesystem:
    rootdirectory: "@STATE@/data/registry"
  delete:
    enabled: true
http:
  addr: ":5000"
  secret: lab
