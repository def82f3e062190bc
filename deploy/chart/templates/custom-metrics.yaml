{{- if .Values.customMetrics.enabled }}
{{- if not .Values.controller.enabled }}
{{- fail "customMetrics.enabled needs controller.enabled: the controller serves the metrics" }}
{{- end }}
{{- range (lookup "apiregistration.k8s.io/v1" "APIService" "" "").items }}
{{- if and (eq (dig "spec" "group" "" .) "custom.metrics.k8s.io") (ne (dig "spec" "service" "name" "" .) "idlefirst-controller") }}
{{- fail (printf "another server has the APIService %s, and a cluster can have only one for custom metrics: set customMetrics.enabled=false, and let that server read idlefirst's metrics from Prometheus" .metadata.name) }}
{{- end }}
{{- end }}
# It leaves caBundle out: the controller writes that.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta2.custom.metrics.k8s.io
  labels: {{- include "idlefirst.labels" (list $ "custom-metrics") | nindent 4 }}
spec:
  group: custom.metrics.k8s.io
  version: v1beta2
  groupPriorityMinimum: 100
  # HPAs ask only the preferred version. Should another server come, its HPAs go on working.
  versionPriority: 1
  service:
    name: idlefirst-controller
    namespace: {{ .Release.Namespace }}
    port: 9444
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: idlefirst-custom-metrics
  labels: {{- include "idlefirst.labels" (list $ "custom-metrics") | nindent 4 }}
rules:
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1beta2.custom.metrics.k8s.io]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: idlefirst-custom-metrics
  labels: {{- include "idlefirst.labels" (list $ "custom-metrics") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: idlefirst-custom-metrics
subjects:
  - kind: ServiceAccount
    name: idlefirst-controller
    namespace: {{ .Release.Namespace }}
---
# To read which authority signs the aggregator's certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: idlefirst-custom-metrics
  namespace: kube-system
  labels: {{- include "idlefirst.labels" (list $ "custom-metrics") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: idlefirst-controller
    namespace: {{ .Release.Namespace }}
{{- end }}
