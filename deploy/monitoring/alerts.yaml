# Prometheus rules. They expect the labels that the chart's PodMonitor gives: see docs/monitoring.md.
groups:
  - name: idlefirst
    rules:
      - alert: IdlefirstJobsCut
        expr: sum by (node, cause) (increase(idlefirst_jobs_cut_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A busy pod was stopped on {{ $labels.node }} ({{ $labels.cause }})"
          description: Its DrainTimedOut, DrainCutShort or DeletedWhileBusy Event names it.

      - alert: IdlefirstWorkCut
        expr: sum by (namespace, workload) (increase(idlefirst_terminations_total{result="cut"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.workload }} has lost work"
          description: Its pod's WorkCut Event gives the cause and the fix.

      - alert: IdlefirstWorkloadHoldsNodes
        expr: sum by (namespace, workload) (rate(idlefirst_workload_node_held_seconds_total[1h])) > 0.99
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.workload }} has held a node or more for a whole day"
          description: kubectl idlefirst report gives the node time.

      - alert: IdlefirstAgentDown
        expr: max by (node) (up{job="idlefirst-agent"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer"
          description: Hooks still drain, but the node's costs and protection are stale.

      - alert: IdlefirstAgentsAbsent
        expr: absent(up{job="idlefirst-agent"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No agent is being scraped
          description: Check the DaemonSet, and that Prometheus selects the PodMonitor.

      # Only where a controller has run in the last day, since the chart can leave it out.
      - alert: IdlefirstControllerDown
        expr: |
          count(max_over_time(up{job="idlefirst-controller"}[1d]))
          unless on () (max(up{job="idlefirst-controller"}) == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller answers
          description: New pods get no hook. Afterwards, kubectl idlefirst doctor -A finds them.

      - alert: IdlefirstInjectionFailing
        expr: sum(increase(idlefirst_controller_admissions_total{webhook="inject", outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Pods were admitted without the hook
          description: kubectl idlefirst doctor -A names them and the cause.

      - alert: IdlefirstCertificateExpiring
        expr: min(idlefirst_controller_certificate_expiry_timestamp_seconds) - time() < 3 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The webhooks' certificate ends within three days
          description: New pods will then get no hook. The controller's log says why it is not renewed.

      - alert: IdlefirstPodsUnknown
        expr: sum by (node) (idlefirst_pods{state="unknown"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pods on {{ $labels.node }} cannot be measured"
          description: kubectl idlefirst status -A gives the reason for each.

      - alert: IdlefirstNodeHeldLong
        expr: time() - max by (node) (idlefirst_node_held_since_timestamp_seconds > 0) > 36 * 3600
        labels: {severity: info}
        annotations:
          summary: "Work has held {{ $labels.node }} for over 36 hours without a break"
          description: kubectl idlefirst status --nodes shows by what.

      - alert: IdlefirstWritesFailing
        expr: sum by (node) (rate(idlefirst_api_writes_total{result=~"refused|unavailable"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot write to pods"
          description: Busy pods are neither ranked nor protected. Its log has the API server's answer.

      - alert: IdlefirstWatchFailing
        expr: sum by (node) (rate(idlefirst_watch_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot watch pods"
          description: It misses new pods and deletions. Its log has the API server's answer.
