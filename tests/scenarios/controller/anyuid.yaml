# What OpenShift's `anyuid` constraint says of seccomp, for workloads' pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: anyuid}
spec:
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: idlefirst.io/mode, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    - message: seccomp may not be set
      expression: >-
        !object.spec.?securityContext.?seccompProfile.hasValue() &&
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(c, !c.?securityContext.?seccompProfile.hasValue())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: anyuid}
spec: {policyName: anyuid, validationActions: [Deny]}
