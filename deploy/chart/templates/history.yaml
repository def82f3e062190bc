# The agents keep the history of `kubectl idlefirst report` in these ConfigMaps, and may touch no other.
# Helm does not own them, so they outlast a rollback and an uninstall.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: idlefirst-history
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "agent") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
    resourceNames:
      {{- range until 64 }}
      - idlefirst-history-{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: idlefirst-history
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "agent") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: idlefirst-history
subjects:
  - kind: ServiceAccount
    name: idlefirst-agent
    namespace: {{ .Release.Namespace }}
