{{- $people := .Files.Get "files/people.yaml" | replace "NAMESPACE" .Release.Namespace | fromYaml }}
{{- $roles := dict }}
{{- if .Values.rbac.create }}
{{- $_ := set $roles "viewer" $people.viewer }}
{{- /* Without its policy, an operator could change a host's spec. */}}
{{- if .Values.rbac.admissionPolicies }}
{{- $_ := set $roles "operator" (concat $people.viewer $people.operator) }}
{{- include "kpssh.policy" (dict "root" . "topic" "operator" "spec" $people.policy) }}
{{- end }}
{{- end }}

{{- if and .Values.rbac.operators (not $roles.operator) }}
{{- fail "rbac.operators needs rbac.create and rbac.admissionPolicies" }}
{{- end }}

{{- range $role, $rules := $roles }}
{{- $name := printf "%s-%s" (include "kpssh.name" $) $role }}
{{- $labels := dict }}
{{- if and (eq $role "viewer") $.Values.rbac.aggregateToView }}
{{- $labels = dict "rbac.authorization.k8s.io/aggregate-to-view" "true" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "kpssh.metadata" (dict "root" $ "name" $name "cluster" true "labels" $labels) }}
rules:
  {{- toYaml $rules | nindent 2 }}
{{- with get $.Values.rbac (print $role "s") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "kpssh.metadata" (dict "root" $ "name" $name "cluster" true) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
