{{- if .Values.worker.enabled }}
{{- $labels := include "flowtime.labels" (list .Release "worker") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "flowtime.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      {{- with .Values.tokensFileSecret }}
      volumes:
        - { name: tokens, secret: { secretName: {{ quote . }}, defaultMode: 0440 } }
      {{- end }}
      containers:
        - name: worker
          image: {{ .Values.image | quote }}
          args: [worker, --metrics-port=8001]
          env:
            {{- include "flowtime.token" . | nindent 12 }}
            {{- include "flowtime.redisUrl" . | nindent 12 }}
          {{- if .Values.tokensFileSecret }}
            - { name: FLOWTIME_TOKENS_FILE, value: /etc/flowtime/tokens.toml }
          # The whole Secret is mounted, because Kubernetes never updates a `subPath`.
          volumeMounts:
            - { name: tokens, mountPath: /etc/flowtime, readOnly: true }
          {{- end }}
          ports:
            - { name: metrics, containerPort: 8001 }
          startupProbe:
            tcpSocket: { port: metrics }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            tcpSocket: { port: metrics }
          resources: {{ toJson .Values.worker.resources }}
          {{- include "flowtime.unprivileged" . | nindent 10 }}
{{- end }}
