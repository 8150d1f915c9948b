{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $name := include "kpssh.name" $ }}
{{- $scope := printf "namespace=%q,job=\"%s-metrics\"" $.Release.Namespace $name }}

{{- /* One provider plans for the whole cluster; another role does the host work of each segment. */}}
{{- $roles := list (list "provider" "") }}
{{- range $deployment := include "kpssh.deployments" $ | fromJsonArray }}
{{- range ternary .runs list (not (empty .config.replicas)) }}
{{- $roles = append $roles (list (replace "provider" "provider-hosts" .) $deployment.segment) }}
{{- end }}
{{- end }}

{{- $rules := list }}
{{- range $rule := ($.Files.Get "files/alerts.yaml" | fromYaml).rules }}
{{- $settings := $.Values.metrics.prometheusRule }}
{{- if not (get $settings.disabled $rule.alert) }}
{{- range ternary $roles (list (list "" "")) (contains "ROLE" $rule.expr) }}
{{- $each := toJson $rule | replace "ROLE" (first .) | replace "SEGMENT" (last .) | replace "NAMESPACE" $.Release.Namespace | fromJson }}
{{- $_ := set $each "expr" (replace "SCOPE" $scope $each.expr) }}
{{- $_ := mergeOverwrite $each.labels $settings.alertLabels }}
{{- $_ := set $each.annotations "runbook_url" (printf "%s#%s" $settings.runbookURL (lower $each.alert)) }}
{{- $rules = append $rules $each }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "kpssh.metadata" (dict "root" $ "name" $name "labels" .labels) }}
spec:
  groups:
    - name: kpssh
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
