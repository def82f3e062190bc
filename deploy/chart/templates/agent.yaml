{{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- if ne $level "privileged" }}
{{- fail (printf "the agent needs the host's network and processes, which the Pod Security level %s forbids: kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged" $level .Release.Namespace) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: idlefirst-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "idlefirst.labels" (list $ "agent") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "idlefirst.selector" (list $ "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "idlefirst.labels" (list $ "agent") | nindent 8 }}
        {{- with .Values.agent.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # Cluster Autoscaler would otherwise evict the agent together with the pods that it drains.
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
        kubectl.kubernetes.io/default-container: agent
        {{- with .Values.agent.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: idlefirst-agent
      # Hooks reach the agent at their node's address.
      hostNetwork: true
      # It reads the processes and connections of the node's pods.
      hostPID: true
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- with .Values.agent.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.agent.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.agent.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.agent.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        {{- with .Values.agent.seLinuxOptions }}
        seLinuxOptions: {{- toYaml . | nindent 10 }}
        {{- end }}
      containers:
        - name: agent
          image: {{ include "idlefirst.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/idlefirst-agent]
          args:
            - --cgroup-root=/host/cgroup
            {{- if .Values.reader.enabled }}
            - --reader-socket=/run/reader/socket
            {{- end }}
            - --enforce-grace={{ .Values.agent.enforceGrace }}
            - --dry-run={{ .Values.dryRun }}
            - --legacy-do-not-evict={{ .Values.legacyDoNotEvict }}
            - --bursts={{ .Values.bursts.enabled }}
            - --burst-shrink-after={{ .Values.bursts.shrinkAfter }}
            - --max-drain-timeout={{ .Values.maxDrainTimeout }}
            - --max-protect-for={{ .Values.maxProtectFor }}
            - --karpenter-window={{ .Values.consolidationWindow.karpenter }}
            {{- $isGuarded := and .Values.controller.enabled .Values.controller.evictionGuard }}
            - --cluster-autoscaler-window={{ ternary .Values.consolidationWindow.clusterAutoscaler "0s" $isGuarded }}
            {{- range .Values.autoscaledNodeLabels }}
            - {{ print "--autoscaled-label=" . | quote }}
            {{- end }}
            - --namespace={{ .Release.Namespace }}
            - --namespace-defaults={{ .Values.controller.enabled }}
            {{- range concat (list "kube-system" .Release.Namespace) .Values.controller.excludeNamespaces | uniq }}
            - {{ print "--exclude-namespace=" . | quote }}
            {{- end }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            {{- include "idlefirst.presets" . | nindent 12 }}
          ports:
            - name: http
              containerPort: 9477
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if .Values.agent.enforceGrace }}
              add: [KILL]
              {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
            {{- if .Values.reader.enabled }}
            - name: reader
              mountPath: /run/reader
        - name: reader
          image: {{ include "idlefirst.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/idlefirst-reader]
          args:
            - --socket=/run/reader/socket
            - --cgroup-root=/host/cgroup
            - --log-root=/host/logs
          env:
            {{- include "idlefirst.presets" . | nindent 12 }}
          resources: {{- toYaml .Values.reader.resources | nindent 12 }}
          securityContext:
            # Only root is given the capabilities that a container adds.
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, SYS_ADMIN, DAC_READ_SEARCH]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
            - name: logs
              mountPath: /host/logs
              readOnly: true
            - name: reader
              mountPath: /run/reader
            # Kubernetes gives no API token to a container that has this path mounted already.
            - name: no-token
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
            {{- end }}
      volumes:
        - name: cgroup
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        {{- if .Values.reader.enabled }}
        - name: logs
          hostPath:
            path: {{ .Values.reader.podLogsDir | quote }}
            type: DirectoryOrCreate
        - name: reader
          emptyDir: {medium: Memory}
        - name: no-token
          emptyDir: {medium: Memory}
        {{- end }}
