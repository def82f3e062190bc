{{- if .Values.controller.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: idlefirst-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: idlefirst-controller
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch{{ if not .Values.dryRun }}, patch{{ end }}]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [idlefirst]
    verbs: [get, list, watch, patch]
  # For the startup check: a dry run on a pod that does not exist.
  - apiGroups: [""]
    resources: [pods/eviction]
    resourceNames: [idlefirst-startup-check]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: idlefirst-controller
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: idlefirst-controller
subjects:
  - kind: ServiceAccount
    name: idlefirst-controller
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: idlefirst-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "idlefirst.controller.secret" . | quote }}]
    verbs: [get, list, watch{{ if eq (include "idlefirst.controller.issuer" .) "controller" }}, create, update, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: idlefirst-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: idlefirst-controller
subjects:
  - kind: ServiceAccount
    name: idlefirst-controller
    namespace: {{ .Release.Namespace }}
{{- end }}
