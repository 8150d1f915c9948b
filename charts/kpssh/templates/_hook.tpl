{{/*
A Job that runs one step of kpssh/fleet/release.py, with an account that lasts only as long as it does.
Takes root, step, on (the hook's events), rights, plan and retries.
*/}}
{{- define "kpssh.hook" -}}
{{- $name := printf "%s-%s" (include "kpssh.name" .root) .step }}
{{- $config := include "kpssh.config" (dict "root" .root "process" "hooks" "segment" "") | fromJson }}
{{- $hook := dict "helm.sh/hook" .on "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "kpssh.metadata" (dict "root" .root "name" $name "annotations" $first) }}
{{- include "kpssh.roles" (dict "root" .root "name" $name "account" $name "rights" .rights "annotations" $first) }}
---
apiVersion: batch/v1
kind: Job
{{ include "kpssh.metadata" (dict "root" .root "name" $name "annotations" (merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook)) }}
spec:
  backoffLimit: {{ .retries }}
  {{- if eq .step "prepare" }}
  {{- /* Applied from rendered manifests it is a plain Job, which a later apply could not change. */}}
  ttlSecondsAfterFinished: 300
  {{- end }}
  template:
    metadata:
      labels:
        {{- $labels := include "kpssh.selector" .root | fromYaml }}
        {{- merge $labels (dict "app.kubernetes.io/component" .step) ($config.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $config.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "kpssh.pod" (dict "root" .root "config" $config) | nindent 6 }}
      containers:
        - name: {{ .step }}
          command: [python, -m, kpssh.fleet.release, {{ .step }}]
          {{- /* The kubelet expands $(NAME) in arguments, and $$ is its escape. */}}
          args: [{{ toJson .plan | replace "$" "$$" | toJson }}]
          {{- include "kpssh.container" (dict "root" .root "config" $config) | nindent 10 }}
{{- end }}

{{/* `create` cannot be limited by name, but `patch` can: the karpenter.sh CRDs are safe from this Job. */}}
{{- define "kpssh.rights.prepare" -}}
{{- if .hosts }}
pool:
  - {apiGroups: [karpenter.dklesev.github.io], resources: [sshhosts], verbs: [get, list, create, patch]}
  - {apiGroups: [karpenter.dklesev.github.io], resources: [sshhosts/status], verbs: [patch]}
{{- end }}
{{- if or .crds .pools }}
cluster:
  {{- if .crds }}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, create]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [patch]
    resourceNames:
      {{- range list "sshhosts" "sshnodeclasses" "sshjoinprofiles" "powerdevices" "hostrecords" }}
      - {{ . }}.karpenter.dklesev.github.io
      {{- end }}
  {{- end }}
  {{- if .pools }}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, create, patch, delete]}
  {{- end }}
{{- end }}
{{- end }}

{{- define "kpssh.rights.retire" -}}
cluster:
  - {apiGroups: [karpenter.dklesev.github.io], resources: [sshnodeclasses, sshjoinprofiles], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims{{ if .pools }}, nodepools{{ end }}], verbs: [list, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
pool:
  - {apiGroups: [karpenter.dklesev.github.io], resources: [sshhosts], verbs: [get, list, patch]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: {{ toJson .deployments }}, verbs: [patch]}
  {{- /* Helm's record of the release is a Secret or a ConfigMap. */}}
  - {apiGroups: [""], resources: [pods, secrets, configmaps], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
{{- end }}
