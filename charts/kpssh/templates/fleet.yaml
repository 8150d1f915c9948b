{{- $fleet := .Values.fleet }}
{{- $group := "karpenter.dklesev.github.io" }}
{{- /* Argo CD deletes the last wave first, and waits for it. So the hosts leave while the processes still run. */}}
{{- $wave := merge (deepCopy $fleet.annotations) (dict "argocd.argoproj.io/sync-wave" "1") }}
{{- include "kpssh.refuseLosses" . }}

{{- range $name, $keys := $fleet.secrets }}
---
apiVersion: v1
kind: Secret
{{ include "kpssh.metadata" (dict "root" $ "name" $name "annotations" $wave) }}
data:
  {{- range $key, $value := $keys }}
  {{ quote $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}

{{- range $fleet.profiles }}
---
{{ omit ($.Files.Get (printf "files/profiles/%s.yaml" .) | fromYaml) "metadata" | toYaml }}
{{ include "kpssh.metadata" (dict "root" $ "name" . "cluster" true "annotations" $wave) }}
{{- end }}

{{- range $fleet.profiles }}
{{- if hasKey $fleet.ownProfiles . }}{{ fail (printf "%s is in both fleet.profiles and fleet.ownProfiles; keep one" .) }}{{ end }}
{{- end }}

{{- range $kind, $objects := dict "SSHJoinProfile" $fleet.ownProfiles "SSHNodeClass" $fleet.classes }}
{{- range $name, $object := $objects }}
---
apiVersion: {{ $group }}/v1beta1
kind: {{ $kind }}
{{ include "kpssh.metadata" (dict "root" $ "name" $name "cluster" true "labels" $object.labels "annotations" (merge (deepCopy ($object.annotations | default dict)) $wave)) }}
spec: {{ omit $object "labels" "annotations" | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- if not (include "kpssh.seeding" .) }}
{{- range include "kpssh.pools" . | fromJsonArray }}
---
{{ toYaml . }}
{{- end }}
{{- end }}

{{- $hosts := dict }}
{{- range $name, $given := $fleet.hosts }}
{{- $defaults := deepCopy $fleet.hostDefaults }}
{{- if not $given.power }}{{ $_ := unset $defaults "power" }}{{ end }}
{{- $host := mergeOverwrite $defaults (deepCopy $given) }}
{{- $_ := required (printf "fleet.hosts.%s needs sshKeySecretRef.name, there or in fleet.hostDefaults" $name) (dig "sshKeySecretRef" "name" "" $host) }}
{{- $_ := set $hosts $name $host }}
{{- end }}

{{- range $kind, $objects := dict "PowerDevice" $fleet.powerDevices "SSHHost" $hosts }}
{{- range $name, $object := $objects }}
{{- $labels := deepCopy ($object.labels | default dict) }}
{{- with $object.class }}{{ $_ := set $labels (printf "%s/host-class" $group) . }}{{ end }}
{{- with $object.segment }}{{ $_ := set $labels (printf "%s/segment" $group) . }}{{ end }}
---
apiVersion: {{ $group }}/v1beta1
kind: {{ $kind }}
{{ include "kpssh.metadata" (dict "root" $ "name" $name "labels" $labels "annotations" (merge (deepCopy ($object.annotations | default dict)) $wave)) }}
spec:
  {{- omit $object "class" "segment" "labels" "annotations" | toYaml | nindent 2 }}
{{- end }}
{{- end }}
