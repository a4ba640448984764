spec:
  replicas: ${size}
  sandboxTemplateRef:
    name: ${template}
  # The default would go on handing out pods made from an older template, with an older token.
  updateStrategy: { type: Recreate }
