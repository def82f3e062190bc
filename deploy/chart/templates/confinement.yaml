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
    - name: labelsBefore
      expression: oldObject.metadata.?labels.orValue({})
    - name: labelsAfter
      expression: object.metadata.?labels.orValue({})
    # A pod that the webhook missed gets its namespace's label and settings. With no hook, those can run nothing in it.
    - name: inherits
      expression: >-
        variables.isAgent && !('idlefirst.io/mode' in variables.labelsBefore) && 'idlefirst.io/mode' in variables.labelsAfter &&
        size(variables.labelsAfter) == size(variables.labelsBefore) + 1 &&
        variables.labelsBefore.all(key, key in variables.labelsAfter && variables.labelsAfter[key] == variables.labelsBefore[key]) &&
        !object.spec.?volumes.orValue([]).exists(volume, volume.name == 'idlefirst')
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
        (variables.labelsAfter == variables.labelsBefore || variables.inherits) &&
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
        ] || (variables.inherits && (key.startsWith('idlefirst.io/') || key == 'hook.idlefirst.io/mode-from')))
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: idlefirst-deletions
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  matchConditions:
    - name: idlefirst-agent
      expression: request.userInfo.username == '{{ $account }}-agent'
  validations:
    - message: an idlefirst agent may delete only a pod of its own node that has the hook, and is terminating already or ends by itself
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('-') == oldObject.spec.?nodeName.orValue('') &&
        (has(oldObject.metadata.deletionTimestamp) || has(oldObject.spec.activeDeadlineSeconds) || oldObject.spec.restartPolicy == 'Never') &&
        oldObject.spec.?volumes.orValue([]).exists(volume, volume.name == 'idlefirst')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: idlefirst-deletions
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  policyName: idlefirst-deletions
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: idlefirst-nodes
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: idlefirst-controller
      expression: request.userInfo.username == '{{ $account }}-controller'
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changed
      expression: >-
        variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) +
        variables.before.filter(key, !(key in variables.after))
  validations:
    - message: the idlefirst controller may change only a node's protection
      reason: Forbidden
      expression: >-
        variables.changed.all(key, key in ['karpenter.sh/do-not-disrupt', 'status.idlefirst.io/draining']) &&
        object.spec == oldObject.spec &&
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: idlefirst-nodes
  labels: {{- include "idlefirst.labels" (list $ "confinement") | nindent 4 }}
spec:
  policyName: idlefirst-nodes
  validationActions: [Deny]
{{- end }}
