{{- define "flowtime.rules" }}
# Any pod may take room on a node, so all are read.
read:
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list, watch] }
tasks:
  - { apiGroups: [argoproj.io], resources: [workflows], verbs: [get, list, watch] }
  - { apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list] }
  {{- if not .observe }}
  - { apiGroups: [""], resources: [pods, pods/status], verbs: [patch] }
  {{- if .sizing }}
  - { apiGroups: [""], resources: [pods/resize], verbs: [patch] }
  {{- end }}
  {{- end }}
lease:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "flowtime.objectName" (list .pool "leader") }}]
    verbs: [get, update]
{{- end }}

{{- $rules := include "flowtime.rules" .Values.controller | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace | quote }}
{{- include "flowtime.role" (dict "release" .Release "name" "read" "rules" $rules.read) }}
{{- range .Values.controller.namespaces | uniq | default (list "") }}
{{- include "flowtime.role" (dict "release" $.Release "name" "tasks" "namespace" . "rules" $rules.tasks) }}
{{- end }}
{{- if not .Values.controller.observe }}
{{- include "flowtime.role" (dict "release" .Release "name" "lease" "namespace" .Release.Namespace "rules" $rules.lease) }}
{{- end }}
{{- if include "flowtime.hasPlaceholders" .Values.controller }}
{{- $pods := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "create" "delete") }}
{{- $status := dict "apiGroups" (list "") "resources" (list "pods/status") "verbs" (list "patch") }}
{{- $names := list (print .Release.Name "-placeholder") }}
{{- $template := dict "apiGroups" (list "") "resources" (list "podtemplates") "resourceNames" $names "verbs" (list "get") }}
{{- include "flowtime.role" (dict "release" .Release "name" "placeholders" "namespace" .Release.Namespace "rules" (list $pods $status $template)) }}
{{- end }}
