{{/*
Not empty while the pools cannot be objects of the release, because their CRD is still to be created.
The `prepare` hook then seeds them: see kpssh/fleet/release.py. This rests on discovery and not on
`lookup`, so Argo CD sees it too.
*/}}
{{- define "kpssh.seeding" -}}
{{- if and .Values.fleet.pools .Values.crds.manage .Values.crds.karpenter (not (.Capabilities.APIVersions.Has "karpenter.sh/v1")) -}}
true
{{- end -}}
{{- end }}

{{/* Not empty if an earlier revision seeded a pool that Helm has yet to adopt. */}}
{{- define "kpssh.seeded" -}}
{{- if .Capabilities.APIVersions.Has "karpenter.sh/v1" -}}
{{- range (lookup "karpenter.sh/v1" "NodePool" "" "").items -}}
{{- if eq (dig "metadata" "labels" "karpenter.dklesev.github.io/seeded-by" "" .) $.Release.Name }}true{{ end -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* The NodePools of the values, as a JSON list. */}}
{{- define "kpssh.pools" -}}
{{- $classes := .Values.fleet.classes -}}
{{- $labels := dict -}}
{{- if include "kpssh.seeding" . }}{{ $labels = dict "karpenter.dklesev.github.io/seeded-by" .Release.Name }}{{ end -}}
{{- $owner := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace -}}
{{- $usual := dict "argocd.argoproj.io/sync-wave" "1" "argocd.argoproj.io/sync-options" "Prune=confirm" -}}
{{- /* Helm reads this from the live object, so a rollback to a revision that seeded does not delete the pool. */ -}}
{{- if $labels }}{{ $_ := set $owner "helm.sh/resource-policy" "keep" }}{{ end -}}
{{- $all := list -}}
{{- range $name, $given := .Values.fleet.pools -}}
{{- $class := ternary (keys $classes | first) $name (eq (len $classes) 1) -}}
{{- if not (or (hasKey $classes $class) (dig "template" "spec" "nodeClassRef" "name" "" $given)) -}}
{{- fail (printf "fleet.pools.%s needs template.spec.nodeClassRef.name, or a class of its own name in fleet.classes" $name) -}}
{{- end -}}
{{- $reference := dict "group" "karpenter.dklesev.github.io" "kind" "SSHNodeClass" "name" $class -}}
{{- $defaults := dict "template" (dict "spec" (dict "nodeClassRef" $reference "requirements" list)) -}}
{{- $notes := merge (dict) $owner ($given.annotations | default dict) $.Values.fleet.annotations $usual -}}
{{- $pool := include "kpssh.metadata" (dict "root" $ "name" $name "cluster" true "labels" (merge (dict) $labels ($given.labels | default dict)) "annotations" $notes) | fromYaml -}}
{{- $pool = merge $pool (dict "apiVersion" "karpenter.sh/v1" "kind" "NodePool") -}}
{{- $all = append $all (set $pool "spec" (mergeOverwrite $defaults (omit (deepCopy $given) "labels" "annotations"))) -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}

{{/* Fails an upgrade whose values have lost something of this release's that joined hosts depend on. */}}
{{- define "kpssh.refuseLosses" -}}
{{- $group := "karpenter.dklesev.github.io" -}}
{{- $fleet := .Values.fleet -}}
{{- $kinds := list
  (list "karpenter.sh/v1" "NodePool" "" "pools" (keys $fleet.pools))
  (list (print $group "/v1beta1") "SSHNodeClass" "" "classes" (keys $fleet.classes))
  (list (print $group "/v1beta1") "SSHJoinProfile" "" "profiles" (concat $fleet.profiles (keys $fleet.ownProfiles)))
  (list (print $group "/v1beta1") "PowerDevice" .Release.Namespace "powerDevices" (keys $fleet.powerDevices))
  (list "v1" "Secret" .Release.Namespace "secrets" (keys $fleet.secrets)) -}}
{{- range $kind := $kinds -}}
{{- if and $.Release.IsUpgrade ($.Capabilities.APIVersions.Has (first $kind)) -}}
{{- range (lookup (first $kind) (index $kind 1) (index $kind 2) "").items -}}
{{- $notes := .metadata.annotations | default dict -}}
{{- $own := and (eq (get $notes "meta.helm.sh/release-name") $.Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $.Release.Namespace) -}}
{{- $kept := and (eq (get $notes "helm.sh/resource-policy") "keep") (not (dig "labels" (print $group "/seeded-by") "" .metadata)) -}}
{{- $used := or (dig "status" "nodes" 0 .) (contains $group (toJson (.metadata.finalizers | default list))) -}}
{{- if and $own $used (not $kept) (not .metadata.deletionTimestamp) (not (has .metadata.name (last $kind))) -}}
{{- fail (printf "fleet.%s no longer has %s, which joined hosts depend on. Put it back, or if that is meant, run `kubectl delete %s %s --wait=false` first" (index $kind 3) .metadata.name (lower .kind) .metadata.name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end }}
