{{/* What the controller's pods and the two hook Jobs' have in common. It passes restricted Pod Security. */}}
{{- define "idlefirst.controller.pod" -}}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.controller.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.controller.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
dnsPolicy: Default
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "idlefirst.controller.container" -}}
image: {{ include "idlefirst.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command:
  - /idlefirst-controller
  - --log-format={{ .Values.log.format }}
  - --log-level={{ .Values.log.level }}
resources: {{- toYaml .Values.controller.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "idlefirst.controller.secret" -}}
{{- $tls := .Values.controller.tls -}}
{{- if and $tls.existingSecret $tls.certManager.enabled -}}
{{- fail "set controller.tls.existingSecret or controller.tls.certManager.enabled, not both" -}}
{{- end -}}
{{ $tls.existingSecret | default (ternary "idlefirst-controller-cert-manager" "idlefirst-controller-tls" $tls.certManager.enabled) }}
{{- end }}

{{- define "idlefirst.controller.issuer" -}}
{{ if or .Values.controller.tls.existingSecret .Values.controller.tls.certManager.enabled }}external{{ else }}controller{{ end }}
{{- end }}

{{/* Takes (list $ "path"), and then the most seconds to wait if that is less than usual. It leaves caBundle out: the controller writes that. */}}
{{- define "idlefirst.webhook" -}}
admissionReviewVersions: [v1]
clientConfig:
  service:
    name: idlefirst-controller
    namespace: {{ (first .).Release.Namespace }}
    path: {{ index . 1 }}
    port: 443
failurePolicy: Ignore
sideEffects: NoneOnDryRun
{{- $usual := (first .).Values.controller.webhookTimeoutSeconds }}
timeoutSeconds: {{ if eq (len .) 3 }}{{ min $usual (last .) }}{{ else }}{{ $usual }}{{ end }}
{{- end }}

{{- define "idlefirst.webhook.namespaces" -}}
- key: kubernetes.io/metadata.name
  operator: NotIn
  values: {{ concat (list "kube-system" .Release.Namespace) .Values.controller.excludeNamespaces | uniq | toJson }}
{{- end }}

{{/* Takes (list $ "resource"). It ends within the match conditions, for the caller to go on. */}}
{{- define "idlefirst.webhook.scaleDown" -}}
{{ include "idlefirst.webhook" (list (first .) "/scale-down" 2) }}
rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [{{ last . }}], operations: [UPDATE], scope: Namespaced}
matchConditions:
  # A Scale leaves out a count of zero.
  - name: some-pods-go
    expression: >-
      has(object.spec.replicas) && has(oldObject.spec.replicas)
      && object.spec.replicas > 0 && object.spec.replicas < oldObject.spec.replicas
  # A write that is bound to end in a conflict is not worth a call.
  - name: no-conflict
    expression: >-
      !has(object.metadata.resourceVersion) || object.metadata.resourceVersion == oldObject.metadata.resourceVersion
{{- end }}
