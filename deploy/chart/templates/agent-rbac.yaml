apiVersion: v1
kind: ServiceAccount
metadata:
  name: idlefirst-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "agent") | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: idlefirst-agent
  labels: {{- include "idlefirst.labels" (list $ "agent") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch{{ if .Values.agent.enforceGrace }}, delete{{ end }}]
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [list, watch]
  # A spot notice and an expiry are Events about the Node. An agent reads them only while its node is leaving.
  # At its start it also reads the Events of the few pods that the kubelet may be stopping with no other sign.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # On OpenShift, the host's network and processes take this. Elsewhere it means nothing.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: idlefirst-agent
  labels: {{- include "idlefirst.labels" (list $ "agent") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: idlefirst-agent
subjects:
  - kind: ServiceAccount
    name: idlefirst-agent
    namespace: {{ .Release.Namespace }}
