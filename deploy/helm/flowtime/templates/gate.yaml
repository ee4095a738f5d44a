{{- with .Values.gate.namespaces }}
{{- $controller := $.Values.controller }}
{{- if $controller.observe }}
  {{- fail "gate.namespaces needs controller.observe=false: an observer lifts no gate" }}
{{- end }}
{{- range . }}
  {{- if has . (list $.Release.Namespace "kube-system") }}
    {{- fail (printf "gate.namespaces must not hold %s: Flowtime needs its pods to start" .) }}
  {{- else if and $controller.namespaces (not (has . $controller.namespaces)) }}
    {{- fail (printf "controller.namespaces must hold %s too, or nothing lifts its gates" .) }}
  {{- end }}
{{- end }}
{{- $name := printf "%s-%s-gate" $.Release.Namespace $.Release.Name }}
{{- $isStable := semverCompare ">=1.36.0-0" $.Capabilities.KubeVersion.Version }}
apiVersion: admissionregistration.k8s.io/{{ $isStable | ternary "v1" "v1beta1" }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - { key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }} }
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  matchConditions:
    - name: can-end
      expression: object.spec.restartPolicy != "Always"
    - name: has-no-node
      expression: object.spec.?nodeName.orValue("") == ""
    - name: is-for-kube-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{schedulingGates: [
            Object.spec.schedulingGates{name: "flowtime.io/hold"}]}}
---
apiVersion: admissionregistration.k8s.io/{{ $isStable | ternary "v1" "v1beta1" }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
{{- end }}
