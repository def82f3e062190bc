# The public names of every release. A release adds its own, and none is taken out without a step in CHANGELOG.md.
label: idlefirst.io/mode
modes: [job, service, "off"]
settings:
  [idlefirst.io/preset, idlefirst.io/port, idlefirst.io/containers, idlefirst.io/cpu, idlefirst.io/gauge,
   idlefirst.io/connections, idlefirst.io/process, idlefirst.io/holds, idlefirst.io/stop, idlefirst.io/stop-headers,
   idlefirst.io/stop-body, idlefirst.io/drain-until, idlefirst.io/idle-after, idlefirst.io/endpoint-wait,
   idlefirst.io/drain-timeout, idlefirst.io/protect-for, idlefirst.io/pack, idlefirst.io/rank, idlefirst.io/burst-cpu,
   idlefirst.io/busy-until, idlefirst.io/calls, idlefirst.io/exec, idlefirst.io/exec-every, idlefirst.io/gauge-headers,
   idlefirst.io/max-drain-timeout, idlefirst.io/max-protect-for, idlefirst.io/pre-stop, idlefirst.io/protect-after,
   idlefirst.io/requests]
annotations:
  [status.idlefirst.io/state, status.idlefirst.io/detail, controller.kubernetes.io/pod-deletion-cost,
   karpenter.sh/do-not-disrupt, cluster-autoscaler.kubernetes.io/safe-to-evict, karpenter.sh/do-not-evict,
   status.idlefirst.io/burst, hook.idlefirst.io/injection, doctor.idlefirst.io/ignore, control.idlefirst.io/adopting,
   control.idlefirst.io/reason, control.idlefirst.io/released, hook.idlefirst.io/mode-from,
   status.idlefirst.io/draining]
routes:
  agent:
    [/v1/pods, "/v1/pods/{namespace}/{name}", "/v1/pods/{namespace}/{name}/drain",
     "/v1/pods/{namespace}/{name}/release", "/v1/pods/{namespace}/{name}/report", "/v1/load/{namespace}", /metrics,
     /healthz, /readyz, "/v1/pods/{namespace}/{name}/observe", "/v1/scale-down/{namespace}/{replica_set}",
     /v1/workloads]
  controller:
    [/inject/pod, /inject/namespace, /guard, /check, /apis/custom.metrics.k8s.io, /apis/custom.metrics.k8s.io/v1beta2,
     "/apis/custom.metrics.k8s.io/v1beta2/namespaces/{namespace}/pods/{pod}/{metric}", /metrics, /healthz, /readyz,
     /scale-down]
  sidecar: [/v1/holds]
metrics:
  [idlefirst_pods, idlefirst_busy, idlefirst_in_flight, idlefirst_cpu_demand_cores, idlefirst_draining_pods,
   idlefirst_protected_pods, idlefirst_bursting_pods, idlefirst_node_held_seconds_total,
   idlefirst_node_held_since_timestamp_seconds, idlefirst_drains_total, idlefirst_drain_duration_seconds,
   idlefirst_busy_deletions_total, idlefirst_jobs_cut_total, idlefirst_grace_kills_total, idlefirst_source_errors_total,
   idlefirst_api_writes_total, idlefirst_watch_errors_total, idlefirst_controller_admissions_total,
   idlefirst_controller_admission_duration_seconds, idlefirst_controller_managed_pods,
   idlefirst_controller_certificate_expiry_timestamp_seconds, idlefirst_controller_certificate_errors_total,
   idlefirst_controller_sweeps_total, idlefirst_controller_sweep_errors_total, idlefirst_terminations_total,
   idlefirst_workload_node_held_seconds_total]
events:
  [Warning InvalidPolicy, Warning SettingNotApplied, Warning WorkUnknown, Warning HookMissing, Warning InjectionFailed,
   Warning KeySetByOthers, Warning ProtectionExpired, Warning ProtectionSwept, Normal ProtectionHandedOver,
   Normal EvictionRefused, Warning DeletedWhileBusy, Normal Draining, Normal Drained, Warning DrainTimedOut,
   Warning DrainCutShort, Warning StopFailed, Warning StopNotHandled, Normal GraceEnforced, Warning GraceNotEnforced,
   Normal BurstStarted, Normal BurstDeferred, Normal BurstEnded, Warning BurstRefused, Normal Adopted,
   Normal DrainUnverified, Normal Held, Normal HoldEnded, Normal Resumed, Warning NeverIdle, Warning Paused,
   Warning Released, Warning WorkCut]
chartValues:
  [image.repository, image.tag, image.pullPolicy, imagePullSecrets, dryRun, maxDrainTimeout, maxProtectFor,
   legacyDoNotEvict, autoscaledNodeLabels, log.format, log.level, agent.enforceGrace, agent.maxUnavailable,
   agent.tolerations, agent.priorityClassName, agent.resources, agent.nodeSelector, agent.affinity,
   agent.podAnnotations, agent.podLabels, controller.enabled, controller.replicas, controller.evictionGuard,
   controller.excludeNamespaces, controller.webhookTimeoutSeconds, controller.injectPullSecrets,
   controller.startupCheck, controller.tls.lifetime, controller.tls.existingSecret, controller.tls.certManager.enabled,
   controller.tls.certManager.issuerRef, controller.hostNetwork, controller.webhookPort, controller.metricsPort,
   controller.priorityClassName, controller.resources, controller.nodeSelector, controller.tolerations,
   controller.affinity, controller.podAnnotations, controller.podLabels, bursts.enabled, bursts.shrinkAfter,
   customMetrics.enabled, customMetrics.port, podMonitor.enabled, podMonitor.interval, podMonitor.labels,
   confinement.enabled, renderHooks, agent.seLinuxOptions]
