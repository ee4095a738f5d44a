{{/* Each part's labels. Takes the release and the part's name. */}}
{{- define "flowtime.labels" -}}
app.kubernetes.io/name: flowtime
app.kubernetes.io/instance: {{ (index . 0).Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* The name of a pool's own object, as the controller works it out. Takes the pool and a role. */}}
{{- define "flowtime.objectName" -}}
{{- $pool := index . 0 | toString }}
{{- $plain := $pool | lower | replace "_" "-" | replace "." "-" -}}
flowtime-{{ $plain }}-{{ index . 1 }}{{ if ne $plain $pool }}.{{ sha256sum $pool | trunc 10 }}{{ end }}
{{- end }}

{{/* Takes the controller's values, and gives nothing if it makes no placeholders. */}}
{{- define "flowtime.hasPlaceholders" -}}
{{- if and (not .observe) (gt (int .maxPlaceholders) 0) }}true{{ end }}
{{- end }}

{{- define "flowtime.pod" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "flowtime.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "flowtime.token" -}}
- name: FLOWTIME_TOKEN
  valueFrom:
    secretKeyRef: { name: {{ .Values.tokenSecret | default .Release.Name | quote }}, key: token }
{{- end }}

{{- define "flowtime.redisPassword" -}}
- name: REDISCLI_AUTH
  valueFrom:
    secretKeyRef:
      name: {{ .Values.redis.passwordSecret | default .Release.Name | quote }}
      key: redis-password
{{- end }}

{{- define "flowtime.redisUrl" -}}
{{- if .Values.redis.urlSecret -}}
- name: FLOWTIME_REDIS_URL
  valueFrom:
    secretKeyRef: { name: {{ .Values.redis.urlSecret | quote }}, key: url }
{{- else -}}
{{ include "flowtime.redisPassword" . }}
- name: FLOWTIME_REDIS_URL
  value: redis://:$(REDISCLI_AUTH)@{{ .Release.Name }}-redis:6379
{{- end }}
{{- end }}

{{/* A role, bound to one of the chart's accounts. With no namespace it is the whole cluster's. */}}
{{- define "flowtime.role" }}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s-%s-%s" .release.Namespace .release.Name .name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  annotations: {{ .annotations | default dict | toJson }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
rules: {{ toJson .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  annotations: {{ .annotations | default dict | toJson }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - kind: ServiceAccount
    name: {{ .release.Name }}-{{ .account | default "controller" }}
    namespace: {{ .release.Namespace | quote }}
{{- end }}
