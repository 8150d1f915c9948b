{{/*
A role and its binding for each place in `rights`, which is laid out as in files/rights.yaml.
Takes root, name, account, rights, and optionally annotations.
*/}}
{{- define "kpssh.roles" -}}
{{- $byNamespace := dict }}
{{- range $where, $rules := .rights }}
{{- /* The release may itself be in kube-system or default. "" stands for the cluster. */}}
{{- $namespace := dig $where $where (dict "pool" $.root.Release.Namespace "cluster" "") }}
{{- $_ := set $byNamespace $namespace (concat (get $byNamespace $namespace | default list) $rules) }}
{{- end }}
{{- range $namespace, $rules := $byNamespace }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $head := include "kpssh.metadata" (dict "root" $.root "name" $.name "cluster" true "annotations" $.annotations) | fromYaml }}
{{- with $namespace }}{{ $_ := set $head.metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ toYaml $head }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ toYaml $head }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.account | quote }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{/* An admission policy and its binding. Takes root, topic and spec. A `paramRef` in the spec goes to the binding. */}}
{{- define "kpssh.policy" -}}
{{- $name := printf "%s-%s" (include "kpssh.name" .root) .topic }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "kpssh.metadata" (dict "root" .root "name" $name "cluster" true) }}
spec:
  {{- merge (omit .spec "paramRef") (dict "failurePolicy" "Fail") | toYaml | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "kpssh.metadata" (dict "root" .root "name" $name "cluster" true) }}
spec:
  {{- merge (pick .spec "paramRef") (dict "policyName" $name "validationActions" (list "Deny")) | toYaml | nindent 2 }}
{{- end }}