presets:
  [celery, dramatiq, gunicorn, nginx, php-fpm, puma, rq, sidekiq, airflow, laravel, bullmq, temporal, github-runner,
   gitlab-runner, buildkite, selenium, jupyter, vllm, tgi, triton, spring, uvicorn, hypercorn, daphne, granian,
   waitress, haproxy, envoy]
checks:
  [not-installed, no-agent, controller-down, misplaced, mistyped, cannot-inject, no-hook, burst-under-hpa,
   unknown-state, drain-capped, cpu-only, no-stop, preset-fits, hand-set-protection, rival-cost, recreate-rollout,
   ordered-statefulset, quota-stall, job-runs-twice, tolerates-disruption, node-deadline, long-hold, token-expiry,
   paused, metrics-clash, lingers, work-unseen, never-idle, pre-stop-unclear]
# What the help of each command of the plugin offers.
commands:
  status:
    [-n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group, --request-timeout, --nodes, -A,
     --all-namespaces, -l, --selector, -w, --watch, -o, --output, wide, json, yaml]
  why:
    [-n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group, --request-timeout, -o, --output,
     json, yaml]
  doctor:
    [-n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group, --request-timeout, -f, --filename,
     -A, --all-namespaces, --ignore, --fail-on, error, warning, --held-for, -o, --output, json, yaml]
  presets:
    [-o, --output, json, yaml]
  inject:
    [-f, --filename, -o, --output, json, yaml, --image, IDLEFIRST_IMAGE, --image-pull-secret, --max-drain-timeout]
  uninject:
    [-f, --filename, -o, --output, json, yaml]
  completion:
    [bash, elvish, fish, powershell, zsh]
  report:
    [-A, --all-namespaces, -o, --output, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group,
     --request-timeout]
  adopt:
    [--mode, --set, --dry-run, -o, --output, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as,
     --as-group, --request-timeout]
  hold:
    [--for, --reason, --dry-run, -o, --output, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as,
     --as-group, --request-timeout]
  unhold:
    [--dry-run, -o, --output, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group,
     --request-timeout]
  release:
    [-y, --yes, --dry-run, -o, --output, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group,
     --request-timeout]
  pause:
    [--dry-run, -o, --output, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group,
     --request-timeout]
  resume:
    [--dry-run, -o, --output, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group,
     --request-timeout]
  demo:
    [--image, --job-length, -n, --namespace, --kubeconfig, --context, --cluster, --user, --as, --as-group,
     --request-timeout]
# JSON with every field that it can have.
json:
  detail:
    v: 1
    state: busy
    since: "2026-01-01T00:00:00Z"
    why: "gauge: 1"
    seenBusy: true
    workStep: 2
    node: {fate: staying, autoscaled: true, fullness: 3, age: 1, hash: 7}
    protection: &protection {status: held, since: "2026-01-01T00:00:00Z", until: "2026-01-02T00:00:00Z"}
    deferred: true
    rankedAs: idle
    <<: &findings
      {recognised: celery, uncounted: why, suggestedCpu: 80m, finishesOnTerm: true, drainCapSeconds: 60, lapsedRelease: x,
       rankedByKarpenter: true}
    left: [controller.kubernetes.io/pod-deletion-cost]
    released: {abc: "2026-01-01T01:00:00Z"}
  burst: &burst {v: 1, container: app, from: 100m, to: 900m, loaded: true}
  podList:
    heldSince: "2026-01-01T00:00:00Z"
    pods:
      - namespace: jobs
        name: worker
        uid: u
        state: busy
        since: "2026-01-01T00:00:00Z"
        reason: "gauge: 1"
        mode: job
        readings: {cpu: pending, gauge: {count: 1.5}, connections: {failed: why}, process: pending, holds: pending,
                   requests: pending, calls: pending, exec: pending, pool: pending}
        publishedState: idle
        cost: 5
        protected: true
        protection: *protection
        hooked: true
        drain: {since: "2026-01-01T01:00:00Z", released: [app]}
        lingers: why
        <<: *findings
        problems: [text]
        cpuUseCores: 0.5
        cpuDemandCores: 1.5
        burst: {loaded: true, raised: *burst, deferred: true, refused: why}
  loadList: {pods: [{uid: u, busy: true, inFlight: 1.5, cpuDemandCores: 0.5}]}
  tallyList:
    since: "2026-01-01T00:00:00Z"
    dryRun: true
    workloads:
      - {namespace: jobs, kind: Deployment, name: worker, clean: 1, cut: 1, unverified: 1, deletedWhileBusy: 1,
         drainSeconds: 1.5, nodeHeldSeconds: 1.5}
