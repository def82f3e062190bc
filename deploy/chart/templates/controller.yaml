{{- if .Values.controller.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: idlefirst-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "idlefirst.selector" (list $ "controller") | nindent 6 }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        {{- include "idlefirst.labels" (list $ "controller") | nindent 8 }}
        {{- with .Values.controller.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.controller.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: idlefirst-controller
      {{- include "idlefirst.controller.pod" . | trim | nindent 6 }}
      {{- with .Values.controller.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- if .Values.controller.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.controller.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "idlefirst.selector" (list $ "controller") | nindent 14 }}
        {{- end }}
      terminationGracePeriodSeconds: 15
      containers:
        - name: controller
          {{- include "idlefirst.controller.container" . | nindent 10 }}
          args:
            - serve
            - --namespace={{ .Release.Namespace }}
            - --dry-run={{ .Values.dryRun }}
            - --max-drain-timeout={{ .Values.maxDrainTimeout }}
            - --image={{ include "idlefirst.image" . }}
            {{- range .Values.controller.injectPullSecrets }}
            - --image-pull-secret={{ . }}
            {{- end }}
            - --webhook-port={{ .Values.controller.webhookPort }}
            - --metrics-port={{ .Values.controller.metricsPort }}
            - --bursts={{ .Values.bursts.enabled }}
            {{- if .Values.customMetrics.enabled }}
            - --custom-metrics-port={{ .Values.customMetrics.port }}
            {{- end }}
            - --tls-secret={{ include "idlefirst.controller.secret" . }}
            - --tls-issuer={{ include "idlefirst.controller.issuer" . }}
            - --tls-lifetime={{ .Values.controller.tls.lifetime }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- include "idlefirst.presets" . | nindent 12 }}
          ports:
            - name: https
              containerPort: {{ .Values.controller.webhookPort }}
            - name: http
              containerPort: {{ .Values.controller.metricsPort }}
            {{- if .Values.customMetrics.enabled }}
            - name: custom-metrics
              containerPort: {{ .Values.customMetrics.port }}
            {{- end }}
          # It takes the place of a long first wait for the readiness probe.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          # Each call to a frozen replica holds up one of Kubernetes' own workers, so it must leave the Service within seconds.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: idlefirst-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
spec:
  selector: {{- include "idlefirst.selector" (list $ "controller") | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: https
    - name: http
      port: 9479
      targetPort: http
    {{- if .Values.customMetrics.enabled }}
    - name: custom-metrics
      port: 9444
      targetPort: custom-metrics
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: idlefirst-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "controller") | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "idlefirst.selector" (list $ "controller") | nindent 6 }}
{{- end }}
