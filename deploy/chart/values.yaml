# One image holds the agent, the controller and the hook that injected pods copy.
image:
  repository: idlefirst
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# As in a pod: [{name: my-secret}]
imagePullSecrets: []

# Judge and report, but change no pod.
dryRun: false
# The cap on any pod's idlefirst.io/drain-timeout.
maxDrainTimeout: 24h
# The cap on any pod's idlefirst.io/protect-for.
maxProtectFor: 168h
# Also publish karpenter.sh/do-not-evict, which Karpenter read before v0.32.
legacyDoNotEvict: false
# Node labels, as KEY or KEY=VALUE, that mark a node as autoscaled. Such nodes are emptied first.
# Empty means Karpenter's labels.
autoscaledNodeLabels: []

log:
  # json or plain
  format: json
  # error, warn, info, debug or trace
  level: info

agent:
  # Kill an app that outlives its own grace period after a drain. This takes CAP_KILL, the agent's only capability.
  # Without it, an app that ignores SIGTERM stays until the drain timeout.
  enforceGrace: true
  # No CPU limit: a throttled agent would report work late.
  resources:
    requests:
      cpu: 20m
      memory: 32Mi
    limits:
      memory: 128Mi
  # The agent must outlive the pods that it watches, so it tolerates every taint and is evicted last.
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  # A restart releases no pod, so many agents can be replaced at once.
  maxUnavailable: 25%
  podAnnotations: {}
  podLabels: {}
