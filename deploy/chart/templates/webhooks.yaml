{{- if .Values.controller.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: idlefirst
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
  annotations:
    # AKS would rewrite the selectors, and the next upgrade would conflict with it.
    admissions.enforcer/disabled: "true"
webhooks:
  # A webhook's two selectors must both match, so "on the namespace or on the pod" takes two.
  - name: namespace.inject.idlefirst.io
    {{- include "idlefirst.webhook" (list $ "/inject/namespace") | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        {{- include "idlefirst.webhook.namespaces" . | nindent 8 }}
        - {key: idlefirst.io/mode, operator: Exists}
        - {key: idlefirst.io/mode, operator: NotIn, values: ["off"]}
    objectSelector:
      matchExpressions:
        - {key: idlefirst.io/mode, operator: NotIn, values: ["off"]}
  - name: pod.inject.idlefirst.io
    {{- include "idlefirst.webhook" (list $ "/inject/pod") | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        {{- include "idlefirst.webhook.namespaces" . | nindent 8 }}
        - {key: idlefirst.io/mode, operator: NotIn, values: [job, service]}
    objectSelector:
      matchExpressions:
        - {key: idlefirst.io/mode, operator: Exists}
        - {key: idlefirst.io/mode, operator: NotIn, values: ["off"]}
  {{- if and .Values.controller.holdScaleDowns (not .Values.dryRun) }}
  # These change nothing. They hold a scale-down for a moment, while its pods' costs are brought up to date.
  # They go by the template's labels, since a bare ReplicaSet need not have them itself.
  {{- $labels := "object.spec.template.metadata.labels" }}
  - name: namespace.scale-down.idlefirst.io
    {{- include "idlefirst.webhook.scaleDown" (list $ "replicasets") | nindent 4 }}
      - name: not-off
        expression: "!('idlefirst.io/mode' in {{ $labels }}) || {{ $labels }}['idlefirst.io/mode'] != 'off'"
    namespaceSelector:
      matchExpressions:
        {{- include "idlefirst.webhook.namespaces" . | nindent 8 }}
        - {key: idlefirst.io/mode, operator: In, values: [job, service]}
  - name: pod.scale-down.idlefirst.io
    {{- include "idlefirst.webhook.scaleDown" (list $ "replicasets") | nindent 4 }}
      - name: labelled
        expression: "'idlefirst.io/mode' in {{ $labels }} && {{ $labels }}['idlefirst.io/mode'] != 'off'"
    namespaceSelector:
      matchExpressions:
        {{- include "idlefirst.webhook.namespaces" . | nindent 8 }}
        - {key: idlefirst.io/mode, operator: NotIn, values: [job, service]}
  # For an HPA or `kubectl scale` on a bare ReplicaSet. A Scale has no labels to select by.
  - name: scale.scale-down.idlefirst.io
    {{- include "idlefirst.webhook.scaleDown" (list $ "replicasets/scale") | nindent 4 }}
    namespaceSelector:
      matchExpressions: {{- include "idlefirst.webhook.namespaces" . | nindent 8 }}
  {{- end }}
  {{- if and .Values.controller.evictionGuard (not .Values.dryRun) }}
  # It lets a working pod keep its own grace period when Cluster Autoscaler evicts it.
  - name: keep-grace.idlefirst.io
    {{- include "idlefirst.webhook" (list $ "/keep-grace" 2) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: {{- include "idlefirst.webhook.namespaces" . | nindent 8 }}
    matchConditions:
      - name: sets-the-grace
        expression: has(object.deleteOptions) && has(object.deleteOptions.gracePeriodSeconds)
  {{- end }}
  # It matches only the startup check's own dry run.
  - name: check.idlefirst.io
    {{- include "idlefirst.webhook" (list $ "/check") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: default
    matchConditions:
      - name: startup-check
        expression: request.name == 'idlefirst-startup-check' && request.dryRun
{{- if .Values.controller.evictionGuard }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: idlefirst
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
  annotations:
    # AKS would rewrite the selectors, and the next upgrade would conflict with it.
    admissions.enforcer/disabled: "true"
webhooks:
  # No objectSelector: it would see the Eviction's labels, not the pod's.
  - name: guard.idlefirst.io
    {{- include "idlefirst.webhook" (list $ "/guard") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: {{- include "idlefirst.webhook.namespaces" . | nindent 8 }}
{{- end }}
{{- end }}
