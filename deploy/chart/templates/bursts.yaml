{{- $raises := and .Values.bursts.enabled (not .Values.dryRun) }}
# With bursts off, a request that was raised earlier must still be put back.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: idlefirst-bursts
  labels: {{- include "idlefirst.labels" (list $ "bursts") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  {{- if .Values.bursts.enabled }}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: idlefirst-bursts
  labels: {{- include "idlefirst.labels" (list $ "bursts") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: idlefirst-bursts
subjects:
  - kind: ServiceAccount
    name: idlefirst-agent
    namespace: {{ .Release.Namespace }}
{{- if .Values.controller.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: idlefirst-controller-bursts
  labels: {{- include "idlefirst.labels" (list $ "bursts") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  {{- if $raises }}
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: idlefirst-controller-bursts
  labels: {{- include "idlefirst.labels" (list $ "bursts") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: idlefirst-controller-bursts
subjects:
  - kind: ServiceAccount
    name: idlefirst-controller
    namespace: {{ .Release.Namespace }}
{{- end }}
{{- if .Values.confinement.enabled }}
{{- $account := printf "system:serviceaccount:%s:idlefirst" .Release.Namespace }}
---
# RBAC can only grant "resize any pod". This narrows it to the CPU request of a pod that asked for bursts.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: idlefirst-resize-confinement
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
  matchConditions:
    - name: idlefirst-accounts
      expression: request.userInfo.username in ['{{ $account }}-agent', '{{ $account }}-controller']
  variables:
    - name: isAgent
      expression: request.userInfo.username == '{{ $account }}-agent'
    - name: annotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: before
      expression: dyn(oldObject.spec)
    - name: after
      expression: dyn(object.spec)
    - name: raises
      expression: >-
        variables.after.containers.exists(new, variables.before.containers.exists(old, old.name == new.name &&
          quantity(new.?resources.?requests.?cpu.orValue('0')).isGreaterThan(quantity(old.?resources.?requests.?cpu.orValue('0')))))
  validations:
    {{- if not $raises }}
    - message: with bursts off, idlefirst may only put a request back
      reason: Forbidden
      expression: "!variables.raises"
    {{- end }}
    - message: an idlefirst agent may resize only the pods of its own node
      reason: Forbidden
      expression: >-
        !variables.isAgent ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('-') == oldObject.spec.?nodeName.orValue('')
    - message: the idlefirst controller may only lower the request of a pod that has no node
      reason: Forbidden
      expression: variables.isAgent || (oldObject.spec.?nodeName.orValue('') == '' && !variables.raises)
    - message: idlefirst may resize only a pod that records a burst, and raise only one that sets burst-cpu
      reason: Forbidden
      expression: >-
        'status.idlefirst.io/burst' in variables.annotations &&
        (!variables.raises || 'idlefirst.io/burst-cpu' in variables.annotations)
    - message: idlefirst may resize nothing but a container's CPU request
      reason: Forbidden
      expression: >-
        variables.after.?initContainers.orValue([]) == variables.before.?initContainers.orValue([]) &&
        variables.after.?resources.orValue({}) == variables.before.?resources.orValue({}) &&
        variables.after.containers.all(new, variables.before.containers.exists(old, old.name == new.name &&
          new.?resizePolicy.orValue([]) == old.?resizePolicy.orValue([]) &&
          new.?resources.?limits.orValue({}) == old.?resources.?limits.orValue({}) &&
          new.?resources.?requests.?memory.orValue('') == old.?resources.?requests.?memory.orValue('')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: idlefirst-resize-confinement
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  policyName: idlefirst-resize-confinement
  validationActions: [Deny]
{{- end }}
