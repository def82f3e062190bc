# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: A cut job alerts for a quarter of an hour, and a restart of the agent does not
    interval: 1m
    input_series:
      - {series: 'idlefirst_jobs_cut_total{node="a", cause="timed_out"}', values: 0x9 1x40}
      - {series: 'idlefirst_jobs_cut_total{node="b", cause="no_hook"}', values: 3x9 0x40}
    alert_rule_test:
      - {alertname: IdlefirstJobsCut, eval_time: 5m, exp_alerts: []}
      - {alertname: IdlefirstJobsCut, eval_time: 40m, exp_alerts: []}
      - alertname: IdlefirstJobsCut
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cause: timed_out}
            exp_annotations:
              summary: "A busy pod was stopped on a (timed_out)"
              description: Its DrainTimedOut, DrainCutShort or DeletedWhileBusy Event names it.

  - name: A workload alerts for a cut, and for a day of held nodes
    interval: 1m
    input_series:
      - {series: 'idlefirst_terminations_total{namespace="jobs", workload="a", result="cut"}', values: 0x9 1x40}
      - {series: 'idlefirst_terminations_total{namespace="jobs", workload="b", result="clean"}', values: 0+1x50}
      - {series: 'idlefirst_workload_node_held_seconds_total{namespace="jobs", workload="a"}', values: 0+60x1600}
      - {series: 'idlefirst_workload_node_held_seconds_total{namespace="jobs", workload="b"}', values: 0+30x1600}
    alert_rule_test:
      - alertname: IdlefirstWorkCut
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: jobs, workload: a}
            exp_annotations:
              summary: jobs/a has lost work
              description: Its pod's WorkCut Event gives the cause and the fix.
      - alertname: IdlefirstWorkloadHoldsNodes
        eval_time: 26h
        exp_alerts:
          - exp_labels: {severity: info, namespace: jobs, workload: a}
            exp_annotations:
              summary: jobs/a has held a node or more for a whole day
              description: kubectl idlefirst report gives the node time.

  - name: An agent that stays down alerts, and a rollout does not
    interval: 1m
    input_series:
      - {series: 'up{job="idlefirst-agent", node="a"}', values: 1x4 0x20}
      - {series: 'up{job="idlefirst-agent", node="b"}', values: 1x14 0 0 1x8}
    alert_rule_test:
      - {alertname: IdlefirstAgentDown, eval_time: 10m, exp_alerts: []}
      - alertname: IdlefirstAgentDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "The agent on a does not answer"
              description: Hooks still drain, but the node's costs and protection are stale.

  - name: Losing every agent alerts
    interval: 1m
    input_series:
      - {series: 'up{job="idlefirst-agent", node="a"}', values: 1x20 stale}
    alert_rule_test:
      - {alertname: IdlefirstAgentsAbsent, eval_time: 20m, exp_alerts: []}
      - alertname: IdlefirstAgentsAbsent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: idlefirst-agent}
            exp_annotations:
              summary: No agent is being scraped
              description: Check the DaemonSet, and that Prometheus selects the PodMonitor.

  - name: One controller is enough, and none alerts even once its pods are gone
    interval: 1m
    input_series:
      - {series: 'up{job="idlefirst-controller", pod="a"}', values: 1x20 stale}
      - {series: 'up{job="idlefirst-controller", pod="b"}', values: 0x20 stale}
    alert_rule_test:
      - {alertname: IdlefirstControllerDown, eval_time: 20m, exp_alerts: []}
      - alertname: IdlefirstControllerDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No controller answers
              description: New pods get no hook. Afterwards, kubectl idlefirst doctor -A finds them.

  - name: An install with no controller does not alert
    interval: 1m
    input_series:
      - {series: 'up{job="idlefirst-agent", node="a"}', values: 1x30}
    alert_rule_test:
      - {alertname: IdlefirstControllerDown, eval_time: 30m, exp_alerts: []}

  - name: A pod admitted without its hook alerts
    interval: 1m
    input_series:
      - {series: 'idlefirst_controller_admissions_total{webhook="inject", outcome="injected"}', values: 0+5x20}
      - {series: 'idlefirst_controller_admissions_total{webhook="inject", outcome="failed"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: IdlefirstInjectionFailing, eval_time: 8m, exp_alerts: []}
      - alertname: IdlefirstInjectionFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Pods were admitted without the hook
              description: kubectl idlefirst doctor -A names them and the cause.

  - name: A certificate alerts in its last three days
    interval: 5m
    input_series:
      - {series: 'idlefirst_controller_certificate_expiry_timestamp_seconds', values: 266400x60}
    alert_rule_test:
      - {alertname: IdlefirstCertificateExpiring, eval_time: 2h, exp_alerts: []}
      - alertname: IdlefirstCertificateExpiring
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The webhooks' certificate ends within three days
              description: New pods will then get no hook. The controller's log says why it is not renewed.

  - name: Unknown pods alert only when that lasts
    interval: 1m
    input_series:
      - {series: 'idlefirst_pods{node="a", state="unknown"}', values: 2x40}
      - {series: 'idlefirst_pods{node="b", state="unknown"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: IdlefirstPodsUnknown, eval_time: 20m, exp_alerts: []}
      - alertname: IdlefirstPodsUnknown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "Pods on a cannot be measured"
              description: kubectl idlefirst status -A gives the reason for each.

  - name: A node that is held for days alerts, and a free one does not
    interval: 5m
    input_series:
      - {series: 'idlefirst_node_held_since_timestamp_seconds{node="a"}', values: 60x450}
      - {series: 'idlefirst_node_held_since_timestamp_seconds{node="b"}', values: 0x450}
    alert_rule_test:
      - {alertname: IdlefirstNodeHeldLong, eval_time: 35h, exp_alerts: []}
      - alertname: IdlefirstNodeHeldLong
        eval_time: 37h
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations:
              summary: "Work has held a for over 36 hours without a break"
              description: kubectl idlefirst status --nodes shows by what.

  - name: Refused writes alert, and conflicts do not
    interval: 1m
    input_series:
      - {series: 'idlefirst_api_writes_total{node="a", result="refused"}', values: 0+2x30}
      - {series: 'idlefirst_api_writes_total{node="b", result="conflict"}', values: 0+2x30}
    alert_rule_test:
      - {alertname: IdlefirstWritesFailing, eval_time: 10m, exp_alerts: []}
      - alertname: IdlefirstWritesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "The agent on a cannot write to pods"
              description: Busy pods are neither ranked nor protected. Its log has the API server's answer.

  - name: A watch that keeps failing alerts, and one failure does not
    interval: 1m
    input_series:
      - {series: 'idlefirst_watch_errors_total{node="a"}', values: 0+2x30}
      - {series: 'idlefirst_watch_errors_total{node="b"}', values: 0x17 1x12}
    alert_rule_test:
      - {alertname: IdlefirstWatchFailing, eval_time: 10m, exp_alerts: []}
      - alertname: IdlefirstWatchFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "The agent on a cannot watch pods"
              description: It misses new pods and deletions. Its log has the API server's answer.
