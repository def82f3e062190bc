{{- define "idlefirst.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Both take (list $ "component"). */}}
{{- define "idlefirst.selector" -}}
app.kubernetes.io/name: idlefirst
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "idlefirst.labels" -}}
{{ include "idlefirst.selector" . }}
{{- with first . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}
{{- end }}

{{/* `helm template` sees no cluster, and its hooks would be applied like any other object. */}}
{{- define "idlefirst.runsHooks" -}}
{{ if or .Values.renderHooks (lookup "v1" "Namespace" "" "kube-system") }}true{{ end }}
{{- end }}

{{/* The variable that carries the chart's presets. The kubelet reads `$$` as `$`. */}}
{{- define "idlefirst.presets" -}}
- name: IDLEFIRST_PRESETS
  value: {{ .Values.presets | default dict | toJson | replace "$" "$$" | quote }}
{{- end }}
