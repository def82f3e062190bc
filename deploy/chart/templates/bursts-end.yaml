{{- /* An upgrade that ends bursts also ends the agents' right to resize. This Job puts back what they had raised. */}}
{{- define "idlefirst.endBursts.metadata" -}}
name: idlefirst-end-bursts
labels: {{- include "idlefirst.labels" (list $ "bursts") | nindent 2 }}
annotations:
  helm.sh/hook: post-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if and .Release.IsUpgrade (or .Values.dryRun (not .Values.bursts.enabled)) }}
{{- if lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "idlefirst-bursts" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "idlefirst.endBursts.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "idlefirst.endBursts.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "idlefirst.endBursts.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: idlefirst-end-bursts
subjects:
  - kind: ServiceAccount
    name: idlefirst-end-bursts
    namespace: {{ .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "idlefirst.endBursts.metadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "idlefirst.labels" (list $ "bursts") | nindent 8 }}
        {{- with .Values.controller.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      restartPolicy: Never
      serviceAccountName: idlefirst-end-bursts
      {{- include "idlefirst.controller.pod" . | trim | nindent 6 }}
      containers:
        - name: end-bursts
          {{- include "idlefirst.controller.container" . | nindent 10 }}
          args: [end-bursts]
{{- end }}
{{- end }}
