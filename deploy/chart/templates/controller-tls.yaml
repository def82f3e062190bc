{{- if .Values.controller.enabled }}
{{- $certManager := .Values.controller.tls.certManager }}
{{- if $certManager.enabled }}
{{- if not $certManager.issuerRef }}
# A long-lived authority, so that renewing the server's certificate leaves the CA bundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: idlefirst-self-signed
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: idlefirst-authority
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
spec:
  isCA: true
  commonName: idlefirst authority
  duration: 87600h0m0s
  secretName: idlefirst-authority
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: idlefirst-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: idlefirst-authority
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
spec:
  ca:
    secretName: idlefirst-authority
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: idlefirst-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
spec:
  dnsNames: [idlefirst-controller.{{ .Release.Namespace }}.svc]
  secretName: {{ include "idlefirst.controller.secret" . }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  usages: [digital signature, server auth]
  issuerRef: {{ $certManager.issuerRef | default (dict "kind" "Issuer" "name" "idlefirst-authority") | toJson }}
{{- else if not .Values.controller.tls.existingSecret }}
# The controller fills it. The chart makes it, so that uninstalling removes it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "idlefirst.controller.secret" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
type: Opaque
{{- end }}
{{- end }}
