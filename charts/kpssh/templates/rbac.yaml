{{- $rights := .Files.Get "files/rights.yaml" | fromYaml }}
{{- $all := dict }}
{{- range $own := $rights }}
{{- range $where, $rules := $own }}{{ $_ := set $all $where (concat (get $all $where | default list) $rules | uniq) }}{{ end }}
{{- end }}
{{- $_ := set $rights "run" $all }}
{{- range $process := include "kpssh.processes" . | fromJsonArray }}
{{- $account := include "kpssh.account" (dict "root" $ "process" $process) }}
{{- with (get $.Values $process).serviceAccount }}
{{- if .create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "kpssh.metadata" (dict "root" $ "name" $account "annotations" .annotations) }}
{{- end }}
{{- end }}
{{- if $.Values.rbac.create }}
{{- $name := printf "%s-%s" (include "kpssh.name" $) $process }}
{{- include "kpssh.roles" (dict "root" $ "name" $name "account" $account "rights" (get $rights $process)) }}
{{- end }}
{{- end }}

{{- if .Values.rbac.bootstrap }}
{{- range .Files.Get "files/bootstrap-rbac.yaml" | splitList "\n---\n" }}
{{- $binding := fromYaml . }}
{{- /* Named for the release, so that bindings which were applied by hand are no obstacle. */}}
{{- $name := printf "%s-%s" (include "kpssh.name" $) (trimPrefix "kpssh:" $binding.metadata.name) }}
---
{{ omit $binding "metadata" | toYaml }}
{{ include "kpssh.metadata" (dict "root" $ "name" $name "cluster" true) }}
{{- end }}
{{- end }}
