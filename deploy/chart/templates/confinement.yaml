{{- if .Values.confinement.enabled }}
{{- $account := printf "system:serviceaccount:%s:idlefirst" .Release.Namespace }}
# RBAC can only grant "patch any pod". This narrows it to idlefirst's own annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: idlefirst-confinement
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: idlefirst-accounts
      expression: request.userInfo.username in ['{{ $account }}-agent', '{{ $account }}-controller']
  variables:
    - name: isAgent
      expression: request.userInfo.username == '{{ $account }}-agent'
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: written
      expression: variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key])
    - name: removed
      expression: variables.before.filter(key, !(key in variables.after))
  validations:
    - message: an idlefirst agent may change only the pods of its own node
      reason: Forbidden
      expression: >-
        !variables.isAgent ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('-') == oldObject.spec.?nodeName.orValue('')
    - message: idlefirst may not change a pod's spec
      reason: Forbidden
      expression: object.spec == oldObject.spec
    - message: idlefirst may not change a pod's labels, owners or finalizers
      reason: Forbidden
      expression: >-
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
        object.metadata.?generateName.orValue('') == oldObject.metadata.?generateName.orValue('')
    - message: idlefirst may change only the annotations that it publishes
      reason: Forbidden
      expression: >-
        (variables.written + variables.removed).all(key, key.startsWith('status.idlefirst.io/') || key in [
          'controller.kubernetes.io/pod-deletion-cost',
          'karpenter.sh/do-not-disrupt',
          'karpenter.sh/do-not-evict',
          'cluster-autoscaler.kubernetes.io/safe-to-evict'
        ])
    - message: the idlefirst controller may only remove annotations
      reason: Forbidden
      expression: variables.isAgent || size(variables.written) == 0
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: idlefirst-confinement
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  policyName: idlefirst-confinement
  validationActions: [Deny]
{{- end }}
