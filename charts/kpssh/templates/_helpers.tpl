{{- define "kpssh.name" -}}
{{- $name := ternary .Release.Name (printf "%s-kpssh" .Release.Name) (contains "kpssh" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "kpssh.selector" -}}
app.kubernetes.io/name: kpssh
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kpssh.labels" -}}
{{ include "kpssh.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Takes root and name, and optionally cluster (true for a cluster-scoped object), labels and annotations. */}}
{{- define "kpssh.metadata" -}}
metadata:
  name: {{ .name | quote }}
  {{- if not .cluster }}
  namespace: {{ .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- merge (dict) (include "kpssh.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "kpssh.image" -}}
{{- with .Values.image -}}
{{- $advice := "set image.repository. No image is published yet: build the Dockerfile and push it, as docs/guides/install.md shows" -}}
{{- required $advice .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end }}

{{/* Takes root and process. */}}
{{- define "kpssh.account" -}}
{{- (get .root.Values .process).serviceAccount.name | default (printf "%s-%s" (include "kpssh.name" .root) .process) -}}
{{- end }}

{{/*
The values of one pod, from the general to the specific. Takes root, process and segment.
`run` also gets the values of the four processes, except those that it has defaults for.
*/}}
{{- define "kpssh.config" -}}
{{- $values := .root.Values -}}
{{- $segment := get $values.segments .segment | default dict -}}
{{- $config := dict -}}
{{- range $level := list (omit $values "fleet" "segments" "global" "extraObjects") $segment -}}
{{- $config = mergeOverwrite $config (omit (deepCopy $level) "probe" "provider" "reaper" "power" "run") -}}
{{- range ternary (list "probe" "provider" "reaper" "power") list (eq $.process "run") -}}
{{- $own := deepCopy (get $level . | default dict) -}}
{{- $config = mergeOverwrite $config (omit $own "enabled" "replicas" "resources" "serviceAccount") -}}
{{- end -}}
{{- $config = mergeOverwrite $config (deepCopy (get $level $.process | default dict)) -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{/* A JSON list of {name, process, runs, segment, selector, config}, one for each Deployment. */}}
{{- define "kpssh.deployments" -}}
{{- $all := list -}}
{{- range $segment := prepend (keys .Values.segments | sortAlpha) "" -}}
{{- $four := list "probe" "provider" "reaper" "power" -}}
{{- $together := (include "kpssh.config" (dict "root" $ "process" "run" "segment" $segment) | fromJson).enabled -}}
{{- if and $together (not (include "kpssh.config" (dict "root" $ "process" "power" "segment" $segment) | fromJson).enabled) -}}
{{- fail "run.enabled starts all four processes, so it cannot go with power.enabled=false; change one of the two" -}}
{{- end -}}
{{- range $process := ternary (list "run") $four $together -}}
{{- $runs := ternary $four (list $process) $together -}}
{{- $config := include "kpssh.config" (dict "root" $ "process" $process "segment" $segment) | fromJson -}}
{{- if or (ne $process "power") $config.enabled -}}
{{- $name := list (include "kpssh.name" $) $segment $process | compact | join "-" -}}
{{- $selector := dict "app.kubernetes.io/component" $process "karpenter.dklesev.github.io/segment" $segment -}}
{{- $selector = merge $selector (include "kpssh.selector" $ | fromYaml) -}}
{{- $all = append $all (dict "name" $name "process" $process "runs" $runs "segment" $segment "selector" $selector "config" $config) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}

{{/* A JSON list of the processes that run in any segment. */}}
{{- define "kpssh.processes" -}}
{{- $all := list -}}
{{- range include "kpssh.deployments" . | fromJsonArray }}{{ $all = append $all .process }}{{ end -}}
{{- uniq $all | toJson -}}
{{- end }}

{{/* A JSON list of the names of the metrics ports. The pod of `run` has one for each process. */}}
{{- define "kpssh.metricsPorts" -}}
{{- $hasRun := has "run" (include "kpssh.processes" . | fromJsonArray) -}}
{{- ternary (list "metrics" "metrics-2" "metrics-3" "metrics-4") (list "metrics") $hasRun | toJson -}}
{{- end }}

{{/*
The user's affinity, kept off managed nodes: kpssh could not bring back a node that it had drained
from under itself. Terms are alternatives, so each one needs the rule. Takes config and selector.
*/}}
{{- define "kpssh.affinity" -}}
{{- $affinity := deepCopy (.config.affinity | default dict) -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $unmanaged := dict "key" "karpenter.dklesev.github.io/managed" "operator" "DoesNotExist" -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity | default (list dict) -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $unmanaged) -}}
{{- end -}}
{{- $affinity = mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) -}}
{{- if and .selector (not $affinity.podAntiAffinity) -}}
{{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" .selector) -}}
{{- $preferred := list (dict "weight" 100 "podAffinityTerm" $apart) -}}
{{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred) -}}
{{- end -}}
{{- toYaml $affinity -}}
{{- end }}

{{/* What the spec of every pod has. Takes root, config, and optionally selector. */}}
{{- define "kpssh.pod" -}}
# A Service named "metrics" or "webhook" would otherwise set METRICS_PORT or WEBHOOK_PORT.
enableServiceLinks: false
affinity:
  {{- include "kpssh.affinity" . | nindent 2 }}
{{- range $key := list "nodeSelector" "tolerations" "topologySpreadConstraints" "priorityClassName" "imagePullSecrets" }}
{{- with get $.config $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- with .config.extraVolumes }}
volumes:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  {{- toYaml .config.podSecurityContext | nindent 2 }}
{{- end }}

{{/* What every container has. Takes root, config and env, a map. */}}
{{- define "kpssh.container" -}}
image: {{ include "kpssh.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: POOL_NAMESPACE
    value: {{ .root.Release.Namespace | quote }}
  {{- range $name, $value := .env }}
  - name: {{ $name }}
    value: {{ $value | toString | quote }}
  {{- end }}
  {{- with .config.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .config.extraVolumeMounts }}
volumeMounts:
  {{- toYaml . | nindent 2 }}
{{- end }}
resources:
  {{- toYaml .config.resources | nindent 2 }}
securityContext:
  {{- toYaml .config.securityContext | nindent 2 }}
{{- end }}
