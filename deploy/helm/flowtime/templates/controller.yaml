{{- $labels := include "flowtime.labels" (list .Release "controller") }}
{{- $own := .Values.controller }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (print .Release.Name "-controller") }}
{{- $observed := dig "metadata" "annotations" "flowtime.io/observe" "" $live }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace | quote }}
  annotations: { flowtime.io/observe: {{ quote $own.observe }} }
spec:
  replicas: {{ $own.observe | ternary 1 $own.replicas }}
  {{- if or $own.observe (ne $observed "false") }}
  # An observer takes no Lease, so it must never run beside another controller.
  strategy: { type: Recreate }
  {{- else }}
  # If the new replicas cannot start, the old ones go on lifting gates.
  strategy: { type: RollingUpdate, rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  minReadySeconds: 10
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "flowtime.pod" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-controller
      # While no replica runs, gated pods wait, so one node should not take both away.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: controller
          image: {{ .Values.image | quote }}
          args:
            - kubernetes
            - --url=http://{{ .Release.Name }}-api:8000
            - {{ print "--pool=" $own.pool | quote }}
            - --max-hold={{ $own.maxHold }}
            - --lease-namespace={{ .Release.Namespace }}
            - --health-port=8002
            {{- if $own.observe }}
            - --observe
            {{- else if $own.sizing }}
            - --sizing
            {{- end }}
            {{- if include "flowtime.hasPlaceholders" $own }}
            - --placeholder-template={{ .Release.Name }}-placeholder
            - --max-placeholders={{ int $own.maxPlaceholders }}
            - --node-start={{ $own.nodeStart }}
            {{- else }}
            - --max-placeholders=0
            {{- end }}
            {{- range $own.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "flowtime.token" . | nindent 12 }}
          ports:
            - { name: health, containerPort: 8002 }
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 10
          resources: {{ toJson $own.resources }}
          {{- include "flowtime.unprivileged" . | nindent 10 }}
