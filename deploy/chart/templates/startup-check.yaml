{{- if and .Values.controller.enabled .Values.controller.startupCheck (gt (int .Values.controller.replicas) 0) (include "idlefirst.runsHooks" .) }}
# The webhooks fail open, so a ready Deployment proves little. This ends once the API server really reaches them.
apiVersion: batch/v1
kind: Job
metadata:
  name: idlefirst-startup-check
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "startup-check") | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- include "idlefirst.labels" (list $ "startup-check") | nindent 8 }}
        {{- with .Values.controller.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      restartPolicy: Never
      serviceAccountName: idlefirst-controller
      {{- include "idlefirst.controller.pod" . | trim | nindent 6 }}
      containers:
        - name: check
          {{- include "idlefirst.controller.container" . | nindent 10 }}
          args: [check]
          env:
            {{- include "idlefirst.presets" . | nindent 12 }}
{{- end }}
