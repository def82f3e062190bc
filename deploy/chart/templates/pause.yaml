# `kubectl idlefirst pause` creates this ConfigMap, and `resume` deletes it. idlefirst itself may only read it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: idlefirst-pause
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "pause") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [idlefirst-pause]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: idlefirst-pause
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "pause") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: idlefirst-pause
subjects:
  - kind: ServiceAccount
    name: idlefirst-agent
    namespace: {{ .Release.Namespace }}
  {{- if .Values.controller.enabled }}
  - kind: ServiceAccount
    name: idlefirst-controller
    namespace: {{ .Release.Namespace }}
  {{- end }}
