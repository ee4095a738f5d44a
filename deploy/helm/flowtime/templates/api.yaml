{{- $labels := include "flowtime.labels" (list .Release "api") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.api.replicas }}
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
        - name: api
          image: {{ .Values.image | quote }}
          args: [serve, --no-worker]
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
            - { name: http, containerPort: 8000 }
          # On another kind of processor than the image was built on, it compiles first.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources: {{ toJson .Values.api.resources }}
          {{- include "flowtime.unprivileged" . | nindent 10 }}
