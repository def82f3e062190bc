{{- $classes := list }}
{{- range list .Values.agent.priorityClassName .Values.controller.priorityClassName }}
{{- if hasPrefix "system-" . }}{{ $classes = append $classes . }}{{ end }}
{{- end }}
{{- if $classes }}
# GKE admits a pod of a critical priority class only where a quota names that class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: idlefirst-critical-pods
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "agent") | nindent 4 }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq $classes | toJson }}}
{{- end }}
