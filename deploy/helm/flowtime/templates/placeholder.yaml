{{- if include "flowtime.hasPlaceholders" .Values.controller }}
{{- /* A PriorityClass has no namespace, so its name must tell the releases apart. */}}
{{- $class := printf "%s-placeholder" (list .Release.Namespace .Release.Name | uniq | join "-") }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $class }}
description: Pause pods that show an autoscaler the demand of the pods that Flowtime holds.
value: -10 # the lowest for which Cluster Autoscaler adds a node
preemptionPolicy: Never
---
# This owns the placeholders, so Kubernetes deletes them along with it.
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ .Release.Name }}-placeholder
  namespace: {{ .Release.Namespace | quote }}
template:
  metadata:
    labels: {{- include "flowtime.labels" (list .Release "placeholder") | nindent 6 }}
  spec:
    {{- include "flowtime.pod" . | nindent 4 }}
    automountServiceAccountToken: false
    priorityClassName: {{ $class }}
    terminationGracePeriodSeconds: 0
    containers:
      - name: pause
        image: {{ .Values.controller.placeholderImage | quote }}
        {{- include "flowtime.unprivileged" . | nindent 8 }}
{{- end }}
