{{- /* These exist only while `helm uninstall` runs, after the agents and their permissions have been deleted. */}}
{{- define "idlefirst.uninstall.metadata" -}}
name: idlefirst-uninstall
labels: {{- include "idlefirst.labels" (list $ "uninstall") | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if include "idlefirst.runsHooks" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "idlefirst.uninstall.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "idlefirst.uninstall.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "idlefirst.uninstall.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: idlefirst-uninstall
subjects:
  - kind: ServiceAccount
    name: idlefirst-uninstall
    namespace: {{ .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "idlefirst.uninstall.metadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "idlefirst.labels" (list $ "uninstall") | nindent 8 }}
        {{- with .Values.controller.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      restartPolicy: Never
      serviceAccountName: idlefirst-uninstall
      {{- include "idlefirst.controller.pod" . | trim | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "idlefirst.controller.container" . | nindent 10 }}
          args: [uninstall, --namespace={{ .Release.Namespace }}]
{{- end }}
