{{- /* An upgrade keeps what the first install drew. `helm template` cannot look that up. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
{{- $redis := .Values.redis }}
{{- $named := dict "token" .Values.tokenSecret "redis-password" (or $redis.urlSecret $redis.passwordSecret) }}
{{- $own := dict }}
{{- range $key, $secret := $named }}
  {{- if hasKey $data $key }}
    {{- $_ := set $own $key (get $data $key) }}
  {{- else if not $secret }}
    {{- $_ := set $own $key (randAlphaNum 40 | b64enc) }}
  {{- end }}
{{- end }}
{{- with $own }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Release.Name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
data: {{ toJson . }}
{{- end }}
