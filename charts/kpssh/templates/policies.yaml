{{- if .Values.rbac.admissionPolicies }}
{{- $users := dict }}
{{- range include "kpssh.processes" . | fromJsonArray }}
{{- $account := include "kpssh.account" (dict "root" $ "process" .) }}
{{- $_ := set $users . (printf "system:serviceaccount:%s:%s" $.Release.Namespace $account) }}
{{- end }}
{{- $byKpssh := printf "request.userInfo.username in %s" (values $users | sortAlpha | toJson) }}
{{- range $topic, $spec := .Files.Get "files/policies.yaml" | replace "PROVIDERS" (pick $users "provider" "run" | values | sortAlpha | toJson) | fromYaml }}
{{- $_ := set $spec "matchConditions" (list (dict "name" "by-kpssh" "expression" $byKpssh)) }}
{{- include "kpssh.policy" (dict "root" $ "topic" $topic "spec" $spec) }}
{{- end }}
{{- end }}
