# One image holds the agent, the controller and the hook that injected pods copy.
image:
  repository: idlefirst
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# As in a pod: [{name: my-secret}]
imagePullSecrets: []

# Measure and report, but change no pod.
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
# Where jobs hold an autoscaled node in turn, pods that can be drained begin no new protection until the node has been
# unprotected for this long. 0s turns that off.
consolidationWindow:
  # Karpenter keeps its last answer for 5 minutes, and then takes 25 s to decide.
  karpenter: 6m
  # For the other nodes in autoscaledNodeLabels. It must be above the sum of Cluster Autoscaler's
  # --unremovable-node-recheck-timeout and --scale-down-unneeded-time. It needs controller.evictionGuard.
  clusterAutoscaler: 16m
# Render the hook Jobs under `helm template` too, for a tool that runs Helm's hooks itself, such as Argo CD 3.4.
renderHooks: false
# Your own presets, by name. docs/presets.md describes their fields.
presets: {}

log:
  # json or plain
  format: json
  # error, warn, info, debug or trace
  level: info

agent:
  # Kill an app that outlives its own grace period after a drain. This takes CAP_KILL, the agent's only capability.
  # Without it, an app that ignores SIGTERM stays until the drain timeout.
  enforceGrace: true
  # As in a pod. Where SELinux is enforced, the agent needs a type that may signal the processes of other containers.
  seLinuxOptions: {}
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

# A second container in the agent's pod. It reads pods' sockets, wait states and logs, and gives the agent only counts.
reader:
  # It runs as root with SYS_PTRACE, SYS_ADMIN and DAC_READ_SEARCH. Without it, most presets see only CPU, and
  # log-start, requests and calls are unknown.
  enabled: true
  # The kubelet's podLogsDir.
  podLogsDir: /var/log/pods
  resources:
    requests:
      cpu: 10m
      memory: 16Mi
    limits:
      memory: 128Mi

# The injection webhook, the eviction guard and the sweeper. Without it, use `kubectl idlefirst inject`.
controller:
  enabled: true
  replicas: 2
  # Refuse, with 429, an eviction that would lose work.
  evictionGuard: true
  # Hold a ReplicaSet's scale-down for 2 s at most, while the costs of its pods are brought up to date.
  holdScaleDowns: true
  # The webhooks never see these namespaces, nor kube-system and the release's own.
  excludeNamespaces: []
  # How long the API server waits for a webhook before it goes on without it.
  webhookTimeoutSeconds: 5
  # Names of pull secrets to add to injected pods, for a private image. Each must exist in the pod's namespace.
  injectPullSecrets: []
  # Make an install or upgrade wait until the API server reaches the webhooks.
  startupCheck: true
  tls:
    # Of the certificates that the controller makes for itself. Each is replaced after two thirds of it.
    lifetime: 2160h
    # Serve this Secret's tls.crt, tls.key and ca.crt instead. It must be for idlefirst-controller.NAMESPACE.svc.
    existingSecret: ""
    certManager:
      # Let cert-manager issue the certificate instead.
      enabled: false
      # As in a Certificate. Empty means an authority of the chart's own.
      issuerRef: {}
  # For clusters whose API server cannot reach pod addresses, such as EKS with an overlay network.
  hostNetwork: false
  webhookPort: 9443
  # For /metrics, /healthz, /readyz and /v1/in-flight.
  metricsPort: 9479
  # These, the node selector, tolerations and pod labels also apply to the startup check and the uninstall Job.
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 256Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  podLabels: {}

bursts:
  # Raise the CPU request of a loaded pod that sets idlefirst.io/burst-cpu. It needs Kubernetes 1.33.
  enabled: false
  # The quiet time after which a raised request goes back.
  shrinkAfter: 10m

customMetrics:
  # Serve custom.metrics.k8s.io for HPAs. A cluster has only one such server: leave it off beside prometheus-adapter.
  enabled: false
  # The controller's port for it, which the API server must reach.
  port: 9444

podMonitor:
  # Have the Prometheus Operator scrape the agents and the controller. It needs the operator's CRDs.
  enabled: false
  interval: 30s
  # Those that your Prometheus selects PodMonitors by, such as {release: kube-prometheus-stack}.
  labels: {}

confinement:
  # A ValidatingAdmissionPolicy that lets idlefirst change only its own annotations, and an agent only on its own node.
  # It needs Kubernetes 1.30.
  enabled: true
