dryRun: true
agent:
  enforceGrace: false
  priorityClassName: ""
  tolerations: []
